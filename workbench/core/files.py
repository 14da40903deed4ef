"""Writing files whole or not at all, and finding the files that ship with the package."""

import glob
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from workbench.core.errors import WorkbenchError

PathLike = str | os.PathLike[str]


def _remove_abandoned(target: Path) -> None:
    """Delete what killed processes left of their writes to `target`."""
    for part in target.parent.glob(f".{glob.escape(target.name[:100])}.*.????????.part"):
        writer = part.name.split(".")[-3]
        if writer.isdecimal() and not psutil.pid_exists(int(writer)):
            part.unlink(missing_ok=True)


@contextmanager
def atomic_write(path: PathLike) -> Iterator[Path]:
    """A temporary name to write to, which replaces `path` only if the ``with`` block succeeds."""
    target = Path(path).expanduser()
    if target.is_dir():
        raise WorkbenchError(f"Cannot write {target}: it is a folder. Give a file name.")
    temporary = target.with_name(f".{target.name[:100]}.{os.getpid()}.{secrets.token_hex(4)}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned(target)
        try:
            yield temporary
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as error:
        raise WorkbenchError(f"Cannot write {target}: {error.strerror or error}.") from error


def starter_folder() -> Path:
    """The folder of the shipped catalog, notebooks and apps: inside a wheel, or the top of a checkout."""
    package = Path(__file__).parents[1]
    return package / "starter" if (package / "starter").is_dir() else package.parent
