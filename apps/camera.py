"""A monolithic camera's calibration. Open it with `panel serve`, or put `page` last in a notebook's cell."""

from workbench.dashboards import CameraPage

page = CameraPage()
page.servable()
