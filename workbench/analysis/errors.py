"""Position errors of located events: against the beam that made them, or against simulated truth.

Pedemonte, Pierce and Van Leemput (2017), Eq. 19 to 21 and Fig. 9.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from operator import call
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from workbench.analysis.groups import Groups, bin_index, centres, picture
from workbench.analysis.located import columns, finite_columns, has_values, loaded
from workbench.analysis.profiles import fwhm_of
from workbench.core.errors import WorkbenchError, require_count
from workbench.core.labels import flags, require_variables, variable
from workbench.core.parallel import map_threads
from workbench.core.provenance import provenance_of, stamp
from workbench.events.beams import group_beams

#: With fewer events, noise alone gives a beam a bias of a third of its spread.
FEW_EVENTS = 10
_FAR_OFF = 2.0  # mm; a calibration's own mean bias stays well under this

#: Cells of a map along each side, at most; and pixels along each side of the picture (the paper's Fig. 8).
MAX_CELLS, _PIXELS = 200, 200
_DEPTH_BINS = 10

#: What each figure is. All are in mm.
FIGURES = {
    "bias": "distance of the mean position from the true one (Eq. 19)",
    "spread": "RMS distance from the mean position (Eq. 20)",
    "depth_error": "RMS error of depth (Eq. 21)",
    "bias_x": "mean error of x",
    "bias_y": "mean error of y",
    "bias_z": "mean error of depth",
    "mean_error": "mean in-plane error",
    "median_error": "median in-plane error",
    "mean_abs_depth_error": "mean absolute error of depth",
    "fwhm_x": "FWHM of x, Gaussian fit",
    "fwhm_y": "FWHM of y, Gaussian fit",
    "fwhm_z": "FWHM of the error of depth, Gaussian fit",
}
_SUMMARISED = ("bias", "spread", "depth_error")


class BeamStatus(IntEnum):
    """How far a beam's figures can be trusted. Only good beams count toward means and maxima."""

    GOOD = 0
    FEW_EVENTS = 1
    NO_EVENTS = 2


class DepthTruth(IntEnum):
    """Why there is no depth error."""

    GOOD = 0
    NO_DEPTH = 1
    NO_TRUE_DEPTH = 2


class Offsets(NamedTuple):
    """Located minus true position of each placed event, in mm. `z` is NaN where either is unknown."""

    x: np.ndarray
    y: np.ndarray
    z: np.ndarray

    def take(self, kept: np.ndarray | slice) -> "Offsets":
        """The offsets of some events."""
        return Offsets(self.x[kept], self.y[kept], self.z[kept])

    @property
    def distance(self) -> np.ndarray:
        """The in-plane error."""
        return np.sqrt(self.x**2 + self.y**2)


def optional_column(found: xr.Dataset, name: str) -> np.ndarray:
    """A variable along the events, or NaN for each if there is none."""
    if name not in found.variables:
        return np.full(found["x"].size, np.nan)
    return columns(found, ["x", name], "Measuring errors")[1]


def offsets_from(found: xr.Dataset, reference: str, purpose: str) -> tuple[Offsets, np.ndarray]:
    """Offsets from the "beam" or the "true" position, and which events have one."""
    names = ["x", "y", f"{reference}_x", f"{reference}_y"]
    x, y, aim_x, aim_y = columns(found, names, purpose)
    with np.errstate(invalid="ignore"):  # infinity minus infinity marks an event as NaN does
        offsets = Offsets(
            x - aim_x, y - aim_y, optional_column(found, "z") - optional_column(found, "true_z")
        )
    placed = np.isfinite(offsets.x) & np.isfinite(offsets.y)
    if not placed.any():
        finite_columns(found, names, purpose)  # raises, and names what is missing
    return offsets.take(placed), placed


