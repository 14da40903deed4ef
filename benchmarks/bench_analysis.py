"""The camera simulator and the resolution analyses: speed, and accuracy against known truth."""

from collections.abc import Iterator
from itertools import product
from pathlib import Path

import numpy as np
import xarray as xr
from scipy.optimize import curve_fit
from timing import Row, best_time, print_table

import workbench as wb
from workbench import analysis, simulate
from workbench.analysis.paper import Setup
from workbench.analysis.profiles import fwhm_of
from workbench.core.labels import FWHM_PER_SIGMA

GEANT4 = Path(__file__).parents[1] / "notebooks" / "data" / "geant4"
CAMERA = simulate.Camera()


def planted(events: int, angle: float, along: str, fwhm: float, seed: int) -> xr.Dataset:
    """A slanted beam's true interactions, blurred by `fwhm` and clipped at the crystal's faces."""
    rng = np.random.default_rng(seed)
    depth = wb.monolithic.depth_quantile(rng.random(events), 15, 0.083)
    points = rng.normal(0, fwhm / FWHM_PER_SIGMA, (3, events))
    points[:2] += rng.uniform(-20, 20, (2, 1))
    points["xy".index(along)] += depth * np.tan(np.radians(angle))
    points[2] = np.clip(points[2] + depth, 0, 15)
    return xr.Dataset({name: ("event", values) for name, values in zip("xyz", points, strict=True)})


