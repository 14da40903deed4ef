"""The last phase of the spring SOM: each node settles on the centre of its own peak.

In the paper each pixel moves its winner alone, which pushes overlapping peaks apart. Here the nodes share a
pixel by their likelihoods (a Gaussian mixture with a halo of scatter), and weak springs stay on, so that a
node with no clear peak of its own is placed by its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from workbench.pixellated.canvas import Canvas
from workbench.pixellated.kernels.mixture import (
    bound_shapes,
    compare,
    draw_peaks,
    relax,
    update_peaks,
    weigh_peaks,
)
from workbench.pixellated.layout import Axes

#: The springs of each round, against a pull of 1 for a crystal with its neighbours' counts.
ROUGH, FINE = (0.3, 0.1), (0.08, 0.04, 0.02, 0.015)
_STEPS = 6  # a round, which draws the halo once
_HALO = 0.6  # sigma of the scatter round a peak, in local spacings
_WIDEST_PEAK, _WIDEST_HALO = 0.7, 1.2  # sigmas in mean spacings
_MOST_SCATTER = 3.0  # counts in the halos over counts in the peaks
_USUAL_WIDTH = 0.2  # sigma over spacing of a peak that pulls with 1
_FAINT_SPRING = 15.0  # over the events a crystal: added to the springs, since faint peaks wander


class Peaks(NamedTuple):
    """A fitted peak for each crystal, on the canvas; arrays are (row, column)."""

    centre: np.ndarray
    shape: np.ndarray  # covariance, with a last axis (xx, xy, yy)
    area: np.ndarray
    scatter: float = 0.4  # counts in the halos over counts in the peaks

    def in_flood(self, axes: Axes) -> "Peaks":
        """These peaks, which are in the pixels of `axes`, in its coordinates."""
        return self._replace(centre=axes.to_flood(self.centre), shape=self.shape * axes.shape_scale)

    def in_pixels(self, axes: Axes) -> "Peaks":
        """The reverse of `in_flood`."""
        return self._replace(centre=axes.to_pixels(self.centre), shape=self.shape / axes.shape_scale)


def cell_shape(lattice: np.ndarray) -> np.ndarray:
    """The ellipse (xx, xy, yy) through each node's four neighbours."""
    down, right = np.gradient(lattice)
    return outer(down) + outer(right)


def outer(step: np.ndarray) -> np.ndarray:
    """The products (xx, xy, yy) of steps x + iy."""
    return np.stack([step.real**2, step.real * step.imag, step.imag**2], axis=-1)


def determinant(shape: np.ndarray) -> np.ndarray:
    """Of ellipses (xx, xy, yy)."""
    return np.abs(shape[..., 0] * shape[..., 2] - shape[..., 1] ** 2)


def local_mean(values: np.ndarray, size: int) -> np.ndarray:
    """The mean over each crystal's square neighbourhood."""
    return ndimage.uniform_filter(values, size, mode="reflect", axes=(0, 1))


def first_guess(canvas: Canvas, lattice: np.ndarray) -> Peaks:
    """Equal, narrow peaks at the nodes of a lattice."""
    shape = 0.2**2 * np.array([canvas.pitch.real**2, 0, canvas.pitch.imag**2])
    area = 0.7 * max(canvas.filtered.sum(), 0.01 * canvas.image.sum()) / lattice.size
    return Peaks(
        np.array(lattice, order="C"), np.tile(shape, (*lattice.shape, 1)), np.full(lattice.shape, area)
    )


def tune(
    canvas: Canvas, peaks: Peaks, springs: tuple[float, ...], free: np.ndarray | None = None
) -> tuple[Peaks, np.ndarray]:
    """Phase 3: fit the peaks, moving only the `free` ones. Also returns the image that they predict."""
    centre, shapes, areas, scatter = peaks.centre.copy(), peaks.shape.copy(), peaks.area.copy(), peaks.scatter
    peak, shape, area = centre.reshape(-1), shapes.reshape(-1, 3), areas.reshape(-1)  # views, for the kernels
    free = np.ones(centre.shape, bool) if free is None else np.ascontiguousarray(free)
    floor = canvas.floor + 2e-3 * canvas.image.mean()  # stray counts far from any peak must not pull on one
    halo, model, ratio = np.empty((3, *canvas.image.shape))
    pixels = [image.ravel() for image in (canvas.image, canvas.seen, model, halo)]
    for spring in springs:
        cell = cell_shape(centre).reshape(-1, 3)
        wide = _HALO**2 * cell + shape
        bound_shapes(wide, _WIDEST_HALO * canvas.pitch)
        halo.fill(0)
        draw_peaks(halo, peak, wide, area)
        # A peak that is narrow for its cell knows its own place well; a crowded one leans on its neighbours.
        sharpness = (_USUAL_WIDTH**2 * np.sqrt(determinant(cell) / determinant(shape))).clip(0.3, 3)
        for _ in range(_STEPS):
            model.fill(0)
            draw_peaks(model, peak, shape, area)
            excess = compare(*pixels, floor, scatter, ratio.ravel())
            scatter = min(scatter * excess**2, _MOST_SCATTER)
            target, pull = update_peaks(weigh_peaks(ratio, peak, shape), peak, shape, area, centre.shape[1])
            bound_shapes(shape, _WIDEST_PEAK * canvas.pitch)
            pull = (pull * sharpness).reshape(centre.shape)
            relax(centre, target.reshape(centre.shape), pull, free, spring + _FAINT_SPRING / canvas.events)
    return Peaks(centre, shapes, areas, scatter), model
