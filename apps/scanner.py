"""Every module of a scanner. Open it with `panel serve`, or put `page` last in a notebook's cell."""

from workbench.dashboards import ScannerPage

page = ScannerPage()
page.servable()
