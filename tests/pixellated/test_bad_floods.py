"""Blemishes are repaired and named; an image of nothing never gives a confident lattice."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import workbench as wb
from workbench.simulate import misplaced_crystals

Y, X = np.indices((240, 240))
NOISE = np.random.default_rng(0).random(X.shape)
BOX = (abs(X - 120) < 90) & (abs(Y - 120) < 90)
MEANS = {
    "even": 20 + 0 * X,
    "box": 30 * BOX,
    "blob": 100 * np.exp(-((X - 120) ** 2 + (Y - 120) ** 2) / 5000),
    "stripes": 20 * (1 + np.sin(X / 3)) * BOX,
    "scattered peaks": ndimage.gaussian_filter(2e3 * BOX * (NOISE < 0.004), 2.5),
}


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (0 * X, "empty"),
        (np.nan * X, "empty"),
        (-1 - X, "empty"),
        (5 + 0 * X, "flat"),
        (1 * (NOISE < 0.005), "fewer than 10 events"),
        (np.ones((4, 4)), "8 to 4096 pixels"),
        (np.full(X.shape, "a"), "numeric"),
    ],
)
def test_an_image_without_a_module_is_refused(as_flood, counts, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.map_crystals(as_flood(counts), 10, 12)


@pytest.mark.parametrize("size", [(4, 4), (10, 12)])
@pytest.mark.parametrize("kind", MEANS)
def test_noise_fails_and_cannot_be_used(as_flood, events, tmp_path, kind, size):
    crystals = wb.map_crystals(as_flood(np.random.default_rng(1).poisson(MEANS[kind])), *size)
    assert crystals.attrs["verdict"] == "failed"
    assert crystals["needs_review"].all()
    with pytest.raises(wb.WorkbenchError, match="not failed"):
        wb.locate(crystals, events)
    with pytest.raises(wb.WorkbenchError, match="not failed"):
        wb.io.export(crystals, tmp_path / "lut.raw")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("added", "warning"),
    [
        (1e6 * (NOISE < 0.001), "hot pixels"),
        (500 * (NOISE < 0.002), "hot pixels"),  # about one a crystal, like very sharp peaks
        (1e5 * ((abs(X - 100) < 2) & (abs(Y - 70) < 2)), "hot pixels"),
        (500 * (X == 120), "hot pixels"),
        (300 * (np.maximum(abs(X - 119.5), abs(Y - 119.5)) > 116), "bright border"),
        (np.where(NOISE < 0.02, np.nan, 0), "not numbers"),
        (np.where(X == Y, np.inf, 0), "not numbers"),
    ],
)
def test_blemishes_are_left_out_with_a_warning(flood, added, warning):
    crystals = wb.map_crystals(flood.assign(counts=flood["counts"] + added))
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] == "good"
    assert warning in crystals.attrs["warnings"]


def test_a_colour_picture_is_refused():
    with pytest.raises(wb.WorkbenchError, match="colour"):
        wb.map_crystals(xr.Dataset({"counts": (("pixel_y", "pixel_x", "rgb"), np.ones((64, 64, 3)))}), 4, 4)


@pytest.mark.parametrize("rows", [0, 1, 10.5, 129, "10"])
def test_an_impossible_size_is_refused(flood, rows):
    with pytest.raises(wb.WorkbenchError, match="rows must be a whole number from 2 to 128"):
        wb.map_crystals(flood, rows, 12)


def test_a_missing_size_and_uneven_pixels_are_refused(flood):
    with pytest.raises(wb.WorkbenchError, match="Give rows"):
        wb.map_crystals(flood.drop_attrs())
    with pytest.raises(wb.WorkbenchError, match="evenly spaced"):
        wb.map_crystals(flood.assign_coords(pixel_x=flood["pixel_x"] ** 3))
