"""`workbench resolution`, `bound`, `compare`, `drift` and `paper`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli.common import FormatOption, SourceArgument, app, progress_bars, protect_inputs, save_result
from workbench.cli.importing import CatalogOption, SetOption, source_of
from workbench.core.errors import WorkbenchError, require_choice

if TYPE_CHECKING:
    import xarray as xr

SaveOption = Annotated[Path | None, typer.Option("--output", "-o", help="Also save the result here.")]
AngleOption = Annotated[
    float | None, typer.Option(help="The slanted beam's angle from the normal in degrees.")
]

MEASURES = ("errors", "slanted", "depth", "energy", "efficiency")


def _protect(output: Path | None, *inputs: str | Path | None) -> None:
    if output:
        protect_inputs(output, *filter(None, inputs))


def _show(result: xr.Dataset, output: Path | None, heading: str) -> None:
    """Print a result's table and warnings, and save it if there is an output."""
    import workbench as wb

    origin = wb.provenance_of(result)
    table = wb.analysis.summary_table(result).to_string()
    summary = f"{heading}{' (simulated)' if origin['simulated'] else ''}\n{table}"
    if output:
        save_result(result, output, summary)
        return
    typer.echo(summary)
    for warning in origin["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)


@app.command()
def resolution(
    found: Annotated[Path, typer.Argument(help="Located events, as `workbench locate` writes them.")],
    output: SaveOption = None,
    measure: Annotated[
        str | None,
        typer.Option(
            help=f"One of {', '.join(MEASURES)}. By default slanted if there is an angle, else errors."
        ),
    ] = None,
    angle: AngleOption = None,
    beam_width: Annotated[float | None, typer.Option(help="The slanted beam's own FWHM in mm.")] = None,
    window: Annotated[
        tuple[float, float] | None,
        typer.Option(help="Energies to use, low and high in keV. By default 5/6 to 7/6 of the source's."),
    ] = None,
) -> None:
    """Measure position, depth or energy resolution from located events."""
    import workbench as wb
    from workbench.core.provenance import kind_of

    _protect(output, found)
    located = wb.load(found)
    slanted = angle is not None or beam_width is not None
    tilted = located.attrs.get("angle") or located.attrs.get("role") == "slanted"
    measure = measure or ("slanted" if slanted or tilted else "errors")
    require_choice("--measure", measure, MEASURES)
    if slanted and measure != "slanted":
        raise WorkbenchError(f"--angle and --beam-width describe a slanted beam; --measure is {measure}.")
    if (kind := kind_of(located)) != "located_events":
        held = "raw events" if kind == "events" else f"a result of kind {kind}"
        raise WorkbenchError(f"{found} holds {held}. Give the file that `workbench locate` writes.")
    heading = "All energies"
    if window or (measure != "energy" and "energy" in located and "source_energy" in located.attrs):
        total, located = (
            located["energy"].size if "energy" in located else 0,
            wb.analysis.in_photopeak(located, window),
        )
        low, high = located.attrs["energy_window"]
        heading = f"{located['energy'].size:,} of {total:,} events, from {low:.0f} to {high:.0f} keV"
    if measure == "slanted":
        result = wb.slanted_beam_resolution(located, angle, beam_width=beam_width)
        typer.echo("fwhm is the width across the beam, and depth_fwhm the DOI resolution; limits are 95 %.")
    else:
        result = {
            "errors": wb.analysis.errors_of,
            "depth": wb.analysis.depth_histogram,
            "energy": wb.analysis.energy_resolution,
            "efficiency": wb.analysis.efficiency_curve,
        }[measure](located)
    _show(result.assign_attrs(selection=heading), output, heading)


@app.command()
def bound(
    model: Annotated[Path, typer.Argument(help="A saved forward model.")],
    output: SaveOption = None,
    energy: Annotated[float | None, typer.Option(help="In keV. By default that of the calibration.")] = None,
) -> None:
    """Give the best resolution that a camera's light allows (the Cramér-Rao bound)."""
    import workbench as wb

    _protect(output, model)
    _show(wb.analysis.cramer_rao_bound(wb.load(model), energy), output, "Least standard deviations")


@app.command()
def compare(
    source: SourceArgument,
    output: SaveOption = None,
    thickness: Annotated[float | None, typer.Option(help="The crystal's thickness in mm.")] = None,
    material: Annotated[str | None, typer.Option(help="A scintillator's name or formula.")] = None,
    density: Annotated[float | None, typer.Option(help="In g/cm3; a formula needs it.")] = None,
    attenuation: Annotated[float | None, typer.Option(help="In 1/mm, in place of the material.")] = None,
    energy: Annotated[float | None, typer.Option(help="The source's line in keV; 511 by default.")] = None,
    sensors: Annotated[
        str | None, typer.Option(help="The face that is read: back, entrance or both.")
    ] = None,
    methods: Annotated[str, typer.Option(help="With commas.")] = "centroid,2d,embedding,paper,joint",
    test: Annotated[
        str | None, typer.Option(help="Events with beam or true positions. By default a fifth of the scan.")
    ] = None,
    slanted: Annotated[str | None, typer.Option(help="The events of a slanted beam.")] = None,
    angle: AngleOption = None,
    truth: Annotated[Path | None, typer.Option(help="The saved true model of a simulation.")] = None,
    format: FormatOption = None,
    catalog: CatalogOption = None,
    settings: SetOption = None,
) -> None:
    """Calibrate a scan by each method and measure all on the same unseen events."""
    import workbench as wb

    def events(name: str) -> xr.Dataset:
        # A folder stands in for a missing output: it is no input file, so it is never refused.
        return source_of(name, output or Path(), format, catalog, settings).read_events()

    _protect(output, truth)
    with progress_bars():
        result = wb.analysis.compare_methods(
            events(source), events(test) if test else None,
            methods=methods.lower().replace(",", " ").split(), truth=wb.load(truth) if truth else None,
            slanted=events(slanted) if slanted else None, angle=angle, thickness=thickness,
            material=material, density=density, attenuation=attenuation, energy=energy, sensors=sensors,
        )  # fmt: skip
    _show(result, output, f"{int(result['events'].sum()):,} unseen photopeak events")


@app.command()
def drift(
    before: Annotated[Path, typer.Argument(help="The earlier forward model.")],
    after: Annotated[Path, typer.Argument(help="The later one, of the same camera.")],
    output: SaveOption = None,
    gain_tolerance: Annotated[float, typer.Option(help="In %, for all light and for each channel.")] = 3.0,
    shift_tolerance: Annotated[float, typer.Option(help="RMS, in standard deviations of an event.")] = 1.0,
) -> None:
    """Compare two calibrations of one camera."""
    import workbench as wb

    _protect(output, before, after)
    result = wb.analysis.compare_calibrations(
        wb.load(before), wb.load(after), gain_tolerance=gain_tolerance, shift_tolerance=shift_tolerance
    )
    _show(result, output, f"From {before.name} to {after.name}")


@app.command()
def paper(
    experiments: Annotated[
        list[str],
        typer.Argument(
            help="all, or any of table1, table1-scatter, fig7, fig7-scatter, fig9, table2, fig13, fig14."
        ),
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .nc file for one experiment, or a folder.")
    ] = None,
    size: Annotated[
        str, typer.Option(help="quick (10 x 10 beams), medium (24 x 24) or paper (48 x 48).")
    ] = "quick",
    seed: Annotated[int, typer.Option(help="Of the simulations.")] = 0,
) -> None:
    """Repeat experiments of the depth-embedding paper on simulated cameras."""
    import workbench as wb
    from workbench.analysis.paper import EXPERIMENTS

    for name in experiments:
        require_choice("An experiment", name, ("all", *EXPERIMENTS))
    # In the table's order, so that those which share a calibration follow each other.
    names = [name for name in EXPERIMENTS if name in experiments or "all" in experiments]
    one_file = output is not None and output.suffix == ".nc"
    if one_file and len(names) > 1:
        raise WorkbenchError(f"{len(names)} experiments cannot share the file {output}. Give a folder.")
    for name in names:
        with progress_bars():
            result = wb.analysis.paper_experiment(name, size, seed)
        _show(result, output if one_file or not output else output / f"{name}.nc", f"{name}, {size} size")
