"""One file's events, before files are joined; and the step to them from a list of hits."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io.options import MAX_CHANNELS
from workbench.io.stored import WHOLE, Stored, listing

#: The default window in ns: that of PETsys's own grouping, and several times a scintillator's time walk.
DEFAULT_WINDOW = 20.0
#: The most that one file's hits may grow to as (event, detector), unless they are as dense as one module's.
MAX_DENSE_BYTES = 2**32
_SPARSEST_MODULE = 64  # channels for each hit of an event
_ENOUGH_EVENTS = 10  # complete ones, which show that a list is not zero-suppressed
_ID_TABLE = 2**24  # ids below this are numbered through a table, which is quicker than hashing


@dataclass
class Log:
    """Sentences about what was read. `#` stands for a count, which is summed over the files."""

    notes: Counter[str] = field(default_factory=Counter)
    warnings: Counter[str] = field(default_factory=Counter)  #: about data that were dropped, or are in doubt
    unmapped: Counter[int] = field(default_factory=Counter)  #: channel ids that the map lacks, and their hits


@dataclass
class Run:
    """The events of one file."""

    path: Path
    per_event: dict[str, Stored]
    ids: np.ndarray | None = None  #: channel ids; None where the channels are only columns
    per_channel: dict[str, Stored] = field(default_factory=dict)
    others: dict[str, Stored] = field(default_factory=dict)  #: variables along dimensions of their own
    attrs: dict[str, Any] = field(default_factory=dict)
    log: Log = field(default_factory=Log)
    listed: bool = False  #: made from a list of hits, which lacks the channels that never fired

    @property
    def length(self) -> int:
        return next(iter(self.per_event.values())).shape[0]

    @property
    def width(self) -> int:
        return self.per_event["signals"].shape[1] if "signals" in self.per_event else 0

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in self.per_event.values())

    @property
    def channel_ids(self) -> np.ndarray:
        return np.arange(self.width) if self.ids is None else self.ids

    def with_channels(self, ids: np.ndarray) -> "Run":
        """With these channels, in this order; those that it lacks are 0."""
        if np.array_equal(ids, self.channel_ids):
            return self
        columns = pd.Index(self.channel_ids).get_indexer(ids)
        signals = self.per_event["signals"].mapped(partial(_take, columns))
        # A channel that never fired borrows the last one's constants, so that the others keep theirs.
        kept = self.per_channel if self.width else {}
        per_channel = {name: Stored.of(a.read()[columns], attrs=a.attrs) for name, a in kept.items()}
        return replace(
            self, per_event={**self.per_event, "signals": signals}, ids=ids, per_channel=per_channel
        )

    def released(self, build: Callable[[], "Run"]) -> "Run":
        """Without its events in memory: `build`, which made it, is called again when they are asked for."""
        per_event = {
            name: replace(array, fetch=partial(_rebuilt, build, name), grain=WHOLE)
            for name, array in self.per_event.items()
        }
        return replace(self, per_event=per_event)


def _rebuilt(build: Callable[[], Run], name: str, axis: int, start: int, stop: int) -> np.ndarray:
    return build().per_event[name].fetch(axis, start, stop)


def _take(columns: np.ndarray, signals: np.ndarray) -> np.ndarray:
    if not signals.shape[1]:
        return np.zeros((len(signals), len(columns)), signals.dtype)
    taken = signals.take(columns, axis=1)
    taken[:, columns < 0] = 0
    return taken


@dataclass
class Hits:
    """A hit list. It has either `event`, numbered from 0, or `time` in ticks of `tick` seconds."""

    path: Path
    channel: np.ndarray
    value: np.ndarray
    event: np.ndarray | None = None
    per_event: dict[str, np.ndarray] = field(default_factory=dict)
    time: np.ndarray | None = None
    tick: float = 1.0
    window: float = DEFAULT_WINDOW  #: ns, unless the user gives another
    per_hit: dict[str, np.ndarray] = field(default_factory=dict)  #: what each hit repeats for its event
    saturation: float | None = None
    attrs: dict[str, Any] = field(default_factory=dict)
    log: Log = field(default_factory=Log)

    def only(self, kept: np.ndarray) -> "Hits":
        """Some of the hits."""
        return replace(
            self,
            channel=self.channel[kept],
            value=self.value[kept],
            event=None if self.event is None else self.event[kept],
            time=None if self.time is None else self.time[kept],
            per_hit={name: values[kept] for name, values in self.per_hit.items()},
        )


@dataclass
class HitFile:
    """A file of hits, in pieces of whole events that are read one at a time. They can be pickled."""

    path: Path
    pieces: list[Callable[[], Hits]]
    attrs: dict[str, Any] = field(default_factory=dict)


def whole_numbers(path: Path, name: str, values: np.ndarray) -> np.ndarray:
    """Ids as integers."""
    if values.dtype.kind == "f" and (wrong := ~np.isfinite(values) | (values != np.round(values))).any():
        row = int(np.argmax(wrong))
        found = "nothing" if np.isnan(values[row]) else values[row]
        raise WorkbenchError(f"{path}: {name} must be whole numbers; data row {row + 1} has {found}.")
    return values.astype(np.int64, copy=False)


def numbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each value's rank among the distinct values, and those in order."""
    if len(ids) and ids.dtype.kind in "iu" and ids.min() >= 0 and ids.max() < min(_ID_TABLE, 64 * len(ids)):
        ids = ids.astype(np.intp, copy=False)
        seen = np.zeros(ids.max() + 1, bool)
        seen[ids] = True
        return ids if seen.all() else (np.cumsum(seen) - 1)[ids], np.flatnonzero(seen)
    return pd.factorize(ids, sort=True, use_na_sentinel=False)


