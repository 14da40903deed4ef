"""A forward model laid out for the continuous search, and that search on bare arrays."""

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.events.conditioning import Conditioning
from workbench.monolithic.grid import (
    DEPTH_NODES,
    NODES_PER_PITCH,
    along,
    even_nodes,
    interpolate,
    sensor_pitch,
)
from workbench.monolithic.kernels import search as kernels
from workbench.monolithic.kernels.lanes import LANES
from workbench.monolithic.kernels.search import BLOCK, Tables

#: Events located at a time. Enough that those near each other reuse the tables while they are in cache.
CHUNK = 16384
#: No channel expects less than this part of an even share, so that one stray count cannot veto a node.
LEAST_SHARE = 1e-3


def _search_nodes(nodes: list[np.ndarray], channels: int) -> list[np.ndarray]:
    """The model's own nodes where they are even and neither too coarse nor needlessly fine."""
    lateral = sensor_pitch(nodes, channels) / NODES_PER_PITCH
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
        np.column_stack(
            [_lattice(*2 * [np.linspace(-reach, reach, n)]) * size, np.full(n * n, depth * last[2])]
        )
        for depth, n, reach in SECOND_LAYERS
    ]
    second = np.pad(centres, ((0, 0), (0, 1)))[:, None] + np.resize(np.vstack(layers), (BLOCK, 3))
    whole = np.arange(-(-len(first) // BLOCK) * BLOCK) % len(first)
    first, second = (np.clip(np.round(points), 0, last).astype(int) for points in (first[whole], second))
    return first.reshape(-1, BLOCK, 3), cell[whole], second


FIRST_DEPTHS = (0.25, 0.7)
SECOND_LAYERS = [(0.1, 5, 0.7), (0.35, 5, 0.7), (0.55, 5, 0.7), (0.75, 5, 0.6), (0.92, 5, 0.5)]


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
        log_shares = np.pad(log_shares, [(0, 0)] * 3 + [(0, self.width - channels)])
        shape = light.shape
        spline = _aligned((*(n + 2 for n in shape), self.width))
        coefficients = log_shares
        for axis, count in enumerate(shape):
            coefficients = along(_spline_matrix(count), coefficients, axis)
        spline[:] = coefficients
        slope = -attenuation * self.steps[2]

        def table(points: np.ndarray) -> np.ndarray:
            rows = _aligned((len(points), self.width + 1, BLOCK))
            rows[:, :-1] = log_shares[*points.transpose(2, 0, 1)].transpose(0, 2, 1)
            rows[:, -1] = slope * points[..., 2]
            return rows

        pitch = sensor_pitch(nodes, channels)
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
        information = np.empty((*shape, 7), np.float32)
        information[..., 6] = light
        kernels.fisher_information(spline, per_channel, information)
        freedom = np.count_nonzero(scale) - 1.0 - np.count_nonzero(self.steps)
        self.tables = Tables(
            spline, information, table(first), table(second), cell, second.astype(np.float32), per_channel,
            float(slope), float(freedom),
        )  # fmt: skip

    def __call__(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Locate (event, detector) signals.

        Gives the rows named in `kernels.search`, in mm and keV, and the counts that were fitted: with
        censored channels filled in and `floor` of their sum added.
        """
        signals, counts = _aligned((2, len(raw), self.width))
        signals[:, : raw.shape[1]] = raw
        found = np.full((kernels.CLIPPED + 1, len(raw)), np.nan, np.float32)
        cells = np.empty(len(raw), np.int16)
        work, shares = kernels.scratch(self.width)
        kernels.find_cells(signals, self.tables, counts, work, cells, found)
        order = np.argsort(cells, kind="stable")[np.count_nonzero(cells < 0) :]
        kernels.search(signals, self.tables, counts, work, shares, cells, order, found)
        steps = np.where(self.steps > 0, self.steps, [0, 0, np.nan]).astype(np.float32)[:, None]
        found[kernels.SIGMA_X : kernels.SIGMA_Z + 1] *= steps
        found[: kernels.Z + 1] *= steps
        found[: kernels.Z + 1] += np.array([axis[:1] for axis in self.nodes], np.float32)
        return found, counts[:, : raw.shape[1]]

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
    shares = response.astype(np.float32) * scale
    shares[..., ~live] = 0
    light = shares.sum(axis=-1)
    if not (np.all(np.isfinite(light)) and np.all(light > 0)):
        raise WorkbenchError("The model's response must be finite, with some light at every node.")
    floor = conditioning.noise_counts / np.float32(np.median(light) * energy)
    shares *= (1 / (light * (1 + floor.sum())))[..., None]
    shares += floor / (1 + floor.sum())
    np.log(np.maximum(shares, LEAST_SHARE / live.sum(), out=shares), out=shares)
    shares[..., ~live] = 0
    return shares, light * (1 + floor.sum()), floor
