"""Pixellated modules: the flood with its lattice and borders, and each crystal's figures."""

import holoviews as hv
import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_choice, require_count
from workbench.core.labels import flag_names, require_variables, variable
from workbench.pixellated.layout import PIXELS, Axes, flood_image
from workbench.pixellated.stacking import one_map
from workbench.plots import layers, style
from workbench.plots.arrays import histogram, is_signed, require_dims
from workbench.plots.layers import Limits
from workbench.plots.located import counts_image
from workbench.plots.scans import windowed_spectrum
from workbench.plots.style import quantity, quantity_of

Crystal = tuple[int, int]

#: Shares that physicists quote in per cent.
_PERCENT = {"energy_resolution": "energy resolution, FWHM", "gain_change": "change of gain"}
_TITLES = {
    "crystal_gain": "Gain, relative to the median",
    "crystal_counts": "Counts",
    "status": "How each peak was placed",
    "peak_to_valley": "Peak-to-valley ratio",
    "resolvability": "Peak FWHM over spacing",
    "energy_resolution": "Energy resolution",
}


def _held(centres: np.ndarray, counts: np.ndarray, whole: Limits) -> Limits:
    """The part of the range `whole` that holds nearly all the counts, with a margin."""
    if not counts.sum():
        return whole
    low, high = np.sort(
        centres[np.searchsorted(np.cumsum(counts), counts.sum() * np.array([0.0005, 0.9995]))]
    )
    margin = 0.04 * (whole[1] - whole[0])
    return max(whole[0], float(low - margin)), min(whole[1], float(high + margin))


def _flood_layer(source: xr.Dataset) -> tuple[hv.Image, Limits, Limits]:
    require_variables(source, ["counts"], "A picture of a flood")
    axes = {}
    for name in PIXELS:
        units = style.units_of(source[name]) if name in source.coords else "pixel"
        axes[name] = variable(name, source[name].values, units, f"flood {name[-1]}")
    counts = xr.DataArray(variable(PIXELS, flood_image(source), "1", "events per pixel"), axes)
    layer, x, y = counts_image(counts)
    # The view opens on the part that holds the counts; the rest is a zoom away.
    filled = np.nan_to_num(counts.values.astype(float), posinf=0).clip(0)
    return (
        layer,
        _held(counts["pixel_x"].values, filled.sum(axis=0), x),
        _held(counts["pixel_y"].values, filled.sum(axis=1), y),
    )


def flood(source: xr.Dataset, title: str = "Flood", size: int = style.SPACE_SIZE) -> hv.Overlay:
    """The image of a flood, or of the flood that a crystal map was made from, `size` pixels wide."""
    layer, x, y = _flood_layer(source)
    return style.space([layer], title, x, y, size)


def _runs(between: np.ndarray) -> np.ndarray:
    """Each run of true values along a row as (column + i row) start, end and NaN; row r lies at r + 1."""
    row, column = np.nonzero(np.diff(between.astype(np.int8), axis=1, prepend=0, append=0))
    ends = (column + 1j * (row + 1)).reshape(-1, 2)
    return np.column_stack([ends, np.full(len(ends), complex(np.nan, np.nan))]).ravel()


