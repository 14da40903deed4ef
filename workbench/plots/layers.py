"""The layers that plots are made of: images, tiles, lines, histograms and marks."""

from collections.abc import Mapping, Sequence
from typing import Any

import holoviews as hv
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from workbench.core.labels import flag_names
from workbench.plots import style
from workbench.plots.style import hover, plain, quantity, quantity_of

Limits = tuple[float, float]

#: Pixels a side that are sent to the browser. Larger images are averaged in blocks.
MOST_PIXELS = 512
_RESAMPLED = 200
_COLOUR_BAR = {
    "width": 10,
    "padding": 6,
    "title_text_font_style": "normal",
    "title_text_color": style.INK,
    "bar_line_color": style.RULE,
    "major_tick_line_color": None,
}
_FLAG_COLOURS = ("#cfe3ee", style.ORANGE, style.RED, style.INK, style.GREEN, style.PINK, style.BLUE)
_LONGEST_BAR_LABEL = 40
_COLUMNS = {"datatype": ["dictionary"]}  # far quicker to build than a DataFrame


def colour_limits(values: np.ndarray, clip: float = 0.0) -> Limits:
    """The range of the finite values without the top share `clip` of the positive ones; never empty."""
    finite = values[np.isfinite(values)]
    if not finite.size:
        return 0.0, 1.0
    low, high = float(finite.min()), float(finite.max())
    if clip and high > 0:
        high = float(np.quantile(finite[finite > 0], 1 - clip))
    return low, high if high > low else low + (abs(low) or 1.0)


def colouring(array: xr.DataArray, limits: Limits | None = None, signed: bool = False) -> dict[str, Any]:
    """The colour map and bar of an array: by name for flags, and centred on zero if it is `signed`."""
    ticks = {}
    if "flag_meanings" in array.attrs:
        names = [plain(name.replace("_", " ")) for name in array.attrs["flag_meanings"].split()]
        codes = np.atleast_1d(array.attrs["flag_values"]).tolist()
        limits, label = (min(codes) - 0.5, max(codes) + 0.5), ""
        palette = [_FLAG_COLOURS[n % len(_FLAG_COLOURS)] for n in range(max(codes) - min(codes) + 1)]
        ticks = {"cticks": list(zip(codes, names, strict=True))}
    else:
        palette, label = (
            style.DIVERGING if signed else style.SEQUENTIAL,
            quantity_of("value", array).pprint_label,
        )
        if len(label) > _LONGEST_BAR_LABEL:
            label = quantity("value", str(array.name).replace("_", " "), style.units_of(array)).pprint_label
        limits = limits or colour_limits(array.values)
        if signed:
            limits = (-max(map(abs, limits)), max(map(abs, limits)))
    return {
        "cmap": palette,
        "clim": limits,
        "colorbar": True,
        "clabel": label,
        "colorbar_opts": dict(_COLOUR_BAR),
        **ticks,
        "clipping_colors": {"NaN": style.FAINT},
    }


