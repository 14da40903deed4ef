"""Each channel's signal per photoelectron, from how its variance grows with its mean.

Likelihoods, priors and chi-square need counts, and users bring ADC units with uneven gains. Within a beam,
what is left of a signal after the few patterns of energy, depth and position is counting noise:
variance = photoelectron x (mean - pedestal) + noise^2. A line through many beams gives all three.
"""

from dataclasses import replace

import numpy as np

from workbench.core.parallel import map_threads
from workbench.events.beams import Beams
from workbench.events.conditioning import Conditioning
from workbench.events.photopeak import amplitudes, find_photopeaks, like_their_beam

_BEAMS = 64
_EVENTS = 800
_PATTERNS = 6  # energy, depth and its curvature, x, y, and the broadening by scatter
_LEAST_EVENTS = 24
#: Scatter alone makes the estimated gains differ by about this much, so less is no evidence of uneven ones.
_SYSTEMATIC_SPREAD = 0.05


def _mean_and_variance(signals: np.ndarray, censored: np.ndarray) -> np.ndarray:
    """Mean, counting variance and weight of each channel, from one beam's photopeak events."""
    channels = signals.shape[1]
    mean = signals.mean(axis=0)
    scale = np.sqrt(np.maximum(mean, 0) + 0.1 * abs(mean).mean())
    scaled = (signals - mean) / scale
    patterns = max(min(_PATTERNS, channels // 4), 1)
    residuals, leverage = [], np.zeros(channels)
    # Patterns found in one half are taken out of the other, so that they cannot absorb its noise.
    for found_in, applied_to in ((scaled[::2], scaled[1::2]), (scaled[1::2], scaled[::2])):
        axes = np.linalg.eigh(found_in.T @ found_in)[1][:, -patterns:]
        residuals.append((applied_to - applied_to @ axes @ axes.T) ** 2)
        leverage += (axes**2).sum(axis=1) / 2
    squares = np.concatenate(residuals)
    size = squares.sum(axis=1)
    ordinary = size <= np.median(size) * (1 + 3 * np.sqrt(2 / channels))
    variance = squares[ordinary].mean(axis=0) * scale**2 / np.maximum(1 - leverage, 0.05)
    # Scatter reaches the bright channels most, and a censored one has another variance altogether.
    trust = (1 - leverage) ** 8 / (1 + (mean / np.median(abs(mean) + 1e-30) / 3) ** 2)
    return np.stack(
        [mean, variance, ordinary.sum() * trust * (1e-6 + 1 / (1 + (censored.mean(axis=0) / 0.03) ** 4))]
    )


def _lines(mean: np.ndarray, variance: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Slope and intercept of (beam, channel) variances against means, in relative error."""
    expected = variance.mean(axis=0) * np.ones_like(variance)
    for _ in range(3):
        w = weight / np.maximum(expected, 0.2 * variance.mean(axis=0) + 1e-30) ** 2
        w /= w.sum(axis=0)
        centre, level = (w * mean).sum(axis=0), (w * variance).sum(axis=0)
        slope = (w * (mean - centre) * variance).sum(axis=0) / (
            (w * (mean - centre) ** 2).sum(axis=0) + 1e-30
        )
        expected = level + slope * (mean - centre)
    return slope, level - slope * centre


def _gains(mean: np.ndarray, variance: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Variance over mean by channel, drawn toward the common value as far as chance explains its spread."""
    mean = np.maximum(mean, 0.02 * abs(mean).mean())
    logs = np.log((weight * variance / mean).sum(axis=0) / weight.sum(axis=0) + 1e-30)
    doubt = 3 / weight.sum(axis=0) + _SYSTEMATIC_SPREAD**2
    common = np.median(logs[doubt <= np.median(doubt)])
    real = max(np.average((logs - common) ** 2 - doubt, weights=doubt**-2), 0)
    return np.exp(common + (logs - common) * real / (real + doubt - _SYSTEMATIC_SPREAD**2 + 1e-4))


def estimate_noise(
    raw: np.ndarray, beams: Beams, stated: Conditioning, pedestals_known: bool
) -> Conditioning:
    """`stated` with `photoelectron` and `noise` measured, and `pedestal` if the signals hold one."""
    full = np.flatnonzero(beams.sizes >= np.median(beams.sizes))
    chosen = beams.take(np.sort(np.random.default_rng(0).permutation(full)[:_BEAMS])).thinned(_EVENTS)
    values = raw[chosen.order].astype(np.float32)
    chosen = replace(chosen, order=np.arange(len(values))).where(
        np.isfinite(values[:, ~stated.masked]).all(axis=1)
    )
    if not len(chosen.order):
        return stated
    live, hidden = ~stated.masked, values < stated.threshold
    ordered = np.sort(np.where(hidden, np.inf, values)[chosen.order], axis=0)
    floor, low = np.nan_to_num(ordered[[len(ordered) // 2000, len(ordered) // 50]], posinf=0)
    suspect = not pedestals_known and np.mean(floor[live] > 0) > 0.9
    trial = replace(stated, pedestal=floor) if suspect else stated

    amplitude = amplitudes(values, trial)
    chosen = chosen.where(amplitude[chosen.order] > 0)
    relative = amplitude[chosen.order] / find_photopeaks(values, amplitude, chosen, trial).peak[chosen.beam]
    chosen = chosen.where((relative > 0.8) & (relative < 1.3))
    chosen = like_their_beam(values, chosen, trial)
    usable = np.flatnonzero(chosen.sizes >= _LEAST_EVENTS)
    if not len(usable):
        return stated
    censored = (hidden | (values >= stated.saturation))[:, live]
    signals = trial.counts(values, hidden=0)[:, live].astype(float)
    moments = map_threads(
        lambda beam: _mean_and_variance(signals[chosen[beam]], censored[chosen[beam]]), usable.tolist()
    )
    mean, variance, weight = np.stack(moments, axis=1)
    gain = stated.photoelectron[live]
    mean += (trial.pedestal - stated.pedestal)[live] / gain

    pedestal, noise, shift = stated.pedestal.copy(), stated.noise.copy(), np.zeros(live.sum())
    slope, intercept = _lines(mean, variance, weight)
    if len(usable) >= 6 and np.median(slope) > 0:
        slope = np.where(slope > 0, slope, np.median(slope))
        offset = intercept / slope
        least = 15 if hidden.any() else 2  # photoelectrons; a threshold bends the line too
        # Bright cameras have a floor above zero too, but their line still runs through the origin.
        if (
            suspect
            and np.median(-offset * gain / floor[live].clip(1e-30)) > 0.5
            and -np.median(offset / slope) > least
        ):
            pedestal[live] = np.clip(
                -offset * gain, floor[live] - np.where(hidden.any(axis=0), np.inf, 0)[live], low[live]
            )
            shift = -pedestal[live] / gain
        elif np.mean(signals < 0) > 1e-3:  # only electronic noise makes a signal negative
            shift = np.clip(offset, 0, 3 * max(np.median(offset), 0))
    scale = _gains(mean + shift, variance, weight)
    # Signals without counting noise, such as expected values, get the scale of a million photoelectrons.
    scale = np.maximum(scale, (mean + shift).sum(axis=1).mean() / 1e6)
    noise[live] = np.sqrt(np.maximum(shift, 0) * scale) * gain
    photoelectron = np.full_like(stated.photoelectron, np.median(scale * gain))
    photoelectron[live] = scale * gain
    return replace(stated, pedestal=pedestal, photoelectron=photoelectron, noise=noise)
