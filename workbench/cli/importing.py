"""``workbench import`` and ``workbench catalog``."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from workbench.core.errors import WorkbenchWarning

if TYPE_CHECKING:
    from workbench.io import Source

CatalogOption = Annotated[Path | None, typer.Option(help="The catalog, if not the one found by itself.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Any key of a catalog entry, such as channel_map=map.csv or shape=[512,512]. Can be repeated.",
    ),
]


def source_of(
    source: str, output: Path, format: str | None, catalog: Path | None, settings: list[str] | None
) -> "Source":
    """A command's source with its options. The output may be none of the files that it reads."""
    from workbench.io import find_source
    from workbench.io.catalog import parse_settings

    found = find_source(source, catalog, **{"format": format, **parse_settings(settings or [])})
    protect_inputs(output, *found.files, *found.catalog_files)
    return found


@app.command("import")
def import_events(
    source: SourceArgument,
    output: OutputOption,
    format: FormatOption = None,
    catalog: CatalogOption = None,
    settings: SetOption = None,
) -> None:
    """Read a lab's files, say what they hold, and save them as one netCDF file."""
    from workbench import io

    found = source_of(source, output, format, catalog, settings)
    # Warnings are printed after the summary.
    with progress_bars(), warnings.catch_warnings(action="ignore", category=WorkbenchWarning):
        data = found.read(prefer_events=True)
        summary = io.summarise(data)
    save_result(data, output, summary)


@app.command("catalog")
def list_catalog(catalog: CatalogOption = None) -> None:
    """Check the catalog and list its datasets."""
    from workbench import io

    opened = io.open_catalog(catalog)
    typer.echo(f"{opened.path}\n{opened!r}")
