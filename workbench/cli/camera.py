"""`workbench calibrate` and `workbench locate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.common import (
    FormatOption,
    OutputOption,
    SourceArgument,
    app,
    progress_bars,
    protect_inputs,
    save_result,
)
from workbench.cli.importing import CatalogOption, SetOption, source_of
from workbench.cli.scanner import SchedulerOption, modules_in, tell_of_stack
from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    from workbench.io import Source

_COUNTED = 2**22  # statuses read back at a time


def _evident_modules(
    source: str, format: str | None, catalog: Path | None, settings: list[str] | None
) -> "list[Source]":
    """The modules that a catalog, a channel map or subfolders make. Plain files are the parts of one run."""
    try:
        modules = modules_in(source, catalog, settings, format=format)
    except WorkbenchError:
        return []  # reading it as one run says what is wrong, if anything is
    first = modules[0]
    apart = first.catalog_files or first.options.module is not None or first.paths[0].is_dir()
    return modules if len(modules) > 1 and apart else []


@app.command()
def calibrate(
    source: SourceArgument,
    output: OutputOption,
    thickness: Annotated[float | None, typer.Option(help="The crystal's thickness in mm.")] = None,
    material: Annotated[
        str | None, typer.Option(help="LYSO, LSO, BGO, NaI, CsI, GAGG, LaBr3, YAP or a formula.")
    ] = None,
    density: Annotated[float | None, typer.Option(help="In g/cm3; a formula needs it.")] = None,
    attenuation: Annotated[float | None, typer.Option(help="In 1/mm, in place of the material.")] = None,
    energy: Annotated[float | None, typer.Option(help="The source's line in keV; 511 by default.")] = None,
    method: Annotated[str, typer.Option(help="joint, paper, embedding or 2d.")] = "joint",
    window: Annotated[
        tuple[float, float] | None, typer.Option(help="Low and high, in multiples of the photopeak.")
    ] = None,
    sensors: Annotated[
        str | None, typer.Option(help="The face that is read: back, entrance or both.")
    ] = None,
    modules: Annotated[
        bool, typer.Option("--modules", help="Each file of the folder or glob is one camera's whole scan.")
    ] = False,
    format: FormatOption = None,
    catalog: CatalogOption = None,
    settings: SetOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Learn a monolithic camera's 3-D response from a pencil-beam scan.

    A catalog entry with modules, or a folder with a subfolder for each camera, calibrates them all. Run it
    again, and only the cameras that failed or changed are redone.
    """
    import workbench as wb
    from workbench.core.cluster import connected

    given: dict[str, Any] = {
        "thickness": thickness, "attenuation": attenuation, "energy": energy, "method": method,
        "material": material, "density": density, "window": window, "sensors": sensors,
    }  # fmt: skip
    cameras = (
        modules_in(source, catalog, settings, format=format)
        if modules
        else _evident_modules(source, format, catalog, settings)
    )
    if cameras:
        with connected(scheduler), progress_bars():
            stack = wb.scanner.calibrate_modules(cameras, output=output, **given)
        tell_of_stack(stack, output)
        return
    scan = source_of(source, output, format, catalog, settings)
    with connected(scheduler), progress_bars():
        model = wb.calibrate(scan.read_events(), **given)
    lines = [
        f"{model.attrs['method']} model of {model.sizes['detector']} channels "
        f"from {model.sizes['beam']} beams, "
        f"on {model.sizes['i']} x {model.sizes['j']} x {model.sizes['k']} nodes",
        model[["cut_removed", "cut_remaining"]]
        .to_pandas()
        .set_axis(["removed", "left"], axis=1)
        .rename_axis(None)
        .to_string(),
    ]
    if "held_out_error" in model:
        error = model["held_out_error"].sel(round=model.attrs["kept_round"])
        lines.append(f"Held-out events land {error:.2f} mm from their beam on average.")
    save_result(model, output, "\n".join(lines))


@app.command()
def locate(
    calibration: Annotated[Path, typer.Argument(help="A saved forward model or crystal map.")],
    source: SourceArgument,
    output: OutputOption,
    method: Annotated[
        str | None,
        typer.Option(
            help="continuous, exhaustive or centroid; for a crystal map's depth, embedding or ratio."
        ),
    ] = None,
    module: Annotated[str | None, typer.Option(help="The module, if the calibration has many.")] = None,
    format: FormatOption = None,
    catalog: CatalogOption = None,
    settings: SetOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Give each event its position, or its crystal, and its energy. The run may be larger than memory."""
    import netCDF4

    import workbench as wb
    from workbench.core.cluster import connected
    from workbench.core.parallel import slices
    from workbench.workflows.sources import streamed

    parts = _evident_modules(source, format, catalog, settings) if module else []
    run = next((part for part in parts if part.name == module), None)
    run = run or source_of(source, output, format, catalog, settings)
    protect_inputs(output, calibration, *run.files, *run.catalog_files)
    with connected(scheduler), progress_bars():
        found = wb.locate(wb.load(calibration), run.read_events(streamed(run)), method, module=module)
        wb.save(found, output)
    total = found.sizes["event"]
    with netCDF4.Dataset(output.expanduser().absolute()) as saved:
        good = sum(int((saved["status"][part] == 0).sum()) for part in slices(total, _COUNTED))
    typer.echo(f"Located {good:,} of {total:,} events.")
    for warning in wb.provenance_of(found)["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)
    typer.echo(f"Wrote {output}")
