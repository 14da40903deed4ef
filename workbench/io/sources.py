"""Events from a file."""

from pathlib import Path

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.provenance import file_record, stamp
from workbench.io.netcdf import load

_CHANNEL = (
    "detector",
    "sensor_x",
    "sensor_y",
    "sensor_z",
    "pedestal",
    "gain",
    "masked",
    "threshold",
    "saturation",
)


def read_events(source: PathLike, format: str | None = None) -> xr.Dataset:
    """Events from an ``.npz`` whose keys are the variable names, or from a netCDF file."""
    path = Path(source).expanduser()
    if not path.is_file():
        raise WorkbenchError(f"There is no file {path}.")
    if path.suffix != ".npz":
        return load(path)
    with np.load(path) as arrays:
        variables = {
            name: (("detector",) if name in _CHANNEL else ("event", "detector")[: array.ndim], array)
            for name, array in arrays.items()
        }
    return stamp(xr.Dataset(variables), "events", inputs=[file_record(path)])
