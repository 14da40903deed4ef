"""The sections of the analyses of a monolithic camera."""

import xarray as xr

from workbench import analysis, plots
from workbench.report.sections import Section, Table, section


def _with_figures(title: str, result: xr.Dataset) -> Section:
    """A section that starts with the result's table of figures."""
    table = analysis.summary_table(result)
    return Section(title, tables=[Table(title, table.rename(index=lambda name: name.replace("_", " ")))])


@section("beam_errors")
def beam_errors(errors: xr.Dataset) -> Section:
    """Where the test events landed, and the maps of their errors."""
    shown = _with_figures("Position errors", errors)
    shown.show(
        "A beam should be one tight spot, and a flood even up to the edges.", plots.error_picture, errors
    )
    caption = "The error of the mean position. It grows at the edges, where events can only err inward."
    shown.show(caption, plots.scan_map, errors, "bias")
    caption = "The RMS distance from the mean position. Compton scatter in the crystal rules it."
    shown.show(caption, plots.scan_map, errors, "spread")
    return shown.show(
        "Errors should fall toward the sensors, where the light is sharpest.", plots.errors_by_depth, errors
    )


@section("slanted_beam_resolution")
def slanted_beam(result: xr.Dataset) -> Section:
    """The turned beam, each slab's profile, and the widths."""
    shown = _with_figures("Slanted beam", result)
    shown.show(
        "The beam should run level. A bend or a tilt is an error of the depth scale.",
        plots.slanted_picture,
        result,
    )
    shown.show(
        "With 95 % intervals. The width holds the beam's own and the in-plane resolution.",
        plots.slanted_widths,
        result,
    )
    for slab in result["slab"].values.tolist():
        shown.show(
            "The fit follows the core. The tails are Compton scatter.", plots.slanted_profile, result, slab
        )
    return shown


@section("depth_histogram")
def depth_histogram(depths: xr.Dataset) -> Section:
    """Located depths against the Beer-Lambert law."""
    caption = "The calibration assumes this law, so agreement checks the fit, not the depth scale."
    return Section("Depth distribution").show(caption, plots.depth_histogram, depths)


@section("energy_resolution")
def energy_resolution(energies: xr.Dataset) -> Section:
    """The spectrum before and after the correction."""
    caption = "Light collection varies with position. Correcting for it should narrow the photopeak."
    return Section("Energy resolution").show(caption, plots.energy_spectra, energies)


@section("efficiency_curve")
def efficiency_curve(curve: xr.Dataset) -> Section:
    """Errors against the share of events that is kept."""
    caption = "Events that fit the model worst, which are mostly scattered ones, are dropped first."
    return _with_figures("Efficiency against error", curve).show(caption, plots.efficiency_curve, curve)


@section("cramer_rao_bound")
def bound(result: xr.Dataset) -> Section:
    """The bound against depth, and over the face."""
    shown = Section("Resolution bound")
    if result.sizes.get("k", 1) == 1:
        return shown.show("The least error of x that this light allows.", plots.bound_map, result, "sigma_x")
    caption = "The least error for light from one site. A noisy model makes it look better than it is."
    shown.show(caption, plots.bound_by_depth, result)
    return shown.show(
        "The least error of depth. The corners collect the least light.", plots.bound_map, result
    )


@section("model_error")
def model_error(result: xr.Dataset) -> Section:
    """A model's error over the face and against depth."""
    shown = _with_figures("Model error", result)
    shown.show(
        "Against the true response, averaged over depth.",
        plots.image,
        result.get("error_map"),
        "Over the face",
    )
    return shown.show(
        "Averaged over the face.", plots.curves, result.get("error_by_depth"), "Against depth", "error"
    )


@section("drift")
def drift(result: xr.Dataset) -> Section:
    """What changed between two calibrations."""
    shown = _with_figures("Camera drift", result)
    caption = "Each channel's change of gain, beyond the change that all share."
    shown.show(caption, plots.channel_map, result, "gain_change", "Change of gain")
    for axis, name in zip("xyz", ("x", "y", "depth"), strict=True):
        caption = f"The error of {name} that the earlier calibration would make now."
        shown.show(caption, plots.image, result.get(f"shift_{axis}"), f"Shift in {name}")
    return shown


@section("method_comparison", "paper_experiment")
def comparison(result: xr.Dataset) -> Section:
    """Methods side by side, or one of the paper's experiments."""
    experiment = result.attrs.get("experiment")
    shown = _with_figures(f"The paper's {experiment}" if experiment else "Methods compared", result)
    shown.show("Lower is better. Only the 3-D methods have a depth error.", plots.method_errors, result)
    shown.show("The paper's own figures, for its own camera.", plots.method_errors, result, published=True)
    shown.show("With 95 % intervals.", plots.slanted_widths, result)
    shown.show("The calibration assumes the dashed law.", plots.depth_histogram, result)
    for name, along in (("error_by_events", "events a beam"), ("error_by_neighbours", "neighbours")):
        if name in result:
            shown.show("Eq. 16.", plots.curves, result[name], f"Model error against {along}", "error")
    shown.show("The true model's errors near an edge, and their bounds.", plots.errors_by_depth, result)
    if "picture" in result:
        for method in result["estimator"].values.tolist():
            one = result.sel(estimator=method)
            if one["picture"].notnull().any():
                shown.show(
                    "The same test events for each method.", plots.error_picture, one, f"Located by: {method}"
                )
    return shown