def _even_axis(centres: np.ndarray, values: np.ndarray) -> tuple[Limits, np.ndarray]:
    """The outer edges of the first axis, and `values` on rising, even pixels along it."""
    order = np.argsort(centres)
    centres, values = centres[order].astype(float), values[order]
    steps = np.diff(centres) if np.ptp(centres) else np.ones(1)
    if np.ptp(steps) > 0.05 * steps.mean():
        edges = np.linspace(centres[0], centres[-1], _RESAMPLED + 1)
        nearest = np.searchsorted(centres[:-1] + steps / 2, (edges[1:] + edges[:-1]) / 2)
        return (edges[0], edges[-1]), values[nearest]
    if (block := -(-len(centres) // MOST_PIXELS)) > 1:
        padded = np.pad(values, ((0, -len(values) % block), (0, 0)), "edge")
        values = padded.reshape(-1, block, values.shape[1]).mean(axis=1)
    start = centres[0] - steps.mean() / 2
    return (start, start + len(values) * block * steps.mean()), values


def raster(
    array: xr.DataArray,
    x: xr.DataArray,
    y: xr.DataArray,
    limits: Limits | None = None,
    signed: bool = False,
    clip: float = 0.0,
) -> tuple[hv.Image, Limits, Limits]:
    """A 2-D array at the pixel centres `x` and `y`, and its extent along each."""
    y_limits, values = _even_axis(y.values, array.transpose(y.dims[0], x.dims[0]).values.astype(np.float32))
    x_limits, values = _even_axis(x.values, values.T)
    values = np.where(np.isfinite(values), values, np.nan).T[::-1]
    look = colouring(array, limits or colour_limits(values, clip), signed)
    layer = hv.Image(
        np.ascontiguousarray(values),
        [quantity_of("x", x), quantity_of("y", y)],
        quantity_of("value", array).clone(range=look["clim"]),
        bounds=(x_limits[0], y_limits[0], x_limits[1], y_limits[1]),
        datatype=["image"],
    )
    return layer.opts(**look, tools=["hover"], backend="bokeh"), x_limits, y_limits


def pitch_of(x: np.ndarray, y: np.ndarray) -> Limits:
    """The width and height of tiles that fill the space between places without overlapping."""
    from scipy.spatial import KDTree

    places = np.unique(x + 1j * y)
    if len(places) < 2:
        return 1.0, 1.0
    axes = [np.unique(part) for part in (places.real, places.imag)]
    if len(axes[0]) * len(axes[1]) <= 1.5 * len(places) and min(map(len, axes)) > 1:
        return float(np.median(np.diff(axes[0]))), float(np.median(np.diff(axes[1])))
    points = np.column_stack([places.real, places.imag])
    nearest = float(np.median(KDTree(points).query(points, 2, p=np.inf)[0][:, 1]))
    return nearest, nearest


def boxes_round(x: np.ndarray, y: np.ndarray, size: Limits) -> np.ndarray:
    """(left, bottom, right, top) of a box of `size` round each place."""
    return np.array([x - size[0] / 2, y - size[1] / 2, x + size[0] / 2, y + size[1] / 2], np.float32)


def extent(boxes: np.ndarray) -> tuple[Limits, Limits]:
    """The limits in x and y that hold all boxes."""
    return (float(boxes[0].min()), float(boxes[2].max())), (float(boxes[1].min()), float(boxes[3].max()))


def tiles(
    array: xr.DataArray,
    boxes: np.ndarray,
    axes: Sequence[hv.Dimension],
    told: Mapping[hv.Dimension, ArrayLike],
    limits: Limits | None = None,
    signed: bool = False,
) -> hv.Rectangles:
    """A coloured box for each element of a 1-D array. Hover shows the columns `told`, then the value."""
    value, values = quantity_of("value", array), array.values.astype(np.float32)
    columns = {**told, value: np.where(np.isfinite(values), values, np.nan)}
    shown = [*told, value]
    if "flag_meanings" in array.attrs:
        shown[-1] = quantity("flag", "status")
        columns[shown[-1]] = np.char.replace(flag_names(array).values, "_", " ")
    layer = hv.Rectangles((*boxes, *columns.values()), [*axes, "right", "top"], list(columns), **_COLUMNS)
    return layer.opts(
        color="value",
        line_color="white",
        line_width=0.5 if len(values) <= 1100 else 0,
        nonselection_alpha=1,
        **colouring(array, limits, signed),
        **hover(*shown),
        backend="bokeh",
    )


def outlines(boxes: np.ndarray, colour: str, width: float = 2) -> hv.Curve:
    """The edges of boxes."""
    gap = np.full(boxes.shape[1], np.nan)
    left, bottom, right, top = boxes
    x, y = np.array([[left, right, right, left, left, gap], [bottom, bottom, top, top, bottom, gap]])
    return strokes(x.T.ravel(), y.T.ravel(), colour, line_width=width)


def strokes(x: ArrayLike, y: ArrayLike, colour: str, **options: Any) -> hv.Curve:
    """Guide lines, separated by NaN, which have no hover and do not move the axes."""
    layer = hv.Curve((np.asarray(x, np.float32), np.asarray(y, np.float32)), "x", "y", **_COLUMNS)
    return layer.opts(color=colour, apply_ranges=False, **{"line_width": 1} | options, backend="bokeh")


def line(
    x: ArrayLike,
    y: ArrayLike,
    axes: Sequence[hv.Dimension],
    colour: str = style.BLUE,
    label: str = "",
    **options: Any,
) -> hv.Curve:
    """A curve with hover."""
    layer = hv.Curve((np.asarray(x), np.asarray(y, float)), *axes, label=plain(label), **_COLUMNS)
    return layer.opts(color=colour, framewise=True, **hover(*axes), **options, backend="bokeh")


def dots(
    columns: Mapping[hv.Dimension, ArrayLike], label: str = "", told: bool = True, **options: Any
) -> hv.Scatter:
    """Markers at the first two columns. Hover shows all columns, unless `told` is false."""
    x, *others = columns
    layer = hv.Scatter(tuple(map(np.asarray, columns.values())), x, others, label=plain(label), **_COLUMNS)
    look = {"size": 6, "nonselection_alpha": options.get("alpha", 1), **(hover(*columns) if told else {})}
    return layer.opts(**look | options, backend="bokeh")


def bars(edges: np.ndarray, counts: ArrayLike, axes: Sequence[hv.Dimension], label: str = "") -> hv.Histogram:
    """A filled histogram."""
    layer = hv.Histogram((edges, np.asarray(counts, float)), kdims=axes[0], vdims=axes[1], label=plain(label))
    return layer.opts(
        fill_color=style.BAR,
        line_color=style.BAR,
        line_width=0.5,
        framewise=True,
        **hover(*axes),
        backend="bokeh",
    )


def band(low: float, high: float, top: float, axes: Sequence[hv.Dimension], label: str = "") -> hv.Area:
    """A shaded range of x, such as an energy window; it is empty if a limit is NaN."""
    x = np.array([low, high] if np.isfinite([low, high]).all() else [], float)
    layer = hv.Area((x, np.full(len(x), top)), *axes, label=label, **_COLUMNS)
    return layer.opts(fill_color=style.ORANGE, fill_alpha=0.2, line_alpha=0, framewise=True, backend="bokeh")


def edges_of(centres: np.ndarray) -> np.ndarray:
    """The edges of even bins."""
    step = centres[1] - centres[0] if len(centres) > 1 else 1.0
    return np.append(centres - step / 2, centres[-1] + step / 2)


def headroom(*values: ArrayLike) -> Limits:
    """Axis limits from zero to a little above the largest finite value."""
    finite = np.concatenate([np.ravel(part) for part in values]).astype(float)
    finite = finite[np.isfinite(finite)]
    return min(0.0, 1.08 * finite.min(initial=0)), 1.08 * finite.max(initial=0) or 1.0


def columns(table: Mapping[hv.Dimension, ArrayLike], width: float, colour: str, label: str) -> hv.Rectangles:
    """Bars at the first column of `table`, as high as the second. Hover shows all but the first."""
    x, y, *others = table
    at, height = np.asarray(table[x]), np.asarray(table[y])
    told = [quantity("height", "value", y.unit or "1"), *others]
    corners = at - width / 2, 0 * height, at + width / 2, height
    layer = hv.Rectangles(
        (*corners, *list(table.values())[1:]), [x, y, "right", "top"], told, label=plain(label), **_COLUMNS
    )
    return layer.opts(color=colour, line_alpha=0, framewise=True, **hover(*told), backend="bokeh")
