"""From results to the HTML file."""

import json
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

import holoviews as hv
import jinja2
import xarray as xr
from bokeh.document import Document
from bokeh.embed import components
from bokeh.resources import Resources

from workbench import io
from workbench.analysis.verdicts import LEVELS, Verdict, judged_kind, verdict_of, worst
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, atomic_write
from workbench.core.parallel import report_progress
from workbench.core.provenance import INHERITED, file_record, package_version, provenance_of
from workbench.core.stacking import select_module
from workbench.report import analyses, camera, module, scanner  # noqa: F401 - each registers its sections
from workbench.report.sections import Section, section_of

Result = xr.Dataset | PathLike

DEFAULT_TITLE = "Calibration report"
MOST_RESULTS = 200
#: These keep a report quick to open and small enough for e-mail. Sections beyond them keep their tables.
MOST_PLOTS, MOST_PLOT_BYTES = 48, 4_000_000
#: Longer runs are thinned evenly, which bounds the time and the memory.
MOST_EVENTS, MOST_SIGNALS = 2_000_000, 64_000_000
_THINNING = "report_thinning"
_HEADLINE_FIGURES = 6
#: Analyses that say more than the events they were made of.
_TOLD = ("beam_errors", "slanted_beam_resolution")
_WIDE = 400  # pixels of frame, beyond which a plot takes two columns

_STATES = {
    "info": ("For information", "These results hold nothing that could be checked."),
    "good": ("Good", "Every check passed."),
    "review": ("Needs review", "Read the warnings before you rely on these results."),
    "failed": ("Failed", "At least one result must not be used."),
}


@dataclass
class _Part:
    """A result as the template takes it."""

    section: Section
    verdict: Verdict
    origin: dict[str, Any]
    file: dict[str, str] | None
    subject: str


def _thinned(result: xr.Dataset) -> xr.Dataset:
    """A long run's events at an even stride, with a sentence that says so. Nothing is read yet."""
    total, channels = result.sizes.get("event", 0), result.sizes.get("detector", 1)
    stride = max(-(-total // MOST_EVENTS), -(-total * channels // MOST_SIGNALS) if "signals" in result else 0)
    if stride <= 1:
        return result
    sentence = f"One in {stride} of {total:,} events was analysed, and is counted here."
    return result.isel(event=slice(None, None, stride)).assign_attrs({_THINNING: sentence})


def _opened(result: Result) -> tuple[xr.Dataset, dict[str, str] | None]:
    if isinstance(result, xr.Dataset):
        dataset, record = _thinned(result).compute(), None
    elif isinstance(result, str | os.PathLike):
        dataset, record = io.load(result, thin=_thinned), file_record(Path(result).expanduser())
    else:
        raise WorkbenchError(f"A report takes Datasets and saved files; got {type(result).__name__}.")
    if "module_record" in dataset.variables and "module" not in dataset.dims:
        name = dataset["module"].item()
        dataset = select_module(dataset, name).assign_attrs(module_name=name)
    return dataset, record


def _identity(result: xr.Dataset) -> tuple[str, str]:
    return judged_kind(result), result.attrs.get("inputs", "")


def _replaced(results: list[xr.Dataset], sections: list[Section]) -> set[tuple[str, str]]:
    """The analyses that the user gave. Where too few were, it is not known whose they are, so none counts."""
    derived = Counter(_identity(analysis) for shown in sections for analysis in shown.derived)
    return derived.keys() - (derived - Counter(map(_identity, results))).keys()


def _part(
    result: xr.Dataset, file: dict[str, str] | None, shown: Section, given: set[tuple[str, str]]
) -> _Part:
    """A result's section and verdict, joined by those of its analyses that were not `given` themselves."""
    verdict = shown.verdict or verdict_of(result)
    if thinning := result.attrs.get(_THINNING):
        verdict = verdict._replace(summary=f"{thinning} {verdict.summary}")
    for analysis in shown.derived:
        if _identity(analysis) not in given:
            inner, found = section_of(analysis), verdict_of(analysis)
            shown.panels += inner.panels
            shown.tables += inner.tables
            if judged_kind(analysis) == "cramer_rao_bound":  # what limits the bound is no fault of the model
                shown.notes += found.warnings
                found = found._replace(level="info", warnings=[])
            verdict = verdict._replace(
                summary=verdict.summary + f" {found.summary}" * (judged_kind(analysis) in _TOLD),
                level=worst([verdict.level, "review" if found.level == "failed" else found.level]),
                figures=verdict.figures + found.figures[: 4 if "slab" in analysis.dims else 2],
                warnings=verdict.warnings + found.warnings + [found.summary] * (found.level == "failed"),
            )
    if label := result.attrs.get("label"):
        shown.title += f": {label}"
    origin = provenance_of(result)
    source = file or (origin["inputs"][0] if len(origin["inputs"]) == 1 else {})
    names = [result.attrs.get("detector_name"), result.attrs.get("module_name"), source.get("name")]
    verdict = verdict._replace(warnings=list(dict.fromkeys(verdict.warnings)))
    return _Part(shown, verdict, origin, file, " · ".join(str(name) for name in names if name))


def _weight(plot: hv.Overlay) -> int:
    """About how many bytes a plot adds to the file."""
    images = plot.traverse(lambda layer: layer.data.nbytes, [hv.Image])
    others = plot.traverse(lambda layer: 4 * len(layer) * len(layer.dimensions()), [hv.Curve, hv.Rectangles])
    return 15_000 + sum(images) + sum(others)


def _within_budget(parts: list[_Part]) -> None:
    """Take the plots from the sections that do not fit, the least worrying ones first."""
    count = size = 0
    for part in sorted(parts, key=lambda part: part.verdict.level not in LEVELS[2:]):
        panels = part.section.panels
        count, size = count + len(panels), size + sum(_weight(panel.plot) for panel in panels)
        if count > len(panels) > 0 and (count > MOST_PLOTS or size > MOST_PLOT_BYTES):
            panels.clear()
            part.section.notes.append(
                "Its plots are left out to keep this file small. A report of it alone has them."
            )


def _drawn(parts: list[_Part]) -> tuple[str, Iterator[tuple[str, bool]]]:
    """The script that draws all plots, and each one's place holder with whether it is wide."""
    panels = [panel for part in parts for panel in part.section.panels]
    page = Document()  # the default would be that of the dashboard which asks for the report
    with page.models.freeze():  # else each plot added would walk through all those before it
        for done, panel in enumerate(panels):
            report_progress("Drawing plots", done, len(panels))
            page.add_root(hv.renderer("bokeh").get_plot(panel.plot, doc=page).state)
    figures: list[Any] = page.roots
    report_progress("Drawing plots", len(panels), len(panels))
    script, places = components(figures) if figures else ("", [])
    return script, zip(places, ((figure.frame_width or 0) > _WIDE for figure in figures), strict=True)


def _cell(value: object) -> str:
    """A value as a table shows it."""
    if value is None:
        return "not set"
    if isinstance(value, Real) and not isinstance(value, bool):
        number = float(value)
        return "" if number != number else f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_cell, value))}]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, dict | bool) else str(value)


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(cell=_cell, flat=_flat)
    environment.globals.update(states=_STATES, headline=_HEADLINE_FIGURES)
    return environment.get_template("report.html.jinja")


