"""Calibration methods side by side, judged on the same events, which none of them has seen."""

import time
import warnings
from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from workbench import monolithic
from workbench.analysis.errors import errors_of, reference_of
from workbench.analysis.located import has_values, photopeak_mask
from workbench.analysis.models import model_error
from workbench.analysis.slanted import slanted_beam_resolution
from workbench.core.errors import (
    WorkbenchError,
    WorkbenchWarning,
    require_between,
    require_choice,
    require_count,
)
from workbench.core.labels import flags, require_variables, variable
from workbench.core.parallel import report_progress
from workbench.core.provenance import provenance_of, stamp

METHODS = ("centroid", "2d", "embedding", "paper", "joint")

#: Whose energies choose the photopeak events that all methods are judged on: the first that is there.
_JUDGES = ("true", "joint", "paper", "embedding", "2d")

_SLANTED = ["fwhm", "fwhm_low", "fwhm_high", "depth_fwhm", "fitted_angle"]


class MethodStatus(IntEnum):
    """Whether a method did what it is meant to."""

    GOOD = 0
    NO_DEPTH = 1
    FAILED = 2


class Calibrated(NamedTuple):
    """A method's model, or None with the reason in `notes`."""

    model: xr.Dataset | None
    seconds: float
    notes: list[str]


def split_events(events: xr.Dataset, held_out: float = 0.2, seed: int = 0) -> tuple[xr.Dataset, xr.Dataset]:
    """Events to calibrate on, and a random share `held_out` of them to test on."""
    require_variables(events, ["signals"], "Holding events out")
    share = require_between("The share held out", held_out, 0.01, 0.99)
    held = np.random.default_rng(require_count("seed", seed, 0)).random(events.sizes.get("event", 0)) < share
    marked = events.assign(held_out=variable("event", held, "1", "kept from the calibration"))
    return marked.isel(event=~held), marked.isel(event=held)


def locate_held_out(scan: xr.Dataset, held_out: float = 0.2, seed: int = 0, **calibration: Any) -> xr.Dataset:
    """Calibrate on most of a scan and locate the rest, whose errors are then those of new events.

    `calibration` is passed to `calibrate`: thickness, material, method and so on.
    """
    fitted, tested = split_events(scan, held_out, seed)
    return monolithic.locate(monolithic.calibrate(fitted, **calibration), tested)


def calibrate_each(scan: xr.Dataset, methods: Sequence[str], **calibration: Any) -> dict[str, Calibrated]:
    """A model by each method. One that fails does not stop the others, unless all do."""
    methods = [methods] if isinstance(methods, str) else list(dict.fromkeys(methods))
    require_count("The number of methods", len(methods))
    for method in methods:
        require_choice("A method", method, METHODS)
    recipe = calibration.pop("recipe", None)
    fits: dict[str, Calibrated] = {}
    # The centroid needs each channel's pedestal and gain, which the 2-D model finds.
    needed = list(dict.fromkeys("2d" if method == "centroid" else method for method in methods))
    for done, method in enumerate(needed):
        report_progress("Calibrating by each method", done, len(needed))
        own = recipe if method in ("paper", "embedding") else None
        start = time.perf_counter()
        try:
            with warnings.catch_warnings(action="ignore", category=WorkbenchWarning):  # kept in the notes
                model = monolithic.calibrate(scan, method=method, recipe=own, **calibration)
            fits[method] = Calibrated(model, time.perf_counter() - start, provenance_of(model)["warnings"])
        except WorkbenchError as error:
            fits[method] = Calibrated(None, np.nan, [str(error)])
    report_progress("Calibrating by each method", len(needed), len(needed))
    if all(fit.model is None for fit in fits.values()):
        raise WorkbenchError(fits[needed[0]].notes[0])
    return {m: fits["2d"]._replace(seconds=np.nan) if m == "centroid" else fits[m] for m in methods}


def locate_alike(fits: Mapping[str, Calibrated], events: xr.Dataset) -> dict[str, xr.Dataset]:
    """The same photopeak events, located by each method that has a model."""
    found = {
        method: monolithic.locate(fit.model, events, "centroid" if method == "centroid" else "continuous")
        for method, fit in fits.items()
        if fit.model is not None
    }
    kept = photopeak_mask(found[next(method for method in (*_JUDGES, *found) if method in found)])
    for located in found.values():
        kept &= np.isfinite(located["x"].values)
    return {method: located.isel(event=kept) for method, located in found.items()}


