"""The landing page. Open it with `panel serve`, or put `page` last in a notebook's cell."""

from workbench.dashboards import HomePage

page = HomePage()
page.servable()
