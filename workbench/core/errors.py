"""The errors that a user can cause, and the checks that raise them."""

import math
from collections.abc import Collection
from numbers import Integral, Real


class WorkbenchError(Exception):
    """Bad input or an impossible request. The message names the cause and the remedy."""


class WorkbenchWarning(UserWarning):
    """A result is not what was asked for. The same sentence is among the result's recorded warnings."""


def require_positive(name: str, value: object, units: str = "") -> float:
    """`value` as a float, if it is a finite number above zero."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise WorkbenchError(f"{name} must be a number above 0{f' {units}' if units else ''}; got {value}.")
    return float(value)


def require_between(name: str, value: object, low: float, high: float = math.inf) -> float:
    """`value` as a float, if it is a finite number from `low` to `high`."""
    if not isinstance(value, Real) or not low <= float(value) <= high or math.isinf(value):
        allowed = f"from {low:g} to {high:g}" if high < math.inf else f"of {low:g} or more"
        raise WorkbenchError(f"{name} must be a number {allowed}; got {value!r}.")
    return float(value)


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    """Refuse a `value` that is not one of `choices`."""
    if value not in choices:
        raise WorkbenchError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


def require_count(name: str, value: object, least: int = 1, most: float = math.inf) -> int:
    """`value` as an int, if it is a whole number from `least` to `most`."""
    if not isinstance(value, Integral) or not least <= int(value) <= most:
        allowed = f"from {least} to {most:,}" if most < math.inf else f"of {least} or more"
        raise WorkbenchError(f"{name} must be a whole number {allowed}; got {value!r}.")
    return int(value)
