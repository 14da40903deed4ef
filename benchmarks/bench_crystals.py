"""Crystal maps of pixellated modules: accuracy against known truth, and speed.

The rows on the reference floods need WORKBENCH_REFERENCE_DATA.
"""

import os
import tracemalloc
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle
from pathlib import Path

import dask.array
import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.spatial import cKDTree
from timing import Row, best_time, print_table

import workbench as wb
from workbench import pixellated
from workbench.simulate import Module, misplaced_crystals, module_events, module_flood

SIZES = [(4, 4), (6, 9), (8, 8), (13, 13), (15, 10), (16, 16), (12, 24), (20, 20), (32, 8), (30, 30)] * 4
SIZES += [(48, 40), (64, 64)]


def random_floods(hard: bool) -> Iterator[xr.Dataset]:
    """Ordinary floods' peaks lie apart. Hard ones have merged edges, weak and dead crystals, more warp."""
    rng = np.random.default_rng(int(hard))
    for layout, ((rows, cols), events) in enumerate(zip(SIZES, cycle((2500, 1200, 600)), strict=False)):
        side = max(rows, cols)
        bow, skew, rotation = rng.uniform(-1, 1, 3) * (0.06, 0.035, 4) * (1 + hard)
        kind = {"sensors": side, "light_spread": rng.uniform(0.5, 0.7), "blur": rng.uniform(0.11, 0.17)}
        if hard:
            kind = {"sensors": max(side // 2, 4), "light_spread": rng.uniform(0.6, 0.85)}
            kind |= {"blur": rng.uniform(0.16, 0.22), "weak": 0.03, "dead": 0.012, "scatter": 0.3}
        pixels = max(int(rng.choice([128, 256, 400, 512])), 14 * side)
        module = Module(rows, cols, pixels, layout, bow=bow, skew=skew, rotation=rotation, **kind)
        yield module_flood(module, rows * cols * (events if side <= 30 else 600), layout)


def with_truth(counts: np.ndarray, peaks: np.ndarray, alive: np.ndarray | bool = True) -> xr.Dataset:
    """A flood whose true peaks, (row, column), are x + iy in pixels."""
    truth = {"true_peak_x": peaks.real, "true_peak_y": peaks.imag, "alive": np.isfinite(peaks) & alive}
    return xr.Dataset(
        {"counts": (("pixel_y", "pixel_x"), counts), **{name: (("j", "i"), v) for name, v in truth.items()}},
        attrs={"rows": peaks.shape[0], "cols": peaks.shape[1]},
    )


def scored(what: str, floods: Iterable[xr.Dataset], target: str) -> Row:
    tally = np.zeros(6, int)
    for flood in floods:
        crystals = wb.map_crystals(flood)
        wrong, verdict = misplaced_crystals(crystals, flood), crystals.attrs["verdict"]
        silent = bool(wrong.any() and not (wrong & crystals["needs_review"]).any())
        tally += (
            int(wrong.sum()),
            int(flood["alive"].sum()),
            1,
            verdict == "review",
            verdict == "failed",
            silent,
        )
    measured = "{} of {:,} misplaced; of {} maps, {} ask for review, {} fail, {} hide a misplaced crystal"
    return Row(what, measured.format(*tally), target=target)


def changed(counts: np.ndarray, peaks: np.ndarray) -> Iterator[xr.Dataset]:
    """A square flood as it is, transposed, mirrored, turned, halved and thinned."""
    side, rng = len(counts), np.random.default_rng(0)
    yield with_truth(counts, peaks)
    yield with_truth(counts.T, 1j * peaks.conj().T)
    yield with_truth(counts[:, ::-1], side - 1 - peaks.conj()[:, ::-1])
    yield with_truth(counts[::-1], 1j * (side - 1) + peaks.conj()[::-1])
    middle = (side - 1) / 2 * (1 + 1j)
    for angle in (-10, -7, -4, -2, 2, 4, 7, 10):
        turned = ndimage.rotate(counts, angle, reshape=False, order=1)
        yield with_truth(turned, (peaks - middle) * np.exp(-1j * np.radians(angle)) + middle)
    yield with_truth(counts.reshape(side // 2, 2, -1, 2).sum((1, 3)), (peaks - 0.5 - 0.5j) / 2)
    for events in (4000, 1000, 400, 200):
        yield with_truth(rng.poisson(counts / counts.sum() * events * peaks.size), peaks)


ORDINARY = "none misplaced; review for at most 1 map in 16"
HARD = "at most 0.5 % misplaced; none hidden"


def reference_rows(folder: Path) -> Iterator[Row]:
    for kind, target in (("ordinary", ORDINARY), ("hard", HARD)):
        files = (dict(np.load(path)) for path in sorted(folder.glob(f"simulated/*-{kind}-*.npz")))
        floods = (with_truth(f["counts"], f["true_x"] + 1j * f["true_y"], f["alive"]) for f in files)
        yield scored(f"Reference simulated floods, {kind}", floods, target)
    table = np.loadtxt(folder / "measured/quadrant-16x16-peaks.csv", delimiter=",", skiprows=1)
    peaks = np.zeros((16, 16), complex)
    peaks[*table[:, :2].T.astype(int)] = table[:, 2] + 1j * table[:, 3]
    yield scored(
        "Measured 16 x 16: plain, transposed, mirrored, turned to 10°, halved, thinned to 200 a crystal",
        changed(np.load(folder / "measured/quadrant-16x16.npy").astype(float), peaks),
        "none misplaced",
    )
    insert = wb.read_flood(folder / "measured/insert-19x19.raw", dtype="<i4", shape=(512, 512))
    merged = (wb.map_crystals(insert, 19, 19)["status"] == 1).sum("i").values
    yield Row(
        "Measured 19 x 19: merged crystals in each row",
        ", ".join(f"row {row}: {merged[row]}" for row in np.flatnonzero(merged)),
        target="rows 0, 1, 17 and 18",
    )


def energy_rows() -> Iterator[Row]:
    errors = []
    for layout, kind in enumerate([{}, {"lutetium": 0.4}, {"sodium": 0.3}, {"resolution": 0.2}] * 2):
        events = module_events(Module(layout=layout, **kind), seed=layout)
        errors.append(abs(wb.map_crystals(events)["photopeak"] / events["true_photopeak"] - 1).values)
    yield Row(
        f"Photopeaks of {np.size(errors):,} simulated crystals, 4,000 events each",
        f"mean error {np.mean(errors):.2%}, worst {np.max(errors):.2%}",
        target="all within 2 %",
    )
    module = Module(8, 8, readout="both_ends")
    crystals, events = wb.map_crystals(module_events(module)), module_events(module, seed=1)
    whole = (events["true_energy"] == 511).values
    ours, plain = (
        float(np.nanmean((wb.locate(crystals, events, method)["z"] - events["true_z"])[whole] ** 2)) ** 0.5
        for method in ("embedding", "ratio")
    )
    yield Row(
        "Depth in simulated 20 mm crystals read at both ends, rms", f"{ours:.2f} mm", f"ratio {plain:.2f} mm"
    )


def map_rows() -> Iterator[Row]:
    for name, kind in (
        ("ordinary", {"sensors": 20}),
        ("hard", {"light_spread": 0.8, "blur": 0.19, "dead": 0.01}),
    ):
        flood = module_flood(Module(20, 20, **kind))
        crystals = wb.map_crystals(flood)
        peaks = np.c_[crystals["peak_x"].values.ravel(), crystals["peak_y"].values.ravel()]
        pixels = np.stack(np.meshgrid(flood["pixel_x"], flood["pixel_y"]), axis=-1).reshape(-1, 2)
        ours = best_time(partial(wb.map_crystals, flood), 7)
        tree = best_time(lambda peaks=peaks, pixels=pixels: cKDTree(peaks).query(pixels), 7)
        yield Row(
            f"Map 20 x 20 crystals on 400 x 400 pixels, {name}",
            f"{ours * 1e3:.0f} ms, {ours / tree:.1f} times the baseline",
            f"cKDTree's labelling {tree * 1e3:.0f} ms",
            "100 ms, 4 times",
        )
    edit = partial(pixellated.edit_crystals, crystals, {(5, 5): peaks[105] + 0.01})
    yield Row("Refit after an edit, 20 x 20", f"{best_time(edit, 7) * 1e3:.0f} ms", target="300 ms")
    costs = []
    for side in (16, 32, 64):
        flood = module_flood(Module(side, side, 16 * side, sensors=side // 2), 600 * side**2)
        costs.append(f"{best_time(partial(wb.map_crystals, flood)) / side**2 * 1e6:.0f}")
    yield Row("Time a crystal at 16, 32 and 64 a side", f"{', '.join(costs)} µs", target="close to constant")


def event_rows() -> Iterator[Row]:
    events = module_events(Module(20, 20), 2_000_000)[["flood_x", "flood_y", "amplitude"]]
    crystals, many = wb.map_crystals(events), xr.concat([events] * 10, "event")
    rate = many.sizes["event"] / best_time(partial(wb.locate, crystals, many)) / 1e6
    yield Row("Look up 20 M events", f"{rate:.0f} M events/s", target="50 M events/s")
    for copies in (10, 50):
        lazy = {
            name: (
                "event",
                dask.array.tile(dask.array.from_array(array.values, -1), copies).map_blocks(np.copy),
            )
            for name, array in events.items()
        }
        work = partial(wb.map_crystals, xr.Dataset(lazy, attrs=events.attrs))
        seconds = best_time(work, 1)
        tracemalloc.start()
        work()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        measured = f"{seconds:.1f} s, {peak / 1e6:.0f} MB at most"
        yield Row(f"Map with spectra from {2 * copies} M lazy events", measured, target="flat memory")


def rows() -> Iterator[Row]:
    yield scored("Simulated floods, 4 x 4 to 64 x 64, ordinary", random_floods(False), ORDINARY)
    yield scored("Simulated floods, 4 x 4 to 64 x 64, hard", random_floods(True), HARD)
    if folder := os.environ.get("WORKBENCH_REFERENCE_DATA"):
        yield from reference_rows(Path(folder) / "floods")
    yield from energy_rows()
    yield from map_rows()
    yield from event_rows()


if __name__ == "__main__":
    print_table(rows())
