"""Repairing a flood's pixels, and dividing them among the crystals."""

import numpy as np

from workbench.core.jit import kernel

_HOT_RATIO = 8.0  # a real peak as narrow as 0.6 pixels stands less than this above its neighbours


@kernel
def repair_pixels(image: np.ndarray, allowance: float) -> np.ndarray:
    """A copy with NaN and hot pixels set to their neighbours' median.

    A hot pixel stands far above its neighbours, even after `allowance` is taken off it.
    """
    height, width = image.shape
    repaired = image.copy()
    around = np.empty(8)
    for y in range(height):
        for x in range(width):
            excess = (image[y, x] - allowance) / _HOT_RATIO
            # Two bright neighbours on opposite corners clear nearly every pixel without a sort.
            if excess <= 0 or (
                0 < y < height - 1
                and 0 < x < width - 1
                and image[y - 1, x - 1] > excess
                and image[y + 1, x + 1] > excess
                and image[y - 1, x + 1] > excess
            ):
                continue
            known = 0
            for v in range(max(y - 1, 0), min(y + 2, height)):
                for u in range(max(x - 1, 0), min(x + 2, width)):
                    if (v != y or u != x) and not np.isnan(image[v, u]):
                        place = known
                        while place and around[place - 1] > image[v, u]:
                            around[place] = around[place - 1]
                            place -= 1
                        around[place] = image[v, u]
                        known += 1
            median = around[known // 2] if known else 0.0
            if np.isnan(excess) or (known and excess > median):
                repaired[y, x] = median
    return repaired


@kernel
def label_pixels(
    height: int, width: int, peak: np.ndarray, shape: np.ndarray, reach: np.ndarray, area: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The likeliest crystal of each pixel (-1 beyond every `reach`), and its log odds over the runner-up.

    `shape` and `reach` hold (xx, xy, yy) of each peak's covariance and of the ellipse that it may claim.
    """
    table = np.full((height, width), -1, np.int16)
    best, odds = np.full((height, width), np.inf, np.float32), np.full((height, width), np.inf, np.float32)
    for n in range(len(peak)):
        xx, xy, yy = shape[n, 0], shape[n, 1], shape[n, 2]
        det = xx * yy - xy * xy
        offset = np.log(det) - 2 * np.log(area[n])
        half = np.sqrt(reach[n, 2])
        lean = reach[n, 1] / reach[n, 2]
        for y in range(max(int(np.ceil(peak[n].imag - half)), 0), min(int(peak[n].imag + half) + 1, height)):
            dy = y - peak[n].imag
            chord = np.sqrt(max((reach[n, 0] - lean * reach[n, 1]) * (1 - dy * dy / reach[n, 2]), 0.0))
            middle = peak[n].real + lean * dy
            for x in range(max(int(np.ceil(middle - chord)), 0), min(int(middle + chord) + 1, width)):
                dx = x - peak[n].real
                cost = (yy * dx * dx - 2 * xy * dx * dy + xx * dy * dy) / det + offset
                if cost < best[y, x]:
                    odds[y, x], best[y, x], table[y, x] = (best[y, x] - cost) / 2, cost, n
                else:
                    odds[y, x] = min(odds[y, x], (cost - best[y, x]) / 2)
    # However weak or crowded, a crystal keeps the pixel under its own peak.
    for n in range(len(peak)):
        x, y = int(np.floor(peak[n].real + 0.5)), int(np.floor(peak[n].imag + 0.5))
        if 0 <= x < width and 0 <= y < height:
            table[y, x] = n
    return table, odds
