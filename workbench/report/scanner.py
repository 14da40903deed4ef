"""The section of a whole scanner: every module at a glance, worst first."""

import numpy as np
import xarray as xr

from workbench import plots, scanner
from workbench.analysis.verdicts import Figure, Verdict, verdict_of
from workbench.core.provenance import kind_of
from workbench.core.stacking import other_warnings, outcome_of
from workbench.report.sections import Section, Table, section

_PICTURED, _PICTURE_SIZE = 3, 290  # worst modules, and pixels a side
_MOST_ROWS = 2000
_FEWEST_RANKED = 8  # fewer modules are read more easily from the table

#: The figures that are drawn over the scanner, and what to look for in each.
_CAPTIONS = {
    "gain_change": "Since the earlier calibration. Neighbours that move together share a cause.",
    "peak_shift": "How far the peaks have moved since the earlier maps.",
    "position_shift": "What the earlier models would now cost in x and y.",
    "depth_shift": "What the earlier models would now cost in depth.",
    "gain": "Each module's median photopeak over the scanner's. A low block points to its bias or cooling.",
    "energy_resolution": "Of the median crystal; for a camera, with each beam on its own photopeak.",
    "position_error": "The mean distance of held-out events from their beam, Compton scatter included.",
    "depth_bound": "The best depth resolution that each camera's light allows.",
    "to_review": "Crystals whose peak is merged, inferred, dead or irregular, or that show no photopeak.",
    "resolvability": "Of the median crystal. Lower is sharper; above about 0.9, neighbours merge.",
    "flood_counts": "An even source gives even counts, if all floods took equally long.",
}
_HEADLINES = {
    "energy_resolution": ("Energy resolution", "{:.1f}", " %"),
    "position_error": ("Held-out error", "{:.2f}", " mm"),
    "gain_change": ("Change of gain", "{:+.1f}", " %"),
    "depth_bound": ("Bound in depth", "{:.2f}", " mm"),
    "peak_shift": ("Peak shift", "{:.1f}", " %"),
    "peak_to_valley": ("Peak to valley", "{:.1f}", ""),
}


def _verdict(result: xr.Dataset, summary: xr.Dataset) -> Verdict:
    verdict = verdict_of(summary)
    figures = list(verdict.figures)
    for name, (label, form, units) in _HEADLINES.items():
        if name in summary and len(values := summary[name].dropna("module").values):
            low, middle, high = map(form.format, np.quantile(values, [0, 0.5, 1]))
            figures.append(Figure(label, middle + units, f"median; {low} to {high}"))
    rows = zip(
        *(summary[name].values.tolist() for name in ("module", "verdict", "verdict_reason")), strict=True
    )
    faults = [f"{name}: {reason}" for name, level, reason in rows if level != "good"]
    return verdict._replace(figures=figures, warnings=faults + other_warnings(result))


def _table(summary: xr.Dataset) -> Table:
    names = ["verdict", *plots.scanner.scanner_figures(summary)]
    table = summary[names].head(module=_MOST_ROWS).to_dataframe()
    for name in names[1:]:
        # Three digits of the largest value, so that a column lines up and no rounding error shows.
        largest = np.nanmax(abs(table[name].to_numpy()), initial=0.1)
        whole = (table[name].dropna() % 1 == 0).all()
        digits = 0 if whole else max(2 - int(np.floor(np.log10(largest))), 0)
        table[name] = [f"{value:z,.{digits}f}" if np.isfinite(value) else "" for value in table[name]]
    table.columns = [
        plots.style.quantity(name, name.replace("_", " "), plots.style.units_of(summary[name])).pprint_label
        for name in names
    ]
    count = summary.sizes["module"]
    title = "Every module, worst first" if count <= _MOST_ROWS else f"The worst {_MOST_ROWS:,} modules"
    return Table(title, table)


def _show_worst(shown: Section, stack: xr.Dataset, summary: xr.Dataset) -> None:
    doubtful = summary["module"].values[summary["verdict"].values != "good"].tolist()
    results = ((name, outcome_of(stack, name)) for name in doubtful)
    pictured = ((name, result) for name, result in results if not isinstance(result, str))
    for _, (name, result) in zip(range(_PICTURED), pictured, strict=False):
        caption = f"Among the worst. {summary['verdict_reason'].sel(module=name).item()}"
        if kind_of(result) != "crystal_map":
            shown.show(caption, plots.scan_map, result, "photopeak", title=f"{name}: photopeak")
        else:  # a failed map's peaks mean nothing
            plot = plots.flood if result.attrs["verdict"] == "failed" else plots.crystal_map
            shown.show(caption, plot, result, title=name, size=_PICTURE_SIZE)


@section("modules")
def modules(result: xr.Dataset) -> Section:
    """Verdict, gain, resolution and drift over the scanner; the worst modules; and a table of all."""
    is_summary = kind_of(result) == "scanner_summary"
    if not is_summary and "module_record" not in result:
        return Section("Scanner")
    summary = result if is_summary else scanner.summarise_modules(result)
    shown = Section("Scanner", tables=[_table(summary)], verdict=_verdict(result, summary))
    shown.show("One cell for each module. Hover over one for its name.", plots.scanner.module_grid, summary)
    figures = [name for name in _CAPTIONS if name in summary and summary[name].fillna(0).any()]
    for name in figures:
        shown.show(_CAPTIONS[name], plots.scanner.module_grid, summary, name)
    ranked = [name for name in figures if name in ("gain", "energy_resolution", "position_error")]
    for name in (ranked or ["resolvability"]) * (summary.sizes["module"] >= _FEWEST_RANKED):
        shown.show("Modules far from the rest deserve a look.", plots.scanner.module_ranking, summary, name)
    if not is_summary:
        _show_worst(shown, result, summary)
    return shown
