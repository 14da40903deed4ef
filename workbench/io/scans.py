"""Which files make up a run, and where the beam stood for each."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.io.arrays import described
from workbench.io.channels import finite_column, open_table
from workbench.io.formats import ending
from workbench.io.names import Names
from workbench.io.netcdf import NETCDF_LOCK
from workbench.io.options import ENDINGS, Options
from workbench.io.runs import Log
from workbench.io.stored import listing

Position = tuple[float, float]

_LENGTH = r"[-+m]?\d+(?:[.p]\d+)?"  # 2.5, and m2p5 where names may not have signs and points
_DECIMAL = r"[-+]?\d{1,3}\.\d+"
_SPELLINGS = [
    re.compile(spelling, re.IGNORECASE)
    for spelling in (
        r"(?<![a-z])row[_-]?(?P<row>\d+)[_-]?col[_-]?(?P<col>\d+)",
        r"(?<![a-z])col[_-]?(?P<col>\d+)[_-]?row[_-]?(?P<row>\d+)",
        rf"(?<![a-z])x[_=]?(?P<x>{_LENGTH})(?:mm)?[_,-]?y[_=]?(?P<y>{_LENGTH})",
        rf"(?:^|(?<=[_ ]))(?P<x>{_DECIMAL})_(?P<y>{_DECIMAL})",
        r"^(?P<x>[-+]?\d{1,3}(?:\.\d+)?)_(?P<y>[-+]?\d{1,3}(?:\.\d+)?)(?![\d_.])",
    )
]
_FIELDS = {
    "{x}": f"(?P<x>{_LENGTH})",
    "{y}": f"(?P<y>{_LENGTH})",
    "{row}": r"(?P<row>\d+)",
    "{col}": r"(?P<col>\d+)",
}
_NOT_DATA = re.compile(
    r"[.~].*|(readme|notes|licen[cs]e|thumbs|desktop)\b.*|run\d+_(info|sync|serviceinfo)\.txt"
    r"|.*\.(md|ya?ml|json|ini|log|lidx|pdf|html|py|ipynb|m|sh|part|bak)",
    re.IGNORECASE,
)
_RAW_KINDS = (b"events", b"flood", b"dataset")
_NO_STEP = "The names give rows and columns; they were taken as 1 mm apart. Give the true `step`."
_POSITION_TABLE = re.compile(r"(.*[_ -])?(positions|motors?)([_ -].*)?\.(csv|tsv|txt)", re.IGNORECASE)


def natural_order(path: Path) -> list[tuple[str, int]]:
    """A sort key that puts run2 before run10."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d*)", str(path).lower())]


def expanded(path: Path) -> list[Path]:
    """What a path or a glob names. Folders above the first wildcard are taken literally."""
    if path.exists():
        return [path]
    base = next((parent for parent in path.parents if parent.is_dir()), path.parent)
    pattern = str(path.relative_to(base))
    if not set(pattern) & set("*?["):
        raise WorkbenchError(f"There is no file or folder {path}.")
    try:
        found = [match for match in base.glob(pattern) if not match.name.startswith(".")]
    except ValueError as error:
        raise WorkbenchError(f"{path} is not a valid glob: {error}.") from error
    if not found:
        raise WorkbenchError(f"No file matches {path}.")
    return sorted(found, key=natural_order)


def data_files(folder: Path, options: Options) -> tuple[list[Path], list[Path]]:
    """A folder's data files, which share the commonest ending, and its other files that might be data."""
    try:
        files = [
            path for path in folder.iterdir() if not _NOT_DATA.fullmatch(path.name) and not path.is_dir()
        ]
    except OSError as error:
        raise WorkbenchError(f"Cannot read {folder}: {error.strerror}.") from error
    own = {value.resolve() for _, value in options if isinstance(value, Path)}
    files = sorted((path for path in files if not own or path.resolve() not in own), key=natural_order)
    rivals = [path for path in files if not _POSITION_TABLE.fullmatch(path.name)]
    if options.format and (named := [path for path in rivals if ENDINGS.get(ending(path)) == options.format]):
        rivals = named
    endings = Counter(map(ending, rivals))
    tied = [name for name, count in endings.items() if 2 * count > max(endings.values())]
    usual = (
        max(tied, key=lambda name: sum(p.stat().st_size for p in rivals if ending(p) == name))
        if tied[1:]
        else "".join(tied)
    )
    data = [path for path in rivals if ending(path) == usual]
    taken = set(data)
    return data, [path for path in files if path not in taken]


