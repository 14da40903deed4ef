"""The axis of a slanted beam, found from its located events alone."""

import math
from typing import NamedTuple

import numpy as np

from workbench.analysis.groups import bin_index
from workbench.analysis.profiles import robust_sigma
from workbench.core.errors import WorkbenchError

#: Degrees from the normal. Nearer than this, the width across a beam says next to nothing of depth.
LEAST_ANGLE = 5.0

#: So many events fix the axis to a hundredth of a degree; more only cost time.
_ENOUGH = 100_000
_ROUNDS = 8

#: Less background than this share widens a slab by under 2 %. It is looked for in so many cells an axis.
_LEAST_BACKGROUND, _CELLS = 0.15, 14

#: In apparent thicknesses. Nearer events would not move the slabs by much.
_WELL_BEYOND = 1.2


class Line(NamedTuple):
    """An axis through (x, y, z), leaning `angle` from the normal toward `azimuth` from +x, in radians."""

    x: float
    y: float
    z: float
    angle: float
    azimuth: float

    def frame(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`points(3, event)` along the axis from the entrance face, across it in its plane, and sideways."""
        x, y, z = points[0] - self.x, points[1] - self.y, points[2] - self.z
        forward = x * math.cos(self.azimuth) + y * math.sin(self.azimuth)
        sideways = y * math.cos(self.azimuth) - x * math.sin(self.azimuth)
        sine, cosine = math.sin(self.angle), math.cos(self.angle)
        return forward * sine + z * cosine + self.z / cosine, forward * cosine - z * sine, sideways

    @property
    def entry(self) -> tuple[float, float]:
        """Where the axis meets the entrance face."""
        run = self.z * math.tan(self.angle)
        return self.x - run * math.cos(self.azimuth), self.y - run * math.sin(self.azimuth)

    def face_margin(self, sigma: float, thickness: float) -> float:
        """The depth within which a cut across a beam of this `sigma` runs into a face and is clipped."""
        return min(2 * sigma * math.sin(self.angle), thickness / 8)


def without_background(points: np.ndarray) -> np.ndarray:
    """The `points(3, event)` near the beam, if an even background such as Lu-176's fills the crystal."""
    from scipy.ndimage import binary_dilation

    side = int(np.clip(np.cbrt(points.shape[1] / 15), 4, _CELLS))
    lows, highs = np.quantile(points[:, :: max(points.shape[1] // _ENOUGH, 1)], [0.01, 0.99], axis=1)
    cell = np.zeros(points.shape[1], np.intp)
    for axis, low, high in zip(points, lows, highs, strict=True):
        cell = cell * side + bin_index(axis, np.linspace(low, high, side + 1))
    counts = np.bincount(cell, minlength=side**3).reshape(side, side, side)
    level = np.median(counts)
    beam = counts > 3 * level + 5 * math.sqrt(level)
    near = binary_dilation(beam, np.ones((3, 3, 3)))
    # A beam and its tails fill their own bounds too, but those are narrower than a crystal, and not evenly.
    wide = min(highs[:2] - lows[:2]) > 1.2 * (highs[2] - lows[2])
    if not (
        wide and beam.any() and near.mean() < 0.6 and level * counts.size > _LEAST_BACKGROUND * len(cell)
    ):
        return points
    low, high = np.quantile(counts[~near], [0.1, 0.9])
    even = high - low < level + 2.6 * math.sqrt(level)  # the second term is counting noise
    return points[:, near.ravel()[cell]] if even and counts[beam].sum() > 0.1 * len(cell) else points


def _rough_line(points: np.ndarray) -> Line:
    """The line through the medians of the shallowest and the deepest third of the events."""
    thirds = np.array_split(points[:, np.argsort(points[2])], 3, axis=1)
    dx, dy, dz = np.median(thirds[2], axis=1) - np.median(thirds[0], axis=1)
    if dz <= 0:
        raise WorkbenchError(
            f"Most of these events lie at one depth, {np.median(points[2]):g} mm, so they have no depth "
            "resolution. Locate them with a 3-D model."
        )
    x, y, z = np.median(points, axis=1)
    line = Line(x, y, z, math.atan2(math.hypot(dx, dy), dz), math.atan2(dy, dx))
    # The error of the difference of two medians, each of a third of the events.
    _, across, sideways = line.frame(points)
    scatter = max(robust_sigma(across) / math.cos(line.angle), robust_sigma(sideways))
    error = 1.25 * scatter * math.sqrt(6 / points.shape[1])
    if math.degrees(line.angle) < LEAST_ANGLE or math.hypot(dx, dy) < 5 * error:
        raise WorkbenchError(
            f"These events do not form a slanted beam: over {dz:.1f} mm of depth they move sideways by "
            f"{math.hypot(dx, dy):.2f} ± {error:.2f} mm. A perpendicular beam or a flood cannot show depth "
            f"resolution; tilt one pencil beam by {LEAST_ANGLE:g}° or more, at best 45°."
        )
    return line


def fit_line(points: np.ndarray, thickness: float) -> Line:
    """The axis of the beam's core, by orthogonal regression, which noise in depth does not flatten."""
    if points.shape[1] > _ENOUGH:
        points = points[:, np.random.default_rng(0).integers(points.shape[1], size=_ENOUGH)]
    line = _rough_line(points)
    for _ in range(_ROUNDS):
        along, across, sideways = line.frame(points)
        sigmas = [max(robust_sigma(offset), 1e-6) for offset in (across, sideways)]
        depth, margin = along * math.cos(line.angle), line.face_margin(sigmas[0], thickness)
        # Tukey's weights, which reach zero at five standard deviations.
        distance = ((across / sigmas[0]) ** 2 + (sideways / sigmas[1]) ** 2) / 25
        weights = np.maximum(1 - distance, 0) ** 2 * ((depth > margin) & (depth < thickness - margin))
        if np.count_nonzero(weights) < 4:
            break
        axis = np.linalg.eigh(np.cov(points, aweights=weights))[1][:, -1]
        dx, dy, dz = axis * np.copysign(1, axis[2])
        x, y, z = np.average(points, axis=1, weights=weights)
        line = Line(x, y, z, math.atan2(math.hypot(dx, dy), dz), math.atan2(dy, dx))
    return line


def blur_shear(along: np.ndarray, across: np.ndarray, sideways: np.ndarray, angle: float) -> float:
    """How far an event's error moves it along the beam, for each mm that it moves it across.

    A blur that is longest in depth does both at once, so the ends of a beam are not square, and a slab cut
    square there loses one flank of its profile. The covariance shows it, but so would a wrong angle: only
    as much counts as the excess of the width across over the sideways one can explain.
    """
    sample = slice(None, None, max(len(along) // _ENOUGH, 1))
    along, across, sideways = along[sample], across[sample], sideways[sample]
    sigma = max(robust_sigma(across), 1e-6)
    core = np.abs(across) < 4 * sigma
    if core.sum() < len(core) / 2:
        return 0.0
    covariance = np.cov(along[core], across[core])
    steepest = max(1 - (robust_sigma(sideways) / sigma) ** 2, 0) / math.tan(angle)
    return float(np.clip(covariance[0, 1] / max(covariance[1, 1], 1e-12), -steepest, 0))


def off_grid(points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """`points(3, event)` spread over their cells if a search on a grid placed them, and else as they are."""
    sample = points[:, :: max(points.shape[1] // _ENOUGH, 1)]
    levels = [np.unique(axis) for axis in sample]
    steps = [np.median(np.diff(axis)) if 1 < len(axis) < sample.shape[1] / 10 else 0 for axis in levels]
    return points + np.array(steps)[:, None] * (rng.random(points.shape) - 0.5) if any(steps) else points


def thickness_reached(depths: np.ndarray, across: np.ndarray, sideways: np.ndarray, apparent: float) -> float:
    """The `apparent` thickness, or more if a thin run of events carries the beam on well beyond it."""
    beyond = depths > _WELL_BEYOND * apparent
    if beyond.sum() < 3:
        return apparent
    # Strays and the tails of the blur are broader than the beam.
    sigma = max(robust_sigma(across), robust_sigma(sideways))
    beyond &= depths > apparent + 4 * sigma
    on_axis = beyond & (np.hypot(across, sideways) < 3.5 * sigma)
    return float(depths[on_axis].max()) if on_axis.sum() > max(2, 0.8 * beyond.sum()) else apparent


def apparent_thickness(depths: np.ndarray) -> float:
    """Where the depths would end without blur or strays: their last quantiles, extrapolated."""
    before, last = np.quantile(depths, [0.9, 0.97])
    return float(min(last + (last - before) * 3 / 7, depths.max()))
