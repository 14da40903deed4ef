"""The ``crystals`` and ``export`` commands."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.cli.common import FormatOption, OutputOption, app, progress_bars, protect_inputs, save_result
from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    import xarray as xr

    from workbench.io import Source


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
) -> None:
    """Map the crystals of one pixellated module, or of many."""
    from workbench import io, pixellated
    from workbench.core.parallel import map_threads

    where = sources[0] if len(sources) == 1 else sources
    modules = io.list_modules(where, format=format, dtype=dtype, shape=shape)
    protect_inputs(
        output, *(file for module in modules for file in module.files), *([start] if start else [])
    )
    earlier = io.load(start) if start else None

    def mapped(module: Source) -> xr.Dataset:
        own = earlier
        if own is not None and "module" in own.dims:
            own = pixellated.select_module(own, module.name)
        return pixellated.map_crystals(module.read(), rows, cols, start=own, energy=energy)

    def attempted(module: Source) -> xr.Dataset | str:
        try:
            return mapped(module)
        except WorkbenchError as error:
            message = str(error)
            for folder in {file.parent for file in module.files if file.is_absolute()}:
                message = message.replace(f"{folder}{os.sep}", "")  # a result never holds an absolute path
            return message

    with progress_bars():
        if len(modules) == 1 and not Path(sources[0]).is_dir():
            result = mapped(modules[0])
            if result.attrs["verdict"] == "failed":
                raise WorkbenchError(result.attrs["verdict_reason"])
        else:
            maps = map_threads(attempted, modules, "Modules")
            result = pixellated.stack_maps({m.name: each for m, each in zip(modules, maps, strict=True)})
    summary = f"{result.attrs['rows']} x {result.attrs['cols']} crystals; verdict: {result.attrs['verdict']}."
    if "module" in result.dims:
        summary += f" {result.attrs['verdict_reason']}"
    save_result(result, output, summary)
    if "module" in result.dims and (result["verdict"] == "failed").all():
        raise typer.Exit(1)


@app.command()
def export(
    file: Annotated[Path, typer.Argument(help="A saved crystal map, located events or forward model.")],
    output: OutputOption,
    module: Annotated[str | None, typer.Option(help="Export only this module of a stack.")] = None,
) -> None:
    """Export a saved result; the output's suffix chooses the format.

    A crystal map's table: .raw or .bin (uint16), .npy, .tif. Its peaks and gains: .csv.
    Located events: .csv, .parquet, .npz. A forward model: .npz.
    """
    from workbench import io, pixellated

    protect_inputs(output, file)
    result = io.load(file)
    if module is not None:
        result = pixellated.select_module(result, module)
    io.export(result, output)
    if "verdict" in result.variables and (failed := result["module"][result["verdict"] == "failed"]).size:
        typer.echo(f"Warning: these modules failed and have no table: {', '.join(failed.values)}", err=True)
    typer.echo(f"Wrote {output}")
