"""A pencil-beam scan made ready for fitting: channels conditioned, events grouped, photopeaks found."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import variable
from workbench.core.parallel import report_progress
from workbench.core.provenance import provenance_of
from workbench.events.beams import Beams, beam_positions, group_beams, group_cells
from workbench.events.conditioning import Conditioning
from workbench.events.dataset import signal_matrix
from workbench.events.health import channel_health
from workbench.events.noise import estimate_noise
from workbench.events.photopeak import Photopeaks, amplitudes, find_photopeaks

#: The limits of a window, as multiples of each beam's photopeak.
Window = tuple[float, float]

MAX_CHANNELS = 1024
MAX_BEAMS = 40_000
_MOST_CELLS = 2500
_EVENTS_PER_CELL = 120  # scattered positions are pooled into cells of this many, to have a spectrum


@dataclass(frozen=True)
class Scan:
    """Bare arrays of a scan. `beams` holds only the events that have light and a position."""

    raw: np.ndarray  #: (event, detector)
    positions: np.ndarray  #: (event) x + iy in mm
    amplitude: np.ndarray  #: (event) in signal units
    beams: Beams
    scattered: bool  #: `beams` are cells that pool scattered positions
    photopeaks: Photopeaks
    conditioning: Conditioning
    health: xr.Dataset
    warnings: list[str]

    def limits(self, window: Window | None) -> tuple[np.ndarray, np.ndarray]:
        """Each beam's window in signal units. None gives the paper's adaptive one.

        That runs from 5/6 of the photopeak, halfway to the Compton edge, to 1.25 times as far above the
        peak as its tenth maximum.
        """
        peak, tenth = self.photopeaks
        if window is None:
            return peak * 5 / 6, peak + 1.25 * (tenth - peak)
        if np.shape(window) != (2,) or not 0 <= window[0] < window[1]:
            raise WorkbenchError(
                f"A window is (low, high) in multiples of the photopeak, such as (0.8, 1.2); got {window}."
            )
        return peak * window[0], peak * window[1]

    def windowed(self, window: Window | None) -> tuple[Beams, dict[str, int]]:
        """The events inside their beam's window, and how many each step so far has removed."""
        low, high = (np.repeat(limit.astype(np.float32), self.beams.sizes) for limit in self.limits(window))
        amplitude = self.amplitude[self.beams.order]
        inside = self.beams.where((amplitude >= low) & (amplitude <= high))
        unpeaked = int(np.isnan(low).sum())
        return inside, {
            "no light, NaN or no position": len(self.raw) - len(amplitude),
            "beam without a photopeak": unpeaked,
            "energy window": len(amplitude) - unpeaked - len(inside.order),
        }

    def beam_table(self, window: Window | None) -> xr.Dataset:
        """Position, events, photopeak and window along `beam`."""
        low, high = self.limits(window)
        return self.beams.to_dataset().assign(
            beam_events=variable("beam", self.beams.sizes, "1", "events with light"),
            photopeak=variable("beam", self.photopeaks.peak, "signal units", "photopeak"),
            window_low=variable("beam", low, "signal units", "lower limit of the energy window"),
            window_high=variable("beam", high, "signal units", "upper limit of the energy window"),
        )


def prepare_scan(events: xr.Dataset, purpose: str, positions: np.ndarray | None = None) -> Scan:
    """Condition a scan's channels and find its photopeaks. `purpose` starts any error message."""
    raw = signal_matrix(events, purpose)
    positions = beam_positions(events, purpose) if positions is None else positions
    if raw.shape[1] > MAX_CHANNELS:
        raise WorkbenchError(
            f"{purpose} takes at most {MAX_CHANNELS} channels; these events have {raw.shape[1]}. "
            "Pick one module with a channel map, or check that events and channels are not swapped."
        )
    report_progress("Checking channels", 0, 3)
    beams = group_beams(positions)
    if not len(beams):
        raise WorkbenchError(f"{purpose} needs events with a beam position; none of the {len(raw)} has one.")
    if scattered := beams.scattered:
        beams = group_cells(positions, min(len(beams.order) / _EVENTS_PER_CELL, _MOST_CELLS))
    if len(beams) > MAX_BEAMS:
        raise WorkbenchError(
            f"{purpose} takes at most {MAX_BEAMS:,} beam positions; this scan has {len(beams):,}."
        )
    health = channel_health(events)
    stated = Conditioning.of(events.assign(health[["masked", "threshold", "saturation"]]))
    if stated.masked.all():
        raise WorkbenchError("Every channel is masked, dead or constant: these events hold no light.")
    report_progress("Checking channels", 1, 3)
    conditioning = estimate_noise(raw, beams, stated, "pedestal" in events.variables)
    warnings = provenance_of(health)["warnings"]
    if not np.array_equal(conditioning.pedestal, stated.pedestal, equal_nan=True):
        warnings.append(
            f"The signals hold pedestals of about {np.median(conditioning.pedestal):.4g}, which were "
            "estimated from the scan. A pedestal run gives better energies away from the photopeak."
        )
    report_progress("Checking channels", 2, 3)
    amplitude = amplitudes(raw, conditioning)
    beams = beams.where((np.isfinite(amplitude) & (amplitude > 0))[beams.order])
    if not len(beams.order):
        raise WorkbenchError(
            "No event holds light: all sums are zero, negative or NaN. "
            "Negative pulses need their sign turned."
        )
    photopeaks = find_photopeaks(raw, amplitude, beams, conditioning)
    report_progress("Checking channels", 3, 3)
    return Scan(raw, positions, amplitude, beams, scattered, photopeaks, conditioning, health, warnings)
