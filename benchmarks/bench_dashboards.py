"""How soon the dashboards answer, from the input event in Chromium to the frame that shows the answer."""

import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from playwright.sync_api import Page, sync_playwright
from timing import Row, best_time, print_table

import workbench as wb
from workbench import simulate

BEAMS, EVENTS, REPEATS = 48, 1000, 7
#: `stopwatch(done)` resolves to the ms from the latest input, or from navigation, until `done()` is painted.
_HELPERS = """
    let since = 0
    for (const kind of ["pointerup", "keydown"])
        addEventListener(kind, event => since = event.timeStamp, true)
    window.figures = () => window.Bokeh ? [...Bokeh.index.query(view => view.model.type == "Figure")] : []
    window.figure = title => figures().find(view => view.model.title.text.startsWith(title))
    window.shown = () => figures().flatMap(({model}) =>
        [model.title.text, ...model.renderers.map(r => r.data_source?.data.text)])
    const frame = () => new Promise(requestAnimationFrame)
    window.stopwatch = async done => {
        for (const start = performance.now(); !done(); await frame())
            if (performance.now() - start > 20000) throw new Error("The page did not answer")
        await frame()
        await new Promise(resolve => setTimeout(resolve))
        return performance.now() - since
    }
"""


def _pixel(tab: Page, title: str, x: float, y: float) -> list[float]:
    script = """([title, x, y]) => {
        const {el, frame} = figure(title), {left, top} = el.getBoundingClientRect()
        return [left + frame.x_scale.compute(x), top + frame.y_scale.compute(y)]
    }"""
    return tab.evaluate(script, [title, float(x), float(y)])


def _answers(tab: Page, act: Callable[[int], object], watched: str) -> str:
    """The median and the worst time for the JavaScript expression `watched` to change after `act`."""
    times = []
    for n in range(REPEATS):
        tab.wait_for_timeout(400)
        tab.evaluate(
            f"(was => {{ window.lap = stopwatch(() => `${{{watched}}}` != was) }})(`${{{watched}}}`)"
        )
        act(n)
        times.append(tab.evaluate("lap"))
    return f"{median(times):.0f} ms (worst {max(times):.0f})"


def _step(tab: Page, name: str, title: str) -> None:
    tab.get_by_role("button", name=name, exact=True).click()
    tab.wait_for_function("title => figure(title)?.has_finished()", arg=title)


def _first_paint(tab: Page, url: str) -> Iterator[Row]:
    for name in ("home", "camera", "crystals", "doi", "scanner"):
        times = []
        for _ in range(2):
            tab.goto(url + name, wait_until="commit")
            tab.locator(".tile, .empty").first.wait_for()
            times.append(tab.evaluate("stopwatch(() => true)"))
        yield Row(f"First paint of {name}, warm server", f"{times[-1] / 1000:.1f} s", target="< 3 s")


def _camera(tab: Page, url: str, folder: Path) -> Iterator[Row]:
    scan = simulate.scan(simulate.Camera(digitised=True), (BEAMS, BEAMS), EVENTS)
    wb.save(scan, folder / "scan.nc")
    afresh = (
        f"{best_time(lambda: wb.events.beam_spectra(scan, (0.8, 1.2)), 1) * 1000:.0f} ms for `beam_spectra`"
    )
    size, sliders = f"{BEAMS} x {BEAMS} beams of {EVENTS:,} events", tab.get_by_role("slider")
    tab.goto(url + "camera?source=scan.nc")
    tab.wait_for_function("figure('Channel health')")
    _step(tab, "2 Filter", "Cut flow")
    moved = _answers(tab, lambda _: sliders.first.press("ArrowRight"), "shown()")
    yield Row(f"Energy window moved, to its cut flow; {size}", moved, afresh, "< 200 ms")
    _step(tab, "3 Embed", "Manifold")
    places = [_pixel(tab, "Photopeak", 5 * n - 20, 12 - 4 * n) for n in range(REPEATS)]
    pattern = "figure('Light pattern').model.renderers[0].data_source.data.value"
    clicked = _answers(tab, lambda n: tab.mouse.click(*places[n]), pattern)
    yield Row("Beam clicked, to its spectrum, manifold and light pattern", clicked, target="< 200 ms")
    deeper = _answers(tab, lambda n: sliders.first.press("End" if n % 2 else "Home"), pattern)
    yield Row("Depth slider moved, to the light pattern", deeper, target="< 200 ms")


def _crystals(tab: Page, url: str, folder: Path) -> Iterator[Row]:
    crystals = wb.map_crystals(simulate.module_events(simulate.Module(rows=20, cols=20)))
    wb.save(crystals, folder / "map.nc")
    tab.goto(url + "crystals?saved=map.nc")
    tab.wait_for_function("figure('Drag')?.has_finished()")
    peaks = [crystals.isel(i=3 + 2 * n, j=4 + 5 * (n % 3)) for n in range(REPEATS)]
    places = [_pixel(tab, "Drag", one["peak_x"], one["peak_y"]) for one in peaks]

    def drag(n: int) -> None:
        tab.mouse.move(*places[n])
        tab.mouse.down()
        tab.mouse.move(places[n][0] + 6, places[n][1] + 4, steps=3)
        tab.wait_for_timeout(100)
        tab.mouse.up()

    clicked = _answers(tab, lambda n: tab.mouse.click(*places[n]), "shown()")
    yield Row("Crystal clicked, to its spectrum; 20 x 20", clicked, target="< 200 ms")
    borders = "figure('Drag').model.renderers[1].data_source.data.x.reduce((sum, x) => sum + (x || 0), 0)"
    yield Row("Peak dragged, to the refitted borders", _answers(tab, drag, borders), target="< 300 ms")


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        command = [
            Path(sys.executable).with_name("workbench"),
            "serve",
            folder,
            "--port",
            "0",
            "--no-browser",
        ]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                url = re.findall(r"http\S+", server.stdout.readline())[0]
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
                tab = browser.new_page(viewport={"width": 1366, "height": 768})
                tab.set_default_timeout(120_000)
                tab.add_init_script(_HELPERS)
                yield from _first_paint(tab, url)
                yield from _camera(tab, url, Path(folder))
                yield from _crystals(tab, url, Path(folder))
            finally:
                server.terminate()


if __name__ == "__main__":
    print_table(rows())
