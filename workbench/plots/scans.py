"""A pencil-beam scan and its calibration: spectra, the cut flow, maps of the beams and convergence."""

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_count
from workbench.core.labels import require_variables
from workbench.core.provenance import provenance_of
from workbench.plots import layers, style
from workbench.plots.arrays import curves, image, is_signed, require_dims
from workbench.plots.channels import nearest_depth
from workbench.plots.layers import Limits
from workbench.plots.style import quantity, quantity_of

_EVENTS = quantity("y", "events")
#: The photopeak stands at 1. Beyond this a spectrum is shown only if it has a line there, as Na-22 has.
_USUAL_REACH = 1.6


def windowed_spectrum(
    edges: np.ndarray, counts: np.ndarray, axis: hv.Dimension, window: Limits, title: str
) -> hv.Overlay:
    """A histogram with its energy window shaded."""
    limits = layers.headroom(counts)
    axes, (low, high) = [axis, _EVENTS], np.clip(window, edges[0], edges[-1])
    drawn = [
        layers.band(low, high, limits[1], axes, "energy window"),
        layers.bars(edges, counts, axes),
    ]
    return style.chart(drawn, title, xlim=(edges[0], edges[-1]), ylim=limits)


def spectrum(spectra: xr.Dataset, window: Limits | None = None) -> hv.Overlay:
    """All beams' amplitudes, each over its own photopeak, from `events.beam_spectra` or a model.

    `window` is in multiples of the photopeak; by default the median of the beams' own is shown.
    """
    require_variables(spectra, ["spectrum", "relative_amplitude", "photopeak"], "A pooled spectrum")
    centres, counts = spectra["relative_amplitude"].values, spectra["spectrum"].values
    if window is None:
        low, high = (
            float((spectra[f"window_{end}"] / spectra["photopeak"]).median()) for end in ("low", "high")
        )
        window = low, high
    filled = centres[counts > 0.01 * counts.max()].max(initial=0)
    shown = centres <= max(_USUAL_REACH, filled + 0.1)
    axis = quantity_of("x", spectra["relative_amplitude"])
    return windowed_spectrum(
        layers.edges_of(centres[shown]), counts[shown], axis, window, "Spectrum of all beams"
    )


def nearest_beam(dataset: xr.Dataset, x: float, y: float) -> int:
    """The number of the beam nearest to (x, y) in mm."""
    require_variables(dataset, ["beam_x", "beam_y"], "Finding a beam")
    return int(np.hypot(dataset["beam_x"].values - x, dataset["beam_y"].values - y).argmin())


def beam_spectrum(spectra: xr.Dataset, beam: int, window: Limits | None = None) -> hv.Overlay:
    """One beam's spectrum, from `events.beam_spectra`. `window` is in multiples of its photopeak."""
    require_variables(spectra, ["amplitude", "beam_number", "photopeak"], "A beam's spectrum")
    require_count("The beam's number", beam, 0, spectra.sizes["beam"] - 1)
    amplitude = spectra["amplitude"].values[spectra["beam_number"].values == beam]
    x, y, peak, low, high = (
        float(spectra[name].values[beam])
        for name in ("beam_x", "beam_y", "photopeak", "window_low", "window_high")
    )
    reach = _USUAL_REACH * peak if peak > 0 else float(amplitude.max(initial=1))
    counts, edges = np.histogram(amplitude, 80, (0, reach))
    limits = (low, high) if window is None else (window[0] * peak, window[1] * peak)
    axis = quantity_of("x", spectra["amplitude"])
    return windowed_spectrum(edges, counts, axis, limits, f"Spectrum of the beam at ({x:.1f}, {y:.1f}) mm")


def cut_flow(dataset: xr.Dataset) -> hv.Overlay:
    """The events left after each cut, from filtered events, `events.beam_spectra` or a model."""
    require_variables(dataset, ["cut_remaining", "cut_removed"], "A cut flow")
    left, names = dataset["cut_remaining"].values, [style.plain(cut) for cut in dataset["cut"].values]
    share, rows = 100 * left / max(left[0], 1), -np.arange(len(left), dtype=float)
    told = {
        quantity("cut", "cut"): names,
        quantity("removed", "removed"): [f"{n:,}" for n in dataset["cut_removed"].values],
        quantity("remaining", "left"): [f"{n:,}" for n in left],
    }
    axes = [quantity("x", "events left", "%"), quantity("y", "after the cut")]
    boxes = hv.Rectangles(
        (0 * share, rows - 0.42, share, rows + 0.02, *told.values()), [*axes, "right", "top"], list(told)
    ).opts(color=style.BAR, line_alpha=0, framewise=True, **style.hover(*told), backend="bokeh")
    words = [
        f"{name}: {gone:,} cut, {count:,} left"
        for name, gone, count in zip(names, dataset["cut_removed"].values, left, strict=True)
    ]
    words[0] = f"{names[0]}: {left[0]:,}"
    labels = hv.Labels((0 * share + 1, rows + 0.05, words), axes, "text").opts(
        text_align="left",
        text_baseline="bottom",
        text_font_size="11px",
        text_color=style.INK,
        backend="bokeh",
    )
    return style.chart(
        [boxes, labels], "Cut flow", xlim=(0, 102), ylim=(rows[-1] - 0.6, 0.6), yaxis=None, show_grid=False
    )


