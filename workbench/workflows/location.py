"""`wb.locate`, for either kind of detector."""

import xarray as xr

from workbench import io, monolithic, pixellated
from workbench.core.errors import WorkbenchError
from workbench.core.provenance import kind_of
from workbench.workflows.sources import Source, opened


def locate(calibration: Source, events: Source, method: str | None = None) -> xr.Dataset:
    """Apply a calibration to raw events: one row for each, in their order.

    Parameters
    ----------
    calibration
        A forward model or a crystal map, or the file of one.
    events
        A Dataset, a file, a folder or a catalog name.
    method
        See `monolithic.locate` and `pixellated.locate`, which also describe the result.
    """
    calibration = opened(calibration, io.load)
    kind, options = kind_of(calibration), {} if method is None else {"method": method}
    if kind == "forward_model":
        return monolithic.locate(calibration, opened(events, io.read_events), **options)
    if kind == "crystal_map":
        return pixellated.locate(calibration, opened(events, io.read_events), **options)
    raise WorkbenchError(
        f"Locating needs a forward model or a crystal map first; got {kind.replace('_', ' ')}."
    )
