"""The default calibration against truth, on cameras of many kinds."""

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import simulate
from workbench.simulate import Camera


def test_the_geant4_camera(geant4, errors):
    model = wb.calibrate(geant4 / "scan.npz", thickness=15, material="LYSO")
    assert np.all(errors(model, wb.read_events(geant4 / "flood.npz")) <= [1.78, 0.99, 1.31])
    assert not model["beam_status"].any()
    assert wb.provenance_of(model)["warnings"] == []


@pytest.mark.parametrize(
    "settings",
    [
        {"window": 1.5, "side_reflectivity": 0.5, "gain_spread": 0.2, "adc_scale": 7.3, "noise": 6},
        {"width_x": 48, "width_y": 32, "thickness": 20, "rows": 4, "cols": 6, "material": "BGO"},
        {"sensors": "entrance", "window": 1.5},
        {"sensors": "both", "rows": 6, "cols": 6, "window": 1.5},
    ],
    ids=["electronics", "oblong", "entrance", "both"],
)
def test_other_cameras_come_within_5_percent_of_their_true_response(settings, errors):
    camera = Camera(**settings)
    model = wb.calibrate(simulate.scan(camera, (16, 16), 1300, seed=3))
    flood = simulate.flood(camera, 20_000, seed=4)
    assert np.all(errors(model, flood) < 1.05 * errors(simulate.true_model(camera), flood))


@pytest.mark.parametrize(
    ("settings", "stated"),
    [
        ({"material": "LaBr3", "thickness": 20, "reflectivity": 0.2}, None),
        ({"thickness": 6, "sensors": "entrance"}, "entrance"),
    ],
)
def test_where_the_data_barely_show_the_read_face_the_user_is_asked(settings, stated):
    camera = Camera(**settings, window=1.5)
    scan = simulate.scan(camera, (12, 12), 700).drop_vars("sensor_z")
    guessed = wb.calibrate(scan)
    assert guessed.attrs["sensors"] == "back"
    assert "state the face" in wb.provenance_of(guessed)["warnings"][0]
    found = wb.locate(wb.calibrate(scan, sensors=stated), simulate.flood(camera, 3000))
    assert xr.corr(found["z"], found["true_z"]) > 0.4


def test_rough_electronics_and_a_real_spectrum_need_no_hints(errors):
    healthy = simulate.flood(Camera(), 20_000, seed=6)
    level = float(np.quantile(healthy["signals"].max("detector"), 0.97))
    faults = {"dead": (19, 42), "threshold": 3, "saturation": level}
    events = simulate.scan(Camera(**faults, background=0.075, noise_triggers=0.5), (16, 16), 2000, seed=5)
    bare = xr.Dataset({name: events[name].variable for name in ("signals", "beam_x", "beam_y")})
    model = wb.calibrate(bare, 15, material="LYSO")
    assert np.flatnonzero(model["masked"]).tolist() == [19, 42]
    found = errors(model, simulate.flood(Camera(**faults), 20_000, seed=6))
    assert np.all(found < 1.2 * errors(simulate.true_model(Camera()), healthy))


def test_thin_beams_on_a_fine_grid_are_all_the_right_way_up(camera, flood, errors):
    model = wb.calibrate(simulate.scan(camera, (30, 24), 200, seed=7))
    sharpest = (model["response"] / model["response"].sum("detector")).max("detector")
    assert (sharpest.isel(k=-3) > sharpest.isel(k=2)).all()
    assert np.all(errors(model, flood) < 1.05 * errors(simulate.true_model(camera), flood))


def test_missing_and_thin_beams_rest_on_their_neighbours(scan, model, flood, errors):
    beam = wb.events.beam_index(scan).values
    thin = np.isin(beam, [14, 60]) & (np.arange(len(beam)) % 50 > 0)
    gappy = wb.calibrate(scan.isel(event=~thin & ~np.isin(beam, [0, 30, 31, 77])))
    assert wb.flag_names(gappy["beam_status"]).to_series().value_counts().to_dict() == {
        "good": 93,
        "few_events": 2,
    }
    assert np.all(errors(gappy, flood) < 1.04 * errors(model, flood))


def test_scattered_events_give_a_2d_model_as_good_as_the_true_one(errors):
    camera = Camera()
    events = simulate.flood(camera, 12_000, seed=8)
    events = events.isel(event=np.flatnonzero(events["true_energy"] > 500)[:7000])
    model = wb.calibrate(events.rename(true_x="beam_x", true_y="beam_y"), method="2d")
    truth = simulate.true_model(camera)
    prior = np.exp(-model.attrs["attenuation"] * truth["z"])
    flat = truth.assign(response=truth["response"].weighted(prior).mean("k")).drop_vars("z")
    flood = simulate.flood(camera, 30_000, seed=9)
    assert np.all(errors(model, flood)[:2] < 1.03 * errors(flat, flood)[:2])


def test_the_model_reaches_half_a_step_past_the_beams(scan):
    inner = scan.isel(event=abs(scan["beam_x"].values) < 7).drop_attrs()
    model = wb.calibrate(inner, 12, 0.083)
    np.testing.assert_allclose(model["x"][[0, -1]], np.array([-2.5, 2.5]) * 32 / 11, atol=1e-4)
    np.testing.assert_allclose(model["z"][[0, -1]], [0, 12])


def test_the_em_is_never_worse_on_held_out_events(model):
    error = model["held_out_error"]
    assert model.attrs["kept_round"] > 0
    assert error.sel(round=model.attrs["kept_round"]) < error.sel(round=0)


def test_units_and_the_order_of_channels_and_dimensions_change_nothing(scan, model, flood):
    order = np.random.default_rng(0).permutation(scan.sizes["detector"])

    def changed(events):
        events = events.isel(detector=order).drop_vars("detector")
        return events.assign(signals=events["signals"].T * 1e-12)

    ours, theirs = wb.locate(model, flood), wb.locate(wb.calibrate(changed(scan)), changed(flood))
    for name, tolerance in {"x": 0.05, "y": 0.05, "z": 0.1, "energy": 2}.items():
        assert abs(ours[name] - theirs[name]).quantile(0.95) < tolerance


def test_threads_change_nothing(scan, model):
    with wb.threads(1):
        xr.testing.assert_equal(wb.calibrate(scan.chunk(event=7000))["response"], model["response"])


def test_pedestals_from_a_run_with_light_are_refused(scan, flood):
    with pytest.raises(wb.WorkbenchError, match="pedestals are too high"):
        wb.calibrate(scan.assign(pedestal=flood["signals"].median("event")))
    raised = (scan["signals"] + 200).where(scan["event"] % 8 > 0, 0)  # with empty records
    assert wb.calibrate(scan.assign(signals=raised, pedestal=200), method="2d")["response"].notnull().all()


def test_pedestals_that_nobody_stated_are_found(scan, model, flood, errors):
    pedestal = xr.DataArray(np.random.default_rng(1).uniform(150, 250, 30), dims="detector")
    raised = wb.calibrate(scan.assign(signals=scan["signals"] + pedestal))
    np.testing.assert_allclose(raised["pedestal"], pedestal, atol=3)
    assert np.all(
        errors(raised, flood.assign(signals=flood["signals"] + pedestal)) < 1.04 * errors(model, flood)
    )
