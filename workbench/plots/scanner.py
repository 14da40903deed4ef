"""A whole scanner at a glance, from what `summarise_modules` gives."""

import re
from enum import IntEnum

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import require_choice
from workbench.core.labels import flags, require_variables
from workbench.plots import layers, style
from workbench.plots.arrays import is_signed
from workbench.plots.style import long_name, plain, quantity, quantity_of, sentence

_LAST_TWO_NUMBERS = re.compile(r"(.*?)(\d{1,6})(\D+)(\d{1,6})(\D*)")
_WIDTH, _HEIGHT, _LARGEST_CELL = 290, 270, 70  # pixels
_LETTER = 6.5  # pixels of a label's width
_MOST_TICKS = 12
_LEAST_SPAN = 0.1  # of a figure's median, on each side
#: Figures whose scale starts at zero, and the least that it reaches: about where they begin to matter.
_LEAST_TOPS = {
    **dict.fromkeys(["to_review", "dead_crystals", "moved_crystals", "lost_channels", "lost_beams"], 4.0),
    "gain_change": 3.0,
    "peak_shift": 10.0,
    "position_shift": 0.5,
    "depth_shift": 1.0,
}


class _Verdict(IntEnum):
    GOOD = 0
    REVIEW = 1
    FAILED = 2


_COLOURS = {"good": style.BLUE, "review": style.ORANGE}  # a failed module has no figures


def scanner_figures(summary: xr.Dataset) -> list[str]:
    """The names of the figures that a summary has."""
    require_variables(summary, ["module", "verdict", "position"], "A scanner's plot")
    return [str(name) for name, array in summary.items() if array.dtype.kind == "f"]


