"""`workbench demo`, `workbench init` and `workbench lab`: the ways to start."""

import os
import shlex
import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.common import app, progress_bars
from workbench.core.errors import WorkbenchError
from workbench.core.files import atomic_write, starter_folder

_CATALOG = "data_catalog.yaml"
_STARTER_FILES = (_CATALOG, "apps/*.py", "notebooks/[0-9][0-9]-*.ipynb", "notebooks/data/geant4/*.*")
_FIRST_NOTEBOOK = "notebooks/01-quick-tour.ipynb"


def _writable(folder: Path) -> Path:
    """The folder, made if it is not there."""
    folder = folder.expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        reason = "it is a file" if folder.is_file() else error.strerror
        raise WorkbenchError(f"Cannot make the folder {folder}: {reason}. Name another folder.") from error
    if not os.access(folder, os.W_OK):
        raise WorkbenchError(f"Cannot write in {folder.resolve()}. Name a folder that you can write in.")
    return folder


def _next_steps(folder: Path = Path()) -> str:
    # Under `make demo` the environment is not active, so the bare command would not be found.
    command = "workbench" if shutil.which("workbench") else shlex.quote(sys.argv[0])
    where = "" if folder == Path() else f" {shlex.quote(str(folder))}"
    return f"Notebooks:   {command} lab{where}\nDashboards:  {command} serve{where}"


@app.command()
def demo(folder: Annotated[Path, typer.Argument(help="Where to write the reports.")] = Path("demo")) -> None:
    """Calibrate the shipped camera and module, and write a report on each."""
    import workbench as wb

    folder, catalog = _writable(folder), wb.open_catalog(starter_folder())

    def reported(results: list, name: str, title: str) -> None:
        path = wb.write_report(results, folder / name, title)
        typer.echo(f"  Report: {path.resolve().as_uri()}\n")

    typer.echo(
        "Calibrating a monolithic camera. The first run also compiles the kernels, which takes a minute."
    )
    with progress_bars():
        model = wb.calibrate(wb.read_events("geant4-scan", catalog=catalog))
        flood, slanted = (
            wb.locate(model, wb.read_events(name, catalog=catalog))
            for name in ("geant4-flood", "geant4-slanted")
        )
    errors = wb.analysis.position_errors(wb.analysis.in_photopeak(flood))
    for result in (model, errors, wb.slanted_beam_resolution(wb.analysis.in_photopeak(slanted))):
        typer.echo(f"  {wb.analysis.verdict_of(result).summary}")
    reported(
        [model, flood, slanted], "demo-camera.html", "A 50 x 50 x 15 mm LYSO camera, simulated in Geant4"
    )

    typer.echo("Mapping the crystals of a pixellated module.")
    with progress_bars():
        events = wb.read_events("module-events", catalog=catalog)
        crystals = wb.map_crystals(events)
        found = wb.locate(crystals, events)
    for result in (crystals, found):
        typer.echo(f"  {wb.analysis.verdict_of(result).summary}")
    reported([crystals, found], "demo-module.html", "A simulated 16 x 16 module")
    typer.echo(f"Open the reports in a browser. Then:\n{_next_steps()}")


def _lay_down(folder: Path) -> None:
    """Copy the starter files that `folder` lacks. The copies are writable even if the originals are not."""
    source, written, kept = starter_folder(), 0, []
    for file in (file for pattern in _STARTER_FILES for file in sorted(source.glob(pattern))):
        name = file.relative_to(source)
        if os.path.lexists(folder / name):
            kept.append(name.as_posix())
        else:
            with atomic_write(folder / name) as temporary:
                shutil.copyfile(file, temporary)
            written += 1
    typer.echo(f"Wrote {written} files of the notebooks, the apps and their catalog in {folder.resolve()}")
    if kept:
        typer.echo(
            f"Left as they were: {', '.join(kept[:5])}" + f" and {len(kept) - 5} more" * (len(kept) > 5)
        )


@app.command()
def init(folder: Annotated[Path, typer.Argument(help="A new or existing folder.")]) -> None:
    """Lay down the notebooks, the apps and a catalog. Files that are already there are left alone."""
    _lay_down(_writable(folder))
    typer.echo(f"Add your own data to {_CATALOG}. Then:\n{_next_steps(folder)}")


def _without_news(_handler: object, page: dict) -> dict:
    """JupyterLab's page settings without the plug-in that offers to fetch news and updates."""
    news = "@jupyterlab/apputils-extension:announcements"
    return page | {"disabledExtensions": [*page.get("disabledExtensions", []), news]}


@app.command()
def lab(
    folder: Annotated[Path, typer.Argument(help="The folder that JupyterLab shows.")] = Path(),
    port: Annotated[int, typer.Option(min=0, max=65535, help="If it is taken, a later one is used.")] = 8888,
    browser: Annotated[bool, typer.Option(help="Open JupyterLab in a browser.")] = True,
) -> None:
    """Open the notebooks in JupyterLab, on this machine only. A folder without notebooks gets them first."""
    from jupyterlab.labapp import LabApp

    folder = folder.expanduser().resolve()
    if not any(folder.glob("notebooks/*.ipynb")):
        _lay_down(_writable(folder))
    if (folder / _CATALOG).is_file():  # a kernel starts in its notebook's folder, where the catalog is not
        os.environ.setdefault("WORKBENCH_CATALOG", str(folder / _CATALOG))
    start = _FIRST_NOTEBOOK if (folder / _FIRST_NOTEBOOK).is_file() else "notebooks"
    server = LabApp.initialize_server(
        [
            "--ip=127.0.0.1",
            f"--port={port}",
            f"--ServerApp.root_dir={folder}",
            f"--LabApp.default_url=/lab/tree/{start}",
            "--allow-root",  # containers run as root; the token still guards the server
            "--MappingKernelManager.transport_encryption=auto",  # other users share the loopback
            "--LabApp.extension_manager=readonly",  # the default one asks the internet
            *["--no-browser"] * (not browser),
        ]
    )
    server.web_app.settings["page_config_hook"] = _without_news
    server.start()
