"""`workbench serve`."""

from pathlib import Path
from typing import Annotated

import typer

from workbench.cli.common import app


@app.command()
def serve(
    folder: Annotated[
        Path, typer.Argument(help="The data folder: pages read and save only under it.")
    ] = Path(),
    also: Annotated[
        list[Path] | None, typer.Option(help="Another folder that pages may read. Repeat it for more.")
    ] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 5006,
    address: Annotated[
        str, typer.Option(help="Where to listen. Any but loopback needs --users.")
    ] = "127.0.0.1",
    origin: Annotated[
        list[str] | None, typer.Option(help="Another HOST[:PORT] by which browsers reach the server.")
    ] = None,
    users: Annotated[
        Path | None, typer.Option(help='A JSON file of {"name": "password"}, to ask for a login.')
    ] = None,
    browser: Annotated[bool, typer.Option(help="Open the dashboards in a browser.")] = True,
) -> None:
    """Serve the dashboards: camera, crystal map, DOI resolution and scanner."""
    from workbench import dashboards

    data = dashboards.DataFolder(folder, also or ())

    def started(url: str) -> None:
        typer.echo(f"Serving {data.root} at {url}\nPress Ctrl+C to stop.")
        if browser:
            typer.launch(url)

    dashboards.serve(data, port, address, origin or (), users, started)
