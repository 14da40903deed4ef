"""Whole scanners: every module calibrated in one call, stacked along `module` and summarised."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
