"""Tuning: drawing Gaussian peaks, weighing an image with them, and relaxing the springs between them.

`shape` holds the covariance (xx, xy, yy) of each peak. Along a line of pixels a Gaussian changes by a factor
that itself changes by a constant, so that a peak costs a few exponentials and not one a pixel.
"""

import numpy as np

from workbench.core.jit import kernel

_REACH = 3.3  # sigmas; further out the halo outweighs the peak
_OWN_AREA = 0.8  # exponent of a peak's own counts against its neighbours': overlapping peaks share evenly
_OWN_SHAPE = 0.3  # weight of a peak's own width against its neighbours'
_DIMMEST = 0.3  # of the mean area: a neighbourhood below this is taken for dead, not dimly lit
_NARROWEST = 0.3  # pixels squared: a narrower Gaussian falls between the pixels
_OVERSHOOT = 1.85  # steps are lengthened, since overlapping peaks converge slowly; 2 would not converge


@kernel
def _stamp(peak: complex, shape: np.ndarray, height: int, width: int) -> tuple:
    """A peak's box of pixels, its density at the box's corner, and the factors that step from there."""
    xx, xy, yy = shape[0], shape[1], shape[2]
    det = xx * yy - xy * xy
    a, b, c = yy / det, -xy / det, xx / det
    half_x, half_y = _REACH * np.sqrt(xx), _REACH * np.sqrt(yy)
    left, top = max(int(peak.real - half_x + 1), 0), max(int(peak.imag - half_y + 1), 0)
    right, bottom = min(int(peak.real + half_x + 1), width), min(int(peak.imag + half_y + 1), height)
    dx, dy = left - peak.real, top - peak.imag
    corner = np.exp(-0.5 * (a * dx * dx + c * dy * dy) - b * dx * dy) / (2 * np.pi * np.sqrt(det))
    rightward, downward = np.exp(-a * (dx + 0.5) - b * dy), np.exp(-c * (dy + 0.5) - b * dx)
    return (
        left,
        max(right, left),
        top,
        bottom,
        corner,
        rightward,
        downward,
        np.exp(-a),
        np.exp(-b),
        np.exp(-c),
    )


@kernel
def draw_peaks(image: np.ndarray, peak: np.ndarray, shape: np.ndarray, area: np.ndarray) -> None:
    """Add Gaussians of the given areas to `image`."""
    for n in range(len(peak)):
        left, right, top, bottom, first, rightward, downward, xx, xy, yy = _stamp(
            peak[n], shape[n], image.shape[0], image.shape[1]
        )
        first *= area[n]
        for y in range(top, bottom):
            value, factor = first, rightward
            for x in range(np.uint64(left), np.uint64(right)):
                image[y, x] += value
                value, factor = value * factor, factor * xx
            first, downward, rightward = first * downward, downward * yy, rightward * xy


@kernel
def weigh_peaks(image: np.ndarray, peak: np.ndarray, shape: np.ndarray) -> np.ndarray:
    """Sums of `image` times each unit Gaussian times 1, dx, dy, dx dx, dx dy and dy dy: (6, peak)."""
    sums = np.zeros((6, len(peak)))
    for n in range(len(peak)):
        left, right, top, bottom, first, rightward, downward, xx, xy, yy = _stamp(
            peak[n], shape[n], image.shape[0], image.shape[1]
        )
        for y in range(top, bottom):
            value, factor, dx, dy = first, rightward, left - peak[n].real, y - peak[n].imag
            zeroth = linear = square = 0.0
            for x in range(np.uint64(left), np.uint64(right)):
                term = image[y, x] * value
                zeroth, linear, square = zeroth + term, linear + term * dx, square + term * dx * dx
                value, factor, dx = value * factor, factor * xx, dx + 1
            sums[0, n] += zeroth
            sums[1, n] += linear
            sums[2, n] += zeroth * dy
            sums[3, n] += square
            sums[4, n] += linear * dy
            sums[5, n] += zeroth * dy * dy
            first, downward, rightward = first * downward, downward * yy, rightward * xy
    return sums


