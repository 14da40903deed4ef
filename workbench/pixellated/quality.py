"""How far each crystal, and the whole map, can be trusted."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from workbench.core.labels import FWHM_PER_SIGMA
from workbench.pixellated.canvas import Canvas, sample
from workbench.pixellated.tuning import Peaks, determinant, local_mean

_RESOLVED = 2.7  # sigmas between two peaks, below which their valley is under a quarter deep
_DEAD = 0.42  # of the neighbours' height and area, which scatter from them alone stays below
_DIMMEST = 0.3  # of the module's mean: neighbours below this are dead themselves
_SIGNIFICANT = 2.5  # standard errors by which a peak must stand above its valleys
_DOMINANT, _ENOUGH = 0.65, 100  # or else its share of the counts at its place, and its events
_KINK = 0.3  # spacings by which a peak may lie off the place that its neighbours give it
_DOUBLE = 2.0  # times the neighbours' counts, which may be two crystals in one region
_MISFIT = 0.25  # rms of flood minus fit over a region, relative to the flood's rms

# What a flood must show, over the whole module, to hold a lattice at all.
_LEAST_DIP, _LEAST_DIP_ERRORS = 0.08, 1.6  # the usual valley's depth, relative and in standard errors
_LUCK = 6.0  # standard errors more, over the root of the number of valleys: a few can be deep by chance
_MOST_TWIST = 0.2  # spacings by which the usual cell may differ from a parallelogram
_MOST_DEAD, _MOST_FOLDED = 0.3, 0.03  # shares of the crystals


class CrystalStatus(IntEnum):
    """How a crystal's peak was placed."""

    FOUND = 0  # on a peak of its own
    MERGED = 1  # by splitting a peak that it shares with a neighbour
    INFERRED = 2  # by its neighbours, since it has counts but no clear peak
    DEAD = 3  # by its neighbours, since it has next to no counts
    EDITED = 4  # by the user


class Quality(NamedTuple):
    """Arrays are (row, column)."""

    status: np.ndarray
    folded: np.ndarray  #: a cell of the lattice turns over here, which no edit can accept
    doubtful: np.ndarray
    peak_to_valley: np.ndarray
    resolvability: np.ndarray
    failure: str  # why this is no lattice of peaks, or nothing


def _at_nodes(links: list[np.ndarray]) -> np.ndarray:
    """Values on the links along each axis as (4, row, column), with NaN where a node lacks the link."""
    down, right = links
    spread = np.full((4, right.shape[0], down.shape[1]), np.nan)
    spread[0, 1:], spread[1, :-1], spread[2, :, 1:], spread[3, :, :-1] = down, down, right, right
    return spread


