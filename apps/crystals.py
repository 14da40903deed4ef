"""A pixellated module's crystal map. Open it with `panel serve`, or put `page` last in a notebook's cell."""

from workbench.dashboards import CrystalsPage

page = CrystalsPage()
page.servable()
