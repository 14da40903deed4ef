"""Many modules' maps in one Dataset, along `module`."""

import json
from collections.abc import Mapping

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables, variable
from workbench.core.provenance import provenance_of, stamp, to_json
from workbench.pixellated.energy import EnergyStatus
from workbench.pixellated.quality import CrystalStatus

#: Axes that may differ between modules; the coordinate of each becomes a variable of this name.
_OWN_AXES = {
    "pixel_x": "pixel_centre_x",
    "pixel_y": "pixel_centre_y",
    "amplitude": "bin_centre",
    "depth": "knot_depth",
}
#: What a module has where it has nothing, if not NaN or 0.
_FILL = {
    "lut": -1,
    "needs_review": True,
    "status": CrystalStatus.INFERRED,
    "energy_status": EnergyStatus.FEW_COUNTS,
}


def _stacked(name: str, parts: list[xr.Variable | None]) -> xr.Variable:
    """The modules' values of one variable, padded at the far end of each axis."""
    present = [part for part in parts if part is not None]
    dims, dtype = present[0].dims, np.result_type(*{part.dtype for part in present})
    shape = [max(part.sizes[dim] for part in present) for dim in dims]
    values = np.full((len(parts), *shape), _FILL.get(name, np.nan if dtype.kind == "f" else 0), dtype)
    for slot, part in zip(values, parts, strict=True):
        if part is not None:
            slot[tuple(slice(part.sizes[dim]) for dim in dims)] = part.transpose(*dims).values
    return xr.Variable(("module", *dims), values, present[0].attrs)


def stack_maps(maps: Mapping[str, xr.Dataset | str]) -> xr.Dataset:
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
    made = {name: one_map(each, [], "Stacking") for name, each in maps.items() if not isinstance(each, str)}
    if not made:
        reasons = " ".join(f"{name}: {reason}" for name, reason in list(maps.items())[:3])
        raise WorkbenchError(f"None of the {len(maps)} modules could be mapped. {reasons}")
    maps = {**maps, **made}
    first = next(iter(made.values()))
    for name, each in made.items():
        if (size := (each.sizes["j"], each.sizes["i"])) != (first.sizes["j"], first.sizes["i"]):
            raise WorkbenchError(
                f"Module {name} is {size[0]} x {size[1]}; the first is {first.sizes['j']} x {first.sizes['i']}. "
                "Stack each size apart."
            )
    names = dict.fromkeys(
        str(n) for each in made.values() for n in each.variables if n in each.data_vars or n in _OWN_AXES
    )
    stack = xr.Dataset(
        {
            _OWN_AXES.get(name, name): _stacked(
                name, [made[m].variables.get(name) if m in made else None for m in maps]
            )
            for name in names
        },
        {name: coord.variable for name, coord in first.coords.items() if name not in _OWN_AXES},
    )
    attrs = [
        {"verdict": "failed", "verdict_reason": each} if isinstance(each, str) else each.attrs
        for each in maps.values()
    ]
    records = [
        to_json(
            {
                "attrs": each.attrs,
                "sizes": dict(each.sizes),
                "dtypes": {n: v.dtype.str for n, v in each.variables.items()},
            }
        )
        if not isinstance(each, str)
        else ""
        for each in maps.values()
    ]
    verdicts = [each["verdict"] for each in attrs]
    stack = stack.assign(
        verdict=variable("module", verdicts, "1", "verdict"),
        verdict_reason=variable(
            "module", [each["verdict_reason"] for each in attrs], "1", "reason for the verdict"
        ),
        module_record=variable("module", records, "1", "the module's own attributes and sizes, as JSON"),
    ).assign_coords(module=variable("module", list(map(str, maps)), "1", "module"))
    tally = {verdict: verdicts.count(verdict) for verdict in ("failed", "review", "good")}
    stack.attrs = {
        "detector_type": "pixellated",
        "rows": first.sizes["j"],
        "cols": first.sizes["i"],
        "verdict": next(verdict for verdict, count in tally.items() if count),
        "verdict_reason": f"Of {len(maps)} modules, {tally['good']} are good, {tally['review']} need review and {tally['failed']} failed.",
    }
    warnings = [
        f"{name}: {sentence}"
        for name, each in maps.items()
        for sentence in ([each] if isinstance(each, str) else provenance_of(each)["warnings"])
    ]
    edits = [{"module": name, **edit} for name, each in made.items() for edit in provenance_of(each)["edits"]]
    parameters = {"rows": stack.attrs["rows"], "cols": stack.attrs["cols"]}
    return stamp(
        stack,
        "crystal_map",
        parameters=parameters,
        parents=list(made.values()),
        warnings=warnings,
        edits=edits,
    )


def select_module(stack: xr.Dataset, module: str) -> xr.Dataset:
    """One module's map out of a stack, as it was before stacking."""
    require_variables(stack, ["module", "module_record"], "Selecting a module")
    names = np.atleast_1d(stack["module"].values).tolist()
    if module not in names:
        raise WorkbenchError(f"There is no module {module!r}; the stack has {', '.join(names[:20])}.")
    one = stack.sel(module=module, drop=True) if "module" in stack.dims else stack.drop_vars("module")
    if not (text := one["module_record"].item()):
        raise WorkbenchError(f"Module {module} has no map. {one['verdict_reason'].item()}")
    record = json.loads(text)
    one = one.isel({dim: slice(size) for dim, size in record["sizes"].items()})
    variables = {
        name: one[_OWN_AXES.get(name, name)].variable.astype(dtype)
        for name, dtype in record["dtypes"].items()
    }
    return xr.Dataset(variables, attrs=record["attrs"])


def one_map(crystals: xr.Dataset, names: list[str], purpose: str) -> xr.Dataset:
    """A single module's map that holds `names`, which may have been picked from a stack with ``sel``."""
    require_variables(crystals, ["peak_x", "peak_y"], purpose)
    if (count := crystals.sizes.get("module", 1)) != 1:
        raise WorkbenchError(
            f"{purpose} needs one module's map; got {count}. Pick one with .sel(module=NAME)."
        )
    if "module_record" in crystals.variables:
        crystals = select_module(crystals, crystals["module"].item())
    require_variables(crystals, names, purpose)
    return crystals
