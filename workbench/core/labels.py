"""Units, long names and status flags: what makes an array readable without its source code."""

from collections.abc import Hashable, Iterable, Sequence
from enum import IntEnum
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError

FWHM_PER_SIGMA = float(np.sqrt(8 * np.log(2)))

#: Units and long names of the variables that pass between layers.
VOCABULARY = {
    "signals": ("signal units", "sensor signal"),
    "detector": ("1", "channel id"),
    "beam_x": ("mm", "beam x"),
    "beam_y": ("mm", "beam y"),
    "true_x": ("mm", "true x of the first interaction"),
    "true_y": ("mm", "true y of the first interaction"),
    "true_z": ("mm", "true depth of the first interaction"),
    "true_energy": ("keV", "true deposited energy"),
    "true_sites": ("1", "true number of interactions"),
    "time": ("s", "event time"),
    "flood_x": ("1", "flood x"),
    "flood_y": ("1", "flood y"),
    "amplitude": ("signal units", "summed signal"),
    "counts": ("1", "events per pixel"),
    "sensor_x": ("mm", "sensor x"),
    "sensor_y": ("mm", "sensor y"),
    "sensor_z": ("mm", "sensor depth"),
    "pedestal": ("signal units", "pedestal"),
    "gain": ("1", "relative channel gain"),
    "masked": ("1", "channel is left out"),
    "threshold": ("signal units", "zero-suppression threshold"),
    "saturation": ("signal units", "level at which the channel clips"),
    "response": ("signal units / keV", "expected signal per keV"),
    "x": ("mm", "x"),
    "y": ("mm", "y"),
    "z": ("mm", "depth"),
    "energy": ("keV", "energy"),
}


def variable(dims: str | Sequence[str], values: Any, units: str, long_name: str) -> xr.Variable:
    """An array with its dimensions, units and long name."""
    return xr.Variable(dims, values, {"units": units, "long_name": long_name})


def labelled(dataset: xr.Dataset) -> xr.Dataset:
    """A shallow copy in which every variable has `units` and `long_name`; those present are kept."""
    dataset = dataset.copy()
    for name, array in dataset.variables.items():
        units, long_name = VOCABULARY.get(str(name), ("1", str(name).replace("_", " ")))
        # xarray writes the units of dates and durations itself.
        defaults = {} if array.dtype.kind in "mM" else {"units": units}
        array.attrs = {**defaults, "long_name": long_name, **array.attrs}
    return dataset


def flags(dims: str | Sequence[str], codes: Any, meanings: type[IntEnum], long_name: str) -> xr.Variable:
    """Status codes with their meanings, as CF ``flag_values`` and ``flag_meanings``."""
    status = variable(dims, codes, "1", long_name).astype(np.int8, copy=False)
    status.attrs["flag_values"] = np.array([member.value for member in meanings], np.int8)
    status.attrs["flag_meanings"] = " ".join(member.name.lower() for member in meanings)
    return status


def flag_names(status: xr.DataArray) -> xr.DataArray:
    """The meaning of each code of a status variable, as text."""
    codes = np.atleast_1d(status.attrs["flag_values"])
    order = np.argsort(codes)
    names = np.array(status.attrs["flag_meanings"].split())[order]
    return xr.DataArray(
        names[np.searchsorted(codes[order], status.values)], status.coords, status.dims, status.name
    )


def require_variables(dataset: object, names: Iterable[Hashable], purpose: str) -> None:
    """Refuse anything but a Dataset that holds all `names`; `purpose` starts the message."""
    if not isinstance(dataset, xr.Dataset):
        raise WorkbenchError(f"{purpose} needs an xarray Dataset; got {type(dataset).__name__}.")
    missing = [str(name) for name in names if name not in dataset.variables]
    if missing:
        held = ", ".join(map(str, dataset.variables)) or "nothing"
        raise WorkbenchError(f"{purpose} needs {' and '.join(missing)}; the data hold {held}.")
