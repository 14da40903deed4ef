"""The data folder. Every name that a page is given is checked here before anything is read or written."""

import os
import re
import threading
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

import xarray as xr

from workbench import io
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, starter_folder
from workbench.core.provenance import kind_of
from workbench.io.catalog import FILE_NAME, parse_settings
from workbench.io.formats import ending
from workbench.io.netcdf import NETCDF_LOCK
from workbench.io.options import ENDINGS
from workbench.io.scans import natural_order, option_files

#: Reading options that name no file. The others belong in the catalog, which a page cannot change.
OPTIONS = (
    *("detector", "format", "variable", "columns", "channels", "dtype", "shape", "byte_order", "header"),
    *("pattern", "step", "origin", "masked", "module", "time_unit", "time_window"),
)
#: Kinds of netCDF file that are data, not results. A file of another program has no kind.
DATA = ("", "events", "flood")

_ENDINGS = {*ENDINGS, "dat", "bin"}
_MOST_LISTED, _MOST_FOLDERS, _DEEPEST = 500, 2000, 4  # what is not listed can be typed
_MOST_FILES = 24  # more data files in one folder are a scan or a scanner, and listed as their folder
_SAVING = threading.Lock()  # two sessions must not both find a name free


class NameTaken(WorkbenchError):
    """An earlier result of the same kind has this name, and may be replaced on request."""


@lru_cache(4096)
def _recorded_kind(path: Path, *_version: int) -> str:
    import netCDF4

    with NETCDF_LOCK, netCDF4.Dataset(path) as file:
        return str(getattr(file, "kind", "")) + " stack" * ("module" in file.dimensions)


def saved_kind(path: Path) -> str:
    """The kind that a file records, followed by " stack" if it holds many modules; "" if it records none."""
    try:
        return (
            _recorded_kind(path, path.stat().st_mtime_ns, path.stat().st_ino) if ending(path) == "nc" else ""
        )
    except OSError:
        return ""


def kind_name(result: xr.Dataset) -> str:
    """What `saved_kind` would say of a result's file."""
    return kind_of(result) + " stack" * ("module" in result.dims)


def reading_options(text: str) -> dict[str, Any]:
    """Options from words such as ``dtype=int32 shape=[512, 512]``."""
    options = parse_settings(re.split(r"\s+(?=[\w-]+=)", text.strip()) if text.strip() else [])
    for key in options.keys() - OPTIONS:
        raise WorkbenchError(
            f"A page takes the reading options {', '.join(OPTIONS)}; got {key}. Put others in {FILE_NAME}."
        )
    return options


