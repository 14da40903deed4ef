"""Text tables as spreadsheets, scripts and people write them.

A few lines give the separator and the header; Arrow parses the rest. Values that could be read in two ways
are refused with their line.
"""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import accumulate, islice
from pathlib import Path
from typing import Any
from unicodedata import normalize

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io.names import SPELLINGS, plain
from workbench.io.options import Options
from workbench.io.readers.binary import UNNAMED
from workbench.io.readers.layout import (
    MISSING,
    NO_DATA,
    PROBES,
    Layout,
    cells_of,
    filled_in,
    layout_of,
    numbers_in,
)
from workbench.io.stored import Contents, Stored, faulty, reading, stacked

#: Text is parsed in memory, at several times its size. Longer runs belong in several files or in Parquet.
MAX_TEXT_BYTES = 2**32
_HEAD_BYTES, _HEAD_LINES = 2**18, 200  # the top of the file, which shows its layout
_FEWEST_LINES = 12  # of the top, however long they are
_MOST_COLUMNS = 2048  # Arrow spends more on a column than on the few values of a row for each channel
_BLOCK = 2**22
_SUMMARY = re.compile(rb'(?im)^"?((?:grand )?totals?|sum|mean|average):?"?[ \t,;|]+"?[-+\d,;\t]')
_CHANNEL_NAME = r"^\s*[A-Za-z]+[ _]?(\d+)\s*$"
_MARKED = r"^[-+]?(\d{1,3}(%s\d{3})+|\d+)(%s\d+)?$"
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"


def text_bytes(path: Path) -> bytes:
    """A text file as valid UTF-8 with plain line ends, as Arrow parses it."""
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise WorkbenchError(
            f"{path} has {size / 2**30:.1f} GiB of text; the limit is {MAX_TEXT_BYTES // 2**30} GiB a file. "
            "Split it into a folder of files, or save it as Parquet."
        )
    with reading(path, "text"):
        return path.read_text("utf-8-sig", errors="replace").encode()


def _squeezed(data: bytes | memoryview) -> np.ndarray:
    """The bytes with one space between fields and none at the ends of a line."""
    codes = np.frombuffer(data, np.uint8)
    blank = (codes == ord(" ")) | (codes == ord("\t"))
    keep = ~blank
    keep[:-1] |= codes[1:] > ord(" ")
    codes = codes[keep]
    codes[codes == ord("\t")] = ord(" ")
    leading = codes == ord(" ")
    leading[1:] &= codes[:-1] == ord("\n")
    return codes[~leading] if leading.any() else codes


def _parse(body: Any, separator: str, width: int, **conversion: Any) -> Any:
    import pyarrow
    import pyarrow.csv

    return pyarrow.csv.read_csv(
        pyarrow.BufferReader(pyarrow.py_buffer(body)),
        pyarrow.csv.ReadOptions(
            column_names=[str(index) for index in range(width)], block_size=_BLOCK, use_threads=False
        ),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(
            null_values=MISSING, strings_can_be_null=True, check_utf8=False, **conversion
        ),
    )


def read_ragged(path: Path, body: bytes, what: str) -> tuple[np.ndarray, np.ndarray]:
    """All numbers of a blank-separated text in order (NaN for `-`), and how many each filled line has."""
    codes = _squeezed(body + b"\n")
    ends = np.flatnonzero(codes <= ord(" "))
    ends = ends[np.diff(ends, prepend=-1) > 1]
    if not len(ends):
        return np.empty(0), np.empty(0, int)
    counts = np.diff(np.flatnonzero(codes[ends] == ord("\n")), prepend=-1)
    codes[ends] = ord("\n")
    with reading(path, what):
        return _parse(codes, " ", 1, column_types={"0": "float64"})[0].to_numpy(), counts


