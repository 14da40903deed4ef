"""What a run keeps on disk, so that no finished module is done twice and no earlier result is lost."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

import xarray as xr

from workbench import io
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike, atomic_write
from workbench.core.provenance import file_record, provenance_of, to_json
from workbench.io.stored import listing
from workbench.scanner.stacks import unstacked

_OURS = re.compile(r"\.?[0-9a-f]{64}\.nc(\..*\.part)?")


class Store:
    """An output file, and beside it a hidden folder with one file for each module that is not yet in it.

    A module's file is named by its fingerprint, so one made from other inputs can never be taken for it.
    """

    def __init__(self, output: PathLike) -> None:
        self.output = Path(output).expanduser()
        if self.output.is_dir():
            raise WorkbenchError(f"Cannot write {self.output}: it is a folder. Give a file name.")
        self._folder = self.output.with_name(f".{self.output.name}.modules")
        self._earlier: dict[str, xr.Dataset | str] = {}
        self._fingerprints: dict[str, str] = {}
        self._corrected: set[str] = set()
        self._sound: set[str] = set()
        with suppress(WorkbenchError):  # whatever else has the output's name is replaced, as by any command
            earlier = io.load(self.output)
            self._earlier, self._fingerprints, self._corrected = unstacked(earlier, "Resuming")
            edited = {edit.get("module") for edit in provenance_of(earlier)["edits"]}
            self._corrected |= self._earlier.keys() & edited
            self._sound = set(earlier["module"].values[earlier["verdict"].values != "failed"].tolist())

    def finished(self, name: str, fingerprint: str) -> xr.Dataset | None:
        """A module's result from the same inputs and parameters, if an earlier run got so far."""
        if self._fingerprints.get(name) == fingerprint and not isinstance(kept := self._earlier[name], str):
            return kept
        with suppress(WorkbenchError):
            return io.load(self._folder / f"{fingerprint}.nc")
        return None

    def corrected(self, fingerprints: dict[str, str]) -> set[str]:
        """The modules whose corrections still hold."""
        return {name for name in self._corrected if self._fingerprints[name] == fingerprints.get(name)}

    def keep(self, fingerprint: str, result: xr.Dataset) -> None:
        """Save one finished module."""
        path = self._folder / f"{fingerprint}.nc"
        try:
            io.save(result, path)
        except WorkbenchError as error:
            raise WorkbenchError(str(error).replace(str(path), f"a module of {self.output}")) from error

    def finish(self, stack: xr.Dataset) -> xr.Dataset:
        """Save the stack. If that would lose a correction or a sound module, the earlier file is kept too."""
        sound = set(stack["module"].values[stack["verdict"].values != "failed"].tolist())
        held = set(stack["module"].values[stack["corrected"].values].tolist())
        if lost := sorted((self._corrected - held) | (self._sound - sound - held)):
            sentence = (
                f"The earlier results or corrections of {listing(lost, 6)} are not in this one, as their "
                f"inputs or parameters changed. The earlier file is kept as {self._set_aside().name}."
            )
            stack = stack.assign_attrs(warnings=to_json([sentence, *provenance_of(stack)["warnings"]]))
        io.save(stack, self.output)
        with suppress(OSError):
            for path in self._folder.iterdir():
                if _OURS.fullmatch(path.name):
                    path.unlink()
            self._folder.rmdir()
        return stack

    def _set_aside(self) -> Path:
        """A copy of the output, named by its checksum so that it replaces no other and is made only once."""
        mark = file_record(self.output)["sha256"][:8]
        copy = self.output.with_name(f"{self.output.stem}.earlier-{mark}{self.output.suffix}")
        with atomic_write(copy) as temporary:
            shutil.copyfile(self.output, temporary)
        return copy
