"""Depth resolution from a slanted beam, for several calibrations side by side."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import pandas as pd
import panel as pn
import xarray as xr

from workbench import analysis, monolithic, plots
from workbench.analysis.located import has_values
from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.fields import CrystalFields
from workbench.dashboards.folder import saved_kind
from workbench.dashboards.page import Page, Step, stem_of
from workbench.dashboards.picker import Choice
from workbench.dashboards.scan import is_scan
from workbench.dashboards.script import Name, call
from workbench.dashboards.stage import Card, Cell, Plot, verdict_card

BEAM, METHODS = "Beam", "Methods side by side"
_METHODS = ("joint", "paper", "embedding")
_UNCHOSEN = "Choose one…"
_MOST_RUNS = 6  # that fit side by side


class Run(NamedTuple):
    """One calibration's measurement. A saved result comes without its events and model."""

    result: xr.Dataset
    lines: list[str]
    found: xr.Dataset | None = None
    model: xr.Dataset | None = None

    @classmethod
    def of(cls, found: xr.Dataset, lines: list[str], settings: dict[str, Any]) -> "Run":
        """Measure located events: those in the photopeak, if they have energies and no window yet."""
        if has_values(found, "energy") and "energy_window" not in found.attrs:
            found = analysis.in_photopeak(found)
            lines = [*lines, call("found", "analysis.in_photopeak", Name("found"))]
        lines = [*lines, call("result", "slanted_beam_resolution", Name("found"), **settings)]
        return cls(analysis.slanted_beam_resolution(found, **settings), lines, found)


