"""Calibration methods side by side."""

import holoviews as hv
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables
from workbench.plots import layers, style
from workbench.plots.arrays import intervals
from workbench.plots.located import error_picture
from workbench.plots.scans import scan_map

_FIGURES = {"bias": "mean_bias", "spread": "mean_spread", "depth error": "mean_depth_error"}


def _methods(comparison: xr.Dataset, name: str) -> list[str]:
    """The methods that have values of a variable."""
    require_variables(comparison, ["estimator", name], "A comparison of methods")
    methods = [m for m in comparison["estimator"].values if comparison[name].sel(estimator=m).notnull().any()]
    if not methods:
        raise WorkbenchError(f"No method has a value of {name}. Depth errors need true depths.")
    return list(map(str, methods))


def method_errors(comparison: xr.Dataset, published: bool = False) -> hv.Overlay:
    """Each method's mean bias, spread and depth error, from `analysis.compare_methods`.

    With `published`, the paper's own figures, which a table of `analysis.paper_experiment` holds.
    """
    names = {label: "paper_" * published + name for label, name in _FIGURES.items()}
    require_variables(comparison, ["estimator", *names.values()], "A comparison of methods")
    known = {label: comparison[name] for label, name in names.items() if comparison[name].notnull().any()}
    figures = xr.Dataset(known or {"bias": comparison[names["bias"]]}).to_dataarray("figure of merit")
    title = "As published" if published else "Methods on the same unseen events"
    return intervals(figures.transpose().assign_attrs(units="mm"), title=title, label="mean over the beams")


def method_maps(comparison: xr.Dataset, name: str = "bias") -> hv.Layout:
    """A map of a variable along `beam` for each method. All but the centroid share one colour scale."""
    methods = _methods(comparison, name)
    fitted = comparison[name].sel(estimator=[m for m in methods if m != "centroid"]).values
    limits = dict.fromkeys(methods, layers.colour_limits(fitted, clip=0.02)) | {"centroid": None}
    title = style.sentence(name.replace("_", " "))
    return style.grid(
        *(
            scan_map(comparison.sel(estimator=m), name, title=f"{title}: {m}", limits=limits[m])
            for m in methods
        )
    )


def method_pictures(comparison: xr.Dataset) -> hv.Layout:
    """Where each method put the same test events."""
    return style.grid(
        *(error_picture(comparison.sel(estimator=m), m) for m in _methods(comparison, "picture"))
    )
