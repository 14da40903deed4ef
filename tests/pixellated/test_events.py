"""From events to floods, photopeaks, crystals and depths."""

import tracemalloc
from dataclasses import replace

import dask.array
import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import pixellated
from workbench.core.labels import flag_names
from workbench.core.parallel import threads
from workbench.core.provenance import provenance_of
from workbench.simulate import Module, misplaced_crystals, module_events

MEASURED = ["flood_x", "flood_y", "amplitude"]


def test_the_flood_is_the_histogram_of_the_window(events):
    flood = pixellated.flood_from_events(events, 100, window=(800, 1200))
    kept = events[MEASURED].isel(event=(events["amplitude"] >= 800) & (events["amplitude"] <= 1200))
    centres = [flood[name].values for name in ("pixel_y", "pixel_x")]
    edges = [np.r_[at, 2 * at[-1] - at[-2]] - (at[1] - at[0]) / 2 for at in centres]
    expected = np.histogram2d(kept["flood_y"].values, kept["flood_x"].values, edges)[0]
    np.testing.assert_array_equal(flood["counts"].transpose("pixel_y", "pixel_x"), expected)
    assert expected.sum() == kept.sizes["event"]


@pytest.mark.parametrize("readout", ["position", "corners", "strips", "both_ends"])
def test_each_readout_gives_peaks_and_photopeaks(module, readout):
    events = module_events(replace(module, readout=readout, rows=6, cols=7))
    crystals = wb.map_crystals(events)
    assert not misplaced_crystals(crystals, events).any()
    assert abs(crystals["photopeak"] / events["true_photopeak"] - 1).max(skipna=False) < 0.02


@pytest.mark.parametrize("order", [[0, 1, 2, 3], [0, 1, 3, 2], [0, 3, 1, 2]])
def test_four_corners_need_no_layout(module, order):
    events = module_events(replace(module, readout="corners", rows=6, cols=7))
    crystals = wb.map_crystals(events[["signals"]].isel(detector=order))
    assert not misplaced_crystals(crystals, events).any()
    assert "inferred" in crystals.attrs["warnings"]


def test_whole_number_positions_and_marks_of_unplaced_events(events):
    coded = {
        name: np.rint(100 * events[name]).where(events["event"] % 20 > 0, -9999) for name in MEASURED[:2]
    }
    crystals = wb.map_crystals(events.assign(coded))
    assert crystals.attrs["verdict"] == "good"
    assert abs(crystals["peak_x"] - 100 * events["true_peak_x"]).max() < 0.5


def test_resolution_gain_and_window(crystals, events):
    assert crystals["energy_resolution"].median() == pytest.approx(0.13, rel=0.03)
    true = events["true_photopeak"]
    np.testing.assert_allclose(crystals["crystal_gain"], true / true.median(), rtol=0.02)
    np.testing.assert_allclose(crystals["window_low"], true * (1 - 1.25 * 0.13), rtol=0.05)
    np.testing.assert_allclose(crystals["window_high"], true * (1 + 1.25 * 0.13), rtol=0.05)


@pytest.mark.parametrize(
    ("changes", "each"),
    [
        ({"lutetium": 0.5}, 4000),
        ({"sodium": 0.45}, 4000),
        ({"resolution": 0.22}, 4000),
        ({"gain_spread": 0.3}, 4000),
        ({"energy": 140, "lutetium": 0, "sodium": 0}, 4000),
        ({"sensors": 5, "light_spread": 0.8}, 4000),
        ({}, 600),
    ],
)
def test_photopeaks_are_within_two_per_cent(module, changes, each):
    events = module_events(replace(module, **changes), 120 * each)
    error = wb.map_crystals(events)["photopeak"] / events["true_photopeak"] - 1
    assert abs(error).max(skipna=False) < 0.02


@pytest.mark.parametrize(
    ("share", "intruder"),
    [
        pytest.param(0.85, lambda gain, noise: 60 + 15 * noise, id="noise triggers"),
        pytest.param(0.25, lambda gain, noise: 4095, id="overflow"),
        pytest.param(0.03, lambda gain, noise: 1e9 * np.exp(noise), id="garbage"),
        pytest.param(0.24, lambda gain, noise: gain * (2 + 0.07 * noise), id="1275 keV, saturated"),
        pytest.param(0.1, lambda gain, noise: np.nan, id="missing"),
    ],
)
def test_photopeaks_are_told_from_intruders(events, share, intruder):
    rng, count = np.random.default_rng(0), events.sizes["event"]
    gain = events["true_photopeak"].transpose("j", "i").values.ravel()[events["true_crystal"]]
    amplitude = events["amplitude"].where(rng.random(count) > share, intruder(gain, rng.normal(size=count)))
    error = wb.map_crystals(events.assign(amplitude=amplitude))["photopeak"] / events["true_photopeak"] - 1
    assert abs(error).max(skipna=False) < 0.02


def test_a_peak_cut_by_a_hardware_window_is_right_or_missing(crystals, events):
    kept = events.isel(event=(events["amplitude"] > 780) & (events["amplitude"] < 1400))
    result = pixellated.calibrate_energy(crystals, kept)
    assert abs(result["photopeak"] / events["true_photopeak"] - 1).max() < 0.02
    assert 0 < result["photopeak"].isnull().mean() < 0.3
    assert (result["needs_review"] == result["photopeak"].isnull()).all()


