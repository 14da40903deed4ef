"""Values on the sensor face: channel health, light patterns and gains."""

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import require_choice
from workbench.core.labels import flag_names, require_variables
from workbench.plots import layers, style
from workbench.plots.arrays import axis_of, curves, image, is_signed, require_dims
from workbench.plots.layers import Limits
from workbench.plots.style import quantity


def _sensor_boxes(dataset: xr.Dataset) -> tuple[np.ndarray, list[hv.Dimension], bool]:
    """Each channel's box, the axes, and whether these are in mm. Without a layout, channels fill rows."""
    count = dataset.sizes["detector"]
    placed = all(name in dataset and dataset[name].notnull().all() for name in ("sensor_x", "sensor_y"))
    if not placed:
        row, column = np.divmod(np.arange(count), int(np.ceil(np.sqrt(count))))
        axes = [quantity("x", "column, in channel order"), quantity("y", "row, in channel order")]
        return layers.boxes_round(column, row, (1, 1)), axes, False
    x, y = dataset["sensor_x"].values, dataset["sensor_y"].values
    size = layers.pitch_of(x, y)
    boxes = layers.boxes_round(x, y, size)
    # Sensors on opposite faces share a place, and so share its box: the entrance's takes the lower part.
    _, place, sharing = np.unique(x + 1j * y, return_inverse=True, return_counts=True)
    order = np.lexsort((dataset["sensor_z"].values if "sensor_z" in dataset else x, place))
    rank = np.argsort(order) - (np.cumsum(sharing) - sharing)[place]
    boxes[1] += rank * size[1] / sharing[place]
    boxes[3] = boxes[1] + size[1] / sharing[place]
    return boxes, [quantity("x", "sensor x", "mm"), quantity("y", "sensor y", "mm")], True


def _on_sensors(
    dataset: xr.Dataset, array: xr.DataArray, title: str, limits: Limits | None, beam: Limits | None = None
) -> hv.Overlay:
    require_dims(array, 1, "A map of the channels")
    boxes, axes, placed = _sensor_boxes(dataset)
    told = {quantity("channel", "channel"): dataset["detector"].values}
    faulty = np.zeros(len(array), bool)
    if "channel_status" in dataset and "flag_meanings" not in array.attrs:
        told[quantity("state", "status")] = flag_names(dataset["channel_status"]).values
        faulty = dataset["masked"].values.astype(bool) if "masked" in dataset else faulty
    left, bottom, right, top = boxes[:, faulty]
    gap = np.full(faulty.sum(), np.nan)
    crosses = (
        np.ravel([left, right, gap, left, right, gap], "F"),
        np.ravel([bottom, top, gap, top, bottom, gap], "F"),
    )
    drawn = [
        layers.tiles(array, boxes, axes, told, limits, is_signed(array)),
        layers.strokes(*crosses, style.ALERT, line_width=2),
    ]
    if beam is not None:
        at = {axis: [place] if placed else [] for axis, place in zip(axes, beam, strict=True)}
        drawn.append(layers.dots(at, told=False, marker="cross", size=14, color=style.SELECTED, line_width=2))
    return style.space(drawn, title, *layers.extent(boxes))


def channel_map(dataset: xr.Dataset, name: str = "mean_signal", title: str | None = None) -> hv.Overlay:
    """A variable along `detector` on the sensor face. Channels that are left out are crossed.

    `dataset` is from `events.channel_health`, a model or a drift.
    """
    require_variables(dataset, [name], "A map of the channels")
    title = style.sentence(style.long_name(dataset[name])) if title is None else title
    return _on_sensors(dataset, dataset[name], title, None)


def _response_at(model: xr.Dataset, x: float, y: float) -> tuple[xr.DataArray, Limits]:
    """The response (detector, k) at the node nearest to (x, y), and that node."""
    require_variables(model, ["response"], "A plot of the response")
    response = model["response"]
    if "i" in response.dims:
        require_variables(model, ["x", "y"], "A plot of the response")
        i, j = np.abs(model["x"].values - x).argmin(), np.abs(model["y"].values - y).argmin()
        response, x, y = response.isel(i=i, j=j), model["x"].values[i], model["y"].values[j]
    elif "beam_x" in model:
        x, y = model["beam_x"].values.flat[0], model["beam_y"].values.flat[0]
    else:
        x = y = np.nan
    if "k" not in response.dims:
        response = response.expand_dims("k")
    elif "z" in model.variables:
        response = response.assign_coords(z=model["z"].variable)
    return response.transpose("detector", "k"), (float(x), float(y))


def nearest_depth(array: xr.DataArray, z: float | None) -> tuple[xr.DataArray, str]:
    """The layer nearest to the depth `z`, by default the middle one, and the words for a title."""
    if array.sizes.get("k", 1) == 1:
        return array.isel(k=0, missing_dims="ignore"), ", all depths"
    depths = axis_of(array, "k").values
    k = len(depths) // 2 if z is None else np.abs(depths - z).argmin()
    return array.isel(k=k), f" at depth {depths[k]:.1f} mm"


def light_pattern(model: xr.Dataset, x: float = 0.0, y: float = 0.0, z: float | None = None) -> hv.Overlay:
    """The expected signal of each sensor for an interaction at the node nearest to (x, y, z) in mm.

    `model` is a forward model, or one beam's `depth_embedding` or `mixture_em`.
    """
    response, place = _response_at(model, x, y)
    layer, depth = nearest_depth(response, z)
    limits = 0.0, layers.colour_limits(layer.values)[1]
    return _on_sensors(model, layer, f"Light pattern{depth}", limits, place)


def response_curves(
    model: xr.Dataset, x: float = 0.0, y: float = 0.0, title: str | None = None
) -> hv.Overlay:
    """The response against depth at (x, y) in mm, for the brightest channel and two further off."""
    response, place = _response_at(model, x, y)
    order = np.argsort(-response.values.mean(axis=1), kind="stable")
    ranks = dict.fromkeys(min(rank, len(order) - 1) for rank in (0, 2, 5))
    series = {f"channel {model['detector'].values[order[rank]]}": response[order[rank]] for rank in ranks}
    where = f" at ({place[0]:.1f}, {place[1]:.1f}) mm" if np.isfinite(place).all() else ""
    return curves(series, f"Response against depth{where}" if title is None else title, "response")


def response_map(model: xr.Dataset, detector: int | None = None, z: float | None = None) -> hv.Overlay:
    """One channel's response over the face at the depth `z` in mm; by default a central channel's."""
    require_variables(model, ["response", "x", "y"], "A map of the response")
    ids = model["detector"].values.tolist()
    if detector is None:
        centre = _response_at(model, model["x"].values.mean(), model["y"].values.mean())[0]
        detector = ids[int(np.nan_to_num(centre.values).mean(axis=1).argmax())]
    require_choice("The channel", str(detector), list(map(str, ids)))
    nodes = [name for name in "xyz" if name in model.variables]
    response = model.set_coords(nodes)["response"].isel(detector=ids.index(detector))
    layer, depth = nearest_depth(response, z)
    return image(layer, f"Channel {detector}{depth}", (0.0, layers.colour_limits(layer.values)[1]))
