"""Ordinary slips must cost no data, and must not pass for a good result."""

import numpy as np
import pytest

import workbench as wb


@pytest.fixture(scope="module")
def model():
    return wb.calibrate("geant4-scan")


@pytest.fixture
def raw_flood(tmp_path):
    counts = wb.read_flood("module-flood")["counts"].values.astype("<i4")
    counts.tofile(tmp_path / "flood.raw")
    return tmp_path / "flood.raw", {"rows": 16, "cols": 16, "shape": counts.shape}


def test_no_output_replaces_raw_data(raw_flood):
    path, options = raw_flood
    before, crystals = path.read_bytes(), wb.map_crystals(path, dtype="int32", **options)
    for write, cause in ((wb.export, "made from"), (wb.save, "must end in .nc")):
        with pytest.raises(wb.WorkbenchError, match=cause):
            write(crystals, path)
    assert path.read_bytes() == before


def test_integers_read_as_floats_are_refused(raw_flood):
    with pytest.raises(wb.WorkbenchError, match="Try dtype int32"):
        wb.map_crystals(raw_flood[0], dtype="float32", **raw_flood[1])


def test_a_misspelt_option_is_named():
    for source in ("geant4-scan", wb.read_events("geant4-scan")):
        with pytest.raises(wb.WorkbenchError, match="thicknes"):
            wb.calibrate(source, thicknes=15)


def test_a_folded_lattice_cannot_be_accepted():
    crystals = wb.map_crystals("module-flood", 16, 16)
    beyond = crystals.sel(i=[11, 12], j=6)
    folded = wb.pixellated.edit_crystals(
        crystals, {(8, 6): (beyond.peak_x.mean().item(), beyond.peak_y.mean().item())}
    )
    doubtful = np.argwhere(folded["needs_review"].transpose("i", "j").values).tolist()
    accepted = wb.pixellated.edit_crystals(folded, dict.fromkeys(map(tuple, doubtful)))
    assert accepted.attrs["verdict"] == "review"
    assert 0 < accepted["needs_review"].sum() < 10


def test_beams_with_another_origin_are_noticed(model):
    scan = wb.read_events("geant4-scan", origin=[24, 24]).isel(event=slice(None, None, 5))
    assert "`origin` and `step`" in str(wb.analysis.verdict_of(wb.beam_errors(wb.locate(model, scan))))


def test_a_fitted_angle_checks_no_depth_scale(model, geant4):
    result = wb.slanted_beam_resolution(wb.locate(model, geant4 / "slanted.npz"))
    assert result["depth_scale"].isnull()
    assert "unchecked" in str(wb.analysis.verdict_of(result))


def test_located_events_keep_the_calibrations_warnings_and_say_why_they_are_dark(model):
    doubted = model.assign(pedestal=model["pedestal"] + 200).assign_attrs(warnings='["Beams 1 mm apart."]')
    found = wb.locate(doubted, "geant4-flood")
    inherited, dark = wb.provenance_of(found)["warnings"]
    assert inherited == "In the calibration: Beams 1 mm apart."
    assert dark.startswith("6000 of 6000 events hold no light above the model's pedestals")
