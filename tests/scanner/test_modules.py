"""Many modules in one call: equal to one at a time, with failures recorded."""

import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest
import tifffile
import xarray as xr

import workbench as wb
from workbench import pixellated, scanner
from workbench.core.parallel import progress_to
from workbench.core.provenance import stamp
from workbench.core.stacking import stack_modules


def test_each_map_equals_the_one_made_alone(maps, first_ring, assert_same):
    assert maps["module"].values.tolist() == ["m0", "m1", "m2", "m3"]
    for name in ("m0", "m3"):
        assert_same(scanner.select_module(maps, name), wb.map_crystals(first_ring / f"{name}.npy", 6, 6))


def test_each_camera_equals_the_one_calibrated_alone(models, scans, assert_same, tmp_path):
    assert models["response"].dims[0] == "module"
    wb.save(models, tmp_path / "models.nc")
    alone = wb.calibrate(scans["left"])  # it has fewer beams than the other, so the stack pads it
    assert_same(scanner.select_module(wb.load(tmp_path / "models.nc"), "left"), alone)
    events, alone = scans["left"].head(event=200), scanner.select_module(models, "left")
    for found in (wb.locate(models, events, module="left"), wb.locate(models.sel(module="left"), events)):
        assert_same(found, wb.locate(alone, events))
    with pytest.raises(wb.WorkbenchError, match="needs one module; got 2"):
        wb.locate(models, events)


def test_failures_are_recorded_and_stop_nothing(ring, maps, tmp_path):
    (ring / "m1.npy").write_bytes((ring / "m1.npy").read_bytes()[:300])
    np.save(ring / "m2.npy", np.random.default_rng(0).poisson(5, (120, 120)))
    stack = scanner.map_modules(ring, 6, 6)
    assert stack["verdict"].values.tolist() == ["good", "failed", "failed", "good"]
    assert "m1.npy" in stack["verdict_reason"].sel(module="m1").item()
    assert str(tmp_path) not in str(stack["verdict_reason"].values) + json.dumps(stack.attrs)
    assert stack["peak_x"].sel(module="m1").isnull().all()
    assert (stack["lut"].sel(module="m1") == -1).all()
    xr.testing.assert_equal(stack["peak_x"].sel(module="m3"), maps["peak_x"].sel(module="m3"))
    with pytest.raises(wb.WorkbenchError, match="m1 has no result"):
        scanner.select_module(stack, "m1")


def test_an_unforeseen_error_costs_one_module(events_of):
    def explode(block):
        raise ZeroDivisionError("planted")

    bad = events_of(1).chunk()
    bad["flood_x"].data = bad["flood_x"].data.map_blocks(explode, meta=np.empty(0, np.float32))
    stack = scanner.map_modules({"bad": bad, "fine": events_of(0)})
    assert stack["verdict_reason"].values[0] == "Unexpected ZeroDivisionError: planted"
    assert stack["verdict"].values[1] == "good"


def test_a_module_of_another_size_fails_alone(events_of):
    stack = scanner.map_modules({"odd": events_of(0, rows=4), "a": events_of(1), "b": events_of(2)})
    assert (stack["verdict"] == "failed").values.tolist() == [True, False, False]
    assert "4 x 6" in stack["verdict_reason"].values[0]


def test_a_catalog_entry_gives_its_modules(ring, tmp_path, monkeypatch, maps):
    (tmp_path / "data_catalog.yaml").write_text(
        "detectors: {block: {rows: 6, cols: 6}}\n"
        "datasets: {pet: {detector: block, modules: {top: ring/m2.npy, gone: ring/m9.npy}}}"
    )
    monkeypatch.chdir(tmp_path)
    stack = scanner.map_modules("pet")
    assert np.array_equal(stack["lut"].sel(module="top"), maps["lut"].sel(module="m2"))
    assert stack["verdict_reason"].sel(module="gone") == "There is no file or folder m9.npy."


