"""A forward model laid out for the continuous search, and that search on bare arrays."""

from collections.abc import Sequence

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import map_threads, slices
from workbench.events.conditioning import Conditioning
from workbench.monolithic.grid import (
    DEPTH_NODES,
    along,
    even_nodes,
    interpolate,
    node_spacing,
    sensor_pitch,
)
from workbench.monolithic.kernels import search as kernels
from workbench.monolithic.kernels.information import fisher_information
from workbench.monolithic.kernels.lanes import LANES
from workbench.monolithic.kernels.search import BLOCK, STRIP, Tables

#: Events located at a time. Enough that those near each other reuse the tables while they are in cache.
CHUNK = 32768
#: The first candidates lie in the middle of each cell, at these shares of the thickness.
FIRST_DEPTHS = (0.25, 0.7)
#: The second are 5 x 5 round the middle, in layers of (share of the thickness, reach in cells). Deep
#: events are sharp: their maximum is narrow, but the first candidates rarely miss their cell.
SECOND_LAYERS = ((0.1, 0.7), (0.35, 0.7), (0.55, 0.7), (0.75, 0.6), (0.92, 0.5))
#: No channel expects less than this part of an even share, so that one stray count cannot veto a node.
LEAST_SHARE = 1e-3
_CELLS = 8  # whose tables a thread builds at a time


def _search_nodes(nodes: list[np.ndarray], channels: int) -> list[np.ndarray]:
    """The model's own nodes where they are even and neither too coarse nor needlessly fine."""
    lateral = node_spacing(nodes, channels)
    chosen = []
    for axis, wanted in zip(nodes, (lateral, lateral, np.ptp(nodes[2]) / (DEPTH_NODES - 1)), strict=True):
        steps = np.diff(axis)
        usable = len(axis) > 2 and np.allclose(steps, steps[0], rtol=1e-4) and 0.4 < steps[0] / wanted < 1.4
        chosen.append(axis if usable else even_nodes(axis[0], axis[-1], wanted))
    return chosen


def _spline_matrix(count: int) -> np.ndarray:
    """From values at nodes to quadratic B-spline coefficients, one more at each end; exact for parabolas."""
    rows = np.eye(count)
    if count == 1:
        return rows[[0, 0, 0]]
    for _ in range(2):
        rows = np.vstack([3 * (rows[0] - rows[1]) + rows[2], rows, 3 * (rows[-1] - rows[-2]) + rows[-3]])
    return 1.25 * rows[1:-1] - 0.125 * (rows[:-2] + rows[2:])