def _cells(summary: xr.Dataset) -> tuple[np.ndarray, np.ndarray, list[tuple[str, np.ndarray]] | None]:
    """Each module's column and row and, if names such as ring2_block13 give them, the axes."""
    found = [_LAST_TWO_NUMBERS.fullmatch(name) for name in summary["module"].values.tolist()]
    parts = [match.groups() for match in found if match]
    if len(parts) == len(found) and len({part[::2] for part in parts}) == 1:
        (rows, row), (cols, col) = (
            np.unique([int(p[n]) for p in parts], return_inverse=True) for n in (1, 3)
        )
        apart = len(set(zip(row, col, strict=True))) == len(parts)
        if apart and min(len(rows), len(cols)) > 1 and len(rows) * len(cols) <= 2 * len(parts):
            return (
                col,
                row,
                [
                    (parts[0][2].strip("_-. ") or "last number", cols),
                    (parts[0][0].strip("_-. ") or "first number", rows),
                ],
            )
    order = np.argsort(np.argsort(summary["position"].values))
    across = int(np.ceil(np.sqrt(len(order) * _WIDTH / _HEIGHT)))
    across = -(-across // 10) * 10 if len(order) >= 70 else across  # rows of whole tens are easy to count
    return order % across, order // across, None


def module_at(summary: xr.Dataset, x: float, y: float) -> str | None:
    """The module whose cell of `module_grid` holds a point, if one does."""
    require_variables(summary, ["module", "position"], "Finding a module in a scanner's summary")
    col, row, _ = _cells(summary)
    names = summary["module"].values[(col == np.floor(x + 0.5)) & (row == np.floor(y + 0.5))]
    return str(names[0]) if len(names) else None


def _limits(array: xr.DataArray) -> layers.Limits:
    """A figure's range, but wide enough that an even scanner's noise does not look like a pattern."""
    low, high = layers.colour_limits(array.values)
    if (least := _LEAST_TOPS.get(str(array.name))) is not None:
        return min(low, 0), max(high, least)
    middle = float(np.nan_to_num(array.median()))
    return min(low, (1 - _LEAST_SPAN) * middle), max(high, (1 + _LEAST_SPAN) * middle)


def _ticks(numbers: np.ndarray) -> list[tuple[int, str]]:
    return [(n, str(number)) for n, number in enumerate(numbers)][:: -(-len(numbers) // _MOST_TICKS)]


def module_grid(summary: xr.Dataset, figure: str = "verdict", selected: str | None = None) -> hv.Overlay:
    """One cell for each module, coloured by its verdict or by one of `scanner_figures`.

    Names that end in two numbers, such as ring2_block13, give a module's row and column. Otherwise the
    modules run in the stack's order, like text. The module `selected` is outlined.
    """
    require_choice("figure", figure, ["verdict", *scanner_figures(summary)])
    names, verdicts = summary["module"].values.tolist(), summary["verdict"].values.tolist()
    col, row, numbers = _cells(summary)
    told = {quantity("module", "module"): names}
    if figure == "verdict":
        codes = [_Verdict[verdict.upper()] for verdict in verdicts]
        array = xr.DataArray(flags("module", codes, _Verdict, "verdict"), name=figure)
    else:
        array = summary[figure]
        told[quantity("verdict", "verdict")] = verdicts
    across, down = col.max() + 1, row.max() + 1
    (along, cols), (first, rows) = numbers or [
        ("place along the row", np.arange(across)),
        ("first in the row", np.arange(down) * across),
    ]
    axes = [quantity("x", along), quantity("y", first)]
    boxes = layers.boxes_round(col, row, (1, 1))
    # The title names the figure, so the colour bar needs only its units.
    cells = layers.tiles(array, boxes, axes, told, _limits(array), is_signed(array)).opts(
        clabel="" if style.units_of(array) == "1" else plain(style.units_of(array)),
        backend="bokeh",
    )
    wide = min(_WIDTH / across, _LARGEST_CELL)
    high = min(max(wide, 130 / down), _HEIGHT / down, _LARGEST_CELL)
    stems = {name.rstrip("0123456789") for name in names}
    shared = len(stems.pop()) if len(stems) == 1 < len(names) else 0
    short = [name if len(name) * _LETTER < wide else name[shared:] for name in names]
    fits = numbers is None and max(map(len, short)) * _LETTER < wide and high > 2 * _LETTER
    written = slice(None if fits else 0)
    text = hv.Labels(
        (col[written], row[written], [plain(s) for s in short[written]]), ["x", "y"], "text"
    ).opts(
        text_font_size="11px",
        text_color=style.INK,
        background_fill_color="white",
        background_fill_alpha=0.85,
        backend_opts={"glyph.padding": (3, 1), "glyph.border_radius": 3},
        backend="bokeh",
    )
    outline = layers.outlines(boxes[:, [name == selected for name in names]], style.SELECTED, 3)
    return style.framed(
        [cells, text, outline],
        sentence(long_name(array)),
        xlim=(-0.5, across - 0.5),
        ylim=(-0.5, down - 0.5),
        invert_yaxis=True,
        frame_width=max(round(wide * across), 210),
        frame_height=max(round(high * down), 100),
        padding=0,
        show_legend=False,
        **({"xaxis": None, "yaxis": None} if fits else {"xticks": _ticks(cols), "yticks": _ticks(rows)}),
    )


def module_ranking(summary: xr.Dataset, figure: str) -> hv.Overlay:
    """One of `scanner_figures` for every module in rising order, coloured by verdict, with the median."""
    require_choice("figure", figure, scanner_figures(summary))
    ranked = summary[[figure, "verdict"]].dropna("module", subset=[figure]).sortby(figure)
    values, rank = ranked[figure].values, np.arange(1, ranked.sizes["module"] + 1)
    x, y, module = (
        quantity("x", "modules, ranked"),
        quantity_of("y", ranked[figure]),
        quantity("module", "module"),
    )
    drawn = []
    for verdict, colour in _COLOURS.items():
        own = ranked["verdict"].values == verdict
        columns = {x: rank[own], y: values[own], module: ranked["module"].values[own]}
        size, told = 7 if len(rank) < 60 else 5, style.hover(module, y)
        drawn.append(layers.dots(columns, verdict, color=colour, size=size, framewise=True, **told))
    median = np.full(2, np.median(values) if len(values) else np.nan)
    drawn.append(
        layers.line([0.5, len(rank) + 0.5], median, [x, y], style.MUTED, "median", line_dash="dashed")
    )
    low, high = _limits(summary[figure])
    limits = low - 0.05 * (high - low), high + 0.05 * (high - low)
    return style.chart(drawn, sentence(long_name(ranked[figure])), ylim=limits, padding=0.03)
