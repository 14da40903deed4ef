"""What the commands share: the application, option types, progress bars and saving."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from workbench.core.errors import WorkbenchError

if TYPE_CHECKING:
    import xarray as xr

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"Gamma Workbench {version('gamma-workbench')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Calibrate PET and SPECT scintillation detectors."""


SourceArgument = Annotated[str, typer.Argument(help="A file, a folder of beam files or a catalog name.")]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]
FormatOption = Annotated[
    str | None, typer.Option("--format", help="The source's format, if it is not clear.")
]


@contextmanager
def progress_bars() -> Iterator[None]:
    """Show the library's progress on a terminal's standard error."""
    from rich.console import Console
    from rich.progress import Progress, TaskID

    from workbench.core.parallel import progress_to

    console = Console(stderr=True)
    tasks: dict[str, TaskID] = {}
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bars:

        def show(stage: str, done: int, total: int) -> None:
            if stage not in tasks:
                tasks[stage] = bars.add_task(stage)
            bars.update(tasks[stage], completed=done, total=total)

        with progress_to(show):
            yield


def protect_inputs(output: Path, *inputs: str | Path) -> None:
    """Refuse an output that would overwrite one of the command's inputs."""
    for source in map(Path, inputs):
        if output.exists() and source.exists() and output.samefile(source):
            raise WorkbenchError(f"The output {output} is also an input. Choose another name.")


def save_result(result: xr.Dataset, output: Path, summary: str) -> None:
    """Save a result, then print its summary and its warnings."""
    from workbench.core.provenance import provenance_of
    from workbench.io import save

    save(result, output)
    typer.echo(summary)
    for warning in provenance_of(result)["warnings"]:
        typer.echo(f"Warning: {warning}", err=True)
    typer.echo(f"Wrote {output}")
