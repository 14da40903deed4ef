"""The monolithic camera, in steps: data, filter, embed, refine, validate."""

from collections.abc import Callable
from typing import Any

import panel as pn
import xarray as xr

from workbench import analysis, monolithic, plots
from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.fields import CrystalFields
from workbench.dashboards.fits import Calibration, Validation
from workbench.dashboards.page import Page, Step, stem_of
from workbench.dashboards.scan import Embedded, Preview, is_scan
from workbench.dashboards.script import Name, call
from workbench.dashboards.stage import Card, Plot, verdict_card
from workbench.events.scan import Window
from workbench.monolithic.grid import DEPTH_NODES
from workbench.monolithic.joint import EM_WINDOW

DATA, FILTER, EMBED, REFINE, VALIDATE = "1  Data", "2  Filter", "3  Embed", "4  Refine", "5  Validate"
_METHODS = {
    "Joint EM over all beams": "joint",
    "The paper's: LLE, then EM": "paper",
    "Depth Embedding alone": "embedding",
    "2-D, without depth": "2d",
}

_HINTS = {
    FILTER: "Each beam has its own photopeak. The joint method takes a wide window, and weighs scattered "
    "events out itself.",
    EMBED: "Click a beam. Its photopeak events should lie along one curve, with the colour running along it.",
    REFINE: "Click a beam to see the fitted response there.",
    VALIDATE: "Holding out fits a second model to the other four fifths. The one that you save uses the "
    "whole scan.",
}


