"""The look of every plot: colours, sizes, labels and tools."""

import itertools
import re
from collections.abc import Iterable
from typing import Any

import holoviews as hv
import holoviews.plotting.bokeh
import xarray as xr
from bokeh import palettes
from bokeh.models import BasicTickFormatter
from bokeh.models.annotations import ColorBar
from holoviews.core.dimension import LabelledData

from workbench.core.labels import VOCABULARY

INK, MUTED, RULE, FAINT = "#1f2933", "#6b7785", "#c5ccd3", "#e4e8ec"
# The Okabe-Ito colours, which colour-blind readers can tell apart.
BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9"
SERIES = (BLUE, ORANGE, GREEN, RED, PINK, SKY, INK, MUTED)
BAR = "#7fb8d8"
#: Marks on top of a colour map.
ALERT, SELECTED = "#ff4d3d", "#ff2fd0"
SEQUENTIAL = list(palettes.Viridis256)
#: For a picture that lies under coloured marks.
GREYS = list(palettes.Greys256)
DIVERGING = list(palettes.interp_palette(palettes.RdBu11, 255))
#: A method keeps its colour from plot to plot.
METHOD_COLOURS = {
    "joint": BLUE,
    "paper": ORANGE,
    "embedding": GREEN,
    "2d": PINK,
    "centroid": MUTED,
    "true": INK,
}

#: The data area in pixels. With axes and a colour bar, either kind of plot is about 440 wide.
SPACE_SIZE, CHART_WIDTH, CHART_HEIGHT = 270, 345, 235

_FONT = "Helvetica, Arial, sans-serif"
_LEGEND = {
    "border_line_color": None,
    "padding": 0,
    "margin": 0,
    "spacing": 6,
    "label_height": 12,
    "glyph_height": 12,
}
_OF_THE_LEGEND = ("legend_position", "legend_cols", "legend_opts", "show_legend")
_MATHS = re.compile(r"(?<=\$)(?=\$)|(?<=\\)(?=[\[(])")
_TYPE = {
    "title": "10pt",
    "labels": "12px",
    "ticks": "11px",
    "legend": "11px",
    "clabel": "12px",
    "cticks": "11px",
}


def extension() -> None:
    """Make a notebook show plots, with no internet. Call it once, in the first cell."""
    import panel as pn

    pn.extension(inline=True)
    hv.extension("bokeh", inline=True, logo=False)
    # Panel's own output holds its style sheets; that of HoloViews would fetch them from the internet.
    hv.Store.set_display_hook(
        "html+js", LabelledData, lambda plot: pn.pane.HoloViews(plot)._repr_mimebundle_()
    )


def plain(text: object) -> str:
    """Text that Bokeh draws as it is: a word joiner splits what would start TeX."""
    return _MATHS.sub("\u2060", str(text))


def quantity(name: str, label: str, units: str = "1") -> hv.Dimension:
    """The column `name`, as axes, colour bars and hover label it."""
    return hv.Dimension(name, label=plain(label) or name, unit=None if units in ("1", "") else plain(units))


def long_name(array: xr.DataArray) -> str:
    """What an array holds, in words."""
    known = VOCABULARY.get(str(array.name), ("1", str(array.name or "value").replace("_", " ")))
    return str(array.attrs.get("long_name", known[1]))


def units_of(array: xr.DataArray) -> str:
    """An array's units; "1" if it has none."""
    return str(array.attrs.get("units", VOCABULARY.get(str(array.name), ("1",))[0]))


def quantity_of(name: str, array: xr.DataArray) -> hv.Dimension:
    """The column `name`, labelled as `array` is."""
    return quantity(name, long_name(array), units_of(array))


def sentence(text: str) -> str:
    """`text` with a capital first letter, unless its first word is a symbol such as x."""
    return text if text[1:2] in ("", " ") else text[0].upper() + text[1:]


def colours_of(labels: Iterable[object]) -> list[str]:
    """A colour for each series: a method's own, or the palette's next. What follows a comma has no say."""
    names = [str(label).split(",")[0] for label in labels]
    colours = {name: METHOD_COLOURS[name] for name in names if name in METHOD_COLOURS}
    free = itertools.cycle([colour for colour in SERIES if colour not in colours.values()])
    colours |= {name: next(free) for name in dict.fromkeys(names) if name not in colours}
    return [colours[name] for name in names]


