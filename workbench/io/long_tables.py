"""Long tables, with one row for each hit: (event or time, channel, value)."""

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io.arrays import described, in_base_units
from workbench.io.names import SECONDS, unit_factor
from workbench.io.options import Options
from workbench.io.runs import Hits, Log, numbered, whole_numbers
from workbench.io.stored import Contents, Stored

_BOARD_CHANNELS = 10_000


def _event_numbers(keys: list[np.ndarray], channel: np.ndarray, log: Log) -> np.ndarray:
    """Number events by their ids, the last of `keys`. The ids may restart with each value of the others."""
    event = numbered(keys[-1])[0]
    for key in keys[-2::-1]:
        own = np.empty(event.max() + 1, key.dtype)
        own[event] = key
        if not np.array_equal(own[event], key, equal_nan=True):
            event = numbered(numbered(key)[0] * len(own) + event)[0]
    falls = np.append(False, keys[-1][1:] < keys[-1][:-1])
    if not 0 < 2 * falls.sum() <= event.max() + 1:
        return event
    # Runs pasted together without a run column: the ids rise, fall back, and meet the same channels again.
    split = numbered(np.cumsum(falls) * (event.max() + 1) + event)[0]
    if split.max() > event.max():
        column, ids = numbered(channel)
        joined, apart = (len(pd.unique(number * len(ids) + column)) for number in (event, split))
        if joined < apart == len(column):
            log.notes["The event ids start again # times; each stretch is a run."] += int(falls.sum())
            return split
    return event


def _timed(hits: Hits, name: str, stamps: Stored, options: Options) -> None:
    """Give hits without an event id their times, by which they will be grouped."""
    time = stamps.read()
    if not (finite := np.isfinite(time)).all():
        raise WorkbenchError(f"{hits.path}: data row {np.argmin(finite) + 1} has no {name}.")
    hits.time = time.astype(float if time.dtype.kind == "f" else np.int64)
    if tick := unit_factor(hits.path, name, options.time_unit or str(stamps.attrs.get("units", "")), SECONDS):
        hits.tick = tick
    elif not options.time_window and 2 * len(pd.unique(time)) <= len(time):
        hits.window = 0  # the hits of an event share one stamp
    else:
        raise WorkbenchError(
            f"{hits.path} lists hits by {name}, with no event column and no unit. Give `time_unit` "
            "(ps, ns, us, ms or s) and, if 20 ns does not suit, `time_window` in ns."
        )


def hits_of(contents: Contents, vectors: dict[str, Stored], roles: dict[str, str], options: Options) -> Hits:
    """The hits of a long table. `roles` names its columns."""
    path = contents.path
    (length,) = vectors[roles["channel"]].shape
    if uneven := {name: vectors[name] for name in roles.values() if vectors[name].size not in (length, 1)}:
        raise WorkbenchError(f"{path}: {described(uneven)} should have {length:,} rows, one for each hit.")
    if not length:
        raise WorkbenchError(f"{path} holds no events.")

    def column(role: str) -> np.ndarray:
        array = in_base_units(contents, role, roles[role], vectors[roles[role]], options)
        return np.broadcast_to(array.read(), length)

    hits = Hits(path, whole_numbers(path, roles["channel"], column("channel")), column("value"))
    for role in (role for role in ("board", "module") if role in roles):
        # Where boards number their channels alike, the board is part of the id.
        board = whole_numbers(path, roles[role], column(role))
        if pd.Series(board).groupby(hits.channel).nunique().max() > 1:
            scale = max(_BOARD_CHANNELS, 10 ** len(str(hits.channel.max())))
            hits.channel = board * scale + hits.channel
            hits.log.notes[f"A channel's id is {scale} x its {roles[role]} + its number."] += 0
    hits.per_hit = {role: column(role) for role in roles if role.startswith(("beam_", "true_"))}
    if "event" not in roles:
        _timed(hits, roles["time"], vectors[roles["time"]], options)
        return hits
    ids = whole_numbers(path, roles["event"], column("event"))
    keys = [column(role) for role in ("run", "beam_y", "beam_x") if role in roles]
    hits.event = _event_numbers([*keys, ids], hits.channel, hits.log)
    hits.per_hit |= {"event_id": ids, **({"time": column("time")} if "time" in roles else {})}
    return hits