class CameraPage(Page):
    """Calibrates a monolithic camera from a pencil-beam scan."""

    address = "./camera"
    purpose = "From a pencil-beam scan to a 3-D response: check, filter, embed, refine and validate."
    opens = ("forward_model",)

    @staticmethod
    def suits(row: Any) -> bool:
        return is_scan(row)

    def build(self) -> dict[str, Step]:
        self.scan: Preview | None = None
        self.calibration: Calibration | None = None
        self.validation: Validation | None = None
        self._embedded: Embedded | None = None
        self.place = (0.0, 0.0)
        widgets = pn.widgets
        self.source = self.picker("Scan", ("folder", "", "events"), self.suits)
        self.crystal = CrystalFields()
        self.automatic = parts.widget(widgets.Checkbox, "The method's own window", value=True, margin=(8, 4))
        self.window = parts.slider(
            widgets.RangeSlider, "Window over the photopeak", start=0.2, end=3, step=0.01
        )
        self.window.value = EM_WINDOW
        self.embedding = parts.widget(widgets.RadioButtonGroup, options={"PCA": "pca", "LLE": "lle"})
        self.depth = parts.slider(widgets.FloatSlider, "Depth in mm", end=15, step=1, value=7, format="0.0")
        self.turn = parts.slider(widgets.IntSlider, "Turn the manifold", end=90, step=5, value=30)
        self.method = parts.widget(widgets.Select, "Method", options=_METHODS)
        self.test = self.picker(
            "Test events",
            ("folder", "", "events"),
            lambda row: (
                row.type != "pixellated" and row.role in ("scan", "flood", "") and not row.many_modules
            ),
            first="A held-out fifth of the scan",
        )
        self.axis = parts.widget(
            widgets.Select, "Bound on", options={"depth": "sigma_z", "x": "sigma_x", "y": "sigma_y"}
        )
        self.on(self._window_moved, self.window)
        self.on(self._own_window, self.automatic, self.method)
        self.on(lambda: self.stage.redraw("depth"), self.depth, self.axis)
        self.on(lambda: self.stage.redraw("turn"), self.turn)
        self.on(lambda: self.stage.redraw("beam"), self.embedding)
        opening, fit, test = (
            self.button(label, action, color="primary")
            for label, action in (
                ("Open", self.begin),
                ("Calibrate", self.calibrate),
                ("Validate", self.validate),
            )
        )
        steps: dict[str, Any] = {
            DATA: (
                self._data,
                "Data",
                self.source.view,
                opening,
                parts.heading("Crystal"),
                self.crystal.view,
            ),
            FILTER: (self._filter, "Energy window", self.method, self.automatic, self.window),
            EMBED: (self._embed, "Depth Embedding", self.embedding, self.depth, self.turn),
            REFINE: (self._refine, "Calibration", self.method, fit, self.depth),
            VALIDATE: (self._validate, "Validation", self.test.view, test, self.axis, self.depth),
        }
        return {name: self.step(*step, hint=_HINTS.get(name, "")) for name, step in steps.items()}

    def results(self) -> dict[str, xr.Dataset]:
        if self.calibration is None:
            return {}
        tests = self.validation.results if self.validation else {}
        return {"model": self.calibration.model, **tests, "bound": self.calibration.bound}

    def lines(self) -> list[str]:
        if self.calibration is None:
            return [self.scan.line] if self.scan else []
        return [*self.calibration.lines, *(self.validation.lines if self.validation else [])]

    def begin(self) -> None:
        choice = self.source.choice

        def opened(scan: Preview) -> None:
            self.stage.clear()
            self.scan, self.stem, self._embedded = scan, stem_of(choice.name), None
            self.calibration = self.validation = None
            self.crystal.follow(scan.events)
            self._centre(scan.spectra)
            self._own_window()
            self.present(DATA)

        self.work.run(f"Opening {choice.name}", lambda: Preview(self.folder, choice), opened)

    def calibrate(self) -> None:
        scan = self._opened()
        settings = {**self.crystal.values, "method": self.method.value, "window": self.window_given}
        lines = [scan.line, call("model", "calibrate", Name("scan"), **settings)]
        self.work.run(
            "Calibrating",
            lambda: Calibration.of(monolithic.calibrate(scan.events, **settings), lines, settings),
            self._use,
        )

    def restore(self, name: str) -> Callable[[], None]:
        calibration = Calibration.of(self.folder.load(name, self.opens), [call("model", "load", name)])

        def use() -> None:
            self.stem = stem_of(name).removesuffix("-model")
            self._use(calibration)

        return use

    def _use(self, calibration: Calibration) -> None:
        self.stage.clear()
        self.calibration, self.validation = calibration, None
        self.axis.value = "sigma_z" if calibration.bound["sigma_z"].notnull().any() else "sigma_x"
        self._span_depth(calibration.model.attrs.get("thickness"))
        if calibration.settings is None:
            self._centre(calibration.model)
        self.present(REFINE)

    def validate(self) -> None:
        if self.calibration is None:
            raise WorkbenchError("There is no model to validate. Calibrate in step 4, or open a saved one.")
        model, settings = self.calibration.model, self.calibration.settings
        if not self.test.is_default:
            choice = self.test.choice
            lines = [choice.line("test", "read_events"), call("found", "locate", Name("model"), Name("test"))]

            def locate() -> xr.Dataset:
                return monolithic.locate(
                    model, self.folder.source(choice.name, **choice.options).read_events()
                )

        elif settings is None:
            raise WorkbenchError(
                "Nothing can be held out of a saved model. Choose test events that it has not seen."
            )
        else:
            scan = self._opened()
            lines = [*scan.drawing, call("found", "analysis.locate_held_out", Name("scan"), **settings)]

            def locate() -> xr.Dataset:
                return analysis.locate_held_out(scan.sample, **settings)

        def measured(validation: Validation) -> None:
            self.validation = validation
            self.present(VALIDATE)

        self.work.run("Validating", lambda: Validation.of(locate(), lines), measured)

    def _opened(self) -> Preview:
        if self.scan is None:
            raise WorkbenchError("No scan is open. Open one in step 1.")
        return self.scan

    @property
    def window_given(self) -> Window | None:
        """The window that the calibration is given."""
        return (
            None if self.automatic.value else (round(self.window.value[0], 2), round(self.window.value[1], 2))
        )

    @property
    def _own(self) -> Window | None:
        return EM_WINDOW if self.method.value == "joint" else None

    def _own_limits(self) -> Window:
        return self._own or (self.scan.adaptive_window if self.scan else (0.83, 1.2))

    def _own_window(self) -> None:
        if self.automatic.value:
            self.window.value = self._own_limits()
        self.stage.redraw("window")

    def _window_moved(self) -> None:
        if self.automatic.value and self.window.value != self._own_limits():
            self.automatic.value = False
        else:
            self.stage.redraw("window")

    def _centre(self, beams: xr.Dataset) -> None:
        self.place = (
            (float(beams["beam_x"].mean()), float(beams["beam_y"].mean()))
            if "beam_x" in beams
            else (0.0, 0.0)
        )

    def _span_depth(self, thickness: float | None) -> None:
        if thickness and thickness > 0 and thickness != self.depth.end:
            step = float(thickness) / (DEPTH_NODES - 1)
            self.depth.param.update(end=float(thickness), step=step, value=7 * step)

    def pick(self, x: float, y: float) -> None:
        """Show the beam nearest to (x, y) in mm."""
        self.place = x, y
        self.stage.redraw("beam")

    def _beam(self, beams: xr.Dataset) -> int:
        return plots.nearest_beam(beams, *self.place)

    def _map(self, beams: xr.Dataset, name: str, title: str) -> Plot:
        limits = (0, float(beams[name].max())) if name == "beam_events" else None  # or noise fills the scale
        return Plot(
            lambda: plots.scan_map(beams, name, self._beam(beams), f"{title}: click a beam", limits),
            "beam",
            tap=self.pick,
        )

    def _spectrum(self, scan: Preview, window: Callable[[], Window | None]) -> Plot:
        def draw() -> Any:
            beam = self._beam(scan.spectra)
            return plots.beam_spectrum(scan.beam_spectra(beam), beam, window())

        return Plot(draw, "beam window")

    def _no_scan(self) -> Any:
        return self.stage.empty(
            "Open a scan", "Choose a pencil-beam scan under Data, in step 1, and press Open."
        )

    def _data(self) -> Any:
        if (scan := self.scan) is None:
            return self._no_scan()
        return self.stage.columns(
            [
                Plot(lambda: plots.channel_map(scan.health, title="Channel health")),
                Plot(lambda: plots.spectrum(scan.spectra, self.window_given or self._own)),
            ],
            [
                self._map(scan.spectra, "beam_events", "Events"),
                self._spectrum(scan, lambda: self.window_given or self._own),
            ],
            [Card(lambda: {"title": scan.name, "facts": scan.facts, "warnings": scan.warnings})],
            shares=(1, 1, 0.8),
        )

    def _filter(self) -> Any:
        if (scan := self.scan) is None:
            return self._no_scan()
        spectra = scan.spectra
        return self.stage.columns(
            [
                Plot(lambda: plots.spectrum(spectra, self.window_given or self._own), "window"),
                Plot(lambda: plots.cut_flow(scan.cut_flow(self.window_given or self._own)), "window"),
            ],
            [
                self._map(spectra, "photopeak", "Photopeak"),
                self._spectrum(scan, lambda: self.window_given or self._own),
            ],
        )

    def embedded(self) -> Embedded:
        """The chosen beam's embedding, made once for all of its plots."""
        scan = self._opened()
        request = self._beam(scan.spectra), self.window_given, self.embedding.value, self.crystal.values
        if self._embedded is None or self._embedded.request != request:
            self._embedded = scan.embed(*request)
        return self._embedded

    def _embed(self) -> Any:
        if (scan := self.scan) is None:
            return self._no_scan()
        self._span_depth(self.crystal.values["thickness"])
        spectra, embedded = scan.spectra, self.embedded

        def manifold() -> Any:
            _, points, depths, _ = embedded()
            cloud = plots.manifold_3d(points, depths["depth"], self.turn.value or 0)
            return cloud.opts({"Scatter": {"clim": (0, depths.attrs["thickness"])}}, backend="bokeh")

        return self.stage.columns(
            [self._map(spectra, "photopeak", "Photopeak"), self._spectrum(scan, lambda: self.window_given)],
            [
                Plot(
                    manifold,
                    "beam turn",
                ),
                Plot(lambda: plots.quantile_map(embedded().depths), "beam"),
            ],
            [
                Plot(lambda: plots.light_pattern(embedded().depths, z=self.depth.value), "beam depth"),
                Card(lambda: embedded().card, "beam"),
            ],
        )

    def _refine(self) -> Any:
        if self.calibration is None:
            if self.scan is None:
                return self._no_scan()
            return self.stage.empty(
                "Calibrate",
                "Choose a method and press Calibrate. The paper's methods take far longer.",
            )
        model = self.calibration.model

        def at() -> tuple[float, float]:
            if "beam_x" not in model:
                return self.place
            beam = self._beam(model)
            return float(model["beam_x"][beam]), float(model["beam_y"][beam])

        fitted = "held_out_error" in model or "log_likelihood" in model
        figure = (
            ("depth_contrast", "Depth contrast") if "depth_contrast" in model else ("beam_status", "Status")
        )
        return self.stage.columns(
            [
                self._map(model, *figure),
                Plot(lambda: plots.convergence(model) if fitted else plots.response_map(model)),
            ],
            [
                Plot(lambda: plots.light_pattern(model, *at(), self.depth.value), "beam depth"),
                Plot(lambda: plots.response_curves(model, *at()), "beam"),
            ],
            [Card(lambda: verdict_card("Calibration", [model])), Plot(lambda: plots.cut_flow(model))],
        )

    def _validate(self) -> Any:
        if self.calibration is None:
            return self.stage.empty("No model yet", "Calibrate in step 4, or open a saved model.")
        bound = self.calibration.bound
        limit = Plot(lambda: plots.bound_map(bound, self.axis.value, self.depth.value), "depth")
        if self.validation is None:
            advice = {
                "title": "Not validated yet",
                "text": "The bound needs only the model. Press Validate to measure bias and spread.",
            }
            return self.stage.columns(
                [limit], [Plot(lambda: plots.bound_by_depth(bound)), Card(lambda: advice)]
            )
        errors, depths = self.validation.results["errors"], self.validation.results.get("depths")
        return self.stage.columns(
            [Plot(lambda: plots.scan_map(errors, "bias")), limit],
            [
                Plot(lambda: plots.scan_map(errors, "spread")),
                Plot(
                    lambda: plots.error_picture(errors) if depths is None else plots.depth_histogram(depths)
                ),
            ],
            [Card(lambda: verdict_card("Validation", [*self.reported()[1:], self.reported()[0]]))],
        )
