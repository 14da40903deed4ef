"""Widths of peaks: a Gaussian fitted to the events, and widths read off the profile itself.

Events are tallied at a fortieth of their own spread. That changes a width by under one part in 10,000,
and makes a fit or a bootstrap sample cost the same for a thousand events as for a million.
"""

import math
from typing import NamedTuple

import numpy as np

from workbench.analysis import kernels
from workbench.core.labels import FWHM_PER_SIGMA

#: With fewer events a fitted width is uncertain by over 15 %.
MIN_EVENTS = 50

QUARTILES = (0.25, 0.5, 0.75)
_IQR_PER_SIGMA = 1.349
_BINS, _BINS_A_SIGMA = 800, 40
_SAMPLE = 20_000
_MIDDLE = (_BINS - 1) / 2

#: Values of the kernel's `focus`: least squares, and nearly maximum likelihood.
LEAST_SQUARES, _LIKELIHOOD = 1.0, 0.1

#: On Gaussian data the two fits' widths differ by this, relatively, over the root of the event count.
_FITS_DIFFER = 0.8

#: Weighted by its fit, a Gaussian has a kurtosis of 3, a flat top about 2, and two peaks less.
_FLATTEST = 1.9

#: Where a second peak is looked for, in standard deviations, and its least height against the first.
#: Scatter tails reach about 0.2 there.
_LOOKOUTS, _HIGHEST_RIVAL = np.outer([-1, 1], np.arange(4.0, 10)).ravel(), 0.45


def robust_sigma(values: np.ndarray) -> float:
    """The standard deviation of a Gaussian with the quartiles of `values`."""
    low, _, high = np.quantile(values, QUARTILES)
    return float(high - low) / _IQR_PER_SIGMA


class Gaussians(NamedTuple):
    """One fit for each row of a `Profiles`; NaN where it failed. `area` is in events."""

    centre: np.ndarray
    sigma: np.ndarray
    area: np.ndarray

    @property
    def fwhm(self) -> np.ndarray:
        """Full width at half maximum."""
        return FWHM_PER_SIGMA * self.sigma

    def counts(self, edges: np.ndarray) -> np.ndarray:
        """Fitted events (row, bin) between `edges`."""
        from scipy.special import ndtr

        return self.area[:, None] * np.diff(ndtr((edges - self.centre[:, None]) / self.sigma[:, None]))