class DataFolder:
    """Where the pages read and save.

    Parameters
    ----------
    root
        By default the folder that ``WORKBENCH_DATA`` names, or the working folder. Its catalog is used;
        without one, the catalog that ships with the workbench.
    also
        Other folders that may be read, but not written, such as those that the catalog points to.
    """

    def __init__(self, root: PathLike | None = None, also: Sequence[PathLike] = ()) -> None:
        given = [root or os.environ.get("WORKBENCH_DATA", "."), *also]
        self.readable = [Path(folder).expanduser().resolve() for folder in given]
        self.root = self.readable[0]
        for folder in self.readable:
            if not folder.is_dir():
                raise WorkbenchError(f"There is no folder {folder}. Name the folder that holds your data.")

    def has_catalog(self) -> bool:
        """Whether there is a catalog other than the shipped examples."""
        return bool(os.environ.get("WORKBENCH_CATALOG")) or (self.root / FILE_NAME).exists()

    def catalog(self) -> io.Catalog:
        """The catalog as it is now."""
        own = os.environ.get("WORKBENCH_CATALOG") or self.root
        return io.open_catalog(own if self.has_catalog() else starter_folder())

    def shortened(self, message: str) -> str:
        """A message whose paths start at the data folder."""
        return message.replace(f"{self.root}{os.sep}", "") if self.root.name else message

    def _within(self, path: Path, folders: Sequence[Path]) -> bool:
        return any(map(Path(os.path.realpath(path)).is_relative_to, folders))

    def path(self, name: str, writing: bool = False) -> Path:
        """The file, folder or glob that a user typed, unless it or a link in it leads outside."""
        if not name.strip() or not name.isprintable() or len(name) > 1000:
            raise WorkbenchError("Give the name of a file in the data folder.")
        path = self.root / name.strip()
        if ".." in path.parts or not self._within(path, [self.root] if writing else self.readable):
            raise WorkbenchError(f"{name} is outside the data folder. Give a path inside it.")
        return path

    def _require_readable(self, name: str, files: Collection[Path]) -> None:
        shipped = starter_folder() / "notebooks" / "data"
        if not all(self._within(file, [*self.readable, shipped.resolve()]) for file in files):
            raise WorkbenchError(
                f"{name} needs files outside the data folder. Move them inside, or start the server with "
                "--also and their folder."
            )

    def _where(self, name: str, catalog: io.Catalog, options: dict[str, Any]) -> str | Path:
        stated = catalog.get(name) or catalog.detectors.get(options.get("detector", ""))
        if stated is not None:  # listing modules opens the channel map
            self._require_readable(name, option_files(catalog.options(stated)))  # type: ignore[arg-type]
        return name if name in catalog else self.path(name)

    def source(self, name: str, **options: Any) -> io.Source:
        """A catalog name, or a file, folder or glob in the data folder."""
        catalog = self.catalog()
        where = self._where(name, catalog, options)
        if isinstance(where, str):
            source = catalog.source(name)
        else:
            source = io.find_source([where], catalog, **options)
        self._require_readable(name, source.files)
        return source

    def modules(self, name: str, **options: Any) -> list[io.Source]:
        """The modules of a catalog name, or of a folder or glob in the data folder."""
        catalog = self.catalog()
        where = self._where(name, catalog, options)
        if isinstance(where, str):
            self._require_readable(name, catalog.files(name))
            return catalog.modules(name)
        modules = io.list_modules([where], catalog, **options)
        self._require_readable(name, [file for module in modules for file in module.files])
        return modules

    def load(self, name: str, kinds: Collection[str]) -> xr.Dataset:
        """A saved result of one of `kinds`."""
        path = self.path(name)
        if path.is_file() and (kind := saved_kind(path)) not in kinds:
            wanted = " or ".join(kinds)
            raise WorkbenchError(f"{name} holds {kind or 'no result'}; expected {wanted}.".replace("_", " "))
        return io.load(path)

    def save(self, result: xr.Dataset, name: str, replace: bool = False) -> None:
        """Save or, by the name's ending, export. Only a result of the same kind can be replaced."""
        path = self.path(name, writing=True)
        if any(part.startswith(".") for part in path.relative_to(self.root).parts):
            raise WorkbenchError(f"{name} would be hidden. Choose a name that does not start with a dot.")
        with _SAVING:
            if os.path.lexists(path):
                if saved_kind(path) != kind_name(result):
                    raise WorkbenchError(f"{name} exists and may hold other work. Choose another name.")
                if not replace:
                    raise NameTaken(f"{name} exists. Choose another name, or replace it.")
            write(result, path)

    def _walk(self) -> Iterator[tuple[Path, str]]:
        for top, folders, names in islice(os.walk(self.root), _MOST_FOLDERS):
            folder = Path(top)
            deep = len(folder.relative_to(self.root).parts) >= _DEEPEST
            folders[:] = (
                [] if deep or "pyvenv.cfg" in names else sorted(f for f in folders if f[0] not in "._")
            )
            files = [folder / name for name in names if name[0] != "." and ending(Path(name)) in _ENDINGS]
            files = [file for file in files[:_MOST_LISTED] if self._within(file, self.readable)]
            kinds = {file: saved_kind(file) for file in sorted(files, key=natural_order)}
            data = [file for file, kind in kinds.items() if kind in DATA]
            if len(data) > 1 and folder != self.root:
                yield folder, "folder"
            few = len(data) <= _MOST_FILES or folder == self.root
            yield from ((file, kind) for file, kind in kinds.items() if few or kind not in DATA)

    def contents(self) -> dict[str, str]:
        """The data and results under the folder, each with its `saved_kind` or "folder"."""
        return {
            path.relative_to(self.root).as_posix() + "/" * (kind == "folder"): kind
            for path, kind in islice(self._walk(), _MOST_LISTED)
        }


def write(result: xr.Dataset, path: Path) -> None:
    """Save a result as netCDF, or export it in the format that the ending names."""
    (io.save if ending(path) == "nc" else io.export)(result, path)
