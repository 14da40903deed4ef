"""Lets a function of a Dataset take a source in its place."""

from collections.abc import Callable
from functools import wraps
from inspect import signature
from typing import Any

import xarray as xr

from workbench.core.files import PathLike

Source = xr.Dataset | PathLike


def opened(source: Source, read: Callable[[PathLike], xr.Dataset]) -> xr.Dataset:
    """A Dataset as it is, and anything else as `read` reads it."""
    return source if isinstance(source, xr.Dataset) else read(source)


def taking_sources(
    function: Callable[..., xr.Dataset], read: Callable[[PathLike], xr.Dataset]
) -> Callable[..., xr.Dataset]:
    """`function`, with its signature and help, whose first argument may also be a source for `read`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> xr.Dataset:
        bound = signature(function).bind(*args, **kwargs)
        name = next(iter(bound.arguments))
        bound.arguments[name] = opened(bound.arguments[name], read)
        return function(*bound.args, **bound.kwargs)

    return call
