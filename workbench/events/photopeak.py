"""Each beam's photopeak, in a spectrum that also holds noise triggers, Lu-176 and a second gamma line.

The tallest bin is not always the photopeak, so three things decide. Only events whose light looks like
their beam's are counted, which drops noise and most background at any amplitude. A peak at 1.3 to 1.9
times the tallest one makes that a Compton edge; Na-22's 1275 keV line and its edge lie above 2. And a beam
must agree with its neighbours.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.parallel import map_threads, slices
from workbench.events.beams import Beams
from workbench.events.conditioning import Conditioning

#: A beam with fewer events than this has no spectrum of its own.
LEAST_EVENTS = 20
#: Standard deviations from a Gaussian's top to a tenth of its height.
SIGMAS_TO_TENTH = np.sqrt(2 * np.log(10))
_SAMPLE = 700_000  # events in all; more do not move the peaks
_PART = 8192  # events at a time, which stay in cache
_BIN = 0.01  # in the logarithm of the amplitude
_BINS = 600
_BLUR = 3.5  # bins; a little under the standard deviation of a good photopeak
_VALLEY = 0.6  # of a peak's height: what the spectrum must fall to below a photopeak
_NEIGHBOURS = 8
_STRAY = 0.3  # in the logarithm: the least departure from the neighbours that rules a peak out


class Photopeaks(NamedTuple):
    """Amplitudes by beam, NaN where there is no photopeak."""

    peak: np.ndarray
    tenth: np.ndarray  #: where the upper flank has fallen to a tenth of the peak's height


def amplitudes(raw: np.ndarray, conditioning: Conditioning) -> np.ndarray:
    """Each event's summed signal, with pedestals and uneven gains taken out."""
    parts = map_threads(lambda part: conditioning.amplitude(raw[part]), slices(len(raw), _PART))
    return np.concatenate([np.empty(0, np.float32), *parts])


def summed_counts(raw: np.ndarray, beams: Beams, conditioning: Conditioning) -> np.ndarray:
    """(beam, detector) sums of the counts."""
    from scipy.sparse import csr_array

    def add(some: Beams) -> np.ndarray:
        counts = conditioning.counts(raw[some.order], hidden=0)
        member = np.ones(len(counts), np.float32), np.arange(len(counts)), some.starts
        return csr_array(member, (len(some), len(counts))) @ counts

    return np.concatenate(map_threads(add, beams.blocks(_PART)))


def beam_likeness(raw: np.ndarray, beams: Beams, conditioning: Conditioning) -> np.ndarray:
    """For each entry of `beams.order`, whether its light is more like its beam's than the scan's."""

    def pattern(light: np.ndarray) -> np.ndarray:
        light = np.maximum(light, 0) + np.finfo(np.float32).tiny
        return np.log(light / light.sum(axis=-1, keepdims=True) + np.float32(1e-3 / light.shape[-1]))

    light = summed_counts(raw, beams.thinned(150), conditioning)
    contrast = pattern(light) - pattern(light.sum(axis=0))
    beam = beams.beam

    def test(part: slice) -> np.ndarray:
        return (
            np.einsum("ed,ed->e", conditioning.counts(raw[beams.order[part]], hidden=0), contrast[beam[part]])
            >= 0
        )

    return np.concatenate([np.empty(0, bool), *map_threads(test, slices(len(beam), _PART))])


def like_their_beam(raw: np.ndarray, beams: Beams, conditioning: Conditioning) -> Beams:
    """Photopeak events without the background from elsewhere in the crystal."""
    alike = beam_likeness(raw, beams, conditioning)
    # Where many fail, the scan covers so small a patch that the test is a toss-up.
    return beams.where(alike) if alike.sum() > 0.7 * len(alike) else beams


