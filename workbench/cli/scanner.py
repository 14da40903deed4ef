"""``workbench crystals``, ``workbench scanner``, and what the commands for many modules share."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from workbench.cli.common import FormatOption, OutputOption, app, progress_bars, protect_inputs, save_result
from workbench.cli.importing import CatalogOption, SetOption
from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    import xarray as xr

    from workbench.io import Source

SchedulerOption = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Run on the Dask cluster at this address, not on threads."),
]
StackArgument = Annotated[Path, typer.Argument(help="The saved maps or models of many modules.")]
ModuleArgument = Annotated[str, typer.Argument(help="The module's name.")]

_SHOWN = 10  # modules and warnings that a run prints

commands = typer.Typer(help="Summarise a scanner, or correct one of its modules.", no_args_is_help=True)
app.add_typer(commands, name="scanner")


def modules_in(
    where: str | list[str], catalog: Path | None, settings: list[str] | None, **options: Any
) -> list[Source]:
    """The modules of a command's source, with its options."""
    from workbench.io import list_modules
    from workbench.io.catalog import parse_settings

    return list_modules(where, catalog, **(options | parse_settings(settings or [])))


def _rounded(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 100 else f"{round(number, 3) + 0.0:.3g}"


def _worst(table: xr.Dataset, most: int) -> list[str]:
    """The scanner's tally, and a line for each of its worst modules."""
    from workbench.core.stacking import VERDICTS

    rows = zip(
        *(table[name].values.tolist() for name in ("verdict", "module", "verdict_reason")), strict=True
    )
    bad = sorted((row for row in rows if row[0] != "good"), key=lambda row: VERDICTS.index(row[0]))
    more = [f"  and {len(bad) - most} more, which `workbench scanner summary` lists"] * (len(bad) > most)
    lines = [f"  {verdict:<6}  {name}: {reason}" for verdict, name, reason in bad[:most]]
    return [table.attrs["verdict_reason"], *lines, *more]


def tell_of_stack(stack: xr.Dataset, output: Path) -> None:
    """Print how a run over many modules went."""
    from workbench.core.stacking import other_warnings

    typer.echo("\n".join(_worst(stack, _SHOWN)))
    if reused := stack.attrs["modules_reused"]:
        typer.echo(f"Kept from an earlier run, as their inputs and parameters are the same: {reused}.")
    warnings = other_warnings(stack)
    for warning in warnings[:_SHOWN]:
        typer.echo(f"Warning: {warning}", err=True)
    if len(warnings) > _SHOWN:
        typer.echo(f"Warning: the file records {len(warnings) - _SHOWN} more warnings.", err=True)
    typer.echo(f"Wrote {output}")


@app.command()
def crystals(
    sources: Annotated[
        list[str],
        typer.Argument(help="Floods or event files, one a module; a folder of them; or a catalog name."),
    ],
    output: OutputOption,
    rows: Annotated[int | None, typer.Option(help="Crystals along y, if the source does not say.")] = None,
    cols: Annotated[int | None, typer.Option(help="Crystals along x, if the source does not say.")] = None,
    start: Annotated[Path | None, typer.Option(help="An earlier map to start from and compare with.")] = None,
    energy: Annotated[float | None, typer.Option(help="The photopeak's energy in keV, if not 511.")] = None,
    format: FormatOption = None,
    dtype: Annotated[str | None, typer.Option(help="A raw image's number type, such as int32.")] = None,
    shape: Annotated[tuple[int, int] | None, typer.Option(help="A raw image's height and width.")] = None,
    catalog: CatalogOption = None,
    settings: SetOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Map the crystals of one pixellated module, or of many.

    Run over many again, and only the modules that failed or changed are redone.
    """
    from workbench import io, pixellated, scanner
    from workbench.core.cluster import connected
    from workbench.workflows.sources import streamed

    where = sources[0] if len(sources) == 1 else sources
    modules = modules_in(where, catalog, settings, format=format, dtype=dtype, shape=shape)
    protect_inputs(output, *([start] if start else []))
    if len(modules) > 1 or (Path(sources[0]).is_dir() and not modules[0].catalog_files):
        with connected(scheduler), progress_bars():
            stack = scanner.map_modules(modules, rows, cols, output=output, start=start, energy=energy)
        tell_of_stack(stack, output)
        return
    (module,) = modules
    protect_inputs(output, *module.files, *module.catalog_files)
    earlier = io.load(start) if start else None
    if earlier is not None and "module" in earlier.dims:
        earlier = scanner.select_module(earlier, module.name)
    with connected(scheduler), progress_bars():
        result = pixellated.map_crystals(
            module.read(streamed(module)), rows, cols, start=earlier, energy=energy
        )
    if result.attrs["verdict"] == "failed":
        raise WorkbenchError(result.attrs["verdict_reason"])
    size = f"{result.attrs['rows']} x {result.attrs['cols']}"
    save_result(result, output, f"{size} crystals; verdict: {result.attrs['verdict']}.")


@commands.command()
def summary(
    stack: StackArgument,
    earlier: Annotated[Path | None, typer.Option(help="An earlier calibration, to measure drift.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A report (.html), a table (.csv) or a file (.nc).")
    ] = None,
) -> None:
    """List every module's verdict, gain, resolution and drift, worst first."""
    import workbench as wb

    writers = {".html": "write_report", ".csv": "export", ".nc": "save"}
    if output:
        protect_inputs(output, stack, *([earlier] if earlier else []))
        if output.suffix.lower() not in writers:
            raise WorkbenchError(f"The output must end in {', '.join(writers)}; got {output}.")
    with progress_bars():
        table = wb.scanner.summarise_modules(stack, earlier)
        if output:
            getattr(wb, writers[output.suffix.lower()])(table, output)
    figures = table.drop_vars(["position", "verdict_reason"]).to_dataframe().rename_axis(None)
    typer.echo(figures.to_string(float_format=_rounded, na_rep="-"))
    typer.echo("\n".join(_worst(table, len(figures))))
    for warning in wb.provenance_of(table)["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)
    if output:
        typer.echo(f"Wrote {output}")


@commands.command()
def take(stack: StackArgument, module: ModuleArgument, output: OutputOption) -> None:
    """Save one module's map or model by itself."""
    import workbench as wb

    protect_inputs(output, stack)
    save_result(wb.scanner.select_module(wb.load(stack), module), output, f"Took {module} from {stack}.")


@commands.command()
def put(
    stack: StackArgument,
    module: ModuleArgument,
    corrected: Annotated[Path, typer.Argument(help="The module's corrected map or model.")],
    output: OutputOption,
) -> None:
    """Replace one module of a stack. The output may be the stack itself."""
    import workbench as wb

    protect_inputs(output, corrected)
    result = wb.scanner.replace_module(wb.load(stack), module, wb.load(corrected))
    wb.save(result, output)
    typer.echo(f"{result.attrs['verdict_reason']}\nWrote {output}")
