"""The spring SOM from start to finish: order the lattice in a few ways, keep the likeliest, and tune it."""

from itertools import product, zip_longest
from typing import NamedTuple

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.pixellated.canvas import Canvas, prepare
from workbench.pixellated.division import Division, between, padded
from workbench.pixellated.layout import FEWEST_LINES, MOST_LINES
from workbench.pixellated.ordering import grow_meshes, order
from workbench.pixellated.quality import CrystalStatus, Quality, assess
from workbench.pixellated.trials import Trial, is_new, mended, try_lattice
from workbench.pixellated.tuning import FINE, Peaks, tune

PHASES = ("ordering", "grid ordering", "tuning")

#: Evidence for another size at which a map needs review, and at which it fails.
DOUBT, SURE = 3.3, 7.0

_MOST_TRIALS = 5  # lattices tried on the flood, which bounds the time
_COVERED = 0.7  # of the counts, which a mesh must span to be of use
_FEW_TRUSTED = 0.35  # share of the crystals, below which other sizes are tried
_CONVINCING = 0.5  # the share above which the search for a size ends
_OTHER_SCALES, _MOST_GUESSED = (0.55, 1.2, 2.2), 72  # sides tried then, over the given one, and their limit
_FAR_MORE = 1.5  # times as many crystals, which no merging of edge peaks explains
_COUNT_WEIGHT = 0.25  # a crystal, of a division's cost: the fit cannot count the lines in a merged band
_LOYALTY = 0.3  # merit a crystal by which a fresh ordering must beat an earlier map to replace it
_SPARE_PEAKS = 0.125  # weight of the fit against a smaller size, since more peaks always fit better
_LUCK = 18.0  # merit that another size may gain by chance, which matters in small arrays
# Distances between two lines, over those on either side.
_COLLISION, _USUAL_GAP, _LINE_GAP = 0.35, 1.4, (1.65, 2.5)
_WORTH_A_TRIAL = 2.0  # log likelihood from the counts that decides whether another size is fitted


class Fit(NamedTuple):
    """The lattice after each phase, the tuned peaks, the image they predict, and a rival size."""

    phases: np.ndarray
    peaks: Peaks
    model: np.ndarray
    rival_size: tuple[int, int]
    rival_evidence: float  # roughly a log likelihood ratio


class _Divided(NamedTuple):
    """A padded mesh, and the ways to cut it into rows and into columns."""

    mesh: np.ndarray
    ways: tuple[Division, Division]

    def lattices(self, rows: int, cols: int) -> list[tuple[np.ndarray, float]]:
        """Each likely lattice, and the merit that its lines' uneven counts cost it."""
        choices = product(self.ways[0].places(rows), self.ways[1].places(cols))
        return [
            (between(between(self.mesh, down).T, across).T, _COUNT_WEIGHT * (cols * by_row + rows * by_col))
            for (down, by_row), (across, by_col) in choices
        ]


def _divided(canvas: Canvas, nodes: np.ndarray, start: np.ndarray) -> _Divided:
    mesh = padded(nodes, start)
    return _Divided(mesh, (Division(canvas, mesh, start.shape[0]), Division(canvas, mesh.T, start.shape[1])))


def _tried(canvas: Canvas, meshes: list[_Divided], size: tuple[int, ...], most: int) -> list[Trial]:
    """At most `most` distinct lattices: each mesh's best division first, then close ones."""
    choices = zip_longest(*(mesh.lattices(*size) for mesh in meshes))
    trials: list[Trial] = []
    for lattice, cost in (choice for rank in choices for choice in rank if choice):
        if len(trials) < most and is_new(canvas, lattice, trials):
            trial = try_lattice(canvas, lattice)
            trials.append(trial._replace(prior=trial.prior - cost / lattice.size))
    return trials


def _best(trials: list[Trial]) -> Trial:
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
            lead = (_best(_tried(canvas, meshes, size, 2)).merit - best.merit - _LUCK) / changed
            evidence[size] = float(margin + (min(lead * _SPARE_PEAKS, 1) if smaller else lead))
            if evidence[size] > SURE:
                break
    return max(evidence.items(), key=lambda item: item[1])


def _gaps(lattice: np.ndarray, axis: int) -> np.ndarray:
    """The usual distance from each line to the next, over the mean of the distances on either side."""
    gaps = np.median(np.abs(np.diff(lattice, axis=axis)), axis=1 - axis)
    around = np.pad(gaps, 1, mode="reflect")
    return 2 * gaps / (around[:-2] + around[2:])


def _collides(lattice: np.ndarray, axis: int) -> bool:
    """Whether two lines share a band away from the edges, where that is seldom true."""
    return bool(_gaps(lattice, axis)[1:-1].min() < _COLLISION)


