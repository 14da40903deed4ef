"""Reading a run's files and joining them into one labelled Dataset, in memory or lazily."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import map_threads, slices
from workbench.core.provenance import file_record, provenance_of, stamp, to_json
from workbench.io.channels import ChannelMap, channel_variables, read_channel_map
from workbench.io.formats import open_file
from workbench.io.options import Options
from workbench.io.runs import Hits, Run, events_from_hits
from workbench.io.scans import Scan, option_files
from workbench.io.shapes import FACTS, chosen_arrays, interpret, signal_candidates
from workbench.io.stored import CHUNK_BYTES, LAZY_ABOVE, Contents, Stored, listing, native, reading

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
    opened: Sequence[Contents | Hits], options: Options, channel_map: ChannelMap | None
) -> list[int]:
    """Channel counts to orient bare matrices by: those stated, then the length that the files share."""
    counts = [options.channels, channel_map and len(channel_map.known)]
    counts.append(options.sensors and options.sensors.rows * options.sensors.cols)
    shapes = set()
    for contents in opened if len(opened) > 1 else ():
        if isinstance(contents, Contents):
            arrays, named = chosen_arrays(contents, options.variable)
            shapes |= {
                a.shape
                for a in ([arrays[named]] if named else signal_candidates(arrays).values())
                if a.ndim == 2
            }
    if len(shapes) > 2:
        counts.append(Counter(length for shape in shapes for length in set(shape)).most_common(1)[0][0])
    return [count for count in counts if isinstance(count, int)]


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


def _joined(parts: Sequence[Stored], lazy_rows: int | None) -> Any:
    """Arrays end to end: as a Dask array in chunks of `lazy_rows`, or else in memory."""
    dtype = np.result_type(*{part.dtype for part in parts}).newbyteorder("=")
    if lazy_rows:
        import dask.array

        return dask.array.concatenate([part.lazy(lazy_rows) for part in parts]).astype(dtype)
    if len(parts) == 1:
        return native(parts[0].read())
    edges = np.cumsum([0, *(part.shape[0] for part in parts)])
    whole = np.empty((edges[-1], *parts[0].shape[1:]), dtype)
    for part, start in zip(parts, edges, strict=False):
        whole[start : start + part.shape[0]] = part.read()
    return whole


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
    if values.dtype.kind != "f":
        return []
    rows = values.reshape(len(values), -1)
    count = sum(
        int((~finite.all(axis=1)).sum())
        for part in slices(len(rows), 2**14)
        if not (finite := np.isfinite(rows[part])).all()
    )
    return [
        f"{count:,} events have a missing or infinite value in {name}; they are kept but cannot be used."
    ] * bool(count)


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
    pedestals: dict[int, float] | None,
    lazy: bool | None,
    opened: Contents | Hits | None = None,
) -> xr.Dataset:
    """The events of all files of a scan, with beam positions, conditioning, facts and provenance."""
    channel_map = read_channel_map(options)
    if lazy is None and sum(path.stat().st_size for path in scan.files) > LAZY_ABOVE:
        lazy = True
    runs = _read_runs(scan, options, channel_map, bool(lazy), opened)
    first = runs[0]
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
    row_bytes = sum(array.dtype.itemsize * math.prod(array.shape[1:]) for array in first.per_event.values())
    rows = 2 ** int(math.log2(max(CHUNK_BYTES // row_bytes, 1))) if lazy else None
    grain = {max(run.per_event.values(), key=lambda array: array.nbytes).grain for run in runs}

    def variable(name: str) -> xr.Variable:
        parts = [run.per_event[name] for run in runs]
        if lazy and grain != {1}:  # all variables of a file share its largest one's chunks
            parts = [
                replace(part, grain=max(run.per_event.values(), key=lambda a: a.nbytes).grain)
                for part, run in zip(parts, runs, strict=True)
            ]
        return xr.Variable(("event", "detector")[: parts[0].ndim], _joined(parts, rows), dict(parts[0].attrs))

    sources = [
        *scan.files,
        *dict.fromkeys(filter(Path.is_file, [*option_files(options), *filter(None, [scan.table])])),
    ]
    jobs: list[Callable[[], Any]] = [lambda: [input_record(path, lazy) for path in sources]]
    records, *variables = map_threads(
        lambda job: job(), jobs + [partial(variable, name) for name in first.per_event]
    )
    events = xr.Dataset(dict(zip(first.per_event, variables, strict=True)))
    if any(run.attrs.get("zero_suppressed") for run in runs):
        first.attrs["zero_suppressed"] = 1
    if first.width:
        for name, array in channel_variables(first, options, channel_map, pedestals).items():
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
