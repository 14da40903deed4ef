"""From weighted events to a smooth response in signal units: the M-step, and the 2-D model."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import map_threads
from workbench.events.beams import Beams, group_beams, group_cells
from workbench.events.photopeak import like_their_beam
from workbench.events.scan import Scan, Window
from workbench.monolithic.continuous import CHUNK
from workbench.monolithic.crystal import Crystal, beam_steps
from workbench.monolithic.depth import depth_prior, depth_quantile
from workbench.monolithic.fit import BeamStatus, Fit
from workbench.monolithic.grid import sample, sensor_pitch
from workbench.monolithic.smooth import SmoothResponse

#: A first window is wide above the peak, because events near the sensors can give twice the light.
FIRST_WINDOW = (0.78, 2.0)
_MOST_POINTS = 12_000  # scattered positions beyond this are pooled into as many cells

#: Counts (event, detector), depths and weights of the events of some whole beams.
Assignment = tuple[np.ndarray, np.ndarray, np.ndarray]


class Averager:
    """Fits the response on `nodes`, time after time, to events of the beams that `beams` has events of."""

    def __init__(
        self,
        scan: Scan,
        crystal: Crystal,
        beams: Beams,
        nodes: list[np.ndarray],
        bins: int,
        dispersion: float = 0.0,
    ) -> None:
        self._conditioning, self._crystal, self._bins = scan.conditioning, crystal, bins
        self._used = beams.sizes > 0
        if self._used.sum() < 2:
            raise WorkbenchError(
                "Fewer than two beams have events in the energy window. Widen it, or record more."
            )
        points, pitch = beams.positions[self._used], sensor_pitch(nodes, scan.raw.shape[1])
        prior = depth_prior(np.linspace(0, crystal.thickness, bins + 1), crystal.attenuation).values
        self._smooth = SmoothResponse(
            points, prior, nodes, np.clip(beam_steps(points).max(), pitch / 3.5, pitch / 2), dispersion
        )

    def sums(
        self, beams: Beams, assign: Callable[[Beams], Assignment], stage: str = ""
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weighted sums (beam, bin, detector) and their weights. `assign` is given a few beams at a time."""

        def add(some: Beams) -> tuple[np.ndarray, np.ndarray]:
            counts, depth, weight = assign(some)
            row = np.clip(depth * (self._bins / self._crystal.thickness), 0, self._bins - 1).astype(int)
            row += some.beam * self._bins
            size = len(some) * self._bins
            member = sparse.csc_array(
                (weight.astype(np.float32), row, np.arange(len(row) + 1)), (size, len(row))
            )
            return member @ counts, np.bincount(row, weight, size)

        sums, occupancy = map(np.concatenate, zip(*map_threads(add, beams.blocks(CHUNK), stage), strict=True))
        shape = len(beams), self._bins
        return sums.reshape(*shape, -1)[self._used], occupancy.reshape(shape)[self._used]

    def response(self, sums: np.ndarray, occupancy: np.ndarray, choose: bool = False) -> np.ndarray:
        """(i, j, k, detector) in signal units per keV; 0 for a masked channel. See `SmoothResponse`."""
        live = ~self._conditioning.masked
        # Shifted by the electronic noise's variance, the counts are again like Poisson's, and positive.
        shift = self._conditioning.noise_counts[live]
        sums = sums if live.all() else sums[..., live]
        if shift.any():
            counts = self._smooth(sums + shift * occupancy[..., None].astype(np.float32), occupancy, choose)
            counts = np.maximum(counts - shift, 1e-3 * counts)
        else:
            counts = self._smooth(sums, occupancy, choose)
        counts *= self._conditioning.photoelectron[live] / np.float32(self._crystal.energy)
        if live.all():
            return counts
        response = np.zeros((*counts.shape[:3], len(live)), np.float32)
        response[..., live] = counts
        return response


def _dispersion(scan: Scan, beams: Beams) -> float:
    """The relative variance that depth and scatter add to a count, from pairs of events at one place."""
    from scipy.spatial import KDTree

    events = (
        beams.take(np.arange(0, len(beams), 1 if scan.scattered else 1 + len(beams) // 200)).thinned(50).order
    )
    places = scan.positions[events].view(np.float32).reshape(-1, 2)
    some = np.arange(0, len(events), 1 + len(events) // 3000)
    near = KDTree(places).query(places[some], 2)[1]
    others = np.where(near[:, 0] == some, near[:, 1], near[:, 0])
    a, b = (np.maximum(scan.conditioning.counts(scan.raw[events[n]]), 0) for n in (some, others))
    # Whatever the weight of a pair's sum, Poisson counts add nothing on average.
    weight = 1 / (a + b + 1)
    surplus = (a - b) ** 2 - (a + b) - 2 * scan.conditioning.noise_counts
    return max(float(np.sum(weight * surplus) / (np.sum(weight * (a + b) ** 2) / 2 + 1e-30)), 0)


def flat_response(
    scan: Scan, crystal: Crystal, beams: Beams, nodes: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The 2-D model and its nodes: the mean signal per keV at each position, smoothed, at a single depth."""
    if scan.scattered:
        positions = np.full_like(scan.positions, np.nan)
        positions[beams.order] = scan.positions[beams.order]
        beams = group_beams(positions)
        beams = beams if len(beams) <= _MOST_POINTS else group_cells(positions, _MOST_POINTS)

    def assign(some: Beams) -> Assignment:
        return (
            scan.conditioning.counts(scan.raw[some.order]),
            np.zeros(len(some.order)),
            np.ones(len(some.order)),
        )

    flat = [*nodes[:2], np.atleast_1d(depth_quantile(0.5, crystal.thickness, crystal.attenuation))]
    averager = Averager(scan, crystal, beams, flat, 1, _dispersion(scan, beams))
    return averager.response(*averager.sums(beams, assign, "Averaging")), flat


def fit_flat(scan: Scan, crystal: Crystal, nodes: list[np.ndarray], window: Window | None) -> Fit:
    """Method "2d"."""
    window = window or (FIRST_WINDOW if scan.scattered else None)
    windowed, removed = scan.windowed(window)
    if scan.scattered and window:
        # The light changes within a cell, most at the crystal's edges; a first model says by how much.
        response, flat = flat_response(scan, crystal, windowed, nodes)
        peaks = (
            response[:, :, 0] @ scan.conditioning.counts_per_unit * scan.conditioning.unit * crystal.energy
        )
        peaked = scan.windowed((0, np.inf))[0]
        at = scan.positions[peaked.order]
        relative = scan.amplitude[peaked.order] / sample(peaks, flat[:2], np.column_stack([at.real, at.imag]))
        kept = peaked.where((relative >= 0.95 * window[0]) & (relative <= window[1]))
        removed["energy window"] = len(peaked.order) - len(kept.order)
    else:
        kept = like_their_beam(scan.raw, windowed, scan.conditioning)
        removed["light from elsewhere"] = len(windowed.order) - len(kept.order)
    status = np.where(kept.sizes > 0, BeamStatus.GOOD, BeamStatus.FEW_EVENTS)
    return Fit(*flat_response(scan, crystal, kept, nodes), status, window, removed)
