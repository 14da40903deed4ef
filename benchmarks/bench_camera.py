"""Accuracy and speed of calibrating a monolithic camera and of locating its events."""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from joblib import Parallel, delayed
from sklearn.manifold import LocallyLinearEmbedding
from timing import Row, best_time, print_table

import workbench as wb
from workbench import monolithic, simulate
from workbench.analysis.information import depth_weights
from workbench.core.parallel import thread_count
from workbench.simulate import Camera

CAMERAS = {
    "the paper's": Camera(),
    "1.5 mm window, white sides, uneven gains, noise": Camera(
        window=1.5, side_reflectivity=0.5, gain_spread=0.2, adc_scale=7.3, noise=6
    ),
    "BGO, 48 x 32 x 20 mm, 24 channels": Camera(48, 32, 20, "BGO", rows=4, cols=6, efficiency=0.04),
    "LaBr3, 20 mm": Camera(thickness=20, material="LaBr3", light_yield=63, light_spread=0.03, window=2),
    "144 channels": Camera(rows=12, cols=12, window=1),
    "entrance face read, 1.5 mm window": Camera(sensors="entrance", window=1.5),
    "entrance face read, no window": Camera(sensors="entrance"),
}


def errors(model: xr.Dataset, flood: xr.Dataset) -> np.ndarray:
    """Mean and median distance in x-y, and mean depth error, of the events that left over 500 keV."""
    found = wb.locate(model, flood.isel(event=flood["true_energy"].values > 500))
    distance = np.hypot(found["x"] - found["true_x"], found["y"] - found["true_y"]).values
    return np.array([distance.mean(), np.median(distance), abs(found["z"] - found["true_z"]).values.mean()])


def in_mm(values: np.ndarray) -> str:
    return ", ".join(f"{value:.2f}" for value in values) + " mm"


def against(what: str, ours: np.ndarray, truth: np.ndarray, target: str) -> Row:
    excess = ", ".join(f"{100 * (ratio - 1):+.1f}" for ratio in ours / truth)
    return Row(what, f"{in_mm(ours)} ({excess} %)", f"true response: {in_mm(truth)}", target)


def accuracy() -> Iterator[Row]:
    scan, flood = wb.read_events("geant4-scan"), wb.read_events("geant4-flood")
    ours, paper = (errors(wb.calibrate(scan, method=method), flood) for method in ("joint", "paper"))
    yield Row(
        "Geant4: mean xy, median xy, mean z", in_mm(ours), f"`paper`: {in_mm(paper)}", "1.78, 0.99, 1.31"
    )

    for name, camera in CAMERAS.items():
        flood = simulate.flood(camera, 60_000, seed=2)
        recorded = round(800 / float((flood["true_energy"] > 500).mean()))
        model = wb.calibrate(simulate.scan(camera, (16, 16), recorded, seed=1))
        truth = errors(simulate.true_model(camera), flood)
        yield against(f"Camera: {name}", errors(model, flood), truth, "+5 %")

    camera = Camera()
    flood, true_model = simulate.flood(camera, 60_000, seed=2), simulate.true_model(camera)
    level = float(np.quantile(flood["signals"].max("detector"), 0.97))
    faults = {"dead": (19, 42), "threshold": 3, "saturation": level}
    rough = simulate.scan(Camera(**faults, background=0.075, noise_triggers=0.5), (16, 16), 2400, seed=1)
    model = wb.calibrate(rough[["signals", "beam_x", "beam_y"]].reset_coords(drop=True))
    found = errors(model, simulate.flood(Camera(**faults), 60_000, seed=2))
    yield against("Rough electronics and spectrum", found, errors(true_model, flood), "+20 %")

    thin = wb.calibrate(simulate.scan(camera, (48, 48), 200, seed=1))
    sharpest = (thin["response"] / thin["response"].sum("detector")).max("detector")
    flipped = int((sharpest.isel(k=-3) < sharpest.isel(k=2)).sum())
    # A sixteenth of the paper's scan, at its pitch, keeps the baseline to half a minute.
    patch = simulate.scan(camera, (12, 12), 2500, seed=1, pitch=50 / 48)
    inner = flood.isel(event=np.maximum(abs(flood["true_x"]), abs(flood["true_y"])).values < 3)
    paper = wb.calibrate(patch, method="paper")
    ours = errors(wb.calibrate(patch.isel(event=np.arange(patch.sizes["event"]) % 2500 < 200)), inner)
    yield Row("48 x 48 x 200 events", f"{in_mm(errors(thin, flood))}, {flipped} flipped", "", "0 flipped")
    yield Row(
        "Its middle, 200 events a beam",
        in_mm(ours),
        f"`paper`, 2,500: {in_mm(errors(paper, inner))}",
        "as good",
    )