@kernel
def bound_shapes(shape: np.ndarray, widest: complex) -> None:
    """Keep each covariance wide enough to draw, and its sigmas along x and y within `widest`."""
    for n in range(len(shape)):
        shape[n, 0] = min(max(shape[n, 0], _NARROWEST), widest.real**2)
        shape[n, 2] = min(max(shape[n, 2], _NARROWEST), widest.imag**2)
        most = 0.8 * np.sqrt(shape[n, 0] * shape[n, 2])
        shape[n, 1] = min(max(shape[n, 1], -most), most)


@kernel
def _near_mean(values: np.ndarray, weights: np.ndarray, n: int, cols: int, reach: int) -> float:
    """The weighted mean over the crystals within `reach` of crystal `n`, mirrored at the module's edges."""
    rows, total, weight = len(values) // cols, 0.0, 0.0
    for v in range(n // cols - reach, n // cols + reach + 1):
        start = min(max(v, -v - 1), 2 * rows - 1 - v) * cols
        for u in range(n % cols - reach, n % cols + reach + 1):
            near = start + min(max(u, -u - 1), 2 * cols - 1 - u)
            total, weight = total + weights[near] * values[near], weight + weights[near]
    return total / weight


@kernel
def update_peaks(
    sums: np.ndarray, peak: np.ndarray, shape: np.ndarray, area: np.ndarray, cols: int
) -> tuple[np.ndarray, np.ndarray]:
    """Set each `shape` and `area` from `weigh_peaks` of flood over fit, drawn toward the neighbours'.

    Returns where each peak would go, and how hard it pulls: 1 if it has its neighbours' counts.
    """
    count = len(peak)
    counts, pull, own, target = np.empty(count), np.empty(count), np.empty((3, count)), peak.copy()
    even, mean = np.ones(count), area.mean()
    for n in range(count):
        gain = sums[0, n] + 1e-9
        dx, dy = sums[1, n] / gain, sums[2, n] / gain
        counts[n] = area[n] * gain + 1e-6 * mean
        target[n] += _OVERSHOOT * complex(dx, dy)
        own[0, n], own[1, n] = sums[3, n] / gain - dx * dx, sums[4, n] / gain - dx * dy
        own[2, n] = sums[5, n] / gain - dy * dy
    for n in range(count):
        usual = _near_mean(counts, even, n, cols, 2)
        area[n] = usual * (counts[n] / usual) ** _OWN_AREA
        pull[n] = min(counts[n] / max(usual, _DIMMEST * mean), 1.0) ** 2 + 1e-9
    for moment in range(3):
        values = own[moment]
        for n in range(count):
            pooled = _near_mean(values, pull, n, cols, 1)
            shape[n, moment] = pooled + _OWN_SHAPE * pull[n] * (values[n] - pooled)
    return target, pull


@kernel
def compare(
    image: np.ndarray,
    seen: np.ndarray,
    model: np.ndarray,
    halo: np.ndarray,
    background: float,
    scatter: float,
    ratio: np.ndarray,
) -> float:
    """Add background and halo to `model`, put image over model in `ratio`, and average it on the halo."""
    asked = drawn = 1e-300
    for n in range(len(image)):
        model[n] += background + scatter * halo[n]
        ratio[n] = image[n] / model[n] if seen[n] else 1.0
        asked, drawn = asked + ratio[n] * halo[n], drawn + halo[n]
    return asked / drawn


@kernel
def relax(nodes: np.ndarray, target: np.ndarray, pull: np.ndarray, free: np.ndarray, spring: float) -> None:
    """Move the `free` nodes toward their targets, against springs that keep each cell a parallelogram."""
    rows, cols = nodes.shape
    for _ in range(4):
        for j in range(rows):
            for i in range(cols):
                if not free[j, i]:
                    continue
                total, weight = pull[j, i] * target[j, i], pull[j, i]
                for v in range(j - 1, j + 2, 2):
                    for u in range(i - 1, i + 2, 2):
                        if 0 <= v < rows and 0 <= u < cols:
                            total += spring * (nodes[v, i] + nodes[j, u] - nodes[v, u])
                            weight += spring
                nodes[j, i] = total / weight