def _is_result(path: Path) -> bool:
    """Whether a file is a saved calibration or analysis, such as the output of an earlier run."""
    if ENDINGS.get(ending(path)) != "netcdf":
        return False
    import h5py

    with suppress(OSError), NETCDF_LOCK, h5py.File(path, "r", locking=False) as file:
        return "workbench_version" in file.attrs and file.attrs.get("kind") not in _RAW_KINDS
    return False


def module_files(folder: Path, options: Options) -> list[Path]:
    """A folder's files, one for each module, in any formats. A namesake of one is taken for its copy."""
    usual, others = ([path for path in part if not _is_result(path)] for part in data_files(folder, options))
    others = [path for path in others if not _POSITION_TABLE.fullmatch(path.name)]
    if usual:
        others = [] if options.format else [path for path in others if ending(path) in ENDINGS]
    endings, stems = Counter(map(ending, [*usual, *others])), {path.stem for path in usual}
    rarest_first = sorted(others, key=lambda path: endings[ending(path)])
    kept = {path.stem: path for path in rarest_first if path.stem not in stems}
    return sorted([*usual, *kept.values()], key=natural_order)


def option_files(options: Options) -> list[Path]:
    """The maps and tables that the options name."""
    return [value for key, value in options if isinstance(value, Path) and key != "pedestal_run"]


def _pattern(text: str) -> re.Pattern[str]:
    parts = re.split(r"(\{\w*\}|\*+)", text)
    fields = sorted(part for part in parts if part.startswith("{"))
    if fields not in (["{x}", "{y}"], ["{col}", "{row}"]) or text.count("*") > 4:
        raise WorkbenchError(
            f"The pattern {text} needs {{x}} and {{y}} in mm, or {{row}} and {{col}}, once each, "
            "and at most four *, as in scan_{x}_{y}_*.dat."
        )
    body = "".join(
        _FIELDS.get(part) or (".*?" if part.startswith("*") else re.escape(part)) for part in parts
    )
    return re.compile(rf"^{body}(\.[a-z]\w*)?$", re.IGNORECASE)


def _from_name(path: Path, options: Options, log: Log) -> Position | None:
    if options.pattern:
        match = _pattern(options.pattern).search(path.name)
    else:
        stem = path.name if path.suffix[1:].isdigit() else path.stem
        match = next(filter(None, (spelling.search(stem) for spelling in _SPELLINGS)), None)
    if not match:
        return None
    if "x" in match.groupdict():
        x, y = (float(match[axis].lower().replace("m", "-").replace("p", ".")) for axis in "xy")
        return x, y
    if not options.step:
        log.warnings[_NO_STEP] += 0
    step_x, step_y = options.step or (1.0, 1.0)
    return (int(match["col"]) - 1) * step_x, (int(match["row"]) - 1) * step_y


def _key(name: str) -> str:
    """A file's name as tables may give it: in any case, with any folder, or without leading zeros."""
    return re.split(r"[/\\]", unicodedata.normalize("NFKC", name))[-1].lower().lstrip("0")


