"""The experiments of Pedemonte, Pierce and Van Leemput (2017), repeated on simulated cameras.

Each result holds the paper's own figures, where it gives any, in variables that start with `paper_`.
"""

from collections.abc import Callable
from dataclasses import asdict
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from workbench import monolithic, simulate
from workbench.analysis.distributions import depth_histogram
from workbench.analysis.errors import beam_errors
from workbench.analysis.information import cramer_rao_bound
from workbench.analysis.methods import METHODS, Calibrated, calibrate_each, judge, locate_alike, stacked
from workbench.analysis.models import model_error
from workbench.analysis.slanted import slanted_beam_resolution
from workbench.core.errors import require_choice, require_count
from workbench.core.labels import variable
from workbench.core.parallel import progress_to, report_progress
from workbench.core.provenance import provenance_of, stamp
from workbench.events import energy_window
from workbench.monolithic import MATERIALS, Recipe
from workbench.simulate import Camera


class Size(NamedTuple):
    """How much to simulate. Events are those left in a beam's photopeak."""

    beams: int  #: along each side of the scan, whose outer beams lie 1.5 mm from the edge
    events: int
    test_events: int
    sweep_beams: int  #: Fig. 7 averages over this many beams at random places
    neighbours: tuple[int, ...]
    sweep_events: tuple[int, ...]  #: the joint method needs a whole scan for each, so it stops early
    neighbour_events: int  #: in the sweep of neighbours


SIZES = {
    "quick": Size(10, 200, 1000, 2, (5, 12, 20), (200, 500, 1500), 500),
    "medium": Size(24, 1500, 5000, 12, (5, 8, 12, 16, 20), (200, 700, 1500, 3000, 5000), 1500),
    # The real camera's 1,500 events a beam, from which on the paper finds no gain. 5,000 cost ten times more.
    "paper": Size(48, 1500, 5000, 8, (5, 7, 9, 12, 14, 17, 20), (200, 500, 1500, 3000, 5000, 10_000), 5000),
}


class Conditions(NamedTuple):
    """A camera, and how the paper treats its events."""

    camera: Camera
    beam_width: float
    recipe: Recipe
    recorded: float  #: events to simulate for each that is used
    cut: float = 0.0  #: share of the thickness left out at each face; the rest stands for the whole crystal


CONDITIONS = {
    # What the authors' code does: Poisson counts about the middle 24 of 32 layers of a scatter-free model.
    # The density makes up for stretching those layers to 15 mm, so that depths follow LYSO's attenuation.
    "authors": Conditions(
        Camera(scatter=False, light_spread=0, density=MATERIALS["LYSO"][1] * 32 / 24),
        0.0,
        Recipe(),
        1.4,
        4 / 32,
    ),
    # The same light with what the paper's text describes: Compton scatter, a 1 mm beam and every depth.
    "scatter": Conditions(Camera(light_spread=0), 0.6, Recipe(), 1.35),
    # In place of the real camera: a photomultiplier's window, uneven anodes, noise, and a Na-22 source.
    "bench": Conditions(
        Camera(window=1.5, fill=0.95, adc_scale=4, gain_spread=0.15, noise=2, digitised=True, high_line=0.02),
        0.52,
        Recipe(keep=0.75),
        1.4,
    ),
}

_ALL = (*METHODS, "true")
_DEEP = ("embedding", "paper", "joint", "true")
_FIGURES = ("mean_bias", "mean_spread", "mean_depth_error", "max_bias", "max_spread", "max_depth_error")
_N = np.nan
#: The paper's tables: a row for each of `_FIGURES`, a column for each of `_ALL`.
_TABLE_1 = (
    (3.16, 0.88, 0.36, 0.32, _N, 0.33),
    (1.80, 1.34, 1.13, 1.10, _N, 1.05),
    (_N, _N, 1.16, 1.14, _N, 1.13),
    (6.69, 2.62, 1.36, 1.27, _N, 1.24),
    (2.95, 2.05, 1.66, 1.62, _N, 1.57),
    (_N, _N, 1.57, 1.52, _N, 1.48),
)
_TABLE_2 = (
    (3.16, 0.72, 0.64, 0.62, _N, _N),
    (2.85, 2.90, 2.54, 2.51, _N, _N),
    (_N,) * 6,
    (6.32, 1.72, 1.70, 1.69, _N, _N),
    (3.92, 3.62, 3.12, 3.09, _N, _N),
    (_N,) * 6,
)

#: The test beams of the authors' code. The text's 12 mm stride would put the outer ones 1 mm from the edge.
_TEST_BEAMS = [(x, y) for x in range(-22, 23, 11) for y in range(-22, 23, 11)]
#: In mm: the beam of the paper's Fig. 6, near an edge.
_EDGE_BEAM = (-22.5, 7.5)
_SLANTED_EVENTS = 12_412