def stacked(results: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Results along `estimator`. A dimension named "method" could not be given to `sel`."""
    joined = xr.concat(
        list(results.values()),
        "estimator",
        data_vars="all",
        coords="minimal",
        compat="override",
        join="override",
    )
    return joined.drop_attrs(deep=False).assign_coords(estimator=list(results))


def _slanted_figures(found: Mapping[str, xr.Dataset], angle: float | None) -> tuple[xr.Dataset, list[str]]:
    results, notes = {}, []
    for method, located in found.items():
        if has_values(located, "z"):
            try:
                result = slanted_beam_resolution(located, angle)
            except WorkbenchError as error:
                notes.append(f"{method}: {error}")
                continue
            results[method] = result[_SLANTED].rename({name: f"slanted_{name}" for name in _SLANTED})
            notes += [f"{method}: {note}" for note in provenance_of(result)["warnings"]]
    return (stacked(results) if results else xr.Dataset()), notes


def judge(
    fits: Mapping[str, Calibrated],
    test: xr.Dataset,
    slanted: xr.Dataset | None = None,
    angle: float | None = None,
) -> tuple[xr.Dataset, list[str]]:
    """The variables and the warnings of `compare_methods`, from models that are already there."""
    errors = {method: errors_of(located) for method, located in locate_alike(fits, test).items()}
    notes = [
        f"{method}: {note}" for method, fit in fits.items() if method != "centroid" for note in fit.notes
    ]
    first = next(iter(errors.values()))
    notes += provenance_of(first)["warnings"]
    # Located depths differ between methods, so only true ones give a common axis.
    unshared = [] if has_values(test, "true_z") else ["depth"]
    shared = ["events", "status", "depth_status", "placed"]
    own = stacked({m: e.drop_vars(shared).drop_dims(unshared, errors="ignore") for m, e in errors.items()})
    result = own.reindex({"estimator": list(fits)})
    if slanted is not None:
        widths, more = _slanted_figures(locate_alike(fits, slanted), angle)
        result, notes = result.merge(widths, compat="override", join="left"), notes + more

    def status(method: str, model: xr.Dataset | None) -> MethodStatus:
        if model is None:
            return MethodStatus.FAILED
        flat = model.sizes.get("k", 1) == 1 and method not in ("centroid", "2d")
        return MethodStatus.NO_DEPTH if flat else MethodStatus.GOOD

    result = result.assign(
        events=first["events"],
        beam_status=first["status"],
        status=flags(
            "estimator",
            [status(method, fit.model) for method, fit in fits.items()],
            MethodStatus,
            "state of the method",
        ),
        seconds=variable("estimator", [fit.seconds for fit in fits.values()], "s", "time to calibrate"),
    )
    if "true" in fits and (truth := fits["true"].model) is not None:
        figures = [
            np.nan
            if fit.model is None or method in ("centroid", "true")
            else model_error(fit.model, truth)["error"].item()
            for method, fit in fits.items()
        ]
        result["model_error"] = variable("estimator", figures, "%", "mean error of the response (Eq. 16)")
    return result, notes


def compare_methods(
    scan: xr.Dataset,
    test: xr.Dataset | None = None,
    *,
    methods: Sequence[str] = METHODS,
    truth: xr.Dataset | None = None,
    slanted: xr.Dataset | None = None,
    angle: float | None = None,
    held_out: float = 0.2,
    seed: int = 0,
    **calibration: Any,
) -> xr.Dataset:
    """Calibrate a scan by each method, and measure each on the same unseen photopeak events.

    Parameters
    ----------
    scan
        Raw events with beam positions.
    test
        Other raw events with beam or true positions. By default a share `held_out` of the scan, drawn with
        `seed`, is kept from the fits.
    methods
        Any of "centroid", "2d", "embedding", "paper" and "joint". The paper's two take nearly all the time.
    truth
        The true forward model of a simulation. It joins as the method "true".
    slanted, angle
        Raw events of a slanted beam, and its angle in degrees.
    **calibration
        Passed to `calibrate`: thickness, material and so on.

    Returns
    -------
    The variables of `beam_errors` along `estimator`, with `status` and `seconds`. With `truth`,
    `model_error`. With `slanted`, `slanted_fwhm(estimator, slab)` and its limits, `slanted_depth_fwhm` and
    `slanted_fitted_angle`.
    """
    settings = {"held_out": held_out, "seed": seed} if test is None else {}
    if test is None:
        scan, test = split_events(scan, held_out, seed)
    elif test is scan:
        raise WorkbenchError(
            "The test events are the scan itself. Leave them out, and a part of it is held out."
        )
    # Whatever is wrong with the other inputs should show before minutes of calibration.
    reference_of(test, "Comparing methods")
    for events in (test, slanted):
        if events is not None:
            require_variables(events, ["signals"], "Comparing methods")
    if truth is not None:
        monolithic.Locator(truth, test)
    fits = calibrate_each(scan, methods, **calibration)
    if truth is not None:
        fits["true"] = Calibrated(truth, np.nan, [])
    result, notes = judge(fits, test, slanted, angle)
    shown = {
        name: vars(value) if name == "recipe" and value else value for name, value in calibration.items()
    }
    parents = [part for part in (scan, test, slanted, truth) if part is not None]
    return stamp(
        result,
        "method_comparison",
        parameters=settings | shown | {"angle": angle},
        parents=parents,
        warnings=notes,
    )
