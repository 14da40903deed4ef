"""Lets a function of a Dataset take a source in its place."""

from collections.abc import Callable
from functools import partial, wraps
from inspect import signature
from typing import Any

import xarray as xr

from workbench import io
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike

Source = xr.Dataset | PathLike

#: Files that are smaller together are read whole, which checks every value and every byte of their checksums.
_STREAM_ABOVE = 2**26


def streamed(source: io.Source) -> bool | None:
    """The `lazy` for work that passes over the events in order, and so has no use for them in memory."""
    return sum(path.stat().st_size for path in source.files if path.is_file()) > _STREAM_ABOVE or None


def opened(source: Source, read: Callable[[PathLike], xr.Dataset]) -> xr.Dataset:
    """A Dataset as it is, and anything else as `read` reads it."""
    return source if isinstance(source, xr.Dataset) else read(source)


def taking_sources(
    function: Callable[..., xr.Dataset], read: Callable[..., xr.Dataset]
) -> Callable[..., xr.Dataset]:
    """`function`, with its signature and help, whose first argument may also be a source for `read`.

    Keywords that are not its own go to `read`.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> xr.Dataset:
        keys = {key: kwargs.pop(key) for key in list(kwargs) if key not in signature(function).parameters}
        bound = signature(function).bind(*args, **kwargs)
        name, source = next(iter(bound.arguments.items()))
        if keys and isinstance(source, xr.Dataset):
            raise WorkbenchError(f"{function.__name__} of a Dataset takes no option {', '.join(keys)}.")
        bound.arguments[name] = opened(source, partial(read, **keys))
        return function(*bound.args, **bound.kwargs)

    return call
