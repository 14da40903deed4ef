"""Compensation and filtering: from a flood as it was recorded to the image that the lattice learns from."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage, spatial

from workbench.core.errors import WorkbenchError
from workbench.pixellated.kernels.growth import interpolate
from workbench.pixellated.kernels.image import repair_pixels
from workbench.pixellated.layout import Axes

_SMOOTHING = 0.12  # spacings: evens out counting noise but keeps crowded peaks apart
_PITCH = 9.0  # canvas pixels a crystal: fewer blur crowded edges, more cost time
_MIN_SPAN = 130.0  # canvas pixels across the module, since small arrays can afford more
_MARGIN = 1.0  # crystals kept round the module
_NOISE_SPIKE = 12.0  # counts that noise on an empty background stays below
_HOT_LEVEL = 5.0  # times the usual lit pixel; a spike below this does no harm
_SHOULDER = 4.0  # times the surroundings, above which a spike's neighbours show it to be a real peak
_EVEN = 0.3  # relative scatter of the distances between spikes in a lattice; at random it is 0.52
_BLINDING = 10.0  # times the brightest peaks
_FEWEST_EVENTS = 10  # a crystal
_BORDER_STEP = 3.0  # a frame this much brighter than the line inside it is overflow, not crystals
_BLOCKS = 48  # along each side of the coarse image that shows the module's outline


@dataclass(frozen=True)
class Canvas:
    """The module cut out of its flood and resampled, so that the work depends on the crystals alone."""

    image: np.ndarray  #: counts in each canvas pixel
    filtered: np.ndarray  #: the same, smoothed and without the background
    seen: np.ndarray  #: false beyond the flood's edge, where counts are unknown and not zero
    floor: float  #: the even background in `image`
    axes: Axes  #: the canvas's pixels in the flood's pixels
    pitch: complex  #: mean distance between crystals in canvas pixels, along x and y
    crystals: int
    events: float  #: independent events a crystal, as the noise shows them
    noise: float  #: variance over mean of the counts: 1 for a histogram of events


def sample(image: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The image at positions x + iy, interpolated, and 0 outside it."""
    return interpolate(image, points.ravel()).reshape(points.shape)


