"""What a result means, in plain words: a verdict, its headline figures and its warnings.

A verdict says whether a result can be trusted. It does not say whether a detector meets a specification.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.analysis.groups import centres, finite_median
from workbench.core.labels import FWHM_PER_SIGMA, flag_names, require_variables
from workbench.core.provenance import kind_of, provenance_of
from workbench.core.stacking import one_module, tally
from workbench.monolithic.calibration import METHODS

#: From the least to the most serious. "info" is for data and figures that nothing was checked against.
LEVELS = ("info", "good", "review", "failed")

#: Noise triggers and empty events are a few per cent of a healthy run.
_MOST_UNPLACED = 0.1
#: Of the source's energy: about one standard deviation of a LYSO photopeak.
_MOST_ENERGY_SHIFT = 0.06
#: Scatter in the crystal and a 2-D model each raise the median by less than this.
_MOST_CHI2 = 4.0


class Figure(NamedTuple):
    """A headline figure: what it is, its value with units, and what qualifies it."""

    label: str
    value: str
    note: str = ""


class Verdict(NamedTuple):
    """One of `LEVELS`, a sentence, the main figures with the most telling first, and every warning."""

    level: str
    summary: str
    figures: list[Figure]
    warnings: list[str]

    def __str__(self) -> str:
        figures = [f"  {label}: {value}" + f" ({note})" * bool(note) for label, value, note in self.figures]
        warnings = [f"  Warning: {warning}" for warning in self.warnings if warning != self.summary]
        return "\n".join([f"{self.level.capitalize()}. {self.summary}", *figures, *warnings])


Judge = Callable[[xr.Dataset], Verdict]
_JUDGES: dict[str, tuple[Judge, set[str], set[str]]] = {}


def _judges(kind: str, variables: str, dims: str = "") -> Callable[[Judge], Judge]:
    """Register the judge of a kind of result, with the variables and dimensions that it needs."""

    def register(judge: Judge) -> Judge:
        _JUDGES[kind] = judge, set(variables.split()), set(dims.split())
        return judge

    return register


def worst(levels: Iterable[str]) -> str:
    """The most serious of `levels`."""
    return max(levels, key=LEVELS.index, default="info")


def _figures(*rows: tuple[str, object, str, str]) -> list[Figure]:
    """Figures from (label, number, format, note). Those without a finite number are left out."""
    numbers = [np.nan if row[1] is None else float(np.asarray(row[1])) for row in rows]
    return [
        Figure(label, form.format(number), note)
        for (label, _, form, note), number in zip(rows, numbers, strict=True)
        if np.isfinite(number)
    ]


def _good_share(label: str, status: xr.DataArray) -> Figure:
    names, counts = np.unique(flag_names(status).values, return_counts=True)
    others = [
        f"{n:,} {name.replace('_', ' ')}" for name, n in zip(names, counts, strict=True) if name != "good"
    ]
    return Figure(label, f"{counts[names == 'good'].sum():,} of {status.size:,}", ", ".join(others))


@_judges("forward_model", "response", "detector i j k")
def _model(model: xr.Dataset) -> Verdict:
    sizes, attrs = model.sizes, model.attrs
    figures = []
    if "held_out_error" in model and "kept_round" in attrs:
        error = model["held_out_error"].sel(round=attrs["kept_round"])
        figures = _figures(("Held-out error", error, "{:.2f} mm", "mean, from the beam"))
    figures += [
        _good_share(label, model[name])
        for label, name in (("Good beams", "beam_status"), ("Good channels", "channel_status"))
        if name in model
    ]
    summary = f"A {'3-D' if sizes['k'] > 1 else '2-D'} model of {sizes['detector']} channels"
    summary += f" from {sizes['beam']:,} beams" if "beam" in sizes else ""
    summary += f', by the method "{attrs["method"]}"' if "method" in attrs else ""
    summary += "." if sizes["k"] > 1 else ". It gives no depth."
    if broken := np.sum(~np.isfinite(model["response"].values)):
        return Verdict("failed", summary, figures, [f"{broken:,} values of the response are not finite."])
    return Verdict("good" if "beam_status" in model else "info", summary, figures, [])


def _energy_warnings(found: xr.Dataset) -> list[str]:
    """Whether the spectrum's peak has left the source's line, as it does when the gain has moved."""
    if "energy" not in found or not (line := float(found.attrs.get("source_energy", 0))):
        return []
    energy = found["energy"].values
    counts, edges = np.histogram(np.log(energy[energy > 0] / line), 400, (-4, 4))
    if counts.sum() < 1000:
        return []
    energies = line * np.exp(centres(edges))
    # Light, not counts, ranks the photopeak above noise triggers.
    peak = energies[np.convolve(counts * energies, [1, 2, 3, 2, 1], "same").argmax()]
    if abs(peak / line - 1) <= _MOST_ENERGY_SHIFT:
        return []
    return [
        f"The spectrum peaks near {peak:.0f} keV, not at the calibration's {line:g} keV. Either the "
        "source is another, or the gain has changed since the calibration."
    ]


def _fit_warnings(found: xr.Dataset) -> list[str]:
    """Whether the light is unlike the model's. Only a calibration knows the noise that χ² needs."""
    calibrated = provenance_of(found)["parameters"].get("calibration") in METHODS
    if not calibrated or "chi2" not in found or not (typical := finite_median(found["chi2"])) > _MOST_CHI2:
        return []
    return [
        f"The events fit the model badly: χ² is typically {typical:.1f} per degree of freedom, not near 1. "
        "Check that they come from the same camera, with the same channel map and pedestals."
    ]


