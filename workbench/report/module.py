"""The sections of a pixellated module: its flood, its crystal map, and the events in its crystals."""

import numpy as np
import xarray as xr

from workbench import plots
from workbench.analysis.located import has_values
from workbench.core.labels import flag_names, variable
from workbench.report.sections import Section, Table, section

_LARGE = 720  # pixels: two columns of the page
_LISTED = 12  # crystals; the map shows them all

_MAPS = {
    "status": "Merged peaks overlap a neighbour's. Inferred and dead ones are placed by the lattice alone.",
    "crystal_counts": "An even source gives even counts. A lone weak crystal is badly coupled or cracked.",
    "crystal_gain": "Each photopeak over the module's median. A block of low gains points to a sensor.",
    "energy_resolution": "FWHM over photopeak. Grey crystals show no photopeak.",
    "peak_to_valley": "Below about 2, many events go to a neighbouring crystal.",
    "ratio_entrance": "The far end's share of the light for an event at the entrance.",
    "gain_change": "The photopeak's change since the earlier map.",
    "shift_x": "How far each peak has moved since the earlier map.",
    "shift_y": "How far each peak has moved since the earlier map.",
}


def _with_maps(shown: Section, crystals: xr.Dataset) -> Section:
    for name, caption in _MAPS.items():
        shown.show(caption, plots.crystal_values, crystals, name)
    return shown


def _doubtful(crystals: xr.Dataset) -> Table:
    """The crystals that need review, the least resolved first."""
    figures = [name for name in ("crystal_counts", "peak_to_valley") if name in crystals]
    columns = crystals[["needs_review", *figures]].assign(status=flag_names(crystals["status"]))
    table = columns.to_dataframe(["i", "j"])
    table = table[table["needs_review"].astype(bool)].sort_values(figures[::-1], na_position="first").round(1)
    count, table = len(table), table[["status", *figures]].head(_LISTED)
    table.index = [f"({i}, {j})" for i, j in table.index]
    table = table.rename(columns={"crystal_counts": "counts", "peak_to_valley": "peak to valley"})
    title = "Crystals to review" + f": the worst {_LISTED} of {count}" * (count > _LISTED)
    return Table(title, table.rename_axis("column, row"))


@section("flood")
def flood(result: xr.Dataset) -> Section:
    """The image."""
    return Section("Flood").show("Each crystal should make one spot.", plots.flood, result, size=_LARGE)


@section("crystal_map")
def crystal_map(crystals: xr.Dataset) -> Section:
    """The flood with its borders, and each crystal's figures."""
    shown = Section("Crystal map")
    caption = (
        "Each region should hold one spot, with its border in the valley. Hover over a peak for its crystal."
    )
    _with_maps(shown.show(caption, plots.crystal_map, crystals, size=_LARGE), crystals)
    if has_values(crystals, "energy_resolution"):
        widths = crystals["energy_resolution"].transpose("i", "j").values
        order = np.argsort(widths, axis=None)[: np.isfinite(widths).sum()]
        for which, n in (("median", len(order) // 2), ("worst", -1)):
            i, j = np.unravel_index(order[n], widths.shape)
            shown.show(
                f"The crystal with the {which} energy resolution.", plots.crystal_spectrum, crystals, i, j
            )
    if crystals["needs_review"].any() and "status" in crystals:
        shown.tables.append(_doubtful(crystals))
    return shown


@section("crystal_drift")
def crystal_drift(drift: xr.Dataset) -> Section:
    """The moves of the peaks and the changes of gain."""
    return _with_maps(Section("Module drift"), drift)


@section("crystal_events")
def crystal_events(found: xr.Dataset) -> Section:
    """The events in each crystal, their energies and their depths."""
    shown = Section("Events in their crystals")
    if {"rows", "cols"} <= set(found.attrs):
        rows, cols, crystal = int(found.attrs["rows"]), int(found.attrs["cols"]), found["crystal"].values
        counts = np.bincount(crystal[crystal >= 0], minlength=rows * cols).reshape(rows, cols)
        table = xr.Dataset({"crystal_counts": variable(("j", "i"), counts, "1", "events")})
        shown.show(_MAPS["crystal_counts"], plots.crystal_values, table)
    if has_values(found, "energy"):
        shown.show(
            "All crystals, each on its own scale: one photopeak should remain.", plots.event_spectrum, found
        )
    if has_values(found, "z"):
        shown.show(
            "Events should thin out smoothly with depth.", plots.histogram, found["z"], "Located depths"
        )
    return shown
