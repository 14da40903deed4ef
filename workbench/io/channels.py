"""Channel maps, and the conditioning that the user gives: pedestals, gains, masks, thresholds, clipping."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.io.arrays import described, vectors_of
from workbench.io.formats import open_file
from workbench.io.names import MILLIMETRES, Names, plain, unit_factor
from workbench.io.options import Options
from workbench.io.readers.binary import UNNAMED, columns_of
from workbench.io.runs import HitFile, Hits, Log, Run, whole_numbers
from workbench.io.shapes import CHANNEL_VARIABLES
from workbench.io.stored import Contents, Stored, listing

_PETSYS_MAP = ("port", "slave", "chip", "channel", "region", "xi", "yi", "x", "y", "z")
_BARE_MAPS = {
    2: ("channel", "sensor"),
    3: ("channel", "x", "y"),
    4: ("channel", "x", "y", "z"),
    10: _PETSYS_MAP,
}
_PEDESTAL_EVENTS = 100_000  # enough for a three-hundredth of the noise
_PEDESTAL_REACH = 5  # noise widths within which a value counts as pedestal, and not as a stray gamma


def open_table(path: Path, bare: dict[int, tuple[str, ...]]) -> Contents:
    """A small table. `bare` names the columns of one without a header, by their number."""
    contents = open_file(path, Options())
    if isinstance(contents, HitFile):
        raise WorkbenchError(f"{path} is a list of hits, not a table of channels or positions.")
    arrays = contents.arrays
    if list(arrays) == [UNNAMED] and arrays[UNNAMED].ndim == 2 and arrays[UNNAMED].shape[1] in bare:
        arrays = columns_of(arrays[UNNAMED])
    if list(arrays) == [str(index + 1) for index in range(len(arrays))] and len(arrays) in bare:
        renamed = dict(zip(arrays, bare[len(arrays)], strict=True))
        contents.arrays = {renamed[name]: array for name, array in arrays.items()}
        contents.words = {renamed[name]: words for name, words in contents.words.items()}
    return contents


def finite_column(contents: Contents, name: str, lengths: bool = False, gaps: bool = False) -> np.ndarray:
    """A column's numbers, in mm if they are `lengths`. None may be missing, unless `gaps` are allowed."""
    values = contents.arrays[name].read().ravel().astype(float)
    if (wrong := np.isinf(values) | (np.isnan(values) & (not gaps))).any():
        raise WorkbenchError(
            f"{contents.path}: data row {np.argmax(wrong) + 1} has no finite {name}. Fill it in."
        )
    return values * (unit_factor(contents.path, name, "", MILLIMETRES) or 1) if lengths else values


def _require_distinct(path: Path, ids: np.ndarray) -> None:
    if (repeated := pd.Index(ids).duplicated()).any():
        raise WorkbenchError(
            f"{path} is broken: its {len(ids)} rows have only {len(set(ids))} distinct channel ids; "
            f"{listing(np.unique(ids[repeated]), 6)} are repeated. Give each channel one row."
        )