def _figures(offsets: Offsets, groups: Groups) -> dict[str, np.ndarray]:
    """Each of `FIGURES` for each group."""
    bias_x, bias_y = groups.mean(offsets.x), groups.mean(offsets.y)
    square = (offsets.x - bias_x[groups.index]) ** 2 + (offsets.y - bias_y[groups.index]) ** 2
    distance, known = offsets.distance, np.isfinite(offsets.z)
    deep, dz = (groups if known.all() else Groups(groups.index[known], groups.size)), offsets.z[known]
    return {
        "bias": np.hypot(bias_x, bias_y),
        "spread": np.where(groups.events > 1, np.sqrt(groups.mean(square)), np.nan),
        "depth_error": np.sqrt(deep.mean(dz**2)),
        "bias_x": bias_x,
        "bias_y": bias_y,
        "bias_z": deep.mean(dz),
        "mean_error": groups.mean(distance),
        "median_error": groups.quantiles(distance, (0.5,))[0],
        "mean_abs_depth_error": deep.mean(np.abs(dz)),
        "fwhm_x": groups.fwhm(offsets.x),
        "fwhm_y": groups.fwhm(offsets.y),
        "fwhm_z": deep.fwhm(dz),
    }


def pooled_figures(offsets: Offsets) -> dict[str, float]:
    """The figures that make sense over events from all over the crystal."""
    distance, dz = offsets.distance, offsets.z[np.isfinite(offsets.z)]
    return {
        "mean_error": distance.mean(),
        "median_error": np.median(distance),
        "mean_abs_depth_error": np.abs(dz).mean() if len(dz) else np.nan,
        "fwhm_x": fwhm_of(offsets.x),
        "fwhm_y": fwhm_of(offsets.y),
        "fwhm_z": fwhm_of(dz),
    }


def _against_depth(
    found: xr.Dataset, offsets: Offsets, placed: np.ndarray, beams: Groups
) -> dict[str, xr.Variable]:
    """Figures in bins of the true depth or, without it, of the located one."""
    name = "true_z" if has_values(found, "true_z") else "z"
    depth = optional_column(found, name)[placed]
    known = np.isfinite(depth)
    if not known.any():
        return {}
    edges = np.linspace(0, found.attrs.get("thickness", depth[known].max()), _DEPTH_BINS + 1)
    layers = Groups(bin_index(depth[known], edges), _DEPTH_BINS)
    offsets, beam = offsets.take(known), beams.index[known]
    figures = _figures(offsets, layers)
    # Beams are biased in all directions, so Eq. 19 and 20 are taken for each beam within each layer. Few
    # events fall there; the pooled variance and the bias less its noise stay right however few.
    cells = Groups(layers.index * beams.size + beam, _DEPTH_BINS * beams.size)
    counts = cells.events.reshape(_DEPTH_BINS, -1)
    between = np.nansum(
        (cells.mean(offsets.x) ** 2 + cells.mean(offsets.y) ** 2).reshape(counts.shape) * counts, 1
    )
    total, used = (
        np.bincount(layers.index, offsets.distance**2, _DEPTH_BINS),
        np.count_nonzero(counts, axis=1),
    )
    variance = np.maximum(total - between, 0) / np.where(layers.events > used, layers.events - used, np.nan)
    figures["spread"] = np.sqrt(variance)
    figures["bias"] = np.sqrt(np.maximum(between - used * variance, 0) / np.maximum(layers.events, 1))
    meanings = FIGURES | {"bias": "RMS bias of the beams", "spread": "RMS spread of the beams"}
    return {
        "depth": variable(
            "depth", centres(edges), "mm", "true depth" if name == "true_z" else "located depth"
        ),
        "events_by_depth": variable("depth", layers.events, "1", "events"),
        **{f"{n}_by_depth": variable("depth", values, "mm", meanings[n]) for n, values in figures.items()},
    }


