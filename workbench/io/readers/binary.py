"""NumPy's files, described raw binary, and Parquet."""

import math
import struct
import zipfile
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import IO, Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.options import Options
from workbench.io.stored import SMALL_BYTES, WHOLE, Contents, Stored, along, listing, reading, table_columns

#: The name of a file's one array, where the format gives it none.
UNNAMED = "values"
_ZIP_HEADER = struct.Struct("<26xHH")  # a member's own header ends with the lengths of its name and extras


def _fetch_raw(
    path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...], axis: int, start: int, stop: int
) -> np.ndarray:
    with reading(path, "binary data"):
        if axis and math.prod(shape):
            # The map lives only for this copy, so its pages do not pile up in the process.
            return np.array(np.memmap(path, dtype, "r", offset, shape)[along(axis, start, stop)])
        part = (*shape[:axis], stop - start, *shape[axis + 1 :]) if shape else ()
        first = offset + start * math.prod(shape[1:]) * dtype.itemsize
        return np.fromfile(path, dtype, math.prod(part), offset=first).reshape(part)


def _raw(path: Path, offset: int, dtype: np.dtype, shape: tuple[int, ...]) -> Stored:
    return Stored(shape, dtype, partial(_fetch_raw, path.absolute(), offset, dtype, shape))


def _gather_fields(records: Stored, names: Sequence[str], start: int, stop: int) -> list[np.ndarray]:
    part = records.fetch(0, start, stop)
    return [part[name] for name in names]


def unpacked(name: str, array: Stored, lazy: bool) -> dict[str, Stored]:
    """An array under its name or, if it holds records, each of their fields."""
    if not array.dtype.names or array.ndim != 1:
        return {name: array}
    records = array.settled(lazy)
    types = {field: array.dtype[field] for field in array.dtype.names}
    prefix = "" if name == UNNAMED else f"{name}/"
    columns = table_columns(types, array.shape[0], partial(_gather_fields, records), records.grain)
    return {prefix + field: column for field, column in columns.items()}


def _npy_header(file: IO[bytes], size: int, name: object) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0
    shape, column_major, dtype = read(file)
    if dtype.hasobject:
        raise WorkbenchError(
            f"{name} holds pickled Python objects, which are never loaded because they can run code. "
            "Save it as a plain array of numbers."
        )
    claimed, held = math.prod(shape) * dtype.itemsize, size - file.tell()
    if claimed > held or min(shape, default=0) < 0:
        raise WorkbenchError(
            f"{name} is cut short: its header claims {shape} of {dtype}, {claimed:,} bytes, "
            f"but it holds {held:,}. Copy it again."
        )
    if claimed < held:
        raise WorkbenchError(
            f"{name} holds {held - claimed:,} bytes after the array of {shape} that its header describes, "
            "as when several arrays are saved into one file. Save one array a file."
        )
    return shape, column_major, dtype


def _npy(path: Path, offset: int, shape: tuple[int, ...], column_major: bool, dtype: np.dtype) -> Stored:
    return (
        _raw(path, offset, dtype, shape[::-1]).transposed()
        if column_major
        else _raw(path, offset, dtype, shape)
    )


def read_npy(path: Path, options: Options, lazy: bool) -> Contents:
    with reading(path, "a NumPy .npy file"), path.open("rb") as file:
        header = _npy_header(file, path.stat().st_size, path)
        array = _npy(path, file.tell(), *header)
    return Contents(path, unpacked(UNNAMED, array, lazy), table=bool(array.dtype.names))


def _fetch_member(path: Path, member: str, axis: int, start: int, stop: int) -> np.ndarray:
    with reading(path, "a NumPy .npz file"), zipfile.ZipFile(path) as archive, archive.open(member) as file:
        return Stored.of(np.lib.format.read_array(file, allow_pickle=False)).fetch(axis, start, stop)


def read_npz(path: Path, options: Options, lazy: bool) -> Contents:
    arrays: dict[str, Stored] = {}
    with reading(path, "a NumPy .npz file"), zipfile.ZipFile(path) as archive, path.open("rb") as whole:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                shape, column_major, dtype = _npy_header(file, member.file_size, f"{name} in {path}")
                start = file.tell()
                if member.file_size <= SMALL_BYTES and not lazy:
                    values = np.frombuffer(file.read(), dtype)
                    array = Stored.of(values.reshape(shape, order="F" if column_major else "C"))
                elif lazy and member.compress_type == zipfile.ZIP_STORED:
                    whole.seek(member.header_offset)
                    start += sum(_ZIP_HEADER.unpack(whole.read(_ZIP_HEADER.size)))
                    array = _npy(path, whole.tell() + start, shape, column_major, dtype)
                else:
                    fetch = partial(_fetch_member, path.absolute(), member.filename)
                    array = Stored(shape, dtype, fetch, grain=WHOLE)
            arrays |= unpacked(name, array, lazy)
    return Contents(path, arrays)


