"""Verdicts follow planted faults."""

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import analysis, scanner, simulate
from workbench.analysis import verdict_of


def values(verdict):
    return {figure.label: figure.value for figure in verdict.figures}


def test_sound_results_are_good(camera):
    for name in ("model", "flood", "slanted"):
        verdict = verdict_of(camera[name])
        assert (verdict.level, verdict.warnings) == ("good", [])
    assert values(verdict_of(camera["model"]))["Good beams"] == "100 of 100"


def test_dead_channel_needs_review():
    verdict = verdict_of(wb.calibrate(simulate.scan(simulate.Camera(dead=(19,)), beams=(8, 8), events=300)))
    assert verdict.level == "review"
    assert values(verdict)["Good channels"] == "63 of 64"
    assert "Warning: Dead, and left out: channel 19." in str(verdict)


def test_model_that_is_not_finite_has_failed(camera):
    model = camera["model"].copy(deep=True)
    model["response"][0, 0, 0, 0] = np.nan
    assert verdict_of(model).level == "failed"


@pytest.mark.parametrize(
    ("gain", "level"), [(0.85, "review"), (1.02, "good"), (1.2, "review"), (0.4, "review")]
)
def test_change_of_gain_since_the_calibration_is_seen(camera, gain, level):
    flood = simulate.flood(simulate.Camera(), 5000)
    verdict = verdict_of(wb.locate(camera["model"], flood.assign(signals=flood.signals * gain)))
    assert verdict.level == level
    assert all("gain has changed" in warning for warning in verdict.warnings)


@pytest.mark.parametrize(
    ("lost", "level", "share"),
    [(1, "good", "99.9 %"), (3000, "review", "70.0 %"), (10_000, "failed", "0.0 %")],
)
def test_events_that_were_not_placed(lost, level, share):
    x = np.where(np.arange(10_000) < lost, np.nan, 1.0)
    verdict = verdict_of(xr.Dataset({"x": ("event", x), "y": ("event", x)}))
    assert (verdict.level, values(verdict)["Events placed"]) == (level, share)


def test_events_of_another_channel_map_need_review(camera):
    flood = simulate.flood(simulate.Camera(), 2000)
    shuffled = flood.signals.values[:, np.random.default_rng(0).permutation(64)]
    verdict = verdict_of(wb.locate(camera["model"], flood.assign(signals=flood.signals.copy(data=shuffled))))
    assert any("fit the model badly" in warning for warning in verdict.warnings)


def test_slab_widths_are_quoted_and_their_absence_fails(camera):
    result = wb.slanted_beam_resolution(analysis.in_photopeak(camera["slanted"]), beam_width=0, bootstrap=0)
    verdict = verdict_of(result)
    assert values(verdict)["Beam FWHM, middle"] == f"{result.fwhm.sel(slab='middle').item():.2f} mm"
    assert "own width is not taken out" in verdict.summary
    assert verdict_of(result.assign(fwhm=result.fwhm * np.nan)).level == "failed"


def test_map_of_the_wrong_size_has_failed_and_quotes_no_figures(module):
    verdict = verdict_of(wb.map_crystals(module["events"], rows=10, cols=4))
    assert verdict.level == "failed"
    assert list(values(verdict)) == ["Crystals", "Need review"]


def test_stack_is_as_bad_as_its_worst_module(module):
    noise = xr.Dataset({"counts": (("pixel_y", "pixel_x"), np.random.default_rng(0).poisson(5, (100, 100)))})
    stack = scanner.map_modules({"a": module["events"], "b": noise}, 6, 9)
    assert verdict_of(stack).level == "failed"
    alone = verdict_of(stack.sel(module="a"))
    assert (alone.level, alone.warnings) == verdict_of(module["crystals"])[::3]


def test_selection_that_lost_its_variables_is_only_described(camera):
    verdict = verdict_of(camera["model"][["pedestal"]])
    assert (verdict.level, verdict.figures) == ("info", [])
