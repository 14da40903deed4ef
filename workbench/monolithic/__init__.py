"""Monolithic cameras: from a pencil-beam scan to a 3-D response to located events."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
