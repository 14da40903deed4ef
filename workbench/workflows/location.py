"""`wb.locate`, for either kind of detector, and for events in memory or larger than it."""

from collections.abc import Callable
from functools import partial
from operator import itemgetter
from typing import Any
from uuid import uuid4

import numpy as np
import xarray as xr

from workbench import io, monolithic, pixellated
from workbench.core.cluster import alone, shared
from workbench.core.errors import WorkbenchError
from workbench.core.provenance import kind_of, provenance_of, to_json
from workbench.core.stacking import one_module, select_module
from workbench.events.dataset import event_labels
from workbench.workflows.sources import Source, opened

Apply = Callable[[xr.Dataset], xr.Dataset]

_MEASURED = ("signals", "flood_x", "flood_y", "amplitude")  # what locating reads of each event
_SAMPLE = 4096  # events located at once, to find mistakes before the long run and to lay out its result
_FEWEST_CHUNKS, _SMALL_CHUNK = 8, 2**15  # events in fewer chunks are split, down to this many in each


def _locate_chunk(job: tuple[Apply, xr.Dataset, xr.Dataset], *blocks: Any) -> dict[Any, np.ndarray]:
    """One chunk's results by name. The job's Datasets show what goes in and comes out, without events."""
    apply, given, found = job
    # Dask lists the blocks along `detector`. There is one, and having Dask join them would copy it.
    arrays = [block[0] if isinstance(block, list) else block for block in blocks]
    if len(arrays[0]):
        own = [(name, given[name].variable) for name in _MEASURED if name in given]
        events = given.drop_dims("event").assign(
            {name: (like.dims, array, like.attrs) for (name, like), array in zip(own, arrays, strict=True)}
        )
        found = alone(partial(apply, events))[list(found)]
    return {name: array.values for name, array in found.items()}


def _lazily(apply: Apply, events: xr.Dataset, measured: xr.Dataset) -> xr.Dataset:
    """What `apply` gives for `events`, as Dask arrays. `measured` is the part of them that it reads."""
    import dask.array

    from workbench.pixellated.floods import spread_sample

    along = {name for name, array in measured.variables.items() if "event" in array.dims}
    measured = measured.drop_vars(along - set(_MEASURED)).transpose("event", ...)
    sample = spread_sample(measured, _SAMPLE)
    made = apply(sample)
    made = made.drop_vars(
        [n for n in sample if n in made and np.may_share_memory(sample[n].data, made[n].data)]
    )
    lazy = [measured[name].variable.chunk().data for name in _MEASURED if name in measured]
    rows = max(lazy, key=lambda array: array.nbytes).chunks[0]
    if len(rows) < _FEWEST_CHUNKS:
        rows = max(-(-events.sizes["event"] // _FEWEST_CHUNKS), _SMALL_CHUNK)
    lazy = [array.rechunk((rows, -1)[: array.ndim]) for array in lazy]
    results = dask.array.blockwise(
        _locate_chunk,
        "e",
        *(shared((apply, sample.head(event=0), made.head(event=0))), None),
        *(item for array in lazy for item in (array, "ed"[: array.ndim])),
        name=f"locate-{uuid4().hex}",
        meta=np.empty(0, object),
    )
    found = event_labels(events).assign(
        {
            name: ("event", results.map_blocks(itemgetter(name), meta=array.data[:0]), array.attrs)
            for name, array in made.items()
        }
    )
    count = sample.sizes["event"]
    warnings = [
        text.replace(f"of {count} events", f"of {count} sampled events")
        for text in provenance_of(made)["warnings"]
    ]
    return found.assign_attrs(made.attrs, warnings=to_json(warnings))


def locate(
    calibration: Source, events: Source, method: str | None = None, *, module: str | None = None
) -> xr.Dataset:
    """Apply a calibration to raw events: one row for each, in their order.

    Lazy events give a lazy result, which `save` computes and writes a few chunks at a time, on threads or on
    an active `dask.distributed` client. ``.compute()`` brings it into memory.

    Parameters
    ----------
    calibration
        A forward model or a crystal map, or the file of one.
    events
        A Dataset, a file, a folder or a catalog name.
    method
        For a camera, the `method` of `monolithic.locate`; for a module, the `depth` of `pixellated.locate`.
        These also describe the result.
    module
        The module to take, if the calibration is a whole scanner's.
    """
    calibration = opened(calibration, io.load)
    if (kind := kind_of(calibration)) not in ("forward_model", "crystal_map"):
        raise WorkbenchError(
            f"Locating needs a forward model or a crystal map first; got {kind.replace('_', ' ')}."
        )
    calibration = (
        one_module(calibration, "Locating") if module is None else select_module(calibration, module)
    )
    events, chosen = opened(events, io.read_events), () if method is None else (method,)
    lazy = events.sizes.get("event") and any(events[name].chunks for name in _MEASURED if name in events)
    if kind == "forward_model":
        locator = monolithic.Locator(calibration, events, *chosen)
        return _lazily(locator, events, events) if lazy else locator(events)
    if not lazy:
        return pixellated.locate(calibration, events, *chosen)
    from workbench.pixellated.floods import readable

    # The channels' layout is settled once, for the whole run.
    return _lazily(
        lambda part: pixellated.locate(calibration, part, *chosen), events, readable(events, calibration)
    )
