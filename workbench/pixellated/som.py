"""The spring SOM from start to finish: order the lattice in a few ways, keep the likeliest, and tune it."""

from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.pixellated.canvas import Canvas, prepare
from workbench.pixellated.division import Division, between, padded
from workbench.pixellated.layout import FEWEST_LINES, MOST_LINES
from workbench.pixellated.ordering import grow_meshes, order
from workbench.pixellated.quality import assess
from workbench.pixellated.tuning import FINE, ROUGH, Peaks, first_guess, local_mean, tune

PHASES = ("ordering", "grid ordering", "tuning")

#: Evidence for another size at which a map needs review, and at which it fails.
DOUBT, SURE = 3.3, 7.0

_SAME = 0.4  # spacings within which all nodes of two lattices lie if tuning would make them one
_MOST_TRIALS = 5  # lattices tried on the flood, which bounds the time
_TRUSTED_COUNTS = 300  # a crystal: with more, the fit's imperfect peak shape would outweigh its order
_AREA_SPREAD, _TWIST_SPREAD = 0.2, 0.1  # expected scatter of log areas, and of cells' twist in spacings
_LOYALTY = 0.3  # merit a crystal by which a fresh ordering must beat an earlier map to replace it
_SPARE_PEAKS = 0.125  # weight of the fit against a smaller size, since more peaks always fit better
_LUCK = 18.0  # merit that another size may gain by chance, which matters in small arrays
_WORTH_A_TRIAL = 2.0  # log likelihood from the counts that decides whether another size is fitted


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
    rival_evidence: float  # roughly a log likelihood ratio


def _trial(canvas: Canvas, lattice: np.ndarray) -> Trial:
    peaks, model = tune(canvas, first_guess(canvas, lattice), ROUGH)
    total = canvas.image.sum()
    counts = min(canvas.events, _TRUSTED_COUNTS) * canvas.crystals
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


class _Divided(NamedTuple):
    """A padded mesh, and the ways to cut it into rows and into columns."""

    mesh: np.ndarray
    ways: tuple[Division, Division]

    def lattices(self, rows: int, cols: int) -> list[np.ndarray]:
        choices = product(self.ways[0].places(rows), self.ways[1].places(cols))
        return [between(between(self.mesh, down).T, across).T for down, across in choices]


def _divided(canvas: Canvas, nodes: np.ndarray, start: np.ndarray) -> _Divided:
    mesh = padded(nodes, start)
    return _Divided(mesh, (Division(canvas, mesh, start.shape[0]), Division(canvas, mesh.T, start.shape[1])))


def _best(canvas: Canvas, meshes: list[_Divided], size: tuple[int, ...], most: int) -> Trial:
    """The likeliest of at most `most` distinct lattices: each mesh's best division first, then close ones."""
    choices = zip_longest(*(mesh.lattices(*size) for mesh in meshes))
    trials: list[Trial] = []
    reach = _SAME * min(canvas.pitch.real, canvas.pitch.imag)
    for lattice in (lattice for rank in choices for lattice in rank if lattice is not None):
        tried = [known for trial in trials for known in (trial.lattice, trial.peaks.centre)]
        if len(trials) < most and all(np.abs(lattice - known).max() > reach for known in tried):
            trials.append(_trial(canvas, lattice))
    return max(trials, key=lambda trial: trial.merit)


def _rival(canvas: Canvas, meshes: list[_Divided], best: Trial) -> tuple[tuple[int, int], float]:
    """The likeliest other size, and the evidence for it over the size of `best`."""
    rows, cols = best.lattice.shape
    costs = [
        np.minimum([mesh.ways[axis].count_costs(MOST_LINES + 1) for mesh in meshes], 200).mean(axis=0)
        for axis in (0, 1)
    ]
    down, across = (FEWEST_LINES + int(cost[FEWEST_LINES:-1].argmin()) for cost in costs)
    rivals = [(down, across), (down, cols), (rows, across), (rows + 1, cols), (rows, cols + 1)]
    evidence = {(rows, cols): 0.0}
    for size in dict.fromkeys(rivals):
        # What misleads the counts on one axis, such as dim edges, misleads them on both, so they do not add.
        margin = max(costs[0][rows] - costs[0][size[0]], costs[1][cols] - costs[1][size[1]], key=abs)
        smaller = size[0] <= rows and size[1] <= cols
        # Counts hardly tell a weak outer line from none, but the fit does; it cannot tell a spare line.
        if margin > (_WORTH_A_TRIAL if smaller else -_WORTH_A_TRIAL) and max(size) <= MOST_LINES:
            changed = abs(size[0] - rows) * cols + abs(size[1] - cols) * rows
            lead = (_best(canvas, meshes, size, 2).merit - best.merit - _LUCK) / changed
            evidence[size] = float(margin + (min(lead * _SPARE_PEAKS, 1) if smaller else lead))
            if evidence[size] > SURE:
                break
    return max(evidence.items(), key=lambda item: item[1])


def fit_lattice(canvas: Canvas, rows: int, cols: int, earlier: np.ndarray | None = None) -> Fit:
    """Run the three phases. An `earlier` lattice is kept as the start unless the flood has left it behind."""
    start = order(canvas, rows, cols)
    meshes = [_divided(canvas, nodes, start) for nodes in grow_meshes(canvas, start)]
    best = _best(canvas, meshes, start.shape, _MOST_TRIALS)
    if earlier is not None and (kept := _trial(canvas, earlier)).merit > best.merit - _LOYALTY * start.size:
        best = kept
    peaks, model = tune(canvas, best.peaks, FINE)
    return Fit(np.stack([start, best.lattice, peaks.centre]), peaks, model, *_rival(canvas, meshes, best))


def _settled_size(image: np.ndarray, size: tuple[int, int]) -> tuple[int, tuple[int, int]]:
    """Follow rivals from `size` until one has none: its number of trusted crystals, if any, and that size."""
    for _ in range(4):
        try:
            canvas = prepare(image, *size)
        except WorkbenchError:  # more crystals than the image has pixels or counts for
            break
        fit = fit_lattice(canvas, *size)
        if fit.rival_evidence <= DOUBT:
            quality = assess(canvas, fit.peaks, fit.model)
            return 0 if quality.failure else int((~quality.doubtful).sum()), size
        size = fit.rival_size
    return 0, size


def likelier_size(image: np.ndarray, fit: Fit) -> tuple[int, int]:
    """The size that a cleaned flood shows, or the one fitted if it shows no other."""
    given = fit.peaks.centre.shape
    if fit.rival_evidence <= DOUBT:
        return given
    starts = [fit.rival_size]
    if np.abs(np.subtract(fit.rival_size, given)).sum() > 2:
        # A size far too small blurs the peaks that would correct it, so also come down from above.
        side = min(3 * max(*given, *fit.rival_size) // 2, MOST_LINES)
        starts.append((side, side))
    trusted, size = max(_settled_size(image, start) for start in starts)
    return size if trusted else given