class Setup(NamedTuple):
    """One experiment's conditions, size and seed."""

    conditions: str
    size: str
    seed: int

    def stream(self, number: int) -> int:
        """The seed of one of the experiment's runs."""
        return 1000 * self.seed + number

    def scan(self, stream: int, events: int, **grid: Any) -> xr.Dataset:
        """A scan with about `events` useful events a beam, from one of the seed's random streams."""
        camera, width, _, recorded, cut = CONDITIONS[self.conditions]
        run = simulate.scan(
            camera, events=round(events * recorded), seed=self.stream(stream), beam_width=width, **grid
        )
        if not cut:
            return run
        depth = (run["true_z"] - cut * camera.thickness) / (1 - 2 * cut)
        run = run.assign(true_z=depth).isel(event=((depth >= 0) & (depth <= camera.thickness)).values)
        return run.assign_attrs(attenuation=run.attrs["attenuation"] * (1 - 2 * cut))

    def truth(self) -> xr.Dataset:
        """The true model."""
        camera, *_, cut = CONDITIONS[self.conditions]
        model, skipped = simulate.true_model(camera, (65, 65, 33)), round(32 * cut)
        model = model.isel(k=slice(skipped, 33 - skipped))
        depths = model["z"].copy(data=np.linspace(0, camera.thickness, model.sizes["k"]))
        return model.assign_coords(z=depths).assign_attrs(
            attenuation=model.attrs["attenuation"] * (1 - 2 * cut)
        )

    def whole_scan(self, events: int, stream: int = 0) -> xr.Dataset:
        """A scan over the whole face."""
        beams = SIZES[self.size].beams
        return self.scan(stream, events, beams=(beams, beams), pitch=47 / (beams - 1))

    def test(self) -> xr.Dataset:
        """The paper's test events: a second scan of the real camera, and 25 beams in the simulation."""
        size = SIZES[self.size]
        if self.conditions == "bench":
            return self.whole_scan(size.events // 2, stream=1)
        return self.scan(1, size.test_events, positions=_TEST_BEAMS)


@lru_cache(maxsize=1)
def _models(setup: Setup) -> dict[str, Calibrated]:
    """Every method's model. Kept, since Table 2 and Figs. 13 and 14 share them and they take minutes."""
    recipe = CONDITIONS[setup.conditions].recipe
    fits = calibrate_each(
        setup.whole_scan(round(SIZES[setup.size].events / recipe.keep)), METHODS, recipe=recipe
    )
    return fits | {"true": Calibrated(setup.truth(), np.nan, [])}


def _table(setup: Setup) -> tuple[xr.Dataset, list[str]]:
    result, notes = judge(_models(setup), setup.test())
    printed = _TABLE_2 if setup.conditions == "bench" else _TABLE_1
    for name, row in zip(_FIGURES, printed, strict=True):
        result[f"paper_{name}"] = variable(
            "estimator", np.array(row), "mm", f"{result[name].attrs['long_name']}, as published"
        )
    return result, notes


def _beam_model_errors(beam: xr.Dataset, truth: xr.Dataset, neighbours: int) -> list[float]:
    """Eq. 16 at one beam, for Depth Embedding and after Eq. 12."""
    embedded = monolithic.depth_embedding(beam, recipe=Recipe(neighbours=neighbours))
    place = {"x": ("i", beam["beam_x"].values[:1]), "y": ("j", beam["beam_y"].values[:1])}
    return [
        model_error(stage["response"].expand_dims(["i", "j"]).to_dataset().assign_coords(place), truth)[
            "error"
        ].item()
        for stage in (embedded, monolithic.mixture_em(beam, embedded))
    ]


def _figure_7(setup: Setup) -> tuple[xr.Dataset, list[str]]:
    size, truth = SIZES[setup.size], setup.truth()
    places = np.random.default_rng(setup.seed).uniform(-23.5, 23.5, (size.sweep_beams, 2))
    settings = [(n, size.neighbour_events) for n in size.neighbours] + [
        (Recipe().neighbours, n) for n in size.sweep_events
    ]
    errors = []
    for done, place in enumerate(places):
        report_progress("Sweeping beams", done, len(places))
        with progress_to(None):
            beam = energy_window(setup.scan(2 + done, round(1.3 * max(size.sweep_events)), positions=[place]))
            near = truth.isel(i=np.abs(truth["x"] - place[0]) < 1, j=np.abs(truth["y"] - place[1]) < 1)
            found = {(k, n): _beam_model_errors(beam.isel(event=slice(n)), near, k) for k, n in set(settings)}
            errors.append([found[setting] for setting in settings])
    by_neighbours, by_events = np.split(np.mean(errors, axis=0).T, [len(size.neighbours)], axis=1)
    joint = [
        model_error(monolithic.calibrate(setup.whole_scan(n)), truth)["error"].item()
        if n <= size.events
        else np.nan
        for n in size.sweep_events
    ]
    meaning = "mean error of the response (Eq. 16)"
    return xr.Dataset(
        {
            "error_by_neighbours": variable(
                ("estimator", "neighbours"), [*by_neighbours, [_N] * len(size.neighbours)], "%", meaning
            ),
            "error_by_events": variable(("estimator", "beam_events"), [*by_events, joint], "%", meaning),
            "paper_error": variable(
                "estimator", [6.18, 2.82, _N], "%", f"{meaning} at 5,000 events, as published"
            ),
            "neighbours": variable("neighbours", list(size.neighbours), "1", "neighbours of the embedding"),
            "beam_events": variable("beam_events", list(size.sweep_events), "1", "photopeak events a beam"),
        },
        {"estimator": list(_DEEP[:3])},
    ), []


def _figure_9(setup: Setup) -> tuple[xr.Dataset, list[str]]:
    truth = setup.truth()
    beam = setup.scan(1, 10 * SIZES[setup.size].test_events, positions=[_EDGE_BEAM])
    errors = beam_errors(locate_alike({"true": Calibrated(truth, np.nan, [])}, beam)["true"])
    bound = cramer_rao_bound(truth).swap_dims(i="x", j="y", k="z")
    bound = bound.interp(x=_EDGE_BEAM[0], y=_EDGE_BEAM[1], z=errors["depth"].values)
    return errors[["spread_by_depth", "bias_by_depth", "depth_error_by_depth", "events_by_depth"]].assign(
        spread_bound=variable(
            "depth",
            np.hypot(bound["sigma_x"].values, bound["sigma_y"].values),
            "mm",
            "Cramér-Rao bound of the spread",
        ),
        depth_bound=variable("depth", bound["sigma_z"].values, "mm", "Cramér-Rao bound of the depth error"),
    ), []


def _each_with_depth(
    setup: Setup, events: xr.Dataset, analyse: Callable[[xr.Dataset], xr.Dataset]
) -> tuple[dict[str, xr.Dataset], list[str]]:
    found = locate_alike({method: _models(setup)[method] for method in _DEEP}, events)
    results = {method: analyse(located) for method, located in found.items()}
    return results, [
        f"{m}: {note}" for m, result in results.items() for note in provenance_of(result)["warnings"]
    ]


def _figure_13(setup: Setup) -> tuple[xr.Dataset, list[str]]:
    flood = simulate.flood(
        CONDITIONS[setup.conditions].camera, 25 * SIZES[setup.size].test_events, setup.stream(1)
    )
    results, notes = _each_with_depth(setup, flood, depth_histogram)
    return stacked(results), notes


def _figure_14(setup: Setup) -> tuple[xr.Dataset, list[str]]:
    camera, width, _, recorded, _ = CONDITIONS[setup.conditions]
    beam = simulate.slanted(camera, round(_SLANTED_EVENTS * recorded), 45, setup.stream(1), beam_width=width)
    results, notes = _each_with_depth(
        setup, beam, lambda found: slanted_beam_resolution(found, 45, beam_width=width)
    )
    printed = [[_N, {"embedding": 1.76, "paper": 1.74}.get(method, _N), _N] for method in results]
    return stacked(results).assign(
        paper_fwhm=variable(("estimator", "slab"), printed, "mm", "FWHM across the beam, as published")
    ), notes


#: Each experiment's function, and its conditions.
EXPERIMENTS = {
    "table1": (_table, "authors"),
    "table1-scatter": (_table, "scatter"),
    "fig7": (_figure_7, "authors"),
    "fig7-scatter": (_figure_7, "scatter"),
    "fig9": (_figure_9, "authors"),
    "table2": (_table, "bench"),
    "fig13": (_figure_13, "bench"),
    "fig14": (_figure_14, "bench"),
}


def paper_experiment(name: str, size: str = "quick", seed: int = 0) -> xr.Dataset:
    """Repeat one of the paper's experiments on a simulated camera.

    Parameters
    ----------
    name
        "table1" and "fig7" under the conditions of the authors' code, "table1-scatter" and "fig7-scatter"
        under those of their text, and "fig9". "table2", "fig13" and "fig14", which the paper measured, use a
        camera with a window, uneven gains and noise.
    size
        "quick" takes a few CPU-seconds, "medium" about 3 CPU-minutes and "paper" (48 x 48 beams) about 12.

    Returns
    -------
    Tables: as `compare_methods`, with `paper_mean_bias` and so on. Fig. 7: `error_by_neighbours` and
    `error_by_events` along `estimator`. Fig. 9: `spread_by_depth`, `depth_error_by_depth`, `spread_bound` and
    `depth_bound`. Figs. 13 and 14: as `depth_histogram` and `slanted_beam_resolution`, along `estimator`.
    """
    require_choice("The experiment", name, EXPERIMENTS)
    require_choice("size", size, SIZES)
    run, conditions = EXPERIMENTS[name]
    result, notes = run(Setup(conditions, size, require_count("seed", seed, 0)))
    settings = {
        "experiment": name,
        "size": size,
        "seed": seed,
        "camera": asdict(CONDITIONS[conditions].camera),
    }
    result = result.drop_attrs(deep=False).assign_attrs(experiment=name)
    return stamp(result, "paper_experiment", parameters=settings, warnings=notes, simulated=True)
