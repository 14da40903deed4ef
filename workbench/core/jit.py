"""How kernels are compiled.

numba's disk cache goes stale when a called kernel in another file changes, so kernels that call each
other share a file.
"""

from collections.abc import Callable
from typing import Any

import numba
from numba.np import ufunc_db

# numba fills this table on first use with no lock, so two threads that start together can see half of it.
ufunc_db.get_ufuncs()

# Lets sums be reordered and vectorised, but keeps NaN and infinity, which mark bad events.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
_OPTIONS: dict[str, Any] = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial function of bare arrays that releases the GIL and is cached on disk."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the install folder nor the user's cache folder is writable
        return numba.njit(**_OPTIONS)(function)


def inline_kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a piece of a kernel, which is merged into its callers and cannot be called from Python."""
    merged: dict[str, Any] = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return numba.njit(**merged, **_OPTIONS)(function)
