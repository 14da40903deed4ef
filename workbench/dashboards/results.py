"""The panel that saves a page's results, opens saved ones, and downloads them and their report."""

import tempfile
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING

import panel as pn
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.folder import NameTaken, write
from workbench.dashboards.picker import Offer, Picker
from workbench.report import write_report

if TYPE_CHECKING:
    from workbench.dashboards.page import Page

_MOST_MB = 200  # a download crosses the page's socket as one text, and a browser's ends at 512 MB


class Results:
    """Works on what its page's `results` gives."""

    def __init__(self, page: "Page") -> None:
        self._page, guarded = page, page.work.guarded

        def settled(action: Callable[[], None]) -> Callable[..., None]:
            return guarded(lambda: page.settle(action))

        self._which = parts.widget(pn.widgets.Select, "Result", options=[], visible=False)
        self._name = parts.widget(pn.widgets.TextInput, "File name")
        self._replace = parts.button(
            "Replace the file", settled(lambda: self._save(True)), color="danger", visible=False
        )
        self._buttons = [
            parts.button("Save", settled(self._save)),
            parts.button("Download", settled(self._download)),
            parts.button("Download report", settled(self._report)),
        ]
        # Clicked from here once a file is ready, so that making it has progress and errors like other work.
        self._sender = pn.widgets.FileDownload(visible=False, filename="report.html")
        self.saved = Picker("Saved result", page.opens)
        self._which.param.watch(self._suggest, "value")
        self._name.param.watch(lambda _: self._replace.param.update(visible=False), "value_input")
        self._suggested = ""
        self._saving = parts.column(
            self._which,
            self._name,
            self._replace,
            parts.row(*self._buttons[:2]),
            self._buttons[2],
            visible=False,
        )
        self._opening = parts.column(
            self.saved.view, parts.button("Open saved", guarded(self.open)), visible=False
        )
        self._none = parts.hint("Nothing has been made or saved yet.")
        self.view = parts.column(
            parts.heading("Results"), self._none, self._saving, self._opening, self._sender
        )

    def offer(self, offer: Offer) -> None:
        self._opening.visible = any(kind in self._page.opens for kind in offer.files.values())
        self.refresh()

    def refresh(self) -> None:
        """Follow the page's results."""
        names = list(self._page.results())
        parts.relist(self._which, {name: name for name in names})
        self._which.visible = len(names) > 1
        self._saving.visible, self._replace.visible = bool(names), False
        self._none.visible = not (names or self._opening.visible)
        self._suggest()

    def _suggest(self, *_: object) -> None:
        """A name of the source and the result, unless the user has typed one."""
        if self._which.value and self._name.value == self._suggested:
            self._suggested = f"{self._page.subject()}-{self._which.value}.nc".replace(" ", "-")
            self._name.value = self._suggested
        self._replace.visible = False

    def _chosen(self) -> tuple[xr.Dataset, str]:
        return self._page.results()[self._which.value], parts.typed(self._name)

    def _save(self, replace: bool = False) -> None:
        (result, name), page = self._chosen(), self._page
        script = page.script
        self._replace.visible = False

        def save() -> Offer | NameTaken:
            try:
                page.folder.save(result, name, replace)
            except NameTaken as taken:
                return taken
            return page.look()

        def saved(outcome: Offer | NameTaken) -> None:
            if isinstance(outcome, NameTaken):
                self._replace.visible = parts.typed(self._name) == name
                page.work.say(str(outcome), "warning")
            else:
                page.offer(outcome)
                page.kept = script
                page.work.say(f"Saved {name} in the data folder.")

        page.work.run("Saving", save, saved, cancellable=False)

    def open(self) -> None:
        page, name = self._page, self.saved.choice.name
        page.confirm_discarding()
        page.work.run(f"Opening {name}", lambda: page.restore(name), lambda then: then())

    def _send(self, title: str, name: str, make: Callable[[Path], object]) -> None:
        def made() -> bytes:
            with tempfile.TemporaryDirectory() as folder:
                make(Path(folder, name))
                if (size := Path(folder, name).stat().st_size) > 1e6 * _MOST_MB:
                    raise WorkbenchError(
                        f"{name} has {size / 1e6:,.0f} MB; a page sends {_MOST_MB} at most. Save it instead."
                    )
                return Path(folder, name).read_bytes()

        def send(content: bytes) -> None:
            self._sender.param.update(file=BytesIO(content), filename=name)
            self._sender._clicks += 1
            self._page.work.say(f"Sent {name}, {len(content) / 1e6:.1f} MB.")

        self._page.work.run(title, made, send)

    def _download(self) -> None:
        result, name = self._chosen()
        self._send("Writing the file", self._page.folder.path(name).name, lambda path: write(result, path))

    def _report(self) -> None:
        page = self._page
        results, title = page.reported(), f"{page.title}: {page.subject()}"
        self._send(
            "Writing the report",
            f"{page.subject()}-report.html",
            lambda path: write_report(results, path, title=title),
        )
