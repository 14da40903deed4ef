"""Flood images in every container."""

import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
import xarray as xr
from PIL import Image

import workbench as wb

COUNTS = np.random.default_rng(4).poisson(900, (24, 40)).astype(np.uint16)
ROW, COL = np.indices(COUNTS.shape).reshape(2, -1)
WRITERS = {
    "flood.npy": lambda name: np.save(name, COUNTS),
    "flood.npz": lambda name: np.savez(name, counts=COUNTS, true_x=np.ones((9, 9))),
    "flood.txt": lambda name: np.savetxt(name, COUNTS),
    "flood.csv": lambda name: pd.DataFrame(COUNTS).to_csv(name),
    "pixels.csv": lambda name: pd.DataFrame({"x": COL, "y": ROW, "counts": COUNTS.ravel()}).to_csv(name),
    "flood.TIF": lambda name: tifffile.imwrite(name, COUNTS.astype(np.float32), compression="zlib"),
    "lzw.tiff": lambda name: Image.fromarray(COUNTS).save(name, compression="tiff_lzw"),
    "flood.png": lambda name: Image.fromarray(COUNTS).save(name),
    "flood.mat": lambda name: scipy.io.savemat(name, {"M": COUNTS, "time": 60}),
    "flood.nc": lambda name: xr.Dataset({"counts": (("pixel_x", "pixel_y"), COUNTS.T)}).to_netcdf(name),
}


@pytest.mark.parametrize("name", WRITERS)
def test_each_container(name):
    WRITERS[name](name)
    for read in (wb.read_flood, wb.io.read_flood_or_events):
        np.testing.assert_array_equal(read(name).counts.transpose("pixel_y", "pixel_x"), COUNTS)


def test_a_saved_flood_keeps_its_coordinates_and_facts():
    flood = wb.simulate.module_flood(wb.simulate.Module(rows=4, cols=5, pixels=40), events=2000)
    wb.save(flood, "flood.nc")
    again = wb.read_flood("flood.nc")
    xr.testing.assert_equal(again, flood)
    assert (again.rows, again.cols, again.simulated) == (4, 5, 1)


def test_raw_floods():
    COUNTS.astype(">i4").tofile("flood.raw")
    flood = wb.read_flood("flood.raw", dtype="int32", byte_order="big", shape=(24, 40))
    np.testing.assert_array_equal(flood.counts, COUNTS)
    with pytest.raises(wb.WorkbenchError, match=r"3,840 bytes, but 24 x 24 of int32 takes 2,304"):
        wb.read_flood("flood.raw", dtype="int32", shape=(24, 24))


def test_grey_pictures_saved_in_colour_are_read_and_colour_is_refused():
    grey = Image.fromarray((COUNTS % 256).astype(np.uint8))
    for name in ("flood.png", "flood.tif"):
        grey.convert("RGB").save(name)
        np.testing.assert_array_equal(wb.read_flood(name).counts, COUNTS % 256)
        Image.merge("RGB", [grey, grey, grey.rotate(180)]).save(name)
        with pytest.raises(wb.WorkbenchError, match=f"{name} is a colour picture"):
            wb.read_flood(name)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.where(COUNTS[2, 3] == COUNTS, np.nan, COUNTS), "NaN"),
        (np.ones((20, 20, 3)), "colour picture"),
        (np.ones((5, 20, 20)), "not a flood image"),
        (np.ones(20), "not a flood image"),
        (np.ones((0, 0)), "not a flood image"),
    ],
)
def test_arrays_that_are_no_flood(array, cause):
    np.save("flood.npy", array)
    with pytest.raises(wb.WorkbenchError, match=f"flood.npy.*{cause}"):
        wb.read_flood("flood.npy")


def test_a_flood_is_not_taken_for_events():
    np.save("flood.npy", np.ones((128, 128)))
    with pytest.raises(wb.WorkbenchError, match="is a flood image"):
        wb.read_events("flood.npy")
    assert wb.read_events("flood.npy", channels=128).sizes["event"] == 128


def test_a_long_matrix_is_events(signals):
    np.save("run.npy", signals)
    assert wb.io.read_flood_or_events("run.npy").signals.shape == signals.shape


def test_the_measured_raw_flood(reference_data):
    flood = wb.read_flood(reference_data / "floods/measured/insert-19x19.raw", dtype="<i4", shape=(512, 512))
    assert flood.counts.sum() == 2_927_873


def test_facts_are_understood_as_other_programs_write_them(tmp_path):
    scipy.io.savemat(tmp_path / "flood.mat", {"counts": COUNTS, "rows": 3.0, "cols": 5.0})
    facts = {"rows": "3", "cols": np.float32(5), "simulated": "false", "format_version": "v2"}
    xr.Dataset({"counts": (("y", "x"), COUNTS)}, attrs=facts).to_netcdf(tmp_path / "flood.nc")
    for name in ("flood.mat", "flood.nc"):
        attrs = wb.read_flood(tmp_path / name).attrs
        assert [repr(attrs[fact]) for fact in ("rows", "cols", "simulated")] == ["3", "5", "0"]
    np.testing.assert_array_equal(wb.load(tmp_path / "flood.nc")["counts"], COUNTS)


def test_a_list_of_pixels_may_leave_out_those_without_counts(tmp_path):
    counts = COUNTS * ~np.isin(COL, [1, 2, 30]).reshape(COUNTS.shape)
    pixels = pd.DataFrame({"x": COL / 4, "y": ROW, "counts": counts.ravel()})
    pixels[pixels["counts"] > 0].to_csv(tmp_path / "pixels.csv", index=False)
    flood = wb.read_flood(tmp_path / "pixels.csv")
    np.testing.assert_array_equal(flood["counts"], counts)
    np.testing.assert_allclose(flood["pixel_x"], np.arange(40) / 4)
