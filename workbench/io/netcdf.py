"""Saved results: versioned netCDF-4 files that plain ``xarray.open_dataset`` reads."""

import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, atomic_write
from workbench.core.labels import labelled, require_variables
from workbench.core.parallel import report_progress
from workbench.core.provenance import kind_of, stamp

FORMAT_VERSION = 1
_SUFFIXES = (".nc", ".nc4", ".netcdf")

#: netCDF4 crashes under threads, even when reading: hold this round each whole read or write.
NETCDF_LOCK = threading.RLock()


def _append_lazy(result: xr.Dataset, lazy: Mapping[Any, xr.Variable], path: Path) -> None:
    """Add Dask arrays to a file as they are computed. No worker writes, so a lost one harms nothing."""
    import netCDF4

    from workbench.core.cluster import computed_chunks

    def close() -> None:
        with NETCDF_LOCK:
            file.close()

    groups: dict[Any, dict[Any, xr.Variable]] = {}
    with ExitStack() as stack:
        with NETCDF_LOCK:
            file = netCDF4.Dataset(path, "a")
            stack.callback(close)
            for name, array in lazy.items():
                for dim in array.sizes.keys() - file.dimensions.keys():
                    file.createDimension(str(dim), array.sizes[dim])
                flag = array.dtype == bool  # stored as xarray stores it
                dtype = "i1" if flag else array.dtype.newbyteorder("=")
                stored = file.createVariable(name, dtype, tuple(map(str, array.dims)), fill_value=False)
                stored.setncatts(array.attrs | ({"dtype": "bool"} if flag else {}))
                stored.set_auto_maskandscale(False)
                longest = max(array.dims, key=lambda dim: (len(array.chunksizes[dim]), array.sizes[dim]))
                groups.setdefault(longest, {})[name] = array
            if coordinates := [str(name) for name in lazy if name in result.coords]:
                file.coordinates = " ".join([*getattr(file, "coordinates", "").split(), *coordinates])
        for dim, arrays in groups.items():
            for span, values in stack.enter_context(closing(computed_chunks(arrays, dim))):
                with NETCDF_LOCK:  # not held while computing, since a chunk may be read from netCDF too
                    for name, array in arrays.items():
                        index = tuple(span if d == dim else slice(None) for d in array.dims)
                        file[name][index] = values[name]
                report_progress("Writing", span.stop, result.sizes[dim])


def save(result: xr.Dataset, path: PathLike) -> None:
    """Write a Dataset with its provenance. An earlier file is replaced only once the new one is whole.

    Lazy variables are computed and written a few chunks at a time, so they may be larger than memory.
    """
    require_variables(result, [], "Saving")
    # This also keeps a mistyped output from replacing a lab's raw file.
    if Path(path).suffix.lower() not in _SUFFIXES:
        raise WorkbenchError(
            f"Results are saved as netCDF, so the name must end in .nc; got {Path(path).name or path}. "
            "For other formats use export."
        )
    stamped = (
        labelled(result) if "created" in result.attrs else stamp(result, kind_of(result), parents=[result])
    )
    stamped = stamped.drop_encoding().assign_attrs(format_version=FORMAT_VERSION)
    lazy = {
        name: array
        for name, array in stamped.variables.items()
        if array.chunks and array.size and array.dtype.kind in "biuf"
    }
    rest = stamped.drop_vars(lazy).compute()
    with atomic_write(path) as temporary:
        try:
            # Unlike `to_netcdf`, this asks no active Dask cluster for a lock, and so works without it.
            with NETCDF_LOCK, xr.backends.NetCDF4DataStore.open(temporary, "w", lock=False) as store:
                rest.dump_to_store(store)
            if lazy:
                _append_lazy(stamped, lazy, temporary)
        except (RuntimeError, TypeError, ValueError) as error:
            cause = str(error)
            if "HDF error" in cause:  # all that the library says of a write that the system refused
                cause = f"the disk or your quota may be full; it needs {stamped.nbytes / 1e6:,.1f} MB."
                temporary.write_bytes(b"")  # HDF5 keeps the file open, and with it the space
            raise WorkbenchError(f"Cannot write {path}: {cause}") from error


def take_format_version(path: Path, attrs: dict[Any, Any]) -> None:
    """Remove the format's version from a saved file's `attrs`, and refuse one from a later workbench."""
    if "workbench_version" in attrs and (version := attrs.pop("format_version", 0)) > FORMAT_VERSION:
        raise WorkbenchError(
            f"{path} has format version {version}; this workbench reads up to {FORMAT_VERSION}. Upgrade it."
        )


def load(path: PathLike, *, thin: Callable[[xr.Dataset], xr.Dataset] | None = None) -> xr.Dataset:
    """Read a file written by `save` into memory: all of it, or what `thin` selects from it while unread."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise WorkbenchError(f"There is no file {file}.")
    try:
        with NETCDF_LOCK, xr.open_dataset(file, engine="netcdf4", decode_timedelta=False) as stored:
            result = (thin(stored) if thin else stored).load()
    except (OSError, RuntimeError, ValueError) as error:
        raise WorkbenchError(f"{file} is not a whole netCDF file written by the workbench.") from error
    take_format_version(file, result.attrs)
    return result.drop_encoding()
