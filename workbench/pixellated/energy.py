"""Each crystal's spectrum, photopeak and energy resolution.

Crystals differ in gain but share a spectrum's shape. So they are lined up on a logarithmic axis, the
photopeak is told from other lines once, on their sum, and only then is it fitted crystal by crystal.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import ndimage, special

from workbench.core.labels import FWHM_PER_SIGMA

_LOG_STEP = 0.02  # width of a logarithmic bin
_LOG_RANGE = 45.0  # top over bottom of the logarithmic axis
_MOST_SHIFT = 50  # bins: a crystal's gain may differ from the module's by a factor of 2.7
_SODIUM_RATIO = 1275 / 511
_COMPTON_EDGE = 2 / 3  # of 511 keV
_FIT_SAMPLES, _FIT_REACH = 24, 3.0  # bins of the fit, and the sigmas that they cover on each side
_WIDTH_SPREAD = 0.25  # how far a crystal's log width is expected to lie from the module's
_FEWEST = 25  # events in a photopeak; with fewer, its place is not good to a few per cent
_WIDEST = 0.5  # FWHM over photopeak, beyond which it is the hump of a continuum such as Lu-176's
_SIGNIFICANT = 3.0  # standard errors by which its area must differ from nothing


class EnergyStatus(IntEnum):
    """Whether a crystal's photopeak was measured."""

    GOOD = 0
    FEW_COUNTS = 1
    NO_PEAK = 2
    STALE = 3  # measured before an edit changed the crystal's region


class Photopeaks(NamedTuple):
    """One value per spectrum; NaN unless its status is good."""

    centre: np.ndarray  # in bins from 0
    resolution: np.ndarray  # FWHM / centre
    status: np.ndarray


