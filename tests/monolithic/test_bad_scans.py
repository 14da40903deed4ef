"""Each fault of a scan gets a status or an error that names it."""

import numpy as np
import pytest

import workbench as wb


def with_signals(scan, values):
    return scan.assign(signals=(("event", "detector"), values))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda scan: scan.drop_vars("beam_x"), "beam positions"),
        (lambda scan: scan.drop_vars("signals"), "needs signals"),
        (lambda scan: scan.assign(beam_x=scan["beam_x"] * np.nan), "beam position"),
        (lambda scan: wb.events.select_beam(scan, 0, 0), "one beam"),
        (lambda scan: scan.isel(event=slice(0)), "none of the 0"),
        (lambda scan: scan.isel(event=slice(None, None, 4000)), "Too few events"),
        (lambda scan: scan.isel(detector=[0, 1]), "3 live channels"),
        (lambda scan: scan.assign(signals=scan["signals"] * 0), "No event holds light"),
        (lambda scan: scan.assign(signals=scan["signals"] * np.nan), "No event holds light"),
        (lambda scan: scan.assign(signals=scan["signals"] * -1.0), "sign"),
        (lambda scan: scan.assign(beam_y=scan["beam_x"]), "one slanting line"),
    ],
)
def test_an_unusable_scan_is_refused(scan, spoil, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.calibrate(spoil(scan))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"attenuation": 0.08}, "thickness"),
        ({"thickness": 0, "attenuation": 0.08}, "thickness must be a number above 0"),
        ({"thickness": 12}, "material"),
        ({"thickness": 12, "attenuation": 0.83}, "units"),
        ({"thickness": 12, "attenuation": 0.08, "material": "BGO"}, "not both"),
        ({"thickness": 12, "material": "cheese"}, "LYSO, LSO, BGO"),
        ({"thickness": 12, "material": "cheese", "density": 1}, "formula"),
        ({"thickness": 12, "material": "BGO", "method": "magic"}, "joint, paper"),
    ],
)
def test_impossible_options_are_refused(scan, options, cause):
    with pytest.raises(wb.WorkbenchError, match=cause):
        wb.calibrate(scan.drop_attrs(), **options)


def test_broken_events_are_counted_and_do_no_harm(scan, model, flood, errors):
    signals = scan["signals"].values.astype(np.float32)
    signals[::100, 3], signals[1::100], signals[2::100], signals[3::100, 7] = np.nan, 0, -5, np.inf
    spoilt = wb.calibrate(with_signals(scan, signals))
    unusable = np.sum(~np.isfinite(signals).all(axis=1) | (signals.sum(axis=1) <= 0))
    assert spoilt["cut_removed"].sel(cut="no light, NaN or no position") == unusable >= 0.04 * len(signals)
    assert np.all(errors(spoilt, flood) < 1.02 * errors(model, flood))


def test_a_beam_without_a_source_and_a_misplaced_one_are_left_out(scan, model, flood, errors):
    beam, signals = wb.events.beam_index(scan).values, scan["signals"].values.copy()
    signals[beam == 40] = np.random.default_rng(0).poisson(0.3, signals[beam == 40].shape)
    signals[beam == 70] = signals[beam == 11]
    spoilt = wb.calibrate(with_signals(scan, signals))
    status = wb.flag_names(spoilt["beam_status"]).to_series()
    assert status[status != "good"].to_dict() == {40: "no_photopeak", 70: "off_position"}
    assert len(wb.provenance_of(spoilt)["warnings"]) == 2
    assert np.all(errors(spoilt, flood) < 1.02 * errors(model, flood))


def test_data_without_depth_give_a_2d_model_and_say_so(scan, flood):
    means = scan["signals"].groupby(beam := wb.events.beam_index(scan)).mean().values
    flat = with_signals(scan, np.random.default_rng(0).poisson(means[beam]))
    with pytest.warns(wb.WorkbenchWarning, match="no depth information"):
        model = wb.calibrate(flat)
    found = wb.locate(model, flood)
    assert model.attrs["method"] == "2d"
    assert found["z"].isnull().all()
    assert abs(found["x"] - found["true_x"]).median() < 1.5