def flat_accuracy() -> Iterator[Row]:
    """2-D models, as the mean of six, against the true response averaged over the depths of interaction."""
    for name in list(CAMERAS)[:2]:
        camera = CAMERAS[name]
        flood, truth = simulate.flood(camera, 60_000, seed=2), simulate.true_model(camera)
        labelled = simulate.flood(camera, 70_000, seed=3).rename(true_x="beam_x", true_y="beam_y")
        draws = np.flatnonzero(labelled["true_energy"] > 500)[:42_000].reshape(6, -1)
        ours = [errors(wb.calibrate(labelled.isel(event=draw), method="2d"), flood) for draw in draws]
        weights = xr.DataArray(depth_weights(truth, truth["z"].values), dims="k")
        flat = truth.assign(response=truth["response"].weighted(weights).mean("k")).drop_vars("z")
        what = f"2-D from 7,000 scattered events: {name}"
        yield against(what, np.mean(ours, axis=0)[:2], errors(flat, flood)[:2], "+3 %")


def plain_recipe(signals: np.ndarray) -> np.ndarray:
    """One beam as a plain script does it: window, scikit-learn's LLE, quantiles, 18 rounds of Eq. 12."""
    light = signals.sum(axis=1)
    peak = np.quantile(light, 0.6)
    counts = signals[(light > 0.83 * peak) & (light < 1.3 * peak)].astype(float)
    rank = LocallyLinearEmbedding(n_neighbors=12, n_components=1).fit_transform(counts)[:, 0].argsort()
    prior = monolithic.depth_prior(np.linspace(0, 15, 17), 0.083).values
    bins = np.split(counts[rank], (prior.cumsum()[:-1] * len(rank)).astype(int))
    means = np.array([part.mean(axis=0) for part in bins]) + 1e-6
    for _ in range(18):
        joint = counts @ np.log(means).T - means.sum(axis=1) + np.log(prior)
        weights = np.exp(joint - joint.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        means = weights.T @ counts / weights.sum(axis=0)[:, None] + 1e-6
    return means


def plain_search(log_shares: np.ndarray, signals: np.ndarray) -> list[np.ndarray]:
    """The best node of each event, by float32 BLAS on all cores."""
    return [(part @ log_shares).argmax(axis=1) for part in np.split(signals, len(signals) // 500)]


def speed() -> Iterator[Row]:
    start = time.perf_counter()
    scan = simulate.scan(Camera(), (48, 48), 2000, seed=1)
    yield Row("Simulate 48 x 48 x 2,000 events", f"{time.perf_counter() - start:.1f} s", "", "60 s")

    ours = best_time(lambda: wb.calibrate(scan), 2)
    beams = scan["signals"].values.reshape(48 * 48, 2000, -1)[::19]
    with Parallel(thread_count()) as workers:
        plain = best_time(lambda: workers(map(delayed(plain_recipe), beams)), 2) * 48 * 48 / len(beams)
    tracemalloc.start()
    model = wb.calibrate(scan)
    peak = (tracemalloc.get_traced_memory()[1] + scan.nbytes) / 1e9
    tracemalloc.stop()
    yield Row(
        "Calibrate them",
        f"{ours:.1f} s, {plain / ours:.0f} times; {peak:.1f} GB",
        f"LLE and EM: {plain:.0f} s",
        "20 times; 3 GB",
    )

    flood = simulate.flood(Camera(), 2_000_000, seed=2)
    rate = 2 / best_time(lambda: wb.locate(model, flood))
    response = monolithic.upsample(model, (48, 48, 16))["response"].values.reshape(64, -1)
    log_shares, signals = (
        np.log(response / response.sum(axis=0)),
        flood["signals"].values[:20_000].astype("f4"),
    )
    plain = 20_000 / best_time(lambda: plain_search(log_shares, signals))
    yield Row(
        "Locate 2 M events, 64 channels",
        f"{rate:.1f} M/s, {1e6 * rate / plain:.0f} times",
        f"BLAS: {plain:,.0f} /s",
        "3 M/s; 60 times",
    )

    for side, events in ((4, 2_000_000), (16, 500_000), (8, 1000)):
        camera = Camera(rows=side, cols=side)
        scan, flood = simulate.scan(camera, (16, 16), 1000, seed=1), simulate.flood(camera, events, seed=2)
        took, model = best_time(lambda scan=scan: wb.calibrate(scan), 2), wb.calibrate(scan)
        found = best_time(lambda model=model, flood=flood: wb.locate(model, flood))
        yield Row(
            f"{side**2} channels: calibrate 16 x 16 x 1,000; locate {events:,}",
            f"{took:.2f} s; {found:.2f} s",
        )


def commands() -> Iterator[Row]:
    lines = {
        "--help": "0.5 s",
        "calibrate geant4-scan -o model.nc": "no compilation",
        "locate model.nc geant4-flood -o found.nc": "no compilation",
    }
    with tempfile.TemporaryDirectory() as folder:
        for line, target in lines.items():
            command = [Path(sys.executable).with_name("workbench"), *line.split()]
            took = best_time(
                lambda c=command: subprocess.run(c, cwd=folder, capture_output=True, check=True), 2
            )
            yield Row(f"`workbench {line}`", f"{took:.2f} s", "", target)


def rows() -> Iterator[Row]:
    yield from accuracy()
    yield from flat_accuracy()
    yield from speed()
    yield from commands()


if __name__ == "__main__":
    print_table(rows())
