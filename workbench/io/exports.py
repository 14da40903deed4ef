"""Results in the plain formats that firmware, spreadsheets and other programs read."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, atomic_write
from workbench.core.labels import flag_names, require_variables
from workbench.core.parallel import slices
from workbench.core.provenance import kind_of, provenance_of
from workbench.pixellated.layout import PIXELS, require_trusted

_ROWS_AT_A_TIME = 1_000_000
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet runs a cell that begins with one of these

Writer = Callable[[xr.Dataset, Path], None]


def _lut(crystals: xr.Dataset) -> np.ndarray:
    """The table as ([module,] y, x). A failed module of a stack gets none, so that it cannot be used."""
    require_variables(crystals, ["lut"], "Exporting a table")
    lut = crystals["lut"]
    if "verdict" in crystals.variables:
        lut = lut.where(crystals["verdict"] != "failed", -1)
    else:
        require_trusted(crystals, "Exporting a table")
    return np.ascontiguousarray(lut.transpose(..., *PIXELS).values, np.int16)


def _raw_table(crystals: xr.Dataset, path: Path) -> None:
    path.write_bytes(_lut(crystals).astype("<u2").tobytes())


def _npy_table(crystals: xr.Dataset, path: Path) -> None:
    with path.open("wb") as file:
        np.save(file, _lut(crystals))


def _tiff_table(crystals: xr.Dataset, path: Path) -> None:
    import tifffile

    tifffile.imwrite(path, _lut(crystals), photometric="minisblack")


def _column(array: xr.DataArray) -> np.ndarray:
    return (flag_names(array) if "flag_meanings" in array.attrs else array).values.ravel()


def _crystal_rows(crystals: xr.Dataset) -> Iterator[dict[str, np.ndarray]]:
    """One row for each crystal, in the order of the table's numbers."""
    require_variables(crystals, ["peak_x"], "A table without an event dimension")
    j, i = (xr.DataArray(np.arange(crystals.sizes[dim]), dims=dim) for dim in "ji")
    columns = {name: crystals[name] for name in ("module", "verdict") if name in crystals.variables}
    columns |= {"crystal": j * len(i) + i, "row": j, "col": i}
    columns |= {
        str(name): array for name, array in crystals.items() if set(array.dims) - {"module"} == {"i", "j"}
    }
    like = crystals["peak_x"].transpose(..., "j", "i")
    yield {name: _column(array.broadcast_like(like).transpose(*like.dims)) for name, array in columns.items()}


def _event_rows(found: xr.Dataset) -> Iterator[dict[str, np.ndarray]]:
    names = [str(name) for name, array in found.variables.items() if array.dims == ("event",)]
    for chunk in slices(found.sizes["event"], _ROWS_AT_A_TIME) or [slice(0)]:
        part = found[names].isel(event=chunk).compute()  # lazy events are located once for all columns
        yield {name: _column(part[name]) for name in names}


def _rows(result: xr.Dataset) -> Iterator[dict[str, np.ndarray]]:
    if kind_of(result) == "scanner_summary":
        return iter([{str(name): _column(result[name]) for name in ["module", *result.data_vars]}])
    return _event_rows(result) if "event" in result.dims else _crystal_rows(result)


def _inert(text: str) -> str:
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text


def _write_batches(batches: Iterator[dict[str, Any]], open_writer: Callable[[Any], Any]) -> None:
    import pyarrow

    tables = map(pyarrow.table, batches)
    first = next(tables)
    with open_writer(first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _csv(result: xr.Dataset, path: Path) -> None:
    from pyarrow import csv

    def as_cells(values: np.ndarray) -> np.ndarray:
        if values.dtype.kind not in "UO":
            return values
        texts, index = np.unique(values.astype(str), return_inverse=True)
        return np.array([_inert(text) for text in texts], str)[index]

    batches = ({_inert(name): as_cells(values) for name, values in rows.items()} for rows in _rows(result))
    _write_batches(batches, lambda schema: csv.CSVWriter(path, schema))


def _parquet(result: xr.Dataset, path: Path) -> None:
    from pyarrow import parquet

    _write_batches(_rows(result), lambda schema: parquet.ParquetWriter(path, schema))


def _npz(result: xr.Dataset, path: Path) -> None:
    """Every variable under its name, and the attributes that are numbers, such as `thickness`."""
    arrays: dict[str, Any] = {
        name: value for name, value in result.attrs.items() if not isinstance(value, str)
    }
    for name, array in result.compute().variables.items():
        arrays[str(name)] = array.values.astype(str) if array.dtype.kind == "O" else array.values
    with path.open("wb") as file:
        np.savez(file, **arrays)


_EVENT_WRITERS: dict[str, Writer] = {".csv": _csv, ".parquet": _parquet, ".npz": _npz}
_WRITERS: dict[str, dict[str, Writer]] = {
    "crystal_map": {
        **dict.fromkeys((".raw", ".bin"), _raw_table),
        ".npy": _npy_table,
        **dict.fromkeys((".tif", ".tiff"), _tiff_table),
        ".csv": _csv,
    },
    "located_events": _EVENT_WRITERS,
    "crystal_events": _EVENT_WRITERS,
    "forward_model": {".npz": _npz},
    "scanner_summary": {".csv": _csv},
}


def export(result: xr.Dataset, path: PathLike) -> None:
    """Write a result in the format that the file's suffix names.

    ================  =====================  ===========================================================
    Result            Suffix                 Holds
    ================  =====================  ===========================================================
    crystal map       .raw, .bin             the table as little-endian uint16 [y, x], 65535 outside
    crystal map       .npy, .tif, .tiff      the table as int16 [y, x], -1 outside
    crystal map       .csv                   a row for each crystal: its peak, quality and gain
    located events    .csv, .parquet, .npz   a row for each event
    forward model     .npz                   every variable
    scanner summary   .csv                   a row for each module
    ================  =====================  ===========================================================

    A stack's tables follow each other in the order of `module`; a failed module's is all outside.
    """
    require_variables(result, [], "Exporting")
    kind, suffix = kind_of(result), Path(path).suffix.lower()
    name = kind.replace("_", " ")
    if kind not in _WRITERS:
        raise WorkbenchError(
            f"Cannot export {name}: only crystal maps, located events, forward models and scanner summaries."
        )
    if suffix not in _WRITERS[kind]:
        raise WorkbenchError(
            f"Cannot export {name} to {Path(path).name}. End the name in {', '.join(_WRITERS[kind])}."
        )
    target = Path(path).expanduser()
    if target.exists() and target.name in {record.get("name") for record in provenance_of(result)["inputs"]}:
        raise WorkbenchError(f"{target} is named as a file that this result was made from. Choose another.")
    with atomic_write(path) as temporary:
        _WRITERS[kind][suffix](result, temporary)
