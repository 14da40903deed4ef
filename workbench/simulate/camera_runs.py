"""Runs of a simulated monolithic camera, with truth: scans, floods, slanted beams and the true response."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from workbench.core.errors import (
    WorkbenchError,
    require_between,
    require_choice,
    require_count,
    require_positive,
)
from workbench.core.labels import FWHM_PER_SIGMA, flags, variable
from workbench.core.parallel import map_threads, slices
from workbench.core.provenance import stamp
from workbench.simulate import electronics, kernels, optics, radiation
from workbench.simulate.camera import Camera

#: Events times channels in one run or model: 8 GB as counts, 30 million events of 128 channels.
MAX_VALUES = 4_000_000_000

#: Each block has a random stream of its own, so the thread count cannot change a run.
_BLOCK = 8192

#: A Gaussian beam of this FWHM in mm has the variance of the paper's 1 mm disc.
_BEAM_WIDTH = 0.6

#: Gives the points (event, 2) at which a block of photons enters the crystal.
Entries = Callable[[np.random.Generator, slice], np.ndarray]


def _described(camera: Camera, variables: dict[str, Any], kind: str, **parameters: Any) -> xr.Dataset:
    """A stamped Dataset of `variables` with the camera's facts."""
    channels = optics.sensor_positions(camera) | electronics.known_constants(camera)
    dataset = xr.Dataset(
        variables | {name: ("detector", values) for name, values in channels.items()},
        {"detector": np.arange(camera.channels)},
        {name: getattr(camera, name) for name in ("material", "thickness", "width_x", "width_y", "energy")},
    )
    dataset.attrs.update(
        detector_type="monolithic", attenuation=float(radiation.attenuation_at(camera, camera.energy))
    )
    if camera.density is not None:
        dataset.attrs["density"] = camera.density
    if camera.threshold:
        dataset.attrs["zero_suppressed"] = 1
    return stamp(dataset, kind, parameters={"camera": asdict(camera), **parameters}, simulated=True)


def _direction(angle: float, along: str) -> np.ndarray:
    """The unit vector of a beam that leans `angle` degrees from the normal, toward +x or +y."""
    require_choice("along", along, ("x", "y"))
    tilt = math.radians(require_between("angle", angle, -85, 85))
    return np.array([math.sin(tilt) * (along == "x"), math.sin(tilt) * (along == "y"), math.cos(tilt)])


def _size_of(camera: Camera) -> np.ndarray:
    """The crystal's size. Every run asks for it first, so this is where a wrong argument is caught."""
    if not isinstance(camera, Camera):
        raise WorkbenchError(f"A simulation needs a simulate.Camera(...) first; got {type(camera).__name__}.")
    return optics.crystal_size(camera)


def _require_size(camera: Camera, rows: int, what: str) -> None:
    if rows * camera.channels > MAX_VALUES:
        raise WorkbenchError(
            f"{rows:,} {what} of {camera.channels} channels exceed the limit of {MAX_VALUES:,} values. "
            "Ask for fewer."
        )


def _record(camera: Camera, total: int, entries: Entries, direction: np.ndarray, seed: int) -> dict[str, Any]:
    """Signals and truth of `total` events."""
    require_count("seed", seed, least=0)
    _require_size(camera, total, "events")
    signals = np.empty((total, camera.channels), electronics.signal_type(camera))
    truth = np.empty((4, total), np.float32)
    sites_of, origins = np.empty((2, total), np.int8)
    # Built once here; the threads would each build their own.
    optics.light_table(camera)
    radiation.cross_section_table(camera)

    def record(block: slice) -> None:
        rng = np.random.default_rng([seed, block.start])
        count = block.stop - block.start
        sites, first, origins[block] = radiation.deposit(camera, rng, entries(rng, block), direction)
        event = sites[:, 0].astype(int)
        truth[:3, block], truth[3, block] = first.T, np.bincount(event, sites[:, 4], count)
        sites_of[block] = np.bincount(event, minlength=count)
        sites[:, 4] *= np.maximum(rng.normal(1, camera.light_spread / FWHM_PER_SIGMA, count), 0)[event]
        light = optics.expected_light(camera, sites, count)
        kernels.count_photons(rng, light.reshape(-1))
        signals[block] = electronics.read_out(camera, rng, light)

    map_threads(record, slices(total, _BLOCK), "Simulating")
    names = ("true_x", "true_y", "true_z", "true_energy")
    return {
        "signals": (("event", "detector"), signals),
        **{name: ("event", values) for name, values in zip(names, truth, strict=True)},
        "true_sites": ("event", sites_of),
        "true_origin": flags("event", origins, radiation.Origin, "what caused the event"),
    }