def _square_images(size: int) -> str:
    fits = [
        f"{math.isqrt(size // width)} x {math.isqrt(size // width)} of {types}"
        for width, types in ((1, "uint8"), (2, "uint16"), (4, "int32 or float32"), (8, "float64"))
        if math.isqrt(size // width) ** 2 * width == size > 0
    ]
    return f" As an image, its size would fit {', or '.join(fits)}." if fits else ""


def read_raw(path: Path, options: Options, lazy: bool) -> Contents:
    """Headerless numbers: an image of a `shape`, events of some `channels`, or records of named fields."""
    size = path.stat().st_size - options.header
    row: tuple[int, ...] = ()
    if isinstance(options.dtype, dict):
        dtype = np.dtype(list(options.dtype.items()))
    elif options.dtype and (options.shape or options.channels or options.sensors):
        dtype = np.dtype(options.dtype)
        layout = options.sensors.rows * options.sensors.cols if options.sensors else 0
        row = options.shape[1:] if options.shape else (options.channels or layout,)
    else:
        raise WorkbenchError(
            f"{path} is raw binary, or of a format that is not known. Give its `dtype`, with `channels` for "
            f"events or `shape` for a flood, as options or in the catalog.{_square_images(size)}"
        )
    if options.byte_order:
        dtype = dtype.newbyteorder(">" if options.byte_order == "big" else "<")
    record = dtype.itemsize * math.prod(row)
    after = f" after its {options.header:,}-byte header" if options.header else ""
    if options.shape and size != record * options.shape[0]:
        raise WorkbenchError(
            f"{path} holds {max(size, 0):,} bytes{after}, but {options.shape[0]} x {options.shape[1]} "
            f"of {dtype} takes {record * options.shape[0]:,}. Check `dtype`, `shape` and `header`."
            f"{_square_images(size)}"
        )
    if size < 0 or not record or size % record:
        raise WorkbenchError(
            f"{path} holds {max(size, 0):,} bytes{after}, which is not a whole number of {record:,}-byte "
            "records. It is cut in mid-record, or `dtype`, `channels` or `header` is wrong."
        )
    array = _raw(path, options.header, dtype, (size // record, *row))
    if row and not options.shape:
        array = Stored(array.shape, dtype, array.fetch, ("event", "detector"))
    return Contents(path, unpacked(UNNAMED, array, lazy), table=not row)


def _from_arrow(path: Path, name: str, column: Any, dtype: np.dtype) -> np.ndarray:
    import pyarrow.compute

    if not dtype.shape:
        values = column.to_numpy()
    else:
        lengths = pyarrow.compute.list_value_length(column).to_numpy()
        if (lengths != dtype.shape[0]).any():
            raise WorkbenchError(
                f"{path}: the lists in {name} differ in length; the first has {dtype.shape[0]} values. "
                "Save every channel in each row, or one row for each hit."
            )
        values = pyarrow.compute.list_flatten(column).to_numpy().reshape(-1, *dtype.shape)
    if values.dtype.kind == "f" and dtype.base.kind != "f":
        raise WorkbenchError(f"{path}: {name} has missing values. Fill them, or remove their rows.")
    return values


def _gather_parquet(
    path: Path, edges: np.ndarray, types: dict[str, np.dtype], names: Sequence[str], start: int, stop: int
) -> list[np.ndarray]:
    import pyarrow.parquet

    if stop <= start:
        return [np.empty(0, types[name]) for name in names]
    first, last = np.searchsorted(edges, [start, stop - 1], "right") - 1
    with reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        columns = []
        for name in names:  # one at a time, as Arrow needs several times a column's size to decode it
            column = file.read_row_groups(range(first, last + 1), [name], use_threads=False)[name]
            column = column.slice(start - edges[first], stop - start)
            columns.append(_from_arrow(path, name, column, types[name]))
        return columns


def read_parquet(path: Path, options: Options, lazy: bool) -> Contents:
    import pyarrow.parquet
    from pyarrow import types as kinds

    types, unread = {}, []
    with reading(path, "Parquet"), pyarrow.parquet.ParquetFile(path) as file:
        rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
        for column in file.schema_arrow:
            listed = kinds.is_list(column.type) or kinds.is_large_list(column.type)
            listed = listed or kinds.is_fixed_size_list(column.type)
            kind = column.type.value_type if listed else column.type
            if column.name.startswith("__index_level") or not (
                kinds.is_integer(kind) or kinds.is_floating(kind)
            ):
                unread.append(column.name)
                continue
            dtype = np.dtype(kind.to_pandas_dtype())
            if listed and sum(rows):
                first = next(file.iter_batches(1, columns=[column.name]))[0][0]
                dtype = np.dtype((dtype, (len(first),)))
            types[column.name] = dtype
    gather = partial(_gather_parquet, path.absolute(), np.cumsum([0, *rows]), types)
    notes = [f"Not read, as they are not numbers or are an index: {listing(unread)}."] * bool(unread)
    return Contents(path, table_columns(types, sum(rows), gather, max([1, *rows])), table=True, notes=notes)


def columns_of(array: Stored) -> dict[str, Stored]:
    """The columns of a bare 2-D array, named by their numbers from 1."""
    array = array.settled(lazy=False)
    return {str(index + 1): array.mapped(itemgetter((slice(None), index))) for index in range(array.shape[1])}
