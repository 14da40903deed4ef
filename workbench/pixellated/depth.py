"""Depth of interaction in modules that are read out at both ends, from one flood on the entrance face.

Each crystal is a pencil beam: its events are embedded in one dimension and their ranks mapped to depth by
the Beer-Lambert law, as in a monolithic camera. The plain ratio of the two ends' light is kept beside it.
"""

import numpy as np
import xarray as xr

from workbench import monolithic
from workbench.core.errors import WorkbenchError, require_positive
from workbench.core.labels import variable
from workbench.core.provenance import provenance_of, stamp
from workbench.events import corrected_signals
from workbench.monolithic.depth import light_shapes
from workbench.pixellated.floods import hits, readable, spread_sample
from workbench.pixellated.kernels.events import invert_tables, look_up
from workbench.pixellated.layout import Axes, bare, lut_of, per_crystal, require_trusted, with_warnings
from workbench.pixellated.stacking import one_map

DEPTH_METHODS = ("embedding", "ratio")
#: The warning on a map whose events could give depths, which a depth calibration lifts.
NO_DEPTH = "Both ends are read out: calibrate_depth, given the thickness and material, adds depth."

_EVENTS_A_CRYSTAL, _MOST_VALUES = 6000, 2**26  # drawn from the run, and the most signals held in memory
_FEWEST = 50  # photopeak events that a crystal needs
_KNOTS = 25  # of the table from embedding to depth
_FOLLOWS_RATIO = 0.9  # correlation, below which the embedding has caught the position or noise and not depth
_RATIO_ENDS = (0.02, 0.99)  # quantiles of the ratio taken as the crystal's ends; noise carries some past them


def reads_both_ends(events: xr.Dataset) -> bool:
    """Whether the events have signals from sensors at two depths."""
    return (
        "signals" in events.variables
        and "sensor_z" in events.variables
        and np.ptp(events["sensor_z"].values) > 0
    )


def _far_end(data: xr.Dataset) -> np.ndarray:
    depth = data["sensor_z"].values
    return depth > (depth.min() + depth.max()) / 2


def _ratio(signals: np.ndarray, far: np.ndarray) -> np.ndarray:
    """The far end's share of the light."""
    light = signals.sum(axis=1)
    return signals[:, far].sum(axis=1) / np.where(light > 0, light, np.nan)


