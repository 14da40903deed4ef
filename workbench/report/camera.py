"""The sections of a monolithic camera: its raw events, its model, and the events that it located."""

from contextlib import suppress
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from workbench import analysis, events, pixellated, plots
from workbench.analysis.located import has_values
from workbench.core.errors import WorkbenchError
from workbench.core.labels import flag_names
from workbench.report.sections import Section, Table, section

_CHANNELS = (
    "The mean falls toward the edges, and shows uneven gains. "
    "A crossed channel is dead, hot or masked, and left out."
)
_SPECTRUM = (
    "Each beam's amplitudes over its own photopeak: one sharp peak at 1 shows that all were found. "
    "The joint method's window is wide, since its EM weighs each event by its fitted energy."
)
_PHOTOPEAKS = (
    "Light falls off toward the edges. A lone odd beam, or a stripe, points to drift during the scan."
)


def _add_cut_flow(shown: Section, result: xr.Dataset) -> Section:
    if "cut_remaining" in result:
        left = result["cut_remaining"].values
        rows = {
            "removed": [f"{n:,}" for n in result["cut_removed"].values],
            "left": [f"{n:,}" for n in left],
            "%": [f"{100 * n / max(left[0], 1):.1f}" for n in left],
        }
        shown.tables.append(Table("Cut flow", pd.DataFrame(rows, pd.Index(result["cut"].values, name="cut"))))
    return shown


def _add_faults(shown: Section, result: xr.Dataset) -> Section:
    if "channel_status" in result:
        status = flag_names(result["channel_status"]).to_series().rename_axis("channel")
        if len(faulty := status[status != "good"]):
            shown.tables.append(Table("Faulty channels", faulty.to_frame("status")))
    return shown


@section("forward_model")
def forward_model(model: xr.Dataset) -> Section:
    """The channels, the scan, the fit and the response, with the resolution that it allows."""
    shown = Section("Camera calibration")
    shown.show(_CHANNELS, plots.channel_map, model).show(_SPECTRUM, plots.spectrum, model)
    shown.show(_PHOTOPEAKS, plots.scan_map, model, "photopeak")
    if "beam_status" in model and model["beam_status"].any():
        shown.show("What each beam gave to the model.", plots.scan_map, model)
    shown.show("The curve should level off. The model is that of the marked round.", plots.convergence, model)
    x, y = (float(model[axis].mean()) if axis in model.variables else 0.0 for axis in "xy")
    if model.sizes["k"] > 1:
        caption = "Nearer the sensors, the channels under the event gain light and the others lose it."
        shown.show(caption, plots.response_curves, model, x, y)
    shown.show(
        "A central channel's signal per keV: one smooth hill over that sensor.", plots.response_map, model
    )
    shown.measure("The resolution bound", partial(analysis.cramer_rao_bound, model))
    return _add_faults(_add_cut_flow(shown, model), model)


@section("channel_health")
def channel_health(health: xr.Dataset) -> Section:
    """The mean signal of each channel, and the faulty ones."""
    return _add_faults(Section("Channel health").show(_CHANNELS, plots.channel_map, health), health)


@section("beam_spectra")
def beam_spectra(spectra: xr.Dataset) -> Section:
    """The pooled spectrum, and each beam's photopeak and events."""
    shown = Section("Beam spectra").show(_SPECTRUM, plots.spectrum, spectra)
    if spectra.sizes["beam"] > 1:
        shown.show(_PHOTOPEAKS, plots.scan_map, spectra, "photopeak")
        shown.show(
            "Each beam needs a hundred events or more.",
            plots.scan_map,
            spectra,
            "beam_events",
            title="Events",
        )
    return _add_cut_flow(shown, spectra)


@section("events")
def raw_events(raw: xr.Dataset) -> Section:
    """What can be said before any calibration: channel health and spectra, or a module's flood."""
    shown = Section("Raw events")
    if "signals" in raw:
        shown.measure("Channel health", partial(events.channel_health, raw))
    if "flood_x" in raw or raw.attrs.get("detector_type") == "pixellated":
        shown.measure("The flood", partial(pixellated.flood_from_events, raw))
        if "amplitude" in raw:
            shown.show(
                "All crystals together, before their gains are known.", plots.histogram, raw["amplitude"]
            )
    elif "signals" in raw:
        shown.measure("The spectrum", partial(events.beam_spectra, raw))
    return shown


@section("depth_embedding", "beam_mixture")
def one_beam(result: xr.Dataset) -> Section:
    """A stage of the paper's method at one beam."""
    shown = Section("One beam's response")
    shown.show(
        "Events are ranked along the manifold; Beer-Lambert turns rank into depth.",
        plots.quantile_map,
        result,
    )
    shown.show("The likelihood should rise and level off.", plots.convergence, result)
    shown.show("The mean signal of the events at each depth.", plots.response_curves, result)
    return shown.show("The expected signals at mid depth.", plots.light_pattern, result)


def _is_one_beam(found: xr.Dataset) -> bool:
    """Whether most events lie in a strip, as a slanted beam's do and a flood's do not."""
    places = np.array([found["x"].values, found["y"].values])
    low, high = np.quantile(places[:, np.isfinite(places).all(axis=0)], [0.25, 0.75], axis=1)
    return bool((high - low).min() < 0.25 * found.attrs.get("thickness", np.inf))


@section("located_events")
def located_events(found: xr.Dataset) -> Section:
    """Pictures of the events, and each analysis that they allow."""
    shown = Section("Located events")
    if not has_values(found, "x", "y"):
        return shown
    peak = found
    with suppress(WorkbenchError):  # without energies, or the source's, all events are used
        peak = analysis.in_photopeak(found)
    deep, role = has_values(found, "z"), found.attrs.get("role")
    if deep and (found.attrs.get("angle") or role == "slanted"):
        shown.measure("The slanted beam", partial(analysis.slanted_beam_resolution, peak))
    elif deep and role is None and "beam_x" not in found and _is_one_beam(peak):
        with suppress(WorkbenchError):  # a perpendicular beam
            shown.derived.append(analysis.slanted_beam_resolution(peak))
    if shown.derived:
        shown.title = "Slanted beam"
        caption = (
            "Photopeak events should follow one straight line. The boxes are the slabs that are measured."
        )
        shown.show(caption, plots.slanted_beam, peak, shown.derived[0])
    else:
        if has_values(found, "beam_x", "beam_y") or has_values(found, "true_x", "true_y"):
            shown.measure("Bias and spread", partial(analysis.errors_of, peak))
        if not shown.derived:
            shown.show("A flood should be even, and a beam one spot.", plots.event_image, peak)
        if deep:
            caption = "Events should thin out smoothly with depth, with no bands."
            shown.show(caption, plots.event_image, peak, "y", "z")
            if {"thickness", "attenuation"} <= set(found.attrs) and not found.attrs.get("angle"):
                shown.measure("The depth distribution", partial(analysis.depth_histogram, peak))
    if has_values(found, "energy", "amplitude") and "source_energy" in found.attrs:
        shown.measure("The energy resolution", partial(analysis.energy_resolution, found))
    elif has_values(found, "energy"):
        shown.show("The located energies.", plots.event_spectrum, found)
    return shown
