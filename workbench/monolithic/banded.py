"""Symmetric banded systems, solved by LAPACK without the GIL, which SciPy's own wrappers hold.

Matrices are (band, column) in LAPACK's lower storage, as `scipy.linalg.cholesky_banded` takes them.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
from numba.extending import get_cython_function_address


@cache
def _routine(name: str, arguments: int) -> Any:
    address = get_cython_function_address("scipy.linalg.cython_lapack", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(address)


def _lapack(name: str, *arguments: int | np.ndarray) -> None:
    """Call a routine on the lower triangle. Arrays must be float64 in Fortran order."""
    info = ctypes.c_int()
    given = [a.ctypes.data if isinstance(a, np.ndarray) else ctypes.byref(ctypes.c_int(a)) for a in arguments]
    _routine(name, len(given) + 2)(b"L", *given, ctypes.byref(info))
    if info.value:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with the code {info.value}.")


def cholesky(matrix: np.ndarray) -> np.ndarray:
    """The Cholesky factor of a positive definite matrix, which may be overwritten."""
    factor = np.asfortranarray(matrix, float)
    bands, size = factor.shape
    _lapack("dpbtrf", size, bands - 1, factor, bands)
    return factor


def solve(factor: np.ndarray, right: np.ndarray) -> np.ndarray:
    """The solution for each column of `right`, given what `cholesky` returned."""
    bands, size = factor.shape
    solution = np.array(right, float, order="F").reshape(size, -1, order="F")
    _lapack("dpbtrs", size, bands - 1, solution.shape[1], factor, bands, solution, size)
    return solution
