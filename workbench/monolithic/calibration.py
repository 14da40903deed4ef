"""From a pencil-beam scan to a forward model: checks, the choice of method, and the labelled result."""

import warnings
from dataclasses import asdict, replace

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, WorkbenchWarning, require_choice
from workbench.core.labels import flags, require_variables
from workbench.core.parallel import serial_blas
from workbench.core.provenance import provenance_of, stamp
from workbench.events.beams import draw_events
from workbench.events.cuts import cut_flow
from workbench.events.dataset import channel_layout
from workbench.events.filters import pooled_spectrum
from workbench.events.photopeak import LEAST_EVENTS, stray_beams
from workbench.events.scan import Scan, Window, prepare_scan
from workbench.monolithic.averaging import fit_flat
from workbench.monolithic.crystal import Crystal, face_extent, model_nodes
from workbench.monolithic.fit import NO_DEPTH, BeamStatus, Fit
from workbench.monolithic.grid import response_dataset
from workbench.monolithic.joint import fit_joint
from workbench.monolithic.orientation import Readout
from workbench.monolithic.paper import Recipe, fit_paper

METHODS = ("joint", "paper", "embedding", "2d")
#: Signal values drawn from a scan that is not in memory: 3 million events of 64 channels.
DRAWN_VALUES = 192_000_000
_LEAST_CHANNELS = 3
_FAR_BELOW, _MOST_BELOW = 0.2, 0.05  # of the photopeak, and of the events
_FAULTS = {
    BeamStatus.FEW_EVENTS: "have too few events to rank by depth; their neighbours stand in for them",
    BeamStatus.NO_PHOTOPEAK: "show no photopeak and were left out",
    BeamStatus.WEAK_DEPTH: "show almost no change with depth",
    BeamStatus.OFF_POSITION: "have light that does not fit their stated position and were left out",
    BeamStatus.FLIPPED: "were turned upside down by the density rule",
}


