"""A source: everything needed to read one run, whether a catalog or the caller described it."""

from dataclasses import dataclass, field
from pathlib import Path

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled
from workbench.io.channels import channel_variables, pedestals_of
from workbench.io.floods import flood_of, holds_flood
from workbench.io.formats import open_file
from workbench.io.joining import input_record, read_run, stated_facts
from workbench.io.options import Options
from workbench.io.runs import HitFile, Run
from workbench.io.scans import Scan, find_scan, listed_files, option_files
from workbench.io.simulations import Simulation
from workbench.io.stored import LAZY_ABOVE, Contents, Stored, listing


@dataclass(frozen=True)
class Source:
    """One run of one detector. It can be pickled, and read in another process."""

    name: str
    paths: tuple[Path, ...]  #: files, folders and globs
    options: Options
    simulation: Simulation | None = None
    pedestal_run: "Source | None" = None
    checksums: dict[str, str] = field(default_factory=dict)  #: by file name; "" for the only file
    catalog_files: tuple[Path, ...] = ()  #: the catalog that describes it, if one does

    @property
    def files(self) -> list[Path]:
        """Every file that reading would open, without opening any: data, maps, tables and pedestal run."""
        data, _, table = listed_files(self.paths, self.options)
        pedestal = self.pedestal_run.files if self.pedestal_run else []
        return list(dict.fromkeys([*data, *filter(None, [table]), *option_files(self.options), *pedestal]))

    def read(self, lazy: bool | None = None, *, prefer_events: bool = False) -> xr.Dataset:
        """The flood or the events, whichever the source holds. A small bare matrix could be either."""
        if self.simulation:
            return self._simulated(self.simulation, lazy)
        scan = find_scan(self.paths, self.options)
        if lazy is None and sum(path.stat().st_size for path in scan.files) > LAZY_ABOVE:
            lazy = True
        first = open_file(scan.files[0], self.options, bool(lazy))
        if len(scan.positions) < 2 and holds_flood(first, self.options, surely=prefer_events):
            return self._flood(scan.files, first)
        return self._events(scan, lazy, first)

    def read_events(self, lazy: bool | None = None) -> xr.Dataset:
        """The events. See `workbench.read_events`."""
        events = self.read(lazy, prefer_events=True)
        if "event" not in events.dims:
            raise WorkbenchError(
                f"{self.name} is a flood image, not events. Read it with read_flood or, if it does hold "
                "events, give the number of `channels`."
            )
        return events

    def read_flood(self) -> xr.Dataset:
        """The flood image. See `workbench.read_flood`."""
        if not self.simulation:
            files = listed_files(self.paths, self.options)[0]
            return self._flood(files, open_file(files[0], self.options))
        if self.simulation.run != "module_flood":
            raise WorkbenchError(f"{self.name} is events, not a flood image. Read it with read_events.")
        return self._simulated(self.simulation, None)

    def _verify(self, files: list[Path]) -> None:
        for name, expected in self.checksums.items():
            matches = [path for path in files if path.name == name or not name]
            if len(matches) != 1:
                raise WorkbenchError(
                    f"{self.name}: sha256 must name each file that it checks, as {{FILE: DIGEST}}; "
                    f"the files are {listing([path.name for path in files], 6)}."
                )
            if (found := input_record(matches[0], lazy=False)["sha256"]) != expected.lower():
                raise WorkbenchError(
                    f"{matches[0]} has the SHA-256 checksum {found}, but the catalog expects {expected}. "
                    "The file has changed: copy it again, or correct the catalog."
                )

    def _flood(self, files: list[Path], contents: Contents | HitFile) -> xr.Dataset:
        if len(files) > 1:
            raise WorkbenchError(
                f"{self.name} has {len(files)} floods: {listing([path.name for path in files], 4)}. "
                "Read one of them, or each module with list_modules."
            )
        self._verify(files)
        return flood_of(contents, self.options)

    def _dark(self) -> xr.Dataset | None:
        run = self.pedestal_run
        return pedestals_of(run.read_events(), run.name) if run else None

    def _events(self, scan: Scan, lazy: bool | None, opened: Contents | HitFile) -> xr.Dataset:
        self._verify(scan.files)
        events = read_run(scan, self.options, self._dark(), lazy, opened)
        if self.options.beam_array:
            from workbench.events.multibeam import assign_beams

            events = assign_beams(events, *self.options.beam_array.positions())
        return events

    def _simulated(self, simulation: Simulation, lazy: bool | None) -> xr.Dataset:
        data = simulation.make(self.name).assign_attrs(stated_facts(self.options))
        if "signals" in data:
            run = Run(Path(self.name), {"signals": Stored.of(data["signals"].values)})
            given = channel_variables(run, self.options, None, self._dark())
            data = labelled(data.assign({name: ("detector", array.read()) for name, array in given.items()}))
        return data.chunk(event="auto").unify_chunks() if lazy and "event" in data.dims else data
