"""The look-up table: which crystal each pixel of the flood belongs to."""

import numpy as np

from workbench.pixellated.kernels.image import label_pixels
from workbench.pixellated.tuning import Peaks, local_mean, outer

_CELL_REACH, _PEAK_REACH = 0.85, 3.0  # a crystal may claim pixels this many spacings and sigmas away
_WEAKEST = 0.25  # a dead crystal keeps a region, so that what falls there is not given to its neighbours
_ODDS_LEVELS = np.array([0.0, 0.5, 1.0, 2.0, 3.0])  # log odds that may bound a region's core
_CORE_SHARE = 0.3  # of a crystal's counts that its core must keep


def _longer_steps(lattice: np.ndarray, axis: int) -> np.ndarray:
    """The longer of each node's two steps along an axis."""
    steps = np.diff(lattice, axis=axis).swapaxes(0, axis)
    before, after = np.concatenate([steps[:1], steps]), np.concatenate([steps, steps[-1:]])
    return np.where(np.abs(before) > np.abs(after), before, after).swapaxes(0, axis)


def look_up_table(peaks: Peaks, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's crystal, or -1, and the log odds of that choice; `peaks` are in the flood's pixels.

    A border runs where two fitted peaks are equally high, which is the floor of the valley between them.
    """
    cell = outer(_longer_steps(peaks.centre, 0)) + outer(_longer_steps(peaks.centre, 1))
    reach = _CELL_REACH**2 * cell + _PEAK_REACH**2 * peaks.shape
    area = np.maximum(peaks.area, _WEAKEST * local_mean(peaks.area, 5))
    return label_pixels(
        *shape, peaks.centre.ravel(), peaks.shape.reshape(-1, 3), reach.reshape(-1, 3), area.ravel()
    )


def region_sums(table: np.ndarray, image: np.ndarray, crystals: int) -> np.ndarray:
    """The sum of an image over each crystal's region."""
    return np.bincount(table.ravel() + 1, image.ravel(), crystals + 1)[1:]


def region_cores(table: np.ndarray, odds: np.ndarray, image: np.ndarray, crystals: int) -> np.ndarray:
    """True for the pixels of each region that its neighbours reach least."""
    total, level = region_sums(table, image, crystals), np.zeros(crystals)
    for bound in _ODDS_LEVELS[1:]:
        level[region_sums(table, image * (odds >= bound), crystals) >= _CORE_SHARE * total] = bound
    return odds >= level[table]
