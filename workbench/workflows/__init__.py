"""The top-level calls, which take a file, a folder or a catalog name wherever they take a Dataset."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
