"""Reports of every kind of result, their refusals, and the file in a real browser."""

import hashlib
import html
import re

import numpy as np
import pytest
import xarray as xr

import workbench as wb
from workbench import analysis, events, monolithic, pixellated, simulate
from workbench.core.provenance import stamp
from workbench.report import document, render_report

MARKUP = '</script><img src="x" onerror="document.title=1"> $$x$$ {label} **b** é'


def words(text):
    """What a reader sees."""
    return " ".join(html.unescape(re.sub(r"<(script|style).*?</\1>|<[^>]*>", " ", text, flags=re.S)).split())


def plot_count(text):
    return text.count("<figcaption>")


def one_beam(camera):
    return events.energy_window(events.select_beam(camera["scan"], 0, 0))


def by_hand(result, *names):
    return xr.Dataset({name: (result[name].dims, result[name].values) for name in names})


#: A result, words that its report must hold, and its least number of plots.
KINDS = {
    "model": (lambda c, m: c["model"], "Bound in depth", 8),
    "2-D model": (lambda c, m: wb.calibrate(c["scan"], method="2d"), "It gives no depth", 4),
    "bare model": (lambda c, m: by_hand(c["model"], "response", "x", "y", "z"), "outside the workbench", 2),
    "scan": (lambda c, m: c["scan"], "In the energy window", 4),
    "located scan": (lambda c, m: wb.locate(c["model"], c["scan"]), "of their beam", 6),
    "located flood": (lambda c, m: c["flood"], "of their true position", 6),
    "slanted beam": (lambda c, m: c["slanted"], "Beam FWHM, middle", 7),
    "bare slanted beam": (lambda c, m: by_hand(c["slanted"], "x", "y", "z"), "Beam FWHM, middle", 6),
    "bare flood": (lambda c, m: by_hand(c["flood"], "x", "y", "z"), "Events placed", 2),
    "no events": (lambda c, m: c["flood"].isel(event=slice(0)), "Failed", 0),
    "few events": (lambda c, m: c["slanted"].isel(event=slice(20)), "could not be measured", 1),
    "efficiency": (lambda c, m: analysis.efficiency_curve(c["flood"]), "Keeping 50 %", 1),
    "drift": (lambda c, m: analysis.compare_calibrations(c["model"], c["model"]), "steady", 4),
    "model error": (
        lambda c, m: analysis.model_error(c["model"], simulate.true_model(simulate.Camera())),
        "Model error",
        2,
    ),
    "methods": (
        lambda c, m: analysis.compare_methods(c["scan"], methods=["centroid", "2d"]),
        '"2d" has the least',
        3,
    ),
    "experiment": (lambda c, m: analysis.paper_experiment("fig9"), "The paper's fig9", 1),
    "embedding": (
        lambda c, m: monolithic.depth_embedding(one_beam(c), embedding="pca"),
        "ranked by depth",
        3,
    ),
    "module events": (lambda c, m: m["events"], "raw events", 2),
    "flood": (lambda c, m: pixellated.flood_from_events(m["events"]), "no crystal map yet", 1),
    "map": (lambda c, m: m["crystals"], "6 x 9", 8),
    "failed map": (lambda c, m: wb.map_crystals(m["events"], rows=10, cols=4), "must not be used", 1),
    "edited map": (
        lambda c, m: pixellated.edit_crystals(m["crystals"], {(2, 3): None}),
        "Manual edits i 2, j 3",
        8,
    ),
    "crystal events": (lambda c, m: wb.locate(m["crystals"], m["events"]), "placed in a crystal", 2),
    "crystal drift": (
        lambda c, m: pixellated.crystal_drift(m["crystals"], m["crystals"]),
        "No peak has moved",
        3,
    ),
    "unknown": (lambda c, m: xr.Dataset({"rate": ("run", [1.0, 2]), "name": "a"}), "rate rate run: 2", 1),
}


@pytest.mark.parametrize("kind", KINDS)
def test_any_saved_result_alone_makes_a_report(kind, camera, module, tmp_path):
    make, expected, least = KINDS[kind]
    result = make(camera, module)
    if not kind.startswith("bare"):
        wb.save(result, result := tmp_path / "result.nc")
    text = render_report(result)
    assert expected in words(text)
    assert plot_count(text) >= least


def test_verdict_comes_first_with_every_warning_and_the_checksums(camera, tmp_path):
    warnings = [f"Warning number {n}." for n in range(20)]
    inputs = [{"name": f"beam{n}.mat", "sha256": f"{n:064x}"} for n in range(30)]
    bound = stamp(
        analysis.cramer_rao_bound(camera["model"]), "cramer_rao_bound", warnings=warnings, inputs=inputs
    )
    wb.save(bound, saved := tmp_path / "bound.nc")
    text = wb.write_report(saved, tmp_path / "report.html").read_text()
    top = words(text[: text.index("<figure")])
    assert "Needs review" in top and all(warning in top for warning in warnings)
    assert all(record["sha256"] in text for record in inputs)
    assert hashlib.sha256(saved.read_bytes()).hexdigest() in text
    assert "imulated" not in words(text) and str(tmp_path) not in text
    assert "Partly simulated data" in words(render_report([bound, events.channel_health(camera["scan"])]))


