"""Which of a container's arrays are in play, and which way round they are."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from pydantic import TypeAdapter

from workbench.core.errors import WorkbenchError
from workbench.io.names import MILLIMETRES, SECONDS, plain, unit_factor
from workbench.io.options import Options, suggestion
from workbench.io.stored import Contents, Stored, listing

#: What a detector and its run are, as attributes of events and floods; and the type of each.
FACTS: dict[str, type] = {
    **dict.fromkeys(("detector_name", "detector_type", "role", "material"), str),
    **dict.fromkeys(("density", "attenuation", "thickness", "width_x", "width_y", "energy", "angle"), float),
    **dict.fromkeys(("rows", "cols"), int),
    **dict.fromkeys(("zero_suppressed", "simulated"), bool),
}
_LENGTHS = ("beam_x", "beam_y", "true_x", "true_y", "true_z")
USUAL_CHANNELS = 1024  #: an axis longer than this is taken for the events


class Expected(NamedTuple):
    """What the options and a run's other files say about a bare matrix."""

    channels: list[int]  #: likely counts, the surest first
    axis: int | None = None  #: along which the other files count their events


def is_saved(contents: Contents) -> bool:
    """Whether the workbench wrote the file."""
    return "workbench_version" in contents.attrs


def chosen_arrays(contents: Contents, variable: str | None) -> tuple[dict[str, Stored], str | None]:
    """The arrays in play, and the one among them that `variable` names. It may also name their group."""
    arrays = {name: array for name, array in contents.arrays.items() if array.dtype.kind in "iufb"}
    if not variable:
        return arrays, None
    variable = variable.strip("/")
    if group := {name: array for name, array in arrays.items() if name.startswith(f"{variable}/")}:
        return group, None
    if variable not in arrays and contents.attrs.get("format") == "root":  # the reader has picked the tree
        return arrays, next((name for name in arrays if variable.endswith(f"/{name}")), None)
    if variable not in arrays:
        raise WorkbenchError(f"{contents.path} has no array {variable}. {suggestion(variable, list(arrays))}")
    folder = variable.rpartition("/")[0]
    return {name: a for name, a in arrays.items() if name.rpartition("/")[0] in (folder, "")}, variable


def described(arrays: dict[str, Stored]) -> str:
    """Names and shapes, for a message."""
    return listing([f"{name} ({' x '.join(map(str, a.shape)) or 1})" for name, a in arrays.items()])


def _vector(array: Stored) -> Stored:
    if not array.ndim:
        return Stored.of(array.read().reshape(1), attrs=array.attrs)
    return array if array.ndim == 1 else array.rows(int(np.argmax(array.shape)), flat=True)


def vectors_of(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The arrays with at most one axis, counting MATLAB's rows and columns, each with exactly one."""
    return {name: _vector(a) for name, a in arrays.items() if a.size == max(a.shape, default=1)}


def matrices_of(arrays: dict[str, Stored]) -> dict[str, Stored]:
    """The arrays that could be the signals: the one so named, else all with more than one axis."""
    matrices = {name: array for name, array in arrays.items() if array.ndim > 1}
    named = {name: array for name, array in matrices.items() if plain(name) == "signals"}
    wide = {name: array for name, array in matrices.items() if array.size != max(array.shape)}
    return named or wide or (matrices if len(arrays) == 1 else {})  # a file may hold just one event


def single_facts(contents: Contents, arrays: dict[str, Stored]) -> list[str]:
    """The arrays of one value that are facts, such as `thickness` in an .npz."""
    return [name for name, a in arrays.items() if name in FACTS and a.size == 1 and not contents.table]


def _typed(name: str, value: Any) -> Any:
    """A fact in its own type, since MATLAB counts in doubles and others write "15" or "false"."""
    with suppress(ValueError):  # what is no number stays, and is refused by the step that needs it
        value = TypeAdapter(FACTS.get(name, str)).validate_python(np.asarray(value).item())
    return int(value) if isinstance(value, bool) else value  # netCDF has no booleans


def facts_of(contents: Contents, arrays: dict[str, Stored]) -> dict[str, Any]:
    """A saved result's attributes; of other files, the attributes and single values that are facts."""
    if is_saved(contents):
        return dict(contents.attrs)
    stated = contents.attrs | {name: arrays[name].read().item() for name in single_facts(contents, arrays)}
    return {name: _typed(name, value) for name, value in stated.items() if name in (*FACTS, "format")}


def _usualness(count: int) -> int:
    """How much a length looks like a number of channels: powers of two most, then squares."""
    return 0 if count < 4 else 2 if count.bit_count() == 1 else int(math.isqrt(count) ** 2 == count)


def event_axis(contents: Contents, name: str, array: Stored, expected: Expected, events: set[int]) -> int:
    """The axis that counts events: by its label, by known numbers of `events` or channels, else by shape."""
    channels = expected.channels
    if "event" in array.dims:
        return array.dims.index("event")
    if "detector" in array.dims:
        return array.ndim - 1 if array.dims[0] == "detector" else 0
    first, last = array.shape[0], array.shape[-1]
    widths = {0: math.prod(array.shape[1:]), array.ndim - 1: math.prod(array.shape[:-1])}
    evidence = [[axis for axis in widths if array.shape[axis] in events]]
    evidence += [[axis for axis, width in widths.items() if width == count] for count in channels]
    # A file with a channel too few or too many should be reported as that.
    evidence += [
        [axis for axis, width in widths.items() if abs(width - count) <= count / 16] for count in channels
    ]
    if fitting := next((axes for axes in evidence if len(axes) == 1), None):
        return fitting[0]
    if array.ndim > 2:
        square_last, square_first = array.shape[-2] == last, array.shape[1] == first
        return 0 if square_last or (not square_first and first >= last) else array.ndim - 1
    if first == last and expected.axis is not None:
        return expected.axis
    if not first or not last:
        return int(first > 0)
    if max(first, last) > USUAL_CHANNELS:
        return int(last > first)
    rows, cols, kind = _usualness(first), _usualness(last), contents.attrs.get("format")
    if plain(name) == "signals" or kind == "text":  # one event a row is the custom
        return int(rows == 2 and cols < 2 and last > 4 * first)
    if kind == "matlab" and name == "data" and first <= last and rows >= max(cols, 1):  # as cMiCE's files are
        return 1
    if first >= last:  # but MATLAB's users store events both ways
        return int(kind == "matlab" and rows == 2 and not cols and first <= 4 * last)
    if first >= 4 and last >= 3 * first and last > (64 if rows >= cols else 256):
        return 1
    if rows == cols:
        raise WorkbenchError(
            f"{contents.path}: {name} is {first} x {last}, which may be {first} events of {last} channels or "
            "the reverse. Give the number of `channels`."
        )
    return int(rows > cols)


def _scaled(factor: float, values: np.ndarray) -> np.ndarray:
    return values * factor


def in_base_units(contents: Contents, role: str, name: str, array: Stored, options: Options) -> Stored:
    """Lengths in mm and times in s."""
    if role not in (*_LENGTHS, "time"):
        return array
    units = SECONDS if role == "time" else MILLIMETRES
    stated = (options.time_unit if role == "time" else None) or str(array.attrs.get("units", ""))
    try:
        factor = unit_factor(contents.path, name, stated, units)
    except WorkbenchError as error:
        if role != "time":
            raise
        contents.notes.append(f"The times were left as they are: {str(error).partition(': ')[2]}")
        return replace(array, attrs={"units": "1", **array.attrs})  # clock ticks or dates
    return array if factor in (None, 1) else replace(array.mapped(partial(_scaled, factor or 1)), attrs={})
