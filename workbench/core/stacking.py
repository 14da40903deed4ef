"""The results of many modules in one Dataset along `module`, from which each comes back as it was."""

import json
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables, variable
from workbench.core.provenance import kind_of, provenance_of, stamp, to_json

VERDICTS = ("failed", "review", "good")  #: worst first

#: Each module's name and its result or, if it has none, the message that says why.
Outcomes = Mapping[str, xr.Dataset | str]


def _padded(parts: list[xr.Variable | None], fill: Any) -> xr.Variable:
    """The modules' values of one variable, padded at the far end of each axis."""
    present = [part for part in parts if part is not None]
    dims = present[0].dims
    dtype = np.result_type(*{part.dtype for part in present})
    shape = (len(parts), *(max(part.sizes[dim] for part in present) for dim in dims))
    values = np.full(
        shape, {"f": np.nan, "U": "", "O": ""}.get(dtype.kind, 0) if fill is None else fill, dtype
    )
    for index, part in enumerate(parts):
        if part is not None:
            own = (part if part.dims == dims else part.transpose(*dims)).values
            values[index, ...][tuple(map(slice, own.shape))] = own
    return xr.Variable(("module", *dims), values, present[0].attrs)


def _record(result: xr.Dataset, stored: Mapping[Hashable, str]) -> str:
    """What stacking would lose. It holds no time, so that equal work gives equal variables."""
    variables = {
        name: {
            "stored": stored.get(name, name),
            "dtype": "U" if array.dtype.kind in "UO" else array.dtype.str,
            "units": array.attrs.get("units"),
            "coordinate": name in result.coords,
        }
        for name, array in sorted(result.variables.items(), key=lambda item: str(item[0]))
    }
    attrs = {name: value for name, value in sorted(result.attrs.items()) if name != "created"}
    return to_json({"attrs": attrs, "sizes": dict(sorted(result.sizes.items())), "variables": variables})


def tally(verdicts: list[str]) -> dict[str, str]:
    """The attributes `verdict`, which is the worst of `verdicts`, and `verdict_reason`."""
    failed, review, good = map(verdicts.count, VERDICTS)
    return {
        "verdict": min(verdicts, key=VERDICTS.index),
        "verdict_reason": f"Modules: {good} good, {review} to review, {failed} failed.",
    }


def stack_modules(
    outcomes: Outcomes,
    judge: Callable[[xr.Dataset], tuple[str, str]],
    own_axes: Mapping[Hashable, str],
    fill: Mapping[Hashable, Any],
) -> xr.Dataset:
    """Stack results of one kind along `module`.

    `judge` gives a result's verdict and its reason. `own_axes` are the dimensions whose coordinates may
    differ between modules, with the variable that each becomes. `fill` is what a module has where it has
    nothing, if not NaN or 0.
    """
    made = {name: each for name, each in outcomes.items() if not isinstance(each, str)}
    if not made:
        reasons = {str(reason): name for name, reason in reversed(list(outcomes.items()))}
        told = " ".join(f"{name}: {reason}" for reason, name in list(reasons.items())[::-1][:3])
        raise WorkbenchError(f"None of the {len(outcomes)} modules gave a result. {told}")
    shared = {
        name: each.variables[name] for each in made.values() for name in each.xindexes if name not in own_axes
    }
    differing: dict[Hashable, str] = {
        name: f"{name}_of_module"
        for each in made.values()
        for name in shared.keys() & each.variables.keys()
        if not np.array_equal(each.variables[name].values, shared[name].values)
    }
    own_axes, shared = {**own_axes, **differing}, {n: a for n, a in shared.items() if n not in differing}
    stack = xr.Dataset(
        {
            own_axes.get(name, name): _padded(
                [made[module].variables.get(name) if module in made else None for module in outcomes],
                fill.get(name),
            )
            for name in dict.fromkeys(name for each in made.values() for name in each.variables)
            if name not in shared
        },
        {**shared, "module": variable("module", list(outcomes), "1", "module")},
    )
    stack = stack.set_coords(
        {name for each in made.values() for name in each.coords if name not in each.dims}
    )
    judged = [("failed", each) if isinstance(each, str) else judge(each) for each in outcomes.values()]
    verdicts, reasons_given = map(list, zip(*judged, strict=True))
    records = [_record(made[name], own_axes) if name in made else "" for name in outcomes]
    stack = stack.assign(
        verdict=variable("module", verdicts, "1", "verdict"),
        verdict_reason=variable("module", reasons_given, "1", "reason for the verdict"),
        module_record=variable("module", records, "1", "the module's own attributes and sizes, as JSON"),
    )
    origins = {name: provenance_of(each) for name, each in made.items()}
    stack.attrs = tally(verdicts) | {
        "modules_created": to_json({name: origin["created"] for name, origin in origins.items()})
    }
    first = next(iter(origins.values()))
    return stamp(
        stack,
        kind_of(next(iter(made.values()))),
        parameters={
            key: value
            for key, value in first["parameters"].items()
            if all(origin["parameters"].get(key) == value for origin in origins.values())
        },
        parents=list(made.values()),
        warnings=[
            f"{name}: {sentence}"
            for name, each in outcomes.items()
            for sentence in ([each] if isinstance(each, str) else origins[name]["warnings"])
        ],
        edits=[{"module": name, **edit} for name, origin in origins.items() for edit in origin["edits"]],
    )


