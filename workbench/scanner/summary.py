"""One row for each module of a scanner, worst first: its verdict, gain, resolution and drift."""

import numpy as np
import xarray as xr

from workbench import analysis, io, pixellated
from workbench.analysis.groups import finite_median
from workbench.core.errors import WorkbenchError
from workbench.core.labels import FWHM_PER_SIGMA, variable
from workbench.core.parallel import map_threads
from workbench.core.provenance import kind_of, provenance_of, stamp
from workbench.core.stacking import VERDICTS, module_names, outcome_of, tally
from workbench.io.stored import listing
from workbench.pixellated.quality import CrystalStatus
from workbench.workflows.sources import Source, opened

Figures = dict[str, float]

#: Every figure that a summary may hold, in the order shown: units and long name.
FIGURES = {
    "to_review": ("1", "crystals to review"),
    "dead_crystals": ("1", "dead crystals"),
    "lost_channels": ("1", "channels left out"),
    "lost_beams": ("1", "beams in doubt"),
    "gain": ("1", "gain over the scanner's median"),
    "photopeak": ("signal units", "median photopeak"),
    "gain_spread": ("%", "spread of the crystals' gains"),
    "energy_resolution": ("%", "energy resolution (FWHM)"),
    "position_error": ("mm", "mean error of held-out events"),
    "depth_bound": ("mm", "bound on the depth resolution (FWHM)"),
    "resolvability": ("1", "peak FWHM over spacing"),
    "peak_to_valley": ("1", "peak-to-valley ratio"),
    "flood_counts": ("1", "counts in the crystals"),
    "gain_change": ("%", "change of gain"),
    "peak_shift": ("%", "RMS peak shift over spacing"),
    "moved_crystals": ("1", "peaks that moved"),
    "position_shift": ("mm", "RMS x-y error of the earlier model"),
    "depth_shift": ("mm", "RMS depth error of the earlier model"),
}
_SIGMA_PER_MAD = 1.4826
_GAIN_TOLERANCE = 3.0  # %, as for a camera in `compare_calibrations`
#: A module stands out if it lies this far from the scanner's median, as a ratio and in robust deviations.
_OUTLYING_RATIO, _OUTLYING_SIGMAS, _FEWEST_PEERS = 1.3, 5.0, 4
#: The figures in which it can, and whether a low value counts as well as a high one.
_OUTLIERS = {
    "gain": True,
    "flood_counts": True,
    "energy_resolution": False,
    "position_error": False,
    "depth_bound": False,
    "resolvability": False,
}


def _map_figures(crystals: xr.Dataset) -> Figures:
    alive = crystals["status"].values != CrystalStatus.DEAD
    figures = {
        "to_review": crystals["needs_review"].values.sum(),
        "dead_crystals": (~alive).sum(),
        "flood_counts": crystals["crystal_counts"].values.sum(),
        **{name: finite_median(crystals[name].values[alive]) for name in ("resolvability", "peak_to_valley")},
    }
    if "photopeak" in crystals:
        gains = crystals["crystal_gain"].values
        figures["photopeak"] = finite_median(crystals["photopeak"].values)
        figures["gain_spread"] = 100 * _SIGMA_PER_MAD * finite_median(abs(gains - 1))
        figures["energy_resolution"] = 100 * finite_median(crystals["energy_resolution"].values)
    return figures


def _map_drift(crystals: xr.Dataset, earlier: xr.Dataset | None) -> tuple[Figures, list[str]]:
    drift = crystals if earlier is None else pixellated.crystal_drift(crystals, earlier)
    if "moved" not in drift:  # a map that was started from an earlier one holds its own drift
        return {}, []
    peaks = crystals["peak_x"].values + 1j * crystals["peak_y"].values
    spacing = np.mean([abs(np.diff(peaks, axis=axis)).mean() for axis in (0, 1)])
    shift = np.sqrt(np.mean(drift["shift_x"].values ** 2 + drift["shift_y"].values ** 2))
    moved = int(drift["moved"].values.sum())
    figures = {"peak_shift": 100 * shift / spacing, "moved_crystals": moved}
    faults = [f"{moved} of {peaks.size} peaks moved by over a quarter of the spacing."] if moved else []
    if "gain_change" in drift:
        figures["gain_change"] = change = 100 * finite_median(drift["gain_change"].values)
        faults += [f"Its gain changed by {change:+.1f} %."] if abs(change) > _GAIN_TOLERANCE else []
    return figures, faults


