"""The paper's recipe over a whole scan: methods "embedding" and "paper"."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_choice, require_count
from workbench.core.labels import variable
from workbench.core.parallel import map_threads, report_progress, thread_count
from workbench.events.filters import likeliest
from workbench.events.scan import Scan, Window
from workbench.monolithic import paper_steps as steps
from workbench.monolithic.crystal import Crystal
from workbench.monolithic.depth import depth_prior
from workbench.monolithic.embedding import SLICES, slice_means
from workbench.monolithic.fit import BeamStatus, Fit
from workbench.monolithic.orientation import Readout, orient

#: LLE's time grows faster than the number of events; the paper found no gain beyond 1,500.
MOST_EVENTS = 10_000
_WORTH_PROCESSES = 60_000  # events; starting the workers takes about as long as embedding these


@dataclass(frozen=True)
class Recipe:
    """The settings of the paper's methods.

    Attributes
    ----------
    neighbours
        Of Locally Linear Embedding.
    bins
        Equal bins of depth.
    keep
        The share of each beam's windowed events that the likelihood filter keeps. The paper keeps all in
        its simulation, and 0.75 on the real camera.
    direction
        "crystal" orients all beams together. "density" is the paper's rule for each beam alone, which
        turns some upside down; those are flagged.
    """

    neighbours: int = steps.NEIGHBOURS
    bins: int = steps.DEPTH_BINS
    keep: float = 1.0
    direction: str = "crystal"

    def __post_init__(self) -> None:
        require_count("neighbours", self.neighbours, 2, 200)
        require_count("bins", self.bins, 2, 200)
        require_choice("direction", self.direction, ("crystal", "density"))

    @property
    def least_events(self) -> int:
        """The fewest events with which a beam can be embedded."""
        return 2 * max(self.neighbours + 1, self.bins)


def _embed_all(signals: Iterable[np.ndarray], sizes: np.ndarray, neighbours: int) -> list[np.ndarray]:
    """LLE of each beam. scikit-learn holds the GIL for most of it, so this takes processes."""
    from joblib import Parallel, delayed

    workers = Parallel(
        thread_count() if sizes.sum() > _WORTH_PROCESSES else 1, return_as="generator", max_nbytes=None
    )
    coordinates = []
    for coordinate in workers(delayed(steps.locally_linear)(beam, neighbours, 1) for beam in signals):
        coordinates.append(steps.dense_end_first(coordinate[:, 0], neighbours))
        report_progress("Locally Linear Embedding", len(coordinates), len(sizes))
    return coordinates


def _on_grid(
    positions: np.ndarray, values: np.ndarray, face: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Values of beams on their own grid, or on `face` if they form none, with holes filled linearly."""
    from scipy.interpolate import griddata
    from scipy.spatial import QhullError

    axes = [np.unique(axis) for axis in positions.T]
    if len(axes[0]) * len(axes[1]) > 4 * len(positions):
        axes = [
            nodes[(nodes >= axis[0]) & (nodes <= axis[-1])] for nodes, axis in zip(face, axes, strict=True)
        ]
    points = tuple(np.meshgrid(*axes, indexing="ij"))
    flat = values.reshape(len(values), -1)
    grid = griddata(positions, flat, points, "nearest")
    if grid[..., 0].size != len(positions):
        try:
            between = griddata(positions, flat, points, "linear")
        except QhullError as error:
            raise WorkbenchError(
                "The beams lie on a line with gaps, which the paper's methods cannot fill."
            ) from error
        grid = np.where(np.isnan(between), grid, between)
    return grid.reshape(*grid.shape[:2], *values.shape[1:]), axes


