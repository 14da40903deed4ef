"""What was read, in words."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import flag_names
from workbench.core.parallel import slices
from workbench.core.provenance import kind_of
from workbench.events.health import channel_health
from workbench.io.stored import listing


def _beams(events: xr.Dataset) -> str:
    beams = events["beam_x"] + 1j * events["beam_y"]
    parts = [pd.Series(beams[part].values).value_counts() for part in slices(len(beams), 2**22)]
    tally = pd.concat(parts).groupby(level=0, sort=False).sum()
    places, counts = tally.index.to_numpy(), tally.to_numpy()
    places, counts = places[np.isfinite(places)], counts[np.isfinite(places)]
    if not len(places):
        return "none has a position"
    x, y = places.real, places.imag
    each = " to ".join(f"{count:,}" for count in sorted({counts.min(), counts.max()}))
    return (
        f"{len(places):,}, x from {x.min():g} to {x.max():g} mm and y from {y.min():g} to {y.max():g} mm, "
        f"with {each} events each"
    )


def _channels(events: xr.Dataset) -> dict[str, str]:
    ids = events["detector"].values
    suppressed = ", zero-suppressed" if events.attrs.get("zero_suppressed") else ""
    lines = {"Channels": f"{len(ids):,}, ids {ids.min()} to {ids.max()}{suppressed}"}
    known = [name for name in ("pedestal", "gain", "threshold", "saturation") if name in events]
    if known := ["sensor positions"] * ("sensor_x" in events) + known:
        lines["Known"] = ", ".join(known)
    status = flag_names(channel_health(events)["channel_status"]).values
    for name in np.unique(status[status != "good"]):
        lines[str(name).capitalize()] = listing(ids[status == name], 24)
    return lines


def summarise(events: xr.Dataset) -> str:
    """The events, channels and beams that were read, the faulty channels, and how the files were taken.

    What was dropped or is in doubt is in ``provenance_of(events)["warnings"]``.
    """
    if "counts" in events:
        counts = events["counts"]
        size = f"{counts.sizes['pixel_y']} rows x {counts.sizes['pixel_x']} columns"
        return f"Flood: {size}, {counts.values.sum(dtype=float):,.0f} counts"
    if "event" not in events.dims:
        raise WorkbenchError(f"A summary needs events or a flood; got {kind_of(events).replace('_', ' ')}.")
    count, files = events.sizes["event"], int(events.attrs.get("files", 0))
    origin = f" from {files:,} {events.attrs.get('format', '')} file{'s' * (files > 1)}" if files else ""
    lines = {"Events": f"{count:,}{origin}{', simulated' * bool(events.attrs.get('simulated'))}"}
    lines |= _channels(events) if "signals" in events else {"Holds": ", ".join(map(str, events.data_vars))}
    if "beam_x" in events:
        lines["Beams"] = _beams(events)
    notes = [("Note", note) for note in json.loads(events.attrs.get("notes", "[]"))]
    width = max(map(len, lines)) + 2
    return "\n".join(f"{label + ':':<{width}}{text}" for label, text in (*lines.items(), *notes))
