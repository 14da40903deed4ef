"""One self-contained HTML file for any results: a verdict, then plots, tables and provenance.

Each module here adds the sections of some kinds of result, through `sections.section`.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
