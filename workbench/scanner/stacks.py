"""A scanner's stack of either kind: making it, and putting a corrected module back."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr

from workbench import pixellated
from workbench.analysis.verdicts import verdict_of
from workbench.core.errors import WorkbenchError
from workbench.core.labels import require_variables, variable
from workbench.core.provenance import kind_of
from workbench.core.stacking import (
    Outcomes,
    module_names,
    one_module,
    outcome_of,
    require_module,
    stack_modules,
)
from workbench.core.stacking import select_module as select_module
from workbench.monolithic.fit import BeamStatus

_OWN_AXES: dict[Hashable, str] = {
    "detector": "channel_id",
    "cut": "cut_name",
    "round": "round_number",
    "relative_amplitude": "bin_centre",
}
_FILL: dict[Hashable, int] = {"masked": True, "beam_status": BeamStatus.FEW_EVENTS}


def _judge_camera(model: xr.Dataset) -> tuple[str, str]:
    """The verdict that the camera's own report gives, with its warnings as the reason."""
    verdict = verdict_of(model)
    return verdict.level.replace("info", "good"), " ".join(verdict.warnings) or verdict.summary


def stacked(outcomes: Outcomes, fingerprints: Mapping[str, str], corrected: set[str]) -> xr.Dataset:
    """Maps or models along `module`, with what a later run needs to tell which of them still hold."""
    if any(not isinstance(each, str) and kind_of(each) == "crystal_map" for each in outcomes.values()):
        stack = pixellated.stack_maps(outcomes)
    else:
        stack = stack_modules(outcomes, _judge_camera, _OWN_AXES, _FILL).assign_attrs(
            detector_type="monolithic"
        )
    digests = [fingerprints.get(name, "") for name in outcomes]
    return stack.assign(
        fingerprint=variable("module", digests, "1", "SHA-256 of the module's inputs and parameters"),
        corrected=variable("module", [name in corrected for name in outcomes], "1", "put back by the user"),
    )


def unstacked(
    stack: xr.Dataset, purpose: str
) -> tuple[dict[str, xr.Dataset | str], dict[str, str], set[str]]:
    """What `stacked` was given."""
    names = module_names(stack, purpose)
    digests, corrected = (
        np.atleast_1d(stack[name].values).tolist() if name in stack else [""] * len(names)
        for name in ("fingerprint", "corrected")
    )
    return (
        {name: outcome_of(stack, name) for name in names},
        dict(zip(names, digests, strict=True)),
        {name for name, flag in zip(names, corrected, strict=True) if flag},
    )


def replace_module(stack: xr.Dataset, module: str, corrected: xr.Dataset) -> xr.Dataset:
    """A new stack with one module's map or model replaced. The stack given is left as it is.

    A later run over the same inputs and parameters keeps the corrected module.
    """
    purpose = "Replacing a module"
    require_module(stack, module, purpose)
    require_variables(corrected, [], purpose)
    if kind_of(corrected) != kind_of(stack):
        own, given = (kind_of(each).replace("_", " ") for each in (stack, corrected))
        raise WorkbenchError(f"Module {module} needs a {own}, as the others have; got {given}.")
    needed = ["peak_x", "lut"] if kind_of(stack) == "crystal_map" else ["response"]
    require_variables(corrected, needed, purpose)
    outcomes, fingerprints, earlier = unstacked(stack, purpose)
    return stacked(outcomes | {module: one_module(corrected, purpose)}, fingerprints, earlier | {module})
