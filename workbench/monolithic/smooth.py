"""One smooth response for the whole crystal, from sums of events by position and depth.

The logarithm of each channel's response is a tensor product of cubic B-splines, fitted by penalised
quasi-likelihood (Eilers and Marx's P-splines). Points weigh by their expected counts, so a channel is
smoothed hard where it is dim and barely under its own sensor. Depth is expanded in modes that are
orthogonal over the events, which splits the fit into one small banded system for each channel and mode.
Each mode's smoothness minimises Mallows' Cp, an estimate of the error against the noise-free response.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import eigh

from workbench.core.parallel import map_threads
from workbench.monolithic import banded
from workbench.monolithic.grid import along

#: Splines along depth. More follow the noise of the ranking; fewer miss the last millimetres by the sensors.
DEPTH_SPLINES = 5
#: Penalties, as the weight of each (x, y) order of differences. The first is a thin plate's bending energy.
_BENDING = {(2, 0): 1.0, (1, 1): 2.0, (0, 2): 1.0}
_CHANGE_OF_BENDING = {(3, 0): 1.0, (2, 1): 3.0, (1, 2): 3.0, (0, 3): 1.0}
_CHANGE_OF_BENDING |= {orders: 0.01 * weight for orders, weight in _BENDING.items()}
_TENSION = {(1, 0): 1e-6, (0, 1): 1e-6}  # settles what very few beams leave open
#: The penalty, and how many times Cp counts the noise: positions rest on the slope, which suffers more.
#: A thin plate is straight at its rim, where a 2-D model has only its curvature to place events by.
_WITH_DEPTH, _FLAT = (_BENDING, 2.0), (_CHANGE_OF_BENDING, 1.4)
_STIFFNESSES = 10.0 ** np.arange(-0.5, 6.6, 0.7)  # the trials: 1 / variance of the log's differences
_PILOT_STIFFNESS = 10.0
_TRIAL_CHANNELS = 8
_PROBES = 4  # random vectors that estimate a smoother's degrees of freedom
_MOST_KNOTS = 56
_LONGEST_STEP = 1.5  # of the logarithm in one iteration


def spline_basis(points: np.ndarray, low: float, high: float, count: int) -> np.ndarray:
    """(point, count) uniform cubic B-splines on [low, high], continued as straight lines beyond."""
    if count == 1:
        return np.ones((len(points), 1))
    position = (np.asarray(points, float) - low) / (high - low) * (count - 3)
    inside = np.clip(position, 0, count - 3)[:, None]
    offset = inside - np.arange(-1, count - 1)
    outer, inner = np.maximum(2 - abs(offset), 0), np.maximum(1 - abs(offset), 0)
    slope = np.sign(offset) * (2 * inner**2 - outer**2 / 2)
    return (outer**3 - 4 * inner**3) / 6 + slope * (position[:, None] - inside)


def _roughness(count: int, order: int) -> np.ndarray:
    differences = np.diff(np.eye(count), order, axis=0)
    return differences.T @ differences


class _Surface:
    """Penalised least squares over the crystal's face, for any weights of a fixed set of points."""

    def __init__(self, points: np.ndarray, knot_spacing: float, terms: dict[tuple[int, int], float]) -> None:
        self.spans = list(zip(points.min(axis=0), points.max(axis=0), strict=True))
        self.counts = [
            int(np.clip(round((b - a) / knot_spacing), 2, _MOST_KNOTS)) + 3 if b > a else 1
            for a, b in self.spans
        ]
        nx, ny = self.counts
        self.size, self.bands = nx * ny, min(3 * ny + 4, nx * ny)
        # Each point touches 4 x 4 coefficients.
        touched = []
        for basis in self.bases(*points.T):
            first = np.minimum((basis > 0).argmax(axis=1), max(basis.shape[1] - 4, 0))
            columns = first[:, None] + np.arange(min(4, basis.shape[1]))
            touched.append((columns, np.take_along_axis(basis, columns, 1)))
        (ix, bx), (iy, by) = touched
        columns = (ix[:, :, None] * ny + iy[:, None]).reshape(len(points), -1)
        values = (bx[:, :, None] * by[:, None]).reshape(len(points), -1)
        self.design = self._by_point(values, columns, self.size)
        self.transposed = self.design.T.tocsr()
        a, b = np.tril_indices(columns.shape[1])
        band_entries = columns[:, b] * self.bands + columns[:, a] - columns[:, b]
        self._to_gram = self._by_point(values[:, a] * values[:, b], band_entries, self.size * self.bands).T

        penalty: sparse.sparray = sum(
            w * sparse.kron(sparse.coo_array(_roughness(nx, p)), sparse.coo_array(_roughness(ny, q)), "dia")
            for (p, q), w in (terms | _TENSION).items()
        )
        self._penalty = np.stack([np.pad(penalty.diagonal(-n), (0, n)) for n in range(self.bands)], 1).T

    @staticmethod
    def _by_point(values: np.ndarray, columns: np.ndarray, width: int) -> sparse.csr_array:
        starts = np.arange(len(values) + 1) * values.shape[1]
        return sparse.csr_array((values.ravel(), columns.ravel(), starts), (len(values), width))

    def bases(self, x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        return [spline_basis(p, *span, n) for p, span, n in zip((x, y), self.spans, self.counts, strict=True)]

    def factors(self, weights: np.ndarray, stiffnesses: np.ndarray) -> dict[float, np.ndarray]:
        """The Cholesky factor of the normal equations at each distinct stiffness."""
        gram = (self._to_gram @ weights).reshape(self.size, self.bands).T
        gram[0] += 1e-10 * gram[0].max()
        return {s: banded.cholesky(gram + s * self._penalty) for s in set(stiffnesses)}

    def solve(self, factor: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        """Coefficients for values at the points that are already multiplied by their weights."""
        return banded.solve(factor, self.transposed @ weighted)


def _depth_modes(prior: np.ndarray, depths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Modes at the bins' centres and at `depths` (0 to 1), orthonormal under `prior`; the first is 1."""
    count = DEPTH_SPLINES if len(prior) > 1 else 1
    basis = spline_basis((np.arange(len(prior)) + 0.5) / len(prior), 0, 1, count)
    _, modes = eigh(_roughness(count, 2) + 1e-3 * _roughness(count, 1), basis.T * (prior + 1e-6) @ basis)
    modes /= modes[0, 0] / np.abs(modes[0, 0])
    return basis @ modes, spline_basis(depths, 0, 1, count) @ modes


class SmoothResponse:
    """Fits the response to successive sets of sums at the same points.

    Parameters
    ----------
    points
        (point, 2) positions in mm.
    prior
        The share of events expected in each of the equal depth bins; a single 1 for a 2-D model.
    nodes
        x, y and z in mm at which to give the response; z runs from face to face.
    knot_spacing
        The finest lateral detail in mm.
    dispersion
        An event's count has the variance mean + dispersion x mean^2.
    """

    def __init__(
        self,
        points: np.ndarray,
        prior: np.ndarray,
        nodes: list[np.ndarray],
        knot_spacing: float,
        dispersion: float = 0.0,
    ) -> None:
        penalty, self._noise_weight = _WITH_DEPTH if len(prior) > 1 else _FLAT
        self._surface = _Surface(points, knot_spacing, penalty)
        self._prior, self._dispersion = prior, dispersion
        self._modes, at_nodes = _depth_modes(prior, nodes[2] / nodes[2][-1])
        self._to_nodes = [*self._surface.bases(*nodes[:2]), at_nodes]
        self.stiffness: np.ndarray | None = None  #: of each depth mode, once chosen

    def __call__(self, sums: np.ndarray, occupancy: np.ndarray, choose: bool = False) -> np.ndarray:
        """Expected counts (i, j, k, channel), from (point, bin, channel) sums of `occupancy` events each.

        Smoothness is chosen on the first call, and again when asked.
        """
        by_channel = np.ascontiguousarray(sums.transpose(2, 0, 1))
        if self.stiffness is None or choose:
            # By brightness, so that the choice does not depend on the order of the channels.
            ranked = np.argsort(by_channel.sum(axis=(1, 2), dtype=float))
            tried = ranked[np.unique(np.linspace(0, len(ranked) - 1, _TRIAL_CHANNELS).round().astype(int))]
            risks = map_threads(lambda channel: self._risks(by_channel[channel], occupancy), list(tried))
            self.stiffness = _STIFFNESSES[np.sum(risks, axis=0).argmin(axis=0)]
        stiffness = self.stiffness
        fits = map_threads(lambda channel: self._fit(channel, occupancy, stiffness)[0], list(by_channel))
        grid = np.stack(fits, -1).reshape(*self._surface.counts, -1, len(fits)).astype(np.float32)
        for axis in (2, 0, 1):
            grid = along(self._to_nodes[axis], grid, axis)
        # No extrapolation may promise far more light than was ever seen, or none at all.
        most = np.log(4 * max((sums / (occupancy[..., None] + 0.5)).max(), 1e-6))
        return np.exp(np.clip(grid, most - 20, most, out=grid), out=grid)

    def _weights(self, events: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The inverse variance of each point's logarithm."""
        return events / (np.exp(-values[:, 0]) + self._dispersion)

    def _working(self, sums: np.ndarray, occupancy: np.ndarray, values: np.ndarray) -> np.ndarray:
        """The (point, mode) values that the sums suggest, by one step of Fisher scoring from `values`."""
        # Noise can make a sum negative, and over a tiny expectation it would then swamp all the rest.
        surplus = np.maximum(sums * np.exp(-values @ self._modes.T), -5 * occupancy) - occupancy
        return values + surplus @ self._modes / np.maximum(occupancy.sum(axis=1, keepdims=True), 1e-9)

    def _fit(
        self, sums: np.ndarray, occupancy: np.ndarray, stiffness: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """One channel's coefficients, and its values at the points."""
        events = occupancy.sum(axis=1)
        overall = max(sums.sum() / events.sum(), 1e-4)
        mean = (np.maximum(sums.sum(axis=1), 0) + 0.5 * overall) / (events + 0.5)
        start = np.log((np.maximum(sums, 0) + mean[:, None]) / (occupancy + 1))
        values = start * self._prior @ self._modes
        # With a few events at a point the start is rough, and the weights have to follow the fit.
        few = np.median(events[events > 0]) < 20
        for iteration in range(6 if few else 3):
            if few or not iteration:
                weights = self._weights(events, values)
                factors = self._surface.factors(weights, stiffness)
            weighted = weights[:, None] * self._working(sums, occupancy, values)
            coefficients = np.empty((self._surface.size, len(stiffness)))
            for s, factor in factors.items():
                coefficients[:, stiffness == s] = self._surface.solve(factor, weighted[:, stiffness == s])
            values += np.clip(self._surface.design @ coefficients - values, -_LONGEST_STEP, _LONGEST_STEP)
        return coefficients, values

    def _risks(self, sums: np.ndarray, occupancy: np.ndarray) -> np.ndarray:
        """One channel's Cp for each trial stiffness and mode."""
        values = self._fit(sums, occupancy, np.full(self._modes.shape[1], _PILOT_STIFFNESS))[1]
        weights = self._weights(occupancy.sum(axis=1), values)
        observed = self._working(sums, occupancy, values)
        probes = np.sqrt(weights)[:, None] * np.random.default_rng(0).choice([-1, 1], (len(values), _PROBES))
        factors, risks = self._surface.factors(weights, _STIFFNESSES), []
        for stiffness in _STIFFNESSES:
            fit = self._surface.design @ self._surface.solve(
                factors[stiffness], np.hstack([probes, weights[:, None] * observed])
            )
            freedom = np.sum(probes * fit[:, :_PROBES]) / _PROBES
            risks.append(weights @ (fit[:, _PROBES:] - observed) ** 2 + 2 * self._noise_weight * freedom)
        return np.array(risks)
