"""Serving the pages."""

import gc
import json
import secrets
import signal
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import panel as pn
from tornado.web import RedirectHandler

from workbench.core.errors import WorkbenchError
from workbench.dashboards.folder import DataFolder
from workbench.dashboards.frame import LINKS, Frame
from workbench.dashboards.home import PAGES, HomePage
from workbench.dashboards.parts import ASSETS
from workbench.dashboards.work import STOPPING

_LOOPBACK = ("127.0.0.1", "localhost", "::1")


def _opened(page: type[Frame], folder: DataFolder) -> Callable[[], Any]:
    return lambda: page(folder).__panel__()


def _login(users: Path, folder: DataFolder) -> dict[str, Any]:
    """Panel's options for a login. Panel itself would take a misspelt file name for the password."""
    try:
        passwords = json.loads(users.read_text("utf-8"))
    except (OSError, ValueError) as error:
        raise WorkbenchError(
            f"Cannot read {users} as JSON: {getattr(error, 'strerror', None) or error}."
        ) from error
    if not (
        isinstance(passwords, dict)
        and passwords
        and all(p and isinstance(p, str) for p in passwords.values())
    ):
        raise WorkbenchError(f'{users} must give each user a password, as in {{"name": "password"}}.')
    if any(map(users.resolve().is_relative_to, folder.readable)):
        raise WorkbenchError(f"{users} lies where the pages can read it. Move it out of the data folder.")
    form = str(ASSETS / "login.html")  # Panel's own loads its pictures from the internet
    return {
        "basic_auth": passwords,
        "cookie_secret": secrets.token_urlsafe(32),
        "login_template": form,
        "logout_template": form,
    }


def serve(
    folder: DataFolder,
    port: int = 5006,
    address: str = _LOOPBACK[0],
    origins: Sequence[str] = (),
    users: Path | None = None,
    started: Callable[[str], object] = print,
) -> None:
    """Serve the pages until interrupted. `started` is given the URL; the rest is as in `workbench serve`."""
    if address not in _LOOPBACK and users is None:
        raise WorkbenchError(
            f"On {address or 'all addresses'}, anyone on the network could read and save in the data folder. "
            "Add --users with a file of names and passwords."
        )
    pages: dict[str, type[Frame]] = {page.address[1:]: page for page in PAGES}
    pages["/home"] = HomePage
    try:
        server = pn.serve(
            {route: _opened(page, folder) for route, page in pages.items()},
            title={route: f"{LINKS[page.address]} · Gamma Workbench" for route, page in pages.items()},
            port=port,
            address=address,
            websocket_origin=list(origins),
            start=False,
            show=False,
            verbose=False,
            use_index=False,
            extra_patterns=[("/?", RedirectHandler, {"url": "home", "permanent": False})],
            **({} if users is None else _login(users, folder)),
        )
    except OSError as error:
        raise WorkbenchError(
            f"Cannot listen on {address}, port {port}: {error.strerror}. Choose another --port."
        ) from error
    gc.freeze()  # or each full collection, in the middle of a click, walks all that was imported
    server._tornado.websocket_origins.update(f"{host}:{server.port}" for host in {address, *_LOOPBACK})
    server.start()
    started(f"http://{'localhost' if address in _LOOPBACK else address}:{server.port}/")
    signal.signal(signal.SIGTERM, signal.getsignal(signal.SIGINT))  # which Panel has made an orderly stop
    try:
        server.io_loop.start()
    finally:
        STOPPING.set()
