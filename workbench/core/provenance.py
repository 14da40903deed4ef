"""Where a result came from. Kept in its attributes, with lists and mappings as JSON text."""

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.labels import labelled

#: Starts a warning that located events take over from their calibration.
INHERITED = "In the calibration: "

_JSON_FIELDS = {"parameters": dict, "inputs": list, "edits": list, "warnings": list}


@cache
def package_version() -> str:
    """The installed version of this package."""
    return version("gamma-workbench")


def to_json(value: Any) -> str:
    """JSON text of a value that may hold NumPy numbers, and paths, of which only the name is kept."""
    return json.dumps(value, default=lambda v: v.name if isinstance(v, Path) else np.asarray(v).tolist())


def file_record(path: Path) -> dict[str, str]:
    """An input file's name, without its folder, and its SHA-256."""
    with path.open("rb") as file:
        return {"name": path.name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()}


def stamp(
    result: xr.Dataset,
    kind: str,
    *,
    parameters: Mapping[str, Any] | None = None,
    parents: Sequence[xr.Dataset] = (),
    inputs: Iterable[Mapping[str, str]] = (),
    warnings: Iterable[str] = (),
    edits: Iterable[Any] = (),
    simulated: bool = False,
) -> xr.Dataset:
    """A labelled shallow copy of `result` that records its kind and origin.

    It inherits the input files of its `parents`, and is simulated if any of them is.
    `warnings` are plain sentences for the user; commands and reports show them.
    """
    inherited = [record for parent in parents for record in provenance_of(parent)["inputs"]]
    records = {to_json(record): record for record in (*inherited, *map(dict, inputs))}
    return labelled(result).assign_attrs(
        kind=kind,
        workbench_version=package_version(),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        simulated=int(simulated or any(parent.attrs.get("simulated", 0) for parent in parents)),
        parameters=to_json(dict(parameters or {})),
        inputs=to_json(list(records.values())),
        edits=to_json(list(edits)),
        warnings=to_json(list(warnings)),
    )


def _recorded(text: Any, kind: type) -> Any:
    """A JSON attribute, or an empty one: another program's file may use its name for something else."""
    with suppress(TypeError, ValueError):
        if isinstance(value := json.loads(text), kind):
            return value
    return kind()


def provenance_of(dataset: xr.Dataset) -> dict[str, Any]:
    """Kind, version, time, `simulated`, `parameters`, `inputs`, `edits` and `warnings` of a result."""
    attrs = dataset.attrs
    return {
        **{name: attrs.get(name) for name in ("kind", "workbench_version", "created")},
        "simulated": bool(attrs.get("simulated", 0)),
        **{name: _recorded(attrs.get(name), kind) for name, kind in _JSON_FIELDS.items()},
    }


def kind_of(dataset: xr.Dataset) -> str:
    """What a Dataset is: as recorded or, if it was made by hand, as its variables show."""
    if "kind" in dataset.attrs:
        return str(dataset.attrs["kind"])
    marks = {
        "response": "forward_model",
        "peak_x": "crystal_map",
        "counts": "flood",
        "signals": "events",
        "flood_x": "events",
        "x": "located_events",
    }
    return next((kind for name, kind in marks.items() if name in dataset.variables), "dataset")
