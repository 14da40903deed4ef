"""Every plot keeps the house rules, and puts planted values where they belong."""

import holoviews as hv
import numpy as np
import pytest
import xarray as xr
from bokeh import models
from bokeh.document import Document
from hypothesis import given
from hypothesis import strategies as st

import workbench as wb
from workbench import analysis, events, monolithic, plots, simulate
from workbench.core.labels import variable
from workbench.plots import layers
from workbench.plots.located import binned


@pytest.fixture(scope="module")
def made():
    """One result of each kind, on a camera and a module that are not square."""
    camera = simulate.Camera(width_x=50, width_y=37.5)
    scan = simulate.scan(camera, beams=(8, 6), events=300)
    model = wb.calibrate(scan)
    beam = events.energy_window(events.select_beam(scan, 3, 3))
    found = wb.locate(model, simulate.flood(camera, 4000))
    slanted = analysis.in_photopeak(wb.locate(model, simulate.slanted(camera, 4000)))
    return {
        "camera": camera,
        "model": model,
        "health": events.channel_health(scan),
        "spectra": events.beam_spectra(scan),
        "embedding": monolithic.depth_embedding(beam, embedding="pca"),
        "points": monolithic.manifold(beam, "pca"),
        "found": found,
        "errors": wb.beam_errors(wb.locate(model, scan)),
        "bound": analysis.cramer_rao_bound(model),
        "slanted": slanted,
        "widths": wb.slanted_beam_resolution(slanted, bootstrap=50),
        "methods": analysis.compare_methods(scan, methods=["centroid", "2d"]),
        "crystals": wb.map_crystals(simulate.module_events(simulate.Module(rows=6, cols=9))),
    }


SPACE = {
    "channel_map": lambda r: plots.channel_map(r["health"]),
    "light_pattern": lambda r: plots.light_pattern(r["model"], 3, 3, 10),
    "response_map": lambda r: plots.response_map(r["model"]),
    "scan_map": lambda r: plots.scan_map(r["errors"], "bias_x", selected=3),
    "bound_map": lambda r: plots.bound_map(r["bound"]),
    "event_image": lambda r: plots.event_image(r["found"], "y", "z"),
    "error_picture": lambda r: plots.error_picture(r["errors"]),
    "slanted_beam": lambda r: plots.slanted_beam(r["slanted"], r["widths"]),
    "slanted_picture": lambda r: plots.slanted_picture(r["widths"]),
    "image": lambda r: plots.image(analysis.beam_map(r["errors"].spread)),
    "flood": lambda r: plots.flood(r["crystals"]),
    "crystal_map": lambda r: plots.crystal_map(r["crystals"], "ordering", selected=(8, 5)),
    "crystal_values": lambda r: plots.crystal_values(r["crystals"], "status"),
}
CHARTS = {
    "spectrum": lambda r: plots.spectrum(r["model"]),
    "beam_spectrum": lambda r: plots.beam_spectrum(r["spectra"], 5, (0.8, 1.2)),
    "cut_flow": lambda r: plots.cut_flow(r["model"]),
    "convergence": lambda r: plots.convergence(r["model"]),
    "response_curves": lambda r: plots.response_curves(r["embedding"]),
    "bound_by_depth": lambda r: plots.bound_by_depth(r["bound"]),
    "manifold": lambda r: plots.manifold(r["points"], r["embedding"].depth),
    "manifold_3d": lambda r: plots.manifold_3d(r["points"], r["embedding"].true_z),
    "quantile_map": lambda r: plots.quantile_map(r["embedding"]),
    "event_spectrum": lambda r: plots.event_spectrum(r["found"]),
    "errors_by_depth": lambda r: plots.errors_by_depth(r["errors"]),
    "depth_histogram": lambda r: plots.depth_histogram(analysis.depth_histogram(r["found"])),
    "energy_spectra": lambda r: plots.energy_spectra(analysis.energy_resolution(r["found"])),
    "efficiency_curve": lambda r: plots.efficiency_curve(analysis.efficiency_curve(r["found"])),
    "slanted_profile": lambda r: plots.slanted_profile(r["widths"], "back"),
    "slanted_widths": lambda r: plots.slanted_widths({"joint": r["widths"], "mine": r["widths"]}),
    "method_errors": lambda r: plots.method_errors(r["methods"]),
    "crystal_histogram": lambda r: plots.crystal_histogram(r["crystals"]),
    "crystal_spectrum": lambda r: plots.crystal_spectrum(r["crystals"], 8, 5),
}
WITHOUT_UNITS = ("flood", "crystal_map", "crystal_values", "spectrum", "manifold_3d")


