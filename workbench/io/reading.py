"""The calls that read a source: a file, a folder, a glob, a list of files or a catalog name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.io.catalog import (
    Catalog,
    mapped_modules,
    merged,
    open_catalog,
    split_modules,
    with_pedestal_file,
)
from workbench.io.options import Options, suggestion, validated
from workbench.io.source import Source

Where = PathLike | Sequence[PathLike]
CatalogLike = Catalog | PathLike | None


def _opened(catalog: CatalogLike) -> Catalog:
    return catalog if isinstance(catalog, Catalog) else open_catalog(catalog)


def _options(given: dict[str, Any]) -> Options:
    return validated(
        Options, {key: value for key, value in given.items() if value is not None}, "Reading options"
    )


def _naming_catalog(where: Where, catalog: CatalogLike) -> Catalog | None:
    """The catalog, if `where` is one of its names. A name outranks a folder, often called the same."""
    if not isinstance(where, str | os.PathLike):
        return None
    text, path = os.fspath(where), Path(where).expanduser()
    if os.path.isfile(path) or (os.path.isdir(path) and (not isinstance(where, str) or path.name != text)):  # noqa: PTH112, PTH113 - these never raise
        return None
    known = _opened(catalog)
    if text in known:
        return known
    if not os.path.exists(path) and not set(text) & set("*?["):  # noqa: PTH110
        names = (
            f", and {known.path} has no such dataset. {suggestion(text, list(known))}"
            if path.stem == text
            else "."
        )
        raise WorkbenchError(f"There is no file or folder {text}{names}")
    return None


def _file_source(where: Where, catalog: CatalogLike, options: Options) -> Source:
    items: Sequence[Any] = where if isinstance(where, list | tuple) else [where]
    if not items or not all(isinstance(item, str | os.PathLike) and os.fspath(item) for item in items):
        raise WorkbenchError(
            f"A source is a file, a folder, a glob, a list of files or a catalog name; got {where!r:.80}."
        )
    paths = tuple(Path(item).expanduser() for item in items)
    name, run = paths[0].absolute().name, options.pedestal_run
    if options.detector or (isinstance(run, str) and not Path(run).expanduser().exists()):
        known = _opened(catalog)
        return known.with_pedestal_run(Source(name, paths, known.options(options)))
    source = Source(name, paths, merged(options))
    return with_pedestal_file(source, Path(run).expanduser()) if run else source


def find_source(source: Where, catalog: CatalogLike = None, **options: Any) -> Source:
    """What a source stands for, without reading it: its `name`, its `files` and a way to `read` it."""
    stated = _options(options)
    known = _naming_catalog(source, catalog)
    return known.source(str(source), stated) if known is not None else _file_source(source, catalog, stated)


def read_events(
    source: Where,
    format: str | None = None,
    *,
    lazy: bool | None = None,
    catalog: CatalogLike = None,
    **options: Any,
) -> xr.Dataset:
    """Read raw events.

    Parameters
    ----------
    source
        A file; a folder, glob or list of files, such as one for each beam position; or a catalog name.
    format
        Needed only where a file's first bytes and ending do not show it.
    lazy
        Leave the events in their files, as Dask arrays. By default that is done above 1 GiB.
    catalog
        The catalog to look names up in, if not the one that `open_catalog` finds.
    **options
        Any key of a catalog's detectors and datasets, such as `channel_map`, `pedestal` or `variable`.

    Returns
    -------
    xarray.Dataset
        Raw `signals(event, detector)`, or `flood_x`, `flood_y` and `amplitude`. Where known: `beam_x` and
        `beam_y` (mm), `time` (s) and truth along `event`; sensor positions (mm) and conditioning along
        `detector`. `summarise` tells what was read and what was left out.
    """
    return find_source(source, catalog, format=format, **options).read_events(lazy)


def read_flood(
    source: Where, format: str | None = None, *, catalog: CatalogLike = None, **options: Any
) -> xr.Dataset:
    """Read a flood image as `counts(pixel_y, pixel_x)`; the file's first row is pixel_y = 0.

    Raw binary needs `dtype` and `shape` (rows, columns). The other parameters are those of `read_events`.
    """
    return find_source(source, catalog, format=format, **options).read_flood()


def read_flood_or_events(
    source: Where,
    format: str | None = None,
    *,
    lazy: bool | None = None,
    catalog: CatalogLike = None,
    **options: Any,
) -> xr.Dataset:
    """Read a flood image or events, whichever the source holds. The parameters are those of `read_events`.

    A matrix without a telling name is an image unless it is more than eight times as long as it is wide.
    """
    return find_source(source, catalog, format=format, **options).read(lazy)


def list_modules(source: Where, catalog: CatalogLike = None, **options: Any) -> list[Source]:
    """The modules of a scanner, each with its `name`, its input `files` and a way to `read` it alone.

    `source` is a catalog name; a folder, glob or list with one file or subfolder for each module; or a file
    whose `channel_map` names several modules. No data are read.
    """
    stated = _options(options)
    if (known := _naming_catalog(source, catalog)) is not None:
        return known.modules(str(source), stated)
    whole = _file_source(source, catalog, stated)
    mapped = mapped_modules(whole)
    return mapped if len(mapped) > 1 else split_modules(whole)
