"""The analyses behind real calibrations: against simulated truth, on Geant4, and from the command line."""

import numpy as np
import pytest
import xarray as xr
from typer.testing import CliRunner

import workbench as wb
from workbench import analysis, simulate
from workbench.analysis import paper
from workbench.analysis.profiles import fwhm_of
from workbench.cli import app

CAMERA = simulate.Camera(width_x=25, width_y=25, rows=4, cols=4, window=1.5, scatter=False, efficiency=0.3)


@pytest.fixture(scope="module")
def truth():
    return simulate.true_model(CAMERA, (33, 33, 31))


@pytest.fixture(scope="module")
def scan():
    return simulate.scan(CAMERA, (8, 8), 500)


@pytest.fixture(scope="module")
def model(scan):
    return wb.calibrate(scan)


def test_depth_fwhm_of_a_slanted_beam_is_the_true_depth_resolution(truth):
    found = wb.locate(truth, simulate.slanted(CAMERA, 60_000, beam_width=0.8))
    result = wb.slanted_beam_resolution(found, beam_width=0.8, bootstrap=0).sel(slab="middle")
    errors = (found.z - found.true_z)[abs(found.true_z - 7.5) < 2.2]
    assert float(result.depth_fwhm) == pytest.approx(fwhm_of(errors.values), rel=0.08)


def test_maximum_likelihood_reaches_the_bound(truth):
    found = wb.locate(truth, simulate.scan(CAMERA, positions=[(3.125, -1.5625)], events=30_000, beam_width=0))
    found = found.isel(event=abs(found.true_z - 9) < 0.4)
    bound = analysis.cramer_rao_bound(truth).isel(i=20, j=14, k=18)
    for axis in "xyz":
        assert float((found[axis] - found[f"true_{axis}"]).std()) == pytest.approx(
            float(bound[f"sigma_{axis}"]), rel=0.1
        )


def test_geant4_slanted_beam(geant4):
    model = wb.calibrate(geant4 / "scan.npz", thickness=15, material="LYSO")
    result = wb.slanted_beam_resolution(wb.locate(model, geant4 / "slanted.npz"), angle=45)
    assert result.fwhm[1] <= 1.6
    assert float(result.fitted_angle) == pytest.approx(45, abs=2)
    seen = wb.beam_errors(wb.locate(model, geant4 / "scan.npz"))
    assert "fitted to" in wb.provenance_of(seen)["warnings"][0]


def test_held_out_events_are_not_fitted(scan):
    numbered = scan.assign(number=("event", np.arange(scan.sizes["event"])))
    fitted, tested = analysis.split_events(numbered, 0.25)
    assert sorted([*fitted.number.values, *tested.number.values]) == numbered.number.values.tolist()
    found = analysis.locate_held_out(numbered, 0.25, method="2d")
    np.testing.assert_array_equal(found.number, tested.number)
    assert found.sizes["event"] == pytest.approx(8000, rel=0.05)


def test_methods_are_compared_on_the_same_events(scan, truth, tmp_path):
    result = analysis.compare_methods(
        scan, methods=["centroid", "2d", "joint"], truth=truth, slanted=simulate.slanted(CAMERA, 4000, seed=1)
    )
    error = result.overall_mean_error.to_series()
    assert error["centroid"] > 2 * error["2d"] > 2 * error["joint"]
    assert error["joint"] < 1.2 * error["true"]
    assert result.model_error.sel(estimator="joint") < result.model_error.sel(estimator="2d") / 2
    assert result.slanted_fwhm.sel(slab="middle").notnull().values.tolist() == [False, False, True, True]
    assert result.events.sum() < 0.21 * scan.sizes["event"]
    wb.save(result, tmp_path / "methods.nc")
    xr.testing.assert_identical(wb.load(tmp_path / "methods.nc"), result)


def test_a_method_that_fails_leaves_the_others(truth):
    rng = np.random.default_rng(0)
    scattered = simulate.scan(CAMERA, positions=rng.uniform(-12, 12, (4000, 2)), events=1).drop_vars("true_z")
    result = analysis.compare_methods(scattered, methods=["paper", "2d"])
    assert wb.flag_names(result.status).values.tolist() == ["failed", "good"]
    assert result.mean_spread.isnull().values.tolist() == [True, False]
    assert wb.provenance_of(result)["warnings"][0].startswith("paper: ")