def layer(plot, kind, number=0):
    return [each for each in plot if type(each) is kind][number]


def value_at(plot, x, y):
    """The value of the tile under a point."""
    left, bottom, right, top, value = (
        layer(plot, hv.Rectangles)[n] for n in ("x", "y", "right", "top", "value")
    )
    return value[(left < x) & (x < right) & (bottom < y) & (y < top)].item()


def hovered(figure):
    """What hover shows, by label. A column that its layer lacks would show as "???"."""
    return {
        label: renderer.data_source.data[field.strip("@{}")]
        for tool in figure.select({"type": models.HoverTool})
        for renderer in tool.renderers
        for label, field in tool.tooltips
        if field.startswith("@")
    }


def brightest(plot):
    image = layer(plot, hv.Image)
    x, y, value = (image.dimension_values(n) for n in range(3))
    return x[np.nanargmax(value)], y[np.nanargmax(value)]


@pytest.mark.parametrize("name", SPACE | CHARTS)
def test_plot_keeps_the_house_rules(made, name, caplog):
    figure = hv.render((SPACE | CHARTS)[name](made))
    labels = [axis.axis_label for axis in figure.axis]
    assert figure.title.text and all(labels)
    assert name in WITHOUT_UNITS or any(label.endswith(")") for label in labels)
    assert hovered(figure)
    assert not caplog.records
    if name in SPACE:
        width, height = (abs(limits.end - limits.start) for limits in (figure.x_range, figure.y_range))
        assert figure.frame_width / figure.frame_height == pytest.approx(width / height, rel=0.02)
        (bar,) = figure.select({"type": models.ColorBar})
        assert bar.title or bar.major_label_overrides


def test_one_plot_can_be_shown_twice(made):
    plot = plots.scan_map(made["model"])
    for _ in range(2):
        Document().add_root(figure := hv.render(plot))
        (bar,) = figure.select({"type": models.ColorBar})
        assert bar.major_label_overrides[2] == "no photopeak"


def test_cut_flow_tells_the_events_left(made):
    shown = hovered(hv.render(plots.cut_flow(made["model"])))
    assert list(shown["left"]) == [f"{count:,}" for count in made["model"].cut_remaining.values]


def test_each_method_gets_a_panel(made):
    for layout in (plots.method_maps(made["methods"]), plots.method_pictures(made["methods"])):
        titles = [figure.title.text for figure, *_ in hv.render(layout).children]
        assert [title.split()[-1] for title in titles] == ["centroid", "2d"]


@pytest.mark.parametrize("dims", [("i", "j"), ("j", "i")])
@pytest.mark.parametrize("x", [[0.0, 1, 2, 3], [3.0, 2, 1, 0], [0.0, 0.1, 2, 7]])
def test_image_puts_a_value_at_its_coordinates(dims, x):
    array = xr.DataArray(np.zeros((4, 3)), {"x": ("i", x), "y": ("j", [10.0, 20, 30])}, ("i", "j"))
    array[2, 0] = 1
    image = layer(plots.image(array.transpose(*dims)), hv.Image)
    assert [image[at, 10] for at in (x[1], x[2])] == [0, 1]
    assert image[x[2], 30] == 0


def test_large_flood_is_reduced_and_keeps_its_place():
    counts = np.ones((1500, 2050), np.int32)
    counts[300:305, 1700:1705] = 1000
    plot = plots.flood(xr.Dataset({"counts": (("pixel_y", "pixel_x"), counts)}))
    assert max(layer(plot, hv.Image).data.shape) <= layers.MOST_PIXELS
    assert brightest(plot) == pytest.approx((1702, 302), abs=3)