def _check_pedestals(scan: Scan) -> None:
    """Refuse pedestals that leave many events with far less than no light, which noise does not explain."""
    some = slice(None, None, 1 + len(scan.raw) // 20_000)
    amplitude = scan.amplitude[some][scan.raw[some].any(axis=1)]  # an empty record holds no pedestal
    peaks = scan.photopeaks.peak[np.isfinite(scan.photopeaks.peak)]
    typical = np.median(peaks if len(peaks) else scan.amplitude[scan.beams.order])
    if (below := np.sum(amplitude < -_FAR_BELOW * typical)) > _MOST_BELOW * len(amplitude):
        raise WorkbenchError(
            f"The pedestals are too high: {below / len(amplitude):.0%} of the events sum to far less than "
            "nothing. Check that the pedestal run had no source, and that pedestals are not subtracted twice."
        )


def _checked_scan(events: xr.Dataset) -> tuple[Scan, np.ndarray]:
    """The scan without the events of beams that are not where they claim to be, and which those are."""
    scan = prepare_scan(events, "Calibration")
    if "pedestal" in events.variables:
        _check_pedestals(scan)
    peaked = np.isfinite(scan.photopeaks.peak)
    if (live := np.sum(~scan.conditioning.masked)) < _LEAST_CHANNELS:
        raise WorkbenchError(
            f"Calibration needs at least {_LEAST_CHANNELS} live channels; these events have {live}."
        )
    if len(scan.beams) < 2 and not scan.scattered:
        x, y = scan.beams.positions[0]
        raise WorkbenchError(
            f"All events come from one beam, at ({x:g}, {y:g}) mm. Calibration needs a scan over the crystal."
        )
    if peaked.sum() < max(2, 0.25 * len(peaked)):
        sizes = scan.beams.sizes
        if np.median(sizes) < 2 * LEAST_EVENTS or len(sizes) < 2:
            raise WorkbenchError(
                f"Too few events: {sizes.sum()} with light, about {np.median(sizes):.0f} a beam. "
                "Record at least 100 a beam."
            )
        raise WorkbenchError(
            f"Only {peaked.sum()} of {len(peaked)} beams show a photopeak. Check that the source was in "
            "place, and that the signals are pulse heights or charges."
        )
    centred = scan.beams.positions[peaked] - scan.beams.positions[peaked].mean(axis=0)
    if np.all(np.ptp(centred, axis=0) > 0) and abs(np.corrcoef(centred.T)[0, 1]) > 0.999:
        raise WorkbenchError(
            "The beams lie on one slanting line. Calibration needs a scan over the crystal's face."
        )
    stray = stray_beams(scan.raw, scan.windowed((0.8, 1.3))[0], scan.conditioning)
    peaks = scan.photopeaks._replace(peak=np.where(stray, np.nan, scan.photopeaks.peak))
    return replace(scan, photopeaks=peaks), stray


def _model(
    events: xr.Dataset, scan: Scan, stray: np.ndarray, fit: Fit, recorded: int
) -> tuple[xr.Dataset, list[str]]:
    """The labelled model and its warnings."""
    unpeaked = np.where(scan.beams.sizes < LEAST_EVENTS, BeamStatus.FEW_EVENTS, BeamStatus.NO_PHOTOPEAK)
    status = np.select(
        [stray, np.isnan(scan.photopeaks.peak)], [BeamStatus.OFF_POSITION, unpeaked], fit.status
    )
    notes = [*fit.warnings, *provenance_of(events)["warnings"], *scan.warnings]
    for fault, text in _FAULTS.items():
        if len(beams := np.flatnonzero(status == fault)):
            x, y = scan.beams.positions[beams[0]]
            notes.append(f"{len(beams)} of {len(status)} beams, the first at ({x:.4g}, {y:.4g}) mm, {text}.")
    removed = {"not drawn from a long run": recorded - len(scan.raw)} if recorded > len(scan.raw) else {}
    removed.update(fit.removed)
    if stray.any():
        removed["beam off its position"] = int(scan.beams.sizes[stray].sum())
        removed["beam without a photopeak"] -= removed["beam off its position"]
    parts = [
        response_dataset(fit.response, fit.nodes),
        channel_layout(events),
        scan.conditioning.to_dataset(),
        scan.health[["channel_status", "mean_signal"]],
        scan.beam_table(fit.window).assign(beam_status=flags("beam", status, BeamStatus, "beam status")),
        pooled_spectrum(scan),
        cut_flow(events, removed, recorded),
        fit.details,
    ]
    model = xr.merge(parts, compat="override", join="override").drop_attrs(deep=False)
    return model.assign_attrs(fit.details.attrs), notes


def calibrate(
    events: xr.Dataset,
    thickness: float | None = None,
    attenuation: float | None = None,
    energy: float | None = None,
    method: str = "joint",
    *,
    material: str | None = None,
    density: float | None = None,
    window: Window | None = None,
    sensors: str | None = None,
    recipe: Recipe | None = None,
) -> xr.Dataset:
    """Learn a monolithic camera's response from perpendicular pencil beams, with no depth labels.

    Thickness, attenuation or material, and energy may be left out where the catalog states them.

    Parameters
    ----------
    events
        `signals(event, detector)` in any unit, with `beam_x` and `beam_y` in mm.
    thickness
        Of the crystal in mm.
    attenuation
        In 1/mm at the source's energy. Or give `material`.
    energy
        The source's line in keV; 511 by default.
    method
        "joint": one smooth response, refined by EM over all beams. "paper": Depth Embedding and then Eq. 12
        at each beam. "embedding": Depth Embedding alone. "2d": the mean signal, with no depth.
    material, density
        A scintillator's name such as "LYSO", or a formula with its density in g/cm3.
    window
        (low, high) in multiples of each beam's photopeak. By default it follows the data.
    sensors
        The face that is read: "back", "entrance" or "both". By default `sensor_z` or the data decide.
    recipe
        The settings of "paper" and "embedding".

    Returns
    -------
    xarray.Dataset
        `response(detector, i, j, k)` in signal units per keV at `x(i)`, `y(j)`, `z(k)`; each channel's
        conditioning; `beam_status` and the photopeak of each beam; the cut flow; and the EM's trace.
        Where the data carry no depth information the model is 2-D, with a `WorkbenchWarning`.
    """
    require_variables(events, ["signals"], "Calibration")
    if "incomplete" in events.attrs:
        raise WorkbenchError(events.attrs["incomplete"])
    require_choice("method", method, METHODS)
    crystal = Crystal.given(events, thickness, attenuation, material, density, energy)
    parameters = {
        "method": method,
        **asdict(crystal),
        "material": material or (events.attrs.get("material") if attenuation is None else None),
        "window": window,
        "sensors": sensors,
    }
    if (origin := provenance_of(events))["inputs"] and origin["parameters"]:
        parameters["read"] = origin["parameters"]
    if method in ("paper", "embedding"):
        recipe = recipe or Recipe()
        parameters.update(asdict(recipe))
    elif recipe is not None:
        raise WorkbenchError(f'A recipe sets the methods "paper" and "embedding"; the method is "{method}".')
    recorded = events.sizes.get("event", 0)
    if events["signals"].chunks is not None:
        events = draw_events(events, DRAWN_VALUES // events.sizes.get("detector", 1))

    with serial_blas:
        scan, stray = _checked_scan(events)
        readout = Readout.given(events, sensors, crystal)
        nodes = model_nodes(face_extent(events, scan), crystal, scan.raw.shape[1])
        if recipe is not None:
            fit = fit_paper(scan, crystal, nodes, window, readout, recipe, refine=method == "paper")
        elif method == "joint":
            fit = fit_joint(scan, crystal, nodes, window, readout)
        else:
            fit = fit_flat(scan, crystal, nodes, window)
    model, notes = _model(events, scan, stray, fit, recorded)
    if notes and notes[0].startswith(NO_DEPTH):
        warnings.warn(notes[0], WorkbenchWarning, stacklevel=3)
    facts = {name: events.attrs[name] for name in ("detector_name",) if name in events.attrs}
    model = model.assign_attrs(facts, method=method if model.sizes["k"] > 1 else "2d", **asdict(crystal))
    return stamp(model, "forward_model", parameters=parameters, parents=[events], warnings=notes)
