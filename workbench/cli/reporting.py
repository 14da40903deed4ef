"""`workbench report`."""

import gc
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.common import OutputOption, app, progress_bars, protect_inputs


@app.command()
def report(
    files: Annotated[list[Path], typer.Argument(help="Saved results of any kind.")],
    output: OutputOption,
    title: Annotated[str, typer.Option(help="The report's heading.")] = "Calibration report",
) -> None:
    """Write one HTML file with a verdict, plots and provenance, to e-mail or print."""
    # The plotting libraries make millions of objects that live to the end. Searching them for garbage,
    # now and again at exit, would take a fifth of the command's time.
    gc.disable()
    from workbench.report import write_report

    protect_inputs(output, *files)
    with progress_bars():
        write_report(files, output, title)
    gc.freeze()
    gc.enable()
    typer.echo(f"Wrote {output}")