def _pencil_beams(
    camera: Camera, centres: np.ndarray, each: int, width: float, direction: np.ndarray
) -> Entries:
    """Entry points of Gaussian beams of FWHM `width` at `centres(beam, 2)`, `each` events to a beam."""
    half = optics.crystal_size(camera)[:2] / 2
    require_between("beam_width", width, 0, half.min())
    outside = ~(np.abs(centres) <= half).all(axis=1)
    if outside.any():
        x, y = centres[outside][0]
        raise WorkbenchError(
            f"The beam at ({x:g}, {y:g}) mm misses the crystal, which spans ±{half[0]:g} by ±{half[1]:g} mm."
        )
    footprint = width / FWHM_PER_SIGMA / np.sqrt(1 - direction[:2] ** 2)

    def entries(rng: np.random.Generator, block: slice) -> np.ndarray:
        aims = centres[np.arange(block.start, block.stop) // each]
        points = np.empty_like(aims)
        missed = np.arange(len(aims))
        while len(missed):
            points[missed] = aims[missed] + footprint * rng.normal(size=(len(missed), 2))
            missed = missed[(np.abs(points[missed]) > half).any(axis=1)]
        return points

    return entries


def _points(name: str, points: ArrayLike) -> np.ndarray:
    try:
        array = np.atleast_2d(np.asarray(points, float))
    except (TypeError, ValueError) as error:
        raise WorkbenchError(f"{name} must hold (x, y) pairs in mm; got {points!r}.") from error
    if array.shape[1:] != (2,) or not len(array):
        raise WorkbenchError(f"{name} must hold (x, y) pairs in mm; got shape {np.shape(points)}.")
    return array


def _counts(name: str, counts: Sequence[int], length: int, least: int) -> list[int]:
    if np.shape(counts) != (length,):
        raise WorkbenchError(f"{name} must be {length} whole numbers, one for each axis; got {counts!r}.")
    return [require_count(name, count, least) for count in counts]


def scan(
    camera: Camera,
    beams: Sequence[int] = (16, 16),
    events: int = 2000,
    seed: int = 0,
    *,
    pitch: float | None = None,
    positions: ArrayLike | None = None,
    beam_width: float = _BEAM_WIDTH,
) -> xr.Dataset:
    """A calibration scan with perpendicular pencil beams.

    Parameters
    ----------
    beams, pitch
        Beams along x and y on a centred grid, and their spacing in mm. By default they tile the crystal.
    events
        Events recorded at each beam, before any energy window.
    positions
        (x, y) of each beam in mm, in place of the grid.
    beam_width
        FWHM of the Gaussian beam in mm.

    Returns
    -------
    Raw `signals(event, detector)`; `beam_x`, `beam_y`; and the truth: `true_x`, `true_y`, `true_z` of the
    first interaction, `true_energy`, `true_sites` and `true_origin`.
    """
    spans, each = _size_of(camera)[:2], require_count("events", events)
    if positions is None:
        cols, rows = _counts("beams", beams, 2, least=1)
        _require_size(camera, cols * rows * each, "events")
        if pitch is not None:
            spans = require_positive("pitch", pitch, "mm") * np.array([cols, rows])
        x, y = np.meshgrid(optics.cell_centres(spans[0], cols), optics.cell_centres(spans[1], rows))
        positions = np.column_stack([x.ravel(), y.ravel()])
    centres, down = _points("positions", positions), _direction(0, "y")
    entries = _pencil_beams(camera, centres, each, beam_width, down)
    variables = _record(camera, len(centres) * each, entries, down, seed)
    for name, values in zip(("beam_x", "beam_y"), centres.T, strict=True):
        variables[name] = ("event", np.repeat(values.astype(np.float32), each))
    settings = {"beams": len(centres), "events": each, "seed": seed, "beam_width": beam_width}
    return _described(camera, variables, "events", **settings).assign_attrs(role="scan")


def flood(
    camera: Camera, events: int = 10_000, seed: int = 0, *, angle: float = 0.0, along: str = "y"
) -> xr.Dataset:
    """Parallel photons over the whole entrance face, leaning `angle` degrees toward +x or +y (`along`).

    Returns signals and truth as `scan` does, without beam positions.
    """
    face = _size_of(camera)[:2]

    def entries(rng: np.random.Generator, block: slice) -> np.ndarray:
        return (rng.random((block.stop - block.start, 2)) - 0.5) * face

    variables = _record(camera, require_count("events", events), entries, _direction(angle, along), seed)
    settings = {"events": events, "seed": seed, "angle": angle, "along": along}
    return _described(camera, variables, "events", **settings).assign_attrs(role="flood")


def slanted(
    camera: Camera,
    events: int = 10_000,
    angle: float = 45.0,
    seed: int = 0,
    *,
    along: str = "y",
    entry: Sequence[float] | None = None,
    beam_width: float = _BEAM_WIDTH,
) -> xr.Dataset:
    """One pencil beam that leans `angle` degrees from the normal, toward +x or +y (`along`).

    It enters at `entry` = (x, y) mm; by default so that it crosses the crystal's centre. A negative angle
    leans the other way. Returns signals and truth as `scan` does, without beam positions.
    """
    size, direction = _size_of(camera), _direction(angle, along)
    if entry is None:
        edge = 0.45 * size[:2]  # a shallow beam still has to enter by the face
        entry = np.clip(-direction[:2] / direction[2] * camera.thickness / 2, -edge, edge).tolist()
    total, centre = require_count("events", events), _points("entry", entry)[:1]
    variables = _record(
        camera, total, _pencil_beams(camera, centre, total, beam_width, direction), direction, seed
    )
    settings = {"events": total, "seed": seed, "angle": angle, "along": along, "entry": centre[0]}
    run = _described(camera, variables, "events", beam_width=beam_width, **settings)
    return run.assign_attrs(role="slanted", angle=abs(float(angle)), beam_width=float(beam_width))


def true_model(camera: Camera, nodes: Sequence[int] = (65, 65, 31)) -> xr.Dataset:
    """The camera's exact forward model: the mean pedestal-subtracted signal per keV left at one site.

    It has the camera's gains, but no dead channel, threshold or saturation. `nodes` along x, y and z are
    evenly spaced, the outer ones on the crystal's faces.
    """
    size, shape = _size_of(camera), _counts("nodes", nodes, 3, least=2)
    _require_size(camera, 4 * math.prod(shape), "nodes' worth")
    starts = (-camera.width_x / 2, -camera.width_y / 2, 0.0)
    x, y, z = (
        np.linspace(start, start + length, count)
        for start, length, count in zip(starts, size, shape, strict=True)
    )
    points = np.reshape(np.meshgrid(x, y, z, indexing="ij"), (3, -1))
    sites = np.column_stack([np.arange(points.shape[1]), *points, np.ones(points.shape[1])])
    scale, _ = electronics.channel_constants(camera)
    response = optics.expected_light(camera, np.ascontiguousarray(sites), len(sites)) * scale
    variables = {
        "response": (("detector", "i", "j", "k"), response.T.reshape(camera.channels, *shape)),
        "photoelectron": variable("detector", scale, "signal units", "signal of one photoelectron"),
        "noise": variable("detector", np.full_like(scale, camera.noise), "signal units", "electronic noise"),
        "x": ("i", x),
        "y": ("j", y),
        "z": ("k", z),
    }
    model = _described(camera, variables, "forward_model", nodes=shape)
    return model.set_coords(["x", "y", "z"]).assign_attrs(method="true")
