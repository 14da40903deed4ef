"""The headline figures of each analysis as a small table, for terminals, notebooks and reports."""

from typing import TYPE_CHECKING

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import flag_names, require_variables
from workbench.core.provenance import kind_of

if TYPE_CHECKING:
    import pandas as pd

_ERRORS = (
    *(f"{how}_{name}" for how in ("mean", "max") for name in ("bias", "spread", "depth_error")),
    *(
        f"overall_{name}"
        for name in ("mean_error", "median_error", "mean_abs_depth_error", "fwhm_x", "fwhm_y", "fwhm_z")
    ),
)
_SLANTED = (
    *(
        "fwhm",
        "fwhm_low",
        "fwhm_high",
        "fwhm_interpolated",
        "fwtm",
        "depth_fwhm",
        "depth_fwhm_low",
        "depth_fwhm_high",
    ),
    *("events", "status", "angle", "fitted_angle", "depth_scale"),
)
_DEPTHS = ("mean_depth", "expected_mean_depth", "distance")
_COMPARED = (
    *_ERRORS,
    "slanted_fwhm",
    "slanted_depth_fwhm",
    "slanted_fitted_angle",
    "model_error",
    "seconds",
    "status",
)

#: By kind of result or experiment: the dimension of the columns, and the variables of the rows.
_TABLES: dict[str, tuple[str | None, tuple[str, ...]]] = {
    "beam_errors": (None, _ERRORS),
    "slanted_beam_resolution": ("slab", _SLANTED),
    "depth_histogram": (None, _DEPTHS),
    "energy_resolution": ("correction", ("resolution", "resolution_interpolated", "status")),
    "efficiency_curve": (
        "efficiency",
        ("chi2_cut", "mean_error", "median_error", "mean_abs_depth_error", "fwhm_x", "fwhm_y", "fwhm_z"),
    ),
    "cramer_rao_bound": (None, ("typical_sigma_x", "typical_sigma_y", "typical_sigma_z")),
    "model_error": (None, ("error", "error_all")),
    "drift": (None, ("verdict", "light_change", "rms_shift_x", "rms_shift_y", "rms_shift_z")),
    "method_comparison": ("estimator", _COMPARED),
    "table": ("estimator", _COMPARED),
    "fig7": ("estimator", ("error_by_neighbours", "error_by_events", "paper_error")),
    "fig9": ("depth", ("spread_by_depth", "spread_bound", "depth_error_by_depth", "depth_bound")),
    "fig13": ("estimator", _DEPTHS),
    "fig14": ("estimator", ("fwhm", "fwhm_low", "fwhm_high", "fwtm", "depth_fwhm", "fitted_angle")),
}


def _text(value: object) -> str:
    if isinstance(value, float):
        return "" if value != value else f"{value:.3f}" if 0 < abs(value) < 0.2 else f"{value:.2f}"
    return str(value)


def summary_table(result: xr.Dataset) -> "pd.DataFrame":
    """The main figures of any analysis as text, a row to a variable. A figure that is NaN is left blank."""
    import pandas as pd

    require_variables(result, [], "A summary table")
    kind = str(result.attrs.get("experiment", kind_of(result)))
    key = "table" if kind.startswith("table") else kind.removesuffix("-scatter")
    if key not in _TABLES:
        raise WorkbenchError(f"A summary table needs the result of an analysis; got {kind}.")
    across, names = _TABLES[key]
    columns = [_text(label) for label in result[across].values.tolist()] if across else ["value"]
    rows = {}
    for name in (name for own in names for name in (own, f"paper_{own}") if name in result):
        array, units = result[name], result[name].attrs["units"]
        array = flag_names(array) if "flag_meanings" in array.attrs else array
        inner = [dim for dim in array.dims if dim != across]
        for label in result[inner[0]].values.tolist() if inner else [None]:
            cells = (array if label is None else array.sel({inner[0]: label})).values.ravel().tolist()
            title = name + (f", {label}" if inner else "") + ("" if units == "1" else f" [{units}]")
            if any(row := [_text(cell) for cell in cells]):
                rows[title] = row + [""] * (len(columns) - len(row))
    return pd.DataFrame.from_dict(rows, "index", columns=columns).rename_axis(columns=across)
