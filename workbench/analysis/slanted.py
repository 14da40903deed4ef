"""Depth resolution without truth, from the width of a slanted beam.

Pedemonte, Pierce and Van Leemput (2017), Fig. 14.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import xarray as xr

from workbench.analysis.beam_line import (
    LEAST_ANGLE,
    Line,
    apparent_thickness,
    blur_shear,
    fit_line,
    off_grid,
    thickness_reached,
    without_background,
)
from workbench.analysis.groups import centres, picture
from workbench.analysis.located import fact, finite_columns, loaded
from workbench.analysis.profiles import MIN_EVENTS, Gaussians, Profiles, robust_sigma, root
from workbench.core.errors import WorkbenchError, require_between, require_count
from workbench.core.labels import flags, variable
from workbench.core.provenance import stamp

SLABS = ("entrance", "middle", "back")
MAX_BOOTSTRAP = 10_000
_PURPOSE = "The slanted-beam analysis"

_WIDTHS = {
    "fwhm": "FWHM across the beam, Gaussian fit",
    "fwhm_interpolated": "FWHM across the beam, interpolated",
    "fwtm": "FWTM across the beam, interpolated",
    "sideways_fwhm": "FWHM out of the beam's plane, Gaussian fit",
    "depth_fwhm": "depth FWHM, without the beam's width and the in-plane resolution",
}

#: In mm. A narrower profile is rounding error: its events lie on one line.
_NARROWEST = 1e-4

#: Noise alone bends the fitted depth scale by a few per cent.
_SCALE_TOLERANCE = 0.12

#: No calibration is so far out. Near an edge, a perpendicular beam's bias can pass for a small lean.
_WORST_SCALE = 2.5


class SlabStatus(IntEnum):
    """Why a slab has no width."""

    GOOD = 0
    TOO_FEW_EVENTS = 1
    FIT_FAILED = 2
    NOT_ONE_PEAK = 3


class DepthStatus(IntEnum):
    """Why a slab has no depth FWHM."""

    GOOD = 0
    NO_WIDTH = 1
    UNRESOLVED = 2


_REASONS = {
    SlabStatus.TOO_FEW_EVENTS: f"it has under {MIN_EVENTS} events",
    SlabStatus.FIT_FAILED: "no Gaussian narrower than the crystal fits its profile",
    SlabStatus.NOT_ONE_PEAK: "its profile is not one peak",
}


class _Slab(NamedTuple):
    status: SlabStatus
    fit: Gaussians
    widths: np.ndarray  # (width, sample); sample 0 is the data and the others are bootstrap samples


def _measure(
    across: np.ndarray,
    sideways: np.ndarray,
    line: Line,
    beam_width: float,
    widest: float,
    samples: int,
    seed: list[int],
) -> _Slab:
    def failed(status: SlabStatus) -> _Slab:
        return _Slab(
            status, Gaussians(*np.full((3, 1), np.nan)), np.full((len(_WIDTHS), samples + 1), np.nan)
        )

    if len(across) < MIN_EVENTS:
        return failed(SlabStatus.TOO_FEW_EVENTS)
    rng = np.random.default_rng(seed)
    profile, side = (Profiles.of(offsets).resampled(rng, samples) for offsets in (across, sideways))
    fit, side_fwhm = profile.gaussians(profile.best_focus()), side.gaussians(side.best_focus()).fwhm
    if not _NARROWEST < fit.fwhm[0] < widest:
        return failed(SlabStatus.FIT_FAILED)
    if not profile.is_one_peak(fit):
        return failed(SlabStatus.NOT_ONE_PEAK)
    # across^2 = beam^2 + (in-plane cos)^2 + (depth sin)^2, and sideways^2 = beam^2 + in-plane^2.
    square = (fit.fwhm**2 - (side_fwhm * math.cos(line.angle)) ** 2) / math.sin(
        line.angle
    ) ** 2 - beam_width**2
    depth = np.append(root(square[:1]), np.sqrt(np.maximum(square[1:], 0)))
    widths = [fit.fwhm, *profile.full_widths(fit.sigma[0], (0.5, 0.1)), side_fwhm, depth]
    return _Slab(SlabStatus.GOOD, fit, np.array(widths))


def _interval(samples: np.ndarray) -> np.ndarray:
    """The 95 % interval from bootstrap `samples[1:]`; NaN if the estimate or over a tenth of them failed."""
    drawn = samples[1:][np.isfinite(samples[1:])]
    if np.isnan(samples[0]) or len(drawn) <= 0.9 * (len(samples) - 1):
        return np.full(2, np.nan)
    return np.quantile(drawn, [0.025, 0.975])


def _width_variables(slabs: list[_Slab]) -> dict[str, xr.Variable]:
    widths = np.array([slab.widths for slab in slabs])
    variables = {}
    for (name, meaning), samples in zip(_WIDTHS.items(), widths.swapaxes(0, 1), strict=True):
        low, high = np.transpose([_interval(row) for row in samples])
        variables[name] = variable("slab", samples[:, 0], "mm", meaning)
        variables[f"{name}_low"] = variable("slab", low, "mm", f"lower 95 % limit of the {meaning}")
        variables[f"{name}_high"] = variable("slab", high, "mm", f"upper 95 % limit of the {meaning}")
    depth_status = np.select(
        [np.isnan(variables[name].values) for name in ("fwhm", "sideways_fwhm", "depth_fwhm")],
        [DepthStatus.NO_WIDTH, DepthStatus.NO_WIDTH, DepthStatus.UNRESOLVED],
    )
    return variables | {
        "status": flags("slab", [slab.status for slab in slabs], SlabStatus, "state of the fit"),
        "depth_status": flags("slab", depth_status, DepthStatus, "state of the depth FWHM"),
    }


def _line_variables(stated: Line, fitted: Line) -> dict[str, xr.Variable]:
    scale = np.nan if stated is fitted else math.tan(stated.angle) / math.tan(fitted.angle)
    return {
        "angle": variable((), math.degrees(stated.angle), "degrees", "stated angle from the normal"),
        "fitted_angle": variable((), math.degrees(fitted.angle), "degrees", "fitted angle from the normal"),
        "depth_scale": variable((), scale, "1", "located over true depth, as the two angles imply"),
        "azimuth": variable(
            (), math.degrees(fitted.azimuth), "degrees", "direction of travel, from +x to +y"
        ),
        "entry_x": variable((), fitted.entry[0], "mm", "x at which the beam enters"),
        "entry_y": variable((), fitted.entry[1], "mm", "y at which the beam enters"),
    }


def _pictures(
    along: np.ndarray,
    across: np.ndarray,
    members: list[np.ndarray],
    slabs: list[_Slab],
    line: Line,
    thickness: float,
) -> dict[str, xr.Variable]:
    """The rotated beam, and each slab's profile with its fit, on axes that all results of a camera share."""
    across_edges = np.linspace(-0.4, 0.4, 97) * thickness
    along_edges = np.linspace(-0.1, 1.1, 121) * thickness / math.cos(line.angle)
    profiles = [
        np.histogram(across[inside], 96, (across_edges[0], across_edges[-1]))[0] for inside in members
    ]
    fitted = [slab.fit.counts(across_edges)[0] for slab in slabs]
    return {
        "along": variable("along", centres(along_edges), "mm", "distance along the beam"),
        "across": variable("across", centres(across_edges), "mm", "distance across the beam"),
        "picture": variable(
            ("across", "along"), picture(across, along, across_edges, along_edges), "1", "events"
        ),
        "profile": variable(("slab", "across"), profiles, "1", "events"),
        "fitted_profile": variable(("slab", "across"), fitted, "1", "events, Gaussian fit"),
    }