def test_analysis_that_is_given_is_not_repeated(camera):
    result = wb.slanted_beam_resolution(analysis.in_photopeak(camera["slanted"]), bootstrap=0)
    assert words(render_report([camera["slanted"], result])).count("Beam FWHM, middle") == 1
    other = camera["slanted"].isel(event=slice(None, None, 2))
    assert words(render_report([camera["slanted"], other, result])).count("Beam FWHM, middle") == 3


def test_many_results_stay_small_and_the_doubtful_keep_their_plots():
    rng = np.random.default_rng(0)
    floods = [xr.Dataset({"counts": (("pixel_y", "pixel_x"), rng.random((512, 512)))}) for _ in range(12)]
    floods[-1] = stamp(floods[-1], "flood", warnings=["Too few counts."])
    text = render_report(floods)
    assert len(text.encode()) < 8e6
    assert plot_count(text) + text.count("Its plots are left out") == 12
    assert plot_count(text[text.index('id="result-12"') :]) == 1


def test_long_run_is_thinned_and_says_so(camera, monkeypatch, tmp_path):
    monkeypatch.setattr(document, "MOST_EVENTS", 2000)
    wb.save(camera["flood"], tmp_path / "found.nc")
    for source in (camera["flood"].chunk(event=1000), tmp_path / "found.nc"):
        assert "of 1,667 events" in (shown := words(render_report(source)))
        assert "One in 3 of 5,000 events" in shown


@pytest.mark.parametrize(
    ("results", "path", "message"),
    [
        ([], "r.html", "1 to 200 results; got 0"),
        ([xr.Dataset()] * 201, "r.html", "got 201"),
        ([xr.Dataset(), 3], "r.html", "got int"),
        (xr.DataArray([1]), "r.html", "got DataArray"),
        ("absent.nc", "r.html", "no file"),
        ("r.html", "r.html", "not a whole netCDF"),
        (xr.Dataset(), "model.nc", "must end in .html"),
        (xr.Dataset(), xr.Dataset(), "in a list"),
        (xr.Dataset(), "model.nc/r.html", "Cannot write"),
    ],
)
def test_mistake_is_named_and_changes_no_file(results, path, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("r.html", "model.nc"):
        (tmp_path / name).write_text("earlier")
    with pytest.raises(wb.WorkbenchError, match=message):
        wb.write_report(results, path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {
        "r.html": "earlier",
        "model.nc": "earlier",
    }


def test_command(module, run_command, tmp_path):
    wb.save(module["crystals"], tmp_path / "map.nc")
    assert run_command("report", "map.nc", "-o", "out/map.html", "--title", "Block 7").returncode == 0
    assert "<h1>Block 7</h1>" in (tmp_path / "out/map.html").read_text()
    failed = run_command("report", "absent.nc", "-o", "no.html")
    assert (failed.returncode, failed.stderr) == (1, "Error: There is no file absent.nc.\n")


def open_report(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri(), timeout=120_000)
    page.wait_for_function("() => window.Bokeh?.documents[0]?.is_idle", timeout=120_000)
    assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [path.as_uri()]


def assert_nothing_overlaps(page, width):
    boxes = [each.bounding_box() for each in page.locator(".bk-Figure, figcaption, .table").all()]
    left, top, across, down = np.array([[box[n] for n in ("x", "y", "width", "height")] for box in boxes]).T
    right, bottom = left + across - 1, top + down - 1
    apart = (right[:, None] <= left) | (bottom[:, None] <= top)
    assert (apart | apart.T | np.eye(len(boxes), dtype=bool)).all()
    assert left.min() >= 0 and right.max() <= width


def test_report_works_from_disk_in_a_browser(page, camera, module, tmp_path):
    path = wb.write_report([camera["model"], camera["slanted"], module["crystals"]], tmp_path / "report.html")
    assert path.stat().st_size < 8e6
    open_report(page, path)
    assert page.locator(".bk-Figure").count() == plot_count(path.read_text()) > 20
    assert page.locator(".banner").bounding_box()["y"] < 200

    first = page.locator(".bk-Figure").first
    first.scroll_into_view_if_needed()
    first.hover(position={"x": 150, "y": 150})
    page.locator(".bk-tooltip-content", has_text="channel").wait_for()

    for width, height in ((1366, 768), (1920, 1080)):
        page.set_viewport_size({"width": width, "height": height})
        assert_nothing_overlaps(page, width)
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within the margins
    assert_nothing_overlaps(page, 703)


def test_markup_shows_as_text(page, tmp_path):
    labels = {"long_name": MARKUP, "units": MARKUP}
    result = xr.Dataset(
        {MARKUP: (("a", "b"), np.eye(3), labels)}, attrs={"detector_name": MARKUP, "label": MARKUP}
    )
    result = stamp(
        result,
        "dataset",
        parameters={MARKUP: MARKUP},
        inputs=[{"name": MARKUP}],
        warnings=[MARKUP],
        edits=[MARKUP],
    )
    open_report(page, wb.write_report(result, tmp_path / "report.html", MARKUP))
    page.locator(".bk-Figure").hover(position={"x": 150, "y": 150})
    page.locator(".bk-tooltip-content", has_text="<img src=").wait_for()
    assert page.title() == page.locator("h1").inner_text() == MARKUP
    assert page.locator(".warnings li").inner_text() == MARKUP
    assert page.locator("img").count() == 0