def _spectrum_width(model: xr.Dataset) -> float:
    """FWHM in % of the pooled spectrum, whose photopeak is at 1."""
    place, counts = model["relative_amplitude"].values, model["spectrum"].values
    counts = np.convolve(counts, np.ones(3) / 3, "same")
    top = int(np.argmax(np.where(abs(place - 1) < 0.15, counts, 0)))
    sides = []
    for step in (-1, 1):
        flank, at = counts[top::step], place[top::step]
        below = int(np.argmax(flank < counts[top] / 2))
        sides.append(
            np.interp(counts[top] / 2, flank[[below, below - 1]], at[[below, below - 1]]) if below else np.nan
        )
    return 100 * (sides[1] - sides[0]) / place[top]


def _camera_figures(model: xr.Dataset) -> Figures:
    figures = {}
    if "beam_status" in model:
        figures["lost_channels"] = model["masked"].values.sum()
        figures["lost_beams"] = np.count_nonzero(model["beam_status"].values)
        figures["photopeak"] = finite_median(model["photopeak"].values)
        figures["energy_resolution"] = _spectrum_width(model)
    if "held_out_error" in model:
        figures["position_error"] = model["held_out_error"].sel(round=model.attrs["kept_round"]).item()
    if model.attrs.get("method") == "joint":  # the noise of an unsmoothed model passes for information
        figures["depth_bound"] = FWHM_PER_SIGMA * analysis.cramer_rao_bound(model)["typical_sigma_z"].item()
    return figures


def _camera_drift(model: xr.Dataset, earlier: xr.Dataset | None) -> tuple[Figures, list[str]]:
    if earlier is None:
        return {}, []
    drift = analysis.compare_calibrations(earlier, model)
    figures = {
        "gain_change": drift["light_change"].item(),
        "position_shift": float(np.hypot(drift["rms_shift_x"], drift["rms_shift_y"])),
        "depth_shift": drift["rms_shift_z"].item(),
    }
    return figures, provenance_of(drift)["warnings"]


def _sound(stack: xr.Dataset | None, name: str) -> xr.Dataset | None:
    """A module's result, unless it is absent or failed."""
    if stack is None or name not in stack.indexes["module"]:
        return None
    failed = stack.variables["verdict"].values[stack.indexes["module"].get_loc(name)] == "failed"
    outcome = outcome_of(stack, name)
    return None if failed or isinstance(outcome, str) else outcome


def _opened_stack(source: Source, purpose: str) -> xr.Dataset:
    """A stack along `module`, which ``sel`` may have cut down to one."""
    stack = opened(source, io.load)
    if not module_names(stack, purpose):
        raise WorkbenchError(f"{purpose} needs at least one module; this stack has none.")
    return stack if "module" in stack.dims else stack.expand_dims("module")


def _outliers(columns: dict[str, np.ndarray]) -> dict[int, list[str]]:
    """What sets each module apart from the rest of the scanner."""
    faults: dict[int, list[str]] = {}
    for name, both_ways in _OUTLIERS.items():
        values = columns.get(name, np.empty(0))
        if np.sum(values > 0) < _FEWEST_PEERS:
            continue
        logs = np.log(np.where(values > 0, values, np.nan))
        logs -= finite_median(logs)
        limit = max(np.log(_OUTLYING_RATIO), _OUTLYING_SIGMAS * _SIGMA_PER_MAD * finite_median(abs(logs)))
        what = "gain" if name == "gain" else FIGURES[name][1]
        for index in np.flatnonzero((abs(logs) if both_ways else logs) > limit).tolist():
            sentence = f"{what[0].upper()}{what[1:]}: {np.exp(logs[index]):.2f} times the scanner's median."
            faults.setdefault(index, []).append(sentence)
    return faults


