"""Long runs and whole scanners: memory, speed, and a cluster against threads. All data are simulated.

It writes about 9 GB to the temporary folder and removes them. Peak memory is the command's own peak RSS.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import xarray as xr
from timing import Row, best_time, print_table

import workbench as wb

COMMAND = Path(sys.executable).with_name("workbench")
# A child inherits its parent's peak RSS, so a small process stands between this one and the command.
_MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def run(*args: object) -> tuple[float, float]:
    """A command's wall time in s and peak memory in MB."""
    start = time.perf_counter()
    peak = subprocess.check_output([sys.executable, "-c", _MEASURE, COMMAND, *map(str, args)])
    return time.perf_counter() - start, int(peak) * (1e-6 if sys.platform == "darwin" else 1.024e-3)


def write_repeated(path: Path, block: np.ndarray, count: int) -> Path:
    """An .npy file of `count` rows that repeats `block`."""
    header = np.lib.format.header_data_from_array_1_0(block) | {"shape": (count, *block.shape[1:])}
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        for start in range(0, count, len(block)):
            block[: count - start].tofile(file)
    return path


def memory_row(what: str, small: float, large: float, baseline: str) -> Row:
    measured = f"{large:,.0f} MB, {100 * (large / small - 1):+.0f} %"
    return Row(what, measured, f"{small:,.0f} MB for {baseline}", "under 1.5 GB, within 30 %")


def camera_rows(folder: Path) -> Iterator[Row]:
    camera = wb.simulate.Camera()
    model, found = folder / "model.nc", folder / "found.nc"
    wb.save(wb.calibrate(wb.simulate.scan(camera, beams=(12, 12), events=500)), model)
    block = wb.simulate.flood(camera, events=50_000)["signals"].values.astype(np.float32)
    short = write_repeated(folder / "short.npy", block, 2_000_000)
    events, loaded = wb.read_events(short, lazy=False), wb.load(model)
    rate = 2e6 / best_time(lambda: wb.locate(loaded, events), 2)
    long = write_repeated(folder / "long.npy", block, 20_000_000)
    (_, small), (seconds, large) = (run("locate", model, source, "-o", found) for source in (short, long))
    yield memory_row("`workbench locate`, 20 M events of 64 float32, npy to netCDF", small, large, "2 M")
    yield Row(
        "The same, start-up included",
        f"{20 / seconds:.2f} M events/s, {20e6 / seconds / rate:.2f} of the in-memory rate",
        f"{rate / 1e6:.2f} M events/s in memory",
        "at least 0.5",
    )


def list_mode_rows(folder: Path) -> Iterator[Row]:
    events = wb.simulate.module_events(wb.simulate.Module(rows=20, cols=20), 2_000_000)
    block = np.rec.fromarrays(
        [events[name].values.astype(np.float32) for name in ("flood_x", "flood_y", "amplitude")],
        names="flood_x,flood_y,amplitude",
    )
    crystals, mapped, located = folder / "crystals.nc", [], []
    for count in (10_000_000, 100_000_000):
        source = write_repeated(folder / "list.npy", block, count)
        mapped.append(run("crystals", source, "--rows", 20, "--cols", 20, "-o", crystals))
        located.append(run("locate", crystals, source, "-o", folder / "found.nc"))
    for what, (small, large) in {
        "Flood, map and spectra of": mapped,
        "Crystal and energy of": located,
    }.items():
        yield memory_row(f"{what} 100 M list-mode events, in {large[0]:.1f} s", small[1], large[1], "10 M")


def write_floods(folder: Path, count: int, designs: int = 20) -> Path:
    """Floods of 20 x 20 modules. Simulation is slow, so each design serves several, with new noise."""
    folder.mkdir()
    modules = [wb.simulate.Module(rows=20, cols=20, layout=n, sensors=12) for n in range(designs)]
    floods = [wb.simulate.module_flood(module)["counts"].values for module in modules]
    random = np.random.default_rng(0)
    for n in range(count):
        np.save(folder / f"module-{n:03}.npy", random.binomial(floods[n % designs], 0.8).astype(np.int32))
    return folder


def scanner_rows(folder: Path) -> Iterator[Row]:
    floods, stack, report = write_floods(folder / "ring", 200), folder / "ring.nc", folder / "ring.html"
    mapping = ("crystals", floods, "--rows", 20, "--cols", 20, "-o", stack)
    first, again, reporting = run(*mapping)[0], run(*mapping)[0], run("report", stack, "-o", report)[0]
    what = "200 modules of 20 x 20, `workbench crystals` and `workbench report`"
    yield Row(what, f"{first + reporting:.1f} s ({first:.1f} + {reporting:.1f})", "", "under 30 s")
    yield Row("Their report", f"{report.stat().st_size / 1e6:.1f} MB", "", "under 15 MB")
    yield Row("`workbench crystals` again, with nothing changed", f"{again:.1f} s", f"{first:.1f} s")


def cluster_rows(folder: Path) -> Iterator[Row]:
    from distributed import Client, LocalCluster

    floods, found = sorted((folder / "ring").iterdir()), folder / "found.nc"
    events, model = wb.read_events(folder / "long.npy", lazy=True), wb.load(folder / "model.nc")

    def mapping(share: float) -> Callable[[], xr.Dataset]:
        stack = wb.scanner.map_modules(floods[: int(200 * share)], 20, 20)
        return lambda: stack

    def locating(share: float) -> Callable[[], xr.Dataset]:
        wb.save(wb.locate(model, events.head(event=int(1e7 * share))), found)
        return lambda: wb.load(found)

    def timed(job: Callable[[float], Callable[[], xr.Dataset]]) -> tuple[float, xr.Dataset]:
        job(0.04)  # each worker loads the kernels
        start = time.perf_counter()
        result = job(1)
        return time.perf_counter() - start, result()

    jobs = {"mapping 200 modules": mapping, "locating 10 M events into a file": locating}
    seconds, results = {}, {}
    local = LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address="127.0.0.1:0")
    with local, Client(local) as client:
        for workers in (1, 2):
            local.scale(workers)
            client.wait_for_workers(workers)
            for name, job in jobs.items():
                seconds[name, workers], results[name] = timed(job)
    for name, job in jobs.items():
        (on_threads, threaded), one, two = timed(job), seconds[name, 1], seconds[name, 2]
        equal = "equal" if threaded.equals(results[name]) else "UNEQUAL"
        yield Row(
            f"Two workers against one, {name}",
            f"{one / two:.2f} times, {two:.1f} s; {equal} results",
            f"{one:.1f} s on one worker, {on_threads:.1f} s on threads",
            "1.7 times; equal to threads",
        )


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as name:
        for part in (camera_rows, list_mode_rows, scanner_rows, cluster_rows):
            yield from part(Path(name))


if __name__ == "__main__":
    print_table(rows())
