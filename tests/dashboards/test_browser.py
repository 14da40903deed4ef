"""Each page's whole job in Chromium, against one real server."""

import json
import os
import re
import shutil
import urllib.request

import nbformat
import numpy as np
import pytest
import xarray as xr
from playwright.sync_api import expect

import workbench as wb
from workbench.core.files import starter_folder

PATIENCE = 120_000  # ms; the first run compiles the kernels
MARKUP = "<img src=x onerror=alert(1)>"
FIGURES = "[...Bokeh.index.query(view => view.model.type == 'Figure')]"

#: What is wrong with the plots: one that is off the stage, overlaps another, or is squashed or cut short.
FLAWS = f"""() => {{
    const views = {FIGURES}, flaws = []
    const boxes = views.map(view => view.el.getBoundingClientRect())
    views.forEach((view, n) => {{
        const box = boxes[n], {{title, match_aspect, x_range: x, y_range: y}} = view.model
        const flaw = (found, words) => found && flaws.push(`${{title.text}} ${{words}}`)
        const {{left, width, height}} = view.frame.bbox
        const over = o => o.left + 1 < box.right && box.left + 1 < o.right
            && o.top + 1 < box.bottom && box.top + 1 < o.bottom
        const scales = Math.abs((x.end - x.start) / width / (y.end - y.start) * height)
        const pen = document.createElement("canvas").getContext("2d")
        pen.font = `bold ${{title.text_font_size}} ${{title.text_font}}`
        flaw(box.right > innerWidth + 1 || box.bottom > innerHeight - 30, "is off the stage")
        flaw(boxes.slice(0, n).some(over), "overlaps")
        flaw(match_aspect && Math.abs(scales - 1) > 0.02, "is squashed")
        flaw(left + pen.measureText(title.text).width > box.width, "is cut short")
    }})
    return flaws
}}"""


@pytest.fixture(scope="module")
def folder(originals, tmp_path_factory):
    return shutil.copytree(originals, tmp_path_factory.mktemp("served") / "data")


@pytest.fixture(scope="module")
def url(start_server, folder):
    return start_server("workbench", "serve", folder, "--no-browser")


class User:
    """A person at a browser tab."""

    def __init__(self, tab):
        self.tab = tab
        tab.set_default_timeout(PATIENCE)

    def press(self, name):
        self.tab.get_by_role("button", name=name, exact=True).click()

    def reads(self, text):
        message = self.tab.locator(".message")
        message.filter(has_text=re.compile(text)).or_(message.filter(has_text="Unexpected")).wait_for()
        assert re.search(text, message.inner_text())

    def sees(self, title):
        """Wait for the plot whose title starts so."""
        self.tab.wait_for_function(
            f"title => {FIGURES}.some(v => v.model.title.text.startsWith(title) && v.has_finished())",
            arg=title,
        )

    def pixel(self, title, x, y):
        self.sees(title)
        return self.tab.evaluate(
            f"""([title, x, y]) => {{
                const view = {FIGURES}.find(v => v.model.title.text.startsWith(title))
                const box = view.el.getBoundingClientRect()
                return [box.left + view.frame.x_scale.compute(x), box.top + view.frame.y_scale.compute(y)]
            }}""",
            [title, float(x), float(y)],
        )

    def clicks(self, title, x, y):
        self.tab.mouse.click(*self.pixel(title, x, y))

    def drags(self, title, start, end):
        start, end = self.pixel(title, *start), self.pixel(title, *end)
        self.tab.mouse.move(*start)
        self.tab.mouse.down()
        self.tab.wait_for_timeout(400)  # a hand hesitates
        self.tab.mouse.move(*end, steps=4)
        self.tab.mouse.up()

    def downloads(self, button):
        with self.tab.expect_download() as download:
            self.press(button)
        return download.value

    def finds_it_tidy(self, title):
        self.sees(title)
        assert self.tab.evaluate(FLAWS) == []

    def script(self):
        self.press("Python")
        return self.tab.locator("pre.code").text_content()


@pytest.fixture
def user(page):
    return User(page)


def peak(crystals, i, j):
    return np.array([crystals[name].sel(i=i, j=j).item() for name in ("peak_x", "peak_y")])


