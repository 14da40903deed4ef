"""Corrections by the user, and drift from an earlier map."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import pixellated
from workbench.core.labels import flag_names
from workbench.core.provenance import provenance_of
from workbench.simulate import misplaced_crystals, module_events, module_flood


def place(crystals, i, j):
    return np.array([crystals[name].sel(i=i, j=j) for name in ("peak_x", "peak_y")])


def test_a_move_is_kept_recorded_and_local(crystals):
    before, target = crystals.copy(deep=True), place(crystals, 2, 3) + 0.02
    edited = pixellated.edit_crystals(crystals, {(2, 3): target})
    edited = pixellated.edit_crystals(edited, {(3, 3): place(crystals, 3, 3) - 0.01})
    np.testing.assert_array_equal(place(edited, 2, 3), target)
    assert np.argwhere(flag_names(edited["status"]).values == "edited").tolist() == [[2, 3], [3, 3]]
    assert [(edit["i"], edit["j"]) for edit in provenance_of(edited)["edits"]] == [(2, 3), (3, 3)]
    xr.testing.assert_equal(edited["peak_x"].sel(i=slice(6, None)), crystals["peak_x"].sel(i=slice(6, None)))
    xr.testing.assert_identical(crystals, before)


def test_moving_a_peak_back_mends_its_neighbours(flood):
    good = wb.map_crystals(flood)
    spoilt = pixellated.edit_crystals(good, {(5, 5): place(good, 6, 5)})
    assert misplaced_crystals(spoilt, flood).any()
    assert spoilt.attrs["verdict"] == "review"
    mended = pixellated.edit_crystals(spoilt, {(5, 5): place(good, 5, 5)})
    assert not misplaced_crystals(mended, flood).any()


def test_pinning_dead_crystals_accepts_them(module):
    events = module_events(replace(module, dead=0.03))
    crystals = wb.map_crystals(events)
    xr.testing.assert_equal(crystals["needs_review"].variable, ~events["alive"].variable)
    pins = dict.fromkeys(map(tuple, np.argwhere(crystals["needs_review"].values)))
    pinned = pixellated.edit_crystals(crystals, pins)
    assert (crystals.attrs["verdict"], pinned.attrs["verdict"]) == ("review", "good")
    xr.testing.assert_equal(pinned["peak_x"], crystals["peak_x"])


def test_a_changed_region_has_a_stale_energy_until_it_is_renewed(crystals, events):
    swap = {(4, 4): place(crystals, 5, 4), (5, 4): place(crystals, 4, 4)}
    edited = pixellated.edit_crystals(crystals, swap)
    assert flag_names(edited["energy_status"]).sel(i=4, j=4) == "stale"
    assert edited["needs_review"].sel(i=4, j=4)
    renewed = pixellated.calibrate_energy(edited, events)
    assert abs(renewed["photopeak"].sel(i=4, j=4) / events["true_photopeak"].sel(i=5, j=4) - 1) < 0.02
    assert flag_names(renewed["energy_status"]).sel(i=4, j=4) == "good"
    assert "calibrate_energy" not in renewed.attrs["warnings"]


@pytest.mark.parametrize(
    ("peaks", "message"),
    [
        ({(12, 0): None}, "i from 0 to 11"),
        ({(-1, 0): None}, "i from 0 to 11"),
        ({(1, 1): (9, 0)}, "must go to"),
        ({(1, 1): (np.nan, 0)}, "must go to"),
        ({(1, 1): (0, 0), (1, 2): (0, 0)}, "same point"),
    ],
)
def test_an_impossible_edit_is_refused(crystals, peaks, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        pixellated.edit_crystals(crystals, peaks)


def test_drift_of_peaks_and_gain(crystals, events):
    later = events.assign(flood_x=events["flood_x"] + 0.01, amplitude=0.95 * events["amplitude"])
    result = wb.map_crystals(later, start=crystals)
    np.testing.assert_allclose(result["shift_x"], 0.01, atol=0.002)
    np.testing.assert_allclose(result["gain_change"], -0.05, atol=0.003)
    assert not result["moved"].any()


def test_a_flood_that_has_left_the_earlier_map_behind(crystals, module):
    flood = module_flood(replace(module, rotation=10))
    result = wb.map_crystals(flood, start=crystals)
    assert not misplaced_crystals(result, flood).any()
    assert result["moved"].sel(i=0, j=0) and not result["moved"].sel(i=6, j=5)
    assert "moved" in result.attrs["warnings"]
    with pytest.raises(wb.WorkbenchError, match="same module"):
        wb.map_crystals(flood, 12, 12, start=crystals)


def test_drift_follows_edits_and_a_new_energy_calibration(crystals, events):
    later = wb.map_crystals(events, start=crystals)
    spoilt = pixellated.edit_crystals(later, {(5, 5): place(later, 5, 5) + np.array([0.08, 0])})
    assert spoilt["shift_x"].sel(i=5, j=5).item() == pytest.approx(0.08, abs=0.002)
    assert spoilt["moved"].sel(i=5, j=5) and "moved" in spoilt.attrs["warnings"]
    mended = pixellated.edit_crystals(spoilt, {(5, 5): place(later, 5, 5)})
    assert not mended["moved"].any() and "moved" not in mended.attrs["warnings"]
    dimmer = pixellated.calibrate_energy(later, events.assign(amplitude=0.9 * events["amplitude"]))
    np.testing.assert_allclose(dimmer["gain_change"], -0.1, atol=0.003)
