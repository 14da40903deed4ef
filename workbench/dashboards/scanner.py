"""A whole scanner: every module's verdict, its figures and drift, and one module to review and correct."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import panel as pn
import xarray as xr
from bokeh.models import ColumnDataSource
from bokeh.models.widgets.tables import DataTable, NumberFormatter, StringFormatter, TableColumn

from workbench import analysis, io, plots, scanner
from workbench.core.provenance import kind_of
from workbench.core.stacking import outcome_of
from workbench.dashboards import parts
from workbench.dashboards.editor import Editor, Events, State
from workbench.dashboards.fields import ArrayFields, CrystalFields
from workbench.dashboards.page import Page, Step, stem_of
from workbench.dashboards.script import Name, call
from workbench.dashboards.stage import Card, Cell, Plot, verdict_card
from workbench.plots.scanner import module_at, module_grid, module_ranking, scanner_figures

OVERVIEW, MODULE, FIGURES = "Overview", "Module", "Its gain and resolution"
#: The figures that the table shows, under short headings.
_COLUMNS = {
    "to_review": ("to review", "0"),
    "gain": ("gain", "0.00"),
    "energy_resolution": ("FWHM, %", "0.0"),
    "position_error": ("error, mm", "0.00"),
    "gain_change": ("gain drift, %", "+0.0"),
    "peak_shift": ("shift, %", "0.0"),
}
_VERDICT_COLOURS = {"good": "#075c43", "review": "#a66a00", "failed": "#b3261e"}


class Survey(NamedTuple):
    """A stack with the calls that made it, the earlier one with its own, and their summary."""

    stack: xr.Dataset
    lines: list[str]
    sources: dict[str, io.Source]
    earlier: xr.Dataset | None = None
    earlier_name: str = ""
    summary: xr.Dataset = xr.Dataset()

    def summarised(self) -> "Survey":
        return self._replace(summary=scanner.summarise_modules(self.stack, self.earlier))


class ScannerPage(Page):
    """Maps or calibrates every module, and shows the worst first."""

    address = "./scanner"
    purpose = "Every module's verdict, gain, resolution and drift at a glance. Click through to correct one."
    opens = ("crystal_map stack", "forward_model stack")

    @staticmethod
    def suits(row: Any) -> bool:
        return bool(row.many_modules)

    def build(self) -> dict[str, Step]:
        self.survey: Survey | None = None
        self.editor = Editor(self)
        #: Each reviewed module's states, and the last of them that the stack holds.
        self._histories: dict[str, list[State]] = {}
        self._stacked: dict[str, State] = {}
        widgets = pn.widgets
        self.source = self.picker("Modules", ("folder",), self.suits)
        self.type = parts.widget(
            widgets.RadioButtonGroup, options={"Pixellated": "pixellated", "Monolithic": "monolithic"}
        )
        self.array = ArrayFields()
        self.crystal = CrystalFields()
        self.earlier = self.picker("Drift since", self.opens, first="No earlier calibration")
        self.figure = parts.widget(widgets.Select, "Figure", options=[])
        self._viewing = parts.column(
            self.figure, self.earlier.view, parts.row(self.button("Compare", self.compare)), visible=False
        )
        self.module = parts.widget(widgets.Select, "Module, worst first", options=[])
        self.on(self._typed, self.source.select)
        self.on(self._reveal, self.type)
        self.on(lambda: self.stage.redraw("figure"), self.figure)
        self.on(lambda: self.present() if self.tabs.value in (MODULE, FIGURES) else None, self.module)
        self._reveal()
        run = self.button("Run all modules", self.begin, color="primary")
        fields = self.source.view, self.type, self.array.view, self.crystal.view
        steps = parts.row(
            self.button("Previous", partial(self._step, -1)), self.button("Next", partial(self._step, 1))
        )
        hint = "Corrections go into the scanner's results when you return to the overview, or save."
        one = self.step(
            partial(self._one, self.editor.view, self._camera), "Module", self.module, steps, hint=hint
        )
        return {
            OVERVIEW: self.step(self._overview, "Scanner", *fields, run, self._viewing),
            MODULE: one,
            FIGURES: one._replace(view=partial(self._one, self.editor.maps, self._camera_figures)),
        }

    def _typed(self) -> None:
        if (row := self.source.listed.catalog.get(self.source.select.value)) is not None and row.type:
            self.type.value = row.type

    def _reveal(self) -> None:
        self.array.view.visible = self.type.value == "pixellated"
        self.crystal.view.visible = not self.array.view.visible

    def results(self) -> dict[str, xr.Dataset]:
        return {"modules": self.survey.stack, "summary": self.survey.summary} if self.survey else {}

    def lines(self) -> list[str]:
        if (survey := self.survey) is None:
            return []
        lines = list(survey.lines)
        for name, history in self._histories.items():
            if len(history) > 1:
                lines += [
                    *history[-1].lines,
                    call("stack", "scanner.replace_module", Name("stack"), name, Name("crystals")),
                ]
        return [
            *lines,
            call("summary", "scanner.summarise_modules", Name("stack"), earlier=survey.earlier_name or None),
        ]

    def begin(self) -> None:
        choice, maps = self.source.choice, self.type.value == "pixellated"
        settings = self.array.values if maps else self.crystal.values
        settings = {key: value for key, value in settings.items() if value is not None}
        function = "map_modules" if maps else "calibrate_modules"
        lines = [
            choice.line("modules", "io.list_modules"),
            call("stack", f"scanner.{function}", Name("modules"), **settings),
        ]

        def run() -> Survey:
            modules = self.folder.modules(choice.name, **choice.options)
            return Survey(
                getattr(scanner, function)(modules, **settings), lines, {m.name: m for m in modules}
            ).summarised()

        self.confirm_discarding()
        self.work.run(f"Running {choice.name}", run, partial(self._use, stem_of(choice.name)))

    def restore(self, name: str) -> Callable[[], None]:
        survey = Survey(self.folder.load(name, self.opens), [call("stack", "load", name)], {}).summarised()
        return partial(self._use, stem_of(name).removesuffix("-modules"), survey)

    def corrected(self) -> bool:
        return any(len(history) > 1 for history in self._histories.values())

    def compare(self) -> None:
        """Measure the drift since the chosen earlier calibration, or stop doing so."""
        if (survey := self.survey) is not None:
            name = "" if self.earlier.is_default else self.earlier.choice.name

            def compared() -> Survey:
                return survey._replace(
                    earlier=self.folder.load(name, self.opens) if name else None, earlier_name=name
                ).summarised()

            def show(survey: Survey) -> None:
                self._update(survey)
                self.figure.value = next(
                    (f for f in ("gain_change", "peak_shift") if f in survey.summary), self.figure.value
                )
                self.present()

            self.work.run("Measuring drift", compared, show)

    def _use(self, stem: str, survey: Survey) -> None:
        self.stem, self._histories, self._stacked = stem, {}, {}
        self._update(survey)
        self.earlier.select.value = self.earlier.select.values[0]
        self.module.value = self.module.values[0]
        self.figure.value = "gain" if "gain" in self.figure.values else self.figure.value
        self.present(OVERVIEW)

    def _update(self, survey: Survey) -> None:
        summary, self.survey, self._viewing.visible = survey.summary, survey, True
        self.stage.clear()
        parts.relist(
            self.module,
            {f"{name}: {verdict}": name for name, verdict in summary["verdict"].to_series().items()},
        )
        parts.relist(
            self.figure, {summary[name].attrs["long_name"]: name for name in scanner_figures(summary)}
        )

    def _pending(self) -> list[str]:
        return [name for name, history in self._histories.items() if history[-1] is not self._stacked[name]]

    def settle(self, then: Callable[[], None]) -> None:
        survey, pending = self.survey, {name: self._histories[name][-1] for name in self._pending()}
        if survey is None or not pending:
            then()
            return

        def restack() -> tuple[Survey, dict[str, State]]:
            states, stack = {name: state.renewed() for name, state in pending.items()}, survey.stack
            for name, state in states.items():
                stack = scanner.replace_module(stack, name, state.crystals)
            return survey._replace(stack=stack).summarised(), states

        def restacked(outcome: tuple[Survey, dict[str, State]]) -> None:
            for name, state in outcome[1].items():
                self._histories[name][-1] = self._stacked[name] = state
            self._update(outcome[0])
            self.present()
            then()

        self.work.run("Putting the corrections in", restack, restacked)

    def review(self, name: str | None) -> None:
        """Go to one module."""
        if name is not None:
            self.module.value = name
            self.present(MODULE)

    def _step(self, by: int) -> None:
        if names := self.module.values:
            self.module.value = names[(names.index(self.module.value) + by) % len(names)]

    def _empty(self) -> Any:
        return self.stage.empty(
            "Survey a scanner",
            "Choose a catalog entry, or a folder with a file or subfolder for each module, and run it.",
        )

    def _table(self, summary: xr.Dataset) -> list[Any]:
        shown = {name: look for name, look in _COLUMNS.items() if name in summary}
        rows = {name: summary[name].values.tolist() for name in ("module", "verdict", "verdict_reason")}
        colours = {"colour": [_VERDICT_COLOURS[verdict] for verdict in rows["verdict"]]}
        source = ColumnDataSource(rows | colours | {name: summary[name].values for name in shown})
        verdict = StringFormatter(text_color={"field": "colour"}, font_style="bold")
        columns = [
            TableColumn(field="module", title="module", width=140),
            TableColumn(field="verdict", title="verdict", width=70, formatter=verdict),
            *(
                TableColumn(
                    field=name,
                    title=title,
                    width=88,
                    formatter=NumberFormatter(format=form, nan_format="", text_align="left"),
                )
                for name, (title, form) in shown.items()
            ),
            TableColumn(
                field="verdict_reason", title="why", width=self.stage.size[0] - 260 - 88 * len(shown)
            ),
        ]

        def chosen(attr: str, old: list[int], new: list[int]) -> None:
            with self.work.guard():
                self.review(rows["module"][new[0]] if new else None)

        source.selected.on_change("indices", chosen)
        table = DataTable(
            source=source,
            columns=columns,
            index_position=None,
            reorderable=False,
            sizing_mode="stretch_both",
            stylesheets=[parts.WIDGET_STYLE],
        )
        return [pn.pane.Bokeh(table, margin=(0, 14, 6, 14))]

    def _overview(self) -> Any:
        if self.survey is None:
            return self._empty()
        if self._pending() and not self.work.busy:
            self.settle(lambda: None)
        summary = self.survey.summary

        def tap(x: float, y: float) -> None:
            self.review(module_at(summary, x, y))

        top = self.stage.columns(
            [Plot(lambda: module_grid(summary), tap=tap)],
            [Plot(lambda: module_grid(summary, self.figure.value), "figure", tap=tap)],
            [Plot(lambda: module_ranking(summary, self.figure.value), "figure")],
            height=0.52,
        )
        tally = {
            "title": self.stem,
            "verdict": summary.attrs["verdict"],
            "text": f"{summary.attrs['verdict_reason']} Click one to review it.",
        }
        return pn.Column(
            top,
            self.stage.columns(
                [Card(lambda: tally, share=0.2), Cell(lambda: self._table(summary), share=0.8)], height=0.48
            ),
        )

    def _one(self, crystals: Callable[[], Any], camera: Callable[[xr.Dataset], Any]) -> Any:
        if (survey := self.survey) is None:
            return self._empty()
        name = self.module.value
        outcome = outcome_of(survey.stack, name)
        if isinstance(outcome, str):
            return self.stage.empty(f"{name} failed", outcome)
        if kind_of(outcome) != "crystal_map":
            return camera(outcome)
        if name not in self._histories:
            source, events = survey.sources.get(name), None
            if source is not None:
                events = Events(source.read, Name(f"modules[{list(survey.sources).index(name)}].read()"))
            state = State(
                name, outcome, [call("crystals", "scanner.select_module", Name("stack"), name)], events
            )
            self._histories[name], self._stacked[name] = [state], state
        if self.editor.history is not self._histories[name]:
            self.editor.start(self._histories[name])
        return crystals()

    def _camera(self, model: xr.Dataset) -> Any:
        return self.stage.columns(
            [
                Plot(lambda: plots.channel_map(model, title="Channel health")),
                Plot(lambda: plots.scan_map(model)),
            ],
            [Plot(lambda: plots.cut_flow(model)), Plot(lambda: plots.response_map(model))],
            [Card(lambda: verdict_card(self.module.value, [model]))],
        )

    def _camera_figures(self, model: xr.Dataset) -> Any:
        return self.stage.columns(
            [Plot(lambda: plots.scan_map(model, "photopeak")), Plot(lambda: plots.spectrum(model))],
            [
                Plot(lambda: plots.channel_map(model, "photoelectron")),
                Plot(lambda: plots.bound_map(analysis.cramer_rao_bound(model))),
            ],
        )
