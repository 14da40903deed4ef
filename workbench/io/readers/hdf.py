"""HDF5, netCDF and MATLAB files.

The HDF5 library under h5py and netCDF4 may be one and the same, so both hold `NETCDF_LOCK`.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.netcdf import NETCDF_LOCK, take_format_version
from workbench.io.options import Options
from workbench.io.readers.binary import unpacked
from workbench.io.stored import SMALL_BYTES, WHOLE, Contents, Stored, along, listing, reading

#: Deflate cannot shrink data more than about a thousandfold; a larger array was never written.
_BEST_COMPRESSION = 1100
_MATLAB_NUMBERS = {"double", "single", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))}
_PACKING = {"scale_factor", "add_offset", "missing_value", "_FillValue"}


def _require_written(path: Path, name: str, nbytes: int, ratio: int = _BEST_COMPRESSION) -> None:
    if nbytes > ratio * (size := path.stat().st_size):
        raise WorkbenchError(
            f"{path} claims {nbytes:,} bytes for {name}, but is only {size:,} bytes long: "
            "it is cut short, or the data were never written."
        )


def _plain_attrs(attrs: Any) -> dict[str, Any]:
    """The attributes that are one number or one text."""
    values = {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value
        for name, value in attrs.items()
    }
    return {name: value for name, value in values.items() if isinstance(value, str | np.number)}


def _fetch_hdf5(path: Path, name: str, axis: int, start: int, stop: int) -> np.ndarray:
    import h5py

    with reading(path, "HDF5"), NETCDF_LOCK, h5py.File(path, "r", locking=False) as file:
        return np.asarray(file[name][along(axis, start, stop)])


def _hdf5_array(path: Path, name: str, node: Any, lazy: bool) -> Stored:
    if node.external or node.is_virtual:
        raise WorkbenchError(f"{path}: {name} keeps its values in other files. Read those files instead.")
    if node.size and not node.id.get_storage_size():
        raise WorkbenchError(f"{path}: {name} claims {node.shape} values, but none was ever written.")
    _require_written(path, name, node.nbytes)
    attrs = {key: value for key, value in _plain_attrs(node.attrs).items() if key in ("units", "long_name")}
    if node.nbytes <= (0 if lazy else SMALL_BYTES) or not node.shape:
        return Stored.of(node[()], attrs=attrs)
    return Stored(node.shape, node.dtype, partial(_fetch_hdf5, path.absolute(), name), attrs=attrs)


def _no_numbers(path: Path, objects: list[str]) -> WorkbenchError:
    return WorkbenchError(
        f"{path} holds no array of numbers, only opaque MATLAB objects, cells or text ({listing(objects)}). "
        "Objects such as fits and tables can be read only by MATLAB: save the values there as a plain matrix."
    )


def read_hdf5(path: Path, options: Options, lazy: bool) -> Contents:
    """Every array of numbers or records, by its path in the file. MATLAB v7.3 has its axes reversed."""
    import h5py

    arrays: dict[str, Stored] = {}
    objects = []

    def visit(name: str, node: Any) -> None:
        if name.startswith("#"):  # MATLAB's store for the contents of cells and objects
            return
        attrs = _plain_attrs(node.attrs)
        if "pandas_type" in attrs:
            raise WorkbenchError(f"{path} is a pandas store, which keeps pickles. Save the table as Parquet.")
        if not isinstance(node, h5py.Dataset) or node.shape is None:
            return
        matlab = attrs.get("MATLAB_class")
        if matlab and (matlab not in _MATLAB_NUMBERS or "MATLAB_empty" in attrs):
            objects.append(f"{name}: {matlab}")
        elif (node.dtype.kind in "iufb" or node.dtype.names) and "not a netCDF variable" not in str(attrs):
            array = _hdf5_array(path, name, node, lazy)
            arrays.update(unpacked(name, array.transposed() if matlab or column_major else array, lazy))

    with (
        reading(path, "HDF5"),
        NETCDF_LOCK,
        path.open("rb") as raw,
        h5py.File(path, "r", locking=False) as file,
    ):
        column_major = raw.read(6) == b"MATLAB"
        file.visititems(visit)
        attrs = _plain_attrs(file.attrs)
    if objects and not arrays:
        raise _no_numbers(path, objects)
    return Contents(path, arrays, attrs)


def _load_matlab(path: Path, names: list[str]) -> dict[str, Any]:
    import scipy.io

    with reading(path, "a MATLAB file"), path.open("rb") as file:
        return scipy.io.loadmat(file, variable_names=names)


def _fetch_matlab(path: Path, name: str, dtype: np.dtype, axis: int, start: int, stop: int) -> np.ndarray:
    values = _load_matlab(path, [name])[name]
    if values.dtype.kind == "c":
        raise WorkbenchError(f"{path}: {name} holds complex numbers. Save the real values.")
    return values[along(axis, start, stop)].astype(dtype, copy=False)  # whole doubles are stored as integers


def _struct_fields(name: str, value: Any) -> dict[str, Stored]:
    if not isinstance(value, np.ndarray):
        return {}
    if value.dtype.names and value.size == 1 and type(value) is np.ndarray:  # objects are subclasses
        fields = [_struct_fields(f"{name}/{field}", value[field].item()) for field in value.dtype.names]
        return {key: array for found in fields for key, array in found.items()}
    return {name: Stored.of(value)} if value.dtype.kind in "iuf" else {}


def read_matlab(path: Path, options: Options, lazy: bool) -> Contents:
    """Matrices, and those inside structs, of a MATLAB file of any version."""
    import h5py
    import scipy.io

    if h5py.is_hdf5(path):  # the banner of a v7.3 file may give another version
        return read_hdf5(path, options, lazy)
    with reading(path, "a MATLAB file"), path.open("rb") as file:
        try:
            held = [entry for entry in scipy.io.whosmat(file) if not entry[0].startswith("__")]
        except TypeError:  # SciPy cannot list a file that has an object at its top level
            file.seek(0)
            loaded = {name: value for name, value in scipy.io.loadmat(file).items() if name[:2] != "__"}
            held = [(name, (), "object") for name in loaded]
        else:
            structs = [name for name, _, kind in held if kind == "struct"]
            loaded = _load_matlab(path, structs) if structs else {}
    arrays = {}
    for name, shape, kind in held:
        if kind in _MATLAB_NUMBERS:
            dtype = np.dtype(kind)
            arrays[name] = Stored(
                shape, dtype, partial(_fetch_matlab, path.absolute(), name, dtype), grain=WHOLE
            )
            _require_written(path, name, arrays[name].size)
        elif name in loaded:
            arrays |= _struct_fields(name, loaded[name])
    if not arrays:
        raise _no_numbers(path, [f"{name}: {kind}" for name, _, kind in held])
    return Contents(path, arrays)


def _decoded(variable: Any, index: Any) -> np.ndarray:
    """Values with packing undone and stated fill values as NaN. The default fill is a valid ADC count."""
    packed = _PACKING & set(variable.ncattrs())
    if packed == {"_FillValue"} and np.isnan(variable.getncattr("_FillValue")):
        packed = set()
    variable.set_auto_maskandscale(bool(packed))
    values = variable[index]
    if packed:
        return np.ma.filled(np.ma.asarray(values, np.result_type(values.dtype, np.float32)), np.nan)
    return np.asarray(values, bool if variable.__dict__.get("dtype") == "bool" else None)


def _fetch_netcdf(path: Path, name: str, axis: int, start: int, stop: int) -> np.ndarray:
    import netCDF4

    with reading(path, "netCDF"), NETCDF_LOCK, netCDF4.Dataset(path) as file:
        return _decoded(file[name], along(axis, start, stop))


def read_netcdf(path: Path, options: Options, lazy: bool) -> Contents:
    """Variables with their dimensions and attributes. netCDF4 opens a file far faster than xarray."""
    import netCDF4

    arrays = {}
    with reading(path, "netCDF"), NETCDF_LOCK, netCDF4.Dataset(path.absolute()) as file:
        attrs = file.__dict__
        if not file.variables and file.groups:
            return read_hdf5(path, options, lazy)
        numeric = {name: v for name, v in file.variables.items() if np.dtype(v.dtype).kind in "iuf"}
        # The classic format is never compressed, and its library reads zeros past the end of a cut file.
        ratio = 1 if file.data_model.startswith("NETCDF3") else _BEST_COMPRESSION
        _require_written(
            path, "its variables", sum(v.size * v.dtype.itemsize for v in numeric.values()), ratio
        )
        for name, variable in numeric.items():
            if not variable.shape or (not lazy and variable.size * variable.dtype.itemsize <= SMALL_BYTES):
                array = Stored.of(_decoded(variable, ...))
            else:
                dtype = _decoded(variable, slice(0, 0)).dtype
                array = Stored(variable.shape, dtype, partial(_fetch_netcdf, path.absolute(), name))
            labels = {
                k: v for k, v in variable.__dict__.items() if k not in {*_PACKING, "dtype", "coordinates"}
            }
            arrays[name] = replace(array, dims=variable.dimensions, attrs=labels)
    take_format_version(path, attrs)
    return Contents(path, arrays, attrs)
