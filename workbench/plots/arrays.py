"""Plots of any labelled array. The other plots are built on these, and they serve for your own figures."""

from collections.abc import Mapping, Sequence

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.plots import layers, style
from workbench.plots.layers import Limits
from workbench.plots.style import long_name, quantity, quantity_of, sentence

#: The coordinates that place a node of a model.
_NODES = {"i": "x", "j": "y", "k": "z"}
_MOST_MARKERS = 30
_MOST_SERIES = 16


def axis_of(array: xr.DataArray, dim: object) -> xr.DataArray:
    """The coordinate along a dimension: millimetres for a model's nodes, else its own or the index."""
    name = _NODES.get(str(dim))
    return array[name] if name in array.coords and array[name].dims == (dim,) else array[dim]


def require_dims(array: object, count: int, purpose: str) -> None:
    """Refuse anything but a numeric array with `count` dimensions and some values."""
    if not isinstance(array, xr.DataArray):
        raise WorkbenchError(f"{purpose} needs an xarray DataArray; got {type(array).__name__}.")
    if array.ndim != count or not array.size or array.dtype.kind not in "biuf":
        raise WorkbenchError(
            f"{purpose} needs numbers along {count} dimension{'s' * (count > 1)}; {array.name} has "
            f"{array.dtype} along {dict(array.sizes)}. Pick from the others with .sel or .isel."
        )


def is_signed(array: xr.DataArray) -> bool:
    """Whether an array is a difference, whose colours should centre on zero."""
    return str(array.name).startswith(("bias_", "shift_")) or str(array.name).endswith("_change")


def image(array: xr.DataArray, title: str | None = None, limits: Limits | None = None) -> hv.Overlay:
    """A 2-D array in colour, between `limits`. Axes in the same units get the same scale.

    x, `i` or a dimension that ends in "_x" runs to the right; otherwise the last one does.
    """
    require_dims(array, 2, "An image")
    first, last = (axis_of(array, dim) for dim in array.dims)
    x, y = (first, last) if str(first.name)[-1] in "xi" or last.name == "z" else (last, first)
    layer, x_limits, y_limits = layers.raster(array, x, y, limits, is_signed(array))
    title = sentence(long_name(array)) if title is None else title
    if style.units_of(x) != style.units_of(y):
        return style.framed([layer], title, frame_width=style.SPACE_SIZE, frame_height=style.CHART_HEIGHT)
    return style.space([layer], title, x_limits, y_limits, invert_yaxis=y.name == "z")


def curves(
    series: xr.DataArray | Mapping[str, xr.DataArray],
    title: str | None = None,
    label: str | None = None,
    *,
    dashed: Sequence[str] = (),
    from_zero: bool = True,
) -> hv.Overlay:
    """Curves of a 1-D array, of each row of a 2-D one, or of several by name.

    `label` names the vertical axis. The series in `dashed` are references, drawn as dashed lines.
    A series that is NaN throughout is left out.
    """
    if isinstance(series, xr.DataArray):
        rows = series[series.dims[0]].values if series.ndim == 2 else None
        series = {"": series} if rows is None else dict(zip(map(str, rows), series, strict=True))
    if not 0 < len(series) <= _MOST_SERIES:
        raise WorkbenchError(f"A plot takes 1 to {_MOST_SERIES} curves; got {len(series)}.")
    for array in series.values():
        require_dims(array, 1, "A curve")
    first = next(iter(series.values()))
    axes = [
        quantity_of("x", axis_of(first, first.dims[0])),
        quantity("y", label or long_name(first), style.units_of(first)),
    ]
    shown = {name: array for name, array in series.items() if array.notnull().any()} or {"": first}
    drawn: list[hv.Element] = []
    for (name, array), colour in zip(shown.items(), style.colours_of(shown), strict=True):
        x = axis_of(array, array.dims[0]).values
        dash = "dashed" if name in dashed else "solid"
        drawn.append(layers.line(x, array.values, axes, colour, name, line_dash=dash))
        if len(x) <= _MOST_MARKERS and name not in dashed:
            drawn.append(layers.dots({axes[0]: x, axes[1]: array.values}, name, False, color=colour, size=5))
    limits = {"ylim": layers.headroom(*(a.values for a in shown.values()))} if from_zero else {}
    return style.chart(drawn, sentence(long_name(first)) if title is None else title, padding=0.04, **limits)