def test_a_camera_from_the_landing_page_to_its_report(user, url, folder, repeat):
    user.tab.goto(url)
    row = user.tab.get_by_role("row").filter(has_text=MARKUP)
    expect(row).to_contain_text("![a](http://localhost:1/a.png) $$x$$", timeout=PATIENCE)
    assert user.tab.locator("main img").count() == 0
    row.get_by_role("link", name="Monolithic camera").click()
    user.finds_it_tidy("Channel health")

    user.press("2 Filter")
    user.finds_it_tidy("Cut flow")
    flow = f"{FIGURES}.find(v => v.model.title.text == 'Cut flow').model"
    cuts = f"{flow}.renderers.flatMap(r => r.data_source.data.text ?? []).at(-1)"
    before = user.tab.evaluate(cuts)
    handle = user.tab.locator(".noUi-handle-lower").bounding_box()
    user.tab.mouse.move(handle["x"] + 5, handle["y"] + 5)
    user.tab.mouse.down()
    user.tab.mouse.move(handle["x"] + 35, handle["y"] + 5, steps=2)
    user.tab.mouse.up()
    user.tab.wait_for_function(f"before => {cuts} != before", arg=before)
    expect(user.tab.get_by_role("checkbox")).not_to_be_checked()

    user.press("3 Embed")
    user.sees("Manifold")
    frames = f"{FIGURES}.map(({{model: m}}) => [m.sizing_mode, m.min_border_top, m.match_aspect])"
    before = user.tab.evaluate(frames)
    for place in [user.pixel("Photopeak", -6, 6), user.pixel("Photopeak", 6, -10)]:  # in quick succession
        user.tab.mouse.click(*place)
    user.finds_it_tidy("Spectrum of the beam at (6.0, -10.0) mm")
    assert user.tab.evaluate(frames) == before
    assert [equal_scales for *_, equal_scales in before].count(True) == 3
    user.tab.get_by_role("slider").first.press("End")
    user.sees("Light pattern at depth 9")

    user.press("4 Refine")
    user.press("Calibrate")
    user.finds_it_tidy("Joint EM")
    user.press("5 Validate")
    user.press("Validate")
    user.finds_it_tidy("Bias")
    user.press("Save")
    user.reads("Saved scan-model.nc")
    report = user.downloads("Download report")
    assert report.suggested_filename == "scan-report.html"
    assert "Mean bias" in report.path().read_text("utf-8")

    saved = wb.load(folder / "scan-model.nc")
    assert 0.6 < wb.provenance_of(saved)["parameters"]["window"][0] < 1
    xr.testing.assert_allclose(
        repeat(user.script(), folder)["model"]["response"], saved["response"], rtol=1e-3, atol=1e-5
    )


def test_a_peak_is_dragged_undone_and_saved(user, url, folder, repeat):
    crystals, flood = wb.map_crystals(wb.read_events("block", catalog=folder)), "Drag a peak"
    user.tab.goto(url + "crystals?source=block")
    user.finds_it_tidy(flood)
    user.press("Grid ordering")
    user.sees("Lattice after grid ordering")
    user.press("Borders")
    user.clicks(flood, *peak(crystals, 5, 1))
    user.sees("Crystal (5, 1)")

    user.tab.mouse.wheel(0, -100)
    span = f"{FIGURES}.find(v => v.model.title.text.startsWith('Drag')).model.x_range"
    user.tab.wait_for_function(f"(({{start, reset_start}}) => start > reset_start)({span})")
    user.tab.wait_for_timeout(300)
    zoomed = user.tab.evaluate(f"{span}.start")
    step = (peak(crystals, 3, 2) - peak(crystals, 2, 2)) / 4
    user.drags(flood, peak(crystals, 4, 4), peak(crystals, 4, 4) + step)
    user.reads(r"Moved crystal \(4, 4\)")
    user.press("Undo")
    user.reads("Undone")
    user.drags(flood, peak(crystals, 2, 3), peak(crystals, 2, 3) + step)
    user.reads(r"Moved crystal \(2, 3\)")
    assert user.tab.evaluate(f"{span}.start") == zoomed
    user.press("Save")
    user.reads("Saved block-crystals.nc")

    saved = wb.load(folder / "block-crystals.nc")
    assert [(edit["i"], edit["j"]) for edit in wb.provenance_of(saved)["edits"]] == [(2, 3)]
    assert np.hypot(*(peak(saved, 2, 3) - peak(crystals, 2, 3) - step)) < 0.2 * np.hypot(*step)
    assert (saved["spectrum"] != crystals["spectrum"]).any()
    user.press("Gain and resolution")
    user.clicks("Energy resolution", 7, 0)
    user.finds_it_tidy("Crystal (7, 0)")
    user.tab.set_viewport_size({"width": 1920, "height": 1080})
    user.tab.wait_for_function(f"{FIGURES}.some(view => view.el.getBoundingClientRect().right > 1800)")
    user.finds_it_tidy("Crystal (7, 0)")

    user.tab.get_by_label("File name").fill("table.csv")
    assert len(user.downloads("Download").path().read_text().splitlines()) > 48
    xr.testing.assert_equal(repeat(user.script(), folder)["crystals"], saved)


def test_depth_resolution_is_measured_and_reported(user, url, folder):
    user.tab.goto(url + "doi?source=slanted")
    user.finds_it_tidy("Middle slab")
    user.press("Save")
    user.reads("Saved slanted-joint-resolution.nc")
    width = wb.load(folder / "slanted-joint-resolution.nc")["fwhm"].sel(slab="middle").item()
    assert 0.5 < width < 5
    user.press("Open saved")
    user.reads("Opening .* took")
    user.press("Methods side by side")
    user.finds_it_tidy("Depth resolution")
    expect(user.tab.get_by_role("cell", name=f"{width:.2f} ±")).to_have_count(2)
    assert f"{width:.2f} mm" in user.downloads("Download report").path().read_text("utf-8")


