"""Located events, and the analyses of their errors, depths and energies."""

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables, variable
from workbench.core.provenance import provenance_of
from workbench.plots import layers, style
from workbench.plots.arrays import central_range, curves, histogram
from workbench.plots.layers import Limits
from workbench.plots.style import quantity, quantity_of

#: The brightest share of an image's pixels. They saturate, so that a hot spot does not hide the rest.
HOT_SHARE = 0.003
_COMPANY = 4
_BOUNDS = {"spread, bound": "spread_bound", "depth error, bound": "depth_bound"}


def binned(x: xr.DataArray, y: xr.DataArray, limits: tuple[Limits, Limits] | None = None) -> xr.DataArray:
    """Events counted along (row, column), finer for more events. Pixels are square if x and y share units."""
    values = np.array([x.values, y.values], np.float32)
    values = values.compress(np.isfinite(values).all(axis=0), axis=1)
    spans = np.array(limits or [central_range(row) for row in values], float)
    if spans.shape != (2, 2) or not np.isfinite(spans).all() or np.any(spans[:, 0] >= spans[:, 1]):
        raise WorkbenchError(f"An image's limits are a (low, high) for each axis; got {limits}.")
    lengths = np.diff(spans).ravel()
    side = np.clip(np.sqrt(values.shape[1]) / 1.5, 64, 256)
    steps = np.full(2, lengths.max() / side) if style.units_of(x) == style.units_of(y) else lengths / side
    shape = np.maximum(np.round(lengths / steps), 2).astype(int)
    steps = lengths / shape
    places = (values - spans[:, :1].astype(np.float32)) / steps[:, None].astype(np.float32)
    inside = ((places >= 0) & (places <= shape[:, None] + 1e-3)).all(axis=0)
    column, row = np.minimum(places.compress(inside, axis=1).astype(np.int32), shape[:, None] - 1)
    counts = np.bincount(row * shape[0] + column, minlength=shape.prod()).reshape(shape[::-1])
    axes = {
        dim: variable(dim, start + step * (np.arange(count) + 0.5), style.units_of(a), style.long_name(a))
        for dim, a, start, step, count in zip(
            ("column", "row"), (x, y), spans[:, 0], steps, shape, strict=True
        )
    }
    return xr.DataArray(variable(("row", "column"), counts, "1", "events"), axes)


def filled_in(counts: xr.DataArray) -> xr.DataArray:
    """An image of counts with pixels merged until a typical event shares its pixel with a few others."""
    for factor in (1, 2, 4, 8):
        merged = counts.coarsen(dict.fromkeys(counts.dims, factor), "trim").reduce(np.sum, keep_attrs=True)
        values = merged.values.astype(float)
        if np.sum(values * (values - 1)) >= _COMPANY * values.sum() or min(merged.shape) < 32:
            break
    return merged


def counts_image(counts: xr.DataArray) -> tuple[hv.Image, Limits, Limits]:
    """The layer of an image of counts, whose last dimension runs to the right, and its extent."""
    y, x = (counts[dim] for dim in counts.dims)
    return layers.raster(counts, x, y, clip=HOT_SHARE)


def event_image(
    found: xr.Dataset,
    x: str = "x",
    y: str = "y",
    title: str | None = None,
    limits: tuple[Limits, Limits] | None = None,
    log: bool = False,
) -> hv.Overlay:
    """Events counted over two of their variables, within `limits` along each. Depth grows downward.

    With `log` the colours are logarithmic, which shows the tails.
    """
    require_variables(found, [x, y], "An image of events")
    if found[x].ndim != 1 or found[x].dims != found[y].dims:
        raise WorkbenchError(f"An image of events needs one {x} and one {y} for each event.")
    layer, *extent = counts_image(binned(found[x], found[y], limits))
    if log:
        top = max(float(layer.data.max()), 2.0)
        layer.opts(logz=True, clim=(0.5, top), clipping_colors={"NaN": style.SEQUENTIAL[0]}, backend="bokeh")
    side = y in ("z", "true_z") and x not in ("z", "true_z")
    if title is None:
        views = {
            ("x", "y"): "Located events, from the front",
            ("x", "z"): "From the side",
            ("y", "z"): "From the side",
        }
        title = views.get(
            (x, y), f"{style.sentence(style.long_name(found[y]))} against {style.long_name(found[x])}"
        )
    if style.units_of(found[x]) != style.units_of(found[y]):
        return style.framed([layer], title, frame_width=style.SPACE_SIZE, frame_height=style.CHART_HEIGHT)
    return style.space([layer], title, extent[0], extent[1], invert_yaxis=side)


