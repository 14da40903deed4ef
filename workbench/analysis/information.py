"""How sharply a response fixes the place of an event: Fisher information and the Cramér-Rao bound."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.analysis.groups import centres
from workbench.analysis.located import fact
from workbench.core.errors import WorkbenchError
from workbench.core.labels import variable
from workbench.core.provenance import stamp
from workbench.events.conditioning import Conditioning
from workbench.monolithic.grid import AXES, along, response_grid, sensor_pitch

#: In photoelectrons. It keeps a channel that expects no light from weighing infinitely.
_LEAST_VARIANCE = 1e-3

#: Added to the information in 1/mm^2, so that a flat direction gets a huge bound and not a singular matrix.
_RIDGE = 1e-9

#: Methods that fit each beam alone. The noise between their nodes would pass for information.
_UNSMOOTHED = ("paper", "embedding")

#: Standard deviations of the window that smooths them: in sensor pitches along x and y, and in thicknesses
#: along z. Wider ones would also flatten the peak over each sensor.
_WINDOW_ACROSS, _WINDOW_DEEP = 0.25, 0.15


class Fisher(NamedTuple):
    """A response linearised at its nodes, in each axis that has more than one and then in ln(energy)."""

    axes: list[int]
    slopes: list[np.ndarray]  #: each (i, j, k, detector), over the standard deviation
    deviation: np.ndarray
    covariance: np.ndarray  #: (i, j, k, parameter, parameter)

    @classmethod
    def of(cls, counts: np.ndarray, nodes: list[np.ndarray], noise: np.ndarray) -> "Fisher":
        """From expected photoelectrons (i, j, k, detector) and each channel's electronic variance."""
        if not np.isfinite(counts).all():
            raise WorkbenchError("The model's response must be finite in every channel that is not masked.")
        axes = [axis for axis in range(3) if len(nodes[axis]) > 1]
        deviation = np.sqrt(np.maximum(counts + noise, _LEAST_VARIANCE))
        gradients = [
            np.gradient(counts, nodes[a], axis=a, edge_order=2 if len(nodes[a]) > 2 else 1) for a in axes
        ]
        slopes = [gradient / deviation for gradient in (*gradients, counts)]
        information = np.empty((*counts.shape[:3], len(slopes), len(slopes)))
        for a, b in zip(*np.triu_indices(len(slopes)), strict=True):
            information[..., a, b] = information[..., b, a] = np.vecdot(slopes[a], slopes[b])
        return cls(axes, slopes, deviation, np.linalg.inv(information + _RIDGE * np.eye(len(slopes))))

    def shift(self, change: np.ndarray) -> np.ndarray:
        """How far events move, as (i, j, k, parameter), when signals `change` and the model does not."""
        score = np.stack([np.vecdot(slope, change / self.deviation) for slope in self.slopes], axis=-1)
        return (self.covariance @ score[..., None])[..., 0]


def in_photoelectrons(response: np.ndarray, conditioning: Conditioning) -> np.ndarray:
    """Pedestal-subtracted signals (..., detector) as photoelectrons; 0 in masked channels."""
    return np.where(conditioning.masked, 0, response.astype(float, order="C")) * conditioning.counts_per_unit


def cell_widths(nodes: np.ndarray) -> np.ndarray:
    """The spacing at each node, so that crowded nodes do not count more than sparse ones."""
    return np.gradient(nodes) if len(nodes) > 1 else np.ones(1)


def face_weights(nodes: list[np.ndarray]) -> np.ndarray:
    """The share of the face that each node (i, j) stands for."""
    areas = np.outer(cell_widths(nodes[0]), cell_widths(nodes[1]))
    return areas / areas.sum()


def weighted_median(values: np.ndarray, weights: np.ndarray) -> float:
    """The value that has half of the weight on either side."""
    return float(np.quantile(values, 0.5, weights=weights, method="inverted_cdf"))


def _smoothed(counts: np.ndarray, nodes: list[np.ndarray]) -> np.ndarray:
    """Counts (i, j, k, detector) by local quadratic regression of their roots, along each axis in turn."""
    across = _WINDOW_ACROSS * sensor_pitch(nodes, counts.shape[-1])
    roots = np.sqrt(np.maximum(counts, 0))
    for axis, window in enumerate((across, across, _WINDOW_DEEP * np.ptp(nodes[2]))):
        if len(nodes[axis]) > 3:
            offsets = (nodes[axis] - nodes[axis][:, None]) / window
            weights = np.exp(-(offsets**2) / 4)
            design = weights[..., None] * offsets[..., None] ** np.arange(3)
            roots = along(np.linalg.pinv(design)[:, 0] * weights, roots, axis)
    return roots**2