def _between(
    spectra: np.ndarray, centre: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """Bins from `low` to `high` times each spectrum's `centre` amplitude, and their contents."""
    offsets = np.arange(round(np.log(low) / _BIN), round(np.log(high) / _BIN) + 1)
    bins = np.clip(centre[:, None] + offsets, 0, _BINS - 1)
    return bins, np.take_along_axis(spectra, bins, 1)


def _tallest(
    spectra: np.ndarray, centre: np.ndarray, low: float, high: float
) -> tuple[np.ndarray, np.ndarray]:
    """The tallest bin in a range, and its height if it is a peak with a valley below it, else 0."""
    bins, heights = _between(spectra, centre, low, high)
    best = heights.argmax(axis=1)
    rows = np.arange(len(bins))
    top, height = bins[rows, best], heights[rows, best]
    valley = _between(spectra, top, 0.62, 0.9)[1].min(axis=1)
    summit = _between(spectra, top, 0.98, 1.02)[1].max(axis=1) <= height
    return top, np.where(summit & (valley < _VALLEY * height), height, 0)


def _summit_and_tenth(spectra: np.ndarray, peak: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where a peak and the tenth maximum above it lie between the bins, so that neither moves in jumps."""
    below, top, above = _between(spectra, peak, 0.99, 1.01)[1].T
    summit = peak + np.clip((above - below) / np.maximum(2 * (2 * top - above - below), 1e-12), -0.5, 0.5)
    flank = _between(spectra, peak, 1, 2)[1]
    flank = flank - flank.min(axis=1, keepdims=True)
    flank -= 0.1 * flank[:, :1]
    after = np.maximum(np.argmax(flank <= 0, axis=1), 1)
    high, low = np.take_along_axis(flank, after[:, None] - [1, 0], 1).T
    return summit, peak + after + low / np.maximum(high - low, 1e-12)


def _from_neighbours(positions: np.ndarray, values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each beam's value as a plane through its nearest known neighbours predicts it."""
    from scipy.spatial import KDTree

    sources = np.flatnonzero(known)
    near = sources[KDTree(positions[sources]).query(positions, min(_NEIGHBOURS + 1, len(sources)))[1]]
    offsets = positions[near] - positions[:, None]
    design = np.dstack([np.ones(near.shape), offsets / np.abs(offsets).max()])
    usual = np.nanmedian(np.where(offsets.any(axis=2), values[near], np.nan), axis=1)[:, None]
    weights = offsets.any(axis=2) / (1 + ((values[near] - usual) * _BIN / _STRAY) ** 8)
    normal = np.einsum("bn,bnp,bnq->bpq", weights, design, design) + np.diag([1e-9, 1e-6, 1e-6])
    return np.linalg.solve(normal, np.einsum("bn,bnp,bn->bp", weights, design, values[near])[..., None])[
        :, 0, 0
    ]


def spectrum_peaks(
    values: np.ndarray,
    group: np.ndarray,
    groups: int,
    weights: np.ndarray | None = None,
    positions: np.ndarray | None = None,
) -> Photopeaks:
    """The photopeak of each group's positive `values`. With `positions`, neighbours must agree."""
    from scipy.ndimage import gaussian_filter1d

    logs = np.log(values)
    lowest = np.quantile(logs, 0.999) + 1 - _BINS * _BIN if len(logs) else 0.0
    bins = np.clip((logs - lowest) / _BIN, 0, _BINS - 1).astype(int)
    spectra = np.bincount(group * _BINS + bins, weights, groups * _BINS).reshape(-1, _BINS).astype(float)
    spectra[:, [0, -1]] = 0
    spectra = gaussian_filter1d(spectra, _BLUR, axis=1, mode="constant")
    least = 3 / (_BLUR * np.sqrt(2 * np.pi))  # the height of three equal amplitudes
    thin = np.bincount(group, minlength=groups) < LEAST_EVENTS

    # Weighting by the root of the amplitude handicaps whatever noise is left.
    peak = (spectra * np.exp(0.5 * _BIN * np.arange(_BINS))).argmax(axis=1)
    tallest = spectra[np.arange(groups), peak]
    peak, height = _tallest(spectra, peak, 0.9, 1.1)
    above, rival = _tallest(spectra, peak, 1.3, 1.9)
    # A photopeak smeared by depth has bumps above it, but unlike a Compton edge it has a deep valley below.
    edge = _between(spectra, peak, 0.75, 0.9)[1].min(axis=1) > 0.4 * tallest
    better = edge & (rival > np.maximum(0.2 * tallest, 2 * least))
    peak, height = np.where(better, above, peak), np.where(better, rival, height)
    found = (height > least) & ~thin

    if positions is not None and found.sum() > _NEIGHBOURS:
        expected = (
            _from_neighbours(positions, peak.astype(float), found).clip(0, _BINS - 1).round().astype(int)
        )
        doubtful = ~found | (
            abs(peak - expected) > max(_STRAY / _BIN, 7 * np.median(abs(peak - expected)[found]))
        )
        again, height = _tallest(spectra, expected, 0.8, 1.25)
        peak = np.where(doubtful, np.where(thin, expected, again), peak)
        found = ~doubtful | thin | (height > np.maximum(least, 0.1 * tallest))

    summit, tenth = _summit_and_tenth(spectra, peak)
    # The blur's own width is taken out.
    sigma = np.sqrt(np.maximum(((tenth - summit) / SIGMAS_TO_TENTH) ** 2 - _BLUR**2, 1.5**2))
    value = np.where(found, np.exp(lowest + (summit + 0.5) * _BIN), np.nan)
    return Photopeaks(value, value * np.exp(SIGMAS_TO_TENTH * sigma * _BIN))


def find_photopeaks(
    raw: np.ndarray, amplitude: np.ndarray, beams: Beams, conditioning: Conditioning
) -> Photopeaks:
    """The photopeak of each beam, whose events must have a finite `amplitude` above 0."""
    sample = beams.thinned(int(np.clip(_SAMPLE // len(beams), 300, 3000)))
    # The others still count a little: in a scan of one small patch the test is a toss-up.
    weights = np.where(beam_likeness(raw, sample, conditioning), 1.0, 0.02)
    return spectrum_peaks(amplitude[sample.order], sample.beam, len(beams), weights, beams.positions)


def stray_beams(raw: np.ndarray, beams: Beams, conditioning: Conditioning) -> np.ndarray:
    """Beams whose mean light is far from that of most of their neighbours: a wrong position, or no beam."""
    from scipy.spatial import KDTree

    few, stray = beams.thinned(100), np.zeros(len(beams), bool)
    used = np.flatnonzero(few.sizes >= LEAST_EVENTS)
    if len(used) <= 3 * _NEIGHBOURS:
        return stray
    light = np.maximum(summed_counts(raw, few, conditioning)[used], 0)
    shapes = np.sqrt(light / light.sum(axis=1, keepdims=True))
    apart, near = KDTree(beams.positions[used]).query(beams.positions[used], range(2, _NEIGHBOURS + 2))
    change = np.linalg.norm(shapes[near] - shapes[:, None], axis=2) / np.maximum(
        apart, np.median(apart[:, 0])
    )
    stray[used] = np.median(change, axis=1) > 2.5 * np.quantile(np.median(change, axis=1), 0.9)
    return stray
