"""How kernels are compiled.

numba's disk cache goes stale when a called kernel in another file changes, so kernels that call each
other share a file.
"""

from collections.abc import Callable
from typing import Any

import numba

# Lets sums be reordered and vectorised, but keeps NaN and infinity, which mark bad events.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a serial function of bare arrays that releases the GIL and is cached on disk."""
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # neither the install folder nor the user's cache folder is writable
        return numba.njit(**options)(function)
