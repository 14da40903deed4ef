"""The cut flow: how many events each step removed."""

import numpy as np
import xarray as xr

from workbench.core.labels import variable


def cut_flow(events: xr.Dataset, removed: dict[str, int], before: int | None = None) -> xr.Dataset:
    """`cut_removed` and `cut_remaining` along `cut`: the flow that `events` carry, continued by `removed`."""
    earlier = {}
    if "cut_removed" in events.variables:
        earlier = dict(
            zip(map(str, events["cut"].values), map(int, events["cut_removed"].values), strict=True)
        )
    start = (events.sizes["event"] if before is None else before) + sum(earlier.values())
    steps = {"recorded": 0, **earlier}
    steps.update({name: steps.get(name, 0) + int(count) for name, count in removed.items()})
    counts = np.array(list(steps.values()), np.int64)
    return xr.Dataset(
        {
            "cut_removed": variable("cut", counts, "1", "events removed"),
            "cut_remaining": variable("cut", start - np.cumsum(counts), "1", "events left"),
        },
        {"cut": variable("cut", list(steps), "1", "cut")},
    )
