"""Flood images, from any container."""

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.provenance import provenance_of, stamp
from workbench.io.arrays import chosen_arrays, described, facts_of, is_saved, matrices_of, vectors_of
from workbench.io.channels import finite_column
from workbench.io.joining import input_record, stated_facts
from workbench.io.names import Names, plain
from workbench.io.options import Options
from workbench.io.readers.images import require_image_size
from workbench.io.runs import HitFile, numbered
from workbench.io.stored import Contents, Stored, native, stacked

_DENORMAL = 1e-36
_SMALLEST = 8  # pixels along a side: two for each crystal of the smallest array
_SURELY_PIXELS = 65  # a shorter side may count a module's channels
_ASPECT = 8  # a bare matrix longer than this many times its width is a list of events
_EVENT_NAMES = {"signals", "floodx", "beamx", "event", "eventid", "time", "amplitude"}


def _candidates(contents: Contents, options: Options) -> dict[str, Stored]:
    """The arrays that could be the image: the one chosen, else the one so named, else every matrix."""
    arrays, named = chosen_arrays(contents, options.variable)
    if named:
        return {named: arrays[named]}
    matrices = matrices_of(arrays)
    if counts := Names(contents.path, [name for name in arrays if arrays[name].ndim > 1]).find("counts"):
        return {counts: arrays[counts]}
    columns = vectors_of(arrays)
    if contents.table and not matrices and len(columns) >= _SMALLEST:  # an image saved with column headings
        return {"the table": stacked(list(columns.values()))}
    return matrices


def _pixel_list(contents: Contents) -> tuple[str, str, str] | None:
    """The columns of a table with one row for each pixel."""
    if len(contents.arrays) != 3:
        return None
    names = Names(contents.path, vectors_of(contents.arrays))
    x, y, counts = names.find("x"), names.find("y"), names.find("counts")
    return (x, y, counts) if x and y and counts else None


def _pixel_axis(contents: Contents, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Each listed pixel's index along an axis, and all centres: a list may leave out lines without counts."""
    index, listed = numbered(finite_column(contents, name))
    if len(steps := np.diff(listed)) == 0:
        return index, listed
    places = np.append(0, np.cumsum(np.maximum(np.rint(steps / np.median(steps)), 1)))
    require_image_size(contents.path, int(places[-1]) + 1)
    return places.astype(int)[index], np.interp(np.arange(places[-1] + 1), places, listed)


def holds_flood(contents: Contents | HitFile, options: Options, surely: bool) -> bool:
    """Whether a file holds an image and not events. Doubt favours the image, unless `surely`."""
    if isinstance(contents, HitFile) or options.channels or options.columns or options.channel_map:
        return False
    if options.shape or contents.attrs.get("kind") == "flood" or _pixel_list(contents):
        return True
    candidates = _candidates(contents, options)
    if contents.attrs["format"] in ("png", "tiff"):
        return True
    if options.sensors or options.type == "monolithic" or options.role not in (None, "flood"):
        return False
    named = any(plain(name) == "counts" for name in candidates)
    if not named and _EVENT_NAMES & {
        plain(name) for name, array in contents.arrays.items() if array.size > 1
    }:
        return False
    if "the table" in candidates and not all(name.isdecimal() for name in contents.arrays):
        return False
    shapes = [[length for length in array.shape if length != 1] for array in candidates.values()]
    smallest, aspect = (_SURELY_PIXELS, 1 + named) if surely else (_SMALLEST, _ASPECT)
    return any(len(shape) == 2 and smallest <= min(shape) >= max(shape) / aspect for shape in shapes)


def _image(contents: Contents, options: Options) -> xr.Dataset:
    path = contents.path
    if columns := _pixel_list(contents):
        (i, x), (j, y) = (_pixel_axis(contents, name) for name in columns[:2])
        require_image_size(path, len(x) * len(y))
        counts = np.bincount(j * len(x) + i, contents.arrays[columns[2]].read(), len(x) * len(y))
        return xr.Dataset(
            {"counts": (("pixel_y", "pixel_x"), counts.reshape(len(y), len(x)))}, {"pixel_x": x, "pixel_y": y}
        )
    candidates = _candidates(contents, options)
    if len(candidates) > 1:
        raise WorkbenchError(f"{path} holds {described(candidates)}. Choose the flood with `variable`.")
    name, array = next(iter(candidates.items()), ("", Stored.of([])))
    shape = [length for length in array.shape if length != 1]
    if len(shape) == 3 and shape[2] in (3, 4):
        raise WorkbenchError(
            f"{path} is a colour picture, {described(candidates)}. Save the counts themselves."
        )
    if len(shape) != 2 or not array.size or plain(name) == "signals":
        raise WorkbenchError(
            f"{path} holds {described(contents.arrays) or 'no numbers'}, not a flood image of rows x "
            "columns. Events are read with read_events, and mapped as they are."
        )
    require_image_size(path, array.size)
    counts = array.read().reshape(shape)
    counts = counts.T if array.dims in (("pixel_x", "pixel_y"), ("x", "y")) else counts
    flood = xr.Dataset(
        {
            "counts": (
                ("pixel_y", "pixel_x"),
                native(counts.astype(np.uint8) if counts.dtype == bool else counts),
                dict(array.attrs),
            )
        }
    )
    for axis, centres in vectors_of(contents.arrays).items():
        if (dim := axis if axis.startswith("pixel_") else f"pixel_{axis}") in flood.sizes and (
            dim == axis or axis in array.dims
        ):
            if centres.size != flood.sizes[dim]:
                raise WorkbenchError(
                    f"{path}: {axis} has {centres.size} values for {flood.sizes[dim]} pixels."
                )
            flood.coords[dim] = xr.Variable(dim, native(centres.read()), dict(centres.attrs))
    if is_saved(contents):
        rest = {key: a for key, a in contents.arrays.items() if key not in flood.variables}
        flood = flood.assign({key: xr.Variable(a.dims, a.read(), dict(a.attrs)) for key, a in rest.items()})
    return flood


def flood_of(contents: Contents | HitFile, options: Options) -> xr.Dataset:
    """`counts(pixel_y, pixel_x)` with facts and provenance."""
    path = contents.path
    if isinstance(contents, HitFile):
        raise WorkbenchError(f"{path} is a list of hits, not a flood image. Read it with read_events.")
    flood = _image(contents, options)
    if (wrong := ~np.isfinite(flood["counts"].values)).any():
        row, col = np.argwhere(wrong)[0] + 1
        raise WorkbenchError(
            f"{path} has {wrong.sum():,} pixels that are missing, NaN or infinite; the first is in "
            f"row {row}, column {col}. Set pixels without counts to 0."
        )
    if 0 < (most := float(abs(flood["counts"]).max())) < _DENORMAL:
        raise WorkbenchError(
            f"The counts of {path} reach only {most:.1g}, like integers read as floats. Try dtype int32."
        )
    earlier = xr.Dataset(attrs=facts_of(contents, contents.arrays))
    saved = provenance_of(earlier)
    return stamp(
        flood.assign_attrs(earlier.attrs | stated_facts(options)),
        "flood",
        parameters=saved["parameters"] | options.model_dump(exclude_defaults=True, exclude={"description"}),
        parents=[earlier],
        inputs=[input_record(path, lazy=False)],
        warnings=[*saved["warnings"], *contents.notes],
        simulated=options.simulated,
    )
