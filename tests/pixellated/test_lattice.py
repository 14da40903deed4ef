"""Every crystal gets its own row and column."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import workbench as wb
from workbench.core.labels import flag_names
from workbench.pixellated.canvas import prepare
from workbench.pixellated.trials import mended, try_lattice
from workbench.simulate import Module, misplaced_crystals, module_flood

LINES = 24.0 + 23 * np.arange(10)


def test_misplaced_counts_live_crystals_on_another_peak(flood):
    swapped = flood[["true_peak_x", "true_peak_y"]].rename(true_peak_x="peak_x", true_peak_y="peak_y")
    swapped = swapped.isel(i=[1, 0, *range(2, 12)])
    assert misplaced_crystals(swapped, flood).sum("j").values.tolist() == [10, 10] + [0] * 10
    assert misplaced_crystals(swapped, flood.assign(alive=flood["alive"] & (flood["i"] > 0))).sum() == 10


@given(
    rows=st.integers(4, 20),
    cols=st.integers(4, 20),
    pixels=st.integers(250, 512),
    layout=st.integers(0, 999),
    rotation=st.floats(-10, 10),
    bow=st.floats(-0.08, 0.08),
)
def test_ordinary_floods_are_right_and_need_no_review(rows, cols, pixels, layout, rotation, bow):
    module = Module(rows, cols, pixels, layout, sensors=max(rows, cols), rotation=rotation, bow=bow)
    flood = module_flood(module, 800 * rows * cols)
    crystals = wb.map_crystals(flood)
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] == "good"


@pytest.mark.parametrize(("rows", "cols"), [(10, 15), (13, 13), (12, 24), (20, 20), (30, 30), (64, 64)])
def test_hard_floods_are_right_and_their_faults_are_named(rows, cols):
    side = max(rows, cols)
    faults = {"light_spread": 0.8, "blur": 0.19, "bow": 0.08, "rotation": -6, "weak": 0.03, "dead": 0.015}
    flood = module_flood(Module(rows, cols, 15 * side, side, side // 2, **faults), 600 * rows * cols)
    crystals = wb.map_crystals(flood)
    status = flag_names(crystals["status"])
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] == "review"
    assert (status.isel(i=[0, -1]) == "merged").mean() > 0.7
    assert crystals["needs_review"].values[~flood["alive"].values].all()
    assert (status.values[flood["alive"].values] == "dead").mean() < 0.003


def test_the_counts_decide_how_many_lines_a_deeply_merged_edge_holds():
    crowded = {"sensors": 4, "light_spread": 0.572, "sensor_spread": 0.12, "blur": 0.227, "bow": -0.118}
    module = Module(30, 30, 512, 514, rotation=-0.57, scatter=0.3, weak=0.04, dead=0.015, **crowded)
    flood = module_flood(module, 900 * 2500, seed=14)
    assert misplaced_crystals(wb.map_crystals(flood), flood).mean() < 0.005


def test_peaks_widths_counts_and_borders_are_those_drawn(drawn):
    flood = drawn(LINES[:8], LINES)
    crystals = wb.map_crystals(flood)
    for axis in "xy":
        assert abs(crystals[f"peak_{axis}"] - flood[f"true_peak_{axis}"]).max() < 0.3
    np.testing.assert_allclose(crystals["peak_width"], 2.355 * 2.5, rtol=0.1)
    np.testing.assert_allclose(crystals["resolvability"], 2.355 * 2.5 / 23, rtol=0.2)
    np.testing.assert_allclose(crystals["crystal_counts"], 2000, rtol=0.1)
    assert crystals["peak_to_valley"].min() > 20
    lut = crystals["lut"].transpose("pixel_y", "pixel_x").values
    for dx, dy in ((0, 0), (9, 0), (-9, 0), (0, 9), (0, -9)):
        inside = lut[np.ix_(LINES.astype(int) + dy, LINES[:8].astype(int) + dx)]
        np.testing.assert_array_equal(inside, np.arange(80).reshape(10, 8))
    assert (lut[:, 215:] == -1).all()


def test_the_map_is_deterministic_and_keeps_each_phase(flood):
    first, second = wb.map_crystals(flood), wb.map_crystals(flood.transpose("pixel_x", "pixel_y", ...))
    xr.testing.assert_equal(first, second)
    error = np.hypot(first["lattice_x"] - flood["true_peak_x"], first["lattice_y"] - flood["true_peak_y"])
    assert first["phase"].values.tolist() == ["ordering", "grid ordering", "tuning"]
    assert (error.mean(["i", "j"]).diff("phase") < 0).all()


def test_a_slipped_patch_is_mended(drawn):
    flood = drawn(LINES, LINES, sigma=4)
    canvas = prepare(flood["counts"].values.astype(float), 10, 10)
    true = canvas.axes.to_pixels(np.add.outer(1j * LINES, LINES))
    slipped = true.copy()
    slipped[3:7, 5:] = true[2:6, 5:]
    trial = try_lattice(canvas, slipped)
    assert abs(trial.peaks.centre - true).max() > 0.4 * canvas.pitch.real
    assert abs(mended(canvas, [trial]).peaks.centre - true).max() < 0.1 * canvas.pitch.real


def test_tiles_with_wide_gaps(drawn):
    lines = np.add.outer([25, 110, 195], 12.0 * np.arange(4)).ravel()
    flood = drawn(lines, lines, sigma=1.8)
    crystals = wb.map_crystals(flood)
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] == "good"


@pytest.mark.parametrize("sigma", [0.1, 0.35, 0.5])
def test_peaks_as_sharp_as_a_pixel_are_not_hot_pixels(drawn, sigma):
    flood = drawn(LINES, LINES, sigma=sigma)
    crystals = wb.map_crystals(flood)
    assert not misplaced_crystals(crystals, flood).any()
    np.testing.assert_allclose(crystals["crystal_counts"], 2000, rtol=0.1)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("level", [0, 0.25])
def test_a_dead_or_dim_line_keeps_its_place(drawn, level, transposed):
    counts = np.full((10, 10), 2000.0)
    counts[3] *= level
    flood = drawn(LINES, LINES, counts.T if transposed else counts)
    crystals = wb.map_crystals(flood)
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] != "failed"
    assert level or crystals["needs_review"].isel({"i" if transposed else "j": 3}).all()


def test_peaks_cut_by_the_edge_of_the_image_stay_in_place(drawn):
    flood = drawn(LINES, LINES, sigma=5).isel(pixel_x=slice(232))
    crystals = wb.map_crystals(flood)
    assert abs(crystals["peak_x"].isel(i=-1).mean() - LINES[-1]) < 1.5


@pytest.mark.parametrize("size", [(11, 12), (10, 11), (12, 10), (9, 11), (12, 14), (5, 6), (20, 24)])
def test_a_wrong_size_fails_and_the_right_one_is_suggested(flood, size):
    crystals = wb.map_crystals(flood, *size)
    assert (crystals.attrs["suggested_rows"], crystals.attrs["suggested_cols"]) == (10, 12)
    assert crystals.attrs["verdict"] == "failed"
    assert "10 x 12" in crystals.attrs["verdict_reason"]


def test_reference_simulated_floods(reference_data, as_flood):
    paths = sorted((reference_data / "floods/simulated").glob("*.npz"))
    assert len(paths) == 32
    for path in paths:
        with np.load(path) as file:
            flood = as_flood(file["counts"], file["true_x"] + 1j * file["true_y"], file["alive"])
        crystals = wb.map_crystals(flood)
        assert not misplaced_crystals(crystals, flood).any(), path.name
        assert crystals.attrs["verdict"] == ("review" if "hard" in path.name else "good"), path.name


@pytest.mark.parametrize("change", ["none", "transposed", "mirrored", "halved", "thinned", -10, -4, 4, 10])
def test_the_measured_16_by_16(reference_data, as_flood, change):
    folder = reference_data / "floods/measured"
    counts, peaks = np.load(folder / "quadrant-16x16.npy").astype(float), np.zeros((16, 16), complex)
    row, col, x, y = np.loadtxt(folder / "quadrant-16x16-peaks.csv", delimiter=",", skiprows=1).T
    peaks[row.astype(int), col.astype(int)] = x + 1j * y
    if change == "transposed":
        counts, peaks = counts.T, 1j * peaks.conj().T
    elif change == "mirrored":
        counts, peaks = counts[:, ::-1], 511 - peaks.conj()[:, ::-1]
    elif change == "halved":
        counts, peaks = counts[::2, ::2], peaks / 2
    elif change == "thinned":
        counts = np.random.default_rng(0).poisson(counts / counts.sum() * 256 * 300)
    elif change != "none":
        counts, middle = ndimage.rotate(counts, change, reshape=False, order=1), 255.5 + 255.5j
        peaks = (peaks - middle) * np.exp(-1j * np.radians(change)) + middle
    flood = as_flood(counts, peaks)
    crystals = wb.map_crystals(flood)
    assert not misplaced_crystals(crystals, flood).any()
    assert crystals.attrs["verdict"] != "failed"


def test_the_measured_19_by_19_has_its_outer_bands_split(reference_data):
    flood = wb.read_flood(reference_data / "floods/measured/insert-19x19.raw", dtype="<i4", shape=(512, 512))
    crystals = wb.map_crystals(flood, 19, 19)
    assert crystals["peak_x"].diff("i").min() > 5
    assert crystals["peak_y"].diff("j").min() > 5
    merged = (flag_names(crystals["status"]) == "merged").sum("i")
    assert merged.values.tolist() == [19, 19] + [0] * 15 + [19, 19]