def _warnings(result: xr.Dataset, slabs: list[_Slab], beam_width: float, background: float) -> list[str]:
    warnings = [
        f"The {name} slab has no width: {_REASONS[slab.status]}."
        for name, slab in zip(SLABS, slabs, strict=True)
        if slab.status
    ]
    warnings += [
        f"The {name} slab is narrower than the beam's own {beam_width:g} mm. Either that width is wrong or "
        "the model piles events onto a few points; do not quote it as a resolution."
        for name in result["slab"].values[result["fwhm_high"].values < beam_width]
    ]
    if background:
        warnings.append(
            f"{100 * background:.0f} % of the events lie far from the beam and were left out as background."
        )
    if math.isnan(scale := result["depth_scale"].item()):
        warnings.append(
            f"The beam's angle is not stated, so the fitted {result['fitted_angle'].item():.1f}° is used and "
            "the depth scale is unchecked. Give `angle`, here or when the events are read (--set angle=45)."
        )
    elif abs(math.log(scale)) > _SCALE_TOLERANCE:
        warnings.append(
            f"The beam appears at {result['fitted_angle'].item():.1f}°, not {result['angle'].item():g}°, "
            f"which widens every slab. Either that angle is wrong or depths are {scale:.2f} "
            "times their true size: check the calibration's thickness and attenuation."
        )
    return warnings


