"""The paper's search: Eq. 7 at every node, by one matrix product. Slow, plain, and the reference."""

import numpy as np

from workbench.core.parallel import slices
from workbench.events.conditioning import Conditioning
from workbench.monolithic.continuous import light_shares
from workbench.monolithic.kernels.search import CHI2, CLIPPED, ENERGY, LIGHT, MOST_LIGHT, Z

_EVENTS, _NODES = 512, 8192  # of one product, which bounds the memory


class Exhaustive:
    """Locates events at the nodes of one response; it takes the arguments of `continuous.Search`."""

    def __init__(
        self,
        response: np.ndarray,
        nodes: list[np.ndarray],
        conditioning: Conditioning,
        attenuation: float,
        energy: float,
    ) -> None:
        self.log_shares, self.light, self._floor = light_shares(
            response.reshape(-1, response.shape[-1]), conditioning, energy
        )
        self.points = np.stack(np.meshgrid(*nodes, indexing="ij"), -1).reshape(-1, 3)
        self._log_prior = (-attenuation * self.points[:, 2]).astype(np.float32)
        self._has_depth = len(nodes[2]) > 1
        self._conditioning = conditioning

    def measure(self, raw: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The counts, all 0 for an event that is not finite, and the result's rows with only the light."""
        found = np.full((CLIPPED + 1, len(raw)), np.nan, np.float32)
        found[LIGHT] = self._conditioning.amplitude(raw) / self._conditioning.unit
        found[CLIPPED] = np.sum(raw >= self._conditioning.saturation, axis=1)
        finite = abs(found[LIGHT, :, None]) < MOST_LIGHT
        return self._conditioning.counts(np.where(finite, raw, 0)), found

    def _best_nodes(self, counts: np.ndarray, clipped: np.ndarray) -> np.ndarray:
        best, height = np.zeros(len(counts), int), np.full(len(counts), -np.inf)
        some = np.flatnonzero(clipped.any(axis=1))
        for part in slices(len(self.points), _NODES):
            scores = counts @ self.log_shares[part].T + self._log_prior[part]
            if len(some):  # Eq. 7 over the other channels
                rest = np.maximum(1 - clipped[some] @ np.exp(self.log_shares[part]).T, 1e-6)
                scores[some] -= counts[some].sum(axis=1, keepdims=True) * np.log(rest)
            node = scores.argmax(axis=1)
            top = scores[np.arange(len(node)), node]
            best, height = np.where(top > height, node + part.start, best), np.maximum(top, height)
        return best

    def __call__(self, raw: np.ndarray) -> np.ndarray:
        """The rows named in `kernels.search`, without standard errors."""
        counts, found = self.measure(raw)
        live = ~self._conditioning.masked
        clipped = (raw >= self._conditioning.saturation) & live
        counts = np.where(clipped, 0, counts + counts.sum(axis=1, keepdims=True) * self._floor)
        best = np.concatenate(
            [self._best_nodes(counts[part], clipped[part]) for part in slices(len(raw), _EVENTS)]
        )
        shares = np.exp(self.log_shares[best]) * (live & ~clipped)
        photons = counts.sum(axis=1) / np.maximum(shares.sum(axis=1), 1e-6)
        expected = np.maximum(photons[:, None] * shares, 1e-9)
        found[: Z + self._has_depth] = self.points[best, : Z + self._has_depth].T
        found[ENERGY] = photons / self.light[best]
        freedom = np.maximum(np.count_nonzero(shares, axis=1) - 3 - self._has_depth, 1)
        found[CHI2] = np.sum((counts - expected) ** 2 / expected, axis=1) / freedom
        return found
