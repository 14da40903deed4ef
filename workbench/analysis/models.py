"""One forward model against another: the error against the truth, and the drift between calibrations."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.analysis.information import (
    Fisher,
    cell_widths,
    depth_weights,
    face_weights,
    in_photoelectrons,
    node_coordinates,
    weighted_median,
)
from workbench.analysis.located import fact
from workbench.core.errors import WorkbenchError, require_positive
from workbench.core.labels import flags, variable
from workbench.core.provenance import stamp
from workbench.events.conditioning import Conditioning
from workbench.monolithic.grid import interpolate, response_grid

#: The delta of Eq. 16, here relative to the mean entry so that signal units do not matter.
_DELTA = 1e-9
_SAME = 1e-3  # mm between nodes that coincide

#: Beams pin x and y, but depth is inferred: between scans of an unchanged camera it moves twice as far.
_LEEWAY = {"x": 1, "y": 1, "z": 2}


class _Pair(NamedTuple):
    """Two responses (i, j, k, detector) on the same nodes and channels."""

    first: np.ndarray
    second: np.ndarray
    nodes: list[np.ndarray]
    channels: np.ndarray
    conditionings: tuple[Conditioning, Conditioning]

    @property
    def live(self) -> np.ndarray:
        return ~(self.conditionings[0].masked | self.conditionings[1].masked)


def _pair(first: xr.Dataset, second: xr.Dataset) -> _Pair:
    """Both responses on those nodes of the first inside the second. A 2-D one holds at every depth."""
    (a, nodes_a), (b, nodes_b) = response_grid(first), response_grid(second)
    channels, others = first["detector"].values, second["detector"].values
    if len(channels) != len(others) or set(channels) != set(others):
        odd = ", ".join(map(str, sorted(set(channels) ^ set(others), key=str)[:5]))
        raise WorkbenchError(
            f"The two models have {len(channels)} and {len(others)} channels, and only one has {odd}. "
            "Compare models of the same camera."
        )
    order = np.argsort(others)[np.argsort(np.argsort(channels))]
    nodes = []
    for name, own, other in zip("xyz", nodes_a, nodes_b, strict=True):
        shared = own[(own >= other[0] - _SAME) & (own <= other[-1] + _SAME)]
        # On a face the response is at its sharpest and next to no event lies; the paper's voxels avoid it.
        inside = own[(own > other[0] + _SAME) & (own < other[-1] - _SAME)]
        if len(other) == 1 or (len(own) == 1 and name == "z"):
            nodes.append(max(own, other, key=len))
        else:
            nodes.append(inside if len(inside) > 2 else shared)
        if not len(nodes[-1]):
            raise WorkbenchError(
                f"The two models do not overlap: {name} runs from {own[0]:g} to {own[-1]:g} mm in one and "
                f"from {other[0]:g} to {other[-1]:g} mm in the other."
            )
    conditionings = Conditioning.of(first), Conditioning.of(second).take(order)
    pair = _Pair(
        interpolate(a, nodes_a, nodes),
        interpolate(b, nodes_b, nodes).take(order, axis=-1),
        nodes,
        channels,
        conditionings,
    )
    if not all(
        np.isfinite(values[..., pair.live]).all() and values[..., pair.live].sum() > 0 for values in pair[:2]
    ):
        raise WorkbenchError(
            "Both models need a finite response with some light in the channels that they share."
        )
    return pair


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)


def model_error(model: xr.Dataset, truth: xr.Dataset) -> xr.Dataset:
    """Mean percentage error of a model's response against the true one (the paper's Eq. 16).

    The truth is interpolated to the model's nodes. Those on the crystal's faces, and masked channels, are
    left out. Each node counts by the volume that it stands for.

    Returns
    -------
    `error` in %, over the entries above half the mean as in the authors' code; `error_all`, over all entries
    as the equation is printed, where the faintest dominate; `error_map(i, j)` and `error_by_depth(k)`.
    """
    pair = _pair(model, truth)
    fitted, true = pair.first[..., pair.live], pair.second[..., pair.live]
    delta = _DELTA * true.mean()
    error = 100 * np.abs(true - fitted) / (true + delta)
    volume = (face_weights(pair.nodes)[..., None] * cell_widths(pair.nodes[2]))[..., None]
    everywhere = np.broadcast_to(volume, true.shape)
    bright = volume * (true > np.average(true, weights=everywhere) / 2)

    def mean(axes: tuple[int, ...]) -> np.ndarray:
        return _ratio((error * bright).sum(axes, float), bright.sum(axes))

    meaning = "mean error of the response"
    result = xr.Dataset(
        {
            "error": variable((), mean((0, 1, 2, 3)), "%", f"{meaning}, entries above half the mean"),
            "error_all": variable((), np.average(error, weights=everywhere), "%", f"{meaning}, all entries"),
            "error_map": variable(("i", "j"), mean((2, 3)), "%", meaning),
            "error_by_depth": variable("k", mean((0, 1, 3)), "%", meaning),
        },
        node_coordinates(pair.nodes),
    )
    return stamp(result, "model_error", parents=[model, truth])


class ChannelDrift(IntEnum):
    """What became of a channel between two calibrations."""

    STEADY = 0
    DRIFTED = 1
    LOST = 2
    RESTORED = 3
    MASKED = 4


class Verdict(IntEnum):
    """Whether the earlier calibration still serves."""

    STEADY = 0
    DRIFTED = 1


def _shifts(before: xr.Dataset, pair: _Pair) -> tuple[dict[str, xr.Variable], np.ndarray]:
    """What the old model does to the new camera's events; and each axis's RMS shift over its resolution."""
    old, new = pair.conditionings
    energy, live = fact(before, "energy", None, "keV, in attrs['energy']"), pair.live
    expected = in_photoelectrons(energy * pair.first, old)[..., live]
    seen = in_photoelectrons(energy * pair.second + (new.pedestal - old.pedestal), old)[..., live]
    fisher = Fisher.of(expected, pair.nodes, old.noise_counts[live])
    # All channels drifting alike move no event, so that part is taken out before linearising.
    scale = seen.sum() / expected.sum()
    shift = fisher.shift(seen / scale - expected)
    # A node counts as often as photons interact there, and as sharply as it fixes the coordinate.
    weights = depth_weights(before, pair.nodes[2])[:, None] / np.diagonal(fisher.covariance, 0, 3, 4)
    maps = (shift * weights).sum(axis=2) / weights.sum(axis=2)
    sigmas = weights.sum(axis=2) ** -0.5
    variables, sizes, face = {}, np.full(3, np.nan), face_weights(pair.nodes)
    for axis, name in enumerate("xyz"):
        values = (
            maps[..., fisher.axes.index(axis)] if axis in fisher.axes else np.full(maps.shape[:2], np.nan)
        )
        size = np.sqrt(np.sum(face * values**2))
        if axis in fisher.axes:
            sizes[axis] = size / weighted_median(sigmas[..., fisher.axes.index(axis)], face)
        variables[f"shift_{name}"] = variable(("i", "j"), values, "mm", f"error of {name} with the old model")
        variables[f"rms_shift_{name}"] = variable((), size, "mm", f"RMS error of {name} with the old model")
    energies = 100 * (scale * (1 + maps[..., -1]) - 1)
    variables["shift_energy"] = variable(("i", "j"), energies, "%", "error of energy with the old model")
    return variables, sizes


def compare_calibrations(
    before: xr.Dataset, after: xr.Dataset, *, gain_tolerance: float = 3.0, shift_tolerance: float = 1.0
) -> xr.Dataset:
    """Drift between two calibrations of one camera, and what it would cost to keep the earlier one.

    Parameters
    ----------
    before, after
        Forward models with the same channels, made by the same method. Their grids may differ.
    gain_tolerance
        In %: for the light as a whole, and for each channel against the rest.
    shift_tolerance
        For the RMS error of x or y, in standard deviations of one event at the Cramér-Rao bound; depth is
        allowed twice as much. Small scans of an unchanged camera differ by about 0.3, and by up to 1 in z.

    Returns
    -------
    `verdict`, and `light_change` in %, the median over channels. Along `detector`: `gain_change` in % beyond
    that, `pedestal_change` and `status`. Along (i, j): `shape_change` in %, which gains do not explain, and
    the first-order errors of locating with the old model, `shift_x`, `shift_y`, `shift_z` in mm and
    `shift_energy` in %. `rms_shift_x` and so on. The warnings name what drifted.
    """
    gain_tolerance = require_positive("gain_tolerance", gain_tolerance, "%")
    shift_tolerance = require_positive("shift_tolerance", shift_tolerance)
    pair = _pair(before, after)
    if (before.sizes.get("k", 1) > 1) != (after.sizes.get("k", 1) > 1):
        raise WorkbenchError(
            "One model is 2-D and the other 3-D, which would pass for drift. Calibrate both alike."
        )
    old, new = pair.conditionings
    weights = depth_weights(before, pair.nodes[2])[:, None]
    first, second = (np.where(pair.live, values, 0) * weights for values in pair[:2])
    # Square roots even out the noise, and keep the sharp, poorly known peak over each sensor from ruling.
    roots = (np.sqrt(np.maximum(values, 0) * weights).sum(axis=2) for values in (second, first))
    gains = _ratio(*(np.tensordot(face_weights(pair.nodes), values) for values in roots)) ** 2
    light = np.nanmedian(gains)
    gain_change, light_change = 100 * (gains / light - 1), 100 * (light - 1)
    shape = 100 * _ratio(np.abs(second - first * np.nan_to_num(gains)).sum((2, 3)), second.sum((2, 3)))
    status = np.select(
        [old.masked & new.masked, new.masked, old.masked, np.abs(gain_change) > gain_tolerance],
        [ChannelDrift.MASKED, ChannelDrift.LOST, ChannelDrift.RESTORED, ChannelDrift.DRIFTED],
    )
    shifts, sizes = _shifts(before, pair)

    warnings = (
        [f"The light has changed by {light_change:+.1f} %."] if abs(light_change) > gain_tolerance else []
    )
    for state in (ChannelDrift.DRIFTED, ChannelDrift.LOST, ChannelDrift.RESTORED):
        if named := [
            f"{pair.channels[d]}" + (f" ({gain_change[d]:+.1f} %)" if state == ChannelDrift.DRIFTED else "")
            for d in np.flatnonzero(status == state)
        ]:
            more = f" and {len(named) - 8} more" if len(named) > 8 else ""
            warnings.append(f"Channels {state.name.lower()}: {', '.join(named[:8])}{more}.")
    warnings += [
        f"The earlier calibration would misplace {name} by {shifts[f'rms_shift_{name}'].values:.2f} mm RMS."
        for name, size in zip("xyz", sizes, strict=True)
        if size > _LEEWAY[name] * shift_tolerance
    ]
    result = xr.Dataset(
        {
            "verdict": flags((), bool(warnings), Verdict, "whether the camera has drifted"),
            "light_change": variable((), light_change, "%", "change of the median channel's signal"),
            "gain_change": variable(
                "detector", gain_change, "%", "change of gain against the median channel"
            ),
            "pedestal_change": variable(
                "detector", new.pedestal - old.pedestal, "signal units", "change of pedestal"
            ),
            "status": flags("detector", status, ChannelDrift, "what became of the channel"),
            "shape_change": variable(
                ("i", "j"), shape, "%", "change of the response beyond that of the gains"
            ),
            **shifts,
            **{
                name: ("detector", before[name].values)
                for name in ("sensor_x", "sensor_y", "sensor_z")
                if name in before
            },
        },
        {"detector": pair.channels, **node_coordinates(pair.nodes)},
    ).drop_vars("z")
    settings = {"gain_tolerance": gain_tolerance, "shift_tolerance": shift_tolerance}
    return stamp(result, "drift", parameters=settings, parents=[before, after], warnings=warnings)