@dataclass(frozen=True)
class ChannelMap:
    """The channels to keep, by id, and every id that the map has."""

    path: Path
    kept: pd.DataFrame
    known: np.ndarray

    def _keep(self, path: Path, ids: np.ndarray, log: Log, what: str, needed: bool = True) -> np.ndarray:
        """Which of `ids` to keep, of which some may be `needed`; the others are logged."""
        kept = np.isin(ids, self.kept.index)
        if needed and len(ids) and not kept.any():
            raise WorkbenchError(
                f"{path} has the channel ids {listing(np.unique(ids), 6)}, and none is among those that "
                f"{self.path} gives this detector ({listing(self.kept.index, 6)}). "
                "Check the map and `module`."
            )
        others = ids[~kept]
        lacking = others[~np.isin(others, self.known)]
        log.unmapped.update(pd.Series(lacking).value_counts().to_dict() if len(lacking) else {})
        if len(others) > len(lacking):
            log.notes[f"# {what} of other modules were left out."] += len(others) - len(lacking)
        return kept

    def select_hits(self, hits: Hits, needed: bool) -> Hits:
        kept = self._keep(hits.path, hits.channel, hits.log, "hits", needed)
        return hits if kept.all() else hits.only(kept)

    def select_channels(self, run: Run, complete: bool) -> Run:
        """The run with the map's channels. A `complete` table must have them all; a hit list need not."""
        mapped = self.kept.index.to_numpy()
        if run.ids is None and np.array_equal(np.sort(self.known), np.arange(run.width) + 1):
            run.ids = np.arange(run.width) + 1  # the map counts columns from 1
        ids = run.channel_ids
        kept = ids[self._keep(run.path, ids, run.log, "channels")]
        if complete and len(absent := np.setdiff1d(mapped, kept)):
            raise WorkbenchError(
                f"{self.path} lists the channels {listing(absent)}, which {run.path} lacks; "
                f"it has {listing(ids, 6)}. Correct the map."
            )
        return run.with_channels(kept if complete else mapped)


def _map_table(path: Path, options: Options) -> pd.DataFrame:
    contents = open_table(path, _BARE_MAPS)
    names = Names(path, vectors_of(contents.arrays))
    channel = names.find("channel")
    table: dict[str, Any] = {}
    for role in CHANNEL_VARIABLES:
        position = role.startswith("sensor_")
        if name := names.find(role, role[-1]) if position else names.find(role):
            table[role] = finite_column(
                contents, name, lengths=position, gaps=role in ("sensor_x", "sensor_y")
            )
    if module := names.find("module"):
        table["module"] = contents.words.get(module) or [
            f"{number:.15g}" for number in finite_column(contents, module)
        ]
    sensor = Names(path, [name for name in names.names if name != channel]).find("channel")
    if not channel or not (table or sensor) or ("sensor_x" in table) != ("sensor_y" in table):
        raise WorkbenchError(
            f"{path} is not a channel map: it holds {described(contents.arrays)}. "
            "A map has the column channel, and x and y in mm, or sensor, or module."
        )
    if len({len(values) for values in (*table.values(), contents.arrays[channel].read().ravel())}) > 1:
        raise WorkbenchError(f"{path}: the columns differ in length: {described(contents.arrays)}.")

    def whole(name: str) -> np.ndarray:
        return whole_numbers(path, name, finite_column(contents, name))

    ids = whole(channel)
    for part, shift in (("chip", 6), ("slave", 12), ("port", 17)):
        if name := next((name for name in names.names if name.lower().startswith(part)), None):
            ids = ids | whole(name) << shift
    _require_distinct(path, ids)
    if {"module", "sensor_x"} <= table.keys() and any(plain(name).startswith("chip") for name in names.names):
        # PETsys's stock map gives all chips of a trigger region the same positions: each is then a module.
        places = pd.DataFrame(table).filter(regex="module|sensor_")
        if places.duplicated().any() and not places.assign(module=ids >> 6).duplicated().any():
            table["module"] = [f"{n >> 17}-{n >> 12 & 31}-{n >> 6 & 63}" for n in ids.tolist()]
    if sensor and "sensor_x" not in table:
        if not options.sensors:
            raise WorkbenchError(
                f"{path} gives each channel a {sensor}. Describe their array with `sensors`."
            )
        x, y = options.sensors.positions()
        index = whole(sensor)
        index = index - (index.min() == 1 and index.max() == len(x))  # counted from 1
        if index.min() < 0 or index.max() >= len(x):
            raise WorkbenchError(
                f"{path}: {sensor} runs from {index.min()} to {index.max()}, but `sensors` has {len(x)}."
            )
        table["sensor_x"], table["sensor_y"] = x[index], y[index]
    return pd.DataFrame(table, ids).sort_index()


