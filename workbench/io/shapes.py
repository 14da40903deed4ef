"""From a container's arrays to events: wide tables, long tables and list-mode positions."""

import math
from collections.abc import Iterable
from dataclasses import replace
from fnmatch import fnmatch
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io.names import MILLIMETRES, SECONDS, Names, channel_columns, plain, unit_factor
from workbench.io.options import MAX_CHANNELS, Options, suggestion
from workbench.io.readers.binary import UNNAMED, columns_of
from workbench.io.runs import Hits, Log, Run, numbered, whole_numbers
from workbench.io.stored import Contents, Stored, listing, stacked

CHANNEL_VARIABLES = (
    "sensor_x",
    "sensor_y",
    "sensor_z",
    "pedestal",
    "gain",
    "masked",
    "threshold",
    "saturation",
)
#: What a detector and its run are, as attributes of events and floods.
FACTS = (
    *("detector_name", "detector_type", "role", "material", "density", "attenuation", "thickness"),
    *("width_x", "width_y", "energy", "angle", "rows", "cols", "zero_suppressed", "simulated"),
)
_LABELS = ("beam_x", "beam_y", "true_x", "true_y", "true_z", "true_energy", "true_sites", "true_crystal")
_LENGTHS = _LABELS[:5]
_USUAL_CHANNELS = 1024  # an axis longer than this is taken for the events
_SAMPLE = 100_000  # rows that show whether x and y are beam positions


def chosen_arrays(contents: Contents, variable: str | None) -> tuple[dict[str, Stored], str | None]:
    """The arrays in play, and the one among them that `variable` names. It may also name their group."""
    arrays = {name: array for name, array in contents.arrays.items() if array.dtype.kind in "iufb"}
    if not variable:
        return arrays, None
    variable = variable.strip("/")
    if group := {name: array for name, array in arrays.items() if name.startswith(f"{variable}/")}:
        return group, None
    if variable not in arrays and contents.attrs.get("format") == "root":
        return arrays, next((name for name in arrays if variable.endswith(f"/{name}")), None)
    if variable not in arrays:
        raise WorkbenchError(f"{contents.path} has no array {variable}. {suggestion(variable, list(arrays))}")
    folder = variable.rpartition("/")[0]
    return {n: a for n, a in arrays.items() if n.rpartition("/")[0] in (folder, "")}, variable


def described(arrays: dict[str, Stored]) -> str:
    return listing([f"{name} ({' x '.join(map(str, a.shape)) or 'one value'})" for name, a in arrays.items()])