def _per_event(hits: Hits, event: np.ndarray, count: int) -> dict[str, np.ndarray]:
    values = {}
    for name, repeated in hits.per_hit.items():
        values[name] = np.empty(count, repeated.dtype)
        values[name][event[::-1]] = repeated[::-1]  # the first hit's value is written last
    return values


def events_from_hits(hits: Hits, window: float | None, pieces: int = 1) -> Run:
    """Sum a hit list, one of its file's `pieces`, into (event, detector).

    Hits without an event are grouped by a `window` in ns.
    """
    from workbench.events.building import group_by_time
    from workbench.io.kernels import add_hits

    log, per_event = hits.log, hits.per_event
    if hits.event is None:
        assert hits.time is not None
        window = window or hits.window
        event, opened = group_by_time(hits.time, round(window * 1e-9 / hits.tick, 12))
        per_event, count = {"time": opened * hits.tick}, len(opened)
        rule = f"within {window:g} ns of an event's first hit" if window else "with one time stamp"
        log.notes[f"Hits {rule} were joined into one event."] += 0
    else:
        event, kept = numbered(hits.event)
        count = len(kept)
        if empty := max(map(len, per_event.values()), default=count) - count:
            log.warnings["# events have no hit on the channels read and were left out."] += empty
        per_event = {name: values[kept] for name, values in per_event.items()}
    column, ids = numbered(hits.channel)
    value = hits.value.astype(
        np.result_type(hits.value.dtype, np.int32 if hits.value.dtype.kind in "iub" else np.float32),
        copy=False,
    )
    size = count * len(ids) * value.itemsize * pieces
    if len(ids) > MAX_CHANNELS or size > max(MAX_DENSE_BYTES, _SPARSEST_MODULE * value.nbytes * pieces):
        raise WorkbenchError(
            f"{hits.path} has hits on {len(ids):,} channels ({listing(ids, 4)}), which would take "
            f"{size / 2**30:.1f} GiB as one table of events. Pick one module with `channel_map` and `module`."
        )
    signals = np.zeros((count, len(ids)), value.dtype)
    seen = np.zeros(signals.shape, np.uint8)
    cells = add_hits(signals, seen, event, column, np.require(value, None, ["C", "W", "A"]))
    if count > _ENOUGH_EVENTS and 0 < signals.size - cells == len(ids) - seen[-1].sum():
        log.warnings["Only the last event lacks channels, which read as 0: the file may be cut short."] += 0
        cells = signals.size
    if cells < len(value):
        log.notes["# hits were added to an earlier hit of the same channel and event."] += len(value) - cells
    log.notes["# hits were read."] += len(value)
    arrays = {"signals": signals, **_per_event(hits, event, count), **per_event}
    clipping = {"saturation": Stored.of(np.full(len(ids), hits.saturation))} if hits.saturation else {}
    return Run(
        hits.path,
        {name: Stored.of(values) for name, values in arrays.items()},
        ids.astype(np.int64),
        clipping,
        attrs={**({"zero_suppressed": 1} if cells < signals.size else {}), **hits.attrs},
        log=log,
        listed=True,
    )