def _borders(crystals: xr.Dataset) -> np.ndarray:
    """The lines between the regions of the look-up table, as x + iy in the flood's coordinates."""
    table = crystals["lut"].transpose(*PIXELS).values
    stride = -(-max(table.shape) // layers.MOST_PIXELS)
    table = table[stride // 2 :: stride, stride // 2 :: stride]
    level, upright = _runs(table[1:] != table[:-1]), _runs(table.T[1:] != table.T[:-1])
    corners = np.concatenate([level, upright.imag + 1j * upright.real])
    return Axes.of(crystals).to_flood(stride * corners - (0.5 + 0.5j))


def _springs(nodes: np.ndarray) -> np.ndarray:
    """The lines along the rows and the columns of a lattice."""
    gap = complex(np.nan, np.nan)
    return np.concatenate(
        [np.pad(n, ((0, 0), (0, 1)), constant_values=gap).ravel() for n in (nodes, nodes.T)]
    )


def _nodes(crystals: xr.Dataset, phase: str | None) -> np.ndarray:
    names = ["peak_x", "peak_y"]
    if phase is not None:
        require_variables(crystals, names := ["lattice_x", "lattice_y"], "A picture of the lattice")
        require_choice("phase", phase, crystals["phase"].values.tolist())
        crystals = crystals[names].sel(phase=phase)
    x, y = (crystals[name].transpose("i", "j").values for name in names)
    return x + 1j * y


def _checked(crystals: xr.Dataset, crystal: Crystal) -> Crystal:
    i, j = (require_count(dim, n, 0, crystals.sizes[dim] - 1) for dim, n in zip("ij", crystal, strict=True))
    return i, j


def crystal_map(
    crystals: xr.Dataset,
    phase: str | None = None,
    *,
    borders: bool | None = None,
    lattice: bool | None = None,
    peaks: bool = True,
    selected: Crystal | None = None,
    title: str | None = None,
    size: int = 560,
) -> hv.Overlay:
    """The flood with each crystal's peak and borders. Crystals that need review are ringed in red.

    Parameters
    ----------
    phase
        "ordering", "grid ordering" or "tuning": the spring lattice after that phase, without the borders.
    borders, lattice, peaks
        Show or hide a layer.
    selected
        A crystal (i, j) to mark.
    size
        The picture's longer side in pixels.
    """
    crystals = one_map(crystals, ["counts", "lut", "status", "needs_review"], "A picture of a crystal map")
    layer, x, y = _flood_layer(crystals)
    final, nodes, nothing = phase is None, _nodes(crystals, phase), np.empty(0, complex)
    edges = _borders(crystals) if (final if borders is None else borders) else nothing
    springs = _springs(nodes) if (not final if lattice is None else lattice) else nothing
    i, j = np.indices(nodes.shape).reshape(2, -1)
    places, pitch = nodes.ravel(), size / max(nodes.shape)
    told = {
        quantity("x", "flood x"): places.real,
        quantity("y", "flood y"): places.imag,
        quantity("i", "column i"): i,
        quantity("j", "row j"): j,
        quantity("state", "status"): flag_names(crystals["status"]).transpose("i", "j").values.ravel(),
    }

    def rings(which: np.ndarray, colour: str, scale: float, width: float) -> hv.Scatter:
        at = dict(zip(told, (places.real[which], places.imag[which]), strict=False))
        diameter = scale * np.clip(0.42 * pitch, 5, 14)
        return layers.dots(at, told=False, size=diameter, fill_alpha=0, line_color=colour, line_width=width)

    doubtful = crystals["needs_review"].transpose("i", "j").values.ravel().astype(bool) & final
    chosen = np.zeros(nodes.shape, bool)
    if selected is not None:
        chosen[_checked(crystals, selected)] = True
    drawn = [
        layer.opts(cmap=style.GREYS, backend="bokeh"),
        layers.strokes(edges.real, edges.imag, style.SKY, alpha=0.8),
        layers.strokes(springs.real, springs.imag, style.ORANGE),
        layers.dots(
            {column: values[: None if peaks else 0] for column, values in told.items()},
            size=float(np.clip(0.11 * pitch, 2.5, 5)),
            fill_color=style.BLUE if final else style.RED,
            line_alpha=0,
        ),
        rings(doubtful, style.ALERT, 1, 1.8),
        rings(chosen.ravel(), style.SELECTED, 1.6, 2.5),
    ]
    if title is None:
        title = (
            "Peaks and borders" + "; red rings need review" * bool(doubtful.any())
            if final
            else f"Lattice after {phase}"
        )
    return style.space(drawn, title, x, y, size)


def _figure(crystals: xr.Dataset, name: str) -> tuple[xr.DataArray, str]:
    """A variable along (i, j) in the units that it is quoted in, and its title."""
    require_variables(crystals, [name], "A plot of the crystals")
    array = crystals[name]
    require_dims(array, 2, "A plot of the crystals")
    if set(array.dims) != {"i", "j"}:
        raise WorkbenchError(
            f"A plot of the crystals needs a variable along i and j; {name} has {array.dims}."
        )
    if name in _PERCENT:
        array = (100 * array).assign_attrs(units="%", long_name=_PERCENT[name])
    elif array.dtype == bool:
        array = array.astype(np.int8).assign_attrs(flag_values=[0, 1], flag_meanings="no yes")
    return array.transpose("i", "j"), _TITLES.get(name, style.sentence(name.replace("_", " ")))


def crystal_values(
    crystals: xr.Dataset,
    name: str = "crystal_counts",
    selected: Crystal | None = None,
    title: str | None = None,
) -> hv.Overlay:
    """A variable such as `crystal_gain`, `energy_resolution` or `status` by column and row."""
    array, own_title = _figure(crystals, name)
    i, j = np.indices(array.shape).reshape(2, -1)
    boxes = layers.boxes_round(i, j, (1, 1))
    flat = xr.DataArray(array.values.ravel(), name=name, attrs=array.attrs)
    told = {quantity("i", "column i"): i, quantity("j", "row j"): j}
    chosen = [] if selected is None else [np.ravel_multi_index(_checked(crystals, selected), array.shape)]
    drawn = [
        layers.tiles(
            flat, boxes, [quantity("x", "column i"), quantity("y", "row j")], told, None, is_signed(flat)
        ),
        layers.outlines(boxes[:, chosen], style.SELECTED, 2.5),
    ]
    across, up = (list(range(0, n, -(-n // 10))) for n in array.shape)
    x, y = layers.extent(boxes)
    return style.space(drawn, own_title if title is None else title, x, y, xticks=across, yticks=up)


def crystal_histogram(crystals: xr.Dataset, name: str = "energy_resolution") -> hv.Overlay:
    """How a variable is distributed over the crystals."""
    array, title = _figure(crystals, name)
    return histogram(array, title)


def crystal_spectrum(crystals: xr.Dataset, i: int, j: int) -> hv.Overlay:
    """The spectrum of the crystal in column `i` and row `j`, with its energy window."""
    crystals = one_map(crystals, ["spectrum", "photopeak"], "A crystal's spectrum")
    i, j = _checked(crystals, (i, j))
    one = crystals[["spectrum", "window_low", "window_high", "energy_resolution"]].isel(i=i, j=j)
    centres, total = crystals["amplitude"].values, crystals["spectrum"].sum(["i", "j"], skipna=False).values
    shown = centres <= 1.1 * centres[total >= 0.005 * total.max()].max()
    width = 100 * one["energy_resolution"].item()
    return windowed_spectrum(
        layers.edges_of(centres[shown]),
        one["spectrum"].values[shown],
        quantity_of("x", crystals["amplitude"]),
        (one["window_low"].item(), one["window_high"].item()),
        f"Crystal ({i}, {j}): " + (f"{width:.1f} % FWHM" if np.isfinite(width) else "no photopeak"),
    )
