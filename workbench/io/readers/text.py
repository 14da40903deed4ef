"""Text tables as spreadsheets, scripts and people write them.

A few lines give the separator and the header; Arrow parses the rest. Values that could be read in two ways
are refused with their line.
"""

import codecs
import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.names import MILLIMETRES, SECONDS
from workbench.io.options import Options
from workbench.io.readers.binary import UNNAMED
from workbench.io.stored import Contents, Stored, faulty, reading, stacked

#: Text is parsed in memory, at several times its size. Longer runs belong in several files or in Parquet.
MAX_TEXT_BYTES = 2**32
_HEAD_BYTES, _HEAD_LINES, _PROBES = 2**18, 200, 8  # the top of the file, and the rows of it that are tried
_BLOCK = 2**22
_SEPARATORS = ("\t", ";", "|", ",", " ")  # on a tie the first wins; " " stands for any run of blanks
_MISSING = ["", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
_NUMBER = re.compile(
    r"[-+\u2212]?(\d[\d,.\u00a0\u202f']*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE
)
_COMMENT = rb'[ \t"]*(?:#(?!N/A|DIV/0|VALUE!|REF!|NAME\?|NUM!|NULL!|#+(?:[,;\t]))|%|//|```)'
_NO_DATA = re.compile(rb'(?m)^(?:[ \t,;|"\x1a]*|' + _COMMENT + rb"[^\n]*)$\n?")
_UNITS = {
    *MILLIMETRES,
    *SECONDS,
    "",
    "-",
    "adc",
    "kev",
    "mev",
    "pe",
    "a.u.",
    "au",
    "mv",
    "pc",
    "lsb",
    "\u00b5m",
}
_GROUPED = r"^[-+]?[1-9]\d{0,2}(%s\d{3})+$"


def text_bytes(path: Path) -> bytes:
    """A text file's bytes, with plain line ends."""
    if (size := path.stat().st_size) > MAX_TEXT_BYTES:
        raise WorkbenchError(
            f"{path} has {size / 2**30:.1f} GiB of text; the limit is {MAX_TEXT_BYTES // 2**30} GiB a file. "
            "Split it into a folder of files, or save it as Parquet."
        )
    with reading(path, "text"):
        data = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    if b"\0" in data[:_HEAD_BYTES]:
        raise WorkbenchError(f"{path} is not UTF-8 text: it is binary or UTF-16. Save it as CSV in UTF-8.")
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data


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
            null_values=_MISSING, strings_can_be_null=True, check_utf8=False, **conversion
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


def _cells(line: bytes, separator: str) -> list[str]:
    text = line.decode(errors="replace")
    text = " ".join(re.split("[ \t]+", text.strip())) if separator == " " else text
    return [cell.strip() for cell in next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])]


def _numbers_in(cells: list[str]) -> list[str]:
    return list(filter(_NUMBER.fullmatch, cells))