def _to_the_faces(
    values: np.ndarray, nodes: list[np.ndarray], faces: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Add a node on each face of the crystal, continuing the trend of the last two."""
    for axis, face in enumerate(faces):
        for end, inner in ((0, 1), (-1, -2)):
            old = nodes[axis]
            if len(old) > 1 and abs(face[end] - old[end]) > 1e-3 * abs(old[end] - old[inner]):
                last, before = values.take([end], axis), values.take([inner], axis)
                reach = min((face[end] - old[end]) / (old[end] - old[inner]), 1)
                place = end % (len(old) + 1)
                values = np.insert(
                    values, [place], np.maximum(last + reach * (last - before), last / 2), axis
                )
                nodes[axis] = np.insert(old, place, face[end])
    return values, nodes


def fit_paper(
    scan: Scan,
    crystal: Crystal,
    nodes: list[np.ndarray],
    window: Window | None,
    readout: Readout,
    recipe: Recipe,
    refine: bool,
) -> Fit:
    """Depth Embedding at each beam, followed by Eq. 12 if `refine`."""
    windowed, removed = scan.windowed(window)
    filtered = likeliest(scan, windowed, recipe.keep) if recipe.keep != 1 else windowed
    beams = filtered.where(np.repeat(filtered.sizes >= recipe.least_events, filtered.sizes)).thinned(
        MOST_EVENTS
    )
    removed["likelihood filter"] = len(windowed.order) - len(filtered.order)
    removed["thin beam, or more than needed"] = len(filtered.order) - len(beams.order)
    used = np.flatnonzero(beams.sizes).tolist()
    if scan.scattered or len(used) < 2:
        raise WorkbenchError(
            f"The paper's methods need at least two beams with {recipe.least_events} events in the "
            'photopeak. For thin beams and scattered positions use method "joint" or "2d".'
        )

    def counts(beam: int) -> np.ndarray:
        return scan.conditioning.counts(scan.raw[beams[beam]])

    coordinates = _embed_all(map(counts, used), beams.sizes[used], recipe.neighbours)
    slices = np.full((len(beams), SLICES, scan.raw.shape[1]), np.nan, np.float32)
    slices[used] = [
        slice_means(counts(b), r, np.ones(len(r))) for b, r in zip(used, coordinates, strict=True)
    ]
    orientation = orient(slices, beams.positions, readout)
    turn = orientation.flip & (recipe.direction == "crystal")
    prior = depth_prior(np.linspace(0, crystal.thickness, recipe.bins + 1), crystal.attenuation)
    shares = prior.values

    def mixture(number: int) -> steps.Mixture:
        beam, coordinate = counts(used[number]), coordinates[number]
        means = steps.bin_means(
            beam, steps.depth_bins(-coordinate if turn[used[number]] else coordinate, shares), recipe.bins
        )
        return (
            steps.expectation_maximisation(beam, means, shares)
            if refine
            else steps.Mixture(means, np.empty(0))
        )

    mixtures = map_threads(mixture, range(len(used)), "MLE-EM" if refine else "Averaging")
    per_kev = np.maximum([m.means for m in mixtures], 0) * scan.conditioning.photoelectron / crystal.energy
    grid, axes = _on_grid(beams.positions[used], per_kev.astype(np.float32), nodes[:2])
    details = xr.Dataset(
        attrs={"sensors": orientation.sensors, "density_rule_flips": int(orientation.flip.sum())}
    )
    if refine:
        rounds = np.zeros(len(beams), int)
        rounds[used] = [len(m.trace) - 1 for m in mixtures]
        trace = np.mean(
            [np.pad(m.trace, (0, rounds.max() + 1 - len(m.trace)), "edge") for m in mixtures], axis=0
        )
        details["log_likelihood"] = variable("round", trace, "1", "log-likelihood per event")
        details["em_rounds"] = variable("beam", rounds, "1", "EM rounds to convergence")
        details.coords["round"] = variable("round", np.arange(len(trace)), "1", "EM round")
    status = np.select(
        [beams.sizes == 0, orientation.flip & ~turn],
        [BeamStatus.FEW_EVENTS, BeamStatus.FLIPPED],
        BeamStatus.GOOD,
    )
    response, grid_nodes = _to_the_faces(grid, [*axes, prior["z"].values], nodes)
    return Fit(response, grid_nodes, status, window, removed, details, orientation.warnings)