def _with_lost_line(canvas: Canvas, short: Trial, best: Trial, axis: int) -> tuple[Trial, float] | None:
    """`short` with the dim or dead line it lacks, if any, and the most evidence left for doing without."""
    nodes = short.peaks.centre.swapaxes(0, axis)
    gaps = _gaps(nodes, 0)
    widest = int(gaps.argmax())
    places = {widest + 1: widest + 0.5, 0: -1, len(nodes): len(nodes)}
    trials = {
        line: try_lattice(
            canvas,
            between(nodes, np.insert(np.arange(len(nodes), dtype=float), line, place)).swapaxes(0, axis),
        )
        for line, place in places.items()
    }
    line, dim = max(trials.items(), key=lambda item: item[1].merit)
    if dim.merit > max(short.merit + _LUCK, best.merit):
        status = assess(canvas, *tune(canvas, dim.peaks, FINE[:2])).status.take(line, axis)
        if (status == CrystalStatus.FOUND).mean() >= 0.5:
            return dim, 0.0
    # Tiled sensors leave gaps too, but not one alone.
    others = np.r_[np.delete(gaps, widest), _gaps(nodes, 1)]
    if _LINE_GAP[0] < gaps[widest] < _LINE_GAP[1] and others.max() < _USUAL_GAP:
        return trials[widest + 1], SURE
    return None


def fit_lattice(canvas: Canvas, rows: int, cols: int, earlier: np.ndarray | None = None) -> Fit:
    """Run the three phases. An `earlier` lattice is kept as the start unless the flood has left it behind."""
    start = order(canvas, rows, cols)
    grown = [_divided(canvas, nodes, start) for nodes in grow_meshes(canvas, start)]
    meshes = [mesh for mesh in grown if mesh.ways[0].counts > _COVERED * canvas.filtered.sum()]
    # Growth stops at wide gaps between tiles of crystals, which the straight lattice takes in its stride.
    trials = [] if len(meshes) == len(grown) else [try_lattice(canvas, start)]
    meshes = meshes or [_divided(canvas, trials[0].peaks.centre, start)]
    trials += _tried(canvas, meshes, start.shape, _MOST_TRIALS)
    size, evidence = _rival(canvas, meshes, _best(trials))
    best = mended(canvas, trials)
    for axis, fewer in enumerate([(rows - 1, cols), (rows, cols - 1)]):
        if size == fewer or (start.shape[axis] > 4 and _collides(best.peaks.centre, axis)):
            short = _best(_tried(canvas, meshes, fewer, 2))
            if lost := _with_lost_line(canvas, short, best, axis):
                best, most = lost
                evidence = min(evidence, most) if size == fewer else evidence
    if (
        earlier is not None
        and (kept := try_lattice(canvas, earlier)).merit > best.merit - _LOYALTY * start.size
    ):
        best = kept
    peaks, model = tune(canvas, best.peaks, FINE)
    return Fit(np.stack([start, best.lattice, peaks.centre]), peaks, model, size, evidence)


def _trust(quality: Quality) -> float:
    """How well a size suits a flood: its trusted crystals times their share, or 0 if they are few."""
    share = 0.0 if quality.failure else 1 - quality.doubtful.mean()
    return float(share**2 * quality.doubtful.size) if share > _FEW_TRUSTED else 0.0


def _settled_size(image: np.ndarray, size: tuple[int, int]) -> tuple[float, tuple[int, int]]:
    """Follow rivals from `size` until one has none: the trust in that size, and the size."""
    for _ in range(4):
        try:
            canvas = prepare(image, *size)
        except WorkbenchError:  # more crystals than the image has pixels or counts for
            break
        fit = fit_lattice(canvas, *size)
        if fit.rival_evidence <= DOUBT:
            return _trust(assess(canvas, fit.peaks, fit.model)), size
        size = fit.rival_size
    return 0, size


def _most_trusted(
    image: np.ndarray, given: tuple[int, ...], starts: list[tuple[int, int]]
) -> tuple[float, tuple[int, int]]:
    """The best size that the `starts` settle on, and the trust in it."""
    best = 0.0, starts[0]
    for start in starts:
        trust, (rows, cols) = best = max(best, _settled_size(image, start))
        # A size far above the given one may be a step on the way to a still larger one.
        if trust > _CONVINCING**2 * rows * cols and rows <= given[0] + 2 and cols <= given[1] + 2:
            break
    return best


def likelier_size(image: np.ndarray, fit: Fit, quality: Quality) -> tuple[tuple[int, int], float]:
    """The size that a cleaned flood shows, or the one fitted if it shows no other, and the evidence."""
    rows, cols = given = fit.peaks.centre.shape
    if fit.rival_evidence <= DOUBT and _trust(quality):
        return given, 0.0

    # A size far too small blurs the peaks that would correct it, and one far too large follows noise.
    sides = np.rint(np.sqrt(rows * cols) * np.array(_OTHER_SCALES)).clip(FEWEST_LINES + 2, _MOST_GUESSED)
    others = [(int(side), int(side)) for side in np.unique(sides)]
    if fit.rival_evidence > DOUBT:
        trust, size = _most_trusted(image, given, [fit.rival_size, *others])
        return size if trust else given, fit.rival_evidence
    # Merged peaks are also well fitted by too few crystals, so only a hopeless map is tried smaller.
    hopeless = bool(quality.failure) or quality.doubtful.all()
    trust, size = _most_trusted(image, given, others if hopeless else others[-1:])
    excess = np.prod(size) / (rows * cols)
    if trust and (hopeless or excess > 1):
        return size, np.inf if quality.failure or excess > _FAR_MORE else SURE
    return given, 0.0
