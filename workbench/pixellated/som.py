"""The spring SOM from start to finish: order the lattice in a few ways, keep the likeliest, and tune it."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

import numpy as np

from workbench.pixellated.canvas import Canvas
from workbench.pixellated.division import Division, between, padded
from workbench.pixellated.layout import FEWEST_LINES, MOST_LINES
from workbench.pixellated.ordering import grow_meshes, order
from workbench.pixellated.tuning import FINE, ROUGH, Peaks, first_guess, local_mean, tune

PHASES = ("ordering", "grid ordering", "tuning")

_SAME = 0.4  # spacings within which all nodes of two lattices lie if tuning would make them one
_MOST_TRIALS = 7  # lattices tried on the flood, which bounds the time
_TRUSTED_COUNTS = 300  # a crystal: with more, the fit's imperfect peak shape would outweigh its order
_AREA_SPREAD, _TWIST_SPREAD = 0.2, 0.1  # expected scatter of log areas, and of cells' twist in spacings
_LOYALTY = 0.3  # merit a crystal by which a fresh ordering must beat an earlier map to replace it
_WORTH_A_TRIAL = 0.5  # log likelihood by which the counts must favour another size for it to be fitted


class Trial(NamedTuple):
    """A lattice after rough tuning, and its log posterior."""

    lattice: np.ndarray
    peaks: Peaks
    merit: float


class Fit(NamedTuple):
    """The lattice after each phase, the tuned peaks, the image they predict, and a rival size."""

    phases: np.ndarray
    peaks: Peaks
    model: np.ndarray
    rival_size: tuple[int, int]
    rival_lead: float  # merit by which it wins, for each crystal that it adds or removes


def _trial(canvas: Canvas, lattice: np.ndarray) -> Trial:
    peaks, model = tune(canvas, first_guess(canvas, lattice), ROUGH)
    total = canvas.image.sum()
    counts = min(total / max(canvas.noise, 1e-12 * total), _TRUSTED_COUNTS * canvas.crystals)
    likelihood = counts / total * np.einsum("ij,ij", canvas.image, np.log(model / model.sum()))
    level = np.log(peaks.area + 1e-3 * peaks.area.mean())
    uneven = (level - local_mean(level, 5)) / _AREA_SPREAD
    twist = (
        np.abs(np.diff(np.diff(peaks.centre, axis=0), axis=1))
        / abs(canvas.pitch)
        * np.sqrt(2)
        / _TWIST_SPREAD
    )
    # Heavy tails, since a few crystals really are weak or out of line.
    prior = -2.5 * (np.log1p(uneven**2 / 4).sum() + np.log1p(twist**2 / 4).sum())
    return Trial(lattice, peaks, float(likelihood + prior))


def _lattices(canvas: Canvas, meshes: list[np.ndarray], rows: int, cols: int) -> Iterator[np.ndarray]:
    """Lattices of the given size on each mesh: the best divisions first, then the close ones."""
    choices = [
        [
            between(between(mesh, down).T, across).T
            for down, across in product(
                Division(canvas, mesh, rows).places(rows), Division(canvas, mesh.T, cols).places(cols)
            )
        ]
        for mesh in meshes
    ]
    return (lattices[rank] for rank in range(4) for lattices in choices if rank < len(lattices))


def _best(canvas: Canvas, lattices: Iterable[np.ndarray], most: int = _MOST_TRIALS) -> Trial:
    trials: list[Trial] = []
    reach = _SAME * min(canvas.pitch.real, canvas.pitch.imag)
    for lattice in lattices:
        tried = [known for trial in trials for known in (trial.lattice, trial.peaks.centre)]
        if len(trials) < most and all(np.abs(lattice - known).max() > reach for known in tried):
            trials.append(_trial(canvas, lattice))
    return max(trials, key=lambda trial: trial.merit)


def fit_lattice(canvas: Canvas, rows: int, cols: int, earlier: np.ndarray | None = None) -> Fit:
    """Run the three phases. An `earlier` lattice is kept as the start unless the flood has left it behind."""
    start = order(canvas, rows, cols)
    meshes = [padded(mesh, start) for mesh in grow_meshes(canvas, start)]
    best = _best(canvas, _lattices(canvas, meshes, rows, cols))
    if earlier is not None and (kept := _trial(canvas, earlier)).merit > best.merit - _LOYALTY * start.size:
        best = kept
    peaks, model = tune(canvas, best.peaks, FINE)

    size, lead = (rows, cols), 0.0
    for mesh in (meshes[0],):
        counted = [Division(canvas, m, count).likeliest(count) for m, count in ((mesh, rows), (mesh.T, cols))]
        rival = [
            int(np.clip(likeliest, FEWEST_LINES, MOST_LINES)) if margin > _WORTH_A_TRIAL else count
            for (likeliest, margin), count in zip(counted, size, strict=True)
        ]
        if rival != [rows, cols]:
            other = _best(canvas, _lattices(canvas, [mesh], *rival), 1)
            changed = abs(rival[0] - rows) * cols + abs(rival[1] - cols) * rows
            size, lead = (rival[0], rival[1]), (other.merit - best.merit) / changed
    return Fit(np.stack([start, best.lattice, peaks.centre]), peaks, model, size, lead)