def event_spectrum(found: xr.Dataset) -> hv.Overlay:
    """The energies of located events."""
    require_variables(found, ["energy"], "An energy spectrum")
    line = found.attrs.get("source_energy")
    return histogram(found["energy"], "Energy spectrum", None if line is None else (0, 1.6 * float(line)))


def error_picture(errors: xr.Dataset, title: str = "Located test events") -> hv.Overlay:
    """Where the events of `beam_errors` landed, with a cross on each of up to 100 beams."""
    require_variables(errors, ["picture", "beam_x", "beam_y"], "A picture of the test events")
    layer, *extent = counts_image(filled_in(errors["picture"].transpose("picture_y", "picture_x")))
    cells = provenance_of(errors)["parameters"].get("cells")
    shown = slice(0 if cells or errors.sizes["beam"] > 100 else None)
    beams = {quantity(axis, axis): errors[f"beam_{axis}"].values[shown] for axis in "xy"}
    marks = layers.dots(beams, told=False, marker="cross", color=style.ALERT, size=7)
    return style.space([layer, marks], title, extent[0], extent[1])


def errors_by_depth(errors: xr.Dataset) -> hv.Overlay:
    """Bias, spread and depth error of `beam_errors` against depth; for Fig. 9, their bounds too."""
    names = {"spread": "spread_by_depth", "bias": "bias_by_depth", "depth error": "depth_error_by_depth"}
    require_variables(errors, names.values(), "A plot of errors against depth")
    bounds = {label: name for label, name in _BOUNDS.items() if name in errors}
    series = {label: errors[name] for label, name in (names | bounds).items()}
    return curves(series, "Errors against depth", "error", dashed=list(bounds))


def depth_histogram(depths: xr.Dataset) -> hv.Overlay:
    """Located depths beside the Beer-Lambert law, from `analysis.depth_histogram`."""
    require_variables(depths, ["observed", "expected", "depth"], "A depth histogram")
    percent = {"units": "%", "long_name": "share of the events"}
    observed, expected = ((100 * depths[name]).assign_attrs(percent) for name in ("observed", "expected"))
    if "estimator" in depths.dims:
        series = dict(zip(map(str, depths["estimator"].values), observed, strict=True))
        return curves(series | {"Beer-Lambert": expected[0]}, "Located depths", dashed=["Beer-Lambert"])
    axes, centres = [quantity_of("x", depths["depth"]), quantity_of("y", observed)], depths["depth"].values
    edges = layers.edges_of(centres)
    drawn = [
        layers.bars(edges, observed.values, axes, "located"),
        layers.line(centres, expected.values, axes, style.RED, "Beer-Lambert"),
    ]
    return style.chart(
        drawn, "Located depths", xlim=(edges[0], edges[-1]), ylim=layers.headroom(observed, expected)
    )


def energy_spectra(energies: xr.Dataset) -> hv.Overlay:
    """The spectrum before and after the correction for position, from `analysis.energy_resolution`."""
    require_variables(energies, ["spectrum", "resolution"], "A plot of the energy resolution")
    series = {}
    for correction, name in (("after", "corrected"), ("before", "summed signal")):
        one = energies.sel(correction=correction)
        width = 100 * one["resolution"].item()
        series[f"{name}, {width:.1f} %" if np.isfinite(width) else name] = one["spectrum"]
    return curves(series, "Energy spectrum and FWHM", "events")


def efficiency_curve(curve: xr.Dataset) -> hv.Overlay:
    """The errors that remain as a cut on chi-square keeps fewer events, from `analysis.efficiency_curve`."""
    names = {"mean": "mean_error", "median": "median_error", "mean in depth": "mean_abs_depth_error"}
    require_variables(curve, names.values(), "An efficiency curve")
    curve = curve.assign_coords(
        efficiency=variable("efficiency", 100 * curve["efficiency"].values, "%", "events kept")
    )
    return curves({label: curve[name] for label, name in names.items()}, "What a cut on χ² buys", "error")