class DoiPage(Page):
    """Measures the width of a slanted beam in three slabs."""

    address = "./doi"
    purpose = "Depth resolution from a slanted beam: its profiles, fits and intervals, method by method."
    opens = ("slanted_beam_resolution",)

    @staticmethod
    def suits(row: Any) -> bool:
        return row.type != "pixellated" and row.role in ("slanted", "") and not row.many_modules

    def build(self) -> dict[str, Step]:
        self.runs: dict[str, Run] = {}
        self._paired = _UNCHOSEN
        self._terms: object = None
        self._scan: Choice | None = None
        self._models: dict[str, xr.Dataset] = {}
        self.source = self.picker("Slanted beam", ("", "events", "located_events", "folder"), self.suits)
        self.calibration = self.picker(
            "Scan or saved model", ("forward_model", "", "events", "folder"), is_scan, first=_UNCHOSEN
        )
        self.angle, self.width = (
            parts.number(name, placeholder="as stated") for name in ("Angle, degrees", "Beam FWHM, mm")
        )
        self.methods = parts.widget(pn.widgets.CheckButtonGroup, options=list(_METHODS), value=["joint"])
        self.crystal = CrystalFields()
        self._fitting = parts.column(self.methods, self.crystal.view)
        self.shown = parts.widget(pn.widgets.Select, "Shown", options=[], visible=False)
        self.on(self._pair, self.source.select)
        self.on(self._reveal, self.calibration.select)
        self.on(self.present, self.shown)
        controls = [
            parts.heading("Beam"), self.source.view, parts.row(self.angle, self.width),
            parts.heading("Calibration"), self.calibration.view, self._fitting,
            self.button("Measure", self.begin, color="primary"),
        ]  # fmt: skip
        return {BEAM: Step([*controls, self.shown], self._one), METHODS: Step(controls, self._all)}

    def _pair(self) -> None:
        """Choose the catalog's scan of the beam's own detector. Anything else is for the user to choose."""
        catalog, chosen = self.source.listed.catalog, self.calibration.select.value
        if self.calibration.is_default or chosen == self._paired:
            beam = catalog.get(self.source.select.value)
            scans = [
                name
                for name, row in catalog.items()
                if beam and is_scan(row) and row.detector == beam.detector
            ]
            self._paired = scans[0] if scans else _UNCHOSEN
            self.calibration.set(self._paired)
        self._reveal()

    def _reveal(self) -> None:
        self.calibration.view.visible = self.source.kind != "located_events"
        self._fitting.visible = self.calibration.view.visible and not (
            self.calibration.is_default or self.calibration.kind == "forward_model"
        )
        entry = self.calibration.listed.catalog.get(self.calibration.select.value)
        self.crystal.view.visible = entry is None or not entry.type  # a catalog describes its detectors

    def offer(self, offer: Any) -> None:
        super().offer(offer)
        self._pair()

    def results(self) -> dict[str, xr.Dataset]:
        models = {f"{label} model": run.model for label, run in self.runs.items() if run.model is not None}
        return {f"{label} resolution": run.result for label, run in self.runs.items()} | models

    def reported(self) -> list[xr.Dataset]:
        return [run.result.assign_attrs(label=label) for label, run in self.runs.items()]

    def lines(self) -> list[str]:
        if not self.runs:
            return []
        return [
            "results = {}",
            *(
                line
                for label, run in self.runs.items()
                for line in ["", *run.lines, f"results[{label!r}] = result"]
            ),
        ]

    def begin(self) -> None:
        beam, calibration, methods = self.source.choice, self.calibration.choice, list(self.methods.value)
        crystal = self.crystal.values if self.crystal.view.visible else {}
        settings = {"angle": self.angle.value, "beam_width": self.width.value}

        def measure() -> dict[str, Run]:
            if self._is(beam, "located_events"):
                found = self.folder.load(beam.name, ["located_events"]).compute()
                return {stem_of(beam.name): Run.of(found, [call("found", "load", beam.name)], settings)}
            events, runs = self.folder.source(beam.name, **beam.options).read_events(), {}
            for label, (model, lines) in self._calibrated(calibration, methods, crystal).items():
                lines += [
                    beam.line("beam", "read_events"),
                    call("found", "locate", Name("model"), Name("beam")),
                ]
                run = Run.of(monolithic.locate(model, events).compute(), lines, settings)
                runs[label] = run._replace(model=model if label in methods else None)
            return runs

        def measured(runs: dict[str, Run]) -> None:
            # Calibrations are compared on one beam, measured alike. Located events bring their own.
            terms = None if self._is(beam, "located_events") else beam, settings
            if self._terms not in (None, terms):
                self.runs, self._scan = {}, None
            if any(run.model is not None for run in runs.values()):
                self._scan = self._scan or calibration
                if calibration != self._scan:
                    runs = {f"{label} on {stem_of(calibration.name)}": run for label, run in runs.items()}
            self._terms, self.stem = terms, stem_of(beam.name)
            self._add(runs)

        self.work.run(f"Measuring {beam.name}", measure, measured)

    def _is(self, choice: Choice, kind: str) -> bool:
        return saved_kind(self.folder.path(choice.name)) == kind

    def _calibrated(
        self, choice: Choice, methods: list[str], crystal: dict[str, Any]
    ) -> dict[str, tuple[xr.Dataset, list[str]]]:
        """Each model, and the calls that give it."""
        if choice.name == _UNCHOSEN:
            raise WorkbenchError("Choose a scan or a saved model of the camera that recorded this beam.")
        if self._is(choice, "forward_model"):
            return {
                stem_of(choice.name): (
                    self.folder.load(choice.name, ["forward_model"]),
                    [call("model", "load", choice.name)],
                )
            }
        if not methods:
            raise WorkbenchError("Choose at least one method, or a saved model.")
        scan, models = self.folder.source(choice.name, **choice.options).read_events(), {}
        for method in methods:
            lines = [
                choice.line("scan", "read_events"),
                call("model", "calibrate", Name("scan"), **crystal, method=method),
            ]
            # A new angle or beam must not cost another calibration.
            key = repr((lines, scan.attrs.get("inputs"), scan.attrs.get("parameters")))
            if key not in self._models:
                model = monolithic.calibrate(scan, **crystal, method=method)
                self._models = dict(list(self._models.items())[1 - len(_METHODS) :]) | {key: model}
            models[method] = self._models[key], lines
        return models

    def restore(self, name: str) -> Callable[[], None]:
        run = Run(self.folder.load(name, self.opens), [call("result", "load", name)])

        def use() -> None:
            self.stem = self.stem if self.runs else "doi"
            self._add({stem_of(name).removesuffix("-resolution"): run})

        return use

    def _add(self, runs: dict[str, Run]) -> None:
        kept = [(label, run) for label, run in self.runs.items() if label not in runs]
        self.runs = dict([*kept, *runs.items()][-_MOST_RUNS:])
        before = self.shown.value
        self.shown.param.update(options=list(self.runs), value=next(iter(runs)), visible=len(self.runs) > 1)
        if self.shown.value == before:
            self.present()

    def _empty(self) -> Any:
        return self.stage.empty(
            "Measure depth resolution",
            "Choose a slanted beam, and a scan or a saved model of the same camera. Then press Measure.",
        )

    def _picture(self, label: str, title: str) -> Plot:
        result, _, found, _ = self.runs[label]
        return Plot(
            lambda: (
                plots.slanted_picture(result, title)
                if found is None
                else plots.slanted_beam(found, result, title)
            )
        )

    def _one(self) -> Any:
        if (label := self.shown.value) not in self.runs:
            return self._empty()
        result, _, found, model = self.runs[label]
        behind = [each for each in (result, found, model) if each is not None]
        top = [
            self._picture(label, "The beam and its slabs"),
            Plot(lambda: plots.slanted_widths(result)),
            Card(lambda: verdict_card(label, behind) | {"figures": verdict_card(label, [result])["figures"]}),
        ]
        profiles = [
            Plot(partial(plots.slanted_profile, result, slab)) for slab in result["slab"].values.tolist()
        ]
        return pn.Column(
            self.stage.columns(*zip(top), shares=(1.2, 0.8, 1), height=0.52),
            self.stage.columns(*zip(profiles), height=0.48),
        )

    def _table(self) -> dict[str, Any]:
        def widths(result: xr.Dataset) -> dict[str, str]:
            rows = result[["fwhm", "fwhm_low", "fwhm_high"]].to_pandas()
            return {
                slab: f"{fwhm:.2f} ± {(high - low) / 2:.2f}" if fwhm > 0 else "none"
                for slab, fwhm, low, high in rows.itertuples()
            }

        table = pd.DataFrame({label: widths(run.result) for label, run in self.runs.items()}).T
        advice = "Measure with another method or a saved model to add it here." * (len(self.runs) == 1)
        return {"title": "FWHM in mm, with 95 % intervals", "table": table, "text": advice}

    def _all(self) -> Any:
        if not self.runs:
            return self._empty()
        results = {label: run.result for label, run in self.runs.items()}
        top = [
            Plot(lambda: plots.slanted_widths(results)),
            Plot(lambda: plots.slanted_widths(results, "depth_fwhm")),
            Card(self._table),
        ]
        pictures: list[Cell] = [self._picture(label, label) for label in list(results)[-3:]]
        pictures += [Cell(list) for _ in range(3 - len(pictures))]
        return self.stage.columns(*zip(top, pictures, strict=True), shares=(1, 1, 1.15))
