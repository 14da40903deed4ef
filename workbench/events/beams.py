"""The beams of a scan: which events belong to which position."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled, require_variables, variable
from workbench.core.parallel import slices

#: Positions with fewer events than this, on average, have no spectrum of their own, and are pooled.
SCATTERED_BELOW = 40
_BLOCK = 1_000_000


@dataclass(frozen=True)
class Beams:
    """Events grouped by position. Beam b holds ``order[starts[b]:starts[b + 1]]``, in the order recorded."""

    positions: np.ndarray  #: (beam, 2) x and y in mm
    order: np.ndarray
    starts: np.ndarray
    first: int = 0  #: in one of `blocks`, the number of its first beam in the whole

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, beam: int) -> np.ndarray:
        return self.order[self.starts[beam] : self.starts[beam + 1]]

    @property
    def sizes(self) -> np.ndarray:
        """Events in each beam."""
        return np.diff(self.starts)

    @property
    def beam(self) -> np.ndarray:
        """The beam of each entry of `order`."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.sizes)

    @property
    def scattered(self) -> bool:
        """Whether the positions are scattered points, or beams too thin to stand alone."""
        return len(self) > 1 and len(self.order) < SCATTERED_BELOW * len(self)

    def where(self, keep: np.ndarray) -> "Beams":
        """The same beams with only the entries of `order` that `keep` marks."""
        kept = np.flatnonzero(keep)
        return Beams(self.positions, self.order[kept], np.searchsorted(kept, self.starts))

    def thinned(self, most: int) -> "Beams":
        """At most `most` events of each beam, drawn evenly over its run."""
        sizes = np.minimum(self.sizes, most)
        if np.array_equal(sizes, self.sizes):
            return self
        starts = np.append(0, np.cumsum(sizes))
        beam = np.repeat(np.arange(len(self)), sizes)
        picks = self.starts[beam] + (np.arange(starts[-1]) - starts[beam]) * self.sizes[beam] // sizes[beam]
        return Beams(self.positions, self.order[picks], starts)

    def take(self, beams: np.ndarray) -> "Beams":
        """Only some of the beams."""
        order = np.concatenate([self[beam] for beam in beams])
        return Beams(self.positions[beams], order, np.append(0, np.cumsum(self.sizes[beams])))

    def blocks(self, events: int) -> list["Beams"]:
        """Runs of whole beams that hold about `events` events each."""
        cuts = np.flatnonzero(np.diff(self.starts[:-1] // events, prepend=-1))
        return [
            Beams(
                self.positions[a:b],
                self.order[self.starts[a] : self.starts[b]],
                self.starts[a : b + 1] - self.starts[a],
                int(a),
            )
            for a, b in zip(cuts, [*cuts[1:], len(self)], strict=True)
        ]

    def parts(self) -> list[slice]:
        """Each beam's stretch of `order`."""
        return list(map(slice, self.starts[:-1], self.starts[1:]))

    def to_dataset(self) -> xr.Dataset:
        """`beam_x` and `beam_y` along `beam`."""
        return labelled(
            xr.Dataset({f"beam_{axis}": ("beam", self.positions[:, n]) for n, axis in enumerate("xy")})
        )


def beam_positions(events: xr.Dataset, purpose: str) -> np.ndarray:
    """Each event's beam position as x + iy."""
    require_variables(events, ["beam_x", "beam_y"], f"{purpose} works on a scan with beam positions, so it")
    positions = np.empty(events.sizes.get("event", 0), np.complex64)
    for name, part in (("beam_x", positions.real), ("beam_y", positions.imag)):
        if events[name].dims not in {("event",), ()} or events[name].dtype.kind not in "iuf":
            raise WorkbenchError(
                f"{name} must hold one number for each event; it lies along {events[name].dims}."
            )
        part[:] = events[name].values
    return positions


def group_beams(positions: np.ndarray) -> Beams:
    """Group events by their position x + iy. Those without a finite one are left out."""
    import pandas as pd

    # Each pair of float32 is hashed as one integer; adding zero merges -0.0 with 0.0.
    codes, keys = pd.factorize((positions + 0).astype(np.complex64, copy=False).view(np.int64))
    found = keys.view(np.complex64)
    ranking = np.argsort(found)[: len(found)]
    ranking = ranking[np.isfinite(found[ranking])]
    rank = np.full(len(found), len(ranking), np.min_scalar_type(len(ranking)))
    rank[ranking] = np.arange(len(ranking))
    beam = rank[codes]
    starts = np.append(0, np.cumsum(np.bincount(beam, minlength=len(ranking))[: len(ranking)]))
    points = np.column_stack([found[ranking].real, found[ranking].imag]).astype(float)
    return Beams(points, np.argsort(beam, kind="stable")[: starts[-1]], starts)


def group_cells(positions: np.ndarray, count: float) -> Beams:
    """Pool scattered events into about `count` nearly square cells, each placed at the mean of its events."""
    finite = positions[np.isfinite(positions)]
    corner = complex(finite.real.min(), finite.imag.min())
    widths = np.array([np.ptp(finite.real), np.ptp(finite.imag)], float)
    side = (np.prod(widths[widths > 0]) / count) ** (1 / np.count_nonzero(widths))
    size = np.where(widths > 0, widths / np.maximum(np.round(widths / side), 1) * 1.0001, 1)
    cells = np.empty_like(positions)
    cells.real = np.floor((positions.real - corner.real) / size[0])
    cells.imag = np.floor((positions.imag - corner.imag) / size[1])
    pooled = group_beams(cells)
    means = np.add.reduceat(positions[pooled.order].astype(complex), pooled.starts[:-1]) / pooled.sizes
    return Beams(np.column_stack([means.real, means.imag]), pooled.order, pooled.starts)


def beam_index(events: xr.Dataset) -> xr.DataArray:
    """Each event's beam, counted in order of x and then y; -1 for an event without a position."""
    beams = group_beams(beam_positions(events, "Numbering beams"))
    index = np.full(events.sizes["event"], -1, np.int32)
    index[beams.order] = beams.beam
    return xr.DataArray(variable("event", index, "1", "beam number"), name="beam")


def select_beam(events: xr.Dataset, x: float, y: float) -> xr.Dataset:
    """The events of the beam nearest to (x, y) in mm."""
    positions = beam_positions(events, "Selecting a beam")
    nearest = positions[np.nanargmin(abs(positions - np.complex64(complex(x, y))))]
    return events.isel(event=np.flatnonzero(positions == nearest))


def draw_events(events: xr.Dataset, most: int) -> xr.Dataset:
    """About `most` events of a scan in memory, shared evenly among its beams and over each beam's run.

    It reads block by block, so the scan may be larger than memory.
    """
    total = events.sizes["event"]
    if total <= most:
        return events.compute()
    blocks = slices(total, _BLOCK)

    def beams_of(block: slice, pooled: bool) -> tuple[Beams, list[tuple[float, float]]]:
        positions = beam_positions(events.isel(event=block), "Calibration")
        beams = group_beams(np.zeros_like(positions) if pooled else positions)
        return beams, list(map(tuple, beams.positions))

    pooled = beams_of(blocks[0], False)[0].scattered
    sizes: dict[tuple[float, float], int] = {}
    for block in blocks:
        beams, keys = beams_of(block, pooled)
        sizes.update({key: sizes.get(key, 0) + int(n) for key, n in zip(keys, beams.sizes, strict=True)})
    cap, seen, parts = max(most // max(len(sizes), 1), 1), dict.fromkeys(sizes, 0), []
    for block in blocks:
        beams, keys = beams_of(block, pooled)
        rank = (
            np.arange(len(beams.order))
            + (np.array([seen[k] for k in keys], int) - beams.starts[:-1])[beams.beam]
        )
        size = np.array([sizes[key] for key in keys], int)[beams.beam]
        chosen = np.sort(beams.order[(rank + 1) * cap // size > rank * cap // size])
        parts.append(events.isel(event=block).compute().isel(event=chosen))
        seen.update({key: seen[key] + int(n) for key, n in zip(keys, beams.sizes, strict=True)})
    return xr.concat(
        parts, "event", data_vars="minimal", coords="minimal", compat="override", join="override"
    )
