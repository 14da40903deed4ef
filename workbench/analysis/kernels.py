"""The Gaussian fit that every width rests on."""

import math

import numpy as np

from workbench.core.jit import kernel

_ROUNDS = 500
_TOLERANCE = 1e-4


@kernel
def fit_gaussians(counts: np.ndarray, fits: np.ndarray, focus: float) -> None:
    """Refine `fits(row, (centre, sigma, area))`, in bins, to each row of `counts`; NaN where it fails.

    Each event is weighted by the fitted curve to the power `focus` (Basu et al., 1998). At 1 this is the
    least-squares fit in the limit of no binning; toward 0 it becomes maximum likelihood.
    """
    bins = counts.shape[1]
    for row in range(len(counts)):
        centre, sigma = fits[row, 0], fits[row, 1]
        fits[row] = np.nan
        for _ in range(_ROUNDS):
            if not (1.0 < sigma < bins / 2 and 0 < centre < bins):
                break
            total = first = second = 0.0
            reach = 5 * sigma / math.sqrt(focus)
            for n in range(max(0, int(centre - reach)), min(bins, int(centre + reach) + 1)):
                if counts[row, n] > 0:
                    offset = n - centre
                    weight = counts[row, n] * math.exp(-0.5 * focus * (offset / sigma) ** 2)
                    total += weight
                    first += weight * offset
                    second += weight * offset * offset
            shift = first / total
            width = math.sqrt((1 + focus) * max(second / total - shift * shift, 0.0))
            change = abs(shift) + abs(width - sigma)
            centre, sigma = centre + shift, width
            if change < _TOLERANCE * sigma:
                fits[row, 0], fits[row, 1], fits[row, 2] = centre, sigma, total * math.sqrt(1 + focus)
                break
