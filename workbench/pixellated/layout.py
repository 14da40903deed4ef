"""How floods and crystal maps are laid out, and the checks on them.

Bare arrays are (row, column); labelled ones are (i, j), with i the column and j the row.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_count
from workbench.core.labels import variable
from workbench.core.provenance import provenance_of, to_json

PIXELS = ("pixel_y", "pixel_x")
FEWEST_LINES, MOST_LINES = 2, 128  # rows or columns; the table's int16 holds 128 x 128
MOST_PIXELS = 4096  # along a side of a flood


@dataclass(frozen=True)
class Axes:
    """The flood's coordinates: those of pixel (0, 0) and the step a pixel, each as x + iy."""

    first: complex
    step: complex

    @classmethod
    def of(cls, flood: xr.Dataset) -> "Axes":
        """The axes of a flood or a map. Without coordinates, a pixel's centre is its index."""
        first, step = [], []
        for name in ("pixel_x", "pixel_y"):
            centres = flood[name].values
            numeric = centres.dtype.kind in "iuf"
            steps = np.diff(centres.astype(float)) if numeric else np.zeros(1)
            if not np.ptp(steps) < 0.05 * abs(steps.mean()):
                raise WorkbenchError(
                    f"The flood's {name} must be evenly spaced numbers; got {centres[:4]} ..."
                )
            first.append(float(centres[0]))
            step.append(steps.mean())
        return cls(complex(*first), complex(*step))

    def to_flood(self, pixels: np.ndarray) -> np.ndarray:
        """Pixel positions in the flood's coordinates."""
        return self.first + pixels.real * self.step.real + 1j * pixels.imag * self.step.imag

    def to_pixels(self, points: np.ndarray) -> np.ndarray:
        """Flood coordinates as pixel positions."""
        shifted = points - self.first
        return shifted.real / self.step.real + 1j * shifted.imag / self.step.imag

    @property
    def shape_scale(self) -> np.ndarray:
        """What turns a covariance (xx, xy, yy) in pixels into one in the flood's coordinates."""
        return np.array([self.step.real**2, self.step.real * self.step.imag, self.step.imag**2])

    def then(self, outer: "Axes") -> "Axes":
        """The axes that result when these coordinates are themselves pixels of `outer`."""
        step = complex(self.step.real * outer.step.real, self.step.imag * outer.step.imag)
        return Axes(complex(outer.to_flood(np.array(self.first))), step)

    @property
    def binning(self) -> np.ndarray:
        """The axes as the event kernels take them."""
        edge = self.first - self.step / 2
        return np.array([edge.real, 1 / self.step.real, edge.imag, 1 / self.step.imag])


def flood_image(flood: xr.Dataset) -> np.ndarray:
    """The counts of a flood or a map as (pixel_y, pixel_x)."""
    counts = flood["counts"]
    if set(counts.dims) != set(PIXELS) or counts.dtype.kind not in "iufb":
        raise WorkbenchError(
            f"A flood needs numeric counts(pixel_y, pixel_x); got {counts.dtype} along {dict(counts.sizes)}. "
            "Give one module's counts, not a colour picture or a stack."
        )
    if not 8 <= min(counts.shape) <= max(counts.shape) <= MOST_PIXELS:
        raise WorkbenchError(f"A flood needs 8 to {MOST_PIXELS} pixels a side; got {dict(counts.sizes)}.")
    return counts.transpose(*PIXELS).values


def line_count(name: str, given: Any, *sources: xr.Dataset | None) -> int:
    """`rows` or `cols` as given, or else as the first of the `sources` that states it."""
    stated = (source.attrs.get(name) for source in sources if source is not None)
    count = next((value for value in (given, *stated) if value is not None), None)
    if count is None:
        raise WorkbenchError(f"Give {name}: the data do not say how many crystals the module has.")
    return require_count(name, count, FEWEST_LINES, MOST_LINES)


def per_crystal(values: np.ndarray, units: str, long_name: str, *more_dims: str) -> xr.Variable:
    """A bare (row, column, ...) array as a variable along (i, j, ...)."""
    return variable(("i", "j", *more_dims), values.swapaxes(0, 1), units, long_name)


def bare(crystals: xr.Dataset, name: str) -> np.ndarray:
    """A per-crystal variable as a bare (row, column, ...) array."""
    return crystals[name].transpose("j", "i", ...).values


def peaks_of(crystals: xr.Dataset) -> np.ndarray:
    """A map's peaks as x + iy, (row, column)."""
    return bare(crystals, "peak_x") + 1j * bare(crystals, "peak_y")


def lut_of(crystals: xr.Dataset) -> np.ndarray:
    """A map's table as the kernels take it, which trust it to name only crystals that exist."""
    table, count = crystals["lut"].transpose(*PIXELS).values, crystals.sizes["i"] * crystals.sizes["j"]
    if not -1 <= table.min() <= table.max() < min(count, 2**15):
        raise WorkbenchError(f"lut must hold -1 to {count - 1}; got {table.min()} to {table.max()}.")
    return np.ascontiguousarray(table, np.int16)


def require_trusted(crystals: xr.Dataset, purpose: str) -> None:
    """Refuse a map whose verdict is that it failed."""
    if crystals.attrs.get("verdict") == "failed":
        raise WorkbenchError(f"{purpose} needs a map that has not failed. {crystals.attrs['verdict_reason']}")


def with_warnings(result: xr.Dataset, *sentences: str, without: str | None = None) -> xr.Dataset:
    """A result with more warnings, and without the earlier ones that contain `without`."""
    kept = [old for old in provenance_of(result)["warnings"] if not without or without not in old]
    return result.assign_attrs(warnings=to_json(list(dict.fromkeys([*kept, *sentences]))))
