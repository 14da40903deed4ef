"""Which end of each beam's embedding is the entrance face, decided for the whole crystal at once.

The paper decides beam by beam from the density at the two ends, which is wrong at about one beam in five.
Here the beams are first made to agree with each other. One bit is then left, and all events vote on it:
Beer-Lambert puts the median event nearer to the entrance, and the height of the light's peak, which falls
with the square of the distance from the sensors, measures where that event is.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.core.errors import require_choice
from workbench.events.dataset import per_channel
from workbench.monolithic.crystal import Crystal
from workbench.monolithic.depth import depth_quantile, light_shapes

SENSOR_FACES = ("back", "entrance", "both")
#: The median event's place between the far face (0) and the sensors (1) above which they are taken to be
#: on the entrance face. It lies under 1/2 because a reflecting far face hides distance.
_ENTRANCE_ABOVE = 0.40
_TWO_FACES_ABOVE = 1.08  # how much broader the light must be midway than at both ends
_DOUBT = 0.025
_TOO_EVEN = 0.42  # a median depth beyond this share of the thickness cannot tell the faces apart
_NEIGHBOURS = 8


class Orientation(NamedTuple):
    """`flip` marks the beams whose coordinate falls with depth."""

    flip: np.ndarray
    sensors: str
    warnings: list[str]


class Readout(NamedTuple):
    """The faces that carry sensors and each sensor's depth in mm, as far as they are known."""

    sensors: str | None
    sensor_z: np.ndarray | None
    median_depth: float  #: of the first interactions, as a share of the thickness

    @classmethod
    def given(cls, events: xr.Dataset, sensors: str | None, crystal: Crystal) -> "Readout":
        """From the user's word, or else from the events' `sensor_z`."""
        depths = per_channel(events, "sensor_z", np.nan)
        median = float(depth_quantile(0.5, crystal.thickness, crystal.attenuation)) / crystal.thickness
        if sensors is not None:
            require_choice("sensors", sensors, SENSOR_FACES)
        if not np.isfinite(depths).all():
            return cls(sensors, None, median)
        behind = depths > crystal.thickness / 2
        return cls(
            sensors or ("back" if behind.all() else "both" if behind.any() else "entrance"), depths, median
        )


def _distance(slices: np.ndarray) -> np.ndarray:
    """A number that grows about linearly with the distance from the nearest sensors."""
    shares = slices / np.maximum(slices.sum(axis=-1, keepdims=True), 1e-30)
    return (shares.max(axis=-1) - np.median(shares, axis=-1) + 1e-6) ** -0.5


