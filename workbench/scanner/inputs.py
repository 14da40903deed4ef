"""A scanner's modules as things to read, and the fingerprints that tell whether they have changed."""

import hashlib
import json
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from workbench import io
from workbench.core.cluster import run_tasks
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.parallel import report_progress
from workbench.core.provenance import file_record, package_version, to_json

Module = io.Source | xr.Dataset
Scanner = PathLike | Sequence[PathLike] | Sequence[io.Source] | Mapping[str, xr.Dataset]

#: Above the blocks of a total-body scanner.
MAX_MODULES = 20_000
_HASHED_BYTES = 2**26  # small files are hashed together, so that a task is worth sending


def _anchored(source: io.Source) -> io.Source:
    """With absolute paths, since a cluster's workers have working folders of their own."""
    files = {key: value.absolute() for key, value in source.options if isinstance(value, Path)}
    return replace(
        source,
        paths=tuple(path.absolute() for path in source.paths),
        options=source.options.model_copy(update=files),
        pedestal_run=source.pedestal_run and _anchored(source.pedestal_run),
    )


def storable(text: str) -> str:
    """Text that netCDF can hold, which a file's name need not be."""
    return text.encode(errors="backslashreplace").decode()


def modules_of(scanner: Scanner) -> dict[str, Module]:
    """Each module's name and its source or data."""
    if isinstance(scanner, xr.Dataset):
        raise WorkbenchError("Many modules' data are given as {name: Dataset}; got one Dataset.")
    named: list[tuple[str, Module]]
    if isinstance(scanner, Mapping):
        named = [(str(name), data) for name, data in scanner.items()]
        if not named or not all(isinstance(data, xr.Dataset) for _, data in named):
            raise WorkbenchError("A mapping of modules needs at least one name, and a Dataset for each.")
    else:
        given: Any = scanner
        listed = isinstance(given, list | tuple) and given and all(isinstance(s, io.Source) for s in given)
        named = [(source.name, _anchored(source)) for source in (given if listed else io.list_modules(given))]
    named = [(storable(name), module) for name, module in named]
    if len(named) > MAX_MODULES:
        raise WorkbenchError(f"A run takes at most {MAX_MODULES:,} modules; got {len(named):,}. Split it.")
    if len(modules := dict(named)) < len(named):
        twice = Counter(name for name, _ in named).most_common(1)[0][0]
        raise WorkbenchError(f"Two modules are called {twice}. Give each its own name.")
    return modules


def files_of(module: Module) -> list[Path]:
    """The files that a module reads; none if they cannot be listed, which reading it will report."""
    with suppress(WorkbenchError):
        return module.files if isinstance(module, io.Source) else []
    return []


def size_of(path: Path) -> int:
    """A file's bytes; 0 if it is not there."""
    return path.stat().st_size if os.path.isfile(path) else 0  # noqa: PTH113 - this never raises


def without_folders(message: str, module: Module) -> str:
    """A message fit for a result, which never holds an absolute path."""
    if isinstance(module, xr.Dataset):
        return message
    paths = [*module.paths, *(value for _, value in module.options if isinstance(value, Path))]
    for folder in sorted({str(path.parent) for path in paths if path.parent.name}, key=len, reverse=True):
        message = message.replace(f"{folder}{os.sep}", "")
    return without_folders(message, module.pedestal_run) if module.pedestal_run else message


def _checksums(paths: list[Path]) -> dict[Path, str]:
    found = {}
    for path in paths:
        with suppress(OSError):  # reading the module reports it
            found[path] = file_record(path)["sha256"]
    return found


def _described(value: Any) -> Any:
    """What decides a result, in plain values. Paths count by their names, so that folders may move."""
    if isinstance(value, io.Source):
        options = {key: _described(each) for key, each in value.options if key != "description"}
        return [options, _described(value.simulation), _described(value.pedestal_run), value.checksums]
    if isinstance(value, xr.Dataset):
        from dask.tokenize import tokenize

        attrs = {name: each for name, each in value.attrs.items() if name != "created"}
        return [attrs, {str(name): [a.dims, tokenize(a.data)] for name, a in value.variables.items()}]
    if isinstance(value, Mapping):
        return {str(key): _described(each) for key, each in value.items() if each is not None}
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return float(value)  # 15 and 15.0 ask for the same
    if isinstance(value, list | tuple):
        return list(map(_described, value))
    return _described(vars(value)) if hasattr(value, "__dict__") and not isinstance(value, Path) else value


def fingerprints(modules: Mapping[str, Module], settings: Mapping[str, Mapping[str, Any]]) -> dict[str, str]:
    """For each module, a digest of every byte of its files, its options, its settings and our version."""
    files = {name: files_of(module) for name, module in modules.items()}
    paths = list(dict.fromkeys(path for own in files.values() for path in own))
    batches: dict[int, list[Path]] = {}
    for path, end in zip(paths, np.cumsum([size_of(path) for path in paths]).tolist(), strict=True):
        batches.setdefault(end // _HASHED_BYTES, []).append(path)
    checksums: dict[Path, str] = {}
    with closing(run_tasks({key: partial(_checksums, batch) for key, batch in batches.items()})) as results:
        for done, (_, found) in enumerate(results, 1):
            if isinstance(found, WorkbenchError):
                raise found
            checksums |= found
            report_progress("Checking inputs", done, len(batches))

    def digest(name: str) -> str:
        contents = [(path.name, checksums.get(path)) for path in files[name]]
        facts = [package_version(), name, contents, _described(modules[name]), _described(settings[name])]
        return hashlib.sha256(json.dumps(json.loads(to_json(facts)), sort_keys=True).encode()).hexdigest()

    return {name: digest(name) for name in modules}
