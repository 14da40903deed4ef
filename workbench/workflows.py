"""The top-level calls, which take a file, a folder or a catalog name wherever they take a Dataset."""

from typing import Any

import xarray as xr

from workbench import io, monolithic, pixellated
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.provenance import kind_of

Source = xr.Dataset | PathLike


def _events(source: Source) -> xr.Dataset:
    return source if isinstance(source, xr.Dataset) else io.read_events(source)


def calibrate(events: Source, **options: Any) -> xr.Dataset:
    return monolithic.calibrate(_events(events), **options)


def map_crystals(
    source: Source, rows: int | None = None, cols: int | None = None, **options: Any
) -> xr.Dataset:
    data = source if isinstance(source, xr.Dataset) else io.read_flood_or_events(source)
    return pixellated.map_crystals(data, rows=rows, cols=cols, **options)


def locate(calibration: Source, events: Source, **options: Any) -> xr.Dataset:
    calibration = calibration if isinstance(calibration, xr.Dataset) else io.load(calibration)
    kind = kind_of(calibration)
    if kind == "forward_model":
        return monolithic.locate(calibration, _events(events), **options)
    if kind == "crystal_map":
        return pixellated.locate(calibration, _events(events), **options)
    raise WorkbenchError(f"Locating needs a forward model or a crystal map first; got {kind}.")
