"""The pages' logic, with no browser."""

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import dashboards, scanner, simulate
from workbench.dashboards.camera import EMBED, FILTER, REFINE, VALIDATE
from workbench.dashboards.page import stem_of


def drawn(page):
    """The texts of the cards on the stage, once every plot on it has been rendered."""
    import panel as pn

    page.stage.view.get_root()
    return " ".join(pane.object for pane in page.stage.view.select(pn.pane.HTML))


def test_two_pages_share_nothing(data, hand):
    first, second = (hand(dashboards.CrystalsPage(data, "block")) for _ in "ab")
    assert first.press("Accept").startswith("Accepted crystal")
    first.set("File name", "mine.nc")
    assert wb.provenance_of(first.page.results()["crystals"])["edits"]
    assert not wb.provenance_of(second.page.results()["crystals"])["edits"]
    assert second.widget("File name").value == "block-crystals.nc"


def test_saving_asks_before_it_replaces_and_corrections_are_not_dropped_unasked(data, hand):
    user = hand(dashboards.CrystalsPage(data, "block"))
    assert user.press("Save").startswith("Saved")
    user.press("Accept")
    assert "not saved" in user.press("Map crystals")
    assert "exists" in user.press("Save")
    assert not wb.provenance_of(wb.load(data / "block-crystals.nc"))["edits"]
    assert user.press("Replace the file").startswith("Saved")

    again = hand(dashboards.CrystalsPage(data, saved="block-crystals.nc"))
    assert len(wb.provenance_of(again.page.results()["crystals"])["edits"]) == 1


def test_a_raw_flood_is_read_with_options_and_a_wrong_size_is_explained(data, hand, repeat):
    np.load(data / "ring" / "m0.npy").astype("<i4").tofile(data / "it's.raw")
    user = hand(dashboards.CrystalsPage(data, "it's.raw"))
    assert not user.page.results()
    user.set("Reading options, if needed", "dtype=int32 shape=[128, 128]")
    assert "rows" in user.press("Map crystals")
    user.set("Rows", 6)
    user.set("Columns", 9)
    user.press("Map crystals")
    assert "looks more like 6 x 6" in drawn(user.page)
    user.set("Columns", 6)
    user.press("Map crystals")
    xr.testing.assert_equal(repeat(user.page.script, data)["crystals"], user.page.results()["crystals"])


def test_the_live_cut_flow_is_the_library_s(data, hand):
    page = dashboards.CameraPage(data, "scan")
    page.present(FILTER)
    page.window.value = (0.9, 1.1)
    assert page.window_given == (0.9, 1.1)
    expected = wb.events.energy_window(wb.read_events(data / "scan.nc"), (0.9, 1.1))
    xr.testing.assert_equal(page.scan.cut_flow(page.window_given)["cut_remaining"], expected["cut_remaining"])
    page.window.value = (2.5, 2.6)
    page.present(EMBED)
    assert "An embedding needs" in drawn(page)


def test_a_scan_that_states_nothing_asks_for_its_crystal(data, hand):
    scan = wb.read_events(data / "scan.nc")
    np.savez(data / "bare.npz", **{name: scan[name].values for name in ("signals", "beam_x", "beam_y")})
    user = hand(dashboards.CameraPage(data, "bare.npz"))
    user.page.present(REFINE)
    assert "thickness" in user.press("Calibrate")
    user.page.crystal.thickness.value, user.page.crystal.material.value = 10, "LYSO"
    user.set("Method", "2d")
    assert "took" in user.press("Calibrate")
    assert "2-D model" in drawn(user.page)
    user.page.present(VALIDATE)
    assert "took" in user.press("Validate")
    assert "Mean bias" in drawn(user.page)


def test_a_saved_model_is_validated_and_measured_on_other_events(data, hand, repeat):
    model = wb.calibrate(data / "scan.nc")
    wb.save(model, data / "model.nc")
    wb.save(wb.locate(model, data / "slanted.nc"), data / "found.nc")
    user = hand(dashboards.CameraPage(data, saved="model.nc"))
    user.page.present(VALIDATE)
    assert "Nothing can be held out" in user.press("Validate")
    user.set("Test events", "scan.nc")
    user.press("Validate")
    xr.testing.assert_allclose(repeat(user.page.script, data)["errors"], user.page.results()["errors"])

    user = hand(dashboards.DoiPage(data, "slanted.nc"))
    assert user.message.startswith("Choose a scan or a saved model")
    user.set("Scan or saved model", "model.nc")
    user.press("Measure")
    user.set("Slanted beam", "found.nc")
    by_model = user.page.results()["model resolution"]
    user.press("Measure")
    xr.testing.assert_allclose(user.page.results()["found resolution"]["fwhm"], by_model["fwhm"])
    xr.testing.assert_allclose(repeat(user.page.script, data)["results"]["found"]["fwhm"], by_model["fwhm"])


def test_a_scanner_s_drift_and_corrections_are_repeated_by_its_script(data, hand, repeat):
    floods = {f"m{n}": wb.read_flood(data / "ring" / f"m{n}.npy") for n in range(3)}
    floods["m2"] = floods["m2"].roll(pixel_x=8)
    wb.save(scanner.map_modules(floods, 6, 6), data / "before.nc")
    user = hand(dashboards.ScannerPage(data, "ring"))
    user.set("Drift since", "before.nc")
    user.press("Compare")
    assert user.page.results()["summary"]["module"].values.tolist()[:2] == ["m3", "m2"]
    user.page.review("m0")
    user.press("Accept")
    user.press("Next")
    user.press("Save")
    saved = wb.load(data / "ring-modules.nc")
    assert saved["corrected"].values.tolist() == [True, False, False, False]
    repeated = repeat(user.page.script, data)
    xr.testing.assert_equal(repeated["stack"]["status"], saved["status"])
    xr.testing.assert_equal(repeated["summary"], user.page.results()["summary"])


def test_a_scanner_of_cameras(data, hand):
    for n in range(2):
        camera = simulate.Camera(width_x=24, width_y=24, rows=4, cols=4, thickness=10, dead=(5,) * n)
        wb.save(simulate.scan(camera, beams=(5, 5), events=300), data / "cameras" / f"c{n}.nc")
    user = hand(dashboards.ScannerPage(data))
    user.set("Modules", "cameras/")
    user.page.type.value = "monolithic"
    user.press("Run all modules")
    user.page.present("Module")
    assert "1 dead" in drawn(user.page)
    user.page.present("Its gain and resolution")
    assert "warning" not in drawn(user.page)


def test_a_faulty_catalog_is_shown_on_the_landing_page(data):
    (data / "data_catalog.yaml").write_text("datasets:\n  a: {<b>: 1}\n")
    text = dashboards.HomePage(data).body.object
    assert "&lt;b&gt; is not a known key" in text
    assert str(data) not in text


def test_a_fault_of_the_program_is_a_message_too(data, hand, monkeypatch, caplog):
    user = hand(dashboards.CrystalsPage(data))
    monkeypatch.setattr("workbench.pixellated.map_crystals", lambda *_, **__: 1 / 0)
    assert user.press("Map crystals").startswith("Unexpected ZeroDivisionError")
    assert "Traceback" in caplog.text
    monkeypatch.undo()
    assert not user.page.work.busy


@pytest.mark.parametrize(("name", "stem"), [("runs/a b.npz", "a-b"), ("ring/*.tif", "ring"), ("<>", "data")])
def test_file_names_are_plain(name, stem):
    assert stem_of(name) == stem
