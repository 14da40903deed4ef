"""From a flood or its events to a crystal map."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables, variable
from workbench.core.provenance import provenance_of, stamp
from workbench.pixellated.canvas import clean, prepare
from workbench.pixellated.depth import NO_DEPTH, calibrate_depth, reads_both_ends
from workbench.pixellated.description import describe, judged
from workbench.pixellated.drift import earlier_peaks, with_drift
from workbench.pixellated.floods import CHANNEL_VARIABLES, FACTS, flood_from_events, has_amplitude
from workbench.pixellated.layout import (
    PIXELS,
    Axes,
    flood_image,
    line_count,
    with_warnings,
)
from workbench.pixellated.quality import assess
from workbench.pixellated.som import PHASES, SURE, fit_lattice, likelier_size
from workbench.pixellated.spectra import calibrate_energy
from workbench.pixellated.stacking import one_map

_PIXELS_A_CRYSTAL, _FEWEST_PIXELS = 20, 320  # along a side of a flood made from events


def map_crystals(
    source: xr.Dataset,
    rows: int | None = None,
    cols: int | None = None,
    *,
    start: xr.Dataset | None = None,
    pixels: int | None = None,
    window: tuple[float, float] | None = None,
    energy: float | None = None,
) -> xr.Dataset:
    """Give every crystal of a module its peak, row, column and region and, from events, its energy scale.

    Parameters
    ----------
    source
        A flood, `counts(pixel_y, pixel_x)`, or events as `flood_from_events` takes them.
    rows, cols
        Crystals along y and along x. By default, as the source's attributes or `start` say.
    start
        An earlier map of the same module, to start from and to measure the drift against.
    pixels, window
        For events: the flood's size and its amplitude window, as in `flood_from_events`.
    energy
        For events: the photopeak's energy in keV. By default the source's attribute, or 511.

    Returns
    -------
    xarray.Dataset
        Along (i, j), which are column and row: `peak_x`, `peak_y`, `status`, `needs_review`, `peak_in_doubt`,
        `crystal_counts`, `peak_width`, `peak_to_valley`, `resolvability`, and the fit's `peak_area` and
        `peak_shape`. `lut` and `counts` along (pixel_y, pixel_x); `lattice_x` and `lattice_y` along
        (phase, i, j). Attributes `verdict` ("good", "review" or "failed"), `verdict_reason`,
        `suggested_rows` and `suggested_cols`. Events add what `calibrate_energy` and, if both ends are read
        out, `calibrate_depth` give. `start` adds `shift_x`, `shift_y`, `moved` and `gain_change`.
    """
    require_variables(source, [], "Mapping crystals")
    if start is not None:
        start = one_map(start, [], "Starting from an earlier map")
    rows, cols = line_count("rows", rows, source, start), line_count("cols", cols, source, start)
    if "counts" in source.variables:
        if pixels is not None or window is not None:
            raise WorkbenchError("pixels and window apply to events; this source is already a flood image.")
        return with_drift(_map_flood(source, rows, cols, start), start)
    if pixels is None:
        pixels = max(_PIXELS_A_CRYSTAL * max(rows, cols), _FEWEST_PIXELS)
    crystals = _map_flood(flood_from_events(source, pixels, window), rows, cols, start)
    if has_amplitude(source) and crystals.attrs["verdict"] != "failed":
        crystals = calibrate_energy(crystals, source, energy)
        if reads_both_ends(source):
            if "thickness" in source.attrs and {"attenuation", "material"} & set(source.attrs):
                crystals = calibrate_depth(crystals, source)
            else:
                crystals = with_warnings(crystals, NO_DEPTH)
    return with_drift(crystals, start)


def _map_flood(flood: xr.Dataset, rows: int, cols: int, start: xr.Dataset | None) -> xr.Dataset:
    counts = flood_image(flood)
    image, repairs = clean(counts, rows * cols)
    canvas = prepare(image, rows, cols)
    axes = canvas.axes.then(Axes.of(flood))
    earlier = None if start is None else axes.to_pixels(earlier_peaks(start, rows, cols))
    if earlier is not None and not 0 < np.median(earlier.real) < canvas.image.shape[1]:
        raise WorkbenchError(
            "The earlier map's peaks lie outside this flood. Use one in the same coordinates."
        )
    fit = fit_lattice(canvas, rows, cols, earlier)
    quality = assess(canvas, fit.peaks, fit.model)
    crystals = describe(flood, image, canvas, fit.peaks, quality, np.zeros((rows, cols), bool))
    lattices, units = axes.to_flood(fit.phases).swapaxes(1, 2), crystals["peak_x"].attrs["units"]
    crystals = crystals.assign(
        {name: flood[name].variable for name in CHANNEL_VARIABLES if name in flood.variables}
    ).assign(
        counts=(PIXELS, counts),
        lattice_x=variable(("phase", "i", "j"), lattices.real, units, "node x after each phase"),
        lattice_y=variable(("phase", "i", "j"), lattices.imag, units, "node y after each phase"),
    )
    crystals = crystals.assign_coords(
        {"phase": variable("phase", list(PHASES), "1", "phase of the spring SOM")}
        | {name: variable(name, flood[name].values, units, f"flood {name[-1]}") for name in PIXELS}
    )
    facts = {name: flood.attrs[name] for name in FACTS if name in flood.attrs}
    crystals.attrs |= facts | {"detector_type": "pixellated", "rows": rows, "cols": cols}
    origin = provenance_of(flood)
    binning = {
        name: origin["parameters"][name] for name in ("pixels", "window") if "window" in origin["parameters"]
    }
    crystals = stamp(
        crystals,
        "crystal_map",
        parameters={"rows": rows, "cols": cols, **binning, "from_earlier_map": start is not None},
        parents=[flood] if start is None else [flood, start],
        warnings=[*origin["warnings"], *repairs],
    )
    return judged(_with_size_check(crystals, *likelier_size(image, fit, quality)))


def _with_size_check(crystals: xr.Dataset, likelier: tuple[int, int], evidence: float) -> xr.Dataset:
    rows, cols = size = crystals.sizes["j"], crystals.sizes["i"]
    crystals = crystals.assign_attrs(suggested_rows=likelier[0], suggested_cols=likelier[1])
    if likelier == size and (evidence <= SURE or crystals.attrs["failure"]):
        return crystals
    if likelier == size:
        return crystals.assign_attrs(
            failure=f"The flood's peaks do not form {rows} rows of {cols}, nor another array."
        )
    sentence = f"The flood looks more like {likelier[0]} x {likelier[1]} (rows x cols) than {rows} x {cols}."
    if evidence > SURE:
        return crystals.assign_attrs(failure=f"{sentence} Check rows and cols.")
    # A line too many or too few shows at the edges, where peaks merge.
    rim = (crystals["i"] % (cols - 1) == 0) | (crystals["j"] % (rows - 1) == 0)
    doubt = crystals["peak_in_doubt"].copy(data=crystals["peak_in_doubt"].values | rim.values)
    return with_warnings(crystals.assign(peak_in_doubt=doubt), f"{sentence} The evidence is weak.")
