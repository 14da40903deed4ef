"""EM over the whole crystal: locate every event in 3-D, rank the depths again, refit the smooth response.

Over half of the photopeak events scatter inside the crystal. Their light comes from two places, off the
beam and on average deeper than the first, so they would both blur the response and shift the depth scale.
Each event is therefore weighted by how well it passes for a single interaction on its beam's axis, and it
is those weighted events that are made to follow the Beer-Lambert law.
"""

from dataclasses import dataclass

import numpy as np

from workbench.core.parallel import map_threads, slices
from workbench.events.beams import Beams
from workbench.events.scan import Scan
from workbench.monolithic.averaging import FIRST_WINDOW, Assignment
from workbench.monolithic.continuous import CHUNK, Search
from workbench.monolithic.crystal import Crystal
from workbench.monolithic.depth import depth_from_rank
from workbench.monolithic.kernels.search import CHI2, ENERGY, SIGMA_X, SIGMA_Y, X, Y, Z

#: Equal bins of depth in which events are summed.
DEPTH_BINS = 24
#: An event's weight halves where its misfit, a chi-square of about 2.5 degrees of freedom, reaches this.
_HALF_WEIGHT_MISFIT = 2.5
#: Of chi2's own excess in the misfit. In full it would also reject good events where the model is rough.
_CHI2_SHARE = 0.2
_LAYERS = (0.01, 0.05, 0.12, 0.25, 0.45, 0.65, 0.8, 0.9, 0.96, 0.99)  # as quantiles of depth
_ENERGY_SIGMAS = 2.5  # the same for its energy, in standard deviations of the photopeak
_RANKS_OUTWEIGH = 5.0  # weighted events in a beam at which their ranks count as much as their fitted depths


def _offsets(scan: Scan, events: np.ndarray, found: np.ndarray) -> np.ndarray:
    return found[X] + 1j * found[Y] - scan.positions[events]


def _usual_by_depth(found: np.ndarray, crystal: Crystal) -> tuple[np.ndarray, np.ndarray]:
    """Depths of layers, and the chi2, photopeak and its standard deviation of the events in each.

    Every step is smooth in the events. A tallest bin would jump, and the rounds would magnify the jump.
    """
    middles = np.unique(np.quantile(found[Z], _LAYERS))
    member = np.array([np.interp(found[Z], middles, hat) for hat in np.eye(len(middles))])
    # The model already puts the photopeak near the source's energy, and its Compton edge below.
    energy = found[ENERGY] / crystal.energy
    member *= np.interp(energy, [0.6, 0.9, 1.6, 1.9], [1e-6, 1, 1, 1e-6])
    peak, sigma = np.ones((len(middles), 1)), np.full((len(middles), 1), 0.1)
    for _ in range(8):
        # Seen through a Gaussian twice as wide, a Gaussian keeps 4/5 of its variance.
        weight = member * np.exp(-(((energy - peak) / sigma) ** 2) / 8) + 1e-12
        weight /= weight.sum(axis=1, keepdims=True)
        peak = weight @ energy[:, None]
        sigma = np.sqrt(1.25 * np.sum(weight * (energy - peak) ** 2, axis=1, keepdims=True) + 1e-5)
    chi2 = [np.quantile(found[CHI2], 0.4, weights=layer, method="inverted_cdf") + 1e-6 for layer in member]
    return middles, np.array([chi2, *crystal.energy * np.hstack([peak, sigma]).T])


@dataclass(frozen=True)
class Trial:
    """A response, and how it places the events that were held out of its fit."""

    response: np.ndarray  #: (i, j, k, detector) in signal units per keV
    search: Search
    error: float  #: mean distance of the held-out photopeak events from their beams, in mm
    beam_variance: float  #: of a beam along x or y, in mm2
    layers: np.ndarray  #: depths in mm at which `usual` is given
    usual: np.ndarray  #: (3, layer) chi2, energy and its standard deviation of a single interaction

    @classmethod
    def of(
        cls, response: np.ndarray, nodes: list[np.ndarray], scan: Scan, crystal: Crystal, held_out: Beams
    ) -> "Trial":
        """Try a response on the `held_out` events."""
        search = Search(response, nodes, scan.conditioning, crystal.attenuation, crystal.energy)
        events = held_out.order
        found = np.hstack(
            map_threads(lambda part: search(scan.raw[events[part]])[0], slices(len(events), CHUNK // 4))
        )
        distance = abs(_offsets(scan, events, found))
        in_peak = scan.amplitude[events] > FIRST_WINDOW[0] * np.repeat(scan.photopeaks.peak, held_out.sizes)
        in_peak |= not in_peak.any()
        # Background and distant scatter say nothing about the model, so they count as one thickness away.
        error = float(np.mean(np.fmin(distance[in_peak], crystal.thickness), dtype=float))
        near = distance <= np.nanmedian(distance)
        variance = (found[SIGMA_X] ** 2 + found[SIGMA_Y] ** 2) / 2 / np.maximum(found[CHI2], 1)
        # The sharpest events show the beam's own width. A quarter of a round Gaussian lies within 0.76 sigma.
        sharp = in_peak & (variance <= np.nanquantile(variance[in_peak], 0.3))
        beam_variance = max((np.quantile(distance[sharp], 0.25) / 0.76) ** 2 - np.median(variance[sharp]), 0)
        # By depth, because the model is roughest near the sensors, and must not lose its events there.
        layers, usual = _usual_by_depth(found[:, near], crystal)
        return cls(response, search, error, float(beam_variance), layers, usual)

    def weights(self, scan: Scan, events: np.ndarray, found: np.ndarray) -> np.ndarray:
        """How well each located event passes for a fully absorbed single interaction on its beam's axis."""
        usual_chi2, peak, sigma = (
            np.interp(found[Z], self.layers, row).astype(np.float32) for row in self.usual
        )
        offsets, counting = _offsets(scan, events, found), usual_chi2 / np.maximum(found[CHI2], 1)
        misfit = offsets.real**2 / (found[SIGMA_X] ** 2 * counting + self.beam_variance + 1e-9)
        misfit += offsets.imag**2 / (found[SIGMA_Y] ** 2 * counting + self.beam_variance + 1e-9)
        misfit += (
            _CHI2_SHARE * np.maximum(found[CHI2] / usual_chi2 - 1, 0) ** 2 * (self.search.tables.freedom / 2)
        )
        energy_miss = np.minimum(((found[ENERGY] - peak) / (_ENERGY_SIGMAS * sigma)) ** 2, 1e4)
        weights = 1 / (1 + (np.minimum(misfit, 1e6) / _HALF_WEIGHT_MISFIT) ** 2) / (1 + (energy_miss**2) ** 2)
        return np.nan_to_num(weights)


def expectation(trial: Trial, scan: Scan, crystal: Crystal, beams: Beams) -> Assignment:
    """The E-step for some beams: each event's counts, with its depth and weight under the trial."""
    found, counts = trial.search(scan.raw[beams.order])
    weight, depth = trial.weights(scan, beams.order, found), np.nan_to_num(found[Z])
    for part in beams.parts():
        if mass := weight[part].sum():
            ranked = depth_from_rank(depth[part], crystal.thickness, crystal.attenuation, weight[part])
            depth[part] += mass / (mass + _RANKS_OUTWEIGH) * (ranked - depth[part])
    if (floor := trial.search.floor).any():
        counts -= counts.sum(axis=1, keepdims=True) * (floor / (1 + floor.sum()))
    return counts, depth, weight