def _axis(signals: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Weights that turn the light's shape into a coordinate which grows with one crystal's depth."""
    shapes = light_shapes(signals)
    shapes -= shapes.mean(axis=0)
    coordinate = monolithic.principal_coordinate(signals)
    agreement = np.corrcoef(coordinate, ratio)[0, 1]
    # Where the position varies more than the depth, the direction in which the ratio changes stands in.
    guide = coordinate * np.sign(agreement) if abs(agreement) > _FOLLOWS_RATIO else ratio
    weights = np.linalg.lstsq(shapes, guide - guide.mean(), rcond=1e-4)[0]
    return weights / np.linalg.norm(weights)


def calibrate_depth(
    crystals: xr.Dataset,
    events: xr.Dataset,
    thickness: float | None = None,
    attenuation: float | None = None,
    material: str | None = None,
) -> xr.Dataset:
    """Add a depth calibration to a map that has photopeaks, from a flood that enters at the least `sensor_z`.

    `map_crystals` does this when the events' attributes give the crystals' `thickness` in mm, and their
    `attenuation` in 1/mm or their `material`.

    Returns
    -------
    xarray.Dataset
        The map with `depth_axis(i, j, detector)`, which embeds an event; `depth_table(i, j, depth)`, the
        embedding at each `depth` in mm; and `ratio_entrance(i, j)` and `ratio_exit(i, j)`, the far end's
        share of the light at the crystal's two ends. They are NaN for a crystal with too few events.
    """
    crystals = one_map(crystals, ["lut", "window_low", "window_high"], "Calibrating depth")
    require_trusted(crystals, "Calibrating depth")
    source = readable(events, crystals)
    if not reads_both_ends(source):
        raise WorkbenchError("Calibrating depth needs signals from both ends: sensor_z must take two values.")
    facts = crystals.attrs | events.attrs
    thickness = require_positive(
        "thickness", facts.get("thickness") if thickness is None else thickness, "mm"
    )
    if attenuation is None and material is None:
        attenuation, material = facts.get("attenuation"), facts.get("material")
    if attenuation is None and material is not None:
        attenuation = monolithic.attenuation_of(material, crystals.attrs["energy"], facts.get("density"))
    attenuation = require_positive("attenuation (or give the material)", attenuation, "per mm")

    size = crystals.sizes["j"], crystals.sizes["i"]
    count, channels, far = size[0] * size[1], source.sizes["detector"], _far_end(source)
    sample = spread_sample(source, min(_EVENTS_A_CRYSTAL * count, _MOST_VALUES // channels))
    found, signals = hits(sample), corrected_signals(sample)
    crystal, status = np.empty(len(signals), np.int32), np.empty(len(signals), np.int8)
    amplitude = np.empty(len(signals), np.float32)
    look_up(
        lut_of(crystals),
        Axes.of(crystals).binning,
        np.ones(count, np.float32),
        *found,
        crystal,
        amplitude,
        status,
    )
    low, high = (bare(crystals, name).ravel()[crystal] for name in ("window_low", "window_high"))
    kept = np.flatnonzero((amplitude >= low) & (amplitude <= high))
    kept = kept[np.argsort(crystal[kept], kind="stable")]
    depths = np.linspace(0, thickness, _KNOTS)
    axis, table, ends = (np.full((count, n), np.nan, np.float32) for n in (channels, _KNOTS, 2))
    for n, own in enumerate(np.split(kept, np.searchsorted(crystal[kept], np.arange(1, count)))):
        ratio = _ratio(signals[own], far)
        if len(own) >= _FEWEST and np.ptp(ratio) > 0:
            axis[n], ends[n] = _axis(signals[own], ratio), np.quantile(ratio, _RATIO_ENDS)
            coordinate = np.sort(light_shapes(signals[own]) @ axis[n])
            table[n] = np.interp(
                depths, monolithic.depth_from_rank(coordinate, thickness, attenuation), coordinate
            )

    result = crystals.drop_dims("depth", errors="ignore").assign(
        depth_axis=per_crystal(
            axis.reshape(*size, -1), "1", "weight of the channel in the depth embedding", "detector"
        ),
        depth_table=per_crystal(table.reshape(*size, -1), "1", "depth embedding at each depth", "depth"),
        ratio_entrance=per_crystal(
            ends[:, 0].reshape(size), "1", "far end's share of the light at the entrance"
        ),
        ratio_exit=per_crystal(ends[:, 1].reshape(size), "1", "far end's share of the light at the exit"),
        sensor_z=source["sensor_z"].variable,
    )
    origin, missing = provenance_of(with_warnings(crystals, without=NO_DEPTH)), np.isnan(ends[:, 0]).sum()
    return stamp(
        result.assign_coords(depth=variable("depth", depths, "mm", "depth")).assign_attrs(
            thickness=thickness, attenuation=attenuation
        ),
        "crystal_map",
        parameters=origin["parameters"] | {"thickness": thickness, "attenuation": attenuation},
        parents=[crystals, events],
        edits=origin["edits"],
        warnings=origin["warnings"]
        + [f"{missing} crystals have too few photopeak events for a depth."] * bool(missing),
    )


def event_depths(crystals: xr.Dataset, events: xr.Dataset, crystal: np.ndarray, method: str) -> np.ndarray:
    """Depth in mm of events in memory, each in its `crystal`; NaN where that is -1 or has no calibration."""
    signals, depths = corrected_signals(events), crystals["depth"].values
    with np.errstate(invalid="ignore", divide="ignore"):
        if method == "ratio":
            low, high = (bare(crystals, name).ravel()[crystal] for name in ("ratio_entrance", "ratio_exit"))
            z = ((_ratio(signals, _far_end(crystals)) - low) / (high - low)).clip(0, 1) * depths[-1]
            return np.where(crystal < 0, np.nan, z)
        axis, table = (np.concatenate(bare(crystals, name)) for name in ("depth_axis", "depth_table"))
        coordinate = np.einsum("nd,nd->n", light_shapes(signals), axis[crystal])
    return invert_tables(table, crystal, coordinate) * depths[1]