def quantiles(mass: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Where a profile's running sum reaches `fractions` of its total, in bins whose centre is their index."""
    running = np.maximum.accumulate(np.r_[0, np.cumsum(mass)])
    return np.interp(fractions * running[-1], running, np.arange(len(running)) - 0.5)


def _clear_border(image: np.ndarray) -> bool:
    """Overwrite a bright frame with the line inside it; true if there was one."""
    found = False
    for side in (image, image[::-1], image.T, image.T[::-1]):
        level = side[: max(2, len(side) // 12)].mean(axis=1)
        plateau = np.minimum.accumulate(level)[:-1]
        steps = (plateau > _BORDER_STEP * level[1:]) & (plateau > image.mean())
        if steps.any():
            inside = np.flatnonzero(steps)[-1] + 1
            side[:inside], found = side[inside], True
    return found


def _are_peaks(spikes: np.ndarray, rest: np.ndarray, crystals: int, unit: float) -> bool:
    """Whether spikes are crystals' peaks as sharp as a pixel: most have shoulders, or they lie evenly."""
    if spikes.sum() < 4:
        return False
    near, wide = (ndimage.uniform_filter(rest, size)[spikes] for size in (3, 9))
    if np.mean(near > _SHOULDER * wide + unit) > 0.5:
        return True
    labels, count = ndimage.label(spikes, np.ones((3, 3)))
    if not 0.6 * crystals < count < 1.2 * crystals:
        return False
    places = np.argwhere(spikes)[np.unique(labels[spikes], return_index=True)[1]]
    distances = spatial.KDTree(places).query(places, 2)[0][:, 1]
    return bool(distances.std() < _EVEN * distances.mean())


def clean(counts: np.ndarray, crystals: int) -> tuple[np.ndarray, tuple[str, ...]]:
    """A flood without NaN, negative or hot pixels or a bright border, and a sentence on each repair."""
    image = np.array(counts, np.float64, order="C")
    known = np.isfinite(image)
    image[~known] = np.nan
    np.maximum(image, 0, out=image)
    lit = image[image > 0]
    if not lit.size:
        raise WorkbenchError(
            "The flood is empty: no pixel holds a count. Check the file and the energy window."
        )
    repairs = [] if known.all() else [f"{(~known).sum()} pixels were not numbers and were filled in."]
    # Clusters of hot pixels shield each other, but outshine all real peaks.
    rank = len(lit) - 1 - min(max(crystals // 2, len(lit) // 200), len(lit) // 2)
    blinding = image > _BLINDING * np.partition(lit, rank)[rank]
    allowance = max(_NOISE_SPIKE * lit.min(), _HOT_LEVEL * np.median(lit[:: len(lit) // 2000 + 1]))
    shaded = np.where(blinding, np.nan, image)
    repaired = repair_pixels(shaded, allowance)
    hot = np.count_nonzero(known & (repaired != image))
    dots = len(lit) < min(4 * crystals, image.size / 10) and np.median(lit) > _FEWEST_EVENTS
    if dots or _are_peaks(repaired < shaded, repaired, crystals, lit.min()):
        repaired, hot = ndimage.gaussian_filter(repair_pixels(shaded, np.inf), 1.0), blinding.sum()
    if hot:
        repairs.append(f"{hot} hot pixels were left out.")
    if np.ptp(repaired) > 0 and _clear_border(repaired):
        repairs.append("A bright border round the image was left out.")
    if np.ptp(repaired) == 0:
        raise WorkbenchError(
            "The flood is flat: it shows no crystals. Check the file, its dtype and its shape."
        )
    return repaired, tuple(repairs)


def _rebin(image: np.ndarray, edges_y: np.ndarray, edges_x: np.ndarray, outside: float = 0.0) -> np.ndarray:
    """Counts between edges given in pixels from the image's corner, with `outside` per pixel beyond it."""
    binned = image - outside
    for edges in (edges_y, edges_x):
        running = np.zeros((len(binned) + 1, binned.shape[1]))
        np.cumsum(binned, axis=0, out=running[1:])
        inside = edges.clip(0, len(binned))
        whole = np.minimum(inside.astype(int), len(binned) - 1)
        binned = np.diff(running[whole] + (inside - whole)[:, None] * binned[whole], axis=0).T
    return np.ascontiguousarray(binned + outside * np.outer(np.diff(edges_y), np.diff(edges_x)))


def _outline(image: np.ndarray, noise: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The background per pixel, and the module's first and last pixel along y and along x."""
    size = np.array(image.shape) / _BLOCKS
    blocks = _rebin(image, *(np.arange(_BLOCKS + 1) * step for step in size))
    frame = np.r_[blocks[0], blocks[-1], blocks[:, 0], blocks[:, -1]]
    quartile, top = np.quantile(blocks, [0.25, 0.998])
    floor = min(np.median(frame), quartile + np.sqrt(noise * quartile))
    # Far from the module, the background's noise would add up to more than an outer row's counts.
    lit = blocks - floor >= min(0.03 * (top - floor) + 5 * np.sqrt(noise * floor), (top - floor) / 2)
    ends = []
    for axis in (0, 1):
        first, last = np.flatnonzero(lit.any(axis=1 - axis))[[0, -1]]
        ends.append(slice(int(max(first - 1, 0) * size[axis]), int((last + 2) * size[axis]) + 1))
    excess = image[*ends] - floor / size.prod()
    y, x = (ends[k].start + quantiles(excess.sum(axis=1 - k), np.array([0.01, 0.99])) for k in (0, 1))
    return float(floor / size.prod()), y, x


def _noise(image: np.ndarray) -> float:
    """Variance over mean, from the finest detail of the image, which peaks hardly reach."""
    part = image[: len(image) // 2 * 2, : image.shape[1] // 2 * 2]
    a, b, c, d = part[::2, ::2], part[::2, 1::2], part[1::2, ::2], part[1::2, 1::2]
    total = a + b + c + d
    ratio = (a - b - c + d)[total > 0] ** 2 / total[total > 0]
    # Very sharp peaks do reach it, but only in a few places.
    return (
        float(np.minimum(ratio, 6 * np.quantile(ratio[:: len(ratio) // 4000 + 1], 0.75)).mean())
        if ratio.size
        else np.inf
    )


def prepare(image: np.ndarray, rows: int, cols: int) -> Canvas:
    """The canvas of a cleaned flood of `rows` x `cols` crystals."""
    noise = max(_noise(image), 1e-12 * image.sum())
    if not image.sum() > _FEWEST_EVENTS * noise * rows * cols:
        raise WorkbenchError(
            f"The flood holds fewer than {_FEWEST_EVENTS} events for each of {rows} x {cols} crystals. "
            "Check the file, or acquire for longer."
        )
    floor, *ends = _outline(image, noise)
    edges, pitches = [], []
    for (first, last), count, name in zip(ends, (rows, cols), ("rows", "columns"), strict=True):
        spacing = (last - first) / count
        if spacing < 1.5:
            raise WorkbenchError(
                f"The flood's counts span {last - first:.0f} pixels, too few for {count} {name}. "
                "Check rows and cols, or histogram the events more finely."
            )
        pitches.append(max(_PITCH, _MIN_SPAN / count))
        margin = (_MARGIN + 0.07 * count) * min(1, count / 8)  # a turned module's corners stick out
        steps = np.arange(round((count + 2 * margin) * pitches[-1]) + 1) / pitches[-1]
        edges.append(first + 0.5 + (steps - margin) * spacing)
    scale = complex(edges[1][1] - edges[1][0], edges[0][1] - edges[0][0])
    canvas = np.maximum(_rebin(image, edges[0], edges[1], floor), 0)
    if not canvas.any():
        raise WorkbenchError("The flood shows no module, only stray counts. Check the file.")
    inside = [(at[:-1] >= 0) & (at[1:] <= size) for at, size in zip(edges, image.shape, strict=True)]
    return Canvas(
        image=canvas,
        filtered=ndimage.gaussian_filter(
            canvas - floor * scale.real * scale.imag, _SMOOTHING * np.array(pitches)
        ),
        seen=np.outer(*inside),
        floor=floor * scale.real * scale.imag,
        axes=Axes(complex(edges[1][0], edges[0][0]) + (scale - (1 + 1j)) / 2, scale),
        pitch=complex(pitches[1], pitches[0]),
        crystals=rows * cols,
        noise=noise,
        events=canvas.sum() / noise / (rows * cols),
    )
