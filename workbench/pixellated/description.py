"""A fitted lattice as the variables of a crystal map, and the verdict on it."""

import numpy as np
import xarray as xr

from workbench.core.labels import FWHM_PER_SIGMA, flags, variable
from workbench.pixellated.canvas import Canvas
from workbench.pixellated.energy import EnergyStatus
from workbench.pixellated.layout import PIXELS, Axes, bare, peaks_of, per_crystal, with_warnings
from workbench.pixellated.quality import CrystalStatus, Quality
from workbench.pixellated.regions import look_up_table, region_sums
from workbench.pixellated.tuning import Peaks


def describe(
    flood: xr.Dataset, image: np.ndarray, canvas: Canvas, peaks: Peaks, quality: Quality, edited: np.ndarray
) -> xr.Dataset:
    """Peaks, table and quality in the flood's coordinates; attribute `failure` says if they mean nothing.

    `image` is the cleaned flood; `peaks` are on its `canvas`.
    """
    axes = Axes.of(flood)
    units = flood["pixel_x"].attrs.get("units", "1") if "pixel_x" in flood.coords else "pixel"
    in_pixels = peaks.in_flood(canvas.axes)
    placed = in_pixels.in_flood(axes)
    table, _ = look_up_table(in_pixels, image.shape)
    # The canvas's own pixels widen every peak by a known variance.
    variance = (peaks.shape[..., ::2] - 1 / 12) * canvas.axes.then(axes).shape_scale[::2]
    counts = region_sums(table, image, edited.size).reshape(edited.shape)
    rows, cols = edited.shape
    return xr.Dataset(
        {
            "peak_x": per_crystal(placed.centre.real, units, "peak x"),
            "peak_y": per_crystal(placed.centre.imag, units, "peak y"),
            "lut": variable(PIXELS, table, "1", "crystal of each pixel, j * cols + i, or -1 outside"),
            "status": flags(
                ("i", "j"),
                np.where(edited, CrystalStatus.EDITED, quality.status).T,
                CrystalStatus,
                "how the peak was placed",
            ),
            "peak_in_doubt": per_crystal(
                quality.doubtful & ~edited | quality.folded, "1", "peak's place is in doubt"
            ),
            "crystal_counts": per_crystal(counts, "1", "counts in the crystal's region"),
            "peak_width": per_crystal(FWHM_PER_SIGMA * np.sqrt(variance.mean(axis=-1)), units, "peak FWHM"),
            "peak_to_valley": per_crystal(quality.peak_to_valley, "1", "peak height over mean valley height"),
            "resolvability": per_crystal(
                quality.resolvability, "1", "peak FWHM over distance to the least resolved neighbour"
            ),
            "peak_area": per_crystal(placed.area, "1", "counts in the fitted peak, without scatter"),
            "peak_shape": per_crystal(
                placed.shape, "1" if units == "1" else f"{units}^2", "covariance of the fitted peak", "moment"
            ),
        },
        {
            "i": variable("i", np.arange(cols), "1", "column"),
            "j": variable("j", np.arange(rows), "1", "row"),
            "moment": variable("moment", ["xx", "xy", "yy"], "1", "element of the covariance"),
        },
        {"failure": quality.failure, "scatter": peaks.scatter},
    )


def fitted_peaks(crystals: xr.Dataset) -> Peaks:
    """A map's fitted peaks in the flood's coordinates."""
    shape, area = (np.ascontiguousarray(bare(crystals, name)) for name in ("peak_shape", "peak_area"))
    return Peaks(np.ascontiguousarray(peaks_of(crystals)), shape, area, float(crystals.attrs["scatter"]))


def judged(crystals: xr.Dataset) -> xr.Dataset:
    """A map with `needs_review` and its verdict brought up to date, and a warning unless it is good."""
    attrs, status = crystals.attrs, bare(crystals, "status")
    review = bare(crystals, "peak_in_doubt") | bool(attrs["failure"])
    if "energy_status" in crystals:
        energy = bare(crystals, "energy_status")
        # The user has looked at an edited crystal, which is how a dead one is accepted.
        review |= np.where(
            status == CrystalStatus.EDITED, energy == EnergyStatus.STALE, energy != EnergyStatus.GOOD
        )
    crystals = crystals.assign(needs_review=per_crystal(review, "1", "crystal needs review"))
    if attrs["failure"]:
        verdict, reason = "failed", attrs["failure"]
    elif review.any():
        codes, counts = np.unique(status[review], return_counts=True)
        kinds = ", ".join(
            f"{n} {'found but in doubt' if code == CrystalStatus.FOUND else CrystalStatus(code).name.lower()}"
            for code, n in zip(codes, counts, strict=True)
        )
        verdict, reason = "review", f"{counts.sum()} of {review.size} crystals need review: {kinds}."
    else:
        verdict, reason = "good", f"None of the {review.size} crystals needs review."
    sentences = [] if verdict == "good" else [reason]
    crystals = with_warnings(crystals, *sentences, without=attrs.get("verdict_reason"))
    return crystals.assign_attrs(verdict=verdict, verdict_reason=reason)
