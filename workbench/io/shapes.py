"""From a container's arrays to events: the one place that tells wide, long and list-mode tables apart."""

from dataclasses import replace
from fnmatch import fnmatch

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io import arrays as held
from workbench.io.arrays import Expected, described
from workbench.io.long_tables import hits_of
from workbench.io.names import Names, channel_columns, plain
from workbench.io.options import MAX_CHANNELS, Options
from workbench.io.readers.binary import columns_of
from workbench.io.runs import Hits, Log, Run, whole_numbers
from workbench.io.stored import FAULT, Contents, Stored, listing, stacked

CHANNEL_VARIABLES = (
    *("sensor_x", "sensor_y", "sensor_z"),
    *("pedestal", "gain", "masked", "threshold", "saturation"),
)
_LABELS = ("beam_x", "beam_y", "true_x", "true_y", "true_z", "true_energy", "true_sites", "true_crystal")
_LONGEST_SIDE = 32  # of a sensor array; a longer axis holds beams or a waveform's samples
_SAMPLE = 100_000  # rows that show whether x and y are beam positions
_FEWEST_CHANNELS = 4  # numbered columns that outrank another reading of a table


def _as_float32(signals: np.ndarray) -> np.ndarray:
    return signals.astype(np.float32)


class _Interpreter:
    """Holds one container's arrays while their meanings are found."""

    def __init__(self, contents: Contents, options: Options) -> None:
        self.path, self.options, self.log = contents.path, options, Log()
        arrays, named = held.chosen_arrays(contents, options.variable)
        chosen: dict[str, object] = {str(role): choice for role, choice in options.columns.items()}
        if str(chosen.get("signals")) in held.matrices_of(arrays):
            named = str(chosen.pop("signals"))
        self.wildcard = str(chosen.pop("signals")).lower() if "*" in str(chosen.get("signals")) else None
        self.named = named is not None
        self.matrices = {named: arrays[named]} if named else held.matrices_of(arrays)
        self.split = bool(chosen) and len(arrays) == len(self.matrices) == 1
        if self.split:  # the user names some columns of a bare matrix
            (matrix,) = self.matrices.values()
            arrays = columns_of(matrix.rows(int(matrix.shape[0] < matrix.shape[-1] > held.USUAL_CHANNELS)))
            self.matrices, contents = {}, replace(contents, table=True)
        self.contents, self.arrays, self.attrs = contents, arrays, held.facts_of(contents, arrays)
        self.used = set(held.single_facts(contents, arrays))
        vectors = held.vectors_of(arrays)
        self.vectors = {n: a for n, a in vectors.items() if n not in self.matrices and n not in self.used}
        self.names = Names(self.path, self.vectors, chosen)

    def roles(self, *roles: str) -> dict[str, str]:
        return {role: name for role in roles if (name := self.names.find(role)) and name not in self.used}

    def optional(self, *roles: str) -> dict[str, str]:
        """Roles that events can do without, so a column of dates or words is passed over."""
        return {r: name for r, name in self.roles(*roles).items() if FAULT not in self.vectors[name].attrs}

    def labels(self, channel: str | None = None) -> dict[str, str]:
        """Beam positions and truth. Plain x and y are the beam's if they repeat as in a scan."""
        found = self.roles(*_LABELS)
        if {"beam_x", "beam_y"} & found.keys() or len(axes := self.roles("x", "y")) < 2:
            return found
        x, y = (self.vectors[name] for name in axes.values())
        if x.size != y.size:
            return found
        step = 1 + x.size // _SAMPLE if x.in_memory else 1
        rows = x.size if x.in_memory else min(x.size, _SAMPLE)
        places = pd.factorize((x.fetch(0, 0, rows) + 1j * y.fetch(0, 0, rows))[::step])[0]
        repeated = 2 * (places.max(initial=0) + 1) <= len(places) or (x.size == 1 and not self.contents.table)
        if channel and places.any():  # in a hit list they may be the sensor's
            ids = self.vectors[channel].fetch(0, 0, rows)[::step]
            repeated = repeated and pd.Series(places).groupby(ids).nunique().max() > 1
        return found | ({"beam_x": axes["x"], "beam_y": axes["y"]} if repeated else {})

    def channel_columns(self, fewest: int) -> tuple[list[str], list[int] | None]:
        if "signals" in self.names.chosen:
            return self.names.chosen["signals"], None
        taken = {name for names in self.names.chosen.values() for name in names}
        free = [n for n in self.vectors if n not in taken and fnmatch(n.lower(), self.wildcard or "*")]
        columns, ids = channel_columns(self.path, free, fewest)
        return columns, None if self.split else ids

    def matrix(self, expected: Expected) -> Stored:
        """The one array of signals, as (event, detector)."""
        if len(self.matrices) > 1 or any(array.ndim < 2 for array in self.matrices.values()):
            raise WorkbenchError(
                f"{self.path} holds {described(self.matrices)}. "
                "Choose one array of events and channels with `variable`."
            )
        ((name, array),) = self.matrices.items()
        self.used.add(name)
        events = {
            a.size for n, a in self.vectors.items() if plain(n) in ("beamx", "truex", "time", "eventid")
        }
        channels = [
            a.size for n, a in self.vectors.items() if n in ("detector", *CHANNEL_VARIABLES)
        ] + expected.channels
        axis = held.event_axis(self.contents, name, array, expected._replace(channels=channels), events - {1})
        signals = array.rows(axis)
        if axis:
            self.log.notes["The signals are stored as channels x events."] += 0
        if plain(name) == "signals" or array.dims or signals.shape[1] in channels:
            return signals
        if array.ndim > 2 and max(np.delete(array.shape, axis)) > _LONGEST_SIDE:
            raise WorkbenchError(
                f"{self.path} holds {described(self.matrices)}, which is not events x rows x columns of "
                "sensors. Save it as events x channels, with beam_x and beam_y for each event of a scan."
            )
        if (width := signals.shape[1]) < _FEWEST_CHANNELS:
            raise WorkbenchError(
                f"{self.path} has {width} unnamed columns, which may be hits, positions or channels. Add a "
                "header, or give `columns`: {event: 1, channel: 2, value: 3} or {flood_x: 1, flood_y: 2, "
                f"amplitude: 3}}; for signals give `channels`: {width}."
            )
        if self.attrs.get("format") == "text" and signals.shape[0] >= 10 and width > _FEWEST_CHANNELS:
            first, second = (np.diff(column) > 0 for column in signals.read()[:, :2].T)
            if first.all() and not second.all():
                self.log.warnings["The first column only rises, like an event number; it was not read."] += 0
                return Stored.of(signals.read()[:, 1:])
        return signals

    def add_channel_variables(self, run: Run) -> None:
        for name, array in self.vectors.items():
            short = name.rpartition("/")[2]
            known = short in ("detector", *CHANNEL_VARIABLES) and array.dims != ("event",)
            if array.dims != ("detector",) and (self.contents.table or not known):
                continue
            if array.size not in (1, run.width):
                raise WorkbenchError(
                    f"{self.path}: {name} has {array.size:,} values for {run.width} channels."
                )
            self.used.add(name)
            values = np.broadcast_to(array.read(), run.width)
            if short == "detector":
                run.ids = whole_numbers(self.path, name, values)
            else:
                run.per_channel[short] = Stored.of(values, attrs=array.attrs)

    def add_event_variables(self, run: Run, roles: dict[str, str], length: int) -> Run:
        """Those with a role and, unless they are a table's columns, all others of the right length."""
        for name, array in self.vectors.items() if not self.contents.table else ():
            short = name.rpartition("/")[2]
            fits = array.dims == ("event",) or (not array.dims and array.size == length > 1)
            if fits and name not in (*self.used, *roles.values()) and short not in (*roles, "signals"):
                roles.setdefault("event_id" if short == "event" else short, name)
        for role, name in roles.items():
            array = self.vectors[name]
            if array.size == 1:
                array = Stored.of(np.broadcast_to(array.read(), length), attrs=array.attrs)
            if array.size != length:
                raise WorkbenchError(f"{self.path}: {name} has {array.size:,} values for {length:,} events.")
            run.per_event[role] = held.in_base_units(self.contents, role, name, array, self.options)
        for role in ("beam_x", "beam_y"):
            if role not in roles and isinstance(value := self.contents.attrs.get(role), np.number):
                run.per_event[role] = Stored.of(np.broadcast_to(value, length))
        self.used |= set(roles.values())
        if held.is_saved(self.contents):
            run.others = {
                n: a for n, a in self.arrays.items() if n not in self.used and "event" not in a.dims
            }
            self.used |= run.others.keys()
        return self.one_module(run)

    def one_module(self, run: Run) -> Run:
        """A table with a column of modules gives the events of one."""
        name = None if self.options.channel_map else self.names.find("module")
        if not name or self.vectors[name].size != run.length:
            return run
        self.used.add(name)
        column = self.contents.words.get(name) or self.vectors[name].read()
        index, modules = pd.factorize(np.asarray(column), sort=True, use_na_sentinel=False)
        known = [module if isinstance(module, str) else f"{module:.15g}" for module in modules]
        wanted = np.ravel(self.options.module or known[:1])
        if not set(wanted) <= set(known) or (len(known) > 1 and not self.options.module):
            raise WorkbenchError(f"{self.path} holds the modules {listing(known)}. Pick one with `module`.")
        self.attrs["module"] = ", ".join(wanted)
        if not (kept := np.isin(known, wanted)[index]).all():
            self.log.notes["# events of other modules were left out."] += int((~kept).sum())
            run.per_event = {n: Stored.of(a.read()[kept], attrs=a.attrs) for n, a in run.per_event.items()}
        return run

    def wide(self, signals: Stored, ids: list[int] | None = None) -> Run:
        if signals.shape[0] and not 0 < signals.shape[1] <= MAX_CHANNELS:
            raise WorkbenchError(
                f"{self.path} has {signals.shape[1]:,} channels; from 1 to {MAX_CHANNELS:,} can be read."
            )
        if signals.dtype.kind == "b" or signals.dtype == np.float16:
            signals = signals.mapped(_as_float32)
        run = Run(self.path, {"signals": signals}, None if ids is None else np.array(ids))
        self.add_channel_variables(run)
        roles = self.optional("time") | self.roles("flood_x", "flood_y") | self.labels()
        if self.contents.table and (event := self.optional("event")):
            roles["event_id"] = event["event"]
        return self.add_event_variables(run, roles, signals.shape[0])

    def list_mode(self) -> Run:
        x, y = self.names.find("flood_x", "x"), self.names.find("flood_y", "y")
        if (
            not x
            or not y
            or (
                self.contents.table
                and plain(x) != "floodx"
                and self.roles("channel", "amplitude").keys() == {"channel"}
            )
        ):
            raise WorkbenchError(
                f"{self.path} holds {described(self.arrays) or 'no array of numbers'}, in which no events "
                "were found. They need a signal for each channel; or event, channel and value; or x, y and "
                "amplitude. Other names can be given with `columns`."
            )
        roles = {"flood_x": x, "flood_y": y} | self.roles("amplitude", *_LABELS) | self.optional("time")
        if (x, y) == ("x", "y") and "z" in self.vectors and not self.contents.table:
            roles = {"x": x, "y": y}  # events that are already located
        return self.add_event_variables(Run(self.path, {}), roles, self.vectors[x].size)

    def events(self, expected: Expected) -> Run | Hits:
        find = self.names.find
        has_signals = self.named or any(plain(name) == "signals" for name in self.matrices)
        if find("flood_x") and find("flood_y") and not has_signals:
            return self.list_mode()
        if self.matrices:
            return self.wide(self.matrix(expected))
        placed = bool(find("x") and find("y"))
        columns, ids = (
            self.channel_columns(_FEWEST_CHANNELS) if "channel" not in self.names.chosen else ([], None)
        )
        if not columns and (channel := find("channel")) and find("event", "time") and find("value"):
            roles = self.roles("channel", "value", "event", "run") | self.labels(channel)
            roles |= self.optional("time") if "event" in roles else self.roles("time")
            roles |= self.optional("board", "module")
            self.used |= set(roles.values())
            return hits_of(self.contents, self.vectors, roles, self.options)
        if not columns and not placed:
            columns, ids = self.channel_columns(2)
        if not columns:
            return self.list_mode()
        if len({self.vectors[name].size for name in columns}) > 1:
            lengths = described({name: self.vectors[name] for name in columns})
            raise WorkbenchError(f"{self.path}: the channels differ in length: {lengths}.")
        self.used |= set(columns)
        signals = stacked([self.vectors[name] for name in columns])
        if self.by_channel(columns, signals, expected):
            self.log.notes["The signals are stored as channels x events."] += 0
            ids = None
            if channel := find("channel"):
                self.used.add(channel)
                ids = whole_numbers(self.path, channel, self.vectors[channel].read()).tolist()
            signals = Stored.of(signals.read().T)
        return self.wide(signals, ids)

    def by_channel(self, columns: list[str], table: Stored, expected: Expected) -> bool:
        """Whether a table has a row for each channel, so that its numbered columns are events."""
        others = [name for name in self.vectors if name not in columns]
        if table.shape[0] > held.USUAL_CHANNELS or not table.shape[0] or self.options.columns:
            return False
        if others:  # only a column of ids may stand beside the events
            named = others == [self.names.find("channel")] and plain(others[0]) != "id"
            return named and 1 < len(np.unique(self.vectors[others[0]].read())) == table.shape[0]
        numbers = all(name.isdecimal() for name in columns)
        return numbers and bool(held.event_axis(self.contents, "signals", table, expected, set()))


def interpret(contents: Contents, options: Options, expected: Expected) -> Run | Hits:
    """The events in a container."""
    if held.is_saved(contents) and (kind := contents.attrs.get("kind", "events")) != "events":
        raise WorkbenchError(f"{contents.path} holds a saved {kind.replace('_', ' ')}, not raw events.")
    interpreter = _Interpreter(contents, options)
    events = interpreter.events(expected)
    events.attrs = interpreter.attrs
    events.log.warnings.update(interpreter.log.warnings)
    events.log.notes.update({**interpreter.log.notes, **dict.fromkeys(contents.notes, 0)})
    if unused := [name for name in interpreter.arrays if name not in interpreter.used]:
        events.log.notes[f"Not read, as their meaning is not known: {listing(unused)}."] += 0
    return events
