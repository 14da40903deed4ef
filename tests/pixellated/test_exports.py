"""Tables and lists for other programs, from Python and from the command line."""

import numpy as np
import pandas as pd
import pytest
import tifffile
import xarray as xr

import workbench as wb
from workbench import pixellated
from workbench.io import export

READERS = {
    "lut.raw": lambda path: np.fromfile(path, "<u2").astype(np.int16),
    "lut.npy": np.load,
    "lut.tif": tifffile.imread,
}


@pytest.mark.parametrize("name", READERS)
def test_the_table_is_written_row_by_row(crystals, tmp_path, name):
    export(crystals.transpose("pixel_x", "pixel_y", ...), tmp_path / name)
    expected = crystals["lut"].transpose("pixel_y", "pixel_x").values
    np.testing.assert_array_equal(READERS[name](tmp_path / name).ravel(), expected.ravel())


def test_the_list_of_crystals_is_in_the_order_of_the_table(crystals, tmp_path):
    export(crystals, tmp_path / "peaks.csv")
    table = pd.read_csv(tmp_path / "peaks.csv")
    assert table["crystal"].tolist() == (table["row"] * 12 + table["col"]).tolist() == list(range(120))
    for name in ("peak_x", "peak_y", "crystal_gain"):
        np.testing.assert_allclose(table[name], crystals[name].values[table["col"], table["row"]])
    assert set(table["status"]) == {"found"}


def test_a_failed_module_has_no_table_and_names_stay_text(crystals, tmp_path):
    stack = pixellated.stack_maps({"=1+1": crystals, "b": "The flood is empty."})
    export(stack, tmp_path / "lut.npy")
    export(stack, tmp_path / "peaks.csv")
    good, failed = np.load(tmp_path / "lut.npy")
    np.testing.assert_array_equal(good, crystals["lut"])
    assert (failed == -1).all()
    assert pd.read_csv(tmp_path / "peaks.csv")["module"].unique().tolist() == ["'=1+1", "b"]


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(("name", "read"), [("a.csv", pd.read_csv), ("a.parquet", pd.read_parquet)])
def test_located_events_are_a_row_each(crystals, events, tmp_path, name, read, lazy):
    few = events.isel(event=slice(500))
    export(wb.locate(crystals, few.chunk(event=200) if lazy else few), tmp_path / name)
    found, table = wb.locate(crystals, few), read(tmp_path / name)
    np.testing.assert_array_equal(table["crystal"], found["crystal"])
    np.testing.assert_allclose(table["energy"], found["energy"], rtol=1e-6)


def test_what_cannot_be_exported_is_refused(crystals, flood, tmp_path):
    with pytest.raises(wb.WorkbenchError, match=r"End the name in \.raw"):
        export(crystals, tmp_path / "lut.xlsx")
    with pytest.raises(wb.WorkbenchError, match="Cannot export flood"):
        export(flood, tmp_path / "flood.npy")
    assert not list(tmp_path.iterdir())


def test_a_saved_map_can_be_edited_and_applied(crystals, events, tmp_path):
    wb.save(crystals, tmp_path / "map.nc")
    loaded = wb.load(tmp_path / "map.nc")
    xr.testing.assert_equal(wb.locate(loaded, events), wb.locate(crystals, events))
    moves = {(1, 1): (float(crystals["peak_x"][1, 1]) + 0.01, float(crystals["peak_y"][1, 1]))}
    xr.testing.assert_equal(*(pixellated.edit_crystals(each, moves) for each in (loaded, crystals)))


def test_from_a_raw_flood_to_a_raw_table(flood, as_flood, run_command, tmp_path):
    flood["counts"].values.astype("<i4").tofile(tmp_path / "flood.raw")
    mapping = ["crystals", "flood.raw", "--cols", 12, "--dtype", "int32", "-o", "map.nc", "--shape", 240]
    for mistake, message in (([239, "--rows", 10], "bytes"), ([240, "--rows", 11], "10 x 12")):
        refused = run_command(*mapping, *mistake)
        assert refused.returncode and message in refused.stderr and "Traceback" not in refused.stderr
        assert not (tmp_path / "map.nc").exists()
    assert "good" in run_command(*mapping, 240, "--rows", 10).stdout
    assert run_command("export", "map.nc", "-o", "lut.raw").returncode == 0
    expected = wb.map_crystals(as_flood(flood["counts"].values), 10, 12)["lut"].values
    np.testing.assert_array_equal(READERS["lut.raw"](tmp_path / "lut.raw"), expected.ravel())
