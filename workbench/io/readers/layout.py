"""The layout of a text table, from its first lines: the separator, the header and where the rows start."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.io.names import MILLIMETRES, SECONDS

PROBES = 8  #: rows that are tried with each separator
_SEPARATORS = ("\t", ";", "|", ",", " ")  # on a tie the first wins; " " stands for any run of blanks
MISSING = ["", "nan", "NaN", "NAN", "-nan", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "-"]
_NUMBER = re.compile(
    r"[-+\u2212]?(\d[\d,.\u00a0\u202f']*|\.\d+)([eE][-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE
)
_COMMENT = rb'[ \t"]*(?:#(?!N/A|DIV/0|VALUE!|REF!|NAME\?|NUM!|NULL!|#+(?:[,;\t]))|%|//|```)'
NO_DATA = re.compile(rb'(?m)^(?:[ \t,;|"\x1a]*|' + _COMMENT + rb"[^\n]*)$\n?")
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


def cells_of(line: bytes, separator: str) -> list[str]:
    text = line.decode()
    text = " ".join(re.split("[ \t]+", text.strip())) if separator == " " else text
    quoted = csv.reader([text], delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in (next(quoted) if '"' in text else text.split(separator))]


def numbers_in(cells: list[str]) -> list[str]:
    return list(filter(_NUMBER.fullmatch, cells))


def filled_in(cells: list[str]) -> int:
    return len(cells) - cells.count("")


def _counts_up(cells: list[str]) -> bool:
    numbers = numbers_in(cells)
    whole = [int(number) for number in numbers if number.isdecimal()]
    return len(whole) == len(numbers) >= 4 and whole == list(range(whole[0], whole[0] + len(whole)))


def _is_header(cells: list[str], below: list[str], filled: int) -> bool:
    """Whether a row names the columns: with words, or with channel numbers."""
    numbers = numbers_in(cells)
    if not numbers:
        return filled_in(cells) >= max(filled - 1, min(filled, 2))
    if len(cells) != len(below) or len(numbers) < 4 or not all(number.isdecimal() for number in numbers):
        return False
    if _counts_up(cells):
        return int(numbers[0]) <= 1 and not _counts_up(below)
    words = [cell for cell in cells if cell not in numbers and cell not in MISSING]
    return (
        len(set(numbers)) == len(numbers) and bool(words) and not any(re.search(r"[\d#]", w) for w in words)
    )


def _is_units(cells: list[str]) -> bool:
    return all(cell.lower() in _UNITS or re.fullmatch(r"[\[(].*[\])]", cell) for cell in cells)


@dataclass(frozen=True)
class Layout:
    separator: str
    width: int
    first: int  # the first line of the body, from 0
    names: list[str] | None
    probes: list[list[str]]


def layout_of(path: Path, lines: list[bytes]) -> Layout:
    content = [index for index, line in enumerate(lines) if not NO_DATA.fullmatch(line)]
    tail = [lines[index] for index in content[-PROBES:]]
    split = {
        s: [cells_of(line, s) for line in tail]
        for s in _SEPARATORS
        if s == " " or s.encode() in b"".join(tail)
    }

    def score(separator: str) -> int:
        counts = [(len(numbers_in(cells)), filled_in(cells)) for cells in split[separator]]
        return sum(max(3 * numbers - filled, min(numbers, 1)) for numbers, filled in counts)

    separator = max(split, key=score) if len(split) > 1 else " "
    shapes = Counter((len(numbers_in(cells)), len(cells), filled_in(cells)) for cells in split[separator])
    if not any(numbers for numbers, _, _ in shapes):
        raise WorkbenchError(f"{path} has no rows of numbers. A table must be UTF-8 text, not UTF-16.")
    numbers, width, filled = max((s for s in shapes if s[0]), key=lambda shape: (shapes[shape], shape))

    names, first = None, None
    for index, following in zip(content, [*content[1:], content[-1]], strict=True):
        cells, below = cells_of(lines[index], separator), cells_of(lines[following], separator)
        found = len(numbers_in(cells))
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
            cells = cells_of(line[comment.end() :], separator)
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
    return Layout(separator, width, first, names, split[separator])
