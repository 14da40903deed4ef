"""The time and size of reports, and the time that a plot takes to follow a click."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import holoviews as hv
from timing import Row, best_time, print_table

import workbench as wb
from workbench import events, monolithic, plots, simulate

TARGET = "under 5 s and 8 MB"


def report_rows(what: str, results: list, folder: Path) -> Iterator[Row]:
    """A report from Datasets in a running session, and from saved files by the command."""
    path, files = folder / "report.html", [folder / f"{n}.nc" for n in range(len(results))]
    seconds = best_time(partial(wb.write_report, results, path), 2)
    size = f"{path.stat().st_size / 1e6:.1f} MB, {path.read_text().count('<figcaption>')} plots"
    yield Row(f"Report: {what}", f"{seconds:.1f} s, {size}", target=TARGET)
    for result, file in zip(results, files, strict=True):
        wb.save(result, file)
    command = [Path(sys.executable).with_name("workbench"), "report", *files, "-o", path]
    seconds = best_time(partial(subprocess.run, command, check=True, capture_output=True), 1)
    yield Row("The same by `workbench report`, with start-up", f"{seconds:.1f} s", target="under 5 s")


def update_time(*draws: Callable[[int], hv.Overlay]) -> str:
    """The median time in which drawn plots take new data. The browser's painting is not in it."""
    step = hv.streams.Stream.define("Step", n=0)()
    drawn = [hv.renderer("bokeh").get_plot(hv.DynamicMap(draw, streams=[step])) for draw in draws]
    times = []
    for n in range(1, 12):
        start = time.perf_counter()
        step.event(n=n)
        times.append(time.perf_counter() - start)
    for plot in drawn:
        plot.cleanup()
    return f"{1e3 * sorted(times)[len(times) // 2]:.0f} ms"


def rows() -> Iterator[Row]:
    camera = simulate.Camera()
    scan = simulate.scan(camera, beams=(48, 48), events=500)
    model = wb.calibrate(scan)
    located = [wb.locate(model, run) for run in (scan, simulate.slanted(camera, 20_000))]
    module = simulate.module_events(simulate.Module(rows=20, cols=20))
    crystals = wb.map_crystals(module)
    with tempfile.TemporaryDirectory() as name:
        what = "48 x 48 model, 1.2 M located events, a slanted beam"
        yield from report_rows(what, [model, *located], Path(name))
        what = f"20 x 20 crystal map, {module.sizes['event'] / 1e6:.1f} M located events"
        yield from report_rows(what, [crystals, wb.locate(crystals, module)], Path(name))

    spectra = events.beam_spectra(scan)
    beam = events.energy_window(events.select_beam(scan, 0, 0))
    points, depth = monolithic.manifold(beam, "pca"), monolithic.depth_embedding(beam, embedding="pca").depth
    click = update_time(
        lambda n: plots.scan_map(spectra, "photopeak", 100 * n),
        lambda n: plots.beam_spectrum(spectra, 100 * n),
        lambda n: plots.manifold_3d(points, depth, 10 * n),
        lambda n: plots.light_pattern(model, n, n),
    )
    yield Row(
        "Updating a 48 x 48 scan map, a spectrum, a manifold and a light pattern",
        click,
        target="under 200 ms",
    )
    redraw = update_time(lambda n: plots.crystal_map(crystals, selected=(n, n)))
    yield Row("Updating a 20 x 20 crystal map with its borders", redraw, target="under 200 ms")


if __name__ == "__main__":
    print_table(rows())
