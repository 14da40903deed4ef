"""`data_catalog.yaml`: detectors and datasets by name."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import BeforeValidator, Field, StringConstraints

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, starter_folder
from workbench.io.channels import map_modules
from workbench.io.options import Count, Detector, File, Options, Strict, one_of, suggestion, validated
from workbench.io.scans import expanded, listed_files, module_files, natural_order
from workbench.io.simulations import Simulation
from workbench.io.source import Source
from workbench.io.stored import listing, reading

FILE_NAME = "data_catalog.yaml"
#: Thousands of entries. YAML is parsed at about 100 kB/s.
MAX_CATALOG_BYTES = 2**20
#: What a pedestal run that is given as a path shares with its data.
_SHARED = (
    *("format", "variable", "columns", "channels", "dtype", "byte_order", "header"),
    *("channel_map", "module", "sensors", "time_unit", "time_window"),
)

Files = Annotated[
    list[File],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    one_of("a file, a folder or a glob, or a list of them"),
]
Digest = Annotated[str, StringConstraints(pattern="^[0-9a-fA-F]{64}$")]
Blank = BeforeValidator(lambda value: {} if value is None else value)


class Entry(Options):
    """A dataset: its files or its simulation, and how to read them."""

    files: Files | None = None
    simulate: Simulation | None = None
    modules: (
        Annotated[
            Count | dict[str, Files] | Files,
            one_of("a folder, a glob, a list of files, a mapping of names to files, or a number to simulate"),
        ]
        | None
    ) = None
    sha256: (
        Annotated[
            Digest | dict[str, Digest], one_of("64 hexadecimal digits, or a mapping of file names to them")
        ]
        | None
    ) = None


class _Document(Strict):
    detectors: Annotated[dict[str, Detector], Blank] = Field(default_factory=dict)
    datasets: Annotated[dict[str, Entry], Blank] = Field(default_factory=dict)


def _stated(model: Strict) -> dict[str, Any]:
    return {name: getattr(model, name) for name in model.model_fields_set if name in Options.model_fields}


def merged(*layers: Strict) -> Options:
    """Options in which each layer overrides the last. Pedestals and a pedestal run replace each other."""
    values: dict[str, Any] = {}
    for layer in map(_stated, layers):
        if layer.get("pedestal") is not None and layer.get("pedestal_run") is not None:
            raise WorkbenchError("Give either `pedestal` or `pedestal_run`, not both.")
        if layer.keys() & {"pedestal", "pedestal_run"}:
            values |= {"pedestal": None, "pedestal_run": None}
        values |= layer
    return Options.model_construct(**values)


def with_pedestal_file(source: Source, path: Path) -> Source:
    """The source with a pedestal run that is stored like its own data."""
    shared = Options.model_construct(**{key: getattr(source.options, key) for key in _SHARED})
    options = source.options.model_copy(update={"pedestal_run": path})
    return replace(source, options=options, pedestal_run=Source(path.name, (path,), shared))


def split_modules(source: Source) -> list[Source]:
    """One source for each file or subfolder that a source names."""
    paths = [match for path in source.paths for match in expanded(path)]
    if len(paths) == 1 and (folder := paths[0]).is_dir():
        folders = [path for path in folder.iterdir() if path.is_dir() and not path.name.startswith(".")]
        paths = module_files(folder, source.options) or sorted(folders, key=natural_order)
        if not paths:
            raise WorkbenchError(f"The folder {folder} has no data files.")
    names = [path.name if path.is_dir() else path.stem for path in paths]
    if len(set(names)) < len(names):  # as in module1/flood.npy, module2/flood.npy
        parents = [path.absolute().parent.name for path in paths]
        names = (
            parents
            if len(set(parents)) == len(parents)
            else [f"{p}-{path.name}" for p, path in zip(parents, paths, strict=True)]
        )
    if len(set(names)) < len(names):
        raise WorkbenchError(
            f"{source.name} has modules with one name among {listing(names)}. Name each in the catalog."
        )
    return [_module(source, name, [path]) for name, path in zip(names, paths, strict=True)]


def _module(source: Source, name: str, paths: list[Path]) -> Source:
    own = {path.name for path in paths}
    with suppress(WorkbenchError):  # reading the module reports it
        own |= {path.name for path in listed_files(paths, source.options)[0]} if source.checksums else set()
    checksums = {file: digest for file, digest in source.checksums.items() if file in own or not file}
    return replace(source, name=name, paths=tuple(paths), checksums=checksums)


def mapped_modules(source: Source) -> list[Source]:
    """One source for each module of the channel map, or the source itself."""
    names = map_modules(source.options) if source.options.module is None else []

    def picked(source: Source, name: str) -> Source:
        return replace(source, name=name, options=source.options.model_copy(update={"module": name}))

    dark = source.pedestal_run
    modules = [replace(picked(source, name), pedestal_run=dark and picked(dark, name)) for name in names]
    return modules if len(modules) > 1 else [source]


@dataclass(frozen=True)
class Catalog(Mapping[str, Entry]):
    """A validated catalog: a mapping of dataset names to their entries."""

    path: Path
    detectors: dict[str, Detector]
    datasets: dict[str, Entry]

    def __getitem__(self, name: str) -> Entry:
        return self.datasets[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.datasets)

    def __len__(self) -> int:
        return len(self.datasets)

    def __repr__(self) -> str:
        width = max(map(len, self.datasets), default=0)
        lines = [
            f"{name:<{width}}  {entry.role or '':<8}  {entry.description}" for name, entry in self.items()
        ]
        return "\n".join(line.rstrip() for line in lines) or "A catalog without datasets"

    def _repr_html_(self) -> str:
        return self.table().to_html()

    def table(self) -> pd.DataFrame:
        """One row for each dataset: `detector`, `type`, `role`, `many_modules` and `description`."""
        rows = {}
        for name, entry in self.datasets.items():
            options = self.options(entry)
            simulated = entry.simulate and (
                "pixellated" if entry.simulate.run.startswith("module") else "monolithic"
            )
            rows[name] = (
                options.detector or "",
                options.type or simulated or "",
                options.role or "",
                entry.modules is not None,
                entry.description,
            )
        columns = ["detector", "type", "role", "many_modules", "description"]
        return pd.DataFrame.from_dict(rows, orient="index", columns=columns).rename_axis("name")

    def options(self, *layers: Options) -> Options:
        """The options of `layers` on top of those of the detector that they name."""
        name = merged(*layers).detector
        if name is None:
            return merged(*layers)
        if name not in self.detectors:
            raise WorkbenchError(
                f"{self.path} has no detector {name}. {suggestion(name, list(self.detectors))}"
            )
        return merged(self.detectors[name], *layers)

    def with_pedestal_run(self, source: Source) -> Source:
        """The source with the dataset or the file that its `pedestal_run` names."""
        run = source.options.pedestal_run
        if run is None or source.options.role == "pedestal" or run == source.name:
            return replace(source, options=source.options.model_copy(update={"pedestal_run": None}))
        if run in self.datasets:
            dark = self._source(str(run), Options(pedestal_run=None))
            # As a path, it is passed over where it lies in the folder of the scan.
            options = source.options.model_copy(update={"pedestal_run": next(iter(dark.paths), run)})
            return replace(source, options=options, pedestal_run=dark)
        return with_pedestal_file(source, Path(run))

    def _source(self, name: str, *overrides: Options) -> Source:
        if name not in self.datasets:
            raise WorkbenchError(
                f"{self.path} has no dataset {name}. {suggestion(name, list(self.datasets))}"
            )
        entry = self.datasets[name]
        checksums = {"": entry.sha256} if isinstance(entry.sha256, str) else entry.sha256 or {}
        options = self.options(entry, *overrides)
        return self.with_pedestal_run(
            Source(name, tuple(entry.files or ()), options, entry.simulate, None, checksums, (self.path,))
        )

    def source(self, name: str, *overrides: Options) -> Source:
        """How to read a dataset of one module."""
        source = self._source(name, *overrides)
        if self.datasets[name].modules is not None:
            raise WorkbenchError(
                f"{name} holds many modules. Read each of those that list_modules({name!r}) gives."
            )
        return source

    def modules(self, name: str, *overrides: Options) -> list[Source]:
        """How to read each module of a dataset, which may have just one."""
        source, modules = self._source(name, *overrides), self.datasets[name].modules
        if isinstance(modules, int) and source.simulation:
            digits = len(str(modules - 1))
            return [
                replace(source, name=f"module-{n:0{digits}}", simulation=source.simulation.for_module(n))
                for n in range(modules)
            ]
        if isinstance(modules, dict):
            sources = [_module(source, module, paths) for module, paths in modules.items()]
        elif isinstance(modules, list):
            sources = split_modules(replace(source, paths=tuple(modules)))
        else:
            sources = mapped_modules(source)
        if unowned := sorted(source.checksums.keys() - {file for each in sources for file in each.checksums}):
            raise WorkbenchError(
                f"{name}: sha256 names {listing(unowned, 6)}, which no module has. Correct the name."
            )
        return sources

    def files(self, name: str) -> list[Path]:
        """Every file that reading a dataset would open, without opening any. Links are not resolved."""
        source = self._source(name)
        sources = [source] if self.datasets[name].modules is None else self.modules(name)
        return list(dict.fromkeys(path for source in sources for path in source.files))


def _parsed(path: Path) -> Any:
    from ruamel.yaml import YAML, YAMLError

    if (size := path.stat().st_size) > MAX_CATALOG_BYTES:
        raise WorkbenchError(
            f"{path} has {size:,} bytes; a catalog may have {MAX_CATALOG_BYTES:,}. Use globs for long lists."
        )
    with reading(path, "UTF-8 YAML"):
        try:
            return YAML(typ="safe", pure=True).load(path.read_text("utf-8-sig"))
        except YAMLError as error:
            mark = getattr(error, "problem_mark", None)
            problem = str(getattr(error, "problem", None) or error).partition(" with value")[0]
            hint = " Indent with spaces, not tabs." if "'\\t'" in problem else ""
            raise WorkbenchError(
                f"{path}{f', line {mark.line + 1}' if mark else ''} is not valid YAML: {problem}.{hint}"
            ) from error


def parse_settings(settings: list[str]) -> dict[str, Any]:
    """Options from ``key=value`` words, whose values are written as in a catalog."""
    from ruamel.yaml import YAML, YAMLError

    options = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if not value or key in ("source", "catalog"):
            raise WorkbenchError(f"A setting is KEY=VALUE, as in channels=64; got {setting}.")
        structured = value[0] in "[{" and value[-1] in "]}" and key != "pattern"
        try:
            options[key.replace("-", "_")] = YAML(typ="safe", pure=True).load(value) if structured else value
        except YAMLError as error:
            raise WorkbenchError(f"{setting} is not valid: write [a, b] or {{a: 1, b: 2}}.") from error
    return options


def _checked(path: Path, document: _Document) -> Catalog:
    def located(model: Any) -> Any:
        """A pedestal run that is no dataset is a path."""
        run = model.pedestal_run
        if run is None or run in document.datasets:
            return model
        return model.model_copy(
            update={"pedestal_run": path.parent / Path(str(run).replace("\\", "/")).expanduser()}
        )

    for name, entry in document.datasets.items():
        where = f"{path}: datasets.{name}"
        counted = isinstance(entry.modules, int)
        given = [entry.files, entry.simulate, None if counted else entry.modules]
        if sum(value is not None for value in given) != 1 or (counted and not entry.simulate):
            raise WorkbenchError(
                f"{where} needs exactly one of files, modules and simulate; "
                "`modules: NUMBER` goes with simulate."
            )
        if entry.detector is not None and entry.detector not in document.detectors:
            raise WorkbenchError(
                f"{where}.detector is {entry.detector}, which is not under detectors. "
                f"{suggestion(entry.detector, list(document.detectors))}"
            )
    for name, model in (*document.detectors.items(), *document.datasets.items()):
        if model.pedestal is not None and model.pedestal_run is not None:
            raise WorkbenchError(f"{path}: {name} has both pedestal and pedestal_run. Keep one.")
    detectors = {name: located(detector) for name, detector in document.detectors.items()}
    return Catalog(path, detectors, {name: located(entry) for name, entry in document.datasets.items()})


def open_catalog(path: PathLike | None = None) -> Catalog:
    """Read and validate a catalog.

    Parameters
    ----------
    path
        The file, or its folder. Without it: the file that ``WORKBENCH_CATALOG`` names, else
        ``data_catalog.yaml`` in the working folder, else the catalog that ships with the workbench.
    """
    named = path or os.environ.get("WORKBENCH_CATALOG")
    file = Path(named).expanduser() if named else Path() if Path(FILE_NAME).exists() else starter_folder()
    file = (file / FILE_NAME if file.is_dir() else file).absolute()
    if not file.is_file():
        raise WorkbenchError(
            f"There is no catalog {file}{'' if path else ', which WORKBENCH_CATALOG names'}."
        )
    document = _parsed(file)
    return _checked(file, validated(_Document, {} if document is None else document, str(file), file.parent))