def _listed(results: Result | Iterable[Result]) -> list[Result]:
    single = isinstance(results, xr.Dataset | xr.DataArray | Mapping | str) or not isinstance(
        results, Iterable
    )
    listed: list[Any] = [results] if single else list(results)  # type: ignore[arg-type]
    if not 1 <= len(listed) <= MOST_RESULTS:
        raise WorkbenchError(
            f"A report takes 1 to {MOST_RESULTS} results; got {len(listed)}."
            + " Stack many modules into one result." * bool(listed)
        )
    return listed


def render_report(results: Result | Iterable[Result], title: str = DEFAULT_TITLE) -> str:
    """The text of the HTML file that `write_report` writes."""
    opened = [_opened(result) for result in _listed(results)]
    sections: list[Section] = []
    for result, _ in opened:
        report_progress("Analysing", len(sections), len(opened))
        sections.append(section_of(result))
    given = _replaced([result for result, _ in opened], sections)
    parts = [_part(*each, shown, given) for each, shown in zip(opened, sections, strict=True)]
    report_progress("Analysing", len(parts), len(opened))
    told = {INHERITED + warning for part in parts for warning in part.verdict.warnings}
    for part in parts:  # where the calibration is in the report too, its warnings stand once
        part.verdict.warnings[:] = [warning for warning in part.verdict.warnings if warning not in told]
    _within_budget(parts)
    script, places = _drawn(parts)
    inputs = [record for part in parts for record in [part.file, *part.origin["inputs"]] if record]
    text = _template().render(
        title=str(title),
        parts=parts,
        level=worst(part.verdict.level for part in parts),
        inputs=list(dict.fromkeys((str(r.get("name")), str(r.get("sha256", ""))) for r in inputs)),
        created=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
        version=package_version(),
        next_place=lambda: next(places),
        library=Resources(mode="inline", components=["bokeh"]).js_raw if script else [],
        script=script,
    )
    return text.encode(errors="replace").decode()  # a file's name need not be valid Unicode


def write_report(results: Result | Iterable[Result], path: PathLike, title: str = DEFAULT_TITLE) -> Path:
    """Write one HTML file that opens with no internet and prints: a verdict, plots, tables and provenance.

    Parameters
    ----------
    results
        One or several Datasets or saved files, of any kind. A model, located events and raw events bring
        their own analyses; for located events these use the photopeak.
    path
        The file to write. An earlier one is replaced only once the new one is whole.
    title
        Shown as plain text.

    Returns
    -------
    pathlib.Path
        The file.
    """
    if not isinstance(path, str | os.PathLike):
        raise WorkbenchError(
            f"A report's path is a file name; got {type(path).__name__}. Put several results in a list."
        )
    target = Path(path).expanduser()
    # Also keeps `write_report("model.nc", "found.nc")` from writing over a result.
    if target.suffix.lower() not in (".html", ".htm"):
        raise WorkbenchError(f"A report's name must end in .html; got {target.name or target}.")
    text = render_report(results, title)
    with atomic_write(target) as temporary:
        temporary.write_text(text, encoding="utf-8")
    return target