class Profiles(NamedTuple):
    """Fine tallies `counts(row, bin)`, each row about its own `middle` with its own `step`."""

    counts: np.ndarray
    middle: np.ndarray
    step: np.ndarray

    @classmethod
    def around(
        cls, values: np.ndarray, row: np.ndarray | int, middle: np.ndarray, sigma: np.ndarray
    ) -> "Profiles":
        """Tally each value in its `row`, whose peak is roughly at `middle` and `sigma` wide."""
        step = np.where(sigma > 0, sigma / _BINS_A_SIGMA, np.nan)
        counts, rows = np.zeros((len(step), _BINS), np.int64), np.zeros(len(values), np.intp) + row
        kernels.tally(np.ascontiguousarray(values, float), rows, middle - _BINS / 2 * step, step, counts)
        return cls(counts, middle, step)

    @classmethod
    def between(cls, values: np.ndarray, row: np.ndarray | int, quartiles: np.ndarray) -> "Profiles":
        """Tally each value in its `row`, given `quartiles(3, row)`."""
        return cls.around(values, row, quartiles[1], (quartiles[2] - quartiles[0]) / _IQR_PER_SIGMA)

    @classmethod
    def of(cls, values: np.ndarray) -> "Profiles":
        """One row that holds all `values`."""
        # The quartiles only place the bins and start the fit, so a sample will do.
        sample = values if len(values) <= _SAMPLE else np.random.default_rng(0).choice(values, _SAMPLE)
        quartiles = np.quantile(sample, QUARTILES) if len(values) else np.full(3, np.nan)
        return cls.between(values, 0, quartiles[:, None])

    @property
    def positions(self) -> np.ndarray:
        """The middle of each bin of the first row."""
        return self.middle[0] + (np.arange(_BINS) - _MIDDLE) * self.step[0]

    def resampled(self, rng: np.random.Generator, samples: int) -> "Profiles":
        """The first row, then `samples` bootstrap samples of it."""
        total = self.counts[0].sum()
        drawn = rng.multinomial(total, self.counts[0] / max(total, 1), samples)
        first = np.zeros(samples + 1, int)
        return Profiles(np.vstack([self.counts[0], drawn]), self.middle[first], self.step[first])

    def gaussians(self, focus: float = LEAST_SQUARES) -> Gaussians:
        """A Gaussian fitted to each row; NaN with under `MIN_EVENTS`."""
        fits = np.tile([_MIDDLE, _BINS_A_SIGMA, 0.0], (len(self.counts), 1))
        fits[self.counts.sum(axis=1) < MIN_EVENTS] = np.nan
        kernels.fit_gaussians(self.counts, fits, focus)
        return Gaussians(self.middle + (fits[:, 0] - _MIDDLE) * self.step, fits[:, 1] * self.step, fits[:, 2])

    def best_focus(self) -> float:
        """How to fit the first row: by least squares, which tails hardly move, unless it has none.

        On a Gaussian profile both fits measure the same width, and the likelihood needs half the events.
        """
        first = Profiles(self.counts[:1], self.middle[:1], self.step[:1])
        ratio = first.gaussians(_LIKELIHOOD).sigma[0] / first.gaussians().sigma[0]
        agree = abs(ratio - 1) * math.sqrt(first.counts.sum()) < 3 * _FITS_DIFFER
        return _LIKELIHOOD if agree else LEAST_SQUARES

    def is_one_peak(self, fit: Gaussians) -> bool:
        """Whether the first row is the single peak that `fit` takes it for, rather than two.

        Both tests are blind to fine structure, such as the comb that a search on a grid leaves.
        """
        counts, offsets = self.counts[0], (self.positions - fit.centre[0]) / fit.sigma[0]
        noise = 1 / math.sqrt(counts.sum())
        weights = counts * np.exp(-(offsets**2) / 2)
        kurtosis = weights.sum() * (weights @ offsets**4) / (weights @ offsets**2) ** 2
        # The profile, seen through a window as wide as the fit, at the fit's centre and far from it.
        heights = np.exp(-((offsets - _LOOKOUTS[:, None]) ** 2) / 2) @ counts
        return kurtosis > _FLATTEST - 4 * noise and heights.max() < (_HIGHEST_RIVAL + noise) * weights.sum()

    def full_widths(self, sigma: float, levels: tuple[float, ...]) -> np.ndarray:
        """Widths (level, row) between the outermost crossings of each share of the peak's height.

        The profile, of a peak about `sigma` wide, is smoothed just enough to steady its height, and the
        smoothing's own width is taken out again. NaN where the profile does not fall so low.
        """
        from scipy.ndimage import gaussian_filter1d

        blur = sigma / self.step[0] * np.clip(self.counts[0].sum() ** -0.2, 0.1, 0.4) * 1.3
        smooth = gaussian_filter1d(self.counts.astype(float), blur, axis=1, mode="nearest")
        rows = np.arange(len(smooth))

        def rise(curve: np.ndarray, height: np.ndarray) -> np.ndarray:
            after = np.argmax(curve >= height[:, None], axis=1)
            climb = np.where(after > 0, curve[rows, after] - curve[rows, after - 1], np.nan)
            return after - (curve[rows, after] - height) / climb

        widths = []
        for level in levels:
            height = level * smooth.max(axis=1)
            width = _BINS - 1 - rise(smooth, height) - rise(smooth[:, ::-1], height)
            widths.append(root(width**2 + 8 * math.log(level) * blur**2) * self.step)
        return np.array(widths)


def root(square: np.ndarray) -> np.ndarray:
    """The square root of a difference of squares; NaN where nothing is left."""
    return np.sqrt(np.where(square > 0, square, np.nan))


def fwhm_of(values: np.ndarray) -> float:
    """FWHM of the least-squares Gaussian through `values`; NaN if there is none."""
    return float(Profiles.of(values).gaussians().fwhm[0])