def _data_lines(data: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    """The body's rows with their line numbers: slow, and used only to word an error."""
    lines = enumerate((match[1] for match in re.finditer(rb"([^\n]*)\n?", data)), 1)
    return ((number, line) for number, line in islice(lines, first, None) if not NO_DATA.fullmatch(line))


def _body(path: Path, data: bytes, start: int, layout: Layout) -> Any:
    import pyarrow

    def parse(body: bytes | memoryview) -> Any:
        return _parse(_squeezed(body) if layout.separator == " " else body, layout.separator, layout.width)

    if all(data.find(mark, start) < 0 for mark in (b"#", b"%", b"`", b"/")):
        try:
            table = parse(memoryview(data)[start:])
            if not table[0].null_count and not pyarrow.types.is_string(table[0].type):
                return table
        except pyarrow.ArrowInvalid:
            pass  # rows without data are rare, so they are looked for only now
    with reading(path, "a text table"):
        try:
            return parse(NO_DATA.sub(b"", data[start:]))
        except pyarrow.ArrowInvalid:
            for number, line in _data_lines(data, layout.first):
                if (found := len(cells_of(line, layout.separator))) != layout.width:
                    raise WorkbenchError(
                        f"{path}, line {number} has {found} fields; the other rows have {layout.width}. "
                        f"It is cut short, or a value holds the separator {layout.separator!r}."
                    ) from None
            raise


def _column(column: Any, separator: str, fault: Callable[[int, str], str]) -> Stored:
    """A parsed column as numbers; text that is not numbers gives a column that fails when it is read."""
    import pyarrow
    import pyarrow.compute as pc

    if pyarrow.types.is_boolean(column.type):
        column = column.cast("int8")
    if pyarrow.types.is_integer(column.type) or pyarrow.types.is_floating(column.type):
        values = column.to_numpy()
        small = values.dtype.kind == "i" and -(2**31) <= values.min() <= values.max() < 2**31
        return Stored.of(values.astype(np.int32) if small else values)
    words = pc.replace_substring_regex(column.cast("string"), "^\\s+|\\s+$|\u00a0|\u202f|'", "")
    words = pc.utf8_normalize(words, "NFKC")  # full-width digits
    words = pc.replace_substring(pc.if_else(pc.equal(words, ""), None, words), "\u2212", "-")
    with_comma = pc.match_substring(words, ",")

    def written_as(pattern: str) -> bool:
        return pc.all(pc.match_substring_regex(words, pattern)).as_py()

    if pc.any(with_comma).as_py():
        with_point = pc.match_substring(words, ".")
        both = pc.any(pc.and_(with_comma, with_point)).as_py()  # such a number shows which mark is which
        grouped = pc.all(pc.match_substring_regex(words.filter(with_comma), _GROUPED % ",")).as_py()
        if both and written_as(_MARKED % (",", r"\.")):
            words = pc.replace_substring(words, ",", "")
        elif both and written_as(_MARKED % (r"\.", ",")):
            words = pc.replace_substring(words, ".", "")
        elif pc.any(with_point).as_py() or (grouped and separator != ";"):
            advice = "where the comma may mark thousands or decimals. Save plain numbers"
            return faulty(len(column), fault(pc.index(with_comma, True).as_py(), advice))
        words = pc.replace_substring(words, ",", ".")
    try:
        return Stored.of(words.cast("float64").to_numpy())
    except pyarrow.ArrowInvalid:
        cells = words.to_pandas()
        row = int(np.argmax(pd.to_numeric(cells, errors="coerce").isna() & cells.notna()))
        return faulty(len(column), fault(row, "which is not a number. Correct it"))


def _without_prefix(column: Any) -> Any:
    """Channels written as ch0, ch1 and so on, as their numbers. A1 and B1 are left as they are."""
    import pyarrow.compute as pc

    if pc.count_distinct(pc.replace_substring_regex(column, r"\d", "")).as_py() > 1:
        return column
    return pc.replace_substring_regex(column, _CHANNEL_NAME, r"\1")


def _thousands_points(cells: list[str]) -> bool:
    """Whether a column goes from 987 to 1.234, as where the comma is the decimal mark."""
    pointed = [cell for cell in cells if "." in cell]
    hundreds = any(len(cell) == 3 and cell.isdecimal() for cell in cells)
    return hundreds and bool(pointed) and all(re.match(_GROUPED % r"\.", cell) for cell in pointed)


def read_text(path: Path, options: Options | None = None, lazy: bool = False) -> Contents:
    """A table's columns by name or, without a header, its one matrix."""
    import pyarrow

    data = text_bytes(path)
    lines = [line.removesuffix(b"\n") for line in islice(io.BytesIO(data), _HEAD_LINES)]
    lines = lines[: max(_FEWEST_LINES, sum(end < _HEAD_BYTES for end in accumulate(map(len, lines))))]
    with reading(path, "a text table"):
        layout = layout_of(path, lines)
    start = sum(len(line) + 1 for line in lines[: layout.first])
    if summary := _SUMMARY.search(data, max(start, len(data) - _HEAD_BYTES // 16)):
        number = data.count(b"\n", 0, summary.start()) + 1
        raise WorkbenchError(f"{path}, line {number} is a {summary[1].decode()} row, not data. Remove it.")
    if layout.width > _MOST_COLUMNS and layout.names is None and layout.separator != ";":
        with reading(path, "a table of numbers"):
            delimiter = layout.separator.strip() or None
            matrix = np.loadtxt(io.BytesIO(data), delimiter=delimiter, skiprows=layout.first, ndmin=2)
        return Contents(path, {UNNAMED: Stored.of(matrix)})
    table = _body(path, data, start, layout)
    contents = Contents(path, {}, table=True)

    def fault(index: int, name: str, row: int, advice: str) -> str:
        number, line = next(islice(_data_lines(data, layout.first), row, None))
        cell = cells_of(line, layout.separator)[index]
        return f"{path}, line {number}: column {name} holds {cell!r}, {advice}."

    for index, column in enumerate(table.columns):
        name = layout.names[index] if layout.names else str(index + 1)
        empty = column.null_count == len(column)
        trailing = empty and not layout.names and not any(filled_in(row[index:]) for row in layout.probes)
        if trailing or not name:
            if not empty and index:  # the first column without a name is a data frame's index
                contents.notes.append(f"Column {index + 1} has no name and was not read.")
            continue
        if name in contents.arrays:
            raise WorkbenchError(f"{path} has two columns named {name}. Rename or remove one.")
        if empty:
            array = faulty(len(column), f"{path}: column {name} has no values.")
        else:
            if pyarrow.types.is_string(column.type) and plain(name) in SPELLINGS["channel"][0].split():
                column = _without_prefix(column)
            array = _column(column, layout.separator, partial(fault, index, name))
        if layout.separator == ";" and pyarrow.types.is_floating(column.type):
            cells = [row[index] for line in lines[layout.first :] if len(row := cells_of(line, ";")) > index]
            if _thousands_points(cells):
                first = int(np.argmax(array.read() % 1 > 0))
                advice = "where the point may mark thousands. Save numbers without thousands separators"
                array = faulty(len(column), fault(index, name, first, advice))
        if pyarrow.types.is_string(column.type) and len(column) <= _HEAD_BYTES:
            contents.words[name] = [normalize("NFC", (word or "").strip()) for word in column.to_pylist()]
        contents.arrays[name] = array
    if layout.names is None and not contents.words.keys() - _numeric(contents):
        contents.arrays, contents.table = (
            {UNNAMED: Stored.of(stacked([*contents.arrays.values()]).read())},
            False,
        )
    return contents


def _numeric(contents: Contents) -> set[str]:
    """The columns of text that are mostly numbers."""
    return {
        name
        for name, words in contents.words.items()
        if 2 * len(numbers_in(words[:PROBES])) >= len(words[:PROBES])
    }
