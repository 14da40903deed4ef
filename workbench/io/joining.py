"""Joining a run's files into one labelled Dataset, in memory or lazily."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, WorkbenchWarning
from workbench.core.parallel import map_threads, slices
from workbench.core.provenance import file_record, provenance_of, stamp, to_json
from workbench.io.arrays import FACTS
from workbench.io.channels import channel_variables, read_channel_map
from workbench.io.gathering import read_runs
from workbench.io.options import Options
from workbench.io.runs import HitFile, Run
from workbench.io.scans import Scan, option_files
from workbench.io.stored import (
    CHUNK_BYTES,
    LAZY_ABOVE,
    Contents,
    RecentChunks,
    Stored,
    concatenated,
    listing,
    native,
    reading,
)

_SAMPLED_BLOCKS, _SAMPLED_BYTES = 16, 2**16  # what stands for a file that is read lazily


def input_record(path: Path, lazy: bool) -> dict[str, str]:
    """A file's name and checksum. Lazy reading must not wait for a whole pass, so it samples large files."""
    with reading(path, "data"):
        size = path.stat().st_size
        if not lazy or size <= _SAMPLED_BLOCKS * _SAMPLED_BYTES:
            return file_record(path)
        digest = hashlib.sha256(str(size).encode())
        with path.open("rb") as file:
            for offset in np.linspace(0, size - _SAMPLED_BYTES, _SAMPLED_BLOCKS, dtype=np.int64).tolist():
                file.seek(offset)
                digest.update(file.read(_SAMPLED_BYTES))
    return {"name": path.name, "sha256": f"sampled:{digest.hexdigest()}"}


def stated_facts(options: Options) -> dict[str, Any]:
    """What the options say about the detector and the run, as attributes."""
    stated = {"detector_name": options.detector, "detector_type": options.type}
    stated |= {name: getattr(options, name, None) for name in FACTS if name not in (*stated, "simulated")}
    return {name: value for name, value in stated.items() if value is not None}


def _constant(value: float, length: int) -> Stored:
    return Stored((length,), np.dtype(float), partial(_filled, value))


def _filled(value: float, _: int, start: int, stop: int) -> np.ndarray:
    return np.full(stop - start, value)


