"""The dashboards: layout and callbacks over the library. Each page also shows inside a notebook."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