def other_warnings(stack: xr.Dataset) -> list[str]:
    """A stack's warnings, without those that a module's `verdict_reason` already gives."""
    reasons = dict(zip(stack["module"].values.tolist(), stack["verdict_reason"].values.tolist(), strict=True))
    split = [(text, *text.partition(": ")) for text in provenance_of(stack)["warnings"]]
    return [text for text, name, _, sentence in split if name not in reasons or sentence not in reasons[name]]


def module_names(stack: xr.Dataset, purpose: str) -> list[str]:
    """The modules of a stack, in its order. `purpose` starts the message if it is no stack."""
    require_variables(stack, [], purpose)
    if "module_record" not in stack.variables or "module" not in stack.variables:
        raise WorkbenchError(
            f"{purpose} needs the stacked maps or models of many modules; "
            f"got one {kind_of(stack).replace('_', ' ')}."
        )
    return np.atleast_1d(stack["module"].values).tolist()


def require_module(stack: xr.Dataset, module: str, purpose: str) -> int:
    """A module's place in a stack."""
    names = module_names(stack, purpose)
    if module not in names:
        more = f" and {len(names) - 20} more" if len(names) > 20 else ""
        raise WorkbenchError(f"There is no module {module!r}; the stack has {', '.join(names[:20])}{more}.")
    return names.index(module)


def outcome_of(stack: xr.Dataset, module: str) -> xr.Dataset | str:
    """A module's result, which shares its memory with the stack, or the message that says why it has none."""
    place = {"module": require_module(stack, module, "Selecting a module")}

    def own(name: str, sizes: Mapping[str, int]) -> xr.Variable:
        return stack.variables[name].isel(place | {d: slice(n) for d, n in sizes.items()}, "ignore")

    if not (text := own("module_record", {}).values.item()):
        return str(own("verdict_reason", {}).values.item())
    record = json.loads(text)
    coords: dict[str, Any] = {}
    variables: dict[str, Any] = {}
    for name, kept in record["variables"].items():
        array = own(kept["stored"], record["sizes"])
        attrs = array.attrs | ({"units": kept["units"]} if kept["units"] else {})
        values = array.values.tolist() if kept["dtype"] == "U" else array.values
        (coords if kept["coordinate"] else variables)[name] = (
            array.dims,
            np.asarray(values, kept["dtype"]),
            attrs,
        )
    created = json.loads(stack.attrs.get("modules_created", "{}")).get(module)
    return xr.Dataset(variables, coords, record["attrs"] | ({"created": created} if created else {}))


def select_module(stack: xr.Dataset, module: str) -> xr.Dataset:
    """A copy of one module's map or model out of a stack, as it was before stacking."""
    outcome = outcome_of(stack, module)
    if isinstance(outcome, str):
        raise WorkbenchError(f"Module {module} has no result. {outcome}")
    return outcome.copy(deep=True)


def one_module(result: xr.Dataset, purpose: str) -> xr.Dataset:
    """A single module's result, which may have been picked from a stack with ``sel``."""
    if (count := result.sizes.get("module", 1)) != 1:
        raise WorkbenchError(
            f"{purpose} needs one module; got {count}. Pick one with .sel(module=NAME) or --module NAME."
        )
    return select_module(result, result["module"].item()) if "module_record" in result.variables else result