def histogram(array: xr.DataArray, title: str | None = None, limits: Limits | None = None) -> hv.Overlay:
    """The distribution of an array's finite values. By default the outer thousandths are left out."""
    if not isinstance(array, xr.DataArray) or array.dtype.kind not in "biuf":
        raise WorkbenchError("A histogram needs an xarray DataArray of numbers. Pick one variable.")
    values = np.ravel(array.values)
    values = values[np.isfinite(values)]
    limits = limits or central_range(values)
    count = int(np.clip(2 * np.sqrt(len(values)), 10, 120))
    # Whole numbers in bins of another width would show as a comb.
    step = (limits[1] - limits[0]) / count
    whole = np.array_equal(values[:1000], np.round(values[:1000]))
    edges = (
        np.arange(np.floor(limits[0]) - 0.5, limits[1] + np.ceil(step), np.ceil(step))
        if whole
        else np.linspace(*limits, count + 1)
    )
    counts = np.histogram(values, len(edges) - 1, (edges[0], edges[-1]))[0]
    counted = "events" if "event" in array.dims else "crystals" if {"i", "j"} <= set(array.dims) else "count"
    drawn = layers.bars(edges, counts, [quantity_of("x", array), quantity("y", counted)])
    title = sentence(long_name(array)) if title is None else title
    return style.chart([drawn], title, xlim=(edges[0], edges[-1]), ylim=layers.headroom(counts))


def central_range(values: np.ndarray) -> Limits:
    """A range that holds finite `values` but for far outliers, with a margin."""
    if not len(values):
        return 0.0, 1.0
    sample = values[:: 1 + len(values) // 200_000].astype(float)
    low, high = np.quantile(sample, [0.001, 0.999])
    margin = 0.04 * (high - low) or 0.5
    if low == high:
        return low - margin, high + margin
    return max(low - margin, sample.min()), min(high + margin, sample.max())


def intervals(
    values: xr.DataArray,
    low: xr.DataArray | None = None,
    high: xr.DataArray | None = None,
    title: str | None = None,
    label: str | None = None,
) -> hv.Overlay:
    """A figure for each named case along the last dimension, as a bar, or with `low` and `high` an interval.

    A first dimension, such as the method, gives series side by side.
    """
    require_dims(values, 2 if getattr(values, "ndim", 1) > 1 else 1, "A plot of cases")
    *series, cases = values.dims
    names = list(map(str, values[series[0]].values)) if series else [""]
    centre, below, above = (
        np.atleast_2d((values if part is None else part).transpose(*values.dims).values)
        for part in (values, low, high)
    )
    shown = [n for n in range(len(names)) if np.isfinite(centre[n]).any()] or [0]
    ticks = [style.plain(case) for case in values[cases].values]
    x, y = quantity("x", str(cases)), quantity("y", label or long_name(values), style.units_of(values))
    drawn: list[hv.Element] = []
    step = min(0.18, 0.8 / len(shown))
    for place, (n, colour) in enumerate(zip(shown, style.colours_of(names[n] for n in shown), strict=True)):
        at = np.arange(len(ticks)) + (place - (len(shown) - 1) / 2) * step
        columns = {x: at, y: centre[n], quantity("case", str(cases)): ticks}
        if low is None:
            drawn.append(layers.columns(columns, 0.9 * step, colour, names[n]))
            continue
        columns |= {quantity("low", "95 % from"): below[n], quantity("high", "95 % to"): above[n]}
        gap = np.full(len(at), np.nan)
        drawn += [
            layers.dots(columns, names[n], color=colour, size=8, **style.hover(*list(columns)[1:])),
            layers.strokes(
                np.ravel([at, at, gap], "F"), np.ravel([below[n], above[n], gap], "F"), colour, line_width=2
            ),
        ]
    return style.chart(
        drawn,
        sentence(long_name(values)) if title is None else title,
        xlim=(-0.5, len(ticks) - 0.5),
        ylim=layers.headroom(centre, above),
        xticks=list(enumerate(ticks)),
    )