def test_a_folder_may_mix_formats_and_hold_the_output(ring, maps):
    tifffile.imwrite(ring / "m1.tif", np.load(ring / "m1.npy"))
    wb.save(wb.read_flood(ring / "m2.npy"), ring / "m2.nc")
    for name in ("m1.npy", "m2.npy"):
        (ring / name).unlink()
    (ring / "m0.png").write_bytes(b"a preview of m0.npy")
    for reused in (0, 4):
        stack = scanner.map_modules(ring, 6, 6, output=ring / "crystals.nc")
        xr.testing.assert_equal(stack["lut"], maps["lut"])
        assert stack.attrs["modules_reused"] == reused


def test_earlier_maps_are_matched_by_name(ring, maps):
    stack = scanner.map_modules(
        [ring / "m2.npy", ring / "m0.npy", ring / "m1.npy"], start=maps.drop_sel(module="m1")
    )
    assert (abs(stack["shift_x"]) < 0.2).all(["i", "j"]).values.tolist() == [True, True, False]
    assert stack["verdict"].sel(module="m1") == "good"  # new, and of the others' size
    with pytest.raises(wb.WorkbenchError, match="none of these modules"):
        scanner.map_modules(ring, start=maps.assign_coords(module=list("abcd")))


def test_progress_counts_the_modules(first_ring):
    seen = []
    with progress_to(lambda *report: seen.append(report)):
        scanner.map_modules(first_ring, 6, 6)
    assert [done for stage, done, total in seen if (stage, total) == ("Modules", 4)] == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "None of the 4 modules gave a result. m0: .*rows"),
        ({"rows": 6, "cols": 6, "pixel": 3}, "no setting pixel"),
        ({"start": xr.Dataset()}, "start must be a crystal map"),
    ],
)
def test_mistakes_are_named(first_ring, arguments, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        scanner.map_modules(first_ring, **arguments)


def test_a_name_that_is_not_unicode_can_be_saved(first_ring, tmp_path):
    scanner.map_modules(
        {"caf\udce9": wb.read_flood(first_ring / "m0.npy")}, 6, 6, output=tmp_path / "ring.nc"
    )
    assert wb.load(tmp_path / "ring.nc")["module"].item() == "caf\\udce9"


def test_a_corrected_module_goes_back_alone(maps, model, assert_same):
    before, one = maps.copy(deep=True), scanner.select_module(maps, "m1")
    place = (one["peak_x"].values[2, 3] + 2, one["peak_y"].values[2, 3])
    edited = pixellated.edit_crystals(one, {(2, 3): place})
    stack = scanner.replace_module(maps, "m1", edited)
    assert_same(scanner.select_module(stack, "m1"), edited)
    xr.testing.assert_equal(stack.drop_sel(module="m1"), maps.drop_sel(module="m1"))
    assert [edit["module"] for edit in wb.provenance_of(stack)["edits"]] == ["m1"]
    one["lut"].values[:] = 0
    xr.testing.assert_identical(maps, before)
    with pytest.raises(wb.WorkbenchError, match=r"needs a crystal map.*got forward model"):
        scanner.replace_module(maps, "m1", model)
    with pytest.raises(wb.WorkbenchError, match="no module 'm7'"):
        scanner.replace_module(maps, "m7", edited)


@hypothesis.given(
    st.lists(st.tuples(st.integers(1, 4), st.sampled_from("fdh?"), st.booleans()), min_size=1, max_size=4)
)
def test_any_stack_gives_back_what_went_in(designs):
    results = {}
    for number, (size, dtype, extra) in enumerate(designs):
        values = np.random.default_rng(number).integers(0, 9, (size, 2)).astype(dtype)
        result = xr.Dataset({"v": (("a", "b"), values)}, {"a": [f"{number}" * (n + 1) for n in range(size)]})
        results[str(number)] = stamp(result.assign(w=1.5) if extra else result, "dataset")
    stack = stack_modules(results, lambda _: ("good", ""), {}, {})
    for name, result in results.items():
        back = scanner.select_module(stack, name)
        xr.testing.assert_identical(back, result)
        assert back["v"].dtype == result["v"].dtype