def summarise_modules(stack: Source, earlier: Source | None = None) -> xr.Dataset:
    """One row for each module, worst first. ``.to_pandas()`` makes it a table.

    Parameters
    ----------
    stack
        What `map_modules` or `calibrate_modules` gave, or its file.
    earlier
        An earlier stack of the same scanner, to measure drift against. Modules are matched by name.

    Returns
    -------
    xarray.Dataset
        Along `module`: `verdict`, `verdict_reason`, `position` in the stack, and those of `FIGURES` that
        the data give, NaN for a module that failed. A module that is good by itself needs review if it has
        drifted, or stands far out from the others.
    """
    purpose = "A scanner's summary"
    stack = _opened_stack(stack, purpose)
    before = None if earlier is None else _opened_stack(earlier, "Drift")
    names = module_names(stack, purpose)
    if before is not None and (
        set(module_names(before, "Drift")).isdisjoint(names) or kind_of(before) != kind_of(stack)
    ):
        raise WorkbenchError(
            f"The earlier stack has no {kind_of(stack).replace('_', ' ')} of any of these modules, "
            f"such as {names[0]}. Modules are matched by name."
        )
    maps = kind_of(stack) == "crystal_map"
    measure, compare = (_map_figures, _map_drift) if maps else (_camera_figures, _camera_drift)

    def row(name: str) -> tuple[Figures, list[str]]:
        if (result := _sound(stack, name)) is None:
            return {}, []
        old = _sound(before, name)
        try:
            drift, faults = compare(result, old) if before is None or old is not None else ({}, [])
        except WorkbenchError as error:
            drift, faults = {}, [f"It cannot be compared with its earlier calibration. {error}"]
        return measure(result) | drift, faults

    rows = map_threads(row, names, "Summarising")
    columns = {name: np.array([figures.get(name, np.nan) for figures, _ in rows], float) for name in FIGURES}
    columns["gain"] = columns["photopeak"] / finite_median(columns["photopeak"])
    columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
    verdicts, reasons = stack["verdict"].values.tolist(), stack["verdict_reason"].values.tolist()
    outliers, unusual = _outliers(columns), np.zeros(len(names), int)
    for index, (_, drifts) in enumerate(rows):
        if faults := drifts + outliers.get(index, []):
            reasons[index] = " ".join(faults + [reasons[index]] * (verdicts[index] != "good"))
            verdicts[index], unusual[index] = "review", len(faults)
    doubts = sum(np.nan_to_num(columns.get(name, 0)) for name in ("to_review", "lost_channels", "lost_beams"))
    order = np.lexsort(np.broadcast_arrays(-doubts, -unusual, list(map(VERDICTS.index, verdicts))))
    summary = xr.Dataset(
        {
            "verdict": variable("module", verdicts, "1", "verdict"),
            **{name: variable("module", values, *FIGURES[name]) for name, values in columns.items()},
            "position": variable("module", np.arange(len(names)), "1", "place in the stack"),
            "verdict_reason": variable("module", reasons, "1", "reason for the verdict"),
        },
        {"module": stack["module"].variable},
        {"detector_type": "pixellated" if maps else "monolithic", **tally(verdicts)},
    ).isel(module=order)
    warnings = []
    if before is not None:
        gone = [name for name in module_names(before, purpose) if name not in names]
        new = [name for name in names if _sound(before, name) is None]
        warnings += [f"Only the earlier stack has {listing(gone, 6)}."] if gone else []
        warnings += [f"There is no earlier result, and so no drift, for {listing(new, 6)}."] if new else []
    origin = provenance_of(stack)
    return stamp(
        summary,
        "scanner_summary",
        parameters=origin["parameters"]
        | ({} if before is None else {"earlier": before.attrs.get("created")}),
        parents=[stack] if before is None else [stack, before],
        edits=origin["edits"],
        warnings=warnings,
    )