def test_a_scanner_s_module_is_corrected(user, url, folder):
    shutil.copy(folder / "ring" / "m3.npy", folder / "ring" / f"z{MARKUP}.npy")
    user.tab.goto(url + "scanner?source=ring")
    user.finds_it_tidy("Verdict")
    rows = user.tab.locator(".slick-row")
    expect(rows.nth(0)).to_contain_text("m3failed")
    expect(rows.nth(1)).to_contain_text(MARKUP)
    user.clicks("Verdict", 1, 0)
    crystals = wb.map_crystals(folder / "ring" / "m1.npy", rows=6, cols=6)
    user.drags("Drag a peak", peak(crystals, 2, 2), peak(crystals, 2, 2) + 3)
    user.reads(r"Moved crystal \(2, 2\)")
    user.press("Overview")
    user.reads("corrections in took")
    user.press("Save")
    user.reads("Saved ring-modules.nc")
    edits = wb.provenance_of(wb.load(folder / "ring-modules.nc"))["edits"]
    assert [(edit["module"], edit["i"], edit["j"]) for edit in edits] == [("m1", 2, 2)]
    assert "m3" in user.downloads("Download report").path().read_text("utf-8")
    rows.nth(1).click()
    expect(user.tab.get_by_role("heading", name=f"z{MARKUP} failed")).to_be_visible(timeout=PATIENCE)


def test_errors_and_cancelling_leave_the_page_and_other_sessions_alive(user, url):
    user.tab.goto(url + f"camera?source=../{MARKUP}")
    user.reads(f"{re.escape(MARKUP)} is outside the data folder")
    user.tab.get_by_label("Scan", exact=True).select_option("scan")
    user.press("Open")
    user.reads("Opening scan took")
    user.press("4 Refine")
    user.tab.get_by_label("Method").select_option(label="The paper's: LLE, then EM")
    user.press("Calibrate")
    user.press("Cancel")
    user.reads("Calibrating was cancelled")
    assert user.script().endswith("wb.read_events('scan')\n")

    other = User(user.tab.context.new_page())
    other.tab.goto(url + "camera")
    other.reads("Ready")
    expect(other.tab.get_by_role("heading", name="Open a scan")).to_be_visible()


def test_a_group_s_server_asks_for_a_login(user, start_server, folder):
    (users := folder.parent / "users.json").write_text(json.dumps({"physicist": "long secret"}))
    url = start_server("workbench", "serve", folder, "--no-browser", "--users", users)
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url + "camera") as answer:
        assert "/login" in answer.url
    user.tab.goto(url)
    user.tab.locator("[name=username]").fill("physicist")
    user.tab.locator("[name=password]").fill("long secret")
    user.tab.locator("[name=password]").press("Enter")
    expect(user.tab.get_by_role("heading", name="Catalog")).to_be_visible(timeout=PATIENCE)
    user.tab.get_by_role("link", name="Log out physicist").click()
    user.tab.locator("[name=password]").wait_for()


def test_the_apps_open_with_panel_serve(user, start_server, folder):
    apps = sorted((starter_folder() / "apps").glob("*.py"))
    url = start_server(
        "panel", "serve", *apps, "--address", "127.0.0.1", "--allow-websocket-origin", "*", cwd=folder
    )
    user.tab.goto(url + "home")
    user.tab.get_by_role("row").filter(has_text="block").first.get_by_role("link").click()
    user.sees("Drag a peak")


def test_a_page_works_inside_jupyterlab(user, start_server, data):
    cells = ["import workbench as wb\nwb.plots.extension()", "wb.dashboards.CrystalsPage(source='block')"]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    book = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)), metadata=kernel)
    nbformat.write(book, data / "page.ipynb")
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR")
    env = os.environ | dict.fromkeys(private, str(data.with_name("jupyter"))) | {"JUPYTER_TOKEN": "test"}
    options = "--allow-root", "--no-browser", "--ip=127.0.0.1", "--LabApp.news_url=None"
    start_server("jupyter-lab", *options, cwd=data, env=env)
    for _ in range(600):  # the server prints its address before it writes these files, this one last
        if any(data.with_name("jupyter").glob("jpserver-*-open.html")):
            break
        user.tab.wait_for_timeout(100)
    url = json.loads(next(data.with_name("jupyter").glob("jpserver-*.json")).read_text())["url"]
    user.tab.set_viewport_size({"width": 1700, "height": 1200})
    user.tab.goto(url + "lab/tree/page.ipynb?token=test")
    user.tab.get_by_text("| Idle").wait_for()
    user.tab.get_by_role("menuitem", name="Run", exact=True).click()
    user.tab.get_by_text("Run All Cells", exact=True).click()
    crystals = wb.map_crystals(wb.read_events("block", catalog=data))
    user.reads("Mapping block took")
    user.drags("Drag a peak", peak(crystals, 2, 3), 0.75 * peak(crystals, 2, 3) + 0.25 * peak(crystals, 3, 3))
    user.reads(r"Moved crystal \(2, 3\)")