def map_modules(options: Options) -> list[str]:
    """The modules that the channel map names, if it does."""
    table = _map_table(options.channel_map, options) if options.channel_map else pd.DataFrame()
    return sorted(set(table.get("module", [])), key=lambda name: (len(name), name))


def read_channel_map(options: Options) -> ChannelMap | None:
    """The map that the options name, cut down to their `module`."""
    if not (path := options.channel_map):
        return None
    table = kept = _map_table(path, options)
    modules = list(dict.fromkeys(table.get("module", [])))
    wanted = [options.module] if isinstance(options.module, str) else options.module
    if wanted is not None:
        if missing := [name for name in wanted if name not in modules]:
            raise WorkbenchError(
                f"{path} has no module {missing[0]}; its modules are {listing(modules) or 'none'}."
            )
        kept = table[table["module"].isin(wanted)]
    elif len(modules) > 1:
        raise WorkbenchError(
            f"{path} maps {len(modules)} modules: {listing(modules)}. Pick one with `module`."
        )
    if "sensor_x" in kept:
        places = kept.filter(like="sensor_")
        gaps = places[["sensor_x", "sensor_y"]].isna().sum(axis=1)
        if gaps.any() and (gaps != 1).any():  # only row and column sums have one coordinate each
            raise WorkbenchError(f"{path}: channel {gaps.idxmax()} lacks its x or y. Fill it in.")
        if (shared := places.duplicated(keep=False)).any():
            raise WorkbenchError(
                f"{path} is broken: the channels {listing(kept.index[shared], 6)} share their positions with "
                "others. Give each its own x and y, or tell them apart by z or module."
            )
    return ChannelMap(path, kept.drop(columns="module", errors="ignore"), table.index.to_numpy())


def _from_file(path: Path, role: str, count: int) -> list[float] | dict[int, float]:
    contents = open_table(path, {2: ("channel", role)} if count > 2 else {})
    names = Names(path, contents.arrays)
    channel = names.find("channel")
    rest = [name for name in contents.arrays if name != channel]
    if not (name := rest[0] if len(rest) == 1 else names.find(role, "value")):
        raise WorkbenchError(f"{path} has no column named {role}; it holds {described(contents.arrays)}.")
    values = finite_column(contents, name).tolist()
    if not channel:
        return values
    ids = whole_numbers(path, channel, finite_column(contents, channel))
    _require_distinct(path, ids)
    return dict(zip(ids.tolist(), values, strict=True))


def _per_channel(role: str, given: Any, ids: np.ndarray, positional: bool) -> np.ndarray:
    """One value for each of `ids`, from a number, a list in the channels' order, a mapping or a file."""
    origin = f"`{role}`"
    if isinstance(given, Path):
        origin, given = str(given), _from_file(given, role, len(ids))
    if isinstance(given, dict):
        if positional and sorted(given) == (ids + 1).tolist():
            ids = ids + 1
        if lacking := [channel for channel in ids.tolist() if channel not in given]:
            raise WorkbenchError(
                f"{origin} has no {role} for the channels {listing(lacking)}. Give one for each."
            )
        given = [given[channel] for channel in ids.tolist()]
    if isinstance(given, list) and len(given) != len(ids):
        raise WorkbenchError(f"{origin} has {len(given)} values for {len(ids)} channels. Give one for each.")
    return np.broadcast_to(np.asarray(given, float), len(ids)).copy()


