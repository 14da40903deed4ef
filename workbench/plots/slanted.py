"""The slanted beam: its picture with the slabs, their profiles and their widths."""

from collections.abc import Mapping

import holoviews as hv
import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from workbench.core.errors import require_choice
from workbench.core.labels import require_variables, variable
from workbench.plots import layers, style
from workbench.plots.arrays import intervals
from workbench.plots.located import binned, counts_image, filled_in
from workbench.plots.style import quantity, quantity_of

_WIDTH_TITLES = {
    "fwhm": ("Width across the beam", "FWHM"),
    "depth_fwhm": ("Depth resolution", "depth FWHM"),
    "fwhm_interpolated": ("Width across the beam, read off the profile", "FWHM"),
    "fwtm": ("Width at a tenth of the height", "FWTM"),
    "sideways_fwhm": ("Width out of the beam's plane", "FWHM"),
}


def _slabs(
    result: xr.Dataset, turn: np.ndarray, origin: tuple[float, float], reach: float, names_at: ArrayLike
) -> list[hv.Element]:
    """The slabs' outlines and names, with (along, across) turned and moved into the picture's axes."""
    start, end = result["slab_start"].values, result["slab_end"].values
    along = np.ravel([start, end, end, start, start, start * np.nan], "F")
    across = np.tile(reach * np.array([-1, -1, 1, 1, -1, np.nan]), len(start))
    shift = np.array(origin)[:, None]
    x, y = turn @ [along, across] + shift
    middles = turn @ [(start + end) / 2, reach * np.broadcast_to(names_at, len(start))] + shift
    names = hv.Labels((*middles, [style.plain(slab) for slab in result["slab"].values]), ["x", "y"], "text")
    return [
        layers.strokes(x, y, "white", line_width=1.2),
        names.opts(text_color="white", text_font_size="11px", apply_ranges=False, backend="bokeh"),
    ]


def slanted_picture(result: xr.Dataset, title: str = "The beam, turned level") -> hv.Overlay:
    """The events of `slanted_beam_resolution` along and across the beam, with the three slabs."""
    require_variables(result, ["picture", "slab_start", "slab_end"], "A picture of the slanted beam")
    counts = filled_in(result["picture"].transpose("across", "along"))
    short = counts["across"].assign_attrs(long_name="across the beam")  # the picture is not tall
    layer, x, y = counts_image(counts.assign_coords(across=short))
    drawn = [layer, *_slabs(result, np.eye(2), (0, 0), 0.7 * y[1], 1.22)]
    return style.space(drawn, title, x, y, style.SPACE_SIZE + 15)


def slanted_beam(found: xr.Dataset, result: xr.Dataset, title: str = "The beam from the side") -> hv.Overlay:
    """The located events in the beam's plane, y-z or x-z, with the slabs of `slanted_beam_resolution`."""
    require_variables(found, ["x", "y", "z"], "A picture of the slanted beam")
    require_variables(result, ["azimuth", "slab_start", "slab_end"], "A picture of the slanted beam")
    azimuth, angle, fitted = np.radians(
        [result[name].item() for name in ("azimuth", "angle", "fitted_angle")]
    )
    heading = np.array([np.cos(azimuth), np.sin(azimuth)])
    sense = np.sign(heading[np.abs(heading).argmax()])
    if np.abs(heading).max() > 0.99:  # within 8° of an axis, where the picture is true to 1 %
        name = "xy"[np.abs(heading).argmax()]
        level, entry = found[name], result[f"entry_{name}"].item()
    else:
        a, b = sense * heading
        level = (a * found["x"] + b * found["y"]).assign_attrs(
            units="mm", long_name="position in the beam's plane"
        )
        entry = a * result["entry_x"].item() + b * result["entry_y"].item()
    # The slabs lie at the stated angle, through the middle of the fitted line.
    entry += sense * float(found["z"].median()) * (np.tan(fitted) - np.tan(angle))
    thickness = float(result["along"].values[[0, -1]].sum() * np.cos(angle))
    ends = sorted([entry, entry + sense * thickness * np.tan(angle)])
    limits = (ends[0] - 0.3 * thickness, ends[1] + 0.3 * thickness), (0, thickness)
    layer, x, y = counts_image(binned(level, found["z"], limits))
    turn = np.array([[sense * np.sin(angle), sense * np.cos(angle)], [np.cos(angle), -np.sin(angle)]])
    slabs = _slabs(result, turn, (entry, 0), 0.16 * thickness, [-1.8, 1.7, 1.6])
    return style.space([layer, *slabs], title, x, y, style.SPACE_SIZE + 15, invert_yaxis=True)


def slanted_profile(result: xr.Dataset, slab: str = "middle") -> hv.Overlay:
    """The events across the beam in the slab "entrance", "middle" or "back", with their Gaussian fit."""
    require_variables(result, ["profile", "fitted_profile"], "A slab's profile")
    require_choice("slab", slab, result["slab"].values.tolist())
    one, centres = result.sel(slab=slab), result["across"].values
    axes, edges = [quantity_of("x", result["across"]), quantity("y", "events")], layers.edges_of(centres)
    drawn = [
        layers.bars(edges, one["profile"].values, axes, "events"),
        layers.line(centres, one["fitted_profile"].values, axes, style.RED, "Gaussian fit"),
    ]
    fwhm, low, high = (one[name].item() for name in ("fwhm", "fwhm_low", "fwhm_high"))
    width = f"FWHM {fwhm:.2f} mm" if np.isfinite(fwhm) else "no width"
    title = f"{slab.capitalize()} slab: {width}" + (f" ({low:.2f} to {high:.2f})" if np.isfinite(low) else "")
    limits = layers.headroom(one["profile"], one["fitted_profile"])
    return style.chart(drawn, title, xlim=(edges[0], edges[-1]), ylim=limits)


def slanted_widths(results: xr.Dataset | Mapping[str, xr.Dataset], name: str = "fwhm") -> hv.Overlay:
    """A width such as `fwhm` or `depth_fwhm` in each slab, with its 95 % interval.

    `results` is one `slanted_beam_resolution`, several by method, or a `compare_methods` with a slanted beam.
    """
    require_choice("The width", name, _WIDTH_TITLES)
    names = [name, f"{name}_low", f"{name}_high"]
    if not isinstance(results, xr.Dataset):
        for result in results.values():
            require_variables(result, names, "A plot of slab widths")
        methods = xr.DataArray(variable("estimator", list(results), "1", "method"), name="estimator")
        results = xr.concat([result[names] for result in results.values()], methods)
    prefix = "slanted_" * (f"slanted_{name}" in results)
    require_variables(results, [prefix + name], "A plot of slab widths")
    values, low, high = (results.get(prefix + each) for each in names)
    assert values is not None
    return intervals(values.transpose(..., "slab"), low, high, *_WIDTH_TITLES[name])
