"""What the pages share: the frame, the steps, the results panel and the script."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

import panel as pn
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.frame import Folder, Frame
from workbench.dashboards.picker import Offer, Picker
from workbench.dashboards.results import Results
from workbench.dashboards.script import script
from workbench.dashboards.stage import Stage

_SIDEBAR: dict[str, Any] = {
    "width": 280,
    "sizing_mode": "stretch_height",
    "styles": {
        "background": "var(--wash)",
        "border-right": parts.RULE,
        "padding": "0 10px",
        "overflow-y": "auto",
    },
}


class Step(NamedTuple):
    """A tab: its controls in the sidebar, and what draws its view."""

    controls: list[Any]
    view: Callable[[], Any]


def stem_of(name: str) -> str:
    """A plain word for a source, to start file names with."""
    words = (
        re.sub(r"[^\w.-]+", "-", PurePosixPath(part).stem).strip("-.")
        for part in PurePosixPath(name).parts[::-1]
    )
    return next(filter(None, words), "data")[:60]


class Page(Frame):
    """A sidebar of controls, tabs of plots and a status bar.

    Parameters
    ----------
    folder
        The data folder; see `DataFolder`.
    source
        A catalog name or a file to open at once. A served page takes it from ``?source=``.
    saved
        A saved result to open at once, or ``?saved=``.
    """

    #: The kinds of saved result that `restore` takes.
    opens: ClassVar[tuple[str, ...]]

    def __init__(self, folder: Folder = None, source: str = "", saved: str = "") -> None:
        super().__init__(folder)
        self.stage = Stage(self.work)
        self.stem = "data"
        self.kept = ""  # the script of the work that was last saved, or given up
        self.pickers: list[Picker] = []
        self.steps = self.build()
        self.steps["Python"] = self.step(self._python, "Python", hint="Click the code to select it.")
        self.files = Results(self)
        self.pickers.append(self.files.saved)
        self.tabs = parts.widget(
            pn.widgets.RadioButtonGroup, options=list(self.steps), css_classes=["steps"], margin=0,
            styles={"border-bottom": parts.RULE, "flex": "none"},
        )  # fmt: skip
        self.tabs.param.watch(self.work.guarded(self.present), "value")
        self._controls = parts.column()
        sidebar = pn.Column(self._controls, self.files.view, **_SIDEBAR)
        shrinking = {"sizing_mode": "stretch_both", "styles": {"min-height": "0", "min-width": "0"}}
        asked = {key: values[0].decode(errors="replace") for key, values in pn.state.session_args.items()}
        self.present()
        self.lay_out(
            pn.Row(sidebar, pn.Column(self.tabs, self.stage.view, **shrinking), **shrinking),
            self.work.view,
            start=lambda: self._start(source or asked.get("source", ""), saved or asked.get("saved", "")),
        )

    def build(self) -> dict[str, Step]:
        """Make the page's widgets, and give its tabs. The first of `pickers` takes the `source`."""
        raise NotImplementedError

    @staticmethod
    def suits(row: Any) -> bool:
        """Whether the page can `begin` on a row of the catalog's table."""
        raise NotImplementedError

    def begin(self) -> None:
        """Do the first step on the chosen source."""
        raise NotImplementedError

    def restore(self, name: str) -> Callable[[], None]:
        """Read a saved result, on a worker's thread, and give the call that puts it on the page."""
        raise NotImplementedError

    def results(self) -> dict[str, xr.Dataset]:
        """What can be saved, by name."""
        raise NotImplementedError

    def subject(self) -> str:
        """What the results are of, to name files and the report by."""
        return self.stem

    def corrected(self) -> bool:
        """Whether the results hold manual corrections, which no run could make again."""
        return False

    def confirm_discarding(self) -> None:
        """Refuse, once, to drop corrections that have not been saved."""
        if self.corrected() and self.script != self.kept:
            self.kept = self.script
            raise WorkbenchError("Your corrections are not saved. Save them, or press again to discard them.")

    def settle(self, then: Callable[[], None]) -> None:
        """Bring the results up to date with the user's corrections, and `then` use them."""
        then()

    def reported(self) -> list[xr.Dataset]:
        """What the report shows."""
        return list(self.results().values())

    def lines(self) -> list[str]:
        """The calls that made the results."""
        raise NotImplementedError

    @property
    def script(self) -> str:
        """The Python that repeats the work."""
        return script(self.lines())

    def button(self, label: str, action: Callable[[], None], **settings: Any) -> pn.widgets.Button:
        """A button that waits while the page works."""
        return parts.button(
            label, self.work.guarded(action), **{"disabled": self.work.param.busy, **settings}
        )

    def step(self, view: Callable[[], Any], heading: str, *controls: Any, hint: str = "") -> Step:
        return Step([parts.heading(heading), *controls, *([parts.hint(hint)] if hint else [])], view)

    def picker(self, *args: Any, **keywords: Any) -> Picker:
        self.pickers.append(Picker(*args, **keywords))
        return self.pickers[-1]

    def on(self, action: Callable[[], Any], *widgets: Any) -> None:
        """Call `action` when one of the widgets changes."""
        for widget in widgets:
            widget.param.watch(self.work.guarded(action), "value")

    def present(self, step: str | None = None) -> None:
        """Draw the current tab afresh, or go to another."""
        if step not in (None, self.tabs.value):
            self.tabs.value = step
            return
        controls, view = self.steps[self.tabs.value]
        if self._controls.objects != controls:
            self._controls.objects = controls
        self.files.refresh()
        self.stage.show(view)

    def look(self) -> Offer:
        """What the data folder holds now. A faulty catalog is reported once it is used."""
        try:
            catalog = self.folder.catalog()
        except WorkbenchError:
            return Offer({}, self.folder.contents())
        rows = {row.Index: row for row in catalog.table().itertuples()}
        return Offer(rows, self.folder.contents(), examples=not self.folder.has_catalog())

    def offer(self, offer: Offer) -> None:
        for picker in self.pickers:
            picker.offer(offer)
        self.files.offer(offer)

    def _start(self, source: str, saved: str) -> None:
        def listed(offer: Offer) -> None:
            self.offer(offer)
            self.work.say("Ready.")
            if saved:
                self.files.saved.set(saved)
                self.files.open()
            elif source:
                self.pickers[0].set(source)
                self.begin()

        self.work.run("Listing the data folder", self.look, listed, cancellable=False)

    def _python(self) -> Any:
        if not self.lines():
            return self.stage.empty("Nothing to repeat yet", "The calls behind your work will appear here.")
        return parts.html(parts.render("code", text=self.script), sizing_mode="stretch_width")