@given(st.integers(0, 2**32 - 1), st.integers(0, 3000))
def test_binning_agrees_with_numpy(seed, count):
    rng = np.random.default_rng(seed)
    # Off the bin edges, where rounding could go either way.
    x, y = (xr.DataArray((rng.integers(-10, 74, count) + 0.5) / 4, dims="event", name=name) for name in "xy")
    x[::7] = np.nan
    counts = binned(x, y, ((0, 16), (0, 8)))
    assert np.array_equal(counts, np.histogram2d(y, x, (32, 64), ((0, 8), (0, 16)))[0])


def test_events_are_binned_and_depth_grows_downward():
    rng = np.random.default_rng(0)
    found = xr.Dataset({n: ("event", rng.normal(mean, 1, 1_000_000)) for n, mean in (("y", -4), ("z", 9))})
    plot = plots.event_image(found, "y", "z")
    assert layer(plot, hv.Image).data.size <= 256**2
    assert brightest(plot) == pytest.approx((-4, 9), abs=0.4)
    depths = hv.render(plot).y_range
    assert depths.start > depths.end


def test_light_is_brightest_under_the_event(made):
    plot = plots.light_pattern(made["model"], -15, 8, 14)
    assert value_at(plot, -15, 8) == layer(plot, hv.Rectangles)["value"].max()


def test_channels_without_a_layout_or_on_both_faces_all_show():
    bare = xr.Dataset({"mean_signal": ("detector", np.arange(8.0))})
    both = bare.assign(
        sensor_x=("detector", [0.0, 6, 0, 6] * 2),
        sensor_y=("detector", [0.0, 0, 6, 6] * 2),
        sensor_z=("detector", [15.0] * 4 + [0] * 4),
    )
    assert value_at(plots.channel_map(bare), 1, 2) == 7
    assert [value_at(plots.channel_map(both), 6, y) for y in (-1, 1)] == [5, 1]


def test_scan_map_takes_beams_off_a_grid():
    x, y = np.random.default_rng(1).uniform(-0.05, 0.05, (2, 30)) + np.divmod(np.arange(30), 5)
    beams = xr.Dataset({"beam_x": ("beam", x), "beam_y": ("beam", y), "bias": ("beam", np.arange(30.0))})
    assert value_at(plots.scan_map(beams, "bias"), 4, 2) == plots.nearest_beam(beams, 4, 2) == 22


def test_beam_spectrum_holds_that_beam_and_its_window(made):
    spectra = made["spectra"]
    plot = plots.beam_spectrum(spectra, 20, (0.8, 1.2))
    peak = spectra.photopeak.values[20]
    own = spectra.amplitude.values[spectra.beam_number == 20]
    assert layer(plot, hv.Histogram)["y"].sum() == np.sum(own <= 1.6 * peak)
    assert layer(plot, hv.Area)["x"] == pytest.approx([0.8 * peak, 1.2 * peak])


@pytest.mark.parametrize("azimuth", [0, 40, 90, 180, 270])
def test_slabs_lie_on_the_beam_whichever_way_it_leans(azimuth):
    rng = np.random.default_rng(azimuth)
    z, turn = rng.uniform(0, 15, 6000), np.radians(azimuth)
    points = np.array([5 + z * np.cos(turn), -7 + z * np.sin(turn), z]) + rng.normal(0, 0.3, (3, len(z)))
    found = xr.Dataset(
        {n: ("event", row) for n, row in zip("xyz", points, strict=True)}, attrs={"thickness": 15}
    )
    plot = plots.slanted_beam(found, wb.slanted_beam_resolution(found, 45, bootstrap=0))
    image, outline = layer(plot, hv.Image), layer(plot, hv.Curve).array()
    for corners in outline.reshape(3, 6, 2)[:, :4]:
        assert image[tuple(corners.mean(axis=0).tolist())] > 0.3 * image.data.max()


