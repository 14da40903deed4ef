"""Reviewing and correcting one module's crystal map, for the crystal page and the scanner's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import holoviews as hv
import numpy as np
import panel as pn
import xarray as xr
from bokeh.models import CustomJS, PointDrawTool, WheelZoomTool

from workbench import pixellated, plots
from workbench.core.labels import flag_names
from workbench.dashboards import parts
from workbench.dashboards.page import Page
from workbench.dashboards.script import Name, call
from workbench.dashboards.stage import Card, Cell, Plot, verdict_card

Crystal = tuple[int, int]

_FIGURES = (
    "crystal_gain",
    "energy_resolution",
    "crystal_counts",
    "peak_to_valley",
    "resolvability",
    "status",
)
_FINAL = "Borders"
_GRIP = 14  # pixels round a peak within which the mouse takes hold of it
_SLIP = 0.03  # of the spacing: a shorter drag is a click with an unsteady hand
#: Bokeh takes a button that is held still for 0.3 s as a long press, and then ignores the drag.
_PATIENT = 'Bokeh.require("core/ui_gestures").UIGestures.press_threshold = 60000'
#: Sends the one marker that moved, and puts it back: the server decides where its peak goes.
_DROPPED = """
    const {i, j, x, y, x0, y0} = markers.data_source.data
    const n = x.findIndex((_, n) => x[n] != x0[n] || y[n] != y0[n])
    if (n < 0) return
    markers.tags = [Date.now(), i[n], j[n], x[n], y[n]]
    x[n] = x0[n]
    y[n] = y0[n]
    markers.data_source.change.emit()
