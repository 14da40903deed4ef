"""The landing page: the other pages, the catalog, and the results saved in the data folder."""

from typing import Any
from urllib.parse import urlencode

import panel as pn

from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.camera import CameraPage
from workbench.dashboards.crystals import CrystalsPage
from workbench.dashboards.doi import DoiPage
from workbench.dashboards.folder import DataFolder
from workbench.dashboards.page import LINKS, Frame, Page
from workbench.dashboards.scanner import ScannerPage

PAGES: tuple[type[Page], ...] = (CameraPage, CrystalsPage, DoiPage, ScannerPage)


def _links(pages: list[type[Page]], **query: str) -> dict[str, str]:
    return {LINKS[page.address]: f"{page.address}?{urlencode(query)}" for page in pages}


class HomePage(Frame):
    """Lists the catalog, and leads to the page for each of its datasets."""

    address = "./home"

    def __init__(self, folder: DataFolder | str | None = None) -> None:
        super().__init__(folder)
        listings, error = [self._saved()], ""
        try:
            listings.insert(0, self._catalog())
        except WorkbenchError as fault:
            error = self.folder.shortened(str(fault))
        pages = [
            {"address": page.address, "title": LINKS[page.address], "purpose": page.purpose} for page in PAGES
        ]
        body = parts.render("home", pages=pages, listings=listings, error=error)
        self._layout = self.framed(
            parts.html(body, sizing_mode="stretch_both", styles={"overflow-y": "auto", "min-height": "0"})
        )

    def __panel__(self) -> pn.Column:
        return self._layout

    def _catalog(self) -> dict[str, Any]:
        catalog = self.folder.catalog()
        rows = [
            (
                [row.Index, row.type, row.role, row.description],
                _links([page for page in PAGES if page.suits(row)], source=row.Index),
            )
            for row in catalog.table().itertuples()
        ]
        own = catalog.path.parent == self.folder.root
        note = (
            catalog.path.name
            if own
            else f"The data folder has no {catalog.path.name}, so these are examples."
        )
        return {
            "title": "Catalog",
            "note": note,
            "columns": ["Dataset", "Detector", "Run", "Description"],
            "rows": rows,
        }

    def _saved(self) -> dict[str, Any]:
        rows = [
            ([name, kind.replace("_", " ")], _links(pages, saved=name))
            for name, kind in self.folder.contents().items()
            if (pages := [page for page in PAGES if kind in page.opens])
        ]
        return {"title": "Saved results", "note": "", "columns": ["File", "Holds"], "rows": rows}
