"""Plots: a Dataset in, a HoloViews object out. Each serves notebooks, dashboards and reports alike.

Events are binned here, so a plot's size does not grow with the data. A function gives the same layers for
any data, so it can feed a ``DynamicMap``. Resize with ``.opts(frame_width=...)``; a plot of space keeps
its aspect.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