"""


class Events(NamedTuple):
    """The events behind a map: how to read them, and their name in the script."""

    read: Callable[[], xr.Dataset]
    name: Name


class State(NamedTuple):
    """A map and the calls that made it. It is `stale` while its spectra are older than its borders."""

    title: str
    crystals: xr.Dataset
    lines: list[str]
    events: Events | None = None
    stale: bool = False

    def renewed(self) -> "State":
        """The state with spectra that are filled from the events again, if it is stale."""
        if not self.stale or self.events is None:
            return self
        crystals = pixellated.calibrate_energy(self.crystals, self.events.read())
        line = call("crystals", "pixellated.calibrate_energy", Name("crystals"), self.events.name)
        return self._replace(crystals=crystals, lines=[*self.lines, line], stale=False)


class Editor:
    """Every change adds a state to `history`, and Undo takes the last one off."""

    def __init__(self, page: Page) -> None:
        self._page, self.history = page, list[State]()
        self.selected: Crystal = (0, 0)
        self.phase = parts.widget(pn.widgets.RadioButtonGroup, options=[_FINAL])
        self.doubts = parts.widget(pn.widgets.MultiSelect, options={}, size=4, sizing_mode="stretch_both")
        self._accept = page.button(
            "Accept", lambda: self.edit(dict.fromkeys(self.doubts.value or [self.selected]))
        )
        self._accept_all = page.button(
            "Accept all", lambda: self.edit(dict.fromkeys(self.doubts.values)), disabled=True
        )
        self._undo = page.button("Undo", self.undo, disabled=True)
        self._renew = page.button(
            "Renew spectra", lambda: self.renew(lambda: None), disabled=False, visible=False, min_width=110
        )
        self._listing = False
        self._gripped: object = None
        page.on(lambda: page.stage.redraw("phase"), self.phase)
        page.on(self._listed_one, self.doubts)

    @property
    def state(self) -> State:
        return self.history[-1]

    @property
    def crystals(self) -> xr.Dataset:
        return self.state.crystals

    def start(self, history: list[State]) -> None:
        """Go on from the last of `history`, at its first doubtful crystal."""
        self.history = history
        self.selected = next(
            iter(self._doubtful().values()), (self.crystals.sizes["i"] // 2, self.crystals.sizes["j"] // 2)
        )
        phases = self.crystals["phase"].values.tolist() if "lattice_x" in self.crystals else []
        self.phase.param.update(options={**{p.capitalize(): p for p in phases}, _FINAL: _FINAL}, value=_FINAL)
        self._follow()

    def _doubtful(self) -> dict[str, Crystal]:
        review, names = (
            a.transpose("i", "j").values
            for a in (self.crystals["needs_review"], flag_names(self.crystals["status"]))
        )
        return {
            f"({i}, {j})  {names[i, j].replace('found', 'irregular')}": (i, j)
            for i, j in np.argwhere(review).tolist()
        }

    def _follow(self) -> None:
        """Set the widgets by the state."""
        doubtful, self._listing = self._doubtful(), True
        try:
            self.doubts.param.update(
                options=doubtful, value=[self.selected] * (self.selected in doubtful.values())
            )
        finally:
            self._listing = False
        self._accept_all.disabled, self._undo.disabled = not doubtful, len(self.history) < 2
        self._renew.visible = self.state.stale

    def _listed_one(self) -> None:
        if not self._listing and len(self.doubts.value) == 1:
            self.select(self.doubts.value[0])

    def select(self, crystal: Crystal) -> None:
        if crystal != self.selected:
            self.selected = crystal
            self._follow()
            self._page.stage.redraw("crystal")

    def _peaks(self) -> np.ndarray:
        return (
            (self.crystals["peak_x"].variable + 1j * self.crystals["peak_y"].variable)
            .transpose("i", "j")
            .values
        )

    def _tapped(self, x: float, y: float) -> None:
        peaks = self._peaks()
        i, j = np.unravel_index(np.nanargmin(abs(peaks - complex(x, y))), peaks.shape)
        self.select((int(i), int(j)))

    def _tapped_tile(self, x: float, y: float) -> None:
        i, j = np.clip([round(x), round(y)], 0, np.array(self._peaks().shape) - 1).tolist()
        self.select((i, j))

    def _push(self, state: State) -> None:
        self.history.append(state)
        self._follow()
        self._page.stage.redraw("map")

    def edit(self, peaks: Mapping[Crystal, tuple[float, float] | None]) -> None:
        """Move or accept peaks. After accepting one, go to the next that needs review."""
        self._page.work.require_idle()
        state, moved = self.state, any(peaks.values())
        edited = pixellated.edit_crystals(state.crystals, peaks)
        line = call("crystals", "pixellated.edit_crystals", Name("crystals"), dict(peaks))
        first = next(iter(peaks))
        others = [crystal for crystal in self.doubts.values if crystal not in peaks]
        self.selected = first if moved else min(others, key=lambda c: (c < first, c), default=self.selected)
        stale = state.stale or (moved and state.events is not None and "spectrum" in edited)
        stale &= edited.attrs["verdict"] != "failed"
        self._push(state._replace(crystals=edited, lines=[*state.lines, line], stale=stale))
        which = f"crystal {first}" if len(peaks) == 1 else f"{len(peaks)} crystals"
        self._page.work.say(f"Moved {which} and refitted its neighbours." if moved else f"Accepted {which}.")

    def undo(self) -> None:
        self._page.work.require_idle()
        if len(self.history) > 1:
            self.history.pop()
            self._follow()
            self._page.stage.redraw("map")
            self._page.work.say("Undone.")

    def renew(self, then: Callable[[], None]) -> None:
        """Fill the spectra again if borders have moved since they were filled, and `then` go on."""

        def renewed(state: State) -> None:
            self._push(state)
            then()

        if self.state.stale:
            self._page.work.run("Renewing the spectra", self.state.renewed, renewed)
        else:
            then()

    def _grips(self) -> dict[str, np.ndarray]:
        """An unseen marker on each peak, which remembers where it was put."""
        peaks = self._peaks()[: None if self.phase.value == _FINAL else 0]
        i, j = np.indices(peaks.shape, np.int32).reshape(2, -1)
        x, y = np.nan_to_num([peaks.real.ravel(), peaks.imag.ravel()])
        return {"i": i, "j": j, "x": x, "y": y, "x0": x.copy(), "y0": y.copy()}

    def _regrip(self, picture: Any) -> None:
        shown, self._gripped = self._gripped, (self.state.lines, self.phase.value)
        if (markers := picture.select_one({"name": "grips"})) is None:
            markers = picture.scatter("x", "y", source=self._grips(), size=_GRIP, alpha=0, name="grips")
            markers.selection_glyph = markers.glyph.clone(line_color="white", line_alpha=1, line_width=2)
            markers.nonselection_glyph = None
            markers.data_source.syncable = False
            markers.on_change(
                "tags", lambda attr, old, new: self._page.work.answer(lambda: self._dragged(*new[1:]))
            )
            picture.js_on_event("panend", CustomJS(args={"markers": markers}, code=_DROPPED))
            # A marker that a click left selected would be dragged along with the next.
            forget = CustomJS(args={"grips": markers.data_source}, code="grips.selected.indices = []")
            picture.js_on_event("tap", forget)
            picture.js_on_event("mouseenter", CustomJS(code=_PATIENT))
            tool = PointDrawTool(renderers=[markers], add=False, description="Drag peaks")
            picture.add_tools(tool)
            picture.toolbar.update(
                active_drag=None, active_multi=tool, active_scroll=picture.select_one(WheelZoomTool)
            )
        elif shown != self._gripped:  # not for a mere click, which may be the start of a drag
            markers.data_source.data = self._grips()

    def _dragged(self, i: int, j: int, x: float, y: float) -> None:
        peaks = self._peaks()
        if abs(complex(x, y) - peaks[i, j]) > _SLIP * np.nanmedian(abs(np.diff(peaks))):
            self.edit({(i, j): (float(f"{x:.6g}"), float(f"{y:.6g}"))})

    def _picture(self, cell: Plot) -> hv.Overlay:
        phase = None if self.phase.value == _FINAL else self.phase.value
        title = None if phase else "Drag a peak to move it; red rings need review"
        return plots.crystal_map(
            self.crystals, phase, selected=self.selected, title=title, size=min(cell.size) - 100
        )

    def _facts(self) -> dict[str, Any]:
        one = self.crystals[["status", "crystal_counts", "peak_to_valley", "resolvability"]].isel(
            i=self.selected[0], j=self.selected[1]
        )
        facts = {
            "Status": flag_names(one["status"]).item(),
            "Counts": f"{one['crystal_counts'].item():,.0f}",
            "Peak to valley": f"{one['peak_to_valley'].item():.1f}",
            "Peak FWHM over spacing": f"{one['resolvability'].item():.2f}",
        }
        return {
            "title": f"Crystal {self.selected}",
            "facts": facts,
            "text": "Spectra need events; this map is of an image."
            * (self.crystals.attrs["verdict"] != "failed"),
        }

    def _detail(self, share: float = 1) -> Cell:
        if "spectrum" in self.crystals:
            return Plot(lambda: plots.crystal_spectrum(self.crystals, *self.selected), "map crystal", share)
        return Card(self._facts, "map crystal", share)

    def view(self) -> Any:
        """The flood with its peaks, the doubtful crystals, and the chosen one's spectrum."""

        def verdict() -> dict[str, Any]:
            card = verdict_card(self.state.title, [self.crystals])
            return card | {"figures": card["figures"][2:4]}

        picture: Plot = Plot(
            lambda: self._picture(picture), "map crystal phase", tap=self._tapped, drawn=self._regrip
        )
        buttons = parts.row(self._accept, self._accept_all, self._undo, self._renew)
        tools = pn.Column(self.phase, self.doubts, buttons, sizing_mode="stretch_both", margin=(0, 10))
        stage = self._page.stage
        left = min(stage.size[1] + 50, stage.size[0] - 390)
        return stage.columns(
            [picture],
            [Card(verdict, "map", 0.5), Cell(lambda: [tools], share=0.8), self._detail(1.1)],
            shares=[left, stage.size[0] - left],
        )

    def maps(self) -> Any:
        """Gain, resolution and the quality of the peaks, crystal by crystal."""

        def draw(name: str) -> hv.Overlay:
            return plots.crystal_values(self.crystals, name, self.selected)

        names = [name for name in _FIGURES if name in self.crystals][:4]
        cells = [Plot(partial(draw, name), "map crystal", tap=self._tapped_tile) for name in names]
        figures = Card(lambda: verdict_card("Module", [self.crystals]), "map")
        return self._page.stage.columns(cells[::2], cells[1::2], [self._detail(), figures])