def _agreeing_signs(change: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Signs that make neighbouring beams' (beam, feature) changes point the same way."""
    from scipy.sparse import csgraph, csr_array
    from scipy.spatial import KDTree

    count = len(change)
    near = KDTree(positions).query(positions, range(1, min(_NEIGHBOURS + 1, count) + 1))[1]
    unit = change / (np.linalg.norm(change, axis=1, keepdims=True) + 1e-30)
    agreement = np.einsum("bf,bnf->bn", unit, unit[near])
    # The tree of the surest links carries the sign across; its root is extra, and joins any islands.
    starts = np.arange(count + 1) * near.shape[1]
    cost = csr_array((2 - abs(agreement).ravel(), near.flatten(), starts), (count, count)).tolil()
    cost[0, np.setdiff1d(np.arange(count), near[0])] = 3
    order, parent = csgraph.breadth_first_order(csgraph.minimum_spanning_tree(cost), 0, directed=False)
    signs = np.ones(count)
    for beam in order[1:]:
        signs[beam] = signs[parent[beam]] * np.copysign(1, unit[beam] @ unit[parent[beam]])
    for _ in range(3):
        signs = np.copysign(1, (agreement * signs[near]).sum(axis=1) - 0.9 * signs)
    return signs


def _median_place(profile: np.ndarray) -> float:
    """Where the middle slices lie between the first (0) and the last (1)."""
    middle = profile[len(profile) // 2 - 2 : len(profile) // 2 + 2].mean()
    return float((middle - profile[0]) / (profile[-1] - profile[0] + 1e-30))


def _two_faces(
    slices: np.ndarray, change: np.ndarray, positions: np.ndarray, depths: np.ndarray | None
) -> Orientation:
    flip = _agreeing_signs(change, positions) < 0
    aligned = np.where(flip[:, None, None], slices[:, ::-1], slices)
    if depths is not None and np.ptp(depths) > 0:
        mean_depth = (aligned @ depths / aligned.sum(axis=-1)).mean(axis=0)
        return Orientation(flip ^ (mean_depth[-1] < mean_depth[0]), "both", [])
    # The mid-plane, where the light is broadest, has more events before it than behind it.
    broad = np.median(_distance(aligned), axis=0)
    place = np.average(np.linspace(0, 1, len(broad)), weights=(broad - broad.min()) ** 4 + 1e-30)
    doubt = "The data barely show which array is on the entrance face. State each sensor's `sensor_z`."
    return Orientation(flip ^ (place < 0.5), "both", [doubt] if abs(place - 0.5) < _DOUBT else [])


def _one_face(slices: np.ndarray, change: np.ndarray, positions: np.ndarray, readout: Readout) -> Orientation:
    # Near the sensors the light gathers in the brightest of them.
    flip = change @ (np.copysign(1, change[:, -1]) @ change) < 0
    sensors, warnings = readout.sensors, []
    if sensors is None:
        aligned = np.where(flip[:, None, None], slices[:, ::-1], slices)
        from_centre = np.linalg.norm(positions - positions.mean(axis=0), axis=1)
        central = from_centre <= np.quantile(from_centre, 0.25)
        by_height = _median_place(np.mean(_distance(aligned[central]) ** -2, axis=0) ** -0.5)
        by_power = _median_place(np.log(aligned.var(axis=-1).mean(axis=0) + 1e-30))
        # Where absorption is weak the two faces look alike, and the usual one gets the benefit of the doubt.
        limit = max(_ENTRANCE_ABOVE, readout.median_depth + _DOUBT)
        place = (by_height + by_power) / 2
        sensors = "entrance" if place > limit else "back"
        if place > _ENTRANCE_ABOVE - 1.2 * _DOUBT or readout.median_depth > _TOO_EVEN:
            sure = "show" if place > limit + _DOUBT else "only hint"
            warnings.append(
                f"The data {sure} that the sensors are on the {sensors} face. If they are not, depth is "
                "upside down: state the face with the option `sensors`."
            )
    return Orientation(flip ^ (sensors == "entrance"), sensors, warnings)


def orient(slices: np.ndarray, positions: np.ndarray, readout: Readout) -> Orientation:
    """Orient beams from their (beam, slice, detector) mean counts; those that hold NaN are not flipped."""
    known = np.isfinite(slices).all(axis=(1, 2))
    slices, positions = slices[known], positions[known]
    shapes = light_shapes(slices.reshape(-1, slices.shape[-1])).reshape(slices.shape)
    first, last = shapes[:, :3].mean(axis=1), shapes[:, -3:].mean(axis=1)
    distance = _distance(slices)
    broadest_midway = (
        np.median(distance[:, 3:-3].max(axis=1) / distance[:, [0, -1]].max(axis=1)) > _TWO_FACES_ABOVE
    )
    if readout.sensors == "both" or (readout.sensors is None and broadest_midway):
        found = _two_faces(slices, last - first, positions, readout.sensor_z)
    else:
        # Sorting the channels makes every beam's change comparable, wherever it lies.
        found = _one_face(slices, np.sort(last) - np.sort(first), positions, readout)
    flip = np.zeros(len(known), bool)
    flip[known] = found.flip
    return found._replace(flip=flip)
