"""Bounds and comparisons of forward models, against changes planted in the true one."""

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import analysis, simulate

CAMERA = simulate.Camera(window=1.5)


@pytest.fixture(scope="module")
def truth():
    return simulate.true_model(CAMERA, (33, 33, 11))


def test_bound_is_that_of_a_two_channel_light_split():
    x = np.linspace(-8, 8, 9)
    share = 0.5 + x / 20
    response = np.array([share, 1 - share])[:, :, None, None] * 2
    model = xr.Dataset(
        {"response": (("detector", "i", "j", "k"), response)}, {"x": ("i", x), "y": ("j", [0.0])}
    )
    bound = analysis.cramer_rao_bound(model, energy=500)
    np.testing.assert_allclose(bound.sigma_x.squeeze(), 20 * np.sqrt(share * (1 - share) / 1000), rtol=1e-4)
    assert bound.sigma_z.isnull().all()
    assert "no information on z" in " ".join(wb.provenance_of(bound)["warnings"])


def test_bound_follows_light_and_noise_but_not_units(truth):
    def typical(model, **options):
        return float(analysis.cramer_rao_bound(model, **options).typical_sigma_x)

    gains = xr.DataArray(np.linspace(3, 9, 64), dims="detector")
    in_adc = truth.assign(
        response=(truth.response * gains).transpose("k", "detector", "j", "i"), photoelectron=gains
    )
    assert typical(in_adc) == pytest.approx(typical(truth), rel=1e-4)
    assert typical(truth, energy=511 / 4) == pytest.approx(2 * typical(truth), rel=1e-3)
    assert typical(truth.assign(noise=truth.noise + 3)) > 1.2 * typical(truth)


def test_crowded_nodes_do_not_count_more(truth):
    fine = simulate.true_model(CAMERA, (65, 33, 31))
    uneven = fine.isel(i=[*range(12), *range(12, 65, 2)], k=[*range(0, 21, 3), *range(21, 31)])
    ours, even = (analysis.cramer_rao_bound(model) for model in (uneven, truth))
    for name in ("typical_sigma_x", "typical_sigma_z"):
        assert float(ours[name]) == pytest.approx(float(even[name]), rel=0.04)
    spoilt = uneven.assign(response=uneven.response * xr.where(uneven.x < 0, 1.1, 1))
    assert float(analysis.model_error(spoilt, fine).error_all) == pytest.approx(5, abs=0.2)
    moved = [analysis.compare_calibrations(m, m.assign_coords(x=m.x * 0.97)) for m in (uneven, truth)]
    assert float(moved[0].rms_shift_x) == pytest.approx(float(moved[1].rms_shift_x), rel=0.06)


def test_the_noise_of_a_beam_by_beam_model_does_not_pass_for_information():
    truth = simulate.true_model(CAMERA, (49, 49, 17))
    noise = np.random.default_rng(0).normal(1, 0.08, truth.response.shape)
    rough = truth.assign(response=truth.response * noise).assign_attrs(method="embedding")
    ours, true = (analysis.cramer_rao_bound(model) for model in (rough, truth))
    for name in ("typical_sigma_x", "typical_sigma_z"):
        assert float(ours[name]) == pytest.approx(float(true[name]), rel=0.08)


def test_a_response_without_depth_has_no_depth_bound(truth):
    flat = truth.assign(response=truth.response.mean("k") * xr.ones_like(truth.z))
    bound = analysis.cramer_rao_bound(flat)
    assert bound.sigma_z.isnull().all()
    assert bound.typical_sigma_z.isnull()
    assert bound.sigma_x.notnull().all()


def test_model_error_is_a_planted_percentage(truth):
    model = truth.assign(response=truth.response * xr.where(truth.z > 7, 1.1, 1)).isel(i=slice(1, None, 2))
    result = analysis.model_error(model.isel(detector=slice(None, None, -1)), truth)
    np.testing.assert_allclose(result.error_by_depth, 10 * (truth.z[1:-1] > 7), atol=1e-3)
    assert float(result.error_all) == pytest.approx(50 / 9, rel=1e-4)


def test_the_same_camera_has_not_drifted(truth, tmp_path):
    result = analysis.compare_calibrations(truth, simulate.true_model(CAMERA, (65, 65, 21)))
    assert wb.flag_names(result.verdict) == "steady"
    assert result.rms_shift_z < 0.01
    wb.save(result, tmp_path / "drift.nc")
    xr.testing.assert_identical(wb.load(tmp_path / "drift.nc"), result)


def test_drifting_and_lost_channels_are_named(truth):
    gains = xr.where(truth.detector == 27, 1.2, 1) * 0.9
    result = analysis.compare_calibrations(
        truth, truth.assign(response=truth.response * gains, masked=truth.detector == 5)
    )
    assert (float(result.light_change), float(result.gain_change[27])) == pytest.approx((-10, 20), abs=0.01)
    assert {
        d: str(name) for d, name in enumerate(wb.flag_names(result.status).values) if name != "steady"
    } == {5: "lost", 27: "drifted"}
    assert result.shape_change.max() < 0.01
    assert float(result.shift_energy.median()) == pytest.approx(-10, abs=0.5)
    assert "27 (+20.0 %)" in " ".join(wb.provenance_of(result)["warnings"])


def test_a_moved_camera_shows_as_a_shift(truth):
    result = analysis.compare_calibrations(truth, truth.assign_coords(x=truth.x - 0.5))
    assert float(result.shift_x.median()) == pytest.approx(0.5, abs=0.05)
    assert abs(result.shift_y.median()) < 0.01
    assert wb.flag_names(result.verdict) == "drifted"


def test_a_changed_depth_scale_shows_as_a_shift(truth):
    result = analysis.compare_calibrations(truth, truth.assign_coords(z=0.85 * truth.z))
    assert "misplace z" in " ".join(wb.provenance_of(result)["warnings"])


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda model: model.isel(detector=slice(60)), "64 and 60 channels"),
        (lambda model: model.assign_coords(x=model.x + 100), "do not overlap"),
        (lambda model: model.isel(k=[3]), "2-D"),
        (lambda model: model.assign(response=model.response * np.nan), "finite"),
        (lambda model: model.drop_vars("response"), "response"),
    ],
)
def test_unlike_models_are_refused(truth, spoil, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        analysis.compare_calibrations(truth, spoil(truth))
