"""Statistics of many groups of events at once: of each beam, each cell of a map, each depth bin."""

from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from workbench.analysis.profiles import MIN_EVENTS, QUARTILES, Profiles


class Groups:
    """Events that each belong to one of `size` groups. The statistics of an empty group are NaN."""

    def __init__(self, index: np.ndarray, size: int) -> None:
        self.index, self.size = index, size
        self.events = np.bincount(index, minlength=size)

    @cached_property
    def _order(self) -> np.ndarray:
        return np.argsort(self.index.astype(np.min_scalar_type(self.size)), kind="stable")

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Each group's mean."""
        return np.bincount(self.index, values, self.size) / np.where(self.events, self.events, np.nan)

    def quantiles(self, values: np.ndarray, shares: tuple[float, ...]) -> np.ndarray:
        """Quantiles (share, group), interpolated as NumPy's are."""
        ordered = np.append(values[self._order], np.nan)
        bounds = np.append(0, np.cumsum(self.events))
        for start, stop in pairwise(bounds.tolist()):
            ordered[start:stop].sort()
        place = np.where(self.events, bounds[:-1] + np.outer(shares, self.events - 1), len(values))
        below, above = ordered[np.floor(place).astype(int)], ordered[np.ceil(place).astype(int)]
        return below + (above - below) * (place % 1)

    def fwhm(self, values: np.ndarray) -> np.ndarray:
        """FWHM of each group's least-squares Gaussian; NaN where there is none."""
        enough = self.events >= MIN_EVENTS  # only these are tallied, which bounds the memory
        quartiles = self.quantiles(values, QUARTILES)[:, enough]
        kept, row = enough[self.index], np.cumsum(enough) - 1
        widths = np.full(self.size, np.nan)
        widths[enough] = Profiles.between(values[kept], row[self.index[kept]], quartiles).gaussians().fwhm
        return widths


def finite_median(values: ArrayLike) -> float:
    """The median of the finite values; NaN if there are none."""
    finite = np.asarray(values)[np.isfinite(np.asarray(values))]
    return float(np.median(finite)) if finite.size else np.nan


def bin_index(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The bin of each value among evenly spaced `edges`; those outside go to the nearest bin."""
    scaled = (values - edges[0]) * ((len(edges) - 1) / (edges[-1] - edges[0] or 1))
    return np.clip(scaled, 0, len(edges) - 2).astype(np.intp)


def centres(edges: np.ndarray) -> np.ndarray:
    """The middle of each bin."""
    return (edges[1:] + edges[:-1]) / 2


def picture(
    rows: np.ndarray, columns: np.ndarray, row_edges: np.ndarray, column_edges: np.ndarray
) -> np.ndarray:
    """A 2-D histogram over evenly spaced edges: several times quicker than NumPy's, which searches them."""
    inside = (rows >= row_edges[0]) & (rows <= row_edges[-1])
    inside &= (columns >= column_edges[0]) & (columns <= column_edges[-1])
    shape = len(row_edges) - 1, len(column_edges) - 1
    cells = bin_index(rows[inside], row_edges) * shape[1] + bin_index(columns[inside], column_edges)
    return np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape).astype(np.int32)