def _placed(found: xr.Dataset, placed: int, where: str) -> Verdict:
    total = found.sizes["event"]
    figures = [
        Figure("Events placed", f"{1000 * placed // max(total, 1) / 10:.1f} %", f"{placed:,} of {total:,}")
    ]
    warnings = _energy_warnings(found) + _fit_warnings(found)
    if total - placed > _MOST_UNPLACED * total:
        flagged = "status" in found and "flag_meanings" in found["status"].attrs
        reasons = f": {_good_share('', found['status']).note}" if flagged else ""
        warnings.append(f"{total - placed:,} of {total:,} events could not be placed{reasons}.")
    summary = f"{placed:,} of {total:,} events were placed {where}."
    return Verdict("good" if placed else "failed", summary, figures, warnings)


@_judges("located_events", "x y", "event")
def _located(found: xr.Dataset) -> Verdict:
    deep = "z" in found and bool(found["z"].notnull().any())
    return _placed(
        found, int(np.isfinite(found["x"].values).sum()), "in x, y and depth" if deep else "in x and y"
    )


@_judges("crystal_events", "crystal", "event")
def _in_crystals(found: xr.Dataset) -> Verdict:
    return _placed(found, int((found["crystal"].values >= 0).sum()), "in a crystal")


@_judges("beam_errors", "mean_bias mean_spread overall_median_error events", "beam")
def _errors(errors: xr.Dataset) -> Verdict:
    figures = _figures(
        ("Median error", errors["overall_median_error"], "{:.2f} mm", "in x and y"),
        ("Mean bias", errors["mean_bias"], "{:.2f} mm", "over the face"),
        ("Depth error", errors.get("overall_mean_abs_depth_error"), "{:.2f} mm", "mean, against the truth"),
        ("Mean spread", errors["mean_spread"], "{:.2f} mm", "RMS, with Compton tails"),
        ("FWHM in x", errors.get("overall_fwhm_x"), "{:.2f} mm", "Gaussian fit"),
        ("FWHM in y", errors.get("overall_fwhm_y"), "{:.2f} mm", "Gaussian fit"),
    )
    place = "true position" if provenance_of(errors)["parameters"].get("reference") == "true" else "beam"
    summary = (
        f"Half of {int(errors['events'].sum()):,} events land within "
        f"{errors['overall_median_error'].item():.2f} mm of their {place}."
    )
    return Verdict("good", summary, figures, [])


