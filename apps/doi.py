"""DOI resolution. Open it with `panel serve`, or put `page` last in a notebook's cell."""

from workbench.dashboards import DoiPage

page = DoiPage()
page.servable()
