"""Depth Embedding at one beam: the manifold of its light patterns, and the step to millimetres."""

import itertools

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_count
from workbench.core.labels import require_variables
from workbench.plots import layers, style
from workbench.plots.arrays import require_dims
from workbench.plots.style import quantity, quantity_of

#: Events that a scatter plot shows. More are thinned evenly.
MOST_POINTS = 3000


def _thinned(count: int) -> slice:
    return slice(None, None, max(1, -(-count // MOST_POINTS)))


def _cloud(points: xr.DataArray, depth: xr.DataArray) -> tuple[np.ndarray, xr.DataArray]:
    """(component, event) coordinates in standard deviations, and the events' depths."""
    require_dims(points, 2, "A manifold")
    require_dims(depth, 1, "A manifold's colour")
    if len(depth) != points.sizes["event"]:
        raise WorkbenchError(
            f"The manifold has {points.sizes['event']} events but there are {len(depth)} depths."
        )
    shown = _thinned(len(depth))
    values = points.transpose("component", "event").values[:, shown].astype(np.float32)
    values -= values.mean(axis=1, keepdims=True)
    return values / (values.std(axis=1, keepdims=True) + np.float32(1e-30)), depth[shown]


def _by_depth(columns: dict[hv.Dimension, np.ndarray], depth: xr.DataArray) -> hv.Scatter:
    columns = columns | {quantity_of("value", depth): depth.values.astype(np.float32)}
    return layers.dots(
        columns, color="value", size=4, alpha=0.85, line_alpha=0, framewise=True, **layers.colouring(depth)
    )


def manifold(points: xr.DataArray, depth: xr.DataArray, components: tuple[int, int] = (0, 1)) -> hv.Overlay:
    """Two components of `monolithic.manifold`, coloured by each event's assigned or true `depth`."""
    values, depth = _cloud(points, depth)
    columns = {
        quantity(name, f"component {n + 1}", "standard deviations"): values[
            require_count("A component", n, 0, len(values) - 1)
        ]
        for name, n in zip("xy", components, strict=True)
    }
    size = {"frame_width": style.SPACE_SIZE, "frame_height": style.SPACE_SIZE}
    return style.framed([_by_depth(columns, depth)], "Manifold of light patterns", padding=0.05, **size)


def manifold_3d(
    points: xr.DataArray, depth: xr.DataArray, azimuth: float = 30.0, elevation: float = 20.0
) -> hv.Overlay:
    """The three components of `monolithic.manifold` in a box, seen from two angles in degrees."""
    values, depth = _cloud(points, depth)
    turn, tilt = np.radians([azimuth, elevation])
    view = np.array(
        [
            [np.cos(turn), np.sin(turn), 0],
            [-np.sin(turn) * np.sin(tilt), np.cos(turn) * np.sin(tilt), np.cos(tilt)],
            [-np.sin(turn) * np.cos(tilt), np.cos(turn) * np.cos(tilt), -np.sin(tilt)],
        ]
    )
    low, high = np.quantile(values, [0.005, 0.995], axis=1)[..., None]
    x, y, away = view @ (2 * (values - low) / (high - low + 1e-9) - 1)
    order = np.argsort(-away)
    corners = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))
    sides = [(a, b, a * np.nan) for a, b in itertools.combinations(corners, 2) if np.sum(a != b) == 1]
    box = view @ np.reshape(sides, (-1, 3)).T
    told = {quantity(f"c{n}", f"component {n + 1}"): row[order] for n, row in enumerate(values)}
    cloud = _by_depth({quantity("x", "x"): x[order], quantity("y", "y"): y[order], **told}, depth[order])
    middles = view[:2] @ np.transpose([(0, -1.35, -1.15), (1.45, 0, -1.15), (-1, -1, 1.2)])
    names = hv.Labels((*middles, [f"component {n}" for n in (1, 2, 3)]), ["x", "y"], "text")
    drawn = [
        cloud.opts(**style.hover(*told, quantity_of("value", depth)), backend="bokeh"),
        layers.strokes(box[0], box[1], style.MUTED, alpha=0.5),
        names.opts(text_font_size="11px", text_color=style.INK, backend="bokeh"),
    ]
    return style.space(
        drawn, "Manifold in three dimensions", (-1.9, 1.9), (-1.9, 1.9), 320, xaxis=None, yaxis=None
    )


def quantile_map(embedding: xr.Dataset, title: str = "From coordinate to depth") -> hv.Overlay:
    """The depth that `monolithic.depth_embedding` assigns to each coordinate; with truth, the true depths."""
    require_variables(embedding, ["coordinate", "depth"], "A quantile map")
    order = np.argsort(embedding["coordinate"].values)[_thinned(embedding.sizes["event"])]
    coordinate = embedding["coordinate"].values[order]
    axes = [quantity("x", "manifold coordinate"), quantity("y", "depth", "mm")]
    known = "true_z" in embedding
    truth = (
        {axes[0]: coordinate, axes[1]: embedding["true_z"].values[order]}
        if known
        else dict.fromkeys(axes, ())
    )
    drawn = [
        layers.dots(truth, "true depth" * known, False, color=style.MUTED, size=3, alpha=0.4, line_alpha=0),
        layers.line(
            coordinate, embedding["depth"].values[order], axes, label="assigned depth", line_width=2.5
        ),
    ]
    limits = layers.colour_limits(coordinate)
    return style.chart(drawn, title, xlim=limits, ylim=layers.headroom(embedding["depth"]))