def hover(*columns: hv.Dimension) -> dict[str, Any]:
    """The options of a layer that shows these columns under the pointer."""
    return {"tools": ["hover"], "hover_tooltips": [(c.pprint_label, f"@{{{c.name}}}") for c in columns]}


def _polish(plot: Any, _element: Any) -> None:
    figure = plot.state
    if "polished" in figure.tags:
        return
    figure.tags = [*figure.tags, "polished"]
    # WebGL is slow without a graphics card, as over a remote desktop, and these plots hold few points.
    figure.update(output_backend="canvas", sizing_mode=None, min_border_top=32, min_border_right=14)
    figure.toolbar.logo = None
    figure.outline_line_color = RULE
    figure.title.update(text_color=INK, text_font=_FONT)
    for scale in (*figure.left, *figure.below, *figure.right):
        if isinstance(scale, ColorBar) and scale.formatter == "auto":
            scale.formatter = BasicTickFormatter()
        if isinstance(formatter := getattr(scale, "formatter", None), BasicTickFormatter):
            formatter.power_limit_high = 7  # 500000, not 5.000e+5
    for axis in figure.axis:
        axis.update(
            axis_label_text_font_style="normal",
            axis_label_text_color=INK,
            axis_line_color=None,
            major_tick_line_color=MUTED,
            major_tick_in=0,
            major_tick_out=4,
            minor_tick_line_color=None,
        )


def framed(layers: list[hv.Element], title: str, **options: Any) -> hv.Overlay:
    """Layers in one frame. The first carries the frame's options, so more layers can be laid on top."""
    frame = {
        "title": plain(title).replace("{", "{{").replace("}", "}}"),
        "fontsize": _TYPE,
        "toolbar": "right",
        "autohide_toolbar": True,
        "default_tools": ["pan", "box_zoom", "wheel_zoom", "save", "reset"],
        "active_tools": ["pan"],  # the wheel scrolls the page
        **options,
    }
    own = {"hooks": [_polish], "shared_axes": False, "backend": "bokeh"}
    legend = {name: frame.pop(name) for name in _OF_THE_LEGEND if name in frame}
    layers[0].opts(**frame, **own)
    return hv.Overlay(layers).opts(**frame, **legend, **own)


def space(
    layers: list[hv.Element],
    title: str,
    x: tuple[float, float],
    y: tuple[float, float],
    size: int = SPACE_SIZE,
    **options: Any,
) -> hv.Overlay:
    """A frame with equal scales along both axes, whose longer side has `size` pixels."""
    width = max(round(size * min(1, (x[1] - x[0]) / (y[1] - y[0]))), 20)
    return framed(
        layers,
        title,
        **{"xlim": x, "ylim": y, "data_aspect": 1, "frame_width": width, "padding": 0, "show_legend": False}
        | options,
    )


def chart(layers: list[hv.Element], title: str, **options: Any) -> hv.Overlay:
    """A frame for curves, with a grid, and below it a legend of the layers that have a label."""
    labels = {layer.label for layer in layers if layer.label}
    width = sum(len(label) + 6 for label in labels)  # in characters, with each one's symbol
    defaults = {
        "frame_width": CHART_WIDTH,
        "frame_height": CHART_HEIGHT,
        "show_grid": True,
        "gridstyle": {"grid_line_color": FAINT},
        "show_legend": bool(labels),
        "legend_position": "bottom",
        "legend_opts": _LEGEND,
        "legend_cols": max(1, len(labels) if width <= 58 else 58 // (max(map(len, labels)) + 6)),
    }
    return framed(layers, title, **defaults | options)


def grid(*plots: hv.Overlay, columns: int = 2) -> hv.Layout:
    """Plots side by side, each with its own axes."""
    return (
        hv.Layout(list(plots))
        .cols(columns)
        .opts(shared_axes=False, toolbar="right", autohide_toolbar=True, backend="bokeh")
    )
