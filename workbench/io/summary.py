"""What was read, in words."""

import json

import numpy as np
import xarray as xr

from workbench.core.labels import flag_names
from workbench.io.stored import listing

_HEALTH_EVENTS = 200_000  # of a lazy run, taken in stretches from its start to its end
_STRETCHES = 64


def _sample(events: xr.Dataset) -> xr.Dataset:
    count = events.sizes["event"]
    if not events.chunks or count <= _HEALTH_EVENTS:
        return events.compute()
    starts = np.linspace(0, count, _STRETCHES, endpoint=False, dtype=int)
    return events.isel(event=(starts[:, None] + np.arange(_HEALTH_EVENTS // _STRETCHES)).ravel()).compute()


def _beams(events: xr.Dataset) -> str:
    beams = events[["beam_x", "beam_y"]]
    places = beams["beam_x"].data + 1j * beams["beam_y"].data
    if beams.chunks:
        parts = [np.unique(block.compute(), return_counts=True) for block in places.blocks]
        places, index = np.unique(np.concatenate([part[0] for part in parts]), return_inverse=True)
        counts = np.bincount(index, np.concatenate([part[1] for part in parts])).astype(int)
    else:
        places, counts = np.unique(places, return_counts=True)
    places, counts = places[np.isfinite(places)], counts[np.isfinite(places)]
    if not len(places):
        return "none has a position"
    x, y = places.real, places.imag
    return (
        f"{len(places):,}, x from {x.min():g} to {x.max():g} mm and y from {y.min():g} to {y.max():g} mm, "
        f"with {counts.min():,} to {counts.max():,} events each"
    )


def _channels(events: xr.Dataset) -> dict[str, str]:
    from workbench import events as event_tools

    ids = events["detector"].values
    suppressed = ", zero-suppressed" if events.attrs.get("zero_suppressed") else ""
    lines = {"Channels": f"{len(ids):,}, ids {ids.min()} to {ids.max()}{suppressed}"}
    known = [name for name in ("pedestal", "gain", "threshold", "saturation") if name in events]
    if known := ["sensor positions"] * ("sensor_x" in events) + known:
        lines["Known"] = ", ".join(known)
    status = flag_names(event_tools.channel_health(_sample(events))["channel_status"])
    good = status.attrs.get("good", "good")
    for name in np.unique(status.values):
        if name != good:
            lines[str(name).replace("_", " ").capitalize()] = listing(ids[status.values == name], 24)
    return lines


def summarise(events: xr.Dataset) -> str:
    """The events, channels and beams that were read, the faulty channels, and how the files were taken.

    What was dropped or is in doubt is in ``provenance_of(events)["warnings"]``.
    """
    count, files = events.sizes["event"], int(events.attrs.get("files", 0))
    origin = f" from {files:,} {events.attrs.get('format', '')} file{'s' * (files > 1)}" if files else ""
    lines = {"Events": f"{count:,}{origin}{', simulated' * bool(events.attrs.get('simulated'))}"}
    lines |= _channels(events) if "signals" in events else {"Holds": ", ".join(map(str, events.data_vars))}
    if "beam_x" in events:
        lines["Beams"] = _beams(events)
    notes = [("Note", note) for note in json.loads(events.attrs.get("notes", "[]"))]
    width = max(map(len, lines)) + 2
    return "\n".join(f"{label + ':':<{width}}{text}" for label, text in (*lines.items(), *notes))
