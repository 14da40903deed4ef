"""From list-mode events to flood positions and flood images, a chunk at a time."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.core.cluster import sum_chunks
from workbench.core.errors import WorkbenchError, require_count
from workbench.core.labels import require_variables, variable
from workbench.core.parallel import slices
from workbench.core.provenance import provenance_of, stamp
from workbench.events import corrected_signals
from workbench.pixellated.kernels.events import add_to_flood, weighted_sums
from workbench.pixellated.layout import MOST_PIXELS, PIXELS, Axes

#: What is known about each channel. A map keeps it, so that it can be applied to raw events.
CHANNEL_VARIABLES = ("sensor_x", "sensor_y", "sensor_z", "pedestal", "gain", "masked", "threshold")
#: What is known about the detector, which floods and maps inherit.
FACTS = ("detector_name", "material", "density", "attenuation", "thickness", "energy", "rows", "cols")

_CHUNK_VALUES = 2**21  # numbers read at a time
_LONGEST_READ = 8  # times as many, to take a lazy chunk whole: its parts might each compute all of it
_SURVEY, _SURVEY_PARTS = 100_000, 8  # events that set the ranges, and the stretches of the run they come from
_THRESHOLD = 0.3  # of the typical amplitude: above noise triggers, below the weakest crystal's photopeak


class Hits(NamedTuple):
    """Flood positions and amplitudes as float32."""

    x: np.ndarray
    y: np.ndarray
    amplitude: np.ndarray


def has_amplitude(events: xr.Dataset) -> bool:
    """Whether the events say how much light each one gave."""
    return "amplitude" in events.variables or "signals" in events.variables


def readable(events: xr.Dataset, crystals: xr.Dataset | None = None) -> xr.Dataset:
    """The variables that `hits` needs, checked, with what the map `crystals` knows about the channels."""
    require_variables(events, [], "A flood")
    names = [name for name in ("flood_x", "flood_y", "amplitude") if name in events.variables]
    for name in names:
        if events[name].dims != ("event",) or events[name].dtype.kind not in "iuf":
            raise WorkbenchError(f"{name} must be numbers along event; got {events[name].dims}.")
    ready = "flood_x" in names and "flood_y" in names
    if "signals" not in events.variables:
        require_variables(events, ["flood_x", "flood_y"], "A flood from events without signals")
        return events[names]
    channels = {name: events[name].variable for name in CHANNEL_VARIABLES if name in events.variables}
    if crystals is not None and "detector" in crystals.dims:
        if crystals.sizes["detector"] != events.sizes.get("detector"):
            raise WorkbenchError(
                f"The map was made from {crystals.sizes['detector']} channels; "
                f"the events have {events.sizes.get('detector')}. Use the map of their own module."
            )
        channels = {
            name: crystals[name].variable for name in CHANNEL_VARIABLES if name in crystals
        } | channels
    events = events[[*names, "signals"]].assign(channels)
    return events if ready or {"sensor_x", "sensor_y"} <= set(channels) else _with_corners(events)


def _with_corners(events: xr.Dataset) -> xr.Dataset:
    """Four channels placed on the corners: the first at (-1, -1), and opposite it the one least like it."""
    if events.sizes.get("detector") != 4:
        require_variables(events, ["sensor_x", "sensor_y"], "Anger logic on other than four corner signals")
    signals = corrected_signals(spread_sample(events, _SURVEY))
    signals = signals[np.isfinite(signals).all(axis=1) & (signals.min(axis=1) > 0)]
    if len(signals) < 100:
        raise WorkbenchError(
            "Too few events light all four channels to tell the corners apart. Give sensor_x, sensor_y."
        )
    shares = np.log(signals / signals.sum(axis=1, keepdims=True))
    # Corner shares are products of an x part and a y part, so both diagonals have the same product.
    misfit = [np.var(2 * (shares[:, 0] + shares[:, k]) - shares.sum(axis=1)) for k in (1, 2, 3)]
    opposite = 1 + int(np.argmin(misfit))
    along_x, along_y = (k for k in (1, 2, 3) if k != opposite)
    x, y = np.full((2, 4), -1.0)
    x[[along_x, opposite]] = y[[along_y, opposite]] = 1
    return events.assign(
        sensor_x=variable("detector", x, "1", "corner x, inferred"),
        sensor_y=variable("detector", y, "1", "corner y, inferred"),
    )


def hits(events: xr.Dataset) -> Hits:
    """Positions and amplitudes of `readable` events, which are read into memory.

    A channel that sums a row has NaN for `sensor_x`, and one that sums a column has NaN for `sensor_y`.
    """
    names = ("flood_x", "flood_y", "amplitude")
    found = {name: np.ascontiguousarray(events[name].values, np.float32) for name in names if name in events}
    if "signals" in events and len(found) < len(names):
        signals = corrected_signals(events)
        with np.errstate(invalid="ignore", over="ignore"):
            if "amplitude" not in found:
                found["amplitude"] = weighted_sums(signals, np.ones((1, signals.shape[1]), np.float32))[0]
            for axis in "xy":
                if f"flood_{axis}" not in found:
                    place = events[f"sensor_{axis}"].values.astype(np.float32)
                    moment, light = weighted_sums(
                        signals, np.stack([np.nan_to_num(place), np.isfinite(place)])
                    )
                    found[f"flood_{axis}"] = moment / np.where(light > 0, light, np.nan)
    found.setdefault("amplitude", np.ones(events.sizes["event"], np.float32))
    return Hits(*(found[name] for name in names))


def chunks(events: xr.Dataset) -> list[slice]:
    """Slices of the events that each fit in a little memory, and that seldom cut a lazy chunk in two."""
    size = max(1, _CHUNK_VALUES // max(4, events.sizes.get("detector", 0)))
    lazy = [array for array in events.variables.values() if "event" in array.chunksizes]
    if not lazy:
        return slices(events.sizes["event"], size)
    cuts = [0]
    for end in np.cumsum(max(lazy, key=lambda array: array.nbytes).chunksizes["event"]).tolist():
        if end - cuts[-1] >= size or end == events.sizes["event"]:
            cuts += [*range(cuts[-1], end, _LONGEST_READ * size)[1:], end]
    return [slice(start, stop) for start, stop in pairwise(cuts)]


def accumulate(events: xr.Dataset, count: Callable[[xr.Dataset], np.ndarray], stage: str) -> np.ndarray:
    """A histogram of all events, from the one that `count` makes of each chunk."""
    total = sum_chunks(count, events, chunks(events), stage)
    return total.astype(np.int32) if total.max() < 2**31 else total


def _flood_of(
    shape: tuple[int, int], binning: np.ndarray, window: np.ndarray, events: xr.Dataset
) -> np.ndarray:
    flood = np.zeros(shape, np.int32)
    add_to_flood(flood, binning, *hits(events), window)
    return flood


def spread_sample(events: xr.Dataset, count: int) -> xr.Dataset:
    """About `count` events in memory, in stretches spread evenly over the run."""
    if events.sizes["event"] <= count:
        return events.compute()
    starts = np.linspace(0, events.sizes["event"], _SURVEY_PARTS, endpoint=False).astype(int)
    parts = [events.isel(event=slice(start, start + count // _SURVEY_PARTS)).compute() for start in starts]
    return xr.concat(parts, "event", data_vars="minimal", coords="minimal", compat="override")


class Survey(NamedTuple):
    """What a sample of the run shows."""

    sample: Hits  # the usable events
    typical: float  # the amplitude that halves their light, which is near the photopeak
    overflow: float  # the amplitude of saturated events, or infinity


def _overflow(ordered: np.ndarray) -> float:
    """The greatest of the sorted amplitudes if events pile up there, unless they are a line without blur."""
    below, near = np.searchsorted(ordered, [ordered[-1], 0.97 * ordered[-1]]) / len(ordered)
    line = below < 2 / 3 and below - near < 0.003
    return float(ordered[-1]) if below < 0.999 and not line else np.inf


def survey(events: xr.Dataset) -> Survey:
    """Look at a sample of `readable` events."""
    sample = hits(spread_sample(events, _SURVEY))
    usable = np.isfinite(sample).all(axis=0) & (sample.amplitude > 0)
    if not usable.any():
        raise WorkbenchError(
            f"None of the {events.sizes['event']} events has a position and an amplitude above 0. "
            "Check the file, the pedestals and the signals' polarity."
        )
    sample = Hits(*(values[usable] for values in sample))
    amplitude = np.sort(sample.amplitude).astype(float)
    overflow, typical = _overflow(amplitude), 0.0
    for _ in range(3):  # noise triggers drop out as the threshold rises
        kept = amplitude[(amplitude > _THRESHOLD * typical) & (amplitude < overflow)]
        light = np.cumsum(np.minimum(kept, kept[len(kept) * 19 // 20]))
        typical = float(kept[np.searchsorted(light, light[-1] / 2)])
    return Survey(sample, typical, overflow)


def _centres(values: np.ndarray, pixels: int) -> np.ndarray:
    """Pixel centres that cover the module, in step with positions that are whole multiples of something."""
    first, last = np.quantile(values.astype(float), [0.2, 0.8])
    near = np.abs(values - (first + last) / 2) <= 3 * (last - first)  # not the marks of unplaced events
    low, high = np.quantile(values[near].astype(float), [0.02, 0.98])
    if not high > low:
        raise WorkbenchError(
            f"Nearly all events lie at the flood position {low:g}. Check the channels' layout."
        )
    low, high = low - 0.2 * (high - low), high + 0.2 * (high - low)
    step = (high - low) / pixels
    levels = np.unique(values[(values >= low) & (values <= high)]).astype(float)
    gaps = np.diff(levels)
    multiples = gaps / gaps.min()
    if gaps.min() > step / 16 and np.abs(multiples - np.rint(multiples)).max() < 0.05:
        quantum = np.ptp(levels) / np.rint(multiples).sum()
        group = int(np.ceil(step / quantum))
        low, step = levels[0] - quantum * (np.rint((levels[0] - low) / quantum) + 0.5), quantum * group
    return low + (np.arange(max(8, round((high - low) / step))) + 0.5) * step


def flood_from_events(
    events: xr.Dataset, pixels: int = 400, window: tuple[float, float] | None = None
) -> xr.Dataset:
    """Histogram events into a flood image.

    Parameters
    ----------
    events
        `flood_x`, `flood_y` and perhaps `amplitude`; or `signals` with `sensor_x` and `sensor_y`, which four
        corner signals can do without. They are read a chunk at a time.
    pixels
        Pixels along each side. Positions that are whole numbers get pixels of whole widths, so perhaps fewer.
    window
        The amplitudes to keep. By default, all above the noise, since the crystals' gains are not yet known.

    Returns
    -------
    xarray.Dataset
        `counts(pixel_y, pixel_x)`, with the pixels' centres as coordinates.
    """
    pixels = require_count("pixels", pixels, 8, MOST_PIXELS)
    source = readable(events)
    sample, typical, _ = survey(source)
    if window is not None and not (
        has_amplitude(source)
        and np.shape(window) == (2,)
        and np.asarray(window).dtype.kind in "iuf"
        and window[0] < window[1]
    ):
        raise WorkbenchError(f"window must be (low, high), for events that have an amplitude; got {window}.")
    bounds = np.array((_THRESHOLD * typical, np.inf) if window is None else window, float)
    kept = (sample.amplitude >= bounds[0]) & (sample.amplitude <= bounds[1])
    if not kept.any():
        raise WorkbenchError(f"No events lie in the window {window}; a typical amplitude is {typical:.4g}.")
    flood = xr.Dataset(
        coords={"pixel_x": _centres(sample.x[kept], pixels), "pixel_y": _centres(sample.y[kept], pixels)}
    )
    shape = flood.sizes["pixel_y"], flood.sizes["pixel_x"]
    flood["counts"] = (
        PIXELS,
        accumulate(source, partial(_flood_of, shape, Axes.of(flood).binning, bounds), "Flood"),
    )
    flood = flood.assign({name: source[name].compute() for name in CHANNEL_VARIABLES if name in source})
    flood.attrs = {
        "detector_type": "pixellated",
        **{name: events.attrs[name] for name in FACTS if name in events.attrs},
    }
    warnings = provenance_of(events)["warnings"]
    if "sensor_x" in source and "sensor_x" not in events.variables:
        warnings.append(
            "The corners' order was inferred, so the flood may be turned or mirrored. "
            "Give sensor_x and sensor_y to fix it."
        )
    parameters = {"pixels": pixels, "window": window}
    return stamp(flood, "flood", parameters=parameters, parents=[events], warnings=warnings)
