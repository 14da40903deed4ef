"""What a report says about one result, and the register of sections by kind."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import holoviews as hv
import pandas as pd
import xarray as xr

from workbench import plots
from workbench.analysis.verdicts import Verdict, judged_kind
from workbench.core.errors import WorkbenchError

_MOST_GENERIC_PLOTS = 6


class Panel(NamedTuple):
    """One plot, and what to look for in it."""

    plot: hv.Overlay
    caption: str


class Table(NamedTuple):
    """A table; its index is the first column."""

    title: str
    frame: pd.DataFrame


@dataclass
class Section:
    """The part of a report that shows one result."""

    title: str
    panels: list[Panel] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    verdict: Verdict | None = None  #: in place of `verdict_of`
    derived: list[xr.Dataset] = field(default_factory=list)  #: analyses of the result, shown with it
    notes: list[str] = field(default_factory=list)  #: what was left out, and why

    def show(self, caption: str, plot: Callable[..., hv.Overlay], *args: Any, **options: Any) -> Self:
        """Add ``plot(*args, **options)``, unless the result lacks what that plot needs."""
        with suppress(WorkbenchError):
            self.panels.append(Panel(plot(*args, **options), caption))
        return self

    def measure(self, what: str, analysis: Callable[[], xr.Dataset]) -> None:
        """Add an analysis of the result, or else a note of why `what` could not be measured."""
        try:
            self.derived.append(analysis())
        except WorkbenchError as error:
            self.notes.append(f"{what} could not be measured. {error}")


Builder = Callable[[xr.Dataset], Section]
_BUILDERS: dict[str, Builder] = {}


def section(*kinds: str) -> Callable[[Builder], Builder]:
    """Register the function that builds the section for these kinds, as `judged_kind` names them."""

    def register(builder: Builder) -> Builder:
        _BUILDERS.update(dict.fromkeys(kinds, builder))
        return builder

    return register


def _any_dataset(result: xr.Dataset) -> Section:
    rows = {
        str(name): [
            plots.style.long_name(array),
            f"{array.item():.4g}"
            if not array.ndim and array.dtype.kind in "iuf"
            else ", ".join(f"{dim}: {size:,}" for dim, size in array.sizes.items()),
            array.attrs.get("units", ""),
        ]
        for name, array in result.data_vars.items()
    }
    table = pd.DataFrame.from_dict(rows, "index", columns=["meaning", "value or shape", "units"])
    shown = Section("Dataset", tables=[Table("Variables", table.rename_axis("variable"))])
    numeric = [array for array in result.data_vars.values() if array.ndim and array.dtype.kind in "iuf"]
    for array in numeric[:_MOST_GENERIC_PLOTS]:
        spatial = array.ndim == 2 and all(
            array[dim].dtype.kind in "iuf" and dim != "event" for dim in array.dims
        )
        shown.show(str(array.name), plots.image if spatial else plots.histogram, array)
    return shown


def section_of(result: xr.Dataset) -> Section:
    """The section of any result. A kind without its own gets a list of variables and plain plots."""
    return _BUILDERS.get(judged_kind(result), _any_dataset)(result)