def depth_weights(model: xr.Dataset, depths: np.ndarray) -> np.ndarray:
    """The share of perpendicular photons that first interacts nearest to each of a model's `depths`."""
    edges = np.concatenate([[min(0, depths[0])], centres(depths), [model.attrs.get("thickness", depths[-1])]])
    weights = np.exp(-model.attrs.get("attenuation", 0) * depths) * np.maximum(np.diff(edges), 1e-9)
    return weights / weights.sum() if len(depths) > 1 else np.ones(1)


def node_coordinates(nodes: list[np.ndarray]) -> dict[str, tuple[str, np.ndarray]]:
    """`x(i)`, `y(j)` and `z(k)`."""
    return {name: (dim, values) for (dim, name), values in zip(AXES.items(), nodes, strict=True)}


def cramer_rao_bound(model: xr.Dataset, energy: float | None = None) -> xr.Dataset:
    """The least standard deviation of x, y and z that an unbiased estimator can have, at each node.

    It holds for events absorbed at one site, with Poisson and electronic noise and an unknown energy. If
    measured FWHMs are near 2.355 times the bound, the detector is the limit and not the calibration.

    Parameters
    ----------
    model
        A forward model. Without `photoelectron(detector)`, its signals are taken to be photoelectrons.
    energy
        In keV. By default that of the calibration.

    Returns
    -------
    `sigma_x`, `sigma_y`, `sigma_z` along (i, j, k) in mm, NaN where the bound exceeds the crystal; their
    medians over the face, `sigma_x_by_depth(k)` and so on; and their medians over the places at which
    photons interact, `typical_sigma_x` and so on.
    """
    response, nodes = response_grid(model)
    energy, conditioning = fact(model, "energy", energy, "keV"), Conditioning.of(model)
    counts, unsmoothed = (
        energy * in_photoelectrons(response, conditioning),
        model.attrs.get("method") in _UNSMOOTHED,
    )
    fisher = Fisher.of(_smoothed(counts, nodes) if unsmoothed else counts, nodes, conditioning.noise_counts)
    face = face_weights(nodes)
    volume = face[..., None] * depth_weights(model, nodes[2])
    variables, warnings = {}, []
    for axis, name in enumerate("xyz"):
        sigma = np.full(response.shape[:3], np.inf)
        if axis in fisher.axes:
            sigma = np.sqrt(np.abs(fisher.covariance[..., fisher.axes.index(axis), fisher.axes.index(axis)]))
        by_depth = np.array([weighted_median(layer, face) for layer in np.moveaxis(sigma, 2, 0)])
        # A mean would be ruled by the layers next to a mirror, where the bound has no limit.
        typical, extent = weighted_median(sigma, volume), np.ptp(nodes[axis])
        if not typical < extent:
            typical = np.nan
            warnings.append(f"The model carries no information on {name}, so it has no bound.")
        meaning = f"least standard deviation of {name}"
        sigma, by_depth = (
            np.where(values < extent, values, np.nan).astype(np.float32) for values in (sigma, by_depth)
        )
        variables[f"sigma_{name}"] = variable(tuple(AXES), sigma, "mm", meaning)
        variables[f"sigma_{name}_by_depth"] = variable(
            "k", by_depth, "mm", f"{meaning}, median over the face"
        )
        variables[f"typical_sigma_{name}"] = variable(
            (), typical, "mm", f"{meaning}, median over the interactions"
        )
    if "photoelectron" not in model.variables:
        warnings.append(
            "The model has no photoelectron scale, so its signals were taken to be photoelectrons."
        )
    if unsmoothed:
        warnings.append(
            "This model was fitted beam by beam, so the bound is that of a smoothed copy. "
            'A model of method "joint" gives a surer one.'
        )
    result = xr.Dataset(variables, node_coordinates(nodes))
    return stamp(
        result, "cramer_rao_bound", parameters={"energy": energy}, parents=[model], warnings=warnings
    )
