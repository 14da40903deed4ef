"""Located events as the analyses take them: checked columns, recorded facts and the photopeak."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError, require_positive
from workbench.core.labels import require_variables

#: As shares of the source's energy. The paper's window starts halfway to the Compton edge of 511 keV.
PHOTOPEAK = (5 / 6, 7 / 6)


def loaded(found: xr.Dataset, purpose: str) -> xr.Dataset:
    """Events with their columns in memory. Lazy ones would be located again for each column that is read."""
    require_variables(found, [], purpose)
    lazy = [name for name, array in found.variables.items() if array.ndim == 1 and array.chunks]
    return found.assign(found[lazy].compute().variables) if lazy else found


def columns(found: xr.Dataset, names: Sequence[str], purpose: str) -> np.ndarray:
    """Variables along one dimension as float (name, event). A single value holds for every event."""
    require_variables(found, names, purpose)
    first = found[names[0]]
    for name in names:
        array = found[name]
        # xarray gives each array that comes without a dimension one of its own.
        aligned = array.dims in (first.dims, ()) or (array.dims == (name,) and array.shape == first.shape)
        if first.ndim != 1 or not aligned or array.dtype.kind not in "iuf":
            raise WorkbenchError(
                f"{purpose} needs one number per event in {name}; got {array.dtype} along {array.dims}."
            )
    return np.array([np.broadcast_to(found[name].values, first.shape) for name in names], float)


def finite_columns(found: xr.Dataset, names: Sequence[str], purpose: str) -> np.ndarray:
    """`columns` of the events that have all of them."""
    values = columns(found, names, purpose)
    finite = np.isfinite(values)
    lacking = [name for name, row in zip(names, finite, strict=True) if not row.any()]
    if lacking == ["z"]:
        raise WorkbenchError(
            f"{purpose} needs depths, but these events have none: they come from a 2-D model or the "
            "centroid. Locate them with a 3-D model."
        )
    whole = finite.all(axis=0)
    if not whole.any():
        raise WorkbenchError(
            f"{purpose} needs events with a finite {', '.join(lacking or names)}; "
            f"none of the {len(whole):,} has that."
        )
    return values if whole.all() else values.compress(whole, axis=1)


def has_values(found: xr.Dataset, *names: str) -> bool:
    """Whether each variable is there and not NaN throughout."""
    return all(name in found.variables and bool(found[name].notnull().any()) for name in names)


def fact(dataset: xr.Dataset, name: str, given: float | None, units: str) -> float:
    """A positive quantity: as `given`, or else as the Dataset records it."""
    value = dataset.attrs.get(name) if given is None else given
    if value is None:
        raise WorkbenchError(f"The data do not record their {name.replace('_', ' ')}. Give it in {units}.")
    return require_positive(name, value, units)


def _limits(found: xr.Dataset, window: Sequence[float] | None) -> list[float]:
    if window is None:
        return [share * fact(found, "source_energy", None, "keV, as a window") for share in PHOTOPEAK]
    if np.shape(window) != (2,) or np.asarray(window).dtype.kind not in "iuf" or not window[0] < window[1]:
        raise WorkbenchError(f"An energy window is a lower and a higher energy in keV; got {window}.")
    return [float(limit) for limit in window]


def photopeak_mask(found: xr.Dataset, window: Sequence[float] | None = None) -> np.ndarray:
    """Which events `in_photopeak` keeps."""
    (energy,) = columns(found, ["energy"], "An energy window")
    low, high = _limits(found, window)
    inside = (energy >= low) & (energy <= high)
    if not inside.any():
        raise WorkbenchError(
            f"None of the {len(energy):,} events lies between {low:.0f} and {high:.0f} keV. "
            "Check the window and the source's energy."
        )
    return inside


def in_photopeak(found: xr.Dataset, window: Sequence[float] | None = None) -> xr.Dataset:
    """The located events whose energy lies in `window`, in keV: by default 5/6 to 7/6 of the source's."""
    found = loaded(found, "An energy window")
    inside = photopeak_mask(found, window)
    return found.isel({found["energy"].dims[0]: inside}).assign_attrs(energy_window=_limits(found, window))
