"""The part of a page that shows plots. It measures itself, so that they fill any window at true aspect."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

import holoviews as hv
import numpy as np
import panel as pn
import param
import xarray as xr
from bokeh.events import DoubleTap, Tap
from bokeh.plotting import figure
from panel.reactive import ReactiveHTML

from workbench.analysis.verdicts import verdict_of, worst
from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.work import Work

Size = tuple[int, int]

_USUAL, _SMALLEST = (1086, 644), (960, 560)  # in a smaller window the stage scrolls
_AXES, _COLOUR_BAR, _FLAG_BAR, _LEGEND = (72, 84), 66, 108, 22  # pixels that each takes from a frame
_NO_AXES = (24, 44)
_NOTICED = 24  # pixels; a scroll bar that comes or goes must not redraw the stage


class Ruler(ReactiveHTML):
    """Tells the server how large its parent is."""

    size = param.List([])

    _template = '<div id="ruler" style="width: 100%; height: 100%"></div>'
    _scripts: ClassVar[dict[str, str]] = {
        "render": """
            const tell = () => { if (ruler.clientWidth) data.size = [ruler.clientWidth, ruler.clientHeight] }
            new ResizeObserver(() => {
                clearTimeout(state.timer)
                state.timer = setTimeout(tell, data.size.length ? 200 : 0)
            }).observe(ruler)
        """
    }


def _frame(plot: hv.Overlay, options: dict[str, Any], size: Size) -> dict[str, Any]:
    """The largest frame that leaves room within `size` for the axes of a plot with these `options`."""
    bars = [own for layer in plot if (own := layer.opts.get("plot", "bokeh").kwargs).get("colorbar")]
    bar = 0 if not bars else _COLOUR_BAR if bars[0].get("clabel") else _FLAG_BAR
    rows = -(-len({layer.label for layer in plot} - {""}) // options.get("legend_cols", 1))
    axes = _AXES if options.get("xaxis", "bottom") else _NO_AXES
    width, height = (
        size[0] - axes[0] - bar,
        size[1] - axes[1] - _LEGEND * rows * options.get("show_legend", 0),
    )
    if options.get("data_aspect"):
        (left, right), (bottom, top) = options["xlim"], options["ylim"]
        aspect = abs((right - left) / (top - bottom))
        width = max(min(width, int(height * aspect)), 20)
        height = max(round(width / aspect), 20)
    else:
        height = min(height, int(1.2 * width))
    return {"frame_width": width, "frame_height": height, "toolbar": "above"}


def _same_data(layer: hv.Element, other: hv.Element) -> bool:
    new, old = (
        list(each.data.values()) if isinstance(each.data, dict) else [each.data] for each in (layer, other)
    )
    return all(np.asarray(a).tobytes() == np.asarray(b).tobytes() for a, b in zip(new, old, strict=True))


class Cell:
    """A place on the stage that `draw` fills, again whenever one of the topics that it `follows` changes."""

    def __init__(self, draw: Callable[[], Any], follows: str = "", share: float = 1) -> None:
        self.draw, self.follows, self.share = draw, follows, share
        self.box = pn.Column(margin=0, styles={"overflow": "hidden auto"})
        self.size: Size = (0, 0)
        self._words: pn.pane.HTML | None = None

    def place(self, size: Size, work: Work) -> pn.Column:
        self.size, self.work = size, work
        self.box.param.update(width=size[0], height=size[1])
        self.update()
        return self.box

    def update(self) -> None:
        """Draw; where the data cannot be drawn, say why."""
        try:
            self.fill(self.draw())
        except WorkbenchError as error:
            self.write({"title": "", "warnings": [error]})

    def write(self, card: dict[str, Any]) -> None:
        """Show a card. Changing a box's children lays the whole page out again, so its pane is kept."""
        self._words = self._words or parts.html(sizing_mode="stretch_width")
        self._words.object = parts.render("card", **card)
        if self._words not in self.box.objects:
            self.box.objects = [self._words]

    def fill(self, content: Any) -> None:
        self.box.objects = list(content)


class Card(Cell):
    """Words and figures. `draw` gives the arguments of the macro `card`."""

    def fill(self, content: dict[str, Any]) -> None:
        self.write(content)


def verdict_card(title: str, results: Sequence[xr.Dataset]) -> dict[str, Any]:
    """A card with the worst verdict on the results, their figures and their warnings."""
    verdicts = [verdict_of(result) for result in results]
    level = worst(verdict.level for verdict in verdicts)
    return {
        "title": title,
        "verdict": "" if level == "info" else level,
        "text": verdicts[0].summary,
        "figures": [figure for verdict in verdicts for figure in verdict.figures],
        "warnings": [w for verdict in verdicts for w in verdict.warnings if w != verdicts[0].summary],
    }


