"""LAPACK's banded routines, against dense NumPy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from workbench.monolithic import banded


@given(st.integers(1, 40), st.integers(1, 40), st.integers(1, 4), st.sampled_from("CF"))
def test_a_banded_system_is_solved(size, bands, columns, order):
    rng, bands = np.random.default_rng(size), min(bands, size)
    matrix, right = rng.uniform(-1, 1, (bands, size)), rng.normal(size=(size, columns)).copy(order)
    matrix[0] += 2 * bands
    lower = sum(np.diag(matrix[n, : size - n], -n) for n in range(bands))
    solution = banded.solve(banded.cholesky(matrix.copy(order)), right)
    np.testing.assert_allclose((lower + np.tril(lower, -1).T) @ solution, right, atol=1e-12)


def test_an_indefinite_matrix_is_refused():
    with pytest.raises(np.linalg.LinAlgError, match="dpbtrf"):
        banded.cholesky(np.array([[1.0, 1.0], [2.0, 0.0]]))