@_judges("slanted_beam_resolution", "fwhm fwhm_low fwhm_high depth_fwhm angle", "slab")
def _slanted(result: xr.Dataset) -> Verdict:
    rows = []
    for slab in result["slab"].values:
        width, low, high = (result[name].sel(slab=slab).item() for name in ("fwhm", "fwhm_low", "fwhm_high"))
        note = f"95 %: {low:.2f} to {high:.2f}" if np.isfinite(low) else ""
        rows.append((f"Beam FWHM, {slab}", width, "{:.2f} mm", note))
    depths = result["depth_fwhm"].dropna("slab").values
    beam = f"the beam at {result['angle'].item():.0f}°"
    if not (figures := _figures(*rows)):
        return Verdict("failed", f"No slab of {beam} has a width.", [], [])
    if not len(depths):
        return Verdict(
            "good", f"The width of {beam} is too close to its own to show the depth resolution.", figures, []
        )
    span = f"{depths.min():.1f}" + f" to {depths.max():.1f}" * (len(depths) > 1) + " mm"
    corrected = provenance_of(result)["parameters"].get("beam_width")
    note = "over the slabs" if corrected else "with the beam's width"
    figures.append(Figure("Depth FWHM", span.replace(" to ", "\N{EN DASH}"), note))
    rest = "" if corrected else ", whose own width is not taken out"
    return Verdict("good", f"The depth resolution is {span} FWHM, from {beam}{rest}.", figures, [])


@_judges("depth_histogram", "mean_depth expected_mean_depth distance")
def _depths(result: xr.Dataset) -> Verdict:
    expected = f"expected: {result['expected_mean_depth'].item():.2f} mm"
    summary = (
        f"The cumulative depths lie within {100 * result['distance'].item():.1f} % of the Beer-Lambert law."
    )
    return Verdict("good", summary, _figures(("Mean depth", result["mean_depth"], "{:.2f} mm", expected)), [])


@_judges("energy_resolution", "resolution", "correction")
def _energies(result: xr.Dataset) -> Verdict:
    before, after = 100 * result["resolution"].sel(correction=["before", "after"]).values
    if np.isnan(after):
        return Verdict("failed", "The energies show no photopeak.", [], [])
    note = f"FWHM; {before:.1f} % raw" if np.isfinite(before) else "FWHM"
    summary = f"The energy resolution is {after:.1f} % FWHM after the correction for position."
    return Verdict("good", summary, _figures(("Energy resolution", after, "{:.1f} %", note)), [])


@_judges("efficiency_curve", "mean_error", "efficiency")
def _efficiency(curve: xr.Dataset) -> Verdict:
    points = curve["mean_error"].sel(efficiency=[1, 0.5], method="nearest")
    rows = [(f"Keeping {100 * p['efficiency'].item():.0f} %", p, "{:.2f} mm", "mean error") for p in points]
    return Verdict("info", "The errors that remain after a cut on χ².", _figures(*rows), [])


@_judges("cramer_rao_bound", "typical_sigma_x typical_sigma_y typical_sigma_z")
def _bound(bound: xr.Dataset) -> Verdict:
    rows = [
        (
            f"Bound in {name}",
            FWHM_PER_SIGMA * bound[f"typical_sigma_{axis}"],
            "{:.2f} mm",
            "FWHM, by Cramér-Rao",
        )
        for axis, name in (("x", "x"), ("z", "depth"), ("y", "y"))
    ]
    return Verdict("info", "The best resolution that this model's light allows.", _figures(*rows), [])


@_judges("model_error", "error")
def _model_error(result: xr.Dataset) -> Verdict:
    figures = _figures(("Model error", result["error"], "{:.2f} %", "mean, against the true response"))
    return Verdict("info", "How far a model lies from the true response.", figures, [])