def slanted_beam_resolution(
    found: xr.Dataset,
    angle: float | None = None,
    *,
    beam_width: float | None = None,
    thickness: float | None = None,
    bootstrap: int = 500,
    seed: int = 0,
) -> xr.Dataset:
    """The width of a slanted pencil beam in three slabs, and the depth resolution that it implies.

    The events are rotated by the stated angle and cut square to the beam, at thirds of the thickness. The
    ends, where a face clips the profile, are left out. The beam's plane, sense and offset come from the data.

    Parameters
    ----------
    found
        Located events with `x`, `y`, `z` in mm. All energies are used; see `in_photopeak`.
    angle
        Degrees from the normal to the entrance face. By default as the events record it, or else as fitted.
    beam_width
        The beam's own FWHM in mm. By default as recorded, or else 0, which leaves it in `depth_fwhm`.
    thickness
        In mm. By default as recorded, or else from the depths.
    bootstrap, seed
        The number of bootstrap samples, and their seed. With 0 the intervals are NaN.

    Returns
    -------
    Along `slab`, entrance first: `fwhm`, `fwhm_interpolated`, `fwtm`, `sideways_fwhm` and `depth_fwhm` in mm,
    each with 95 % limits `_low` and `_high`; `events`, `centre`, `status` and `depth_status`. Also `angle`,
    `fitted_angle`, `depth_scale`, `azimuth`, `entry_x`, `entry_y`, and for plots `picture(across, along)`,
    `profile(slab, across)`, `fitted_profile(slab, across)`, `slab_start` and `slab_end`.
    """
    points = finite_columns(loaded(found, _PURPOSE), ["x", "y", "z"], _PURPOSE)
    if points.shape[1] < MIN_EVENTS:
        raise WorkbenchError(
            f"{_PURPOSE} needs {MIN_EVENTS} placed events a slab; got {points.shape[1]} in all."
        )
    if (lower_quartile := np.quantile(points[2], 0.25)) < 0:
        raise WorkbenchError(
            f"z must be the depth from the entrance face, but a quarter is below {lower_quartile:.3g} mm."
        )
    bootstrap, seed = require_count("bootstrap", bootstrap, 0, MAX_BOOTSTRAP), require_count("seed", seed, 0)
    beam_width = require_between(
        "beam_width", found.attrs.get("beam_width", 0) if beam_width is None else beam_width, 0
    )
    placed, points = points.shape[1], without_background(points)
    known = thickness is not None or "thickness" in found.attrs
    thickness = fact(found, "thickness", thickness, "mm") if known else apparent_thickness(points[2])
    line = fitted = fit_line(points, thickness)
    if (angle := found.attrs.get("angle") if angle is None else angle) is not None:
        tilt = abs(require_between("The angle in degrees", angle, -90, 90))
        tilt = require_between("The angle from the normal in degrees", tilt, LEAST_ANGLE, 90 - LEAST_ANGLE)
        line = fitted._replace(angle=math.radians(tilt))
        if not 1 / _WORST_SCALE < math.tan(fitted.angle) / math.tan(line.angle) < _WORST_SCALE:
            raise WorkbenchError(
                f"The beam was stated to lean {tilt:g}° from the perpendicular, but its events lean "
                f"{math.degrees(fitted.angle):.0f}°. Check the file, the angle and the units of x, y and z."
            )

    _, across, sideways = line.frame(points)
    # A cut through a grid would take whole diagonals of it, and leave a comb for a profile.
    along, aslant, aside = line.frame(off_grid(points, np.random.default_rng(seed)))
    place = along - blur_shear(along, aslant, aside, line.angle) * aslant
    if not known:  # blur only lengthens a beam
        depths = place * math.cos(line.angle)
        thickness = thickness_reached(depths, across, sideways, min(thickness, apparent_thickness(depths)))
    margin = line.face_margin(robust_sigma(across), thickness)
    # Half that margin between slabs keeps a wide neighbour's blur out of a narrow slab.
    thirds, guards = np.linspace(0, thickness, 4), margin * np.array([1, 0.5, 0.5, 1])
    starts, ends = np.array([(thirds + guards)[:-1], (thirds - guards)[1:]]) / math.cos(line.angle)
    members = [
        np.flatnonzero((place >= start) & (place < end)) for start, end in zip(starts, ends, strict=True)
    ]
    slabs = [
        _measure(across[inside], sideways[inside], line, beam_width, thickness, bootstrap, [seed, n])
        for n, inside in enumerate(members)
    ]
    result = xr.Dataset(
        {
            **_width_variables(slabs),
            "events": variable("slab", [len(inside) for inside in members], "1", "events in the slab"),
            "centre": variable("slab", [slab.fit.centre[0] for slab in slabs], "mm", "offset from the axis"),
            "depth": variable(
                "slab", (starts + ends) / 2 * math.cos(line.angle), "mm", "depth of the slab's middle"
            ),
            "slab_start": variable("slab", starts, "mm", "start of the slab along the beam"),
            "slab_end": variable("slab", ends, "mm", "end of the slab along the beam"),
            **_line_variables(line, fitted),
            **_pictures(along, across, members, slabs, line, thickness),
        },
        {"slab": list(SLABS)},
    )
    settings = {
        "angle": angle,
        "beam_width": beam_width,
        "thickness": thickness,
        "bootstrap": bootstrap,
        "seed": seed,
    }
    return stamp(
        result,
        "slanted_beam_resolution",
        parameters=settings,
        parents=[found],
        warnings=_warnings(result, slabs, beam_width, 1 - points.shape[1] / placed),
    )
