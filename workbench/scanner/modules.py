"""One call for every module of a scanner."""

import inspect
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from workbench import io, monolithic, pixellated
from workbench.core.cluster import run_tasks
from workbench.core.errors import WorkbenchError
from workbench.core.files import PathLike
from workbench.core.parallel import report_progress
from workbench.core.stacking import module_names, outcome_of
from workbench.io.stored import LAZY_ABOVE
from workbench.scanner.inputs import (
    Module,
    Scanner,
    files_of,
    fingerprints,
    modules_of,
    size_of,
    storable,
    without_folders,
)
from workbench.scanner.resuming import Store
from workbench.scanner.stacks import stacked
from workbench.workflows.sources import Source, opened, streamed

Work = Callable[..., xr.Dataset]

#: A module's memory as a multiple of its files, up to the size at which they are read lazily, and its least.
_MEMORY_FACTOR, _LEAST_MEMORY = 4, 2**28


def _attempt(work: Work, module: Module, settings: Mapping[str, Any]) -> xr.Dataset | str:
    """A module's result, or the message that says why it has none."""
    try:
        if isinstance(module, xr.Dataset):
            return work(module, **settings)
        mapping = work is pixellated.map_crystals
        return work(module.read(streamed(module)) if mapping else module.read_events(), **settings)
    except WorkbenchError as error:
        message = str(error)
    except Exception as error:  # whatever one module's data set off must not cost the others their results
        message = f"Unexpected {type(error).__name__}: {error}"
    return storable(without_folders(message, module))


def _most_at_once(modules: Mapping[str, Module]) -> int:
    """How many of these modules fit into this machine's free memory together."""
    import psutil
    from distributed.system import MEMORY_LIMIT  # knows of a batch job's or a container's share

    largest = max((sum(map(size_of, files_of(module))) for module in modules.values()), default=0)
    free = min(psutil.virtual_memory().available, MEMORY_LIMIT)
    return free // (_LEAST_MEMORY + _MEMORY_FACTOR * min(largest, LAZY_ABOVE))


def _protect_inputs(output: Path, modules: Mapping[str, Module]) -> None:
    catalogs = {path for m in modules.values() if isinstance(m, io.Source) for path in m.catalog_files}
    inputs = {*catalogs, *(path for module in modules.values() for path in files_of(module))}
    if output.exists() and any(path.exists() and output.samefile(path) for path in inputs):
        raise WorkbenchError(f"The output {output} is also an input. Choose another name or folder.")


def _of_one_size(outcomes: dict[str, xr.Dataset | str]) -> dict[str, xr.Dataset | str]:
    """With a failure for each map whose array differs from most, since it cannot be stacked with them."""
    sizes = {
        name: f"{each.sizes['j']} x {each.sizes['i']}"
        for name, each in outcomes.items()
        if not isinstance(each, str) and "peak_x" in each
    }
    usual = Counter(sizes.values()).most_common(1)
    return outcomes | {
        name: f"It has {size} crystals and most modules have {usual[0][0]}. Map each size apart."
        for name, size in sizes.items()
        if size != usual[0][0]
    }


