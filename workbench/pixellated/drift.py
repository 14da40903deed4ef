"""What changed from one map of a module to the next."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import variable
from workbench.core.provenance import provenance_of, stamp
from workbench.pixellated.layout import peaks_of, per_crystal, with_warnings
from workbench.pixellated.stacking import one_map

_MOVED = 0.25  # spacings from an earlier map, beyond which a peak is reported
_WARNING = "peaks moved by over a quarter of the spacing since the earlier map"


def earlier_peaks(start: xr.Dataset, rows: int, cols: int) -> np.ndarray:
    """The peaks of an earlier map, which must have all of `rows` x `cols`."""
    peaks = peaks_of(start)
    if peaks.shape != (rows, cols) or not np.isfinite(peaks).all():
        raise WorkbenchError(
            f"The earlier map has {np.isfinite(peaks).sum()} peaks in {peaks.shape[0]} x {peaks.shape[1]}; "
            f"expected all of {rows} x {cols}. Use a map of the same module."
        )
    return peaks


def crystal_drift(crystals: xr.Dataset, earlier: xr.Dataset) -> xr.Dataset:
    """What changed between two maps of one module.

    Returns
    -------
    xarray.Dataset
        Along (i, j): `shift_x` and `shift_y` in the flood's coordinates; `moved`, true beyond a quarter of
        the mean spacing; and, if both maps have photopeaks, `gain_change`, their ratio less 1.
    """
    crystals, earlier = (one_map(each, [], "Measuring drift") for each in (crystals, earlier))
    peaks = peaks_of(crystals)
    shift = peaks - earlier_peaks(earlier, *peaks.shape)
    spacings = [np.abs(np.diff(peaks, axis=axis)).mean() for axis in (0, 1)]
    moved = np.hypot(shift.real / spacings[1], shift.imag / spacings[0]) > _MOVED
    units = crystals["peak_x"].attrs.get("units", "1")
    drift = xr.Dataset(
        {
            "shift_x": per_crystal(shift.real, units, "peak's move along x since the earlier map"),
            "shift_y": per_crystal(shift.imag, units, "peak's move along y since the earlier map"),
            "moved": per_crystal(moved, "1", "peak moved by over a quarter of the spacing"),
        }
    )
    if "photopeak" in crystals and "photopeak" in earlier:
        change = (crystals["photopeak"].variable / earlier["photopeak"].variable - 1).transpose("i", "j")
        drift["gain_change"] = variable(("i", "j"), change.values, "1", "relative change of the photopeak")
    sentence = f"{moved.sum()} of {moved.size} {_WARNING}."
    return stamp(
        drift, "crystal_drift", parents=[crystals, earlier], warnings=[sentence] if moved.any() else []
    )


def with_drift(crystals: xr.Dataset, earlier: xr.Dataset | None) -> xr.Dataset:
    """A map with the variables and the warning of its `crystal_drift`, if there is an `earlier` one."""
    if earlier is None:
        return crystals
    drift = crystal_drift(crystals, earlier)
    return with_warnings(
        crystals.assign(drift.data_vars), *provenance_of(drift)["warnings"], without=_WARNING
    )


def started_from(crystals: xr.Dataset) -> xr.Dataset | None:
    """The peaks and photopeaks of the map that this one holds its drift from, if it holds one."""
    if "moved" not in crystals:
        return None
    earlier = xr.Dataset({f"peak_{a}": crystals[f"peak_{a}"] - crystals[f"shift_{a}"] for a in "xy"})
    if "gain_change" in crystals:
        earlier["photopeak"] = crystals["photopeak"] / (1 + crystals["gain_change"])
    return earlier
