"""Reading a run's files and joining them into one labelled Dataset, in memory or lazily."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from warnings import warn

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, WorkbenchWarning
from workbench.core.parallel import map_threads, slices
from workbench.core.provenance import file_record, provenance_of, stamp, to_json
from workbench.io.arrays import FACTS, chosen_arrays, matrices_of
from workbench.io.channels import ChannelMap, channel_variables, read_channel_map
from workbench.io.formats import open_file
from workbench.io.options import Options
from workbench.io.runs import Hits, Run, events_from_hits
from workbench.io.scans import Scan, option_files
from workbench.io.shapes import interpret
from workbench.io.stored import (
    CHUNK_BYTES,
    LAZY_ABOVE,
    Contents,
    RecentChunks,
    Stored,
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


def _likely_channels(
    files: Sequence[Contents], options: Options, channel_map: ChannelMap | None
) -> list[int]:
    """Channel counts to orient bare matrices by: those stated, then the length that the files share."""
    counts = [
        options.channels or 0,
        len(channel_map.known) if channel_map else 0,
        options.sensors.rows * options.sensors.cols if options.sensors else 0,
    ]
    shapes: set[tuple[int, ...]] = set()
    for contents in files:
        arrays, named = chosen_arrays(contents, options.variable)
        shapes |= {
            a.shape for a in ([arrays[named]] if named else matrices_of(arrays).values()) if a.ndim == 2
        }
    shared = Counter(length for shape in shapes for length in set(shape)).most_common(2)
    # Two shapes that share their long axis are files of equal length, one with another channel count.
    if len(shapes) > 1 and shared[0][1] > shared[-1][1]:
        length = shared[0][0]
        counts.append(length if len(shapes) > 2 or any(length < max(shape) for shape in shapes) else 0)
    return [count for count in counts if count]


def _require_alike(runs: Sequence[Run], feature: Callable[[Run], Hashable], remedy: str) -> None:
    """Refuse the file that differs from most in a feature, which is worded to follow "has"."""
    found = [feature(run) for run in runs]
    usual, count = Counter(found).most_common(1)[0]
    for run, own in zip(runs, found, strict=True):
        if own != usual:
            others = (
                f"the other {count:,} files have"
                if count == len(runs) - 1 > 1
                else f"{runs[found.index(usual)].path} has"
            )
            raise WorkbenchError(f"{run.path} has {own}; {others} {usual}. {remedy}")


def _on_shared_channels(runs: list[Run], listed: bool) -> list[Run]:
    """The runs with the same channels in the same order. Hit lists may each lack some."""
    remedy = "Remove it or acquire it again."
    _require_alike(runs, lambda run: "the variables " + ", ".join(sorted(run.per_event)), remedy)
    if not runs[0].width:
        return runs
    if listed and any("zero_suppressed" in run.attrs for run in runs):
        ids = np.unique(np.concatenate([run.channel_ids for run in runs]))
    else:
        _require_alike(runs, lambda run: f"{run.width} channels", remedy)
        ids = runs[0].channel_ids
        for run in runs:
            if not np.array_equal(run.channel_ids, ids) and len(extra := np.setdiff1d(run.channel_ids, ids)):
                raise WorkbenchError(
                    f"{run.path} has the channels {listing(extra)}, which {runs[0].path} lacks. {remedy}"
                )
    if len(np.unique(ids)) < len(ids):
        raise WorkbenchError(
            f"{runs[0].path} has two channels with one id among {listing(ids)}. Give each its own."
        )
    runs = [run.with_channels(ids) for run in runs]
    for name, first in runs[0].per_channel.items():
        for run in runs[1:]:
            if name in run.per_channel and not np.array_equal(
                run.per_channel[name].read(), first.read(), True
            ):
                raise WorkbenchError(
                    f"{run.path} and {runs[0].path} differ in their {name}. Read them apart."
                )
    return runs


def _constant(value: float, length: int) -> Stored:
    return Stored((length,), np.dtype(float), partial(_filled, value))


def _filled(value: float, _: int, start: int, stop: int) -> np.ndarray:
    return np.full(stop - start, value)


def _lazy_variables(runs: Sequence[Run]) -> dict[str, Any]:
    """Each per-event variable of all runs as one Dask array. All share the chunks that suit the largest."""
    import dask.array

    parts = defaultdict(list)
    recent = {name: RecentChunks() for name in runs[0].per_event}
    for run in runs:
        arrays = run.per_event.values()
        wanted = max(CHUNK_BYTES * run.length // sum(array.nbytes for array in arrays), 1)
        rows = max(arrays, key=lambda array: array.nbytes).chunk_rows(2 ** int(math.log2(wanted)))
        for name, array in run.per_event.items():
            parts[name].append(array.lazy(rows, recent[name]))
    return {name: dask.array.concatenate(arrays) for name, arrays in parts.items()}


def _loaded_variables(runs: Sequence[Run], meanwhile: Callable[[], object]) -> dict[str, Any]:
    """Each per-event variable of all runs in memory; `meanwhile` runs beside the reading."""
    names = list(runs[0].per_event)
    if len(runs) == 1:
        jobs = [meanwhile, *(partial(_loaded, runs[0].per_event[name]) for name in names)]
        return dict(zip(names, map_threads(lambda job: job(), jobs)[1:], strict=True))
    edges = np.cumsum([0, *(run.length for run in runs)])
    whole = {}
    for name in names:
        dtype = np.result_type(*{run.per_event[name].dtype for run in runs}).newbyteorder("=")
        whole[name] = np.empty((edges[-1], *runs[0].per_event[name].shape[1:]), dtype)

    def fill(index: int) -> None:
        for name, array in runs[index].per_event.items():
            whole[name][edges[index] : edges[index + 1]] = array.read()

    map_threads(
        lambda job: job(), [meanwhile, *(partial(fill, index) for index in range(len(runs)))], "Joining"
    )
    return whole


def _loaded(array: Stored) -> np.ndarray:
    return native(array.read())


def _sentences(runs: Sequence[Run], counters: Iterable[Counter[str]], named: bool) -> list[str]:
    """Each logged sentence once, with its counts summed and, if `named`, the files that it is about."""
    totals: dict[str, int] = {}
    files: dict[str, list[str]] = {}
    for run, counter in zip(runs, counters, strict=True):
        for text, count in counter.items():
            totals[text] = totals.get(text, 0) + count
            files.setdefault(text, []).append(run.path.name)
    return [
        (f"{listing(files[text], 2)}: " if named else "")
        + (text.replace("#", f"{count:,}", 1) if count else text)
        for text, count in totals.items()
    ]


def _unusable(name: str, values: np.ndarray) -> list[str]:
    count = 0
    for part in slices(len(values), 2**14) if values.dtype.kind == "f" else ():
        if not (finite := np.isfinite(values[part])).all():
            count += int((~finite.reshape(len(finite), -1).all(axis=1)).sum())
    return [f"{count:,} events have a missing or infinite value in {name}, and will not be used."] * (
        count > 0
    )


def _read_runs(
    scan: Scan, options: Options, channel_map: ChannelMap | None, lazy: bool, opened: Contents | Hits | None
) -> list[Run]:
    def first_pass(path: Path) -> Contents | Run:
        contents = opened or open_file(path, options, lazy)
        return built(contents) if isinstance(contents, Hits) else contents

    def built(hits: Hits) -> Run:
        listed.append(hits.path)
        run = events_from_hits(channel_map.select_hits(hits) if channel_map else hits, options.time_window)
        if channel_map and run.width < len(channel_map.kept):
            run.attrs.setdefault("zero_suppressed", 1)
        return channel_map.select_channels(run, complete=False) if channel_map else run

    def second_pass(contents: Contents | Run) -> Run:
        run = contents if isinstance(contents, Run) else interpret(contents, options, channels)
        if isinstance(run, Hits):
            return built(run)
        if channel_map and run.width and isinstance(contents, Contents):
            return channel_map.select_channels(run, complete=not run.attrs.get("zero_suppressed"))
        return run

    listed: list[Path] = []
    stage = "Reading files" if len(scan.files) > 1 else ""
    files = map_threads(first_pass, scan.files, stage)
    channels = _likely_channels([file for file in files if isinstance(file, Contents)], options, channel_map)
    runs = [second_pass(files.pop(0))]
    channels.append(runs[0].width)
    while files:  # one at a time, so that each table is let go as its events are made
        runs.append(second_pass(files.pop(0)))
    if empty := [run.path.name for run in runs if not run.length]:
        if len(empty) == len(runs):
            raise WorkbenchError(f"{runs[0].path} holds no events.")
        scan.log.warnings[f"No events are in {listing(empty, 6)}."] += 0
    return _on_shared_channels([run for run in runs if run.length], bool(listed))


def read_run(
    scan: Scan,
    options: Options,
    dark: xr.Dataset | None,
    lazy: bool | None,
    opened: Contents | Hits | None = None,
) -> xr.Dataset:
    """The events of all files of a scan, with beam positions, conditioning, facts and provenance."""
    channel_map = read_channel_map(options)
    if lazy is None and sum(path.stat().st_size for path in scan.files) > LAZY_ABOVE:
        lazy = True
    runs = _read_runs(scan, options, channel_map, bool(lazy), opened)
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
        lazy = sum(array.nbytes for run in runs for array in run.per_event.values()) > LAZY_ABOVE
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
