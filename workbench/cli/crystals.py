"""The ``export`` command."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.common import OutputOption, app, protect_inputs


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
