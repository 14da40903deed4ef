"""The ``workbench`` command. Commands import the library inside their bodies, so ``--help`` is quick."""

import importlib
import pkgutil
import sys
import warnings

from workbench.cli.common import app
from workbench.core.errors import WorkbenchError, WorkbenchWarning

# Each module of this package adds its commands to `app`.
for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")

# The help lists these first, in the order of a day's work, and each command with its whole summary.
_FIRST = ["demo", "init", "lab", "serve", "import", "calibrate", "locate", "resolution", "crystals", "report"]
for _command in app.registered_commands:
    assert _command.callback is not None
    _command.name = _command.name or _command.callback.__name__
    _command.short_help = (_command.callback.__doc__ or "").partition("\n")[0]
app.registered_commands.sort(key=lambda command: [*_FIRST, command.name].index(command.name))


def main() -> None:
    """Run the command line. A user's mistake ends with one message and exit status 1."""
    warnings.simplefilter("ignore", WorkbenchWarning)  # commands print every warning of their result
    try:
        app()
    except WorkbenchError as error:
        sys.exit(f"Error: {error}")
