"""The crystal map of one pixellated module."""

from collections.abc import Callable
from typing import Any

import xarray as xr

from workbench import pixellated
from workbench.dashboards import parts
from workbench.dashboards.editor import Editor, Events, State
from workbench.dashboards.fields import ArrayFields
from workbench.dashboards.page import Page, Step, stem_of
from workbench.dashboards.script import Name, call

MAP, FIGURES = "Map", "Gain and resolution"


class CrystalsPage(Page):
    """Maps a module's crystals, and lets the user correct them."""

    address = "./crystals"
    purpose = "From a flood to each crystal's peak, border and energy scale. Drag a peak to correct it."
    opens = ("crystal_map",)

    @staticmethod
    def suits(row: Any) -> bool:
        return row.type != "monolithic" and row.role in ("flood", "") and not row.many_modules

    def build(self) -> dict[str, Step]:
        self.source = self.picker("Flood or events", ("", "flood", "events", "folder"), self.suits)
        self.array = ArrayFields()
        self.editor = Editor(self)
        controls = [
            parts.heading("Module"),
            self.source.view,
            self.array.view,
            self.button("Map crystals", self.begin, color="primary"),
        ]
        return {
            MAP: Step(controls, lambda: self.editor.view() if self.editor.history else self._empty()),
            FIGURES: Step(controls, lambda: self.editor.maps() if self.editor.history else self._empty()),
        }

    def _empty(self) -> Any:
        return self.stage.empty("Map a module", "Choose a flood image or its events, and press Map crystals.")

    def results(self) -> dict[str, xr.Dataset]:
        return {"crystals": self.editor.crystals} if self.editor.history else {}

    def lines(self) -> list[str]:
        return self.editor.state.lines if self.editor.history else []

    def settle(self, then: Callable[[], None]) -> None:
        self.editor.renew(then)

    def corrected(self) -> bool:
        return len(self.editor.history) > 1

    def begin(self) -> None:
        self.confirm_discarding()
        choice, size = self.source.choice, self.array.values
        lines = [
            choice.line("source", "io.read_flood_or_events"),
            call("crystals", "map_crystals", Name("source"), **size),
        ]

        def mapped() -> State:
            source = self.folder.source(choice.name, **choice.options).read()
            events = None if "counts" in source else Events(lambda: source, Name("source"))
            return State(
                stem_of(choice.name),
                pixellated.map_crystals(source, **size),
                lines,
                events,
            )

        self.work.run(f"Mapping {choice.name}", mapped, self._use)

    def restore(self, name: str) -> Callable[[], None]:
        state = State(
            stem_of(name).removesuffix("-crystals"),
            self.folder.load(name, self.opens),
            [call("crystals", "load", name)],
        )
        return lambda: self._use(state)

    def _use(self, state: State) -> None:
        self.stage.clear()
        self.editor.start([state])
        self.present(MAP)

    def subject(self) -> str:
        return self.editor.state.title
