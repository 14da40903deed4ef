"""The errors that a user can cause, and the checks that raise them."""

import math
from collections.abc import Collection
from numbers import Real


class WorkbenchError(Exception):
    """Bad input or an impossible request. The message names the cause and the remedy."""


def require_positive(name: str, value: object, units: str = "") -> float:
    """`value` as a float, if it is a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise WorkbenchError(f"{name} must be a number above 0{f' {units}' if units else ''}; got {value}.")
    return float(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    if value not in choices:
        raise WorkbenchError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")