def _picture(found: xr.Dataset, placed: np.ndarray, places: np.ndarray) -> dict[str, xr.Variable]:
    """Where the events were put, as in the paper's Fig. 8."""
    x, y = (found[name].values[placed] for name in "xy")
    margin = max(0.06 * np.ptp(places, axis=1).max(), 2.0 if places.shape[1] > 1 else 8.0)
    x_edges, y_edges = (np.linspace(row.min() - margin, row.max() + margin, _PIXELS + 1) for row in places)
    return {
        "picture": variable(("picture_y", "picture_x"), picture(y, x, y_edges, x_edges), "1", "events"),
        "picture_x": variable("picture_x", centres(x_edges), "mm", "x"),
        "picture_y": variable("picture_y", centres(y_edges), "mm", "y"),
    }


def _cells(aims: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray]:
    """Each event's cell of a square grid over `aims(2, event)`, and the cells' centres (2, cell)."""
    cells = require_count("cells", cells, most=MAX_CELLS)
    x_edges, y_edges = (np.linspace(row.min(), row.max(), cells + 1) for row in aims)
    index = bin_index(aims[1], y_edges) * cells + bin_index(aims[0], x_edges)
    return index, np.reshape(np.meshgrid(centres(x_edges), centres(y_edges)), (2, -1))


def _errors(
    found: xr.Dataset, offsets: Offsets, placed: np.ndarray, index: np.ndarray, places: np.ndarray
) -> xr.Dataset:
    beams = Groups(index, places.shape[1])
    parts: list[Callable[[], dict[str, Any]]] = [
        partial(_against_depth, found, offsets, placed, beams),
        partial(_figures, offsets, beams),
        partial(pooled_figures, offsets),
        partial(_picture, found, placed, places),
    ]
    by_depth, figures, pooled, landed = map_threads(call, parts)
    status = np.select(
        [beams.events == 0, beams.events < FEW_EVENTS], [BeamStatus.NO_EVENTS, BeamStatus.FEW_EVENTS]
    )
    truth = DepthTruth.GOOD
    if not np.isfinite(offsets.z).any():
        truth = DepthTruth.NO_TRUE_DEPTH if has_values(found, "z") else DepthTruth.NO_DEPTH
    result = xr.Dataset(
        {
            **{name: variable("beam", values, "mm", FIGURES[name]) for name, values in figures.items()},
            "events": variable("beam", beams.events, "1", "placed events"),
            "status": flags("beam", status, BeamStatus, "state of the beam's figures"),
            "depth_status": flags((), truth, DepthTruth, "state of the depth errors"),
            "placed": variable((), placed.mean(), "1", "share of the events that have a position"),
            **by_depth,
            **landed,
        },
        {"beam_x": ("beam", places[0]), "beam_y": ("beam", places[1])},
    )
    counted = status == status.min()
    for name in _SUMMARISED:
        values = figures[name][counted & np.isfinite(figures[name])]
        for how, reduce in (("mean", np.mean), ("max", np.max)):
            figure = reduce(values) if len(values) else np.nan
            result[f"{how}_{name}"] = variable((), figure, "mm", f"{how} over beams of the {FIGURES[name]}")
    for name, figure in pooled.items():
        result[f"overall_{name}"] = variable((), figure, "mm", f"{FIGURES[name]}, all events")
    return result


def _stamped(result: xr.Dataset, found: xr.Dataset, reference: str, cells: int | None) -> xr.Dataset:
    warnings = []
    if thin := int((result["status"] != BeamStatus.GOOD).sum()):
        fate = (
            "so noise inflates the bias"
            if thin == result.sizes["beam"]
            else "and are left out of means and maxima"
        )
        what = "cells" if cells else "beams"
        warnings.append(
            f"{thin} of {result.sizes['beam']} {what} have under {FEW_EVENTS} placed events, {fate}."
        )
    # Located events list the files of their model and their own; one file means that it served for both.
    origin = provenance_of(found)
    one_file = len(origin["inputs"]) == 1 and origin["parameters"].get("calibration") not in (None, "true")
    if reference == "beam" and one_file and "held_out" not in found.variables:
        warnings.append(
            "These seem to be the events that the model was fitted to, which flatters it. Use a second scan, "
            "or hold events out with `locate_held_out` or `workbench compare`."
        )
    bias, spread = result["mean_bias"].item(), result["mean_spread"].item()
    if found.attrs.get("method") != "centroid" and bias > max(spread, _FAR_OFF):
        warnings.append(
            f"Events gather {bias:.1f} mm from where they belong, on average, which is "
            "more than their spread. Check that these positions have the calibration's `origin` and `step`."
        )
    settings = {"reference": reference, "cells": cells}
    return stamp(result, "beam_errors", parameters=settings, parents=[found], warnings=warnings)


