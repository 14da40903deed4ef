"""What located events add up to: their depths against Beer-Lambert, their energies, and the cost of a cut."""

from collections.abc import Sequence
from enum import IntEnum

import numpy as np
import xarray as xr

from workbench.analysis.errors import FIGURES, offsets_from, pooled_figures, reference_of
from workbench.analysis.groups import bin_index, centres
from workbench.analysis.located import columns, fact, finite_columns, loaded
from workbench.analysis.profiles import MIN_EVENTS, Profiles, robust_sigma
from workbench.core.errors import WorkbenchError, require_between, require_count
from workbench.core.labels import flags, variable
from workbench.core.provenance import stamp
from workbench.monolithic import depth_prior

MAX_BINS = 1000

#: Blur and scatter alone leave the cumulative distribution of depth up to about 0.08 from Beer-Lambert's.
_DEPTHS_DIFFER = 0.12

#: A photopeak is looked for this far from the source's energy, as shares of it.
_PEAK_SEARCH = (0.75, 1.25)

#: No scintillator's photopeak has a larger FWHM over its position; a wider "peak" is a continuum.
_WIDEST_PEAK = 0.7


def depth_histogram(
    found: xr.Dataset, bins: int = 15, *, thickness: float | None = None, attenuation: float | None = None
) -> xr.Dataset:
    """Located depths of perpendicular photons beside the Beer-Lambert law (the paper's Fig. 13).

    A calibration assumes this law, so agreement shows consistency; only a slanted beam tests the depth scale.
    `thickness` in mm and `attenuation` in 1/mm are by default those that the events record.

    Returns
    -------
    Along `depth`: `observed` and `expected` shares of the events, and `events`. Also `mean_depth`,
    `expected_mean_depth` and `distance`, the largest gap between the two cumulative distributions.
    """
    (depth,) = finite_columns(found, ["z"], "The depth histogram")
    thickness, attenuation = (
        fact(found, "thickness", thickness, "mm"),
        fact(found, "attenuation", attenuation, "1/mm"),
    )
    edges = np.linspace(0, thickness, require_count("bins", bins, 2, MAX_BINS) + 1)
    counts = np.bincount(bin_index(depth, edges), minlength=bins)
    observed, expected = counts / len(depth), depth_prior(edges, attenuation).values
    distance = np.abs(np.cumsum(observed - expected)).max()
    expected_mean = 1 / attenuation + thickness * np.exp(-attenuation * thickness) / np.expm1(
        -attenuation * thickness
    )
    result = xr.Dataset(
        {
            "events": variable("depth", counts, "1", "events"),
            "observed": variable("depth", observed, "1", "share of the located events"),
            "expected": variable("depth", expected, "1", "share by the Beer-Lambert law"),
            "distance": variable((), distance, "1", "largest gap between the cumulative distributions"),
            "mean_depth": variable((), depth.mean(), "mm", "mean located depth"),
            "expected_mean_depth": variable((), expected_mean, "mm", "mean depth by the Beer-Lambert law"),
            "depth": variable("depth", centres(edges), "mm", "depth"),
        }
    )
    warnings = []
    if distance > _DEPTHS_DIFFER + 1.6 / np.sqrt(len(depth)):  # Kolmogorov's 1 % level
        warnings.append(
            f"Depths do not follow the Beer-Lambert law: their mean is {depth.mean():.1f} mm, against "
            f"{expected_mean:.1f} mm. The photons may be slanted or background, or the depth scale reversed."
        )
    settings = {"bins": bins, "thickness": thickness, "attenuation": attenuation}
    return stamp(result, "depth_histogram", parameters=settings, parents=[found], warnings=warnings)


class PeakStatus(IntEnum):
    """Why a spectrum has no resolution."""

    GOOD = 0
    NO_PHOTOPEAK = 1


def _photopeak(values: np.ndarray, core: np.ndarray) -> tuple[float, float, float]:
    """Position, fitted FWHM and interpolated FWHM of the peak of `values` that holds the `core`."""
    if len(core) < MIN_EVENTS:
        return np.nan, np.nan, np.nan
    profile = Profiles.around(values, 0, np.median(core, keepdims=True), np.array([robust_sigma(core)]))
    fit = profile.gaussians()
    if (
        not fit.fwhm[0] < _WIDEST_PEAK * fit.centre[0]
        or abs(fit.centre[0] - profile.middle[0]) > fit.fwhm[0] / 2
    ):
        return np.nan, np.nan, np.nan
    # Another line or the Compton edge may stand higher than half of this peak.
    near = profile._replace(
        counts=profile.counts * (np.abs(profile.positions - fit.centre[0]) < 1.2 * fit.fwhm[0])
    )
    return fit.centre[0], fit.fwhm[0], near.full_widths(fit.sigma[0], (0.5,))[0, 0]


