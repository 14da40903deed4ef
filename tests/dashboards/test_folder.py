"""The data folder: what may be read, and what may be written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench.dashboards import DataFolder
from workbench.dashboards.folder import NameTaken, reading_options


@pytest.fixture
def outside(data):
    """A folder beside the data folder, whose name starts alike, with two floods."""
    (folder := data.with_name("data-private")).mkdir()
    for name in "ab":
        np.save(folder / f"{name}.npy", np.ones((32, 32)))
    return folder


@pytest.fixture(scope="module")
def crystals(originals):
    return wb.map_crystals(originals / "ring" / "m0.npy", rows=6, cols=6)


def test_nothing_outside_is_read_or_written(data, outside, crystals):
    (data / "link").symlink_to(outside)
    (data / "link.npy").symlink_to(outside / "a.npy")
    folder = DataFolder(data)
    for name in (
        "../data-private/a.npy",
        str(outside / "a.npy"),
        "link/a.npy",
        "link.npy",
        "ring/../../data-private",
        "*/../../*",
    ):
        for attempt in (
            folder.source,
            folder.modules,
            lambda n: folder.load(n, ["flood"]),
            lambda n: folder.save(crystals, n),
        ):
            with pytest.raises(wb.WorkbenchError, match="outside the data folder"):
                attempt(name)
    for glob in ("l*/a.npy", "*.npy"):
        with pytest.raises(wb.WorkbenchError, match="outside the data folder"):
            folder.source(glob)
    assert not [name for name in folder.contents() if "link" in name]
    assert sorted(path.name for path in outside.iterdir()) == ["a.npy", "b.npy"]


def test_a_catalog_leads_outside_only_where_the_server_allows(data, outside, crystals):
    (data / "data_catalog.yaml").write_text(
        "datasets:\n  one: {files: ../data-private/a.npy}\n  many: {modules: ../data-private}\n"
        "  mapped: {files: scan.nc, channel_map: ../data-private/a.npy}\n"
    )
    folder = DataFolder(data)
    for attempt, name in ((folder.source, "one"), (folder.modules, "many"), (folder.modules, "mapped")):
        with pytest.raises(wb.WorkbenchError, match="--also"):
            attempt(name)
    wider = DataFolder(data, [outside])
    assert wider.source("one").read()["counts"].shape == (32, 32)
    assert [module.name for module in wider.modules("many")] == ["a", "b"]
    with pytest.raises(wb.WorkbenchError, match="outside the data folder"):
        wider.save(crystals, str(outside / "map.nc"))


def test_a_folder_without_a_catalog_has_the_shipped_one(tmp_path):
    assert DataFolder(tmp_path).source("geant4-scan").files[0].name == "scan.npz"


@given(
    st.lists(st.sampled_from(["..", ".", "/", "~", "ring", "*", " ", "\0", "\\"]), max_size=8).map("".join)
)
def test_any_typed_name_is_refused_or_inside(originals, name):
    try:
        path = DataFolder(originals).path(name)
    except wb.WorkbenchError:
        return
    assert path.resolve().is_relative_to(originals)


def test_only_a_result_of_the_same_kind_is_replaced_and_only_on_request(data, crystals):
    folder = DataFolder(data)
    folder.save(crystals, "maps/first.nc")
    with pytest.raises(NameTaken):
        folder.save(crystals.assign_attrs(note="second"), "maps/first.nc")
    assert "note" not in wb.load(data / "maps/first.nc").attrs
    folder.save(crystals.assign_attrs(note="second"), "maps/first.nc", replace=True)
    assert wb.load(data / "maps/first.nc").attrs["note"] == "second"
    for name in ("scan.nc", "ring/m0.npy", "data_catalog.yaml", "ring"):
        with pytest.raises(wb.WorkbenchError, match="may hold other work"):
            folder.save(crystals, name, replace=True)


def test_contents_name_each_kind_and_a_scan_by_its_folder(data, crystals):
    wb.save(crystals, data / "map.nc")
    (data / "beams").mkdir()
    for n in range(30):
        (data / "beams" / f"{n}_0.mat").touch()
    contents = DataFolder(data).contents()
    assert (contents["map.nc"], contents["scan.nc"], contents["ring/m0.npy"]) == ("crystal_map", "events", "")
    assert [name for name in contents if name.startswith("beams")] == ["beams/"]
    with pytest.raises(wb.WorkbenchError, match="holds events; expected crystal map"):
        DataFolder(data).load("scan.nc", ["crystal_map"])


def test_reading_options_cannot_name_a_file():
    assert reading_options(" dtype=int32  shape=[4, 8]") == {"dtype": "int32", "shape": [4, 8]}
    with pytest.raises(wb.WorkbenchError, match="got channel_map"):
        reading_options("channel-map=map.tsv")
