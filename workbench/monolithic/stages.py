"""Each stage of a calibration for one beam, labelled, so that a notebook or dashboard can show it."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_choice, require_count
from workbench.core.labels import labelled, require_variables, variable
from workbench.core.provenance import stamp
from workbench.events.conditioning import Conditioning
from workbench.events.dataset import channel_layout, event_labels
from workbench.events.filters import any_scan
from workbench.events.signals import corrected_signals
from workbench.monolithic import paper_steps as steps
from workbench.monolithic.crystal import Crystal
from workbench.monolithic.depth import depth_from_rank, depth_prior, light_shapes, principal_coordinate
from workbench.monolithic.embedding import slice_means
from workbench.monolithic.orientation import Readout, orient
from workbench.monolithic.paper import MOST_EVENTS, Recipe

EMBEDDINGS = ("lle", "pca")


def _beam_signals(beam: xr.Dataset, least: int, embedding: str) -> np.ndarray:
    require_choice("embedding", embedding, EMBEDDINGS)
    signals = corrected_signals(beam)
    most = MOST_EVENTS if embedding == "lle" else np.inf
    if not least <= len(signals) <= most or not np.isfinite(signals).all():
        raise WorkbenchError(
            f"An embedding needs {least} to {most:,} finite events of one beam; got {len(signals):,}. "
            "Use `select_beam` and `energy_window` first."
        )
    return signals


def _response(beam: xr.Dataset, means: np.ndarray, prior: xr.DataArray, energy: float) -> xr.Dataset:
    response = xr.DataArray(means.T / energy, prior.coords, ("detector", "k"))
    return channel_layout(beam).assign(response=response, depth_prior=prior)


def mean_response(beam: xr.Dataset, energy: float = 511.0) -> xr.Dataset:
    """The paper's 2-D model at one beam: `response(detector)`, its windowed events' mean signal per keV."""
    mean = corrected_signals(beam).mean(axis=0) * Conditioning.of(beam).photoelectron
    return labelled(channel_layout(beam).assign(response=("detector", mean / energy)))


def manifold(beam: xr.Dataset, embedding: str = "lle", neighbours: int = steps.NEIGHBOURS) -> xr.DataArray:
    """One beam's windowed events in three dimensions (event, component), as in the paper's Fig. 4.

    `embedding` is "lle", or "pca" for the principal components of the square root of the light shares.
    """
    signals = _beam_signals(beam, 2 * require_count("neighbours", neighbours, 4, 200), embedding)
    if embedding == "lle":
        points = steps.locally_linear(signals, neighbours, 3)
    else:
        shapes = light_shapes(signals)
        shapes -= shapes.mean(axis=0)
        points = shapes @ np.linalg.eigh(shapes.T @ shapes)[1][:, :-4:-1]
    return xr.DataArray(variable(("event", "component"), points, "1", "manifold coordinate"), name="manifold")


def depth_embedding(
    beam: xr.Dataset,
    thickness: float | None = None,
    attenuation: float | None = None,
    energy: float | None = None,
    *,
    material: str | None = None,
    embedding: str = "lle",
    sensors: str | None = None,
    recipe: Recipe | None = None,
) -> xr.Dataset:
    """Depth Embedding of one beam's windowed events (section 3.3 of the paper).

    `embedding` is "lle" as in the paper, or "pca" as in the joint method. One beam cannot show on which face
    the sensors are: unless `sensors` or `sensor_z` says otherwise, it is the back. The other arguments are
    those of `calibrate`.

    Returns
    -------
    xarray.Dataset
        Along `event`: the `coordinate`, which grows with depth; `depth` in mm; `depth_bin`; and the
        input's truth. Along `k`: `response(detector, k)` and `depth_prior`.
    """
    recipe = recipe or Recipe()
    signals = _beam_signals(beam, recipe.least_events, embedding)
    crystal = Crystal.given(beam, thickness, attenuation, material, None, energy)
    coordinate = (
        steps.locally_linear(signals, recipe.neighbours, 1)[:, 0]
        if embedding == "lle"
        else principal_coordinate(signals)
    )
    coordinate = steps.dense_end_first(coordinate, recipe.neighbours)
    if recipe.direction == "crystal":
        readout = Readout.given(beam, sensors, crystal)
        slices = slice_means(signals, coordinate, np.ones(len(signals)))[None]
        if orient(slices, np.zeros((1, 2)), readout._replace(sensors=readout.sensors or "back")).flip[0]:
            coordinate = -coordinate
    prior = depth_prior(np.linspace(0, crystal.thickness, recipe.bins + 1), crystal.attenuation)
    bins = steps.depth_bins(coordinate, prior.values)
    means = steps.bin_means(signals, bins, recipe.bins) * Conditioning.of(beam).photoelectron
    result = (
        _response(beam, means, prior, crystal.energy)
        .assign(event_labels(beam))
        .assign(
            coordinate=variable("event", coordinate, "1", "manifold coordinate"),
            depth=variable(
                "event",
                depth_from_rank(coordinate, crystal.thickness, crystal.attenuation),
                "mm",
                "assigned depth",
            ),
            depth_bin=variable("event", bins, "1", "assigned depth bin"),
        )
    )
    parameters = {"embedding": embedding, **vars(recipe)}
    return stamp(result.assign_attrs(vars(crystal)), "depth_embedding", parameters=parameters, parents=[beam])


def mixture_em(beam: xr.Dataset, start: xr.Dataset) -> xr.Dataset:
    """Eq. 12 on one beam's windowed events, from the result of `depth_embedding`, until it converges.

    Returns `response(detector, k)`, `depth_prior(k)` and `log_likelihood(round)` per event (Eq. 11).
    """
    require_variables(start, ["response", "depth_prior"], "The EM's start")
    conditioning = (scan := any_scan(beam)).conditioning
    energy = start.attrs.get("energy", 511.0)
    means = start["response"].transpose("k", "detector").values * energy * conditioning.counts_per_unit
    mixture = steps.expectation_maximisation(
        conditioning.counts(scan.raw[scan.beams.order]), means, start["depth_prior"].values
    )
    result = _response(beam, mixture.means * conditioning.photoelectron, start["depth_prior"], energy)
    result["log_likelihood"] = variable("round", mixture.trace, "1", "log-likelihood per event")
    result.coords["round"] = variable("round", np.arange(len(mixture.trace)), "1", "EM round")
    return stamp(result.assign_attrs(energy=energy), "beam_mixture", parents=[beam])
