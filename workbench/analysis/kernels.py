"""The tally and the Gaussian fit that every width rests on."""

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
            start, rate = max(0, int(centre - reach)), focus / sigma**2
            # From bin to bin a Gaussian changes by a factor that itself changes by a constant one.
            offset = start - centre
            curve, factor, bend = (
                math.exp(-0.5 * rate * offset**2),
                math.exp(-rate * (offset + 0.5)),
                math.exp(-rate),
            )
            for count in counts[row, start : int(centre + reach) + 1]:
                weight = count * curve
                total += weight
                first += weight * offset
                second += weight * offset * offset
                offset, curve, factor = offset + 1, curve * factor, factor * bend
            shift = first / total
            width = math.sqrt((1 + focus) * max(second / total - shift * shift, 0.0))
            change = abs(shift) + abs(width - sigma)
            centre, sigma = centre + shift, width
            if change < _TOLERANCE * sigma:
                fits[row, 0], fits[row, 1], fits[row, 2] = centre, sigma, total * math.sqrt(1 + focus)
                break


@kernel
def tally(
    values: np.ndarray, rows: np.ndarray, starts: np.ndarray, steps: np.ndarray, counts: np.ndarray
) -> None:
    """Count each value in its row of `counts`, whose bins have that row's start and step."""
    for n in range(len(values)):
        row = rows[n]
        place = (values[n] - starts[row]) / steps[row]
        if 0 <= place < counts.shape[1]:
            counts[row, int(place)] += 1
