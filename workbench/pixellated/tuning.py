"""The last phase of the spring SOM: each node settles on the centre of its own peak.

In the paper each pixel moves its winner alone, which pushes overlapping peaks apart. Here the nodes share a
pixel by their likelihoods (a Gaussian mixture with a halo of scatter), and weak springs stay on, so that a
node with no clear peak of its own is placed by its neighbours.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from workbench.pixellated.canvas import Canvas
from workbench.pixellated.kernels.mixture import draw_peaks, relax, weigh_peaks
from workbench.pixellated.layout import Axes

#: The springs of each round, against a pull of 1 for a crystal with its neighbours' counts.
ROUGH, FINE = (0.3, 0.1), (0.08, 0.04, 0.02, 0.015)
_STEPS = 6  # a round, which draws the halo once
_HALO = 0.6  # sigma of the scatter round a peak, in local spacings
_OWN_AREA = 0.8  # exponent of a peak's own counts against its neighbours': overlapping peaks share evenly
_OWN_SHAPE = 0.3  # weight of a peak's own width against its neighbours'
_USUAL_WIDTH = 0.2  # sigma over spacing of a peak that pulls with 1
_FAINT_SPRING = 15.0  # over the events a crystal: added to the springs, since faint peaks wander
_NARROWEST = 0.3  # canvas pixels squared: a narrower Gaussian falls between the pixels
_OVERSHOOT = 1.85  # steps are lengthened, since overlapping peaks converge slowly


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
    return sum(outer(step) for step in np.gradient(lattice))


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
    centre, shape, area, scatter = peaks.centre.copy(), peaks.shape, peaks.area, peaks.scatter
    free = np.ones(centre.shape, bool) if free is None else free
    floor = canvas.floor + 2e-3 * canvas.image.mean()  # stray counts far from any peak must not pull on one
    for spring in springs:
        halo = np.zeros_like(canvas.image)
        cell = cell_shape(centre)
        wide = _bounded(canvas, _HALO**2 * cell + shape, 1.2)
        # A peak that is narrow for its cell knows its own place well; a crowded one leans on its neighbours.
        sharpness = (_USUAL_WIDTH**2 * np.sqrt(determinant(cell) / determinant(shape))).clip(0.3, 3)
        draw_peaks(halo, centre.ravel(), wide.reshape(-1, 3), area.ravel())
        for _ in range(_STEPS):
            model = floor + scatter * halo
            draw_peaks(model, centre.ravel(), shape.reshape(-1, 3), area.ravel())
            ratio = canvas.image / model
            scatter = min(scatter * (np.einsum("ij,ij", ratio, halo) / (halo.sum() + 1e-300)) ** 2, 3.0)
            sums = weigh_peaks(ratio, centre.ravel(), shape.reshape(-1, 3)).reshape(6, *centre.shape)
            gain = sums[0] + 1e-9
            shift = (sums[1] + 1j * sums[2]) / gain
            counts = area * gain
            usual = local_mean(counts, 5) + 1e-6 * counts.mean()
            area = counts**_OWN_AREA * usual ** (1 - _OWN_AREA)
            pull = np.minimum(counts / usual, 1)[..., None] ** 2 + 1e-9
            own = sums[3:].transpose(1, 2, 0) / gain[..., None] - outer(shift)
            pooled = local_mean(own * pull, 3) / local_mean(pull, 3)
            shape = _bounded(canvas, pooled + _OWN_SHAPE * pull * (own - pooled), 0.7)
            relax(
                centre,
                centre + _OVERSHOOT * shift,
                pull[..., 0] * sharpness,
                free,
                spring + _FAINT_SPRING / canvas.events,
            )
    return Peaks(centre, shape, area, scatter), model


def _bounded(canvas: Canvas, shape: np.ndarray, widest: float) -> np.ndarray:
    """Covariances that are neither too narrow to draw nor wider than `widest` spacings."""
    xx = shape[..., 0].clip(_NARROWEST, (widest * canvas.pitch.real) ** 2)
    yy = shape[..., 2].clip(_NARROWEST, (widest * canvas.pitch.imag) ** 2)
    most = 0.8 * np.sqrt(xx * yy)
    return np.stack([xx, shape[..., 1].clip(-most, most), yy], axis=-1)
