"""Many modules' maps in one Dataset, along `module`."""

from collections.abc import Hashable

import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables
from workbench.core.stacking import Outcomes, one_module, stack_modules
from workbench.core.stacking import select_module as select_module
from workbench.pixellated.energy import EnergyStatus
from workbench.pixellated.quality import CrystalStatus

#: Axes that may differ between modules; the coordinate of each becomes a variable of this name.
_OWN_AXES: dict[Hashable, str] = {
    "pixel_x": "pixel_centre_x",
    "pixel_y": "pixel_centre_y",
    "amplitude": "bin_centre",
    "depth": "knot_depth",
    "detector": "channel_id",
}
#: What a module has where it has nothing, if not NaN or 0.
_FILL: dict[Hashable, int] = {
    "lut": -1,
    "needs_review": True,
    "status": CrystalStatus.INFERRED,
    "energy_status": EnergyStatus.FEW_COUNTS,
}


def stack_maps(maps: Outcomes) -> xr.Dataset:
    """Stack maps of equal rows and columns along `module`, whatever the sizes of their floods.

    Parameters
    ----------
    maps
        Each module's name and its map or, if it could not be mapped, the message that says why.

    Returns
    -------
    xarray.Dataset
        Every variable of the maps with `module` first, smaller images padded, and `verdict(module)` and
        `verdict_reason(module)`. The attribute `verdict` is the worst. `select_module` gives a map back.
    """
    maps = {
        str(name): each if isinstance(each, str) else one_map(each, [], "Stacking")
        for name, each in maps.items()
    }
    sizes = {(each.sizes["j"], each.sizes["i"]): n for n, each in maps.items() if not isinstance(each, str)}
    if len(sizes) > 1:
        told = " and ".join(f"{name} is {rows} x {cols}" for (rows, cols), name in list(sizes.items())[:2])
        raise WorkbenchError(f"Module {told}. Stack each size apart.")
    stack = stack_modules(maps, lambda each: (each.verdict, each.verdict_reason), _OWN_AXES, _FILL)
    return stack.assign_attrs(detector_type="pixellated", rows=stack.sizes["j"], cols=stack.sizes["i"])


def one_map(crystals: xr.Dataset, names: list[str], purpose: str) -> xr.Dataset:
    """A single module's map that holds `names`, which may have been picked from a stack with ``sel``."""
    require_variables(crystals, ["peak_x", "peak_y"], purpose)
    crystals = one_module(crystals, purpose)
    require_variables(crystals, names, purpose)
    return crystals
