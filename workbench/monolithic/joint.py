"""The default calibration: embed, orient the whole crystal, fit one smooth response, refine it by EM."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import variable
from workbench.core.parallel import report_progress
from workbench.events.beams import Beams, group_beams, group_cells
from workbench.events.photopeak import like_their_beam
from workbench.events.scan import Scan, Window
from workbench.monolithic import embedding
from workbench.monolithic.crystal import Crystal, beam_steps
from workbench.monolithic.depth import depth_from_rank, depth_prior, depth_quantile
from workbench.monolithic.fit import NO_DEPTH, BeamStatus, Fit
from workbench.monolithic.grid import sensor_pitch
from workbench.monolithic.orientation import Readout, orient
from workbench.monolithic.refinement import DEPTH_BINS, Assignment, Trial, expectation, sum_events
from workbench.monolithic.smooth import SmoothResponse

#: The first window is wide above the peak, because events near the sensors can give twice the light.
FIRST_WINDOW = (0.78, 2.0)
#: The EM weighs events by their fitted energy, so it can look at many more than the first window holds.
EM_WINDOW = (0.45, 3.0)
#: Below this `Embedding.contrast`, the spread along a beam's line is its noise and scatter.
LEAST_CONTRAST = 1.3
_EARLY_EVENTS = 300_000  # serve all steps but the last; more do not change them
_EARLY_ROUNDS = 2
_TIE = 0.003
_MOST_EVENTS = 1_500_000  # in the last round; the model's noise is then far below an event's
_HELD_OUT = 50_000
_MOST_POINTS = 12_000


def _knot_spacing(scan: Scan, points: np.ndarray, nodes: list[np.ndarray]) -> float:
    pitch = sensor_pitch(nodes, scan.raw.shape[1])
    return float(np.clip(beam_steps(points).max(), pitch / 3, pitch / 2))


def _smoothed(
    smooth: SmoothResponse,
    sums: np.ndarray,
    occupancy: np.ndarray,
    scan: Scan,
    crystal: Crystal,
    choose: bool = False,
) -> np.ndarray:
    """The response of all channels in signal units per keV, from the sums of counts at the smoother's points."""
    live = ~scan.conditioning.masked
    # Shifted by the electronic noise's variance, the counts are again like Poisson's, and positive.
    shift = scan.conditioning.noise_counts[live]
    counts = smooth(sums[..., live] + shift * occupancy[..., None].astype(np.float32), occupancy, choose)
    if shift.any():
        counts = np.maximum(counts - shift, 1e-3 * counts)
    counts *= scan.conditioning.photoelectron[live] / np.float32(crystal.energy)
    if live.all():
        return counts
    response = np.zeros((*counts.shape[:3], len(live)), np.float32)
    response[..., live] = counts
    return response


def _events_of(beams: Beams, block: slice) -> slice:
    return slice(beams.starts[block.start], beams.starts[block.stop])


def flat_response(
    scan: Scan, crystal: Crystal, beams: Beams, nodes: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The 2-D model: the mean signal per keV at each position, smoothed, on a single node in depth."""
    if np.count_nonzero(beams.sizes) < 2:
        raise WorkbenchError(
            "Fewer than two beams have events in the energy window. Widen it, or record more events."
        )
    if scan.scattered:
        positions = np.full_like(scan.positions, np.nan)
        positions[beams.order] = scan.positions[beams.order]
        fine = np.sqrt(max(np.ptp(nodes[0]), np.ptp(nodes[1])) ** 2 / _MOST_POINTS)
        beams = group_beams(positions)
        beams = beams if len(beams) <= _MOST_POINTS else group_cells(positions, fine)

    def assign(block: slice) -> Assignment:
        counts = scan.conditioning.counts(scan.raw[beams.order[_events_of(beams, block)]])
        return counts, np.zeros(len(counts)), np.ones(len(counts))

    sums, occupancy = sum_events(beams, assign, crystal.thickness, 1, "Averaging")
    used = beams.sizes > 0
    flat = [*nodes[:2], np.atleast_1d(depth_quantile(0.5, crystal.thickness, crystal.attenuation))]
    smooth = SmoothResponse(
        beams.positions[used], np.ones(1), flat, _knot_spacing(scan, beams.positions[used], nodes)
    )
    return _smoothed(smooth, sums[used], occupancy[used], scan, crystal), flat


def fit_flat(scan: Scan, crystal: Crystal, nodes: list[np.ndarray], window: Window | None) -> Fit:
    """Method "2d"."""
    window = window or (FIRST_WINDOW if scan.scattered else None)
    windowed, removed = scan.windowed(window)
    # A cell of scattered events is wider than a beam, so its own events would fail the test of likeness.
    alike = windowed if scan.scattered else like_their_beam(scan.raw, windowed, scan.conditioning)
    removed["light from elsewhere"] = len(windowed.order) - len(alike.order)
    status = np.where(alike.sizes > 0, BeamStatus.GOOD, BeamStatus.FEW_EVENTS)
    return Fit(*flat_response(scan, crystal, alike, nodes), status, window, removed)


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


def _first_sums(
    scan: Scan, crystal: Crystal, sample: Beams, embedded: embedding.Embedding, flip: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The sums of `sum_events`, with depths from the ranks of the embedding."""
    coordinate = np.where(np.repeat(flip, sample.sizes), -embedded.coordinate, embedded.coordinate)

    def assign(block: slice) -> Assignment:
        depths = [
            depth_from_rank(coordinate[part], crystal.thickness, crystal.attenuation, embedded.weight[part])
            for part in (_events_of(sample, slice(b, b + 1)) for b in range(block.start, block.stop))
        ]
        rows = _events_of(sample, block)
        return (
            scan.conditioning.counts(scan.raw[sample.order[rows]]),
            np.concatenate(depths),
            embedded.weight[rows],
        )

    return sum_events(sample, assign, crystal.thickness, DEPTH_BINS, "")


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

    used = windowed.sizes > 0
    prior = depth_prior(np.linspace(0, crystal.thickness, DEPTH_BINS + 1), crystal.attenuation).values
    smooth = SmoothResponse(
        sample.positions[used], prior, nodes, _knot_spacing(scan, sample.positions[used], nodes)
    )

    def maximisation(sums: np.ndarray, occupancy: np.ndarray, choose: bool = False) -> Trial:
        response = _smoothed(smooth, sums[used], occupancy[used], scan, crystal, choose)
        return Trial.of(response, nodes, scan, crystal, held_out)

    training = _without(candidates, held_out, len(scan.raw)).thinned(_MOST_EVENTS // len(windowed))
    sums, occupancy = _first_sums(scan, crystal, sample, embedded, orientation.flip)
    report_progress("Fitting the response", 0, 1)
    best = latest = maximisation(sums, occupancy)
    report_progress("Fitting the response", 1, 1)
    errors, kept, drawn, weight = [best.error], 0, sample, occupancy.sum()
    for number, beams in enumerate([training.thinned(early)] * _EARLY_ROUNDS + [training], 1):
        sums, occupancy = expectation(latest, scan, crystal, beams, f"EM round {number}")
        if not occupancy.any():
            break
        latest = maximisation(sums, occupancy, choose=number > _EARLY_ROUNDS)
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
