"""Dead, hot, clipping and zero-suppressed channels, found from the events themselves."""

from dataclasses import replace
from enum import IntEnum

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import flags, require_variables, variable
from workbench.core.parallel import slices
from workbench.core.provenance import stamp
from workbench.events.conditioning import Conditioning
from workbench.events.dataset import channel_layout, signal_matrix

_SAMPLE_VALUES = 3_000_000
_LEAST_EVENTS = 200  # fewer cannot tell a quiet channel from a dead one
_LAZY_PIECES = 16


class ChannelStatus(IntEnum):
    """What a channel is fit for. Dead, hot and masked ones are left out of every fit."""

    GOOD = 0
    SATURATING = 1  #: usable, but it clips some events
    DEAD = 2  #: constant, or noise with no trace of the light
    HOT = 3  #: large signals that the other channels do not see
    MASKED = 4  #: by the user


def _sample(events: xr.Dataset) -> np.ndarray:
    """(detector, event) values from all over the run, without the events that hold NaN."""
    require_variables(events, ["signals"], "Checking channels")
    total = events.sizes.get("event", 0)
    wanted = max(_SAMPLE_VALUES // max(events.sizes.get("detector", 1), 1), 2000)
    if events["signals"].chunks is not None and total > 20 * wanted:
        pieces = [
            slice(part.start, part.start + wanted // _LAZY_PIECES)
            for part in slices(total, -(-total // _LAZY_PIECES))
        ]
    else:
        pieces = [slice(None, None, 1 + total // wanted)]
    values = np.concatenate(
        [signal_matrix(events.isel(event=piece), "Checking channels") for piece in pieces]
    )
    values = values.astype(np.float32)
    if not values.size:
        raise WorkbenchError("There are no events.")
    usable = np.isfinite(values).mean(axis=0) > 0.5
    values[:, ~usable] = 0
    values = values[np.isfinite(values).all(axis=1)]
    return np.ascontiguousarray(values.T) if len(values) else np.zeros((len(usable), 1), np.float32)


def _dead_and_hot(values: np.ndarray, masked: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Light in a monolith spreads over several sensors, so a healthy channel is predicted by the others."""
    dead, hot = np.zeros((2, len(values)), bool)
    spread = values.std(axis=1, dtype=float)
    if values.shape[1] < _LEAST_EVENTS or not np.any(spread > 0):
        return dead, hot
    dead = np.ptp(values, axis=1) == 0
    live = np.flatnonzero(~dead & ~masked)
    if len(live) < 4:
        return dead, hot
    scaled = (values[live] - values[live].mean(axis=1, keepdims=True)) / spread[live, None].astype(np.float32)
    correlation = scaled @ scaled.T / values.shape[1] - np.eye(len(live))
    shared = correlation.max(axis=1)
    if np.median(shared) > 0.4:
        relative = spread[live] / np.median(spread[live])
        unrelated = shared < 0.05 + 4.5 / np.sqrt(values.shape[1])
        hot[live] = (relative > 1.5) & (shared < 0.5 * np.median(shared)) | unrelated & (relative > 0.5)
        dead[live] = unrelated & ~hot[live]
    return dead, hot


def _threshold(ordered: np.ndarray) -> float:
    """The level below which a channel's sorted values are stored as 0, if a gap above 0 shows one."""
    positive = ordered[np.searchsorted(ordered, 0, "right") :]
    levels = positive[np.flatnonzero(np.diff(positive, prepend=0))[:9]]
    if ordered[0] != 0 or len(levels) < 4:
        return -np.inf
    step = np.diff(levels).min()
    gap = levels[0] > 1.5 * np.median(np.diff(levels)) and levels[0] > 0.005 * positive.mean()
    return levels[0] - step / 2 if gap else -np.inf


def _ceiling(ordered: np.ndarray) -> float:
    """A channel's largest value, if events pile up on it."""
    ends = np.flatnonzero(np.diff(ordered))[-4:]
    repeats = np.diff(ends, append=len(ordered) - 1)
    piled = len(ends) == 4 and repeats[-1] >= 5 + 3 * repeats[:-1].mean()
    return ordered[-1] if piled else np.inf


def channel_health(events: xr.Dataset) -> xr.Dataset:
    """Find the faulty channels, the zero-suppression threshold and the clipping level.

    What the events state (`masked`, `threshold`, `saturation`) is kept.

    Returns
    -------
    xarray.Dataset
        Along `detector`: `channel_status` (see `ChannelStatus`), `masked`, `threshold` and `saturation`
        (infinite where there is none), `mean_signal`, and the shares `suppressed` and `clipped`.
    """
    values, stated = _sample(events), Conditioning.of(events)
    # In a pixellated module light need not be shared, and one bright channel is the rule.
    dead, hot = _dead_and_hot(values, stated.masked | (events.attrs.get("detector_type") == "pixellated"))
    masked = stated.masked | dead | hot
    values.sort(axis=1)

    threshold = np.array([_threshold(channel) for channel in values], np.float32)
    seen = np.isfinite(threshold) & ~masked
    if seen.sum() > 0.25 * np.sum(~masked):
        usual = stated.pedestal + np.median((threshold - stated.pedestal)[seen])
        threshold = np.where(
            seen, threshold, np.where(values[:, 0] > 0, np.minimum(usual, values[:, 0]), -np.inf)
        )
    else:
        threshold[:] = -np.inf
    saturation = np.array([_ceiling(channel) for channel in values], np.float32)
    levels = np.unique(saturation[np.isfinite(saturation) & ~masked])
    if len(levels) == 1 and values[~masked].max() <= levels[0]:  # the range of one ADC serves all channels
        saturation[:] = levels[0]
    found = replace(
        stated,
        masked=masked,
        threshold=np.where(np.isfinite(stated.threshold), stated.threshold, threshold),
        saturation=np.where(np.isfinite(stated.saturation), stated.saturation, saturation),
    )
    if events.attrs.get("zero_suppressed"):
        found = found.with_zeros_suppressed()

    clipped = (values >= found.saturation[:, None]).mean(axis=1)
    faults = {
        ChannelStatus.MASKED: stated.masked,
        ChannelStatus.DEAD: dead,
        ChannelStatus.HOT: hot,
        ChannelStatus.SATURATING: clipped > 0,
    }
    status = np.select(list(faults.values()), list(faults), ChannelStatus.GOOD)
    suppressed = values < found.threshold[:, None]
    health = found.to_dataset()[["masked", "threshold", "saturation"]].assign(
        channel_status=flags("detector", status, ChannelStatus, "channel status"),
        mean_signal=variable(
            "detector",
            values.mean(axis=1) - stated.pedestal * (1 - suppressed.mean(axis=1)),
            "signal units",
            "mean signal",
        ),
        suppressed=variable("detector", suppressed.mean(axis=1), "1", "share of events under the threshold"),
        clipped=variable("detector", clipped, "1", "share of events clipped"),
    )
    ids = events["detector"].values
    warnings = [
        f"{name}, and left out: channel{'s' * int(which.sum() > 1)} {', '.join(map(str, ids[which]))}."
        for name, which in (("Dead", status == ChannelStatus.DEAD), ("Hot", status == ChannelStatus.HOT))
        if which.any()
    ]
    return stamp(health.assign(channel_layout(events)), "channel_health", parents=[events], warnings=warnings)
