"""Saved results: versioned netCDF-4 files that plain ``xarray.open_dataset`` reads."""

import threading
from pathlib import Path

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, atomic_write
from workbench.core.labels import labelled, require_variables
from workbench.core.provenance import kind_of, stamp

FORMAT_VERSION = 1

#: netCDF4 crashes under threads, even when reading: hold this round each whole read or write.
NETCDF_LOCK = threading.RLock()


def save(result: xr.Dataset, path: PathLike) -> None:
    """Write a Dataset with its provenance. An earlier file is replaced only once the new one is whole."""
    require_variables(result, [], "Saving")
    stamped = (
        labelled(result) if "created" in result.attrs else stamp(result, kind_of(result), parents=[result])
    )
    stamped = stamped.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    with atomic_write(path) as temporary, NETCDF_LOCK:
        try:
            stamped.to_netcdf(temporary, engine="netcdf4")
        except (RuntimeError, TypeError, ValueError) as error:
            raise WorkbenchError(f"Cannot write {path}: {error}") from error


def load(path: PathLike) -> xr.Dataset:
    """Read a file written by `save` into memory."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise WorkbenchError(f"There is no file {file}.")
    try:
        with NETCDF_LOCK:
            result = xr.load_dataset(file, engine="netcdf4", decode_timedelta=False)
    except (OSError, RuntimeError, ValueError) as error:
        raise WorkbenchError(f"{file} is not a whole netCDF file written by the workbench.") from error
    version = result.attrs.pop("format_version", FORMAT_VERSION)
    if version > FORMAT_VERSION:
        raise WorkbenchError(
            f"{file} has format version {version}; this workbench reads up to {FORMAT_VERSION}. Upgrade it."
        )
    return result.drop_encoding()
