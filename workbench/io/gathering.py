"""Reading each file of a run into events, on channels that all of them share."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import map_threads
from workbench.io.arrays import Expected, chosen_arrays, matrices_of
from workbench.io.channels import ChannelMap
from workbench.io.formats import open_file
from workbench.io.options import Options
from workbench.io.runs import HitFile, Hits, Run, events_from_hits
from workbench.io.scans import Scan
from workbench.io.shapes import interpret
from workbench.io.stored import CHUNK_BYTES, LAZY_ABOVE, Contents, listing


def _expected(files: Sequence[Contents], options: Options, channel_map: ChannelMap | None) -> Expected:
    """What orients bare matrices: the channel counts stated, then the length that the files share."""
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
    axes = {int(rows in counts) for rows, cols in shapes if (rows in counts) != (cols in counts)}
    return Expected([count for count in counts if count], axes.pop() if len(axes) == 1 else None)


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


def _on_shared_channels(runs: list[Run]) -> list[Run]:
    """The runs with the same channels in the same order. Hit lists may each lack some."""
    remedy = "Remove it or acquire it again."
    _require_alike(runs, lambda run: "the variables " + ", ".join(sorted(run.per_event)), remedy)
    if not runs[0].width:
        return runs
    if any(run.listed and "zero_suppressed" in run.attrs for run in runs):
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


def _summed(
    hits: Hits, options: Options, channel_map: ChannelMap | None, index: int = 0, pieces: int = 1
) -> Run:
    """The events of a hit list, which may be one of several pieces of its file."""
    if not channel_map:
        return events_from_hits(hits, options.time_window, pieces)
    run = events_from_hits(channel_map.select_hits(hits, needed=not index), options.time_window, pieces)
    if run.width < len(channel_map.kept):
        run.attrs.setdefault("zero_suppressed", 1)
    return channel_map.select_channels(run, complete=False)


def _piece(read: Callable[[], Hits], *how: Any) -> Run:
    return _summed(read(), *how)


def read_runs(
    scan: Scan,
    options: Options,
    channel_map: ChannelMap | None,
    lazy: bool | None,
    opened: Contents | HitFile,
) -> list[Run]:
    """The events of each file, or of each piece of a hit file, in order. The first file is `opened`."""
    stage = "Reading files" if len(scan.files) > 1 else ""
    files = [
        opened,
        *map_threads(partial(open_file, options=options, lazy=bool(lazy)), scan.files[1:], stage),
    ]
    expected = _expected([file for file in files if isinstance(file, Contents)], options, channel_map)
    jobs = [(file, n) for file in files for n in range(len(file.pieces) if isinstance(file, HitFile) else 1)]
    # Hits take far more room as events. Past this much, each piece is decoded again when it is asked for.
    room = {None: LAZY_ABOVE, True: 4 * CHUNK_BYTES, False: np.inf}[lazy]

    def events_of(job: tuple[Contents | HitFile, int]) -> Run:
        file, index = job
        if isinstance(file, HitFile):
            build = partial(_piece, file.pieces[index], options, channel_map, index, len(file.pieces))
            run = build()
            run = replace(run, path=file.path, attrs=file.attrs | run.attrs)
            return run.released(build) if len(jobs) > 1 and run.nbytes * len(jobs) > room else run
        found = interpret(file, options, expected)
        file.arrays = {}  # lets each table go as its events are made
        if isinstance(found, Hits):
            return _summed(found, options, channel_map)
        if channel_map and found.width:
            return channel_map.select_channels(found, complete=not found.attrs.get("zero_suppressed"))
        return found

    runs = [events_of(jobs[0])]
    expected.channels.append(runs[0].width)
    if isinstance(opened, HitFile):
        runs += map_threads(events_of, jobs[1:], "Building events" if jobs[1:] else "")
    else:
        runs += map(events_of, jobs[1:])
    filled = {run.path for run in runs if run.length}
    if not filled:
        raise WorkbenchError(f"{runs[0].path} holds no events.")
    if empty := [path.name for path in scan.files if path not in filled]:
        scan.log.warnings[f"No events are in {listing(empty, 6)}."] += 0
    return _on_shared_channels([run for run in runs if run.length])
