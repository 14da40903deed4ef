"""The default calibration: embed, orient the whole crystal, fit one smooth response, refine it by EM."""

from functools import partial

import numpy as np
import xarray as xr

from workbench.core.labels import variable
from workbench.events.beams import Beams
from workbench.events.photopeak import like_their_beam
from workbench.events.scan import Scan, Window
from workbench.monolithic import embedding
from workbench.monolithic.averaging import FIRST_WINDOW, Assignment, Averager, fit_flat, flat_response
from workbench.monolithic.crystal import Crystal
from workbench.monolithic.depth import depth_from_rank
from workbench.monolithic.fit import NO_DEPTH, BeamStatus, Fit
from workbench.monolithic.grid import sensor_pitch
from workbench.monolithic.orientation import Readout, orient
from workbench.monolithic.refinement import DEPTH_BINS, Trial, expectation

#: The EM weighs events by their fitted energy, so it can look at many more than the first window holds.
EM_WINDOW = (0.45, 3.0)
#: Below this `Embedding.contrast`, the spread along a beam's line is its noise and scatter.
LEAST_CONTRAST = 1.3
_EARLY_EVENTS = 300_000  # serve all steps but the last; more do not change them
_EARLY_ROUNDS = 2
_TIE = 0.003  # held-out errors closer than this share differ by chance
_MOST_EVENTS = 1_500_000  # in the last round; the model's noise is then far below an event's
_HELD_OUT = 50_000


def _hold_out(beams: Beams) -> Beams:
    """A tenth of the events, or fewer, spread over all beams."""
    return beams.where(np.arange(len(beams.order)) % max(10, len(beams.order) // _HELD_OUT) == 0)


def _without(beams: Beams, others: Beams, events: int) -> Beams:
    taken = np.zeros(events, bool)
    taken[others.order] = True
    return beams.where(~taken[beams.order])


def _cell_radius(scan: Scan) -> float:
    """The RMS distance of pooled events from the middle of their cell, in mm."""
    middles = np.repeat(scan.beams.positions @ [1, 1j], scan.beams.sizes)
    return float(np.sqrt(np.mean(abs(scan.positions[scan.beams.order] - middles) ** 2)))


def _no_depth(scan: Scan, crystal: Crystal, nodes: list[np.ndarray], window: Window | None, why: str) -> Fit:
    fit = fit_flat(scan, crystal, nodes, window)
    fit.warnings.append(f"{NO_DEPTH}: {why}. The model is 2-D, and located events will have no z.")
    return fit


def _ranked(
    scan: Scan, crystal: Crystal, embedded: embedding.Embedding, flip: np.ndarray, beams: Beams
) -> Assignment:
    """Some beams' events, with depths from the ranks of their embedding."""
    depth, weight = embedded.coordinate[beams.order], embedded.weight[beams.order]
    for beam, part in enumerate(beams.parts(), beams.first):
        coordinate = -depth[part] if flip[beam] else depth[part]
        depth[part] = depth_from_rank(coordinate, crystal.thickness, crystal.attenuation, weight[part])
    return scan.conditioning.counts(scan.raw[beams.order]), depth, weight


def fit_joint(
    scan: Scan, crystal: Crystal, nodes: list[np.ndarray], window: Window | None, readout: Readout
) -> Fit:
    """Method "joint". Where the data carry no depth it gives the 2-D model, and says so."""
    windowed = scan.windowed(window or FIRST_WINDOW)[0]
    if scan.scattered and _cell_radius(scan) > sensor_pitch(nodes, scan.raw.shape[1]) / 4:
        return _no_depth(
            scan, crystal, nodes, window, "too few events share a beam position to rank them by depth"
        )
    candidates, removed = scan.windowed(window or EM_WINDOW)
    held_out = _hold_out(candidates)
    early = max(_EARLY_EVENTS // len(windowed), 150)
    sample = like_their_beam(
        scan.raw, _without(windowed, held_out, len(scan.raw)).thinned(early), scan.conditioning
    )
    if np.sum(sample.sizes >= embedding.LEAST_EVENTS) < max(0.1 * len(sample), 2):
        why = f"too few beams have the {embedding.LEAST_EVENTS} photopeak events that ranking by depth needs"
        return _no_depth(scan, crystal, nodes, window, why)
    sideways = embedding.sideways_directions(*flat_response(scan, crystal, sample, nodes), sample.positions)
    embedded = embedding.embed_beams(scan, sample, sideways)
    ranked = np.isfinite(embedded.contrast)
    if (contrast := np.median(embedded.contrast[ranked])) < LEAST_CONTRAST:
        why = f"a beam's light patterns vary only {contrast:.2f} times as much as their noise"
        return _no_depth(scan, crystal, nodes, window, why)
    orientation = orient(embedded.slices, sample.positions, readout)

    averager = Averager(scan, crystal, windowed, nodes, DEPTH_BINS)
    training = _without(candidates, held_out, len(scan.raw)).thinned(_MOST_EVENTS // len(windowed))
    sums, occupancy = averager.sums(
        sample, partial(_ranked, scan, crystal, embedded, orientation.flip), "Ranking depth"
    )
    best = latest = Trial.of(averager.response(sums, occupancy), nodes, scan, crystal, held_out)
    errors, kept, drawn, weight = [best.error], 0, sample, occupancy.sum()
    for number, beams in enumerate([training.thinned(early)] * _EARLY_ROUNDS + [training], 1):
        sums, occupancy = averager.sums(
            beams, partial(expectation, latest, scan, crystal), f"EM round {number}"
        )
        if not occupancy.any():
            break
        response = averager.response(sums, occupancy, choose=number > _EARLY_ROUNDS)
        latest = Trial.of(response, nodes, scan, crystal, held_out)
        errors.append(latest.error)
        # Later rounds mend the depth scale, which the held-out error cannot see; so the latest is kept
        # unless it is worse than the start, or worse than the best by more than chance.
        if latest.error <= min(errors[0], min(errors) * (1 + _TIE)):
            best, kept, drawn, weight = latest, number, beams, occupancy.sum()

    removed["held out, or more than needed"] = len(candidates.order) - len(drawn.order)
    removed["weighted out as scatter"] = len(drawn.order) - round(weight)
    details = xr.Dataset(
        {
            "held_out_error": variable(
                "round", errors, "mm", "mean distance of held-out events from their beam"
            ),
            "depth_contrast": variable("beam", embedded.contrast, "1", "spread along depth over noise"),
        },
        {"round": variable("round", np.arange(len(errors)), "1", "EM round")},
        {"kept_round": kept, "sensors": orientation.sensors},
    )
    faults = [~ranked, embedded.contrast < min(LEAST_CONTRAST, contrast / 2)]
    status = np.select(faults, [BeamStatus.FEW_EVENTS, BeamStatus.WEAK_DEPTH], BeamStatus.GOOD)
    return Fit(best.response, nodes, status, window or EM_WINDOW, removed, details, orientation.warnings)
