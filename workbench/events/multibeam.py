"""Scans with an array of beams (Pedemonte et al., 2017): each event is given to one beam by its centroid.

The centroid is compressed toward the crystal's centre, so the nearest nominal beam is the wrong one at the
edges. It does keep the beams' order. Its quantiles are therefore matched to those of the beam positions,
which undoes the compression, and each stage position's spots are then found where they really lie.
"""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled, require_variables
from workbench.core.parallel import map_threads, slices
from workbench.core.provenance import provenance_of, to_json
from workbench.events.dataset import per_channel
from workbench.events.signals import corrected_signals

_CHUNK = 2**16
_SPOT_EVENTS = 500  # for each beam: enough to place its spot within a few per cent of its width
_ROUNDS = 4
_DRIFT = 0.35  # pitches that a spot may lie from its beam, so that a missing one cannot split its neighbour
_STARVED = 0.25  # of the usual number of events
_WRONG_SLOPE = 0.3  # mm of centroid for each mm of the stage; the right way round it is over 0.5


def _centroids(events: xr.Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Each event's centroid as x + iy, and its amplitude. Squared signals compress it less."""
    sensors = np.column_stack([per_channel(events, f"sensor_{axis}", 0) for axis in "xy"])

    def chunk(part: slice) -> tuple[np.ndarray, np.ndarray]:
        signals = np.nan_to_num(corrected_signals(events.isel(event=part)), posinf=0, neginf=0).clip(0)
        weights = signals**2
        x, y = (weights @ sensors).T / np.maximum(weights.sum(axis=1), np.finfo(np.float32).tiny)
        return x + 1j * y, signals.sum(axis=1)

    centroids, amplitudes = zip(*map_threads(chunk, slices(events.sizes["event"], _CHUNK)), strict=True)
    return np.concatenate(centroids), np.concatenate(amplitudes)


def _bright(amplitude: np.ndarray) -> np.ndarray:
    """The events with at least half the usual light. Weighting by light outvotes noise triggers."""
    sample = amplitude[:: 1 + len(amplitude) // _CHUNK]
    if not sample.any():
        raise WorkbenchError("The events have no light, so they cannot be given to the beams of the array.")
    return amplitude > 0.5 * np.quantile(sample, 0.5, weights=sample, method="inverted_cdf")


def _require_same_axes(centroid: np.ndarray, stage: np.ndarray) -> None:
    """Refuse a sensor layout that is mirrored or turned against the stage, which would swap the beams."""
    moves = np.column_stack([stage.real, stage.imag])
    moves -= moves.mean(axis=0)
    seen = np.column_stack([centroid.real, centroid.imag])
    slopes = np.linalg.lstsq(moves, seen - seen.mean(axis=0))[0]
    for axis, name in enumerate("xy"):
        own, cross = slopes[axis, axis], abs(slopes[axis, 1 - axis])
        noise = seen.std() / max(np.linalg.norm(moves[:, axis]), 1e-3)
        if max(-own, cross - abs(own)) > max(_WRONG_SLOPE, 5 * noise):
            raise WorkbenchError(
                f"When the stage moves along +{name}, the light moves another way over the sensors. Their "
                "layout is mirrored or turned against the stage: correct it with a `channel_map`."
            )


def _decompressed(
    centroid: np.ndarray, bright: np.ndarray, beams: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """One coordinate in mm, from the centroid's quantiles at the middle of each line of beams."""
    lines, line = np.unique(beams.ravel().round(3), return_inverse=True)
    share = np.bincount(line, np.repeat(weights, beams.shape[1])) / (weights.sum() * beams.shape[1])
    return np.interp(
        centroid, np.quantile(centroid[bright], (np.cumsum(share) - share / 2).clip(0, 1)), lines
    )


def _nearest(points: np.ndarray, spots: np.ndarray) -> np.ndarray:
    parts = slices(len(points), _CHUNK)
    return np.concatenate([np.abs(points[part, None] - spots).argmin(axis=1) for part in parts])


def _spots(points: np.ndarray, beams: np.ndarray, pitch: float) -> np.ndarray:
    """Where each beam's events gather: k-medians, which background does not pull."""
    spots = beams.copy()
    points = points[:: 1 + len(points) // (_SPOT_EVENTS * len(beams))]
    for _ in range(_ROUNDS if len(points) else 0):
        nearest = _nearest(points, spots)
        for beam in np.unique(nearest):
            own = points[nearest == beam]
            shift = complex(np.median(own.real), np.median(own.imag)) - beams[beam]
            spots[beam] = beams[beam] + shift / max(1, abs(shift) / (_DRIFT * pitch))
    return spots


def assign_beams(events: xr.Dataset, offset_x: np.ndarray, offset_y: np.ndarray) -> xr.Dataset:
    """Replace the stage's position in `beam_x` and `beam_y` by that of each event's own beam.

    Parameters
    ----------
    events
        `signals`, `sensor_x` and `sensor_y`; `beam_x` and `beam_y` hold the stage's position, 0 if absent.
    offset_x, offset_y
        Each beam's place in the array, in mm from the stage's position. All should hit the crystal.
    """
    require_variables(events, ["signals", "sensor_x", "sensor_y"], "A beam array (give `sensors` or a map)")
    offsets = np.asarray(offset_x) + 1j * np.asarray(offset_y)
    pitch = np.abs(offsets[1:] - offsets[0]).min(initial=np.inf)
    stage = np.zeros(events.sizes["event"], complex)
    if "beam_x" in events:
        stage += events["beam_x"].values + 1j * events["beam_y"].values
    if not np.isfinite(stage).all():
        raise WorkbenchError(
            f"Event {np.argmin(np.isfinite(stage))} has no stage position for the beam array."
        )
    centroid, amplitude = _centroids(events)
    bright = _bright(amplitude)
    _require_same_axes(centroid[bright], stage[bright])
    stops, stop = np.unique(stage, return_inverse=True)
    beams, weights = stops[:, None] + offsets, np.bincount(stop, bright)
    points = _decompressed(centroid.real, bright, beams.real, weights) + 0j
    points.imag = _decompressed(centroid.imag, bright, beams.imag, weights)

    starved = 0
    members = np.split(np.argsort(stop, kind="stable"), np.cumsum(np.bincount(stop))[:-1])
    for nominal, own in zip(beams, members, strict=True):
        beam = _nearest(points[own], _spots(points[own[bright[own]]], nominal, pitch))
        stage[own] = nominal[beam]
        counts = np.bincount(beam, bright[own], len(offsets))
        starved += int((counts < _STARVED * np.median(counts)).sum())
    warnings = provenance_of(events)["warnings"]
    if starved:
        warnings.append(
            f"{starved} of {beams.size} beams got under a quarter of the usual events. They may miss the "
            "crystal, or `beam_array` may not describe the collimator."
        )
    placed = events.assign(beam_x=("event", stage.real.round(6)), beam_y=("event", stage.imag.round(6)))
    return labelled(placed).assign_attrs(warnings=to_json(warnings))
