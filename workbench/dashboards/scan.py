"""An open scan as the pages hold it."""

from typing import Any, NamedTuple

import xarray as xr

from workbench import io, monolithic
from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled
from workbench.core.parallel import serial_blas
from workbench.core.provenance import provenance_of
from workbench.dashboards.folder import DataFolder
from workbench.dashboards.picker import Choice
from workbench.events.beams import draw_events
from workbench.events.cuts import cut_flow
from workbench.events.filters import pooled_spectrum
from workbench.events.scan import Window, prepare_scan
from workbench.monolithic.calibration import DRAWN_VALUES

#: Events of a beam that are embedded for its pictures. More would not show, and would slow a click.
_MOST_EMBEDDED = {"pca": 3000, "lle": 1000}


def is_scan(row: Any) -> bool:
    """Whether a catalog's row may be one camera's scan."""
    return row.type != "pixellated" and row.role in ("scan", "") and not row.many_modules


class Embedded(NamedTuple):
    """One beam's manifold and Depth Embedding, for a `request`."""

    request: tuple[Any, ...]
    points: xr.DataArray
    depths: xr.Dataset
    card: dict[str, Any]


class Preview:
    """A scan, grouped by beam once so that a click or a slider costs little. Of a huge one, a `sample` is."""

    def __init__(self, folder: DataFolder, choice: Choice) -> None:
        self.name, self.line = choice.name, choice.line("scan", "read_events")
        self.events = folder.source(choice.name, **choice.options).read_events()
        most = DRAWN_VALUES // self.events.sizes.get("detector", 1)
        self.sample = draw_events(self.events, most) if self.events.chunks else self.events
        self.drawing = [f"scan = wb.events.draw_events(scan, {most})"] if self.events.chunks else []
        self._scan = prepare_scan(self.sample, "The camera's page")
        self.health, self.spectra = (
            self._scan.health,
            self._scan.beam_table(None).assign(pooled_spectrum(self._scan)),
        )
        self.warnings = provenance_of(self.events)["warnings"] + self._scan.warnings
        lines = [line.partition(":") for line in io.summarise(self.sample).splitlines()]
        self.facts = {
            name: " ".join(text.strip() for same, _, text in lines if same == name) for name, *_ in lines
        }
        if self.sample.sizes["event"] < self.events.sizes["event"]:
            self.facts["Drawn from"] = f"{self.events.sizes['event']:,} events, evenly"
        shares = [
            (self.spectra[f"window_{end}"] / self.spectra["photopeak"]).median() for end in ("low", "high")
        ]
        if not shares[0] > 0:
            raise WorkbenchError(
                "No beam shows a photopeak: too few events, no source, or pedestals not removed."
            )
        self.adaptive_window: Window = round(float(shares[0]), 2), round(float(shares[1]), 2)

    def beam_spectra(self, beam: int) -> xr.Dataset:
        """As `events.beam_spectra` gives them, with the events of one beam only."""
        amplitude = self._scan.amplitude[self._scan.beams[beam]]
        return labelled(
            self.spectra.assign(
                amplitude=("event", amplitude), beam_number=("event", [beam] * len(amplitude))
            )
        )

    def cut_flow(self, window: Window | None) -> xr.Dataset:
        """What a window would leave."""
        return cut_flow(self.sample, self._scan.windowed(window)[1])

    def embed(self, beam: int, window: Window | None, embedding: str, crystal: dict[str, Any]) -> Embedded:
        """A beam's events in the window, or in its photopeak, embedded."""
        scan, (low, high) = self._scan, (limit[beam] for limit in self._scan.limits(window))
        own = scan.beams[beam]
        inside = own[(scan.amplitude[own] >= low) & (scan.amplitude[own] <= high)]
        shown = inside[:: max(1, -(-len(inside) // _MOST_EMBEDDED[embedding]))]
        events = self.sample.isel(event=shown).assign(
            scan.conditioning.to_dataset()[["pedestal", "masked", "threshold"]]
        )
        with serial_blas:
            depths = monolithic.depth_embedding(events, **crystal, embedding=embedding)
            points = monolithic.manifold(events, embedding)
        x, y = scan.beams.positions[beam]
        facts = {
            "Events": f"{len(own):,}",
            "In the window": f"{len(inside):,}",
            "Embedded": f"{len(shown):,}",
        }
        facts["Photopeak"] = f"{scan.photopeaks.peak[beam]:.4g} {self.spectra['photopeak'].attrs['units']}"
        card = {"title": f"Beam at ({x:.1f}, {y:.1f}) mm", "facts": facts}
        return Embedded((beam, window, embedding, crystal), points, depths, card)
