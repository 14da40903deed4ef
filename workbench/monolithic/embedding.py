"""The first step of the joint method: order each beam's events along depth, the same way up in all beams.

The square root of an event's light shares has even noise, and there depth is close to a straight line: the
first principal component, once the directions in which a sideways shift moves the light are taken out.
"""

from typing import NamedTuple

import numpy as np

from workbench.core.parallel import map_threads, thread_count, threads
from workbench.events.beams import Beams
from workbench.events.scan import Scan
from workbench.monolithic.depth import light_shapes
from workbench.monolithic.grid import sample

#: Each beam's mean signals are kept for this many equal parts of its events, in the order found.
SLICES = 10
#: A beam with fewer windowed events is not embedded. The EM still uses them.
LEAST_EVENTS = 30
_POWER_STEPS = 12
_SMALL_BEAM = 20_000  # signal values; on fewer, threads only queue for the GIL
_BEND = 0.5  # the line curves, so an event far along it may lie this share of its squared distance off it


class Embedding(NamedTuple):
    """The embedded events of `beams`. The direction of each beam is arbitrary until it is oriented."""

    coordinate: np.ndarray  #: (event)
    weight: np.ndarray  #: (event) near 0 far off the line, and 0 if not embedded
    slices: np.ndarray  #: (beam, `SLICES`, detector) mean counts; NaN for a beam with too few events
    contrast: np.ndarray  #: (beam) spread of unseen events along the line over their noise; 1 is no depth


def sideways_directions(response: np.ndarray, nodes: list[np.ndarray], positions: np.ndarray) -> np.ndarray:
    """(beam, detector, 2) orthonormal directions in which x and y move a 2-D response's light shape."""
    shapes = light_shapes(response.reshape(-1, response.shape[-1])).reshape(*response.shape[:2], -1)
    slopes = np.stack([np.gradient(shapes, axis=axis) for axis in (0, 1) if len(nodes[axis]) > 1], -1)
    return np.linalg.qr(sample(slopes, nodes[:2], positions))[0].astype(np.float32)


def slice_means(counts: np.ndarray, coordinate: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """(`SLICES`, detector) weighted means of equal parts of the events, in order of `coordinate`."""
    order = np.argsort(coordinate)
    mass = np.cumsum(weight[order])
    member = np.zeros((SLICES, len(order)), np.float32)
    member[np.minimum((mass - weight[order] / 2) * (SLICES / mass[-1]), SLICES - 1).astype(int), order] = (
        weight[order]
    )
    return member @ counts / np.maximum(member.sum(axis=1, keepdims=True), 1e-9)


def _leading_axis(rows: np.ndarray, start: np.ndarray) -> np.ndarray:
    """The first principal axis by power iteration, which costs a tenth of a full decomposition."""
    covariance = rows.T @ rows
    covariance /= np.trace(covariance) + np.float32(1e-30)
    covariance = covariance @ covariance
    for _ in range(_POWER_STEPS // 4):
        start = covariance @ (covariance @ start)
        start /= np.sqrt(start @ start) + np.float32(1e-30)
    return start


def _embed_beam(counts: np.ndarray, sideways: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    shapes = light_shapes(counts)
    mean = shapes.mean(axis=0)
    shapes -= mean
    shifts = shapes @ sideways
    shapes -= shifts @ sideways.T
    sizes = np.einsum("ed,ed->e", shapes, shapes)
    middle = len(sizes) // 2
    # Distant scatter and background must not choose the axis: no event pulls harder than twice the median.
    capped = (
        shapes * np.sqrt(np.minimum(1, 2 * np.partition(sizes, middle)[middle] / (sizes + 1e-30)))[:, None]
    )
    start = capped[np.argpartition(sizes, -8)[-8:]].T @ np.array(
        [1, -0.9, 0.8, -0.7, 0.6, -0.5, 0.4, -0.3], np.float32
    )
    half_axis = _leading_axis(capped[::2], start)
    # Toward sharper light only: scatter alone spreads events too, but toward broader light.
    unseen = np.sort(shapes[1::2] @ half_axis * np.copysign(1, half_axis @ mean**3))
    reach = unseen[-1 - len(unseen) // 20] - unseen[len(unseen) // 2]
    coordinate = shapes @ _leading_axis(capped, half_axis + 0.1 * start)
    off_line = np.maximum(sizes - coordinate**2, 1e-30)
    noise = np.partition(off_line, middle)[middle] / max(np.count_nonzero(start) - 4, 1)
    off_line += np.einsum("ed,ed->e", shifts, shifts)
    weight = 1 / (
        1 + (off_line / (2.5 * np.partition(off_line, middle)[middle] + _BEND * coordinate**2)) ** 4
    )
    contrast = reach / 1.645 / np.sqrt(noise)  # from a Gaussian's median to its 95th percentile
    return coordinate, weight, slice_means(counts, coordinate, weight), float(contrast)


def embed_beams(scan: Scan, beams: Beams, sideways: np.ndarray) -> Embedding:
    """Embed every beam that has enough events."""
    coordinate, weight = np.zeros((2, len(scan.raw)), np.float32)
    slices, contrast = (
        np.full((len(beams), SLICES, scan.raw.shape[1]), np.nan, np.float32),
        np.full(len(beams), np.nan),
    )

    def embed(some: Beams) -> None:
        counts = scan.conditioning.counts(scan.raw[some.order])
        for beam, part in enumerate(some.parts(), some.first):
            if len(events := some.order[part]) >= LEAST_EVENTS:
                coordinate[events], weight[events], slices[beam], contrast[beam] = _embed_beam(
                    counts[part], sideways[beam]
                )

    with threads(thread_count() if beams.sizes.mean() * scan.raw.shape[1] > _SMALL_BEAM else 1):
        map_threads(embed, beams.blocks(8192), "Embedding depth")
    return Embedding(coordinate, weight, slices, contrast)