def _from_table(table: Path, files: Sequence[Path], whole_folder: bool) -> dict[Path, Position]:
    contents = open_table(table, {3: ("file", "x", "y")})
    names = Names(table, contents.arrays)
    file, x, y = names.find("file"), names.find("beam_x", "x"), names.find("beam_y", "y")
    if not (file and x and y):
        raise WorkbenchError(
            f"{table} needs the columns file, x and y; it holds {described(contents.arrays)}."
        )
    listed = contents.words.get(file) or [f"{number:.15g}" for number in finite_column(contents, file)]
    known = defaultdict(set)
    for path in files:
        for name in (path.name, path.stem):
            known[_key(name)].add(path)
    positions: dict[Path, Position] = {}
    places = zip(*(finite_column(contents, name, lengths=True).tolist() for name in (x, y)), strict=True)
    for row, (name, place) in enumerate(zip(listed, places, strict=True), 1):
        matches = known.get(_key(name), set()) if name else set()
        if len(matches) > 1:
            matches = {path for path in matches if path.match(name.replace("\\", "/"))} or matches
        if len(matches) > 1 or (not matches and whole_folder):
            found = (
                f"which {len(matches)} files have as their name"
                if matches
                else "but there is no such data file"
            )
            raise WorkbenchError(
                f"{table}, data row {row} lists {name!r}, {found}. Correct or remove the row."
            )
        for path in matches:
            if path in positions:
                raise WorkbenchError(f"{table} lists {name} twice. Give each file one row.")
            positions[path] = place
    return positions


@dataclass(frozen=True)
class Scan:
    """The files of a run in order, the beam position of each if it has one, and the table that gave them."""

    files: list[Path]
    positions: dict[Path, Position]
    table: Path | None
    log: Log


def listed_files(paths: Sequence[Path], options: Options) -> tuple[list[Path], list[Path], Path | None]:
    """The data files that files, folders and globs name; those passed over; and the table of positions."""
    files, others = [], []
    for path in [match for given in paths for match in expanded(given)]:
        data, rest = data_files(path, options) if path.is_dir() else ([path], [])
        if not data:
            raise WorkbenchError(f"The folder {path} has no data files. For subfolders give a glob: */*.dat.")
        files += data
        others += rest
    tables = [
        path for path in others if _POSITION_TABLE.fullmatch(path.name) and "sensor" not in path.name.lower()
    ]
    table = options.positions or (tables[0] if len(tables) == 1 and not options.pattern else None)
    return list(dict.fromkeys(files)), [path for path in others if path != table], table


def find_scan(paths: Sequence[Path], options: Options) -> Scan:
    """List a run's files and give each its beam position, by a table or by its name."""
    log = Log()
    files, others, table = listed_files(paths, options)
    if others:
        log.warnings[
            f"Files of another kind were not read: {listing([path.name for path in others], 6)}."
        ] += 0
    if table:
        positions = _from_table(table, files, whole_folder=all(path.is_dir() for path in paths))
    else:
        positions = {path: place for path in files if (place := _from_name(path, options, log))}
    unplaced = [path for path in files if path not in positions]
    if unplaced and (positions or table or options.pattern):
        how = f"is not in {table.name}" if table else "has no beam position in its name"
        if 2 * len(positions) < len(files):
            raise WorkbenchError(
                f"{unplaced[0]} {how}, as have {len(unplaced)} of the {len(files)} files. "
                "Give a `pattern` that fits the names, or a table of `positions`."
            )
        log.warnings[f"Not read, as each {how}: {listing([path.name for path in unplaced], 6)}."] += 0
    if _NO_STEP in log.warnings and len(positions) > 1:
        span = max(max(axis) - min(axis) + 1 for axis in zip(*positions.values(), strict=True))
        if span < (width := min(options.width_x or 0, options.width_y or 0)) / 2:
            raise WorkbenchError(
                f"The names of {files[0].parent} give rows and columns, too few to lie 1 mm apart on a "
                f"crystal of {width:g} mm. Give their `step` in mm."
            )
    first: dict[Position, Path] = {}
    for path, place in positions.items():
        if first.setdefault(place, path) != path:
            raise WorkbenchError(
                f"{first[place]} and {path} are two files for one position, x = {place[0]:g} and "
                f"y = {place[1]:g} mm. Remove one of them, or join them."
            )
    return Scan(sorted(positions, key=lambda path: positions[path][::-1]) or files, positions, table, log)