def scan_map(
    dataset: xr.Dataset,
    name: str = "beam_status",
    selected: int | None = None,
    title: str | None = None,
    limits: Limits | None = None,
) -> hv.Overlay:
    """A variable along `beam` at each beam's position, with the beam numbered `selected` outlined.

    Try `photopeak` of `events.beam_spectra`, `beam_status` of a model, or `bias` and `spread` of
    `beam_errors`.
    """
    require_variables(dataset, ["beam_x", "beam_y", name], "A scan map")
    array, x, y = dataset[name], dataset["beam_x"].values, dataset["beam_y"].values
    require_dims(array, 1, "A scan map")
    if array.dims != ("beam",):
        raise WorkbenchError(f"A scan map needs a variable along beam; {name} lies along {array.dims[0]}.")
    boxes = layers.boxes_round(x, y, layers.pitch_of(x, y))
    chosen = [] if selected is None else [require_count("The selected beam", selected, 0, len(x) - 1)]
    told = {quantity("beam_x", "x", "mm"): x, quantity("beam_y", "y", "mm"): y}
    cells = provenance_of(dataset)["parameters"].get("cells")
    axes = [quantity(axis, axis if cells else f"beam {axis}", "mm") for axis in "xy"]
    drawn = [
        layers.tiles(array, boxes, axes, told, limits, is_signed(array)),
        layers.outlines(boxes[:, chosen], style.SELECTED, 2.5),
    ]
    title = style.sentence(name.replace("_", " ")) if title is None else title
    return style.space(drawn, title, *layers.extent(boxes))


def convergence(result: xr.Dataset) -> hv.Overlay:
    """The EM's progress: the held-out error of a joint model, or the likelihood of the paper's EM."""
    if isinstance(result, xr.Dataset) and "held_out_error" in result:
        name, title, label = (
            "held_out_error",
            "Joint EM: events that the fit has not seen",
            "distance from the beam",
        )
    else:
        require_variables(result, ["log_likelihood"], "A convergence plot")
        name, title, label = "log_likelihood", "The paper's EM", "log-likelihood per event"
    trace = result[name]
    rounds, values = trace["round"].values, trace.values
    axes = [quantity("x", "round"), quantity("y", label, style.units_of(trace))]
    kept = rounds == result.attrs.get("kept_round", rounds[-1])
    drawn = [
        layers.line(rounds, values, axes),
        layers.dots({axes[0]: rounds, axes[1]: values}, told=False, color=style.BLUE, size=5, framewise=True),
        layers.dots(
            {axes[0]: rounds[kept], axes[1]: values[kept]}, "kept", False, color=style.ORANGE, size=10
        ),
    ]
    ticks = rounds[:: 1 if len(rounds) <= 12 else 5 * -(-len(rounds) // 50)].tolist()
    return style.chart(drawn, title, padding=0.06, xticks=ticks)


def bound_map(bound: xr.Dataset, name: str = "sigma_z", z: float | None = None) -> hv.Overlay:
    """The Cramér-Rao bound `sigma_x`, `sigma_y` or `sigma_z` over the face, at the depth `z` in mm."""
    require_variables(bound, [name], "A map of the bound")
    layer, depth = nearest_depth(bound[name], z)

    # The bound has no limit where the light says nothing, and a few such nodes would take the whole scale.
    limits = layers.colour_limits(layer.values, clip=0.02)
    return image(layer.assign_attrs(long_name="standard deviation"), f"Bound on {name[-1]}{depth}", limits)


def bound_by_depth(bound: xr.Dataset) -> hv.Overlay:
    """The typical Cramér-Rao bound of x, y and depth, against depth."""
    names = {"x": "sigma_x_by_depth", "y": "sigma_y_by_depth", "depth": "sigma_z_by_depth"}
    require_variables(bound, names.values(), "A plot of the bound")
    return curves(
        {axis: bound[name] for axis, name in names.items()},
        "Cramér-Rao bound",
        "standard deviation",
        dashed=["y"],
    )
