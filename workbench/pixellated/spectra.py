"""Per-crystal spectra from events, and the energy calibration that they give."""

from functools import partial

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_positive
from workbench.core.labels import flags, variable
from workbench.core.provenance import provenance_of, stamp
from workbench.pixellated.depth import calibrate_depth, reads_both_ends
from workbench.pixellated.description import fitted_peaks, judged
from workbench.pixellated.drift import started_from, with_drift
from workbench.pixellated.energy import EnergyStatus, fit_photopeaks
from workbench.pixellated.floods import accumulate, has_amplitude, hits, readable, survey
from workbench.pixellated.kernels.events import add_to_spectra
from workbench.pixellated.layout import (
    Axes,
    bare,
    flood_image,
    per_crystal,
    require_trusted,
    with_warnings,
)
from workbench.pixellated.quality import CrystalStatus
from workbench.pixellated.regions import look_up_table, region_cores
from workbench.pixellated.stacking import one_map

#: Part of the warning that edits leave, which a new energy calibration lifts.
STALE = "keep the spectra of their earlier regions"

_BINS, _RANGE = 320, 3.2  # the range is in typical amplitudes, and holds the 1275 keV line
_WINDOW = 1.25  # FWHM on each side of the photopeak, which is three sigmas
_NO_PHOTOPEAK = "live crystals show no photopeak"


def _spectra_of(
    count: int, zones: np.ndarray, binning: np.ndarray, width: float, overflow: float, events: xr.Dataset
) -> np.ndarray:
    spectra = np.zeros((count, _BINS), np.int32)
    add_to_spectra(spectra, zones, binning, *hits(events), width, overflow)
    return spectra


def calibrate_energy(crystals: xr.Dataset, events: xr.Dataset, energy: float | None = None) -> xr.Dataset:
    """Add each crystal's spectrum and photopeak to a map, from events in the flood's coordinates.

    `map_crystals` does this for events. Call it after edits, or for a map made from an image. The events are
    read a chunk at a time. `energy` is the photopeak's, in keV: by default the events' attribute, or 511.
    Where an edit left energies stale, a depth calibration is renewed with them.

    Returns
    -------
    xarray.Dataset
        The map with `spectrum(i, j, amplitude)` and, along (i, j), `photopeak`, `window_low` and
        `window_high` in units of amplitude; `crystal_gain`, the photopeak over the module's median;
        `energy_resolution`, FWHM over photopeak; and `energy_status`, which says why a value is NaN.
    """
    crystals = one_map(crystals, ["counts", "lut", "peak_shape", "peak_in_doubt"], "Calibrating energy")
    require_trusted(crystals, "Calibrating energy")
    source = readable(events, crystals)
    if not has_amplitude(source):
        raise WorkbenchError("Calibrating energy needs events with an amplitude or signals.")
    stated = events.attrs.get("energy", crystals.attrs.get("energy", 511.0))
    energy = require_positive("energy", stated if energy is None else energy, "keV")
    axes, image = Axes.of(crystals), np.nan_to_num(flood_image(crystals), posinf=0, neginf=0)
    size = crystals.sizes["j"], crystals.sizes["i"]
    count = size[0] * size[1]
    table, odds = look_up_table(fitted_peaks(crystals).in_pixels(axes), image.shape)
    # Rim and core are counted apart: a neighbour's events, at another gain, would pull on the photopeak.
    zones = np.where(table < 0, -1, 2 * table + region_cores(table, odds, image, count)).astype(np.int16)
    _, typical, overflow = survey(source)
    width = _RANGE * typical / _BINS
    spectra = accumulate(
        source, partial(_spectra_of, 2 * count, zones, axes.binning, width, overflow), "Spectra"
    )
    if not spectra.any():
        raise WorkbenchError("No event falls on a crystal of this map. Are they in the flood's coordinates?")
    fit = fit_photopeaks(spectra[1::2])
    dead = bare(crystals, "status") == CrystalStatus.DEAD
    status = np.where(dead, EnergyStatus.FEW_COUNTS, fit.status.reshape(size))
    good = status == EnergyStatus.GOOD
    photopeak, resolution = (
        np.where(good, v.reshape(size), np.nan) for v in (fit.centre * width, fit.resolution)
    )
    units = source["amplitude" if "amplitude" in source else "signals"].attrs.get("units", "signal units")
    result = crystals.drop_dims("amplitude", errors="ignore").assign(
        spectrum=per_crystal(
            (spectra[::2] + spectra[1::2]).reshape(*size, _BINS), "1", "events per bin", "amplitude"
        ),
        photopeak=per_crystal(photopeak, units, "photopeak"),
        crystal_gain=per_crystal(
            photopeak / (np.median(photopeak[good]) if good.any() else 1),
            "1",
            "photopeak over the module's median",
        ),
        energy_resolution=per_crystal(resolution, "1", "photopeak FWHM over photopeak"),
        window_low=per_crystal(photopeak * (1 - _WINDOW * resolution), units, "low end of the energy window"),
        window_high=per_crystal(
            photopeak * (1 + _WINDOW * resolution), units, "high end of the energy window"
        ),
        energy_status=flags(("i", "j"), status.T, EnergyStatus, "whether the photopeak was measured"),
    )
    result = result.assign_coords(
        amplitude=variable("amplitude", (np.arange(_BINS) + 0.5) * width, units, "summed signal")
    )
    origin = provenance_of(with_warnings(with_warnings(crystals, without=STALE), without=_NO_PHOTOPEAK))
    missing = (~good & ~dead).sum()
    result = stamp(
        result.assign_attrs(energy=energy),
        "crystal_map",
        parameters=origin["parameters"] | {"energy": energy},
        parents=[crystals, events],
        edits=origin["edits"],
        warnings=origin["warnings"]
        + provenance_of(events)["warnings"]
        + [f"{missing} {_NO_PHOTOPEAK}; their events get no energy."] * bool(missing),
    )
    if (
        "depth_axis" in crystals
        and reads_both_ends(source)
        and (crystals["energy_status"] == EnergyStatus.STALE).any()
    ):
        result = calibrate_depth(result, source, crystals.attrs["thickness"], crystals.attrs["attenuation"])
    return judged(with_drift(result, started_from(crystals)))