def histogram_fwhm(found: xr.Dataset, angle: float, along: str) -> list[float]:
    """The plain way, told where the beam is: thirds of depth, a histogram, SciPy's curve_fit."""
    across = found[along].values * np.cos(np.radians(angle)) - found["z"].values * np.sin(np.radians(angle))
    widths = []
    for slab in range(3):
        offsets = across[np.minimum(found["z"].values // 5, 2) == slab]
        counts, edges = np.histogram(offsets - np.median(offsets), 100, (-5, 5))
        fit, _ = curve_fit(
            lambda u, a, m, s: a * np.exp(-0.5 * ((u - m) / s) ** 2), edges[1:], counts, (counts.max(), 0, 1)
        )
        widths.append(FWHM_PER_SIGMA * abs(fit[2]))
    return widths


def planted_rows() -> Iterator[Row]:
    ours, plain = [], []
    for seed, (angle, along, fwhm) in enumerate(product((20, -30, 45, -45, 60), "xy", (0.8, 1.7, 3.0))):
        found = planted(100_000, angle, along, fwhm, seed)
        ours.append(wb.slanted_beam_resolution(found, angle, bootstrap=0)["fwhm"].values / fwhm)
        plain.append(np.divide(histogram_fwhm(found, angle, along), fwhm))
    worst = [f"{100 * np.abs(np.subtract(ratios, 1)).max():.1f} %" for ratios in (ours, plain)]
    what = "Worst FWHM error of 30 planted beams, 20° to 60°, 100,000 events each"
    yield Row(what, worst[0], f"{worst[1]} by curve_fit on a histogram", "3 %")

    truths = {"fwhm": 1.7, "fwtm": 1.7 * np.sqrt(np.log2(10)), "depth_fwhm": 1.7}
    runs = [wb.slanted_beam_resolution(planted(5000, 45, "y", 1.7, n), 45, seed=n) for n in range(150)]
    for name, truth in truths.items():
        covered = np.mean([(run[f"{name}_low"] < truth) & (truth < run[f"{name}_high"]) for run in runs])
        yield Row(
            f"Coverage of the 95 % interval of {name}, 450 slabs",
            f"{100 * covered:.1f} %",
            target="90 to 99 %",
        )


def camera_rows() -> Iterator[Row]:
    model = wb.calibrate(GEANT4 / "scan.npz", thickness=15, material="LYSO")
    result = wb.slanted_beam_resolution(wb.locate(model, GEANT4 / "slanted.npz"), 45)
    widths = ", ".join(f"{width:.2f}" for width in result["fwhm"].values)
    yield Row(
        "Geant4 45° beam, FWHM from entrance to back",
        f"{widths} mm",
        "1.74 mm mid-depth in the paper",
        "middle <= 1.6 mm",
    )

    for scatter in (False, True):
        camera = simulate.Camera(scatter=scatter)
        found = analysis.in_photopeak(
            wb.locate(simulate.true_model(camera), simulate.slanted(camera, 200_000))
        )
        middle = wb.slanted_beam_resolution(found, beam_width=0.6, bootstrap=0).sel(slab="middle")
        true = fwhm_of((found["z"] - found["true_z"]).values[np.abs(found["true_z"].values - 7.5) < 2])
        what = (
            f"Depth FWHM at mid-depth from a 45° beam, simulated {'with' if scatter else 'without'} scatter"
        )
        yield Row(what, f"{middle['depth_fwhm'].item():.2f} mm", f"{true:.2f} mm from the true depths")

    setup, whole = Setup("authors", "paper", 0), simulate.Camera(scatter=False, light_spread=0)
    beams = [(x, y) for x in range(-22, 23, 11) for y in range(-22, 23, 11)]
    for what, scan, test, truth in (
        ("the authors' conditions", setup.whole_scan(1500), setup.test(), setup.truth()),
        (
            "the whole depth",
            simulate.scan(whole, (48, 48), 1500, pitch=1),
            simulate.scan(whole, events=5000, seed=1, positions=beams),
            simulate.true_model(whole),
        ),
    ):
        table = analysis.compare_methods(scan, test, methods=["joint"], truth=truth)
        for name in ("spread", "depth_error"):
            joint, true = table[f"mean_{name}"].values
            measured = f"{joint:.3f} mm, {100 * (joint / true - 1):+.1f} %"
            yield Row(
                f"Table 1 without scatter, {what}: joint's {name}",
                measured,
                f"{true:.3f} mm, true model",
                "3 %",
            )


def proposed_rows() -> Iterator[Row]:
    """Each is calibrated from the bare signals of 16 x 16 x 1,000 events, not told where its sensors are."""
    spect = {"material": "NaI", "energy": 140.5, "light_yield": 38, "efficiency": 0.25}
    names = [f"overall_{name}_error" for name in ("mean", "median", "mean_abs_depth")]
    for what, camera in {
        "SPECT, 9.5 mm of NaI": simulate.Camera(thickness=9.5, **spect),
        "SPECT, 19 mm of NaI": simulate.Camera(thickness=19, **spect),
        "Sensors on the entrance face": simulate.Camera(sensors="entrance"),
        "Sensors on both faces of 20 mm": simulate.Camera(sensors="both", thickness=20),
    }.items():
        scan = simulate.scan(camera, (16, 16), 1000)[["signals", "beam_x", "beam_y"]].drop_attrs()
        model = wb.calibrate(scan, camera.thickness, energy=camera.energy, material=camera.material)
        flood = simulate.flood(camera, 30_000, seed=1)
        flood = flood.isel(event=flood["true_energy"] > 0.98 * camera.energy)
        found, best = (wb.locate(m, flood) for m in (model, simulate.true_model(camera)))
        ours, true = (analysis.position_errors(f)[names].to_array().values for f in (found, best))
        yield Row(
            f"{what}, simulated: mean xy, median xy, mean abs. z",
            ", ".join(f"{a:.2f} mm ({100 * (a / b - 1):+.1f} %)" for a, b in zip(ours, true, strict=True)),
            ", ".join(f"{b:.2f}" for b in true) + " mm, true model",
            "15 %",
        )
        peak = analysis.energy_resolution(found)["peak"].item()
        yield Row(f"{what}, simulated: energy peak", f"{peak:.1f} keV", f"{camera.energy:g} keV", "2 %")


def speed_rows() -> Iterator[Row]:
    seconds = best_time(lambda: simulate.scan(CAMERA, (48, 48), 2500, pitch=1), 1)
    yield Row("Simulate 48 x 48 beams of 2,500 events", f"{seconds:.1f} s", target="well under 60 s")

    truth = simulate.true_model(CAMERA)
    found = wb.locate(truth, simulate.scan(CAMERA, (48, 48), 435, pitch=1))
    beam = wb.locate(truth, simulate.slanted(CAMERA, 1_000_000))
    for what, work, target in (
        ("slanted_beam_resolution", lambda: wb.slanted_beam_resolution(beam, bootstrap=0), "1 s"),
        (
            "slanted_beam_resolution with 500 bootstrap samples",
            lambda: wb.slanted_beam_resolution(beam),
            "5 s",
        ),
        ("beam_errors over 2,304 beams", lambda: wb.beam_errors(found), "1 s"),
        ("position_errors", lambda: analysis.position_errors(found), "1 s"),
        ("depth_histogram", lambda: analysis.depth_histogram(found), "1 s"),
        ("energy_resolution", lambda: analysis.energy_resolution(found), "1 s"),
        ("efficiency_curve", lambda: analysis.efficiency_curve(found), "1 s"),
    ):
        yield Row(f"{what}, 1 M events", f"{best_time(work):.2f} s", target=target)
    yield Row(
        "cramer_rao_bound, 65 x 65 x 31 nodes", f"{best_time(lambda: analysis.cramer_rao_bound(truth)):.2f} s"
    )


def rows() -> Iterator[Row]:
    yield from planted_rows()
    yield from camera_rows()
    yield from proposed_rows()
    yield from speed_rows()


if __name__ == "__main__":
    print_table(rows())
