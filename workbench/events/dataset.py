"""The event Dataset: its checks, and its signals as a bare array."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables


def signal_matrix(events: xr.Dataset, purpose: str) -> np.ndarray:
    """The raw signals as (event, detector), whatever their dimension order; not copied if in memory."""
    require_variables(events, ["signals"], purpose)
    signals = events["signals"]
    if set(signals.dims) != {"event", "detector"} or signals.dtype.kind not in "iuf":
        raise WorkbenchError(
            f"{purpose} needs numeric signals(event, detector); got {signals.dtype} along {signals.dims}."
        )
    return signals.transpose("event", "detector").values


def per_channel(dataset: xr.Dataset, name: str, default: float) -> np.ndarray:
    """A channel variable such as `pedestal` as float32 along `detector`, or its default."""
    values = dataset[name].values if name in dataset.variables else default
    return np.broadcast_to(np.asarray(values, np.float32), dataset.sizes["detector"]).copy()


def event_labels(events: xr.Dataset) -> xr.Dataset:
    """What results carry over from their input: the beam, truth, time and any other value per event."""
    kept = [name for name, array in events.variables.items() if array.dims == ("event",)]
    return events[kept].drop_attrs(deep=False)


def channel_layout(dataset: xr.Dataset) -> xr.Dataset:
    """The channel ids and sensor positions, as far as they are known."""
    names = [name for name in ("detector", "sensor_x", "sensor_y", "sensor_z") if name in dataset.variables]
    return dataset[names].drop_attrs(deep=False)
