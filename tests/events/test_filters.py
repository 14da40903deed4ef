"""The energy window, the likelihood filter and channel health, against planted truth."""

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench.events import beam_spectra, channel_health, energy_window, likelihood_filter
from workbench.simulate import Camera, scan


@pytest.fixture(scope="module")
def events():
    return scan(Camera(), (6, 6), 1200, seed=1)


def test_the_window_keeps_the_photopeak_of_every_beam(events):
    kept = energy_window(events)
    absorbed = int((events["true_energy"] > 510).sum())
    assert (kept["true_energy"] > 420).mean() > 0.99
    assert (kept["true_energy"] > 510).sum() > 0.8 * absorbed
    assert len(np.unique(wb.events.beam_index(kept))) == 36


def test_the_cut_flow_adds_up_through_both_filters(events):
    windowed = energy_window(events)
    kept = likelihood_filter(windowed, 0.75)
    removed = kept["cut_removed"].to_series()
    assert removed[:"energy window"].sum() == events.sizes["event"] - windowed.sizes["event"]
    assert removed["likelihood filter"] == pytest.approx(0.25 * windowed.sizes["event"], abs=36)
    assert kept["cut_remaining"][[0, -1]].values.tolist() == [events.sizes["event"], kept.sizes["event"]]


def test_the_likelihood_filter_removes_events_from_elsewhere(events):
    beam, other = (energy_window(wb.events.select_beam(events, x, 4)) for x in (-4, 12))
    signals = np.vstack([beam["signals"], other["signals"][:40]])
    planted = np.arange(len(signals)) >= beam.sizes["event"]
    mixed = xr.Dataset({"signals": (("event", "detector"), signals), "planted": ("event", planted)})
    assert likelihood_filter(mixed)["planted"].sum() <= 2


@pytest.mark.parametrize("intruders", [{"noise_triggers": 0.6}, {"background": 0.3}, {"high_line": 0.3}])
def test_the_photopeak_is_found_in_a_real_spectrum(intruders):
    events = scan(Camera(**intruders), (5, 5), 1500, seed=2)
    absorbed = events.isel(event=abs(events["true_energy"].values - 511) < 0.5)
    truth = absorbed["signals"].sum("detector").groupby(wb.events.beam_index(absorbed)).median()
    np.testing.assert_allclose(beam_spectra(events)["photopeak"], truth, rtol=0.1)


@pytest.mark.parametrize("window", [(1.2, 0.8), (0.8,), (-1, 1)])
def test_an_impossible_window_is_refused(events, window):
    with pytest.raises(wb.WorkbenchError, match="multiples of the photopeak"):
        energy_window(events, window)


def test_a_healthy_camera_has_no_fault(events):
    health = channel_health(events)
    assert set(wb.flag_names(health["channel_status"]).values) == {"good"}
    assert np.isinf(health[["threshold", "saturation"]].to_array()).all()


def test_planted_faults_are_found():
    events = scan(Camera(dead=(5, 40), threshold=4, saturation=300), (8, 8), 300, seed=3)
    rng = np.random.default_rng(0)
    events["signals"][:, 9] = (rng.random(events.sizes["event"]) < 0.3) * rng.integers(100, 290, 19200)
    health = channel_health(events)
    status = wb.flag_names(health["channel_status"]).values
    assert np.flatnonzero(status == "dead").tolist() == [5, 40]
    assert np.flatnonzero(status == "hot").tolist() == [9]
    live = health.isel(detector=~health["masked"].values)
    assert set(live["saturation"].values) == {300}
    assert 3 < live["threshold"].median() <= 4