def _rebinned(spectra: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Counts between fractional bin edges, which are (edge) or (spectrum, edge)."""
    edges = np.broadcast_to(edges.clip(0, spectra.shape[1]), (len(spectra), edges.shape[-1]))
    whole = np.minimum(edges.astype(int), spectra.shape[1] - 1)
    running = np.take_along_axis(np.cumsum(spectra, axis=1), whole, 1)
    return np.diff(running - (whole + 1 - edges) * np.take_along_axis(spectra, whole, 1)).clip(0)


def _prominence(counts: np.ndarray) -> np.ndarray:
    """Height of each bin above the higher of its two flanks, so that an edge or a slope has none."""
    smooth = ndimage.gaussian_filter1d(counts, 1.2, mode="nearest")
    behind, ahead = (ndimage.minimum_filter1d(smooth, 17, origin=k, mode="nearest") for k in (8, -8))
    return ndimage.uniform_filter1d(smooth - np.maximum(behind, ahead), 5)


def _photopeak_bin(counts: np.ndarray) -> np.ndarray:
    """The likeliest photopeak of logarithmic spectra. Light, not counts, ranks it above noise and X-rays."""
    return (_prominence(counts) * np.exp(_LOG_STEP * np.arange(counts.shape[-1]))).argmax(axis=-1)


def _shifted(counts: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Each row moved down by its shift, with its end values continued."""
    return np.take_along_axis(
        counts, (np.arange(counts.shape[1]) + shifts[:, None]).clip(0, counts.shape[1] - 1), 1
    )


def _first_guess(spectra: np.ndarray) -> tuple[np.ndarray, float]:
    """Each spectrum's photopeak in bins, and the module's sigma over photopeak."""
    edges = spectra.shape[1] * np.exp(np.arange(-np.log(_LOG_RANGE), 0, _LOG_STEP))
    counts = _rebinned(spectra, edges)
    bins = counts.shape[1]
    own = _photopeak_bin(counts)
    shifts = own - int(np.median(own))
    trials = np.arange(-_MOST_SHIFT, _MOST_SHIFT + 1)
    for _ in range(3):
        template = _shifted(counts, shifts).sum(axis=0)
        line = int(_photopeak_bin(template))
        # Na-22: a line 2.5 times lower (1.85 if the sensors saturate) with as many counts is 511 keV.
        lower = line - round(np.log(_SODIUM_RATIO) / _LOG_STEP) + np.arange(-3, 16)
        height = _prominence(template)
        if lower[0] >= 0 and height[lower].max() > 0.9 * height[line]:
            line = int(lower[height[lower].argmax()])
        # Noise and the trigger threshold do not move with the gain, so the low end has no say.
        seen = np.arange(bins) > np.median(shifts) + line + np.log(0.4) / _LOG_STEP
        shape = ndimage.gaussian_filter1d(template, 1.0) + 0.01 * template[line] + 1e-9
        shapes = _shifted(np.tile(shape, (len(trials), 1)), -trials)[:, seen]
        shifts = trials[
            (counts[:, seen] @ np.log(shapes / shapes.sum(axis=1, keepdims=True)).T).argmax(axis=1)
        ]
    above = np.r_[template[line:], 0] < template[line] / 2
    half_width = max(above.argmax() - 0.5, 1.0) * _LOG_STEP
    return edges[0] * np.exp((line + shifts + 0.5) * _LOG_STEP), 2 * half_width / FWHM_PER_SIGMA


def _fit(
    spectra: np.ndarray, centre: np.ndarray, sigma: np.ndarray, span: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Poisson fits of a Gaussian on a step, a Compton edge and a constant: centre, sigma, area, its error."""
    edges = np.linspace(-_FIT_REACH, _FIT_REACH, _FIT_SAMPLES + 1)
    place = (edges[1:] + edges[:-1]) / 2
    bounds = centre[:, None] + sigma[:, None] * edges
    counts, recorded = _rebinned(spectra, bounds), (bounds[:, :-1] >= span[0]) & (bounds[:, 1:] <= span[1])
    # At a poor resolution the Compton edge reaches under the peak.
    compton = special.ndtr(((_COMPTON_EDGE - 1) * (centre / sigma)[:, None] - place) / np.sqrt(_COMPTON_EDGE))
    unit = counts.mean(axis=1, keepdims=True) + 0.01
    # Height, shift, log width, step, edge and constant; heights are in units of the mean bin.
    values = np.tile([2.0, 0, 0, 0.1, 0.1, 0.05], (len(spectra), 1))
    prior = np.array([1e-3, 0.3, _WIDTH_SPREAD**-2, 10, 1, 10])
    for _ in range(6):
        height, shift, width, step, edge, constant = values.T[..., None]
        offset = (place - shift) * np.exp(-width)
        bell, below = np.exp(-0.5 * offset**2), special.ndtr(-offset)
        model = height * bell + step * below + edge * compton + constant
        slope = height * bell * offset
        slopes = np.stack(
            [bell, slope * np.exp(-width), slope * offset, below, compton, np.ones_like(bell)], axis=1
        )
        weighted = slopes * (recorded * unit / (model + 0.02))[:, None]
        information = weighted @ slopes.swapaxes(1, 2) + np.diag(prior)
        score = weighted @ (counts / unit - model)[..., None] - (prior * values)[..., None]
        # A background that is held at zero must not steer the other values.
        held = (values <= 0) & (score[..., 0] < 0) & (np.arange(6) > 2)
        information += 1e9 * held[:, None] * np.eye(6)
        values += np.linalg.solve(information, score)[..., 0].clip(-0.7, 0.7)
        values = values.clip([1e-3, -2, -1, 0, 0, 0], [np.inf, 2, 1, np.inf, np.inf, np.inf])
    area = unit[:, 0] * np.exp(values[:, 2]) * np.sqrt(2 * np.pi) / (edges[1] - edges[0])
    error = np.sqrt(np.linalg.inv(information)[:, 0, 0])
    return centre + sigma * values[:, 1], sigma * np.exp(values[:, 2]), area * values[:, 0], area * error


def fit_photopeaks(spectra: np.ndarray) -> Photopeaks:
    """The photopeak of each (crystal, bin) spectrum of one module, whose equal bins start at 0."""
    spectra = spectra.astype(float)
    centre, width = _first_guess(spectra)
    # A threshold or a window in the electronics may cut through a peak; beyond it nothing is known.
    filled = np.flatnonzero(spectra.any(axis=0))
    span = filled[[0, -1]] + [1, 0] if len(filled) > _FIT_SAMPLES // 2 else np.array([0, spectra.shape[1]])
    for _ in range(2):
        guess = centre
        centre, sigma, area, error = _fit(spectra, guess, np.hypot(width * guess, 0.4), span)
        centre = centre.clip(1)
        width = min(float(np.average(sigma / centre, weights=area)), 0.25)
    total = _rebinned(spectra, guess[:, None] * (1 + _FIT_REACH * width * np.array([-1, 1])))[:, 0]
    clear = (area > _SIGNIFICANT * error) & (area > 0.3 * total) & (np.abs(centre - guess) < width * guess)
    clear &= (
        (FWHM_PER_SIGMA * sigma < _WIDEST * centre) & (centre - sigma > span[0]) & (centre + sigma < span[1])
    )
    # Where most crystals have counts and yet no peak, the others' peaks are chance.
    clear &= 2 * clear.sum() >= (total >= 4 * _FEWEST).sum()
    status = np.select(
        [total < _FEWEST, ~clear], [EnergyStatus.FEW_COUNTS, EnergyStatus.NO_PEAK], EnergyStatus.GOOD
    )
    centre = np.where(status == EnergyStatus.GOOD, centre, np.nan)
    # Binning, once into the spectrum and once for the fit, adds a known variance.
    binning = 1 / 6 + (2 * _FIT_REACH / _FIT_SAMPLES * sigma) ** 2 / 12
    return Photopeaks(centre, FWHM_PER_SIGMA * np.sqrt(np.maximum(sigma**2 - binning, 0.01)) / centre, status)
