"""Giving each event its crystal, its energy and, where both ends are read out, its depth."""

from enum import IntEnum

import numpy as np
import xarray as xr

from workbench.core.errors import require_choice
from workbench.core.labels import flags, require_variables, variable
from workbench.core.parallel import map_threads
from workbench.core.provenance import provenance_of, stamp
from workbench.events.dataset import event_labels
from workbench.pixellated.depth import DEPTH_METHODS, event_depths
from workbench.pixellated.floods import chunks, has_amplitude, hits, readable
from workbench.pixellated.kernels import events as kernels
from workbench.pixellated.layout import Axes, bare, lut_of, require_trusted
from workbench.pixellated.stacking import one_map


class EventStatus(IntEnum):
    """Why an event has no crystal or no energy."""

    GOOD = kernels.GOOD
    OUTSIDE = kernels.OUTSIDE
    NO_POSITION = kernels.NO_POSITION
    NO_ENERGY = kernels.NO_ENERGY


def locate(crystals: xr.Dataset, events: xr.Dataset, depth: str = "embedding") -> xr.Dataset:
    """Look up events in a crystal map, a chunk at a time.

    Parameters
    ----------
    crystals
        One module's map.
    events
        As `flood_from_events` takes them, in the coordinates of the map's flood.
    depth
        "embedding" or "ratio": the depth calibration to use, if the map has one and the events have signals.

    Returns
    -------
    xarray.Dataset
        Along `event`, in input order: `crystal` (j * cols + i, or -1), `energy` in keV (NaN without a
        photopeak), `status`, with a depth calibration `z` in mm, and the input's own per-event variables.
    """
    crystals = one_map(crystals, ["lut"], "Locating events")
    require_trusted(crystals, "Locating events")
    require_choice("depth", depth, DEPTH_METHODS)
    source = readable(events, crystals)
    table = lut_of(crystals)
    rows, cols = crystals.sizes["j"], crystals.sizes["i"]
    calibrated = "photopeak" in crystals and has_amplitude(source)
    kev_per_unit = np.full(rows * cols, np.nan, np.float32)
    if calibrated:
        kev_per_unit[:] = crystals.attrs.get("energy", 511.0) / bare(crystals, "photopeak").ravel()
    if depth == "ratio":
        require_variables(crystals, ["ratio_entrance"], "Depth from the ratio")
    with_depth = "depth_axis" in crystals and "signals" in source
    count, binning = source.sizes["event"], Axes.of(crystals).binning
    crystal, energy, status = np.empty(count, np.int32), np.empty(count, np.float32), np.empty(count, np.int8)
    z = np.empty(count if with_depth else 0, np.float32)

    def look_up(chunk: slice) -> int:
        part = source.isel(event=chunk).compute()
        kernels.look_up(
            table, binning, kev_per_unit, *hits(part), crystal[chunk], energy[chunk], status[chunk]
        )
        if with_depth:
            z[chunk] = event_depths(crystals, part, crystal[chunk], depth)
        return int(np.count_nonzero(crystal[chunk] < 0))

    lost = sum(map_threads(look_up, chunks(source), "Locating"))
    warnings = provenance_of(events)["warnings"]
    if not calibrated:
        warnings.append("There are no energies: that needs a map made from events, and amplitudes.")
    if lost > count / 2:
        warnings.append(f"{lost} of {count} events fall on no crystal. Are they in the flood's coordinates?")
    found = event_labels(events).assign(
        crystal=variable("event", crystal, "1", "crystal, j * cols + i, or -1"),
        energy=("event", energy),
        status=flags("event", status, EventStatus, "why the event has no crystal or energy"),
    )
    found.attrs = {
        "detector_type": "pixellated",
        "rows": rows,
        "cols": cols,
        "source_energy": crystals.attrs.get("energy", 511.0),
    }
    if with_depth:
        found["z"] = "event", z
        found.attrs |= {name: crystals.attrs[name] for name in ("thickness", "attenuation")}
    parameters = {"depth": depth} if with_depth else {}
    return stamp(
        found, "crystal_events", parameters=parameters, parents=[events, crystals], warnings=warnings
    )