def _filled(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _counts_up(cells: list[str]) -> bool:
    numbers = _numbers_in(cells)
    whole = [int(number) for number in numbers if number.isdecimal()]
    return len(whole) == len(numbers) >= 4 and whole == list(range(whole[0], whole[0] + len(whole)))


def _is_header(cells: list[str], below: list[str], filled: int) -> bool:
    """Whether a row names the columns: with words, or with channel numbers."""
    numbers = _numbers_in(cells)
    if not numbers:
        return _filled(cells) >= max(filled - 1, min(filled, 2))
    if len(cells) != len(below) or len(numbers) < 4 or not all(number.isdecimal() for number in numbers):
        return False
    if _counts_up(cells):
        return int(numbers[0]) <= 1 and not _counts_up(below)
    words = [cell for cell in cells if cell not in numbers and cell not in _MISSING]
    return (
        len(set(numbers)) == len(numbers) and bool(words) and not any(re.search(r"[\d#]", w) for w in words)
    )


def _is_units(cells: list[str]) -> bool:
    return all(cell.lower() in _UNITS or re.fullmatch(r"[\[(].*[\])]", cell) for cell in cells)


@dataclass(frozen=True)
class _Layout:
    separator: str
    width: int
    first: int  # the first line of the body, from 0
    names: list[str] | None
    probes: list[list[str]]


def _layout(path: Path, lines: list[bytes]) -> _Layout:
    content = [index for index, line in enumerate(lines) if not _NO_DATA.fullmatch(line)]
    tail = [lines[index] for index in content[-_PROBES:]]
    split = {
        s: [_cells(line, s) for line in tail] for s in _SEPARATORS if s == " " or s.encode() in b"".join(tail)
    }

    def score(separator: str) -> int:
        counts = [(len(_numbers_in(cells)), _filled(cells)) for cells in split[separator]]
        return sum(max(3 * numbers - filled, min(numbers, 1)) for numbers, filled in counts)

    separator = max(split, key=score) if len(split) > 1 else " "
    shapes = Counter((len(_numbers_in(cells)), len(cells), _filled(cells)) for cells in split[separator])
    if not any(numbers for numbers, _, _ in shapes):
        raise WorkbenchError(f"{path} has no rows of numbers.")
    numbers, width, filled = max((s for s in shapes if s[0]), key=lambda shape: (shapes[shape], shape))

    names, first = None, None
    for index, following in zip(content, [*content[1:], content[-1]], strict=True):
        cells, below = _cells(lines[index], separator), _cells(lines[following], separator)
        found = len(_numbers_in(cells))
        if names and not found and _is_units(cells):
            units = [cell.strip("[]()-") for cell in cells] + [""] * len(names)
            names = [f"{name} [{unit}]" if unit else name for name, unit in zip(names, units, strict=False)]
        elif first is None and not (names and found) and _is_header(cells, below, filled):
            names = cells
        elif names or 2 * found > numbers:  # anything less above the table is a title
            first = index
            break
    if first is None:
        raise WorkbenchError(f"{path} has no rows of numbers below its header.")
    for line in reversed(lines[:first]) if names is None else ():  # NumPy writes a header as a comment
        if comment := re.match(_COMMENT, line):
            cells = _cells(line[comment.end() :], separator)
            cells = cells if len(cells) == width else re.split(r"[\s,;]+", " ".join(cells))
            if len(cells) == width and _is_header(cells, [""] * width, filled):
                names = cells
                break
    if names is not None:
        while names and not names[-1]:
            names.pop()
        if not filled <= len(names) <= width:
            raise WorkbenchError(
                f"{path}: the header names {len(names)} columns, but the rows below it have {filled} values. "
                "Give each column one name; numbers with a comma in them need quotes or another separator."
            )
        names += [""] * (width - len(names))
    return _Layout(separator, width, first, names, split[separator])


def _data_lines(data: bytes, first: int) -> Iterator[tuple[int, bytes]]:
    """The body's rows with their line numbers: slow, and used only to word an error."""
    lines = enumerate((match[1] for match in re.finditer(rb"([^\n]*)\n?", data)), 1)
    return ((number, line) for number, line in islice(lines, first, None) if not _NO_DATA.fullmatch(line))


def _body(path: Path, data: bytes, start: int, layout: _Layout) -> Any:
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
            return parse(_NO_DATA.sub(b"", data[start:]))
        except pyarrow.ArrowInvalid:
            for number, line in _data_lines(data, layout.first):
                if (found := len(_cells(line, layout.separator))) != layout.width:
                    raise WorkbenchError(
                        f"{path}, line {number} has {found} fields; the other rows have {layout.width}. It is cut "
                        f"short, or a value holds the separator {layout.separator!r}: {line[:60].decode(errors='replace')}"
                    ) from None
            raise


def _first_refused(words: Any) -> int:
    """The first of some words that is not a number, by halving."""
    import pyarrow

    low, high = 0, len(words)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            words[low:middle].cast("float64")
            low = middle
        except pyarrow.ArrowInvalid:
            high = middle
    return low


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
    words = pc.replace_substring(pc.if_else(pc.equal(words, ""), None, words), "\u2212", "-")
    with_comma = pc.match_substring(words, ",")
    if pc.any(with_comma).as_py():
        row = pc.index(with_comma, True).as_py()
        grouped = pc.all(pc.match_substring_regex(words.filter(with_comma), _GROUPED % ",")).as_py()
        if pc.any(pc.match_substring(words, ".")).as_py() or (grouped and separator != ";"):
            advice = (
                "where the comma may mark thousands or decimals. Save numbers without thousands separators"
            )
            return faulty(len(column), fault(row, advice))
        words = pc.replace_substring(words, ",", ".")
    try:
        return Stored.of(words.cast("float64").to_numpy())
    except pyarrow.ArrowInvalid:
        return faulty(len(column), fault(_first_refused(words), "which is not a number. Correct it"))


def _thousands_points(cells: list[str]) -> bool:
    """Whether a column goes from 987 to 1.234, as where the comma is the decimal mark."""
    pointed = [cell for cell in cells if "." in cell]
    hundreds = any(len(cell) == 3 and cell.isdecimal() for cell in cells)
    return hundreds and bool(pointed) and all(re.match(_GROUPED % r"\.", cell) for cell in pointed)


def read_text(path: Path, options: Options | None = None, lazy: bool = False) -> Contents:
    """A table's columns by name or, without a header, its one matrix."""
    import pyarrow

    data = text_bytes(path)
    lines = data[:_HEAD_BYTES].split(b"\n", _HEAD_LINES)
    lines = lines[:-1] if len(lines) > _HEAD_LINES or len(data) > _HEAD_BYTES else lines
    with reading(path, "a text table"):
        layout = _layout(path, lines)
    table = _body(path, data, sum(len(line) + 1 for line in lines[: layout.first]), layout)
    contents = Contents(path, {}, table=True)

    def fault(index: int, name: str, row: int, advice: str) -> str:
        number, line = next(islice(_data_lines(data, layout.first), row, None))
        return (
            f"{path}, line {number}: column {name} holds {_cells(line, layout.separator)[index]!r}, {advice}."
        )

    for index, column in enumerate(table.columns):
        name = layout.names[index] if layout.names else str(index + 1)
        empty = column.null_count == len(column)
        if not name or (
            empty and not layout.names and not any(_filled(row[index:]) for row in layout.probes)
        ):
            if not empty and index:  # the first column without a name is a data frame's index
                contents.notes.append(f"Column {index + 1} has no name and was not read.")
            continue
        if name in contents.arrays:
            raise WorkbenchError(f"{path} has two columns named {name}. Rename or remove one.")
        if empty:
            array = faulty(len(column), f"{path}: column {name} has no values.")
        else:
            with reading(path, "UTF-8 text"):
                array = _column(column, layout.separator, partial(fault, index, name))
        if layout.separator == ";" and pyarrow.types.is_floating(column.type):
            cells = [row[index] for line in lines[layout.first :] if len(row := _cells(line, ";")) > index]
            if _thousands_points(cells):
                row = int(np.argmax(array.read() % 1 > 0))
                advice = "where the point may mark thousands. Save numbers without thousands separators"
                array = faulty(len(column), fault(index, name, row, advice))
        if pyarrow.types.is_string(column.type) and len(column) <= _HEAD_BYTES:
            words = column.cast("binary").to_pylist()
            contents.words[name] = [(word or b"").decode(errors="replace").strip() for word in words]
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
        if 2 * len(_numbers_in(words[:_PROBES])) >= len(words[:_PROBES])
    }