def beam_errors(found: xr.Dataset, cells: int = 8) -> xr.Dataset:
    """Bias, spread and depth error of each perpendicular beam.

    Use events that the calibration has not seen: a second scan, or those of `locate_held_out`. All placed
    events count; see `in_photopeak`. The beam's own width is part of the spread.

    Parameters
    ----------
    found
        Located events with `x`, `y`, `beam_x`, `beam_y` in mm, and for depth errors `z` and `true_z`.
    cells
        If the beam moved for nearly every event, events are grouped in this many cells along each side.

    Returns
    -------
    Along `beam`, at `beam_x` and `beam_y`, in mm: `bias`, `spread`, `depth_error`, `bias_x`, `bias_y`,
    `bias_z`, `mean_error`, `median_error`, `mean_abs_depth_error`, `fwhm_x`, `fwhm_y`, `fwhm_z`; with
    `events` and `status`. The same along `depth`, as `spread_by_depth` and so on. `mean_bias`, `max_bias`
    and the like for the first three; `overall_mean_error` and the like for the last six. `depth_status`,
    `placed` and `picture`.
    """
    found = loaded(found, "Measuring beam errors")
    offsets, placed = offsets_from(found, "beam", "Measuring beam errors")
    aims = columns(found, ["x", "beam_x", "beam_y"], "Measuring beam errors")[1:]
    beams = group_beams(np.ascontiguousarray(aims.T, np.float32).view(np.complex64)[:, 0])
    scattered = np.median(beams.sizes) < 2
    if scattered:
        index, places = _cells(aims[:, placed], cells)
    else:
        index = np.zeros(len(placed), np.intp)
        index[beams.order] = beams.beam
        index, places = index[placed], aims[:, beams.order[beams.starts[:-1]]]
    return _stamped(
        _errors(found, offsets, placed, index, places), found, "beam", cells if scattered else None
    )


def position_errors(found: xr.Dataset, cells: int = 8) -> xr.Dataset:
    """The figures of `beam_errors` against each event's true first interaction, for a simulated flood.

    Each `beam` of the result is one of `cells` x `cells` patches of the crystal's face.
    """
    found = loaded(found, "Measuring position errors")
    offsets, placed = offsets_from(found, "true", "Measuring position errors")
    aims = columns(found, ["x", "true_x", "true_y"], "Measuring position errors")[1:, placed]
    return _stamped(_errors(found, offsets, placed, *_cells(aims, cells)), found, "true", cells)


def reference_of(found: xr.Dataset, purpose: str) -> str:
    """What events can be judged against: their "beam" or, without one, their "true" position."""
    require_variables(found, [], purpose)
    for reference in ("beam", "true"):
        if has_values(found, f"{reference}_x", f"{reference}_y"):
            return reference
    raise WorkbenchError(
        f"{purpose} needs beam_x and beam_y, or true_x and true_y; these events have neither. "
        "For a slanted beam, give its angle."
    )


def errors_of(found: xr.Dataset) -> xr.Dataset:
    """`beam_errors` if the events have beams, or else `position_errors`."""
    return (beam_errors if reference_of(found, "Measuring errors") == "beam" else position_errors)(found)


def beam_map(figure: xr.DataArray) -> xr.DataArray:
    """A figure along `beam` as an image along (`beam_y`, `beam_x`); NaN where there was no beam."""
    if "beam" not in figure.dims:
        raise WorkbenchError(f"A map needs a figure along beam; got one along {tuple(figure.dims)}.")
    return figure.set_index(beam=["beam_y", "beam_x"]).unstack("beam").sortby(["beam_y", "beam_x"])