def energy_resolution(found: xr.Dataset, energy: float | None = None) -> xr.Dataset:
    """The photopeak's FWHM over its position, before and after correction for the place of interaction.

    Parameters
    ----------
    found
        Located events with the summed signal `amplitude` and the corrected `energy`, not windowed.
    energy
        The source's line in keV. By default as the events record it.

    Returns
    -------
    Along `correction` ("before", "after"): `resolution` from a Gaussian fit and `resolution_interpolated` as
    fractions, `status`, and `spectrum(correction, energy)`, in which the summed signal is scaled to put its
    peak at the source's energy. Also `peak` in keV after correction and `amplitude_peak` before.
    """
    purpose = "The energy resolution"
    amplitude, corrected = finite_columns(loaded(found, purpose), ["amplitude", "energy"], purpose)
    line = fact(found, "source_energy", energy, "keV, as energy")
    counts, edges = np.histogram(corrected, 25, (_PEAK_SEARCH[0] * line, _PEAK_SEARCH[1] * line))
    core = np.abs(corrected / centres(edges)[counts.argmax()] - 1) < 1 / 6
    peaks, fitted, interpolated = np.transpose(
        [_photopeak(values, values[core]) for values in (amplitude, corrected)]
    )
    if np.isnan(peaks[1]):
        raise WorkbenchError(
            f"These {len(corrected):,} events show no photopeak near {line:g} keV. Check that energy, "
            f"and give at least {MIN_EVENTS} events in the peak."
        )
    scale = line / (peaks[0] if np.isfinite(peaks[0]) else np.median(amplitude[core]) or 1)
    edges = np.linspace(0, 1.6 * line, 161)
    spectra = [np.histogram(values, 160, (0, edges[-1]))[0] for values in (amplitude * scale, corrected)]
    result = xr.Dataset(
        {
            "resolution": variable("correction", fitted / peaks, "1", "FWHM over peak, Gaussian fit"),
            "resolution_interpolated": variable(
                "correction", interpolated / peaks, "1", "FWHM over peak, interpolated"
            ),
            "status": flags("correction", np.isnan(peaks), PeakStatus, "state of the fit"),
            "peak": variable((), peaks[1], "keV", "photopeak after correction"),
            "amplitude_peak": variable((), peaks[0], "signal units", "photopeak of the summed signal"),
            "spectrum": variable(("correction", "energy"), spectra, "1", "events"),
        },
        {"correction": ["before", "after"], "energy": centres(edges)},
    )
    warnings = ["The summed signal has no single photopeak before correction."] if np.isnan(peaks[0]) else []
    return stamp(result, "energy_resolution", parameters={"energy": line}, parents=[found], warnings=warnings)


def efficiency_curve(
    found: xr.Dataset, efficiencies: Sequence[float] = (1.0, 0.95, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)
) -> xr.Dataset:
    """What a cut on goodness of fit buys in resolution, and what it costs in events.

    Parameters
    ----------
    found
        Located events with `chi2`, and beam or true positions.
    efficiencies
        Shares of the placed events to keep, those of lowest `chi2` first.

    Returns
    -------
    Along `efficiency`: the `chi2_cut` that gives it, `events`, and in mm `mean_error`, `median_error`,
    `mean_abs_depth_error`, `fwhm_x`, `fwhm_y`, `fwhm_z`. NaN where a cut leaves too few events.
    """
    purpose = "Resolution against efficiency"
    found = loaded(found, purpose)
    reference = reference_of(found, purpose)
    offsets, placed = offsets_from(found, reference, purpose)
    finite_columns(found, ["chi2", "x", "y", f"{reference}_x", f"{reference}_y"], purpose)
    chi2 = columns(found, ["chi2"], purpose)[0, placed]
    require_count("The number of efficiencies", np.size(efficiencies), most=MAX_BINS)
    shares = [require_between("An efficiency", share, 0, 1) for share in np.ravel(efficiencies)]
    rated = np.flatnonzero(np.isfinite(chi2))
    order = rated[np.argsort(chi2[rated])]
    chi2, offsets = chi2[order], offsets.take(order)
    cuts = chi2[np.maximum(np.ceil(np.multiply(shares, len(chi2))).astype(int) - 1, 0)]
    kept = np.searchsorted(chi2, cuts, "right")
    rows = [pooled_figures(offsets.take(slice(count))) for count in kept]
    result = xr.Dataset(
        {
            name: variable(
                "efficiency",
                np.where(kept >= MIN_EVENTS, [row[name] for row in rows], np.nan),
                "mm",
                FIGURES[name],
            )
            for name in rows[0]
        }
    ).assign(
        chi2_cut=variable("efficiency", cuts, "1", "highest chi-square per degree of freedom that is kept"),
        events=variable("efficiency", kept, "1", "events kept"),
        efficiency=variable("efficiency", shares, "1", "share of the placed events that is kept"),
    )
    warnings = (
        [f"Cuts that keep under {MIN_EVENTS} events have no figures."] if kept.min() < MIN_EVENTS else []
    )
    return stamp(
        result, "efficiency_curve", parameters={"reference": reference}, parents=[found], warnings=warnings
    )
