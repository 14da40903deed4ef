"""What the pages share: the frame, the steps, the results panel and the script."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any, ClassVar, NamedTuple

import panel as pn
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.folder import DataFolder
from workbench.dashboards.picker import Offer, Picker
from workbench.dashboards.results import Results
from workbench.dashboards.script import script
from workbench.dashboards.stage import Stage
from workbench.dashboards.work import Work

#: The address and title of each page, as `workbench serve` and the files in apps/ have them.
LINKS = {
    "./home": "Home",
    "./camera": "Monolithic camera",
    "./crystals": "Crystal map",
    "./doi": "DOI resolution",
    "./scanner": "Scanner",
}
_SIDEBAR = 280
_NOTEBOOK_HEIGHT = "760px"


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


class Frame(pn.viewable.Viewer):
    """The header above a page's body. Every browser tab and notebook cell makes its own."""

    address: ClassVar[str]
    purpose: ClassVar[str]

    def __init__(self, folder: DataFolder | str | None = None) -> None:
        super().__init__()
        self.folder = folder if isinstance(folder, DataFolder) else DataFolder(folder)
        self.title = LINKS[self.address]
        self.served = bool(pn.state.curdoc and pn.state.curdoc.session_context)

    def framed(self, *body: Any) -> pn.Column:
        header = parts.render(
            "header", title=self.title, links=LINKS if self.served else {}, folder=self.folder.root.name
        )
        height = "100vh" if self.served else _NOTEBOOK_HEIGHT
        return pn.Column(
            parts.html(header, sizing_mode="stretch_width"),
            *body,
            sizing_mode="stretch_both",
            styles=parts.THEME | {"min-height": height, "max-height": height},
        )

    def servable(self, *_: Any, **__: Any) -> Any:
        return super().servable(title=f"{self.title} · Gamma Workbench")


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

    def __init__(self, folder: DataFolder | str | None = None, source: str = "", saved: str = "") -> None:
        super().__init__(folder)
        self.work = Work(self.folder.shortened)
        self.stage = Stage(self.work)
        self.stem = "data"
        self.kept = ""  # the script of the work that was last saved, or given up
        self.pickers: list[Picker] = []
        self.steps = self.build()
        self.steps["Python"] = Step(
            [parts.heading("Python"), parts.hint("Click the code to select it.")], self._python
        )
        self.files = Results(self)
        self.pickers.append(self.files.saved)
        self.tabs = parts.widget(
            pn.widgets.RadioButtonGroup, options=list(self.steps), css_classes=["steps"], margin=0,
            styles={"border-bottom": parts.RULE, "flex": "none"},
        )  # fmt: skip
        self.tabs.param.watch(self.work.guarded(self.show), "value")
        self._controls = parts.column()
        sidebar = pn.Column(
            self._controls, self.files.view, width=_SIDEBAR, sizing_mode="stretch_height",
            styles={"background": "var(--wash)", "border-right": parts.RULE, "padding": "0 10px", "overflow-y": "auto"},
        )  # fmt: skip
        shrinking = {"sizing_mode": "stretch_both", "styles": {"min-height": "0", "min-width": "0"}}
        self._layout = self.framed(
            pn.Row(sidebar, pn.Column(self.tabs, self.stage.view, **shrinking), **shrinking), self.work.view
        )
        self.show()
        asked = {key: values[0].decode(errors="replace") for key, values in pn.state.session_args.items()}
        start = self.work.guarded(
            lambda: self._start(source or asked.get("source", ""), saved or asked.get("saved", ""))
        )
        if self.served:
            pn.state.on_session_destroyed(lambda context: self.work.abandon())
            pn.state.onload(start)
        else:
            start()

    def __panel__(self) -> pn.Column:
        return self._layout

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

    def picker(self, *args: Any, **keywords: Any) -> Picker:
        self.pickers.append(Picker(*args, **keywords))
        return self.pickers[-1]

    def on(self, action: Callable[[], Any], *widgets: Any) -> None:
        """Call `action` when one of the widgets changes."""
        for widget in widgets:
            widget.param.watch(self.work.guarded(action), "value")

    def show(self, step: str | None = None) -> None:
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
        """What the data folder holds now. A faulty catalog is reported when it is used, and on the home page."""
        try:
            catalog = {row.Index: row for row in self.folder.catalog().table().itertuples()}
        except WorkbenchError:
            catalog = {}
        return Offer(catalog, self.folder.contents())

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