def _lazy_variables(runs: Sequence[Run]) -> dict[str, Any]:
    """Each per-event variable of all runs as one Dask array. All share the chunks that suit the largest."""
    import dask.array

    batches: list[list[Run]] = []
    room = 0
    for run in runs:  # Dask slows with the number of chunks, so small files share one
        if run.nbytes > room:
            batches.append([])
            room = CHUNK_BYTES
        batches[-1].append(run)
        room -= run.nbytes
    parts = defaultdict(list)
    recent = {name: RecentChunks() for name in runs[0].per_event}
    for batch in batches:
        arrays = {name: concatenated([run.per_event[name] for run in batch]) for name in recent}
        largest = max(arrays.values(), key=lambda array: array.nbytes)
        wanted = max(CHUNK_BYTES * largest.shape[0] // sum(run.nbytes for run in batch), 1)
        rows = largest.chunk_rows(2 ** int(math.log2(wanted))) if len(batch) == 1 else largest.shape[0]
        for name, array in arrays.items():
            parts[name].append(array.lazy(rows, recent[name]))
    return {name: dask.array.concatenate(arrays) for name, arrays in parts.items()}


def _loaded_variables(runs: Sequence[Run], meanwhile: Callable[[], object]) -> dict[str, np.ndarray]:
    """Each per-event variable of all runs in memory; `meanwhile` runs beside the reading."""
    edges = np.cumsum([0, *(run.length for run in runs)])
    whole = {}
    for name in runs[0].per_event:
        joined = concatenated([run.per_event[name] for run in runs])
        whole[name] = np.empty(joined.shape, joined.dtype.newbyteorder("="))

    def fill(index: int) -> None:
        for name, array in runs[index].per_event.items():
            if len(runs) == 1:  # no copy is needed
                whole[name] = native(array.read())
            else:
                whole[name][edges[index] : edges[index + 1]] = array.read()

    jobs: list[Callable[[], object]] = [meanwhile, *(partial(fill, index) for index in range(len(runs)))]
    map_threads(lambda job: job(), jobs, "Joining" if runs[1:] else "")
    return whole


def _sentences(runs: Sequence[Run], counters: Iterable[Counter[str]], named: bool) -> list[str]:
    """Each logged sentence once, with its counts summed and, if `named`, the files that it is about."""
    totals: dict[str, int] = {}
    files: dict[str, dict[str, None]] = {}
    for run, counter in zip(runs, counters, strict=True):
        for text, count in counter.items():
            totals[text] = totals.get(text, 0) + count
            files.setdefault(text, {})[run.path.name] = None
    return [
        (f"{listing(list(files[text]), 2)}: " if named else "")
        + (text.replace("#", f"{count:,}", 1) if count else text)
        for text, count in totals.items()
    ]


def _unusable(name: str, values: np.ndarray) -> list[str]:
    count = 0
    for part in slices(len(values), 2**14) if values.dtype.kind == "f" else ():
        if not (finite := np.isfinite(values[part])).all():
            count += int((~finite.reshape(len(finite), -1).all(axis=1)).sum())
    sentence = f"{count:,} events have a missing or infinite value in {name}, and will not be used."
    return [sentence] if count else []


def read_run(
    scan: Scan, options: Options, dark: xr.Dataset | None, lazy: bool | None, opened: Contents | HitFile
) -> xr.Dataset:
    """The events of a scan, whose first file is `opened`, with positions, conditioning and provenance."""
    channel_map = read_channel_map(options)
    runs = read_runs(scan, options, channel_map, lazy, opened)
    first = runs[0]
    if options.module is not None and not channel_map and "module" not in first.attrs:
        raise WorkbenchError(f"{first.path} has no column of modules, so `module` needs a `channel_map`.")
    if options.channels and first.width != options.channels and first.ids is None:
        raise WorkbenchError(
            f"{first.path} has {first.width} channels, but `channels` says {options.channels}."
        )
    for run in runs:
        place = scan.positions.get(run.path)
        # A file's own positions outrank a name that merely looks like one.
        if place and (scan.table or options.pattern or "beam_x" not in run.per_event):
            run.per_event |= {
                "beam_x": _constant(place[0], run.length),
                "beam_y": _constant(place[1], run.length),
            }
    if ("beam_x" in first.per_event) != ("beam_y" in first.per_event):
        raise WorkbenchError(
            f"{first.path} has only one of beam_x and beam_y. Give both, or name them in `columns`."
        )
    if lazy is None:
        lazy = sum(run.nbytes for run in runs) > LAZY_ABOVE
    tables = dict.fromkeys([*option_files(options), *filter(None, [scan.table])])
    records = [] if dark is None else provenance_of(dark)["inputs"]

    def record_inputs() -> None:
        records.extend(input_record(path, lazy) for path in [*scan.files, *tables])

    if lazy:
        record_inputs()
    arrays = _lazy_variables(runs) if lazy else _loaded_variables(runs, meanwhile=record_inputs)
    labels = {name: dict(array.attrs) for name, array in first.per_event.items()}
    events = xr.Dataset(
        {name: (("event", "detector")[: a.ndim], a, labels[name]) for name, a in arrays.items()}
    )
    for name, shift in zip(("beam_x", "beam_y"), options.origin, strict=True):
        if shift and name in events:
            events[name] = events[name].copy(data=events[name].data + shift)
    if any(run.attrs.get("zero_suppressed") for run in runs):
        first.attrs["zero_suppressed"] = 1
    if first.width:
        for name, array in channel_variables(first, options, channel_map, dark).items():
            events[name] = xr.Variable("detector", native(array.read()), dict(array.attrs))
        if first.ids is not None:
            events.coords["detector"] = first.ids
    for name, array in first.others.items():
        events[name] = xr.Variable(array.dims, array.read(), dict(array.attrs))
    return _stamped(events, runs, scan, options, records, checked=not lazy)


def _stamped(
    events: xr.Dataset,
    runs: list[Run],
    scan: Scan,
    options: Options,
    records: list[dict[str, str]],
    checked: bool,
) -> xr.Dataset:
    first = runs[0]
    earlier = xr.Dataset(attrs=first.attrs)
    saved = provenance_of(earlier)
    warnings = [*saved["warnings"], *_sentences([first], [scan.log.warnings], named=False)]
    warnings += _sentences(runs, (run.log.warnings for run in runs), named=True)
    if unmapped := {channel for run in runs for channel in run.log.unmapped}:
        hits = sum(run.log.unmapped.total() for run in runs)
        what = f"{hits:,} hits" if any(run.listed for run in runs) else f"{len(unmapped):,} channels"
        warnings.append(
            f"{what} were left out, as the channel map lacks their ids: {listing(sorted(unmapped))}."
        )
    for name in ("signals", "flood_x", "flood_y", "amplitude", "beam_x", "beam_y") if checked else ():
        warnings += _unusable(name, events[name].values) if name in events else []
    for cause in {run.attrs["incomplete"] for run in runs if "incomplete" in run.attrs}:
        warn(cause, WorkbenchWarning, stacklevel=2)
    notes = _sentences(runs, (run.log.notes for run in runs), named=False)
    events.attrs = {name: value for run in reversed(runs) for name, value in run.attrs.items()}
    events.attrs |= {**stated_facts(options), "files": len(scan.files), "notes": to_json(notes)}
    return stamp(
        events,
        "events",
        parameters=saved["parameters"] | options.model_dump(exclude_defaults=True, exclude={"description"}),
        parents=[earlier],
        inputs=records,
        warnings=dict.fromkeys(warnings),
        simulated=options.simulated,
    )