def _links(values: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    return [(values[:-1], values[1:]), (values[:, :-1], values[:, 1:])]


def _separations(peaks: Peaks, alive: np.ndarray) -> np.ndarray:
    """Distance to each neighbour in sigmas along the line between them; a dead one is infinitely far."""
    distances: list[np.ndarray] = []
    for (a, b), shapes, lives in zip(_links(peaks.centre), _links(peaks.shape), _links(alive), strict=True):
        xx, xy, yy = np.moveaxis(shapes[0] + shapes[1], -1, 0) / 2
        dx, dy = (b - a).real, (b - a).imag
        distance = np.sqrt((yy * dx**2 - 2 * xy * dx * dy + xx * dy**2) / (xx * yy - xy**2))
        # Lines merge as a whole, so one pair among merged ones does not count as resolved.
        along = ndimage.median_filter(distance, (3, 1) if distances else (1, 3), mode="mirror")
        distances.append(np.where(lives[0] & lives[1], np.minimum(distance, along), np.inf))
    return _at_nodes(distances)


def _corners(lattice: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each node, whether a cell folds at it, and its least distance in spacings from closing a cell."""
    folded, kink = np.zeros(lattice.shape, bool), np.full(lattice.shape, np.inf)
    for v in (1, -1):
        for u in (1, -1):
            nodes = lattice[::v, ::u]
            down, right = nodes[1:, :-1] - nodes[:-1, :-1], nodes[:-1, 1:] - nodes[:-1, :-1]
            area = (right.conj() * down).imag * u * v
            folded[::v, ::u][:-1, :-1] |= area <= 0
            twist = np.abs(nodes[1:, 1:] - nodes[:-1, :-1] - down - right) / np.sqrt(np.abs(area) + 1e-9)
            kink[::v, ::u][:-1, :-1] = np.minimum(kink[::v, ::u][:-1, :-1], twist)
    return folded, kink


def _failure(
    lattice: np.ndarray, dips: list[tuple[float, float]], dead: np.ndarray, folded: np.ndarray
) -> str:
    spacing = np.sqrt(np.prod([np.abs(np.diff(lattice, axis=axis)).mean() for axis in (0, 1)]))
    twist = np.median(np.abs(np.diff(np.diff(lattice, axis=0), axis=1))) / spacing
    for (depth, errors), lines in zip(dips, ("rows", "columns"), strict=True):
        if not (depth > _LEAST_DIP and errors > _LEAST_DIP_ERRORS + _LUCK / np.sqrt(dead.size)):
            return f"The flood shows no valleys between the {lines} beyond its noise."
    if dead.mean() > _MOST_DEAD:
        return f"{dead.sum()} of the {dead.size} crystals have no peak."
    if twist > _MOST_TWIST or folded.sum() > max(_MOST_FOLDED * folded.size, 2):
        return "The flood's peaks do not lie in rows and columns."
    return ""


def assess(canvas: Canvas, peaks: Peaks, model: np.ndarray) -> Quality:
    """Judge the fitted `peaks`, and the image `model` that they predict, against the flood."""
    pitch = np.array([canvas.pitch.imag, canvas.pitch.real])
    # Smoothing by half of a peak's width removes most noise and little contrast.
    blur = np.maximum(0.5 * np.sqrt(np.median(peaks.shape[..., [2, 0]], axis=(0, 1))), 0.6)
    smooth = ndimage.gaussian_filter(canvas.image, blur)
    per_count = canvas.noise / (4 * np.pi * blur.prod()) + 1e-12 * smooth.max()

    def valleys_of(image: np.ndarray) -> list[np.ndarray]:
        way = np.linspace(0.35, 0.65, 5)[:, None, None]
        return [sample(image, a + way * (b - a)).min(axis=0) for a, b in _links(peaks.centre)]

    height, valleys = sample(smooth, peaks.centre) + 1e-9 * smooth.max(), valleys_of(smooth)
    valley = np.nanmean(_at_nodes(valleys), axis=0)
    rise = (height - valley) / np.sqrt(per_count * (height + valley / 4))
    dips = []
    for (a, b), floor in zip(_links(height), valleys, strict=True):
        top = (a + b) / 2
        errors = (top - floor) / np.sqrt(per_count * (top / 2 + floor))
        dips.append((np.quantile(1 - floor / top, 0.6), np.quantile(errors, 0.6)))

    lit = np.stack([height - canvas.floor, peaks.area])
    share = lit / np.maximum(
        ndimage.median_filter(lit, (1, 3, 3), mode="mirror"),
        _DIMMEST * np.abs(lit).mean(axis=(1, 2), keepdims=True),
    )
    dead = (rise < 1) & (share.max(axis=0) < _DEAD)
    # A peak between brighter ones may not rise above its valleys, yet give most of the counts at its place.
    own_height = peaks.area / (2 * np.pi * np.sqrt(determinant(peaks.shape)))
    dominant = (own_height > _DOMINANT * sample(model, peaks.centre)) & (share[1] > _DEAD)
    clear = (rise > _SIGNIFICANT) | (dominant & (peaks.area > _ENOUGH * canvas.noise))
    separation = np.nanmin(_separations(peaks, ~dead), axis=0)
    status = np.select(
        [dead, separation < _RESOLVED, ~clear],
        [CrystalStatus.DEAD, CrystalStatus.MERGED, CrystalStatus.INFERRED],
        CrystalStatus.FOUND,
    )
    residual = ndimage.gaussian_filter(canvas.image - model, 0.16 * pitch)
    power = [
        sample(ndimage.uniform_filter(image**2, np.rint(pitch).astype(int)), peaks.centre)
        for image in (residual, smooth)
    ]
    misfit = power[0] > _MISFIT**2 * local_mean(power[1], 3)
    double = share[1] > _DOUBLE
    folded, kink = _corners(peaks.centre)
    raw = (
        sample(canvas.filtered + canvas.floor, peaks.centre),
        _at_nodes(valleys_of(canvas.filtered + canvas.floor)),
    )
    return Quality(
        status=status,
        folded=folded,
        doubtful=(status != CrystalStatus.FOUND) | folded | (kink > _KINK) | misfit | double,
        peak_to_valley=raw[0] / np.maximum(np.nanmean(raw[1], axis=0), 1e-3 * smooth.max()),
        resolvability=FWHM_PER_SIGMA / np.maximum(separation, 1e-3),
        failure=_failure(peaks.centre, dips, dead, folded),
    )
