"""A camera's calibration and its validation, each with the calls that made it."""

from typing import Any, NamedTuple

import xarray as xr

from workbench import analysis
from workbench.analysis.located import has_values
from workbench.dashboards.script import Name, call


class Calibration(NamedTuple):
    """A model and its bound. `settings` are the arguments of `calibrate`, unless it came from a file."""

    model: xr.Dataset
    bound: xr.Dataset
    lines: list[str]
    settings: dict[str, Any] | None

    @classmethod
    def of(cls, model: xr.Dataset, lines: list[str], settings: dict[str, Any] | None = None) -> "Calibration":
        lines = [*lines, call("bound", "analysis.cramer_rao_bound", Name("model"))]
        return cls(model, analysis.cramer_rao_bound(model), lines, settings)


class Validation(NamedTuple):
    """What located test events say about a model."""

    results: dict[str, xr.Dataset]
    lines: list[str]

    @classmethod
    def of(cls, found: xr.Dataset, lines: list[str]) -> "Validation":
        peak = analysis.in_photopeak(found.compute())
        measures = {"errors": "errors_of"} | ({"depths": "depth_histogram"} if has_values(peak, "z") else {})
        calls = [call(name, f"analysis.{function}", Name("peak")) for name, function in measures.items()]
        results = {name: getattr(analysis, function)(peak) for name, function in measures.items()}
        return cls(results, [*lines, call("peak", "analysis.in_photopeak", Name("found")), *calls])