def vectors_of(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The arrays with one axis, counting MATLAB's rows and columns."""
    return {
        name: array if array.ndim == 1 else array.rows(int(np.argmax(array.shape)), flat=True)
        for name, array in arrays.items()
        if array.ndim and array.size == max(array.shape)
    }


def facts_of(contents: Contents, arrays: dict[str, Stored]) -> dict[str, Any]:
    """A saved result's attributes; of other files, the attributes and single values that are facts."""
    if "workbench_version" in contents.attrs:
        return dict(contents.attrs)
    single = {
        n: a.read().item() for n, a in arrays.items() if a.size == 1 and n in FACTS and not contents.table
    }
    return {name: value for name, value in (contents.attrs | single).items() if name in (*FACTS, "format")}


def signal_candidates(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The arrays that could be the signals: the one so named, else every matrix."""
    named = {name: a for name, a in arrays.items() if plain(name) == "signals" and a.ndim > 1}
    return named or {name: a for name, a in arrays.items() if a.ndim > 1 and a.size != max(a.shape)}


def _usualness(count: int) -> int:
    """How much a length looks like a number of channels: powers of two most, then squares."""
    return 0 if count < 4 else 2 if count.bit_count() == 1 else int(math.isqrt(count) ** 2 == count)


def _event_axis(
    contents: Contents, name: str, array: Stored, channels: Iterable[int], lengths: set[int]
) -> int:
    """Which axis of the signals counts events: by its label, by the known counts, and last by the shape."""
    if "event" in array.dims:
        return array.dims.index("event")
    first, last = array.shape[0], array.shape[-1]
    if "detector" in array.dims:
        return array.ndim - 1 if array.dims[0] == "detector" else 0
    widths = {0: math.prod(array.shape[1:]), array.ndim - 1: math.prod(array.shape[:-1])}
    evidence = [[axis for axis in widths if array.shape[axis] in lengths]]
    evidence += [[axis for axis, width in widths.items() if width == count] for count in channels]
    if fitting := next((axes for axes in evidence if len(axes) == 1), None):
        return fitting[0]
    if array.ndim > 2:
        square_last, square_first = array.shape[-2] == last, array.shape[1] == first
        return 0 if square_last or (not square_first and first >= last) else array.ndim - 1
    if first >= last or not first:
        return 0
    if last > _USUAL_CHANNELS:
        return 1
    by_rows = plain(name) == "signals" or contents.attrs.get("format") == "text"
    rows, cols = _usualness(first), _usualness(last)
    if by_rows:
        return int(rows == 2 and cols < 2 and last > 4 * first)
    if rows == cols:
        raise WorkbenchError(
            f"{contents.path}: {name} is {first} x {last}, which may be {first} events of {last} channels or the "
            "reverse. Give the number of `channels`."
        )
    return int(rows > cols)


def _scaled(factor: float, values: np.ndarray) -> np.ndarray:
    return values * factor


def _in_base_units(contents: Contents, role: str, name: str, array: Stored, options: Options) -> Stored:
    """Lengths in mm and times in s."""
    if role not in (*_LENGTHS, "time"):
        return array
    units = SECONDS if role == "time" else MILLIMETRES
    stated = (options.time_unit if role == "time" else None) or str(array.attrs.get("units", ""))
    if role == "time" and stated and stated not in units:
        return array  # dates keep their own units
    factor = unit_factor(contents.path, name, stated, units)
    return array if factor in (None, 1) else replace(array.mapped(partial(_scaled, factor)), attrs={})


def _label_columns(names: Names, vectors: dict[str, Stored]) -> dict[str, str]:
    """The columns of beam positions and truth. Plain x and y are the beam's if they repeat as in a scan."""
    found = {role: name for role in _LABELS if (name := names.find(role))}
    if not {"beam_x", "beam_y"} & found.keys() and (x := names.find("x")) and (y := names.find("y")):
        rows = min(vectors[x].shape[0], _SAMPLE)
        places = vectors[x].fetch(0, 0, rows) + 1j * vectors[y].fetch(0, 0, rows)
        by_channel = (channel := names.find("channel")) and vectors[channel].shape == vectors[x].shape
        if by_channel:  # in a hit list they may be the sensor's
            ids = vectors[str(channel)].fetch(0, 0, rows)
            by_channel = len(set(zip(ids.tolist(), places.tolist(), strict=True))) == len(set(ids.tolist()))
            by_channel = by_channel and len(pd.unique(places)) > 1
        if not by_channel and 2 * len(pd.unique(places)) <= rows:
            found |= {"beam_x": x, "beam_y": y}
    return found


def _note_unused(log: Log, names: Iterable[str], used: Iterable[str | None]) -> None:
    taken = set(used)
    if unused := [name for name in names if name not in taken]:
        log.notes[f"Not read, as their meaning is not known: {listing(unused)}."] += 0


def _event_numbers(path: Any, keys: list[np.ndarray], channel: np.ndarray, log: Log) -> np.ndarray:
    """Number a long table's events by their ids, which may restart with each run or beam position."""
    event = numbered(keys[-1])[0]
    for key in keys[-2::-1]:
        group = numbered(key)[0]
        own = np.empty(event.max() + 1, group.dtype)
        own[event] = group
        if (own[event] != group).any():
            event = numbered(group * len(own) + event)[0]
    falls = np.append(False, keys[-1][1:] < keys[-1][:-1])
    if 0 < 4 * falls.sum() <= event.max() + 1:
        # Runs pasted together without a run column: ids rise, fall back, and meet the same channels again.
        column = numbered(channel)[0]
        split = numbered(np.cumsum(falls) * (event.max() + 1) + event)[0]
        if split.max() > event.max():
            repeats = [
                len(column) - len(pd.unique(ids * (column.max() + 1) + column)) for ids in (event, split)
            ]
            if repeats[0] and not repeats[1]:
                log.notes["The event ids start again # times; each stretch was read as its own run."] += int(
                    falls.sum()
                )
                return split
    return event


def _long(contents: Contents, vectors: dict[str, Stored], names: Names, options: Options) -> Hits:
    path = contents.path
    roles = {
        role: name for role in ("channel", "value", "event", "run", "time") if (name := names.find(role))
    }
    roles |= _label_columns(names, vectors)
    length = vectors[roles["channel"]].shape
    if uneven := {
        name: vectors[name] for name in roles.values() if vectors[name].shape not in (length, (1,))
    }:
        raise WorkbenchError(
            f"{path}: {described(uneven)} should have {length[0]:,} rows, as {roles['channel']} has."
        )
    if not length[0]:
        raise WorkbenchError(f"{path} holds no events.")

    def column(role: str) -> np.ndarray:
        array = vectors[roles[role]]
        return np.broadcast_to(_in_base_units(contents, role, roles[role], array, options).read(), length)

    hits = Hits(
        path, whole_numbers(path, roles["channel"], column("channel")), vectors[roles["value"]].read()
    )
    hits.per_hit = {role: column(role) for role in roles if role in _LABELS}
    if "event" in roles:
        ids = whole_numbers(path, roles["event"], column("event"))
        keys = [column(role) for role in ("run", "beam_y", "beam_x") if role in roles]
        hits.event = _event_numbers(path, [*keys, ids], hits.channel, hits.log)
        hits.per_hit |= {"event_id": ids, **({"time": column("time")} if "time" in roles else {})}
    else:
        array = vectors[roles["time"]]
        hits.time = array.read()
        if not np.isfinite(hits.time).all():
            raise WorkbenchError(
                f"{path}: data row {np.argmin(np.isfinite(hits.time)) + 1} has no {roles['time']}."
            )
        hits.time = hits.time.astype(np.result_type(hits.time.dtype.kind == "f" and float or np.int64))
        tick = unit_factor(
            path, roles["time"], options.time_unit or str(array.attrs.get("units", "")), SECONDS
        )
        if tick is None and (options.time_window or 2 * len(pd.unique(hits.time)) > length[0]):
            raise WorkbenchError(
                f"{path} lists hits by {roles['time']}, with no event column and no unit. Give `time_unit` "
                f"({', '.join(SECONDS)}) and, if 20 ns does not suit, `time_window` in ns."
            )
        hits.tick, hits.window = (tick, hits.window) if tick else (1.0, 0.0)  # equal stamps are one event
    _note_unused(hits.log, vectors, roles.values())
    return hits


def _without_counter(contents: Contents, signals: Stored, log: Log) -> Stored:
    """A headerless table whose first column only ever rises starts with an event number or a time."""
    if signals.shape[0] >= 10 and signals.shape[1] > 4:
        rises = (np.diff(signals.read()[:, :2], axis=0) > 0).all(axis=0)
        if rises[0] and not rises[1]:
            log.warnings[
                "The first column only rises, so it was taken for an event number and not a channel."
            ] += 0
            return Stored.of(signals.read()[:, 1:])
    return signals


def _matrix(
    contents: Contents, name: str, array: Stored, vectors: dict[str, Stored], counts: list[int], log: Log
) -> Stored:
    """One array as (event, detector)."""
    lengths = {
        a.size for n, a in vectors.items() if plain(n) in ("beamx", "truex", "time", "event", "eventid")
    }
    counts = [a.size for n, a in vectors.items() if n in ("detector", *CHANNEL_VARIABLES)] + counts
    axis = _event_axis(contents, name, array, counts, lengths - {1})
    signals = array.rows(axis)
    if axis:
        log.notes["The signals are stored as channels x events."] += 0
    bare = plain(name) != "signals" and not array.dims and signals.shape[1] not in counts
    if bare and signals.shape[1] in (2, 3):
        raise WorkbenchError(
            f"{contents.path} has {signals.shape[1]} unnamed columns, which may be hits, positions or channels. Add "
            "a header, or give `columns`: {event: 1, channel: 2, value: 3} or {flood_x: 1, flood_y: 2, amplitude: 3}; "
            f"for signals give `channels`: {signals.shape[1]}."
        )
    return (
        _without_counter(contents, signals, log)
        if bare and contents.attrs.get("format") == "text"
        else signals
    )


def _as_numbers(signals: np.ndarray) -> np.ndarray:
    return signals.astype(np.float32)


def _wide(
    contents: Contents,
    run: Run,
    arrays: dict[str, Stored],
    roles: dict[str, str],
    used: set[str],
    options: Options,
) -> Run:
    """Add what goes with the events of a wide or list-mode table: values per event and per channel."""
    vectors = {name: array for name, array in vectors_of(arrays).items() if name not in used}
    length, width = run.length, run.width
    for name, array in vectors.items():
        short = name.rpartition("/")[2]
        per_channel = array.dims == ("detector",) or (
            short in ("detector", *CHANNEL_VARIABLES) and not contents.table
        )
        if per_channel and width and array.size in (1, width):
            used.add(name)
            values = np.broadcast_to(array.read(), width)
            if short == "detector":
                run.ids = whole_numbers(contents.path, name, values)
            else:
                run.per_channel[short] = Stored.of(values, attrs=array.attrs)
        elif per_channel and width:
            raise WorkbenchError(f"{contents.path}: {name} has {array.size:,} values for {width} channels.")
        elif name not in roles.values() and not contents.table and array.size == length > 1:
            if array.dims[:1] in ((), ("event",)) and short not in (*roles, "signals", "event"):
                roles[short] = name
    for role, name in roles.items():
        array = vectors_of({name: arrays[name]}).get(name) or Stored.of(arrays[name].read().reshape(1))
        if name in used:
            continue
        if array.size == 1:
            array = Stored.of(np.broadcast_to(array.read(), length), attrs=array.attrs)
        if array.size != length:
            raise WorkbenchError(f"{contents.path}: {name} has {array.size:,} values for {length:,} events.")
        run.per_event[role] = _in_base_units(contents, role, name, array, options)
    for role in ("beam_x", "beam_y"):
        if role not in run.per_event and isinstance(value := contents.attrs.get(role), np.number):
            run.per_event[role] = Stored.of(np.broadcast_to(value, length))
    used |= set(roles.values())
    if "workbench_version" in contents.attrs:
        run.others = {name: a for name, a in arrays.items() if name not in used and "event" not in a.dims}
    _note_unused(run.log, arrays, [*used, *run.others, *FACTS, "event"])
    return run


def _signal_columns(contents: Contents, vectors: dict[str, Stored], names: Names, options: Options) -> Any:
    """The columns that are channels, and their ids if the names give them."""
    pattern = options.columns.get("signals")
    if isinstance(pattern, str) and "*" in pattern:
        return channel_columns(
            contents.path, [name for name in vectors if fnmatch(name.lower(), pattern.lower())]
        )
    if "signals" in names.chosen:
        return names.chosen["signals"], None
    taken = {name for chosen in names.chosen.values() for name in chosen}
    return channel_columns(contents.path, [name for name in vectors if name not in taken])


def interpret(contents: Contents, options: Options, channels: list[int]) -> Run | Hits:
    """The events in a container. `channels` holds the channel counts that are likely, the surest first."""
    path, log = contents.path, Log()
    log.notes.update(dict.fromkeys(contents.notes, 0))
    if (kind := contents.attrs.get("kind", "events")) != "events" and "workbench_version" in contents.attrs:
        raise WorkbenchError(f"{path} holds a saved {kind.replace('_', ' ')} result, not raw events.")
    arrays, named = chosen_arrays(contents, options.variable)
    if not arrays:
        raise WorkbenchError(f"{path} holds no array of numbers.")
    if isinstance(choice := options.columns.get("signals"), str) and choice in signal_candidates(arrays):
        named = choice
    matrices = {named: arrays[named]} if named else signal_candidates(arrays)
    split = bool(options.columns) and len(arrays) == len(matrices) == 1 and not contents.table
    if split:  # the user names some columns of a bare matrix
        (matrix,) = matrices.values()
        arrays, matrices = (
            columns_of(matrix.rows(int(matrix.shape[0] < matrix.shape[-1] > _USUAL_CHANNELS))),
            {},
        )
        contents = replace(contents, table=True)
    vectors = {name: array for name, array in vectors_of(arrays).items() if name not in matrices}
    scalars = {name: Stored.of(array.read().reshape(1)) for name, array in arrays.items() if not array.ndim}
    chosen = {r: c for r, c in options.columns.items() if r != "signals" or not (named or "*" in str(c))}
    names = Names(path, [*vectors, *scalars], chosen)
    vectors |= scalars
    attrs = facts_of(contents, arrays)

    listed = bool(names.find("flood_x") and names.find("flood_y"))
    if listed and not named and not any(plain(name) == "signals" for name in matrices):
        matrices = {}
    if len(matrices) > 1 or any(array.ndim < 2 for array in matrices.values()):
        raise WorkbenchError(
            f"{path} holds {described(matrices)}. Choose one array of events and channels with `variable`."
        )
    long = (
        not matrices
        and not listed
        and names.find("channel")
        and names.find("event", "time")
        and names.find("value")
    )
    columns, ids = ([], None) if matrices or listed else _signal_columns(contents, vectors, names, options)
    if long and (len(columns) < 4 or "channel" in names.chosen):
        hits = _long(contents, vectors, names, options)
        hits.attrs = attrs
        return hits

    roles = {role: name for role in ("time", "flood_x", "flood_y") if (name := names.find(role))}
    if matrices:
        ((name, array),) = matrices.items()
        signals, used = _matrix(contents, name, array, vectors, channels, log), {name}
    elif columns:
        if len({vectors[name].shape for name in columns}) > 1:
            raise WorkbenchError(
                f"{path}: the channels differ in length: {described({n: vectors[n] for n in columns})}."
            )
        signals, used = stacked([vectors[name] for name in columns]), set(columns)
        ids = None if split else ids
    else:
        x, y = names.find("flood_x", "x"), names.find("flood_y", "y")
        if not x or not y or (names.find("channel") and names.find("event") and not listed):
            raise WorkbenchError(
                f"{path} holds {described(arrays)}, in which no events were found. They need signals for each channel; "
                "or event, channel and value; or x, y and amplitude. Other names can be given with `columns`."
            )
        roles |= {"flood_x": x, "flood_y": y}
        roles |= {role: name for role in (*_LABELS, "amplitude") if (name := names.find(role))}
        return _wide(
            contents, Run(path, {"flood_x": vectors[x]}, attrs=attrs, log=log), arrays, roles, set(), options
        )
    if not 0 < signals.shape[1] <= MAX_CHANNELS:
        raise WorkbenchError(
            f"{path} has {signals.shape[1]:,} channels; from 1 to {MAX_CHANNELS:,} can be read."
        )
    if signals.dtype.kind == "b" or signals.dtype == np.float16:
        signals = signals.mapped(_as_numbers)
    roles |= _label_columns(
        Names(
            path,
            [n for n in vectors if n not in used],
            chosen.keys() & _LABELS and {r: names.chosen[r] for r in _LABELS if r in chosen} or None,
        ),
        vectors,
    )
    if contents.table and (event := names.find("event")):
        roles["event_id"] = event
    run = Run(path, {"signals": signals}, None if ids is None else np.array(ids), attrs=attrs, log=log)
    return _wide(contents, run, arrays, roles, used, options)
