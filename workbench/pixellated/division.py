"""Sharing the bands of a grown mesh among the module's rows or columns, by their counts and valleys.

A band with two lines' counts gets two lines, and a gap with none gets none. These are the paper's collisions
and over-stretch, decided for whole lines at once on the flood as the mesh straightens it.
"""

import numpy as np
from scipy import ndimage

from workbench.pixellated.canvas import Canvas, sample
from workbench.pixellated.kernels.growth import divide_profile

_BINS = 10  # samples per cell of the straightened flood
_PAD = 2  # cells added round the grown mesh, to hold the tails of the outermost peaks
_VALLEY_WEIGHT = 3.0  # gain of a cut per unit of log depth of its valley
_INNER_SPLIT = 2.0  # cost of a cut with no valley away from the edges, where peaks seldom merge
_EDGE_SHARE, _EDGE_SPREAD = 0.9, 0.22  # outermost crystals lose some scattered events, by an uncertain amount
_CLOSE = 8.0  # a division that costs this little more than the best is worth trying on the flood itself


def padded(nodes: np.ndarray, start: np.ndarray) -> np.ndarray:
    """A mesh continued outward on every side; `start` is the lattice of phase 1."""
    for axis in (0, 1):
        mean, ends = np.diff(start, axis=axis).mean(), []
        for edge, outward in ((nodes[:2], -mean), (nodes[:-3:-1], mean)):
            step = ndimage.uniform_filter1d(edge[0] - edge[-1], 5, mode="nearest") * 0.5 + 0.4 * outward
            ends.append(edge[0] + np.arange(1, _PAD + 1)[:, None] * step)
        nodes = np.concatenate([ends[0][::-1], nodes, ends[1]]).T
    return nodes


def between(nodes: np.ndarray, places: np.ndarray) -> np.ndarray:
    """The lines at fractional indices along the first axis."""
    whole = places.astype(int).clip(0, len(nodes) - 2)
    return nodes[whole] + (places - whole)[:, None] * (nodes[whole + 1] - nodes[whole])


def _line_counts(mass: np.ndarray, count: int) -> np.ndarray:
    """One line's counts at each bin of a straightened profile, following uneven illumination."""
    cells = mass[_BINS // 2 : -_BINS // 2].reshape(-1, _BINS).sum(axis=1)
    trim = _PAD - 1 + (len(cells) > 2 * _PAD + 1)  # the outermost bands are often merged
    index = np.arange(len(cells))[trim:-trim]
    if len(index) < 2:
        return np.full(len(mass), mass.sum() / count)
    level = np.log(cells[index])
    place = ((np.arange(len(mass)) + 0.5) / _BINS - 1).clip(index[0] - 2, index[-1] + 2)
    powers, all_powers = (np.vander((at - index.mean()) / len(index) * 2, 3) for at in (index, place))
    weight = 1 / ((level - np.median(level)) ** 2 + 0.25**2)
    for _ in range(3):
        # Few lines say little about curvature and slope, so both are drawn toward none.
        trend = np.linalg.solve(powers.T * weight @ powers + np.diag([15, 5, 0]), powers.T * weight @ level)
        weight = 1 / ((level - powers @ trend) ** 2 + 0.1**2)
    return np.exp(all_powers @ trend)


class Division:
    """The ways to cut a padded mesh into lines along its first axis, for about `count` lines."""

    def __init__(self, canvas: Canvas, mesh: np.ndarray, count: int) -> None:
        strips = between(mesh.T, np.arange(_PAD - 0.375, mesh.shape[1] - _PAD - 0.5, 0.25)).T
        edges = between(strips, np.arange((len(mesh) - 1) * _BINS + 1) / _BINS)
        middles = (edges[1:] + edges[:-1]) / 2
        area = np.abs((np.diff(edges, axis=0).conj() * np.gradient(middles, axis=1)).imag) + 1e-9
        mass = (
            np.maximum((sample(canvas.filtered, middles) * area).sum(axis=1), 0) + 1e-9 * canvas.image.sum()
        )
        self.counts = float(mass.sum())
        density = np.log(mass / area.sum(axis=1) + 0.05 * mass.sum() / area.sum())
        # A valley is lower than the highest ground within a cell on both of its sides.
        behind, ahead = (ndimage.maximum_filter1d(density, _BINS + 1, origin=k * _BINS // 2) for k in (1, -1))
        depth = np.minimum(behind, ahead) - density
        depth = np.r_[0, (depth[1:] + depth[:-1]) / 2, 0]
        level = _line_counts(mass, count)
        self.running = running = np.r_[0, np.cumsum(mass / level)]
        self.uneven = float(np.log(level.max() / level.min()))
        inner = np.minimum(running, running[-1] - running) > 2.5
        cut_cost = _INNER_SPLIT * inner * np.exp(-depth / 0.05) - _VALLEY_WEIGHT * np.minimum(depth, 1)

        # The halves on either side of a clear central valley are divided apart, so that the number of lines
        # on each side, which is what slips a whole map, can be weighed.
        off_centre = np.abs(running - running[-1] / 2)
        self.middle = int(
            np.argmax(depth - 0.1 * off_centre - 10 * (off_centre > 1.2)).clip(1, len(mass) - 1)
        )
        spread = np.hypot(0.1, 0.22 / np.sqrt(mesh.shape[1] - 2 * _PAD))
        model = (max(count, len(mesh)) * 2 // 3 + 3, spread, _EDGE_SPREAD, _EDGE_SHARE)
        self.halves = [
            divide_profile(sums[: end + 1].copy(), costs[: end + 1].copy(), *model)
            for sums, costs, end in (
                (running, cut_cost, self.middle),
                (running[-1] - running[::-1], cut_cost[::-1], len(mass) - self.middle),
            )
        ]
        self.costs = np.add.outer(self.halves[0][0], self.halves[1][0])

    def _costs_of(self, count: int) -> np.ndarray:
        """The cost of `count` lines, for each number of them in the first half."""
        first = np.arange(len(self.costs))
        return self.costs[first, (count - first).clip(0, len(first) - 1)] + np.where(
            count - first < len(first), 0, np.inf
        )

    def count_costs(self, most: int) -> np.ndarray:
        """The least cost of each number of lines from 0 to `most`, discounted under uneven illumination."""
        first, second = np.indices(self.costs.shape)
        costs = np.full(max(most + 1, 2 * len(self.costs)), np.inf)
        np.minimum.at(costs, (first + second).ravel(), self.costs.ravel())
        return costs[: most + 1] / np.hypot(1, 2 * self.uneven)

    def places(self, count: int) -> list[tuple[np.ndarray, float]]:
        """Fractional indices of `count` lines, at best and at a close second, with the extra cost."""
        costs, end = self._costs_of(count), len(self.running) - 1
        choices = []
        for first in np.argsort(costs)[:2]:
            if costs[first] < costs.min() + _CLOSE:
                cuts = [self._cuts(0, first), end - self._cuts(1, count - first)[-2::-1]]
                choices.append((self.running[np.concatenate(cuts)], costs[first] - costs.min()))
        return [
            (np.interp((bounds[1:] + bounds[:-1]) / 2, self.running, np.arange(end + 1) / _BINS), cost)
            for bounds, cost in choices or [(np.linspace(0, self.running[-1], count + 1), 0.0)]
        ]

    def _cuts(self, half: int, count: int) -> np.ndarray:
        came = self.halves[half][1]
        cuts = [len(came) - 1]
        for cells in range(count, 0, -1):
            cuts.append(came[cuts[-1], cells])
        return np.array(cuts[::-1])
