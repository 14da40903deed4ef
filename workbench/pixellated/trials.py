"""Trying lattices on the flood, and mending the best one where a part of it has slipped."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from workbench.pixellated.canvas import Canvas
from workbench.pixellated.regions import look_up_table, region_sums
from workbench.pixellated.tuning import ROUGH, Peaks, first_guess, local_mean, tune

_SAME = 0.4  # spacings within which two nodes lie if tuning would make them one
_TRUSTED_COUNTS = 300  # a crystal: with more, the fit's imperfect peak shape would outweigh its order
_AREA_SPREAD, _TWIST_SPREAD = 0.2, 0.1  # expected scatter of log areas, and of cells' twist in spacings
_WORTH_A_GRAFT = 5.0  # merit that a patch of another lattice must promise
_ROUNDS = 3  # of mending, at most
_LIGHTING = 0.2  # of the module's side: changes in counts over this distance are illumination, not slips


class Trial(NamedTuple):
    """A lattice after rough tuning, and its log posterior pixel by pixel and node by node."""

    lattice: np.ndarray
    peaks: Peaks
    likelihood: np.ndarray
    prior: np.ndarray

    @property
    def merit(self) -> float:
        """The whole log posterior."""
        return float(self.likelihood.sum() + self.prior.sum())


def try_lattice(canvas: Canvas, lattice: np.ndarray) -> Trial:
    """Tune a lattice roughly, and weigh how well it explains the flood against how regular it is."""
    peaks, model = tune(canvas, first_guess(canvas, lattice), ROUGH)
    weight = min(canvas.events, _TRUSTED_COUNTS) * canvas.crystals / canvas.image.sum()
    model *= canvas.image.sum(where=canvas.seen) / model.sum(where=canvas.seen)
    level = np.log(peaks.area + 1e-3 * peaks.area.mean())
    uneven = (level - local_mean(level, 5)) / _AREA_SPREAD
    twist = np.abs(np.diff(np.diff(peaks.centre, axis=0), axis=1)) / abs(canvas.pitch) * np.sqrt(2)
    # Heavy tails, since a few crystals really are weak or out of line.
    prior = -2.5 * (np.log1p(uneven**2 / 4) + np.pad(np.log1p((twist / _TWIST_SPREAD) ** 2 / 4), (0, 1)))
    return Trial(lattice, peaks, weight * canvas.seen * (canvas.image * np.log(model) - model), prior)


def is_new(canvas: Canvas, lattice: np.ndarray, trials: list[Trial]) -> bool:
    """Whether tuning might take `lattice` somewhere that none of the `trials` has been."""
    reach = _SAME * min(canvas.pitch.real, canvas.pitch.imag)
    tried = (known for trial in trials for known in (trial.lattice, trial.peaks.centre))
    return all(np.abs(lattice - known).max() > reach for known in tried)


def _apart(lattice: np.ndarray, other: np.ndarray) -> np.ndarray:
    """True for the nodes that differ by a good part of the local spacing."""
    down, right = np.gradient(lattice)
    shift, area = other - lattice, np.abs((right.conj() * down).imag)
    return np.hypot((shift.conj() * down).imag, (shift.conj() * right).imag) > _SAME * area


def _respaced(lattice: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Nodes slid along the first axis until they hold equal counts: collisions push, over-stretch pulls."""
    share = counts / ndimage.gaussian_filter(counts, _LIGHTING * np.array(counts.shape))
    share = ndimage.uniform_filter1d(share, 3, axis=1)
    index = np.arange(len(lattice))
    running = np.cumsum(np.pad(share / share.mean(axis=0), ((1, 0), (0, 0))), axis=0)
    places = [np.interp(index + 0.5, sums, np.arange(len(sums)) - 0.5) for sums in running.T]
    return np.stack([np.interp(at, index, line) for at, line in zip(places, lattice.T, strict=True)], axis=1)


def _grafted(best: Trial, table: np.ndarray, donors: list[Trial]) -> np.ndarray:
    """The nodes of `best`, whose regions are `table`, with each patch that a donor explains better."""
    own, patches = best.peaks.centre, []
    for donor in donors:
        gains = region_sums(table, donor.likelihood - best.likelihood, own.size).reshape(own.shape)
        gains += donor.prior - best.prior
        labels, count = ndimage.label(ndimage.maximum_filter(_apart(own, donor.peaks.centre), 3))
        for patch in (labels == label for label in range(1, count + 1)):
            patches.append((gains[patch].sum(), patch, donor.peaks.centre))
    lattice, taken = own.copy(), np.zeros(own.shape, bool)
    for gain, patch, nodes in sorted(patches, key=lambda item: -item[0]):
        if gain > _WORTH_A_GRAFT and not taken[patch].any():
            lattice[patch], taken[patch] = nodes[patch], True
    return lattice


def mended(canvas: Canvas, trials: list[Trial]) -> Trial:
    """The best of the `trials`, with the patches that others, or equal counts along its lines, put right."""
    trials = sorted(trials, key=lambda trial: -trial.merit)
    best = trials[0]
    for _ in range(_ROUNDS):
        nodes, (table, _odds) = best.peaks.centre, look_up_table(best.peaks, canvas.image.shape)
        counts = region_sums(table, canvas.image, nodes.size).reshape(nodes.shape)
        counts += 1e-3 * canvas.image.mean()
        for lattice in (_respaced(nodes, counts), _respaced(nodes.T, counts.T).T):
            if _apart(nodes, lattice).any():
                trials.append(try_lattice(canvas, lattice))
        lattice = _grafted(best, table, trials)
        if (lattice == nodes).all() or (graft := try_lattice(canvas, lattice)).merit <= best.merit:
            break
        best = graft
    return best
