"""The landing page: the other pages, the catalog, and the results saved in the data folder."""

from typing import Any
from urllib.parse import urlencode

from workbench.core.errors import WorkbenchError
from workbench.dashboards import parts
from workbench.dashboards.camera import CameraPage
from workbench.dashboards.crystals import CrystalsPage
from workbench.dashboards.doi import DoiPage
from workbench.dashboards.frame import LINKS, Folder, Frame
from workbench.dashboards.page import Page
from workbench.dashboards.scanner import ScannerPage

PAGES: tuple[type[Page], ...] = (CameraPage, CrystalsPage, DoiPage, ScannerPage)


def _links(pages: list[type[Page]], **query: str) -> dict[str, str]:
    return {LINKS[page.address]: f"{page.address}?{urlencode(query)}" for page in pages}


class HomePage(Frame):
    """Lists the catalog, and leads to the page for each of its datasets."""

    address = "./home"

    def __init__(self, folder: Folder = None) -> None:
        super().__init__(folder)
        self.body = parts.html(sizing_mode="stretch_both", styles={"overflow-y": "auto", "min-height": "0"})
        self._fill(([], ""))
        self.lay_out(self.body, start=lambda: self.work.run("Listing", self._look, self._fill))

    def _look(self) -> tuple[list[dict[str, Any]], str]:
        try:
            return [self._catalog(), self._saved()], ""
        except WorkbenchError as fault:
            return [self._saved()], self.folder.shortened(str(fault))

    def _fill(self, found: tuple[list[dict[str, Any]], str]) -> None:
        pages = [{"address": p.address, "title": LINKS[p.address], "purpose": p.purpose} for p in PAGES]
        self.body.object = parts.render("home", pages=pages, listings=found[0], error=found[1])

    def _catalog(self) -> dict[str, Any]:
        catalog = self.folder.catalog()
        rows = [
            (
                [row.Index, row.type, row.role, row.description],
                _links([page for page in PAGES if page.suits(row)], source=row.Index),
            )
            for row in catalog.table().itertuples()
        ]
        own = self.folder.has_catalog()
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