def _run(
    work: Work,
    modules: Mapping[str, Module],
    settings: Mapping[str, Mapping[str, Any]],
    output: PathLike | None,
) -> xr.Dataset:
    known = list(inspect.signature(work).parameters)[1:]
    if unknown := [key for key in next(iter(settings.values())) if key not in known]:
        raise WorkbenchError(f"There is no setting {unknown[0]}; the settings are {', '.join(known)}.")
    store = None if output is None else Store(output)
    if store:
        _protect_inputs(store.output, modules)
    digests = fingerprints(modules, settings)
    outcomes: dict[str, xr.Dataset | str] = {}
    if store:
        outcomes = {n: kept for n in modules if (kept := store.finished(n, digests[n])) is not None}
    reused = len(outcomes)
    waiting = {name: module for name, module in modules.items() if name not in outcomes}
    tasks = {name: partial(_attempt, work, module, settings[name]) for name, module in waiting.items()}
    report_progress("Modules", reused, len(modules))
    with closing(run_tasks(tasks, _most_at_once(waiting))) as results:
        for name, outcome in results:
            outcomes[name] = outcome if isinstance(outcome, xr.Dataset) else str(outcome)
            if store and isinstance(outcome, xr.Dataset) and outcome.attrs.get("verdict") != "failed":
                store.keep(digests[name], outcome)
            report_progress("Modules", len(outcomes), len(modules))
    ordered = _of_one_size({name: outcomes[name] for name in modules})
    stack = stacked(ordered, digests, store.corrected(digests) if store else set())
    if store and (stack["verdict"] == "failed").all():
        raise WorkbenchError(
            f"All {len(modules)} modules failed. {next(iter(modules))}: {stack['verdict_reason'].values[0]}"
        )
    return (store.finish(stack) if store else stack).assign_attrs(modules_reused=reused)


def map_modules(
    source: Scanner,
    rows: int | None = None,
    cols: int | None = None,
    *,
    output: PathLike | None = None,
    start: Source | None = None,
    **settings: Any,
) -> xr.Dataset:
    """Map the crystals of every module, on threads or on an active `dask.distributed` client.

    Parameters
    ----------
    source
        A catalog name; a folder, glob or list with a file or subfolder for each module; what
        `io.list_modules` gives; or ``{name: Dataset}``.
    rows, cols
        Crystals along y and along x, if the sources do not say.
    output
        The file to save to. Each module is then kept as it finishes, and a later run redoes only those that
        failed or whose inputs or parameters changed.
    start
        An earlier stack, or its file: each module starts from the map of its own name, if there is one.
        A single map starts them all.
    **settings
        As for `map_crystals`.

    Returns
    -------
    xarray.Dataset
        The maps along `module`, with `verdict` ("good", "review" or "failed") and `verdict_reason`. A module
        that fails does not stop the others. `select_module` gives one back.
    """
    modules = modules_of(source)
    starts: dict[str, xr.Dataset | str] = {}
    if start is not None:
        earlier = opened(start, io.load)
        if "peak_x" not in earlier.variables:
            raise WorkbenchError("start must be a crystal map, or a stack of them.")
        rows, cols = (
            earlier.sizes[dim] if given is None else given for dim, given in (("j", rows), ("i", cols))
        )
        starts = dict.fromkeys(modules, earlier)
        if "module" in earlier.dims:
            names = module_names(earlier, "Starting from earlier maps")
            if not set(names) & set(modules):
                raise WorkbenchError(
                    f"The earlier stack has none of these modules: it has {names[0]}, and they begin with "
                    f"{next(iter(modules))}. Modules are matched by name."
                )
            starts = {name: outcome_of(earlier, name) for name in names if name in modules}
    # A map that failed is a worse start than none.
    usable = {
        name: each
        for name, each in starts.items()
        if not isinstance(each, str) and each.attrs.get("verdict") != "failed"
    }
    own = {name: {"rows": rows, "cols": cols, "start": usable.get(name), **settings} for name in modules}
    return _run(pixellated.map_crystals, modules, own, output)


def calibrate_modules(source: Scanner, *, output: PathLike | None = None, **settings: Any) -> xr.Dataset:
    """Calibrate every monolithic camera, on threads or on an active `dask.distributed` client.

    Parameters
    ----------
    source, output
        As for `map_modules`, with a pencil-beam scan for each camera.
    **settings
        As for `calibrate`: `thickness`, `attenuation`, `material`, `method` and so on.

    Returns
    -------
    xarray.Dataset
        The forward models along `module`, smaller ones padded, with `verdict` and `verdict_reason`.
    """
    modules = modules_of(source)
    settings = {"method": "joint", **settings}
    return _run(monolithic.calibrate, modules, dict.fromkeys(modules, settings), output)