def pedestals_of(run: xr.Dataset, name: str) -> xr.Dataset:
    """`pedestal(detector)`: each channel's mean in a run without light, leaving out the odd gamma."""
    if "signals" not in run:
        raise WorkbenchError(f"The pedestal run {name} has no signals for each channel.")
    step = max(1, run.sizes["event"] // _PEDESTAL_EVENTS)
    signals = run["signals"][::step].values.astype(float)
    signals = signals[np.isfinite(signals).all(axis=1)]
    if not len(signals):
        raise WorkbenchError(f"The pedestal run {name} has no event with a finite value on every channel.")
    whole = np.array_equal(signals, np.round(signals))
    # Suppression leaves zeros, and then nothing up to the threshold.
    lowest = np.where(signals == 0, np.inf, signals).min(axis=0)
    gapped = ((signals == 0).mean(axis=0) > 0.05) & np.isfinite(lowest) & (lowest > (2 if whole else 0))
    if run.attrs.get("zero_suppressed") or gapped.mean() > 0.5:
        raise WorkbenchError(
            f"The pedestal run {name} is zero-suppressed: it lacks the values below threshold, so their "
            "mean would be too high. Record it with the thresholds off, or give `pedestal` as values."
        )
    distance = np.abs(signals - np.median(signals, axis=0))
    noise = np.maximum(1.4826 * np.median(distance, axis=0), 0.5 * whole)
    means = signals.mean(axis=0, where=distance <= _PEDESTAL_REACH * noise)
    return xr.Dataset({"pedestal": ("detector", means)}, {"detector": run["detector"].values}, run.attrs)


def channel_variables(
    run: Run, options: Options, channel_map: ChannelMap | None, dark: xr.Dataset | None
) -> dict[str, Stored]:
    """All that is known along `detector`, from the file, the layout, the map and the options, in turn."""
    ids = run.channel_ids
    values: dict[str, np.ndarray] = {}
    if options.sensors and not (channel_map and "sensor_x" in channel_map.kept):
        x, y = options.sensors.positions()
        # Channels of a hit list that never fired leave gaps in its ids.
        first = ids.min() if np.ptp(ids) == len(x) - 1 else 0
        index = np.argsort(np.argsort(ids)) if len(ids) == len(x) else ids - first
        if (
            index.min() < 0
            or index.max() >= len(x)
            or (len(ids) < len(x) and not run.attrs.get("zero_suppressed"))
        ):
            raise WorkbenchError(
                f"{run.path} has {len(ids)} channels ({listing(ids, 6)}), but `sensors` describes {len(x)}. "
                "Correct it, or place the channels with a `channel_map`."
            )
        values |= {"sensor_x": x[index], "sensor_y": y[index]}
    if options.sensors and options.sensors.z is not None:
        values["sensor_z"] = np.full(len(ids), options.sensors.z)
    if channel_map:
        values |= {str(name): column.to_numpy() for name, column in channel_map.kept.loc[ids].items()}
    for role in ("pedestal", "gain", "threshold", "saturation"):
        if (given := getattr(options, role)) is not None:
            values[role] = _per_channel(role, given, ids, run.ids is None)
    if dark is not None:
        pedestals = dark["pedestal"].to_series().to_dict()
        if run.ids is None and len(pedestals) != len(ids):
            raise WorkbenchError(
                f"The pedestal run has {len(pedestals)} channels; {run.path} has {len(ids)}."
            )
        values["pedestal"] = _per_channel("pedestal_run", pedestals, ids, run.ids is None)
    variables = run.per_channel | {name: Stored.of(array) for name, array in values.items()}
    masked = variables["masked"].read() > 0 if "masked" in variables else np.zeros(len(ids), bool)
    if options.masked:
        unknown = np.setdiff1d(options.masked, channel_map.known if channel_map else ids)
        if len(unknown) and (channel_map or not run.attrs.get("zero_suppressed")):
            raise WorkbenchError(
                f"`masked` names {listing(unknown)}, but {run.path} has the channels {listing(ids)}."
            )
        masked = masked | np.isin(ids, options.masked)
    if options.masked or "masked" in variables:
        variables["masked"] = Stored.of(masked)
    if "gain" in variables and (wrong := ~(variables["gain"].read() > 0) & ~masked).any():
        raise WorkbenchError(
            f"The gain of the channels {listing(ids[wrong])} of {run.path} is not above 0. "
            "List dead channels under `masked`."
        )
    return variables