def test_two_scans_of_one_camera_show_only_planted_drift(model):
    again = simulate.scan(CAMERA, (8, 8), 500, seed=1)
    assert wb.flag_names(analysis.compare_calibrations(model, wb.calibrate(again)).verdict) == "steady"
    aged = again.assign(signals=again.signals * xr.where(again.detector == 6, 0.85, 1))
    result = analysis.compare_calibrations(model, wb.calibrate(aged))
    assert np.flatnonzero(result.status).tolist() == [6]
    assert float(result.gain_change[6]) == pytest.approx(-15, abs=1.5)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"methods": ["magic"]}, "centroid, 2d"),
        ({"methods": []}, "number of methods"),
        ({"held_out": 20}, "share held out"),
        ({"thickness": 0}, "thickness"),
        ({"test": xr.Dataset({"signals": (("event", "detector"), np.ones((2, 16)))})}, "beam_x"),
    ],
)
def test_bad_comparisons_are_refused(scan, options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        analysis.compare_methods(scan, **options)


def command(*args):
    result = CliRunner().invoke(app, [str(arg) for arg in args], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def test_commands_print_and_save(scan, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.save(scan, "scan.nc")
    wb.save(model, "model.nc")
    wb.save(wb.locate(model, simulate.slanted(CAMERA, 3000, seed=1)), "beam.nc")
    wb.save(wb.locate(model, simulate.scan(CAMERA, (3, 3), 300, seed=2)), "found.nc")
    runs = {
        "slanted_beam_resolution": ("resolution beam.nc --beam-width 0.6", "depth_fwhm"),
        "beam_errors": ("resolution found.nc --window 400 600", "mean_bias"),
        "depth_histogram": ("resolution found.nc --measure depth", "mean_depth"),
        "energy_resolution": ("resolution found.nc --measure energy", "before"),
        "efficiency_curve": ("resolution found.nc --measure efficiency", "chi2_cut"),
        "cramer_rao_bound": ("bound model.nc", "typical_sigma_z"),
        "drift": ("drift model.nc model.nc", "steady"),
        "method_comparison": ("compare scan.nc --methods centroid,2d", "centroid"),
    }
    for kind, (line, word) in runs.items():
        assert word in command(*line.split(), "-o", "out.nc")
        assert wb.load("out.nc").kind == kind
    for line, cause in {
        "resolution found.nc --angle 45": "perpendicular",
        "resolution scan.nc": "raw events",
        "resolution model.nc": "forward_model",
        "compare scan.nc -o scan.nc": "also an input",
        "resolution found.nc -o found.nc": "also an input",
        "bound found.nc": "response",
        "paper fig99": "fig14",
        "paper all -o one.nc": "Give a folder",
    }.items():
        with pytest.raises(wb.WorkbenchError, match=cause):
            command(*line.split())


def test_the_papers_experiments(tmp_path, monkeypatch):
    monkeypatch.setitem(paper.SIZES, "quick", paper.Size(5, 70, 200, 1, (12,), (80, 600), 80))
    assert "paper_mean_bias" in command("paper", "table1", "fig7", "fig9", "fig13", "fig14", "-o", tmp_path)
    table, sweeps, edge, depths, beam = (
        wb.load(tmp_path / f"{n}.nc") for n in ("table1", "fig7", "fig9", "fig13", "fig14")
    )
    ours, theirs = (table[name].sel(estimator="true") for name in ("mean_spread", "paper_mean_spread"))
    assert float(ours) == pytest.approx(float(theirs), rel=0.15)
    assert table.mean_bias.idxmax() == "centroid"
    assert (sweeps.error_by_events.sel(estimator="embedding").diff("beam_events") < 0).all()
    assert edge.spread_by_depth[-1] < edge.spread_by_depth[0] / 2
    assert depths.distance.sel(estimator="true") < 0.12
    assert float(beam.fitted_angle.sel(estimator="true")) == pytest.approx(45, abs=3)
