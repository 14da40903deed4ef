"""The nodes of a forward model, and trilinear interpolation between them."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import labelled, require_variables
from workbench.core.parallel import map_threads, slices

AXES = {"i": "x", "j": "y", "k": "z"}
#: Along the thickness; more only cost the search its cache.
DEPTH_NODES = 16
_PIECE = 2**19  # values that a thread transforms at a time


def sensor_pitch(nodes: list[np.ndarray], channels: int) -> float:
    """The side of the square of crystal face that falls to one channel: the scale of the response."""
    widths = [width for axis in nodes[:2] if (width := np.ptp(axis)) > 0]
    return float((np.prod(widths) / max(channels, 16)) ** (1 / max(len(widths), 1)))


def node_spacing(nodes: list[np.ndarray], channels: int) -> float:
    """The lateral spacing that the search needs: a sixth of the sensor pitch, and down to a third.

    A model's size grows with the square of its channels, so large arrays trade a little detail for memory.
    """
    return sensor_pitch(nodes, channels) / float(np.clip(64 / np.sqrt(channels), 3, 6))


def even_nodes(low: float, high: float, spacing: float) -> np.ndarray:
    """Nodes from `low` to `high` that are at most about `spacing` apart."""
    return (
        np.linspace(low, high, max(round((high - low) / spacing), 2) + 1) if high > low else np.array([low])
    )


def response_grid(model: xr.Dataset) -> tuple[np.ndarray, list[np.ndarray]]:
    """The response as (i, j, k, detector) with rising nodes, and those nodes in mm."""
    require_variables(model, ["response", "x", "y"], "A forward model")
    response = model["response"]
    if "k" not in response.dims:
        response = response.expand_dims("k")
    if set(response.dims) != {"detector", *AXES}:
        raise WorkbenchError(f"A forward model needs response(detector, i, j, k); got {response.dims}.")
    if response.sizes["k"] > 1:
        require_variables(model, ["z"], "A forward model with depth")
    values = np.ascontiguousarray(response.transpose(*AXES, "detector").values)
    nodes = [np.atleast_1d(model[name].values if name in model else 0.0).astype(float) for name in "xyz"]
    for axis, name in enumerate("xyz"):
        order = np.argsort(nodes[axis].ravel())
        if order.shape != (values.shape[axis],) or not np.all(np.diff(nodes[axis].ravel()[order]) > 0):
            raise WorkbenchError(f"A forward model needs one distinct {name} for each of its nodes.")
        if np.any(np.diff(order) < 0):
            values, nodes[axis] = values.take(order, axis), nodes[axis][order]
    return values, nodes


def along(matrix: np.ndarray, values: np.ndarray, axis: int) -> np.ndarray:
    """Apply a (new, old) matrix along one axis of an array."""
    shape, matrix = values.shape, matrix.astype(values.dtype)
    values = values.reshape(int(np.prod(shape[:axis])), shape[axis], -1)
    product = np.empty((len(values), len(matrix), values.shape[2]), values.dtype)
    columns = max(_PIECE // shape[axis], 1)
    pieces = [
        (some, slice(None), part)
        for some in slices(len(values), max(columns // values.shape[2], 1))
        for part in slices(values.shape[2], columns)
    ]
    map_threads(lambda piece: np.matmul(matrix, values[piece], out=product[piece]), pieces)
    return product.reshape(*shape[:axis], len(matrix), *shape[axis + 1 :])


def interpolate(values: np.ndarray, nodes: list[np.ndarray], targets: list[np.ndarray]) -> np.ndarray:
    """Trilinear interpolation of (i, j, k, ...) values onto other nodes; constant beyond the ends."""
    for axis, (old, new) in enumerate(zip(nodes, targets, strict=True)):
        if not np.array_equal(old, new):
            values = along(np.stack([np.interp(new, old, hat) for hat in np.eye(len(old))], 1), values, axis)
    return values


def sample(values: np.ndarray, nodes: list[np.ndarray], points: np.ndarray) -> np.ndarray:
    """Linear interpolation at (point, axis) positions, over the leading axes that have several nodes."""
    from scipy.interpolate import interpn

    varying = [axis for axis, along_axis in enumerate(nodes) if len(along_axis) > 1]
    values = values.squeeze(tuple(set(range(len(nodes))) - set(varying)))
    return interpn(
        [nodes[axis] for axis in varying], values, points[:, varying], bounds_error=False, fill_value=None
    )


def response_dataset(values: np.ndarray, nodes: list[np.ndarray]) -> xr.Dataset:
    """The inverse of `response_grid`."""
    response = xr.Variable((*AXES, "detector"), values.astype(np.float32, copy=False))
    coords = {name: (dim, positions) for (dim, name), positions in zip(AXES.items(), nodes, strict=True)}
    return labelled(xr.Dataset({"response": response.transpose("detector", *AXES)}, coords))


def upsample(model: xr.Dataset, shape: tuple[int, int, int] = (200, 200, 60)) -> xr.Dataset:
    """The model on `shape` evenly spaced nodes over the same volume, by trilinear interpolation.

    The default is the paper's grid, which takes 0.6 GB for 64 channels. Only the exhaustive search gains
    from it. A 2-D model keeps its single depth.
    """
    values, nodes = response_grid(model)
    targets = [
        np.linspace(old[0], old[-1], n if len(old) > 1 else 1) for old, n in zip(nodes, shape, strict=True)
    ]
    finer = response_dataset(interpolate(values, nodes, targets), targets)
    rest = model.drop_dims([dim for dim in AXES if dim in model.dims]).drop_vars("z", errors="ignore")
    return rest.assign(finer)