class Plot(Cell):
    """A plot that is updated in place.

    `tap` is called with the x and y of a click, and `drawn` with the Bokeh figure after each drawing.
    """

    def __init__(
        self,
        draw: Callable[[], hv.Overlay],
        follows: str = "",
        share: float = 1,
        tap: Callable[[float, float], None] | None = None,
        drawn: Callable[[figure], None] = lambda _: None,
    ) -> None:
        super().__init__(draw, follows, share)
        self._tap, self._drawn = tap, drawn
        self._layers: object = None
        self._pipe = hv.streams.Pipe()
        self._pane: pn.pane.HoloViews | None = None

    def fill(self, content: hv.Overlay) -> None:
        own = content.opts.get("plot", "bokeh").kwargs
        options = _frame(content, own, self.size) | {"hooks": [*own["hooks"], self._hook], "backend": "bokeh"}
        # An update changes data, limits and title. Other layers or labels need a new figure.
        layers = [(key, [dim.pprint_label for dim in layer.dimensions()]) for key, layer in content.items()]
        if layers == self._layers and self._pane in self.box.objects:
            for layer, shown in zip(content, self._pipe.data, strict=True):
                if _same_data(layer, shown):
                    layer._plot_id = shown._plot_id  # by which HoloViews knows not to send it again
            self._pipe.send(content.opts(**options, data_aspect=None))  # the frame has it; checking is slow
            return
        self._layers, self._pipe = layers, hv.streams.Pipe(content.opts(**options))
        live = hv.DynamicMap(lambda data: data, streams=[self._pipe], cache_size=1)
        self._pane = pn.pane.HoloViews(live, backend="bokeh", linked_axes=False, margin=(6, 0, 0, 4))
        self.box.styles = {"display": "block"}  # a flex box would stretch the frame out of its aspect
        self.box.objects = [self._pane]

    def _hook(self, plot: Any, _element: object) -> None:
        drawing = plot.state
        if "staged" not in drawing.tags:
            drawing.tags = [*drawing.tags, "staged"]
            # An update would renew the legend and reset the frame. Each change lays the whole page out again.
            plot._process_legend = plot._plot_properties = lambda *_: {}
            if self._tap:
                for click in (Tap, DoubleTap):  # any second click within 300 ms is a double one
                    drawing.on_event(click, self._clicked)
        self._drawn(drawing)

    def _clicked(self, event: Any) -> None:
        ranges = (event.model.x_range, event.x), (event.model.y_range, event.y)
        if self._tap and all(
            at is not None and (at - axis.start) * (axis.end - at) >= 0 for axis, at in ranges
        ):
            self.work.answer(partial(self._tap, event.x, event.y))


class Stage:
    """Shows one view at a time, and draws it again when the window's size changes."""

    def __init__(self, work: Work) -> None:
        self._work, self.size = work, _USUAL
        self._followers: list[tuple[str, Callable[[], object]]] = []
        self._draw: Callable[[], Any] = pn.Spacer
        covering = {"position": "absolute", "inset": "0"}
        self._ruler = Ruler(
            margin=0, sizing_mode="stretch_both", styles=covering | {"pointer-events": "none"}
        )
        self._ruler.param.watch(work.guarded(self._resized), "size")
        self._content = pn.Column(sizing_mode="stretch_both", styles=covering | {"overflow": "auto"})
        self.view = pn.Column(
            self._ruler, self._content, sizing_mode="stretch_both", styles={"position": "relative"}
        )

    def _resized(self) -> None:
        width, height = (
            min(max(int(side), least), 8000) for side, least in zip(self._ruler.size, _SMALLEST, strict=True)
        )
        if not all(0 <= new - old < _NOTICED for new, old in zip((width, height), self.size, strict=True)):
            self.size = width, height
            if self._followers:
                self.show(self._draw)

    def show(self, draw: Callable[[], Any]) -> None:
        self._draw, self._followers = draw, []
        try:
            self._content.objects = [draw()]
        except Exception:
            self._content.objects = []  # the last view must not pass for this one
            raise

    def clear(self) -> None:
        """Stop updating the view, whose data are about to be replaced."""
        self._followers = []

    def redraw(self, topic: str) -> None:
        """Update the cells that follow `topic`."""
        with pn.io.hold(freeze=True):  # or Bokeh walks the whole page once for each plot
            for topics, update in self._followers:
                if topic in topics.split():
                    update()

    def empty(self, title: str, text: str) -> pn.pane.HTML:
        """A view that says what to do first."""
        return parts.html(parts.render("empty", title=title, text=text), sizing_mode="stretch_width")

    def columns(self, *columns: Sequence[Cell], shares: Sequence[float] = (), height: float = 1) -> pn.Row:
        """Columns that divide the width by their `shares`, and a share of the `height` among their cells."""
        shares, boxes = shares or [1] * len(columns), []
        for cells, share in zip(columns, shares, strict=True):
            width, total = int(self.size[0] * share / sum(shares)), sum(cell.share for cell in cells)
            sizes = [(width, int(height * self.size[1] * cell.share / total)) for cell in cells]
            boxes.append(
                pn.Column(*(cell.place(size, self._work) for cell, size in zip(cells, sizes, strict=True)))
            )
            self._followers += [(cell.follows, cell.update) for cell in cells]
        return pn.Row(*boxes)