@_judges("drift", "verdict light_change")
def _drift(drift: xr.Dataset) -> Verdict:
    figures = _figures(
        ("Change of light", drift["light_change"], "{:+.1f} %", ""),
        *(
            (f"Shift in {a}", drift.get(f"rms_shift_{a}"), "{:.2f} mm", "RMS, by the earlier model")
            for a in "xyz"
        ),
    )
    if flag_names(drift["verdict"]).item() == "steady":
        return Verdict("good", "The camera is steady: the earlier calibration still holds.", figures, [])
    return Verdict("review", "The camera has drifted: use the later calibration.", figures, [])


@_judges("method_comparison", "overall_median_error", "estimator")
def _methods(table: xr.Dataset) -> Verdict:
    errors = table["overall_median_error"].dropna("estimator")
    errors = errors.sortby(errors)
    names = list(map(str, errors["estimator"].values))
    figures = _figures(*((n, e, "{:.2f} mm", "median error") for n, e in zip(names, errors, strict=True)))
    best = next((f'"{name}"' for name in names if name != "true"), "no method")
    return Verdict("info", f"On the same unseen events, {best} has the least median error.", figures, [])


@_judges("paper_experiment", "")
def _experiment(result: xr.Dataset) -> Verdict:
    settings = provenance_of(result)["parameters"]
    summary = f"The paper's {settings.get('experiment')}, simulated again at {settings.get('size')} size."
    return Verdict("info", summary, _methods(result).figures if "overall_median_error" in result else [], [])


@_judges("crystal_map", "peak_x needs_review", "i j")
def _crystals(crystals: xr.Dataset) -> Verdict:
    review, sizes = crystals["needs_review"], crystals.sizes
    figures = [
        Figure("Crystals", f"{sizes['j']} x {sizes['i']}", "rows x columns"),
        Figure("Need review", f"{int(review.sum()):,}", f"of {review.size:,}"),
    ]
    medians = {
        name: finite_median(crystals[name])
        for name in ("energy_resolution", "peak_to_valley")
        if name in crystals
    }
    figures += _figures(
        ("Energy resolution", 100 * medians.get("energy_resolution", np.nan), "{:.1f} %", "median FWHM"),
        ("Peak to valley", medians.get("peak_to_valley"), "{:.1f}", "median"),
    )
    if "crystal_gain" in crystals and len(gains := crystals["crystal_gain"].to_series().dropna()):
        figures.append(Figure("Gain", f"{gains.min():.2f} to {gains.max():.2f}", "of the median"))
    facts = {
        "verdict": "review" if review.any() else "good",
        "verdict_reason": "A crystal map.",
    } | crystals.attrs
    level = facts["verdict"] if facts["verdict"] in LEVELS else "review"
    return Verdict(level, str(facts["verdict_reason"]), figures[: 2 if level == "failed" else None], [])


@_judges("crystal_drift", "moved", "i j")
def _crystal_drift(drift: xr.Dataset) -> Verdict:
    moved = drift["moved"]
    change = 100 * finite_median(drift["gain_change"]) if "gain_change" in drift else None
    figures = [Figure("Peaks moved", f"{int(moved.sum()):,}", f"of {moved.size:,}")]
    figures += _figures(("Change of gain", change, "{:+.1f} %", "median"))
    if moved.any():
        return Verdict("review", "Peaks have moved: use the later map.", figures, [])
    return Verdict("good", "No peak has moved by over a quarter of the spacing.", figures, [])


@_judges("channel_health", "channel_status", "detector")
def _health(health: xr.Dataset) -> Verdict:
    figure = _good_share("Good channels", health["channel_status"])
    return Verdict("good", f"{figure.value} channels are good.", [figure], [])