def _aligned(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start on a cache line; a vector that straddles two costs two loads."""
    block = np.zeros(int(np.prod(shape)) + LANES, np.float32)
    start = -block.ctypes.data // 4 % LANES
    return block[start : start + int(np.prod(shape))].reshape(shape)


def _lattice(*axes: np.ndarray) -> np.ndarray:
    return np.stack(np.meshgrid(*axes, indexing="ij"), -1).reshape(-1, len(axes))


def _candidates(shape: tuple[int, ...], cell_size: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """First candidates, their cells, and each cell's second candidates, as node indices."""
    last = np.array(shape) - 1
    counts = np.maximum(np.round(last[:2] / cell_size), 1).astype(int)
    size = last[:2] / counts
    centres = (_lattice(*map(np.arange, counts)) + 0.5) * size
    first = np.vstack([np.column_stack([centres, np.full(len(centres), f * last[2])]) for f in FIRST_DEPTHS])
    cell = np.tile(np.arange(len(centres)), len(FIRST_DEPTHS))
    layers = [
        np.column_stack([_lattice(*2 * [np.linspace(-reach, reach, 5)]) * size, np.full(25, depth * last[2])])
        for depth, reach in SECOND_LAYERS
    ]
    second = np.pad(centres, ((0, 0), (0, 1)))[:, None] + np.resize(np.vstack(layers), (BLOCK, 3))
    whole = np.arange(-(-len(first) // STRIP) * STRIP) % len(first)
    first, second = (np.clip(np.round(points), 0, last).astype(int) for points in (first[whole], second))
    return first.reshape(-1, STRIP, 3), cell[whole], second


def _joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    """The parts as one `_aligned` array."""
    return np.concatenate(parts, out=_aligned((sum(map(len, parts)), *parts[0].shape[1:])))


def _score_table(terms: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    return np.concatenate([terms.transpose(0, 2, 1), log_prior[:, None]], axis=1)


def _main_patterns(log_shares: np.ndarray, typical: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, (channel, `LANES`) patterns that nearly span its candidates, and their dual basis.

    Channels weigh by their `typical` share, as their counts do. The patterns come from subspace iteration.
    """
    weight = np.sqrt(typical)[:, :, None]
    weighted = log_shares.transpose(0, 2, 1) * weight
    basis = weighted[:, :, :: BLOCK // LANES]
    for _ in range(2):
        basis = np.linalg.qr(weighted @ (weighted.transpose(0, 2, 1) @ np.linalg.qr(basis)[0]))[0]
    return basis / weight, basis * weight


def _scoring_steps(
    spline: np.ndarray, information: np.ndarray, points: np.ndarray, live: np.ndarray
) -> np.ndarray:
    """At each node of `points`, the inverse Fisher information times the gradient of the log shares."""

    def at(offset: np.ndarray) -> np.ndarray:
        return spline[*np.moveaxis(points + 1 + offset, -1, 0)]

    gradient = np.stack([at(unit) - at(-unit) for unit in np.eye(3, dtype=int)], -2) * (live / np.float32(2))
    fisher = information[*np.moveaxis(points, -1, 0)][..., [[0, 3, 4], [3, 1, 5], [4, 5, 2]]].astype(float)
    # A little damping keeps the step short along a direction that holds no information.
    fisher += np.eye(3) * (0.003 * np.trace(fisher, axis1=-2, axis2=-1)[..., None, None] + 1e-12)
    return np.linalg.inv(fisher).astype(np.float32) @ gradient


class Search:
    """Locates events on one response, given as (i, j, k, detector) with its nodes in mm."""

    def __init__(
        self,
        response: np.ndarray,
        nodes: list[np.ndarray],
        conditioning: Conditioning,
        attenuation: float,
        energy: float,
    ) -> None:
        channels = response.shape[-1]
        self.nodes = _search_nodes(nodes, channels)
        self.steps = np.array([axis[1] - axis[0] if len(axis) > 1 else 0.0 for axis in self.nodes])
        self.width = -(-channels // LANES) * LANES
        log_shares, light, self.floor = light_shares(
            interpolate(response, nodes, self.nodes), conditioning, energy
        )
        if self.width > channels:
            log_shares = np.pad(log_shares, [(0, 0)] * 3 + [(0, self.width - channels)])
        shape = light.shape
        spline = _aligned((*(n + 2 for n in shape), self.width))
        coefficients = log_shares
        for axis, count in enumerate(shape):
            coefficients = along(_spline_matrix(count), coefficients, axis)
        spline[:] = coefficients
        slope = -attenuation * self.steps[2]

        pitch = sensor_pitch(nodes, max(channels, BLOCK // len(FIRST_DEPTHS)))
        first, cell, second = _candidates(shape, pitch / np.where(self.steps[:2] > 0, self.steps[:2], 1))
        scale = conditioning.counts_per_unit
        per_channel = _aligned((6, self.width))
        per_channel[2], per_channel[3] = -np.inf, np.inf
        per_channel[:, :channels] = (
            np.where(scale > 0, conditioning.pedestal, 0),
            scale,
            np.where(scale > 0, conditioning.threshold, -np.inf),
            np.where(scale > 0, conditioning.saturation, np.inf),
            conditioning.hidden_counts,
            self.floor,
        )
        information = _aligned((*shape, LANES))
        for axis in np.flatnonzero(self.steps).tolist():
            information[..., 7 + axis] = np.gradient(light, axis=axis)
        information[..., 6] = light
        fisher_information(spline, per_channel[1], information)
        freedom = np.count_nonzero(scale) - 1.0 - np.count_nonzero(self.steps)

        def cell_tables(cells: slice) -> tuple[np.ndarray, ...]:
            points = second[cells]
            shares = log_shares[*points.transpose(2, 0, 1)]
            shares -= shares.mean(axis=1, keepdims=True)
            patterns, dual = _main_patterns(shares, np.exp(log_shares[*points.mean(axis=1).astype(int).T]))
            scores = _score_table(shares @ dual, slope * points[..., 2])
            return patterns, scores, _scoring_steps(spline, information, points, per_channel[1] > 0)

        parts = map_threads(cell_tables, slices(len(second), _CELLS))
        patterns, scores, steps = map(_joined, zip(*parts, strict=True))
        self.tables = Tables(
            spline,
            information,
            _joined([_score_table(log_shares[*first.transpose(2, 0, 1)], slope * first[..., 2])]),
            patterns,
            scores,
            cell,
            second.astype(np.float32),
            steps,
            per_channel,
            float(slope),
            float(freedom),
        )

    def __call__(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Locate (event, detector) signals.

        Gives the rows named in `kernels.search`, in mm and keV, and the counts that were fitted: with
        censored channels filled in and `floor` of their sum added.
        """
        signals, by_event = _aligned((len(raw), self.width)), _aligned((len(raw), LANES))
        signals[:, : raw.shape[1]] = raw
        scratch, cells = _aligned(kernels.scratch_for(self.width).shape), np.empty(len(raw), np.int16)
        scratch[:] = kernels.scratch_for(self.width)
        kernels.find_cells(signals, self.tables, scratch, cells, by_event)
        order, dark = np.argsort(cells, kind="stable"), np.count_nonzero(cells < 0)
        kernels.find_starts(signals, self.tables, scratch, cells, order[dark:], by_event)
        kernels.search(signals, self.tables, scratch, order[dark:], by_event)
        by_event[order[:dark], : kernels.LIGHT] = np.nan
        found = np.ascontiguousarray(by_event[:, : kernels.CLIPPED + 1].T)
        np.sqrt(
            found[kernels.SIGMA_X : kernels.SIGMA_Z + 1], out=found[kernels.SIGMA_X : kernels.SIGMA_Z + 1]
        )
        steps = np.where(self.steps > 0, self.steps, [0, 0, np.nan]).astype(np.float32)[:, None]
        found[kernels.SIGMA_X : kernels.SIGMA_Z + 1] *= steps
        found[: kernels.Z + 1] *= steps
        found[: kernels.Z + 1] += np.array([axis[:1] for axis in self.nodes], np.float32)
        return found, signals[:, : raw.shape[1]]

    def find(self, raw: np.ndarray) -> np.ndarray:
        """The rows alone."""
        return self(raw)[0]


def light_shares(
    response: np.ndarray, conditioning: Conditioning, energy: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The terms of Eq. 7: log shares of the light (0 where masked), counts per keV, and the noise floor.

    The floor is each channel's electronic noise variance per count of an event at the calibration energy.
    """
    scale = conditioning.counts_per_unit
    live = scale > 0
    shares = np.multiply(response, scale, dtype=np.float32)
    shares[..., np.flatnonzero(~live)] = 0
    light = shares.sum(axis=-1)
    if not (np.all(np.isfinite(light)) and np.all(light > 0)):
        raise WorkbenchError("The model's response must be finite, with some light at every node.")
    floor = conditioning.noise_counts / np.float32(np.median(light) * energy)
    shares *= (1 / (light * (1 + floor.sum())))[..., None]
    shares += floor / (1 + floor.sum())
    np.log(np.maximum(shares, LEAST_SHARE / live.sum(), out=shares), out=shares)
    shares[..., np.flatnonzero(~live)] = 0
    return shares, light * (1 + floor.sum()), floor
