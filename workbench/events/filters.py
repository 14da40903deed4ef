"""The two scatter filters of Pedemonte, Pierce and Van Leemput (2017), sections 4.1 and 4.2.

Each takes events and gives fewer, with a cut flow. Events without beam positions count as one beam.
"""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import variable
from workbench.core.parallel import map_threads
from workbench.core.provenance import stamp
from workbench.events.beams import Beams
from workbench.events.cuts import cut_flow
from workbench.events.scan import Scan, Window, prepare_scan

_SPECTRUM_EDGES = np.linspace(0, 3, 301)


def any_scan(events: xr.Dataset) -> Scan:
    """Events as a scan, of one beam if they have no positions."""
    positioned = not isinstance(events, xr.Dataset) or "beam_x" in events.variables
    return prepare_scan(
        events, "Filtering", None if positioned else np.zeros(events.sizes.get("event", 0), np.complex64)
    )


def _kept(events: xr.Dataset, beams: Beams, removed: dict[str, int]) -> xr.Dataset:
    kept = events.isel(event=np.sort(beams.order)).drop_dims("cut", errors="ignore")
    return kept.assign(cut_flow(events, removed))


def pooled_spectrum(scan: Scan) -> xr.Dataset:
    """`spectrum(relative_amplitude)`: all beams' amplitudes, each over its own photopeak."""
    relative = scan.amplitude[scan.beams.order] / np.repeat(
        scan.photopeaks.peak.astype(np.float32), scan.beams.sizes
    )
    counts = np.histogram(relative, len(_SPECTRUM_EDGES) - 1, (_SPECTRUM_EDGES[0], _SPECTRUM_EDGES[-1]))[0]
    centres = variable(
        "relative_amplitude", (_SPECTRUM_EDGES[1:] + _SPECTRUM_EDGES[:-1]) / 2, "1", "amplitude / photopeak"
    )
    return xr.Dataset(
        {"spectrum": variable("relative_amplitude", counts, "1", "events")}, {"relative_amplitude": centres}
    )


def beam_spectra(events: xr.Dataset, window: Window | None = None) -> xr.Dataset:
    """Each beam's photopeak and energy window, without cutting anything.

    Returns
    -------
    xarray.Dataset
        `beam_x`, `beam_y`, `beam_events`, `photopeak` (NaN where there is none), `window_low` and
        `window_high` along `beam`; `amplitude` and `beam_number` (-1 without light or position) along
        `event`; `spectrum` over all beams; and the cut flow that the window would give.
    """
    scan = any_scan(events)
    number = np.full(len(scan.raw), -1, np.int32)
    number[scan.beams.order] = scan.beams.beam
    spectra = scan.beam_table(window).assign(
        amplitude=("event", scan.amplitude), beam_number=variable("event", number, "1", "beam number")
    )
    spectra = spectra.assign(pooled_spectrum(scan)).assign(cut_flow(events, scan.windowed(window)[1]))
    return stamp(
        spectra, "beam_spectra", parameters={"window": window}, parents=[events], warnings=scan.warnings
    )


def energy_window(events: xr.Dataset, window: Window | None = None) -> xr.Dataset:
    """The events in their beam's photopeak.

    Parameters
    ----------
    window
        (low, high) in multiples of each beam's photopeak. The default is the paper's adaptive window: from
        5/6 of the peak to 1.25 times as far above it as its tenth maximum.
    """
    scan = any_scan(events)
    if np.isnan(scan.photopeaks.peak).all():
        raise WorkbenchError(
            "No beam shows a photopeak: too few events, no source, or pedestals not removed."
        )
    return _kept(events, *scan.windowed(window))


def likeliest(scan: Scan, beams: Beams, keep: float) -> Beams:
    """The share `keep` of each beam's events that are likeliest under its mean light pattern (Eq. 17)."""
    from scipy.special import xlogy

    if not 0 < keep <= 1:
        raise WorkbenchError(f"The share of events to keep must be above 0 and at most 1; got {keep}.")

    def choose(beam: int) -> np.ndarray:
        counts = np.maximum(scan.conditioning.counts(scan.raw[beams[beam]]), 0).astype(float)
        light = counts.sum(axis=1)
        # Eq. 17 as printed would rank events by their brightness. Its constant terms, which do not matter
        # to a search over positions, do here: this is the log-likelihood against a perfect fit.
        shares = counts.sum(axis=0) / max(light.sum(), 1e-30) + 1e-12
        deviance = xlogy(counts, counts).sum(axis=1) - xlogy(light, light) - counts @ np.log(shares)
        return np.argsort(np.argsort(deviance)) < round(keep * len(deviance))

    return beams.where(np.concatenate(map_threads(choose, range(len(beams)), "Likelihood filter")))


def likelihood_filter(events: xr.Dataset, keep: float = 0.75) -> xr.Dataset:
    """The share `keep` of each beam's events whose light pattern is most like the beam's mean.

    It removes events that scattered sideways in the crystal, but deep single interactions too, so it
    changes the distribution of depth.
    """
    scan = any_scan(events)
    kept = likeliest(scan, scan.beams, keep)
    unusable = len(scan.raw) - len(scan.beams.order)
    return _kept(
        events,
        kept,
        {
            "no light, NaN or no position": unusable,
            "likelihood filter": len(scan.beams.order) - len(kept.order),
        },
    )
