"""Tuning: drawing Gaussian peaks, weighing an image with them, and relaxing the springs between them.

`shape` holds the covariance (xx, xy, yy) of each peak. Along a line of pixels a Gaussian changes by a factor
that itself changes by a constant, so that a peak costs a few exponentials and not one a pixel.
"""

import numpy as np

from workbench.core.jit import kernel

_REACH = 3.3  # sigmas; further out the halo outweighs the peak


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