def test_a_continuum_has_no_photopeak(module):
    crystals = wb.map_crystals(module_events(replace(module, lutetium=0.99, sodium=0)))
    assert crystals["photopeak"].isnull().all()
    assert (flag_names(crystals["energy_status"]) == "no_peak").all()
    assert crystals.attrs["verdict"] == "review"


def test_located_events_have_their_crystal_and_energy(crystals, module):
    events = module_events(replace(module, scatter=0), 50_000, seed=1)
    found = wb.locate(crystals, events)
    assert (found["crystal"] == events["true_crystal"]).mean() > 0.98
    assert found["energy"][events["true_energy"] == 511].median() == pytest.approx(511, rel=0.004)
    nearest = crystals["lut"].sel(pixel_x=events["flood_x"], pixel_y=events["flood_y"], method="nearest")
    np.testing.assert_array_equal(found["crystal"], nearest)


def test_an_event_that_cannot_be_placed_says_why(crystals):
    x, y = crystals["peak_x"].values[2, 3], crystals["peak_y"].values[2, 3]
    columns = [x, 9, np.nan, x], [y] * 4, [900, 900, 900, np.nan]
    found = wb.locate(crystals, xr.Dataset({n: ("event", v) for n, v in zip(MEASURED, columns, strict=True)}))
    assert flag_names(found["status"]).values.tolist() == ["good", "outside", "no_position", "no_energy"]
    assert found["crystal"].values.tolist() == [38, -1, -1, 38]
    assert found["energy"].notnull().values.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (lambda events: events.isel(event=slice(0)), {}, "None of the 0 events"),
        (lambda events: events.assign(amplitude=-events["amplitude"]), {}, "polarity"),
        (lambda events: events.assign(flood_x=0 * events["flood_x"]), {}, "Nearly all events"),
        (lambda events: events.drop_vars("flood_y"), {}, "flood_y"),
        (lambda events: events, {"window": (9e5, 1e6)}, "No events lie in the window"),
        (lambda events: events, {"window": (2, 1)}, "window must be"),
        (lambda events: events, {"pixels": 10**5}, "pixels must be"),
    ],
)
def test_unusable_events_are_refused(events, change, options, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.map_crystals(change(events), **options)


@pytest.mark.parametrize("chunk", [7_000, 480_000])
def test_lazy_events_give_the_same_map(events, crystals, chunk):
    xr.testing.assert_equal(wb.map_crystals(events.chunk(event=chunk)), crystals)


def test_lazy_events_are_counted_in_flat_memory(events, crystals):
    copies = 60
    lazy = {n: dask.array.tile(dask.array.from_array(events[n].values, -1), copies) for n in MEASURED}
    lazy = xr.Dataset({name: ("event", array.map_blocks(np.copy)) for name, array in lazy.items()})
    tracemalloc.start()
    with threads(2):
        result = wb.map_crystals(lazy, 10, 12)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < lazy.nbytes / 3
    assert result["spectrum"].sum() / crystals["spectrum"].sum() == pytest.approx(copies, rel=0.01)


def test_depth_is_unbiased_and_beats_the_ratio():
    module = Module(6, 6, readout="both_ends", scatter=0)
    crystals, events = wb.map_crystals(module_events(module)), module_events(module, seed=1)
    embedding, ratio = (
        (wb.locate(crystals, events, method)["z"] - events["true_z"])[events["true_energy"] == 511]
        for method in ("embedding", "ratio")
    )
    assert abs(embedding.mean()) < 0.1
    assert (embedding**2).mean() < (ratio**2).mean() < 1.3**2


def test_depth_is_renewed_with_a_stale_energy():
    events = module_events(Module(12, 12, readout="both_ends"))
    crystals = wb.map_crystals(events)
    first, second = (tuple(crystals[f"peak_{axis}"].sel(i=i, j=3).item() for axis in "xy") for i in (3, 4))
    edited = pixellated.edit_crystals(crystals, {(3, 3): second, (4, 3): first})
    before, stale, renewed = (
        wb.locate(each, events) for each in (crystals, edited, pixellated.calibrate_energy(edited, events))
    )
    moved = before["crystal"].isin([39, 40])
    assert (
        abs(renewed["z"] - before["z"])[moved].median() < 0.1 < abs(stale["z"] - before["z"])[moved].median()
    )


def test_depth_needs_both_ends_and_a_thickness(crystals, events):
    with pytest.raises(wb.WorkbenchError, match="both ends"):
        pixellated.calibrate_depth(crystals, events)
    bare = module_events(Module(4, 4, readout="both_ends")).drop_attrs()
    flat = wb.map_crystals(bare, 4, 4)
    assert "calibrate_depth" in flat.attrs["warnings"]
    with pytest.raises(wb.WorkbenchError, match="thickness"):
        pixellated.calibrate_depth(flat, bare)
    deep = pixellated.calibrate_depth(flat, bare, thickness=20, material="LYSO")
    assert xr.corr(wb.locate(deep, bare)["z"], bare["true_z"]) > 0.9
    assert "calibrate_depth" not in deep.attrs["warnings"]


def test_what_the_reader_dropped_is_told_by_the_map_and_the_located_events(events, tmp_path):
    np.savez(tmp_path / "run1.npz", **{name: events[name].values for name in MEASURED})
    (tmp_path / "run2.dat").write_bytes(b"in another format")
    read = wb.read_events(tmp_path)
    crystals = wb.map_crystals(read, 10, 12)
    for result in (crystals, wb.locate(crystals, read), wb.locate(crystals, read.chunk())):
        assert "Files of another kind were not read: run2.dat." in provenance_of(result)["warnings"]