def test_borders_are_exactly_where_the_table_changes(made):
    crystals = made["crystals"]
    starts, ends, _ = layer(plots.crystal_map(crystals), hv.Curve).array().reshape(-1, 3, 2).swapaxes(0, 1)
    origin = np.array([crystals[name].values[0] for name in ("pixel_x", "pixel_y")])
    step = np.array([np.diff(crystals[name].values).mean() for name in ("pixel_x", "pixel_y")])
    table = crystals.lut.transpose("pixel_y", "pixel_x").values
    changes = np.count_nonzero(np.diff(table, axis=0)) + np.count_nonzero(np.diff(table, axis=1))
    assert np.round(abs(ends - starts) / step).sum() == changes
    corner = np.round((starts - origin) / step + 0.5).astype(int)
    column, row = corner.T
    level = starts[:, 1] == ends[:, 1]
    assert np.all(table[row, column] != table[row - level, column - ~level])


def test_doubtful_crystal_is_ringed_at_its_peak(made):
    crystals = made["crystals"]
    doubt = (crystals.i == 7) & (crystals.j == 1)
    rings = layer(plots.crystal_map(crystals.assign(needs_review=doubt)), hv.Scatter, 1)
    peak = crystals.isel(i=7, j=1)
    assert rings.array().tolist() == [[peak.peak_x.item(), peak.peak_y.item()]]
    shown = value_at(plots.crystal_values(crystals, "energy_resolution"), 7, 1)
    assert shown == pytest.approx(100 * peak.energy_resolution.item())


def test_a_click_updates_the_drawn_plot(made):
    beam = hv.streams.Stream.define("Beam", beam=0)()
    plot = hv.renderer("bokeh").get_plot(
        hv.DynamicMap(lambda beam: plots.beam_spectrum(made["spectra"], beam), streams=[beam])
    )
    before = plot.state.title.text, plot.state.x_range.end
    beam.event(beam=20)
    assert plot.state.title.text != before[0]
    assert plot.state.x_range.end == pytest.approx(1.6 * made["spectra"].photopeak.values[20]) != before[1]


def test_values_that_are_all_missing_or_equal_still_draw(made):
    for fill in (np.nan, 0.0, np.inf):
        errors = made["errors"].assign(bias=xr.full_like(made["errors"].bias, fill))
        for plot in (plots.scan_map(errors, "bias"), plots.image(analysis.beam_map(errors.bias))):
            (mapper,) = hv.render(plot).select({"type": models.LinearColorMapper})
            assert -np.inf < mapper.low < mapper.high < np.inf
        assert hv.render(plots.histogram(errors.bias)).y_range.end > 0


def test_text_stays_text():
    text = r"$$x^2$$ {label} <b>\(y\)</b>"
    array = xr.DataArray(variable("n", [1.0, 2], text, text))
    figure = hv.render(plots.curves({text: array}, text))
    shown = [figure.title.text, figure.yaxis[0].axis_label, figure.legend[0].items[0].label.value]
    for drawn in shown:
        assert text in drawn.replace("\u2060", "")
        assert "$$" not in drawn and r"\(" not in drawn


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda r: plots.image(r["model"].response), "along 2 dimensions"),
        (lambda r: plots.image(r["model"]), "DataArray; got Dataset"),
        (lambda r: plots.spectrum(r["found"]), "needs spectrum"),
        (lambda r: plots.scan_map(r["model"], "pedestal"), "lies along detector"),
        (lambda r: plots.scan_map(r["model"], selected=48), "from 0 to 47"),
        (lambda r: plots.beam_spectrum(r["spectra"], 48), "from 0 to 47"),
        (lambda r: plots.response_map(r["model"], 999), "got '999'"),
        (lambda r: plots.manifold(r["points"], r["found"].z), "4000 depths"),
        (lambda r: plots.manifold(r["points"], r["embedding"].depth, (0, 3)), "from 0 to 2"),
        (lambda r: plots.crystal_map(r["crystals"], "last"), "ordering, grid ordering, tuning"),
        (lambda r: plots.crystal_spectrum(r["crystals"], 5, 8), "j must be .* from 0 to 5"),
        (lambda r: plots.slanted_profile(r["widths"], 0), "entrance, middle, back"),
        (lambda r: plots.method_maps(r["methods"], "depth_error"), "No method has"),
        (lambda r: plots.event_image(r["found"], limits=((1, 1), (0, 5))), "limits"),
    ],
)
def test_mistakes_are_named(made, mistake, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        mistake(made)
