"""What every page has, the landing page too: its data folder, its worker and the header."""

import ipaddress
from collections.abc import Callable
from typing import Any, ClassVar
from urllib.parse import quote

import panel as pn
from bokeh.models import ImportedStyleSheet
from panel.io.notebook import replace_inline_css
from panel.io.resources import CDN_DIST, LOCAL_DIST

from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.dashboards import parts
from workbench.dashboards.folder import DataFolder
from workbench.dashboards.work import Work

#: The address and title of each page, as `workbench serve` and the files in apps/ have them.
LINKS = {
    "./home": "Home",
    "./camera": "Monolithic camera",
    "./crystals": "Crystal map",
    "./doi": "DOI resolution",
    "./scanner": "Scanner",
}
_NOTEBOOK_HEIGHT = "760px"

Folder = DataFolder | PathLike | None


def require_trusted(visitor: str | None, user: str | None) -> None:
    """Refuse another machine without a login, since `panel serve` listens to the whole network by default."""
    if visitor and not user and not ipaddress.ip_address(visitor).is_loopback:
        raise WorkbenchError(f"{visitor} has not logged in. Serve other machines only with authentication.")


def _send_at_once() -> None:
    """Bokeh writes a change in several pieces, and TCP would hold all but the first back for 40 ms."""
    context: Any = pn.state.curdoc and pn.state.curdoc.session_context
    for connection in getattr(context.session, "_subscribed_connections", ()):
        connection._socket.set_nodelay(True)


class NotebookColumn(pn.Column):
    """In a notebook, Panel would fetch the style sheets of what is added later from the internet."""

    def _get_model(self, doc: Any, *args: Any, **keywords: Any) -> Any:
        self._sheets = pn.state._stylesheets.setdefault(doc, {})  # what Panel reuses, by address
        self._sheets[f"{LOCAL_DIST}css/loading.css"] = ImportedStyleSheet(url=f"{CDN_DIST}css/loading.css")
        return super()._get_model(doc, *args, **keywords)

    def _preprocess(self, root: Any, *args: Any, **keywords: Any) -> None:
        super()._preprocess(root, *args, **keywords)
        for sheet in [*root.select({"type": ImportedStyleSheet}), *self._sheets.values()]:
            if (inline := replace_inline_css(sheet)) is not sheet:
                sheet.url = f"data:text/css,{quote(inline.css)}"


class Frame(pn.viewable.Viewer):
    """The header above a page's body. Every browser tab and notebook cell makes its own."""

    address: ClassVar[str]
    purpose: ClassVar[str]

    def __init__(self, folder: Folder = None) -> None:
        super().__init__()
        session = pn.state.curdoc.session_context if pn.state.curdoc else None
        self._served, self._user = session is not None, pn.state.user if session else None
        require_trusted(getattr(getattr(session, "request", None), "remote_ip", None), self._user)
        self.folder = folder if isinstance(folder, DataFolder) else DataFolder(folder)
        self.title, self.work = LINKS[self.address], Work(self.folder.shortened)

    def lay_out(self, *body: Any, start: Callable[[], None]) -> None:
        """Put the `body` under the header, and `start` once it shows."""
        links, height = (LINKS, "100vh") if self._served else ({}, _NOTEBOOK_HEIGHT)
        header = parts.render(
            "header", title=self.title, links=links, folder=self.folder.root.name, user=self._user
        )
        self._layout = (pn.Column if self._served else NotebookColumn)(
            parts.html(header, sizing_mode="stretch_width"),
            *body,
            sizing_mode="stretch_both",
            styles=parts.THEME | {"min-height": height, "max-height": height},
        )
        if self._served:
            pn.state.on_session_destroyed(lambda context: self.work.abandon())
            pn.state.onload(_send_at_once)
            pn.state.onload(self.work.guarded(start))
        else:
            self.work.guarded(start)()

    def __panel__(self) -> pn.Column:
        return self._layout

    def servable(self, *_: Any, **__: Any) -> Any:
        return super().servable(title=f"{self.title} · Gamma Workbench")
