"""Locating events, against Eq. 7 written out and against Poisson draws from a known response."""

import numba
import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import monolithic, simulate
from workbench.monolithic.kernels import lanes


@pytest.fixture(scope="module")
def truth(camera):
    return simulate.true_model(camera, (41, 33, 19))


@pytest.fixture(scope="module")
def few(flood):
    return flood.isel(event=np.flatnonzero(flood["true_energy"] > 300)[:1500])


def test_the_exhaustive_search_is_eq_7_and_8(truth, few):
    response = truth["response"].stack(node=("i", "j", "k")).astype(float)
    signals, light = few["signals"].values[:200].astype(float), response.sum("detector").values
    scores = signals @ np.log(response.values / light) - truth.attrs["attenuation"] * response["z"].values
    best = scores.argmax(axis=1)
    found = wb.locate(truth, few.isel(event=slice(200)), "exhaustive")
    same = np.all([abs(found[name].values - response[name].values[best]) < 1e-4 for name in "xyz"], axis=0)
    assert same.mean() >= 0.99  # float32 may break a tie the other way
    np.testing.assert_allclose(found["energy"][same], (signals.sum(axis=1) / light[best])[same], rtol=1e-4)


def test_the_continuous_search_reaches_the_exhaustive_optimum():
    model, flood = wb.calibrate("geant4-scan"), wb.read_events("geant4-flood")
    few = flood.isel(event=np.flatnonzero(flood["true_energy"] > 300)[:1500])
    found = wb.locate(model, few)
    best = wb.locate(monolithic.upsample(model, (145, 145, 31)), few, "exhaustive")
    counts = (few["signals"] / model["photoelectron"]).values

    def posterior(place):
        indexed = model["response"].swap_dims(i="x", j="y", k="z") / model["photoelectron"]
        at = {n: place[n].clip(model[n].min(), model[n].max()) for n in "xyz"}
        mean = indexed.interp(at).transpose("event", "detector").values
        shares = mean / mean.sum(axis=1, keepdims=True)
        return np.sum(counts * np.log(shares), axis=1) - model.attrs["attenuation"] * place["z"].values

    near = np.max([abs(found[n] - best[n]) for n in "xyz"], axis=0) <= 0.25
    assert np.mean(near | (posterior(found) > posterior(best) - 0.1)) >= 0.99


def test_errors_and_chi2_mean_what_they_say(truth):
    point = truth.isel(i=24, j=12, k=11)
    signals = np.random.default_rng(0).poisson(400 * point["response"], (5000, 30))
    found = wb.locate(truth, xr.Dataset({"signals": (("event", "detector"), signals)}))
    for name in "xyz":
        pull = (found[name] - float(point[name])) / found[f"sigma_{name}"]
        assert abs(pull.mean()) < 0.15
        assert pull.std() == pytest.approx(1, abs=0.1)
    assert found["chi2"].mean() == pytest.approx(1, abs=0.05)
    assert found["energy"].mean() == pytest.approx(400, rel=0.005)


@given(st.integers(40, 2000), st.integers(1, 4), st.permutations(range(30)))
def test_chunks_threads_and_orders_change_nothing(model, few, chunk, threads, order):
    expected = wb.locate(model, few)
    with wb.threads(threads):
        xr.testing.assert_equal(monolithic.locate(model.transpose(), few.transpose(), chunk=chunk), expected)
    shuffled = wb.locate(model, few.isel(detector=order))
    assert abs(shuffled["x"] - expected["x"]).quantile(0.99) < 0.01


@pytest.mark.parametrize("method", ["continuous", "exhaustive", "centroid"])
def test_events_that_cannot_be_placed_keep_their_row_and_say_why(model, few, method):
    signals = few["signals"].values[:6].astype(float)
    signals[1], signals[2], signals[3, 4], signals[4, 0] = 0, -3, np.nan, np.inf
    found = wb.locate(model, xr.Dataset({"signals": (("event", "detector"), signals)}), method)
    expected = ["good", "no_light", "no_light", "not_finite", "not_finite", "good"]
    assert wb.flag_names(found["status"]).values.tolist() == expected
    assert found["x"].notnull().values.tolist() == [name == "good" for name in expected]
    assert wb.locate(model, few.isel(event=slice(0)), method).sizes["event"] == 0


def test_the_centroid_is_the_centre_of_gravity(model, few):
    expected = few["signals"].dot(few["sensor_x"]) / few["signals"].sum("detector")
    np.testing.assert_allclose(wb.locate(model, few, "centroid")["x"], expected, atol=0.1)


def test_clipped_suppressed_and_masked_channels_do_not_pull_the_fit(truth):
    point = truth.isel(i=24, j=12, k=13)
    signals = np.random.default_rng(0).poisson(511 * point["response"], (3000, 30))
    level = 0.7 * signals.mean(axis=0).max()
    spoilt = np.where(signals < 8, 0, np.minimum(signals, level))
    spoilt[:, 14] = 9999
    told = truth.assign(masked=truth["detector"] == 14, saturation=level, threshold=7.5)
    found = wb.locate(told, xr.Dataset({"signals": (("event", "detector"), spoilt)}))
    assert found["energy"].median() == pytest.approx(511, rel=0.02)
    for name in "xyz":
        assert found[name].median() == pytest.approx(float(point[name]), abs=0.15)


def test_events_of_another_camera_are_refused(model, few):
    for events in (few.isel(detector=slice(29)), few.isel(detector=slice(29)).drop_vars("detector")):
        with pytest.raises(wb.WorkbenchError, match="30 channels and the events have 29"):
            wb.locate(model, events)
    with pytest.raises(wb.WorkbenchError, match="must be finite"):
        wb.locate(model.assign(response=model["response"] * np.nan), few)


def test_a_saved_model_is_whole_and_labelled(model, few, tmp_path):
    wb.save(model, tmp_path / "model.nc")
    xr.testing.assert_equal(wb.load(tmp_path / "model.nc"), model)
    found = wb.locate(tmp_path / "model.nc", few)
    xr.testing.assert_equal(found, wb.locate(model, few))
    for array in (*model.variables.values(), *found.variables.values()):
        assert {"units", "long_name"} <= set(array.attrs)


def test_lanes_agree_with_numpy():
    @numba.njit
    def apply(values, out):
        a, b = lanes.load(lanes.pointer(values), 0), lanes.load(lanes.pointer(values), 16)
        lanes.store(lanes.pointer(out), 0, lanes.exponential(lanes.where_less(a, b, a * b, a / b - 1.0)))
        lanes.store(lanes.pointer(out), 16, lanes.totals((a, b, lanes.root(a * a))))
        return lanes.total(a), lanes.largest(b)

    values, out = (
        np.random.default_rng(0).uniform(-4, 4, (2, 16)).astype(np.float32),
        np.zeros(32, np.float32),
    )
    a, b = values
    np.testing.assert_allclose(apply(values, out), [a.sum(), b.max()], rtol=1e-5)
    np.testing.assert_allclose(out[:16], np.exp(np.where(a < b, a * b, a / b - 1)), rtol=2e-5)
    np.testing.assert_allclose(out[16:19], [a.sum(), b.sum(), abs(a).sum()], rtol=1e-5)
