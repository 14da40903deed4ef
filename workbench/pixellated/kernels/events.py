"""One pass over a chunk of events. `axes` holds the first edge and the pixels per unit along x, then y."""

import numpy as np

from workbench.core.jit import kernel

GOOD, OUTSIDE, NO_POSITION, NO_ENERGY = range(4)
_BLOCK = 256  # events whose signals stay in cache together


@kernel
def _pixel(x: float, y: float, axes: np.ndarray, height: int, width: int) -> int:
    u, v = (x - axes[0]) * axes[1], (y - axes[2]) * axes[3]
    return int(v) * width + int(u) if 0 <= u < width and 0 <= v < height else -1


@kernel
def weighted_sums(signals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Each row of `weights` times each event's signals. BLAS would round by an event's place in its chunk."""
    sums, column = np.zeros((len(weights), len(signals)), np.float32), np.empty(_BLOCK, np.float32)
    for start in range(0, len(signals), _BLOCK):
        block = signals[start : start + _BLOCK]
        for channel in range(signals.shape[1]):
            for n in range(len(block)):
                column[n] = block[n, channel]
            for row in range(len(weights)):
                weight, part = weights[row, channel], sums[row, start : start + _BLOCK]
                for n in range(len(part)):
                    part[n] += weight * column[n]
    return sums


@kernel
def add_to_flood(
    flood: np.ndarray,
    axes: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    amplitude: np.ndarray,
    window: np.ndarray,
) -> None:
    """Count the events whose amplitude lies in `window`."""
    counts = flood.ravel()
    for n in range(len(x)):
        pixel = _pixel(x[n], y[n], axes, flood.shape[0], flood.shape[1])
        if pixel >= 0 and window[0] <= amplitude[n] <= window[1]:
            counts[pixel] += 1


@kernel
def add_to_spectra(
    spectra: np.ndarray,
    table: np.ndarray,
    axes: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    amplitude: np.ndarray,
    bin_width: float,
    overflow: float,
) -> None:
    """Count each event in the spectrum that `table` gives its pixel. Bins start at 0."""
    regions = table.ravel()
    for n in range(len(x)):
        pixel, place = _pixel(x[n], y[n], axes, table.shape[0], table.shape[1]), amplitude[n] / bin_width
        if pixel >= 0 and regions[pixel] >= 0 and 0 <= place < spectra.shape[1] and amplitude[n] < overflow:
            spectra[regions[pixel], int(place)] += 1


@kernel
def look_up(
    table: np.ndarray,
    axes: np.ndarray,
    kev_per_unit: np.ndarray,
    x: np.ndarray,
    y: np.ndarray,
    amplitude: np.ndarray,
    crystal: np.ndarray,
    energy: np.ndarray,
    status: np.ndarray,
) -> None:
    """Fill in each event's `crystal`, `energy` and `status`."""
    regions = table.ravel()
    for n in range(len(x)):
        pixel = _pixel(x[n], y[n], axes, table.shape[0], table.shape[1])
        found = regions[pixel] if pixel >= 0 else -1
        crystal[n] = found
        if found >= 0:
            energy[n] = amplitude[n] * kev_per_unit[found]
            status[n] = GOOD if abs(energy[n]) < np.inf else NO_ENERGY
        else:
            energy[n] = np.nan
            # Not np.isfinite: it subtracts a value from itself, which reordered sums may turn into 0.
            status[n] = OUTSIDE if abs(x[n] + y[n]) < np.inf else NO_POSITION


@kernel
def invert_tables(tables: np.ndarray, crystal: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The fractional knot at which each event's crystal's rising table takes its value, or NaN."""
    knot = np.full(len(value), np.nan, np.float32)
    for n in range(len(value)):
        if crystal[n] >= 0 and abs(value[n]) < np.inf:
            table, below = tables[crystal[n]], 0
            for k in range(1, len(table) - 1):
                below += table[k] <= value[n]
            way = (value[n] - table[below]) / max(table[below + 1] - table[below], 1e-12)
            knot[n] = below + min(max(way, 0.0), 1.0)
    return knot
