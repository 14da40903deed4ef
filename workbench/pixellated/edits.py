"""Corrections by the user: peaks put or held in place, and their neighbours fitted again."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import ndimage

from workbench.core.errors import WorkbenchError
from workbench.core.provenance import provenance_of, stamp
from workbench.pixellated.canvas import clean, prepare
from workbench.pixellated.description import describe, fitted_peaks, judged
from workbench.pixellated.drift import started_from, with_drift
from workbench.pixellated.energy import EnergyStatus
from workbench.pixellated.layout import Axes, bare, flood_image, with_warnings
from workbench.pixellated.quality import CrystalStatus, assess
from workbench.pixellated.regions import region_sums
from workbench.pixellated.spectra import STALE
from workbench.pixellated.stacking import one_map
from workbench.pixellated.tuning import FINE, ROUGH, Peaks, tune

_REACH = 2  # crystals round an edit that are fitted again; the rest stay exactly as they were
_STALE_CHANGE = 0.2  # of a region's counts, beyond which its spectrum no longer describes it


def _checked(crystals: xr.Dataset, crystal: object, place: object) -> tuple[int, int, complex | None]:
    rows, cols = crystals.sizes["j"], crystals.sizes["i"]
    index = np.asarray(crystal)
    if (
        index.shape != (2,)
        or index.dtype.kind not in "iu"
        or not (0 <= index[0] < cols and 0 <= index[1] < rows)
    ):
        raise WorkbenchError(
            f"A crystal is (i, j) with i from 0 to {cols - 1} and j from 0 to {rows - 1}; got {crystal}."
        )
    if place is None:
        return int(index[0]), int(index[1]), None
    point = np.asarray(place)
    spans = [(float(crystals[name].min()), float(crystals[name].max())) for name in ("pixel_x", "pixel_y")]
    if (
        point.shape != (2,)
        or point.dtype.kind not in "iuf"
        or not all(low <= v <= high for v, (low, high) in zip(point, spans, strict=True))
    ):
        raise WorkbenchError(
            f"Crystal {crystal} must go to (x, y) with x from {spans[0][0]:g} to {spans[0][1]:g} "
            f"and y from {spans[1][0]:g} to {spans[1][1]:g}; got {place}."
        )
    return int(index[0]), int(index[1]), complex(*point)


def edit_crystals(
    crystals: xr.Dataset, peaks: Mapping[tuple[int, int], tuple[float, float] | None]
) -> xr.Dataset:
    """Move or pin peaks, and fit their neighbours again. The map given is left as it is, which is the undo.

    Parameters
    ----------
    crystals
        One module's map.
    peaks
        For each crystal (i, j), its new place (x, y) in the flood's coordinates, or None to pin it where it
        is. Either way its status becomes "edited", it needs no review, and later edits leave it alone.

    Returns
    -------
    xarray.Dataset
        A new map, with its table, quality, drift and verdict up to date and the edits in its provenance.
    """
    crystals = one_map(crystals, ["counts", "status", "peak_shape", "peak_area", "peak_in_doubt"], "Editing")
    if not isinstance(peaks, Mapping):
        raise WorkbenchError(f"Edits are given as {{(i, j): (x, y) or None}}; got {type(peaks).__name__}.")
    old, origin = fitted_peaks(crystals), provenance_of(crystals)
    centre, pinned = old.centre.copy(), bare(crystals, "status") == CrystalStatus.EDITED
    edits = []
    for i, j, place in (_checked(crystals, *item) for item in peaks.items()):
        was = centre[j, i]
        centre[j, i], pinned[j, i] = was if place is None else place, True
        edits.append(
            {"i": i, "j": j, "from": [was.real, was.imag], "to": [centre[j, i].real, centre[j, i].imag]}
        )
    if len(np.unique(centre[pinned])) < pinned.sum():
        raise WorkbenchError("Two crystals cannot be put on the same point. Move one of them.")

    image, _ = clean(flood_image(crystals), centre.size)
    canvas = prepare(image, *centre.shape)
    axes = canvas.axes.then(Axes.of(crystals))
    near = ndimage.maximum_filter(centre != old.centre, 2 * _REACH + 1)
    before = old._replace(centre=centre).in_pixels(axes)
    after, model = tune(canvas, before, ROUGH + FINE[1::2], near & ~pinned)
    shape, area = (
        np.where(near[..., None], after.shape, before.shape),
        np.where(near, after.area, before.area),
    )
    after = Peaks(after.centre, shape, area, old.scatter)
    fresh = describe(crystals, image, canvas, after, assess(canvas, after, model), pinned)

    # Round-off must not move what the user placed, nor the judgement of crystals far from any edit.
    for name, values in (("peak_x", centre.real), ("peak_y", centre.imag)):
        fresh[name] = fresh[name].where((near & ~pinned).T, values.T)
    touched = (ndimage.maximum_filter(near, 3) | pinned).T
    for name in ("status", "peak_in_doubt"):
        fresh[name] = fresh[name].copy(data=np.where(touched, fresh[name], bare(crystals, name).T))
    result = crystals.assign(fresh.data_vars)
    size = crystals.attrs["suggested_rows"], crystals.attrs["suggested_cols"]
    if size == centre.shape:  # no edit mends a wrong size
        result.attrs = result.attrs | {"failure": fresh.attrs["failure"]}
    result = stamp(
        result,
        "crystal_map",
        parameters=origin["parameters"],
        parents=[crystals],
        edits=origin["edits"] + edits,
        warnings=origin["warnings"],
    )
    return judged(with_drift(_with_stale_energies(result, crystals), started_from(crystals)))


def _with_stale_energies(edited: xr.Dataset, original: xr.Dataset) -> xr.Dataset:
    """Flag the crystals whose regions changed too much for their stored spectra."""
    if "spectrum" not in edited:
        return edited
    lut, counts = original["lut"].values, np.nan_to_num(original["counts"].values)
    table = edited["lut"].transpose(*original["lut"].dims).values
    total = bare(edited, "crystal_counts")
    gained = region_sums(table, counts * (table != lut), total.size).reshape(total.shape)
    status = edited["energy_status"].transpose("j", "i")
    stale = (gained > _STALE_CHANGE * total) & (status.values == EnergyStatus.GOOD)
    edited = edited.assign(energy_status=status.where(~stale, np.int8(EnergyStatus.STALE)).T)
    sentence = f"Crystals near an edit {STALE}. Call calibrate_energy with the events to renew them."
    return with_warnings(edited, sentence) if stale.any() else edited