@_judges("beam_spectra", "photopeak cut_remaining", "beam cut")
def _spectra(spectra: xr.Dataset) -> Verdict:
    peaks, (recorded, *_, left) = spectra["photopeak"], spectra["cut_remaining"].values
    peaked = int(peaks.notnull().sum())
    figures = _figures(
        ("In the energy window", 100 * left / max(recorded, 1), "{:.1f} %", f"{left:,} events"),
        ("Photopeak", finite_median(peaks), "{:.4g}", "median, in signal units"),
    )
    lacking = [f"{peaks.size - peaked:,} of {peaks.size:,} beams show no photopeak."] * (peaked < peaks.size)
    summary = f"{peaked:,} of {peaks.size:,} beams show a photopeak."
    return Verdict("good" if peaked else "failed", summary, figures, lacking)


@_judges("events", "", "event")
def _events(events: xr.Dataset) -> Verdict:
    channels = f" of {events.sizes['detector']:,} channels" if "detector" in events.sizes else ""
    count = f"{events.sizes['event']:,}"
    return Verdict("info", f"{count} raw events{channels}.", [Figure("Events", count)], [])


@_judges("flood", "counts", "pixel_x pixel_y")
def _flood(flood: xr.Dataset) -> Verdict:
    size = f"{flood.sizes['pixel_y']} x {flood.sizes['pixel_x']}"
    figures = [
        Figure("Counts", f"{float(flood['counts'].sum()):,.0f}"),
        Figure("Pixels", size, "rows x columns"),
    ]
    return Verdict("info", "A flood image, with no crystal map yet.", figures, [])


@_judges("depth_embedding", "depth", "event")
def _embedding(result: xr.Dataset) -> Verdict:
    error = abs(result["depth"] - result["true_z"]).mean() if "true_z" in result else None
    figures = _figures(("Depth error", error, "{:.2f} mm", "mean, against the truth"))
    return Verdict("info", f"{result.sizes['event']:,} events of one beam, ranked by depth.", figures, [])


@_judges("beam_mixture", "log_likelihood", "round")
def _mixture(result: xr.Dataset) -> Verdict:
    trace = result["log_likelihood"].values
    figures = _figures(("Gain in log-likelihood", trace[-1] - trace[0], "{:.2f}", "per event"))
    return Verdict(
        "info", f"One beam's response after {len(trace) - 1} rounds of the paper's EM.", figures, []
    )


@_judges("modules", "verdict", "module")
def _modules(stack: xr.Dataset) -> Verdict:
    levels = stack["verdict"].values.tolist()
    good, review, failed = map(levels.count, LEVELS[1:])
    counts = {"Good": good, "Need review": review, "Failed": failed}
    figures = [Figure(label, f"{n:,}", f"of {len(levels):,} modules") for label, n in counts.items()]

    return Verdict(worst(set(levels) & set(LEVELS)), tally(levels)["verdict_reason"], figures, [])


def judged_kind(result: xr.Dataset) -> str:
    """The result's kind: "modules" for many along `module`, and "dataset" if it lacks what its kind holds."""
    kind = "modules" if "module" in result.dims else kind_of(result)
    _, variables, dims = _JUDGES.get(kind, (None, set(), set()))
    return kind if variables <= set(result.variables) and dims <= set(result.dims) else "dataset"


def verdict_of(result: xr.Dataset) -> Verdict:
    """The verdict on any result. One with a warning needs review, at the least."""
    require_variables(result, [], "A verdict")
    if "module" not in result.dims:
        result = one_module(result, "A verdict")
    if (kind := judged_kind(result)) in _JUDGES:
        verdict = _JUDGES[kind][0](result)
    else:
        verdict = Verdict("info", f"A dataset of {len(result.data_vars)} variables.", [], [])
    warnings = list(dict.fromkeys([*map(str, provenance_of(result)["warnings"]), *verdict.warnings]))
    return verdict._replace(level=worst([verdict.level, *["review"] * bool(warnings)]), warnings=warnings)
