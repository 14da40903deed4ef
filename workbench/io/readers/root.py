"""ROOT files: GATE's optical hits, PETsys's converted events, any tree of numbers, and 2-D histograms."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from workbench.core.errors import WorkbenchError
from workbench.io.names import Names, plain
from workbench.io.options import Options, suggestion
from workbench.io.readers import petsys
from workbench.io.runs import HitFile, Hits
from workbench.io.stored import Contents, Stored, listing, reading, table_columns

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
_PDG_CODE = {"pdgencoding", "pdgcode"}
_OPTICAL_PHOTON = (0, -22)  # its PDG code, before and since Geant4 10.7
_NOT_VOLUMES = re.compile(r"(track|parent|photon|primary|source|event|run|volume|thread|unused\d*)id")
_LEVEL = 10_000  # more copies than one level of a geometry has
#: The type of a branch of numbers, as Awkward spells it.
_NUMBERS = re.compile(r"\d+ \* ((var|\d+) \* )*(u?int|float)\d+")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import uproot

    # Given a name, uproot would take a colon in it for an object's path or a URL.
    with reading(path, "a ROOT file"), path.open("rb") as raw, uproot.open(raw, array_cache=None) as file:
        yield file


def _chosen(path: Path, names: list[str], wanted: str | None, what: str) -> list[str]:
    if wanted:
        name = wanted if wanted in names else wanted.rpartition("/")[0]
        if name not in names and len(names) > 1:
            raise WorkbenchError(f"{path} has no {what} {wanted}. {suggestion(wanted, names)}")
        return [name] if name in names else names
    usual = [name for name in names if re.fullmatch(r"Hits(_.*)?|tree|data", name)] or names
    if len({re.sub(r"_run\d+$", "", name) for name in usual}) > 1:
        raise WorkbenchError(f"{path} has several {what}s: {listing(usual)}. Choose one with `variable`.")
    return sorted(usual, key=lambda name: (len(name), name))


def _columns(options: Options) -> dict[str, object]:
    return {role: choice for role, choice in options.columns.items() if role == "channel"}


def _branch(trees: list[Any], name: str) -> np.ndarray:
    return np.concatenate([np.asarray(tree[name].array()) for tree in trees])


def _gate_hits(path: Path, trees: list[Any], options: Options) -> Hits:
    """One hit of value 1 for each optical photon, on the volume that absorbed it."""
    names = Names(path, trees[0].keys(), _columns(options))
    code = next(name for name in names.names if plain(name) in _PDG_CODE)
    optical = np.isin(_branch(trees, code), _OPTICAL_PHOTON)
    if not optical.any():
        raise WorkbenchError(
            f"{path} has no optical photons among its {len(optical):,} hits. Simulate the light."
        )
    volumes = [
        name for name in names.names if name.endswith("ID") and not _NOT_VOLUMES.fullmatch(plain(name))
    ]
    levels = {name: _branch(trees, name)[optical] for name in names.chosen.get("channel", volumes)}
    if "channel" not in names.chosen:
        levels = {name: ids for name, ids in levels.items() if ids.dtype.kind in "iu" and ids.max() >= 0}
        varying = [name for name, ids in levels.items() if ids.min() < ids.max()]
        levels = {name: levels[name] for name in varying or list(levels)[-1:]}
    if not levels or len(levels) > 4:
        raise WorkbenchError(
            f"{path}: name the branch that numbers the sensors with `columns`: {{channel: NAME}}."
        )
    channel = np.zeros(optical.sum(), np.int64)
    for ids in levels.values():
        channel = channel * _LEVEL + ids
    # Event ids restart with each run.
    keys = {"tree": np.repeat(np.arange(len(trees)), [tree.num_entries for tree in trees])[optical]}
    keys |= {role: _branch(trees, name)[optical] for role in ("run", "event") if (name := names.find(role))}
    event = pd.DataFrame(keys).groupby(list(keys)).ngroup().to_numpy()
    hits = Hits(path, channel, np.ones(len(channel), np.int32), event, per_hit={"event_id": keys["event"]})
    if time := names.find("time"):
        hits.per_hit["time"] = _branch(trees, time)[optical]
    hits.attrs = {"simulated": 1, "zero_suppressed": 0}  # a sensor without a row saw exactly no photon
    hits.log.notes[f"Each optical photon counts 1 on its {', '.join(levels)}."] += 0
    if not optical.all():
        hits.log.notes["# hits of other particles than optical photons were left out."] += int(
            (~optical).sum()
        )
    return hits


def _petsys_hits(path: Path, trees: list[Any], options: Options) -> Hits:
    branches = trees[0].keys()
    fields = {"n": "mh_n", "j": "mh_j", "t": "time", "e": "energy", "id": "channelID"}
    if "mh_j1" in branches:
        sides = {
            key: np.column_stack([_branch(trees, name + side) for side in "12"])
            for key, name in fields.items()
        }
        return petsys.coincidence_hits(path, sides)
    if "mh_j" in branches:
        return petsys.group_hits(path, {key: _branch(trees, name) for key, name in fields.items()})
    channel, energy, time = (_branch(trees, name) for name in ("channelID", "energy", "time"))
    return Hits(path, channel, energy, time=time, tick=1e-12, attrs={"zero_suppressed": 1})


def _table(path: Path, trees: list[Any], options: Options) -> Contents:
    """The branches of numbers. Lists of channels and values in each entry become one row for each hit."""
    import awkward as ak

    flat, listed = {}, {}
    for name in trees[0].keys():  # noqa: SIM118 - a tree is not a dict
        values = ak.concatenate([tree[name].array() for tree in trees])
        if _NUMBERS.fullmatch(str(values.type)):
            if "var" in str(values.type):
                listed[name] = values
            else:
                flat[name] = np.asarray(values)
    channel = Names(path, [*flat, *listed], _columns(options)).find("channel")
    if channel in listed:
        counts = np.asarray(ak.num(listed[channel]))
        if not Names(path, flat).find("event"):
            flat["event"] = np.arange(len(counts))
        flat = {name: np.repeat(values, counts) for name, values in flat.items() if values.ndim == 1}
        same = {name: values for name, values in listed.items() if np.array_equal(ak.num(values), counts)}
        flat, listed = flat | {name: np.asarray(ak.flatten(values)) for name, values in same.items()}, {}
    for name, values in listed.items():
        if len(np.unique(np.asarray(ak.num(values)))) == 1:
            flat[name] = np.asarray(values)
    arrays = {
        name: Stored.of(v, dims=("event", "detector") if v.ndim > 1 else ()) for name, v in flat.items()
    }
    return Contents(path, arrays, table=True)


def _gather(path: Path, tree: str, names: Sequence[str], start: int, stop: int) -> list[np.ndarray]:
    with _opened(path) as file:
        return [np.asarray(file[tree][name].array(entry_start=start, entry_stop=stop)) for name in names]


def _lazy_table(path: Path, name: str, tree: Any) -> Contents | None:
    """The branches of numbers, left in the file; None if one holds lists of unknown lengths."""
    firsts = {branch: tree[branch].array(entry_stop=1) for branch in tree.keys()}  # noqa: SIM118 - not a dict
    firsts = {branch: first for branch, first in firsts.items() if _NUMBERS.fullmatch(str(first.type))}
    if any("var" in str(first.type) for first in firsts.values()):
        return None
    arrays = {branch: np.asarray(first) for branch, first in firsts.items()}
    types = {branch: np.dtype((array.dtype, array.shape[1:])) for branch, array in arrays.items()}
    gather = partial(_gather, path.absolute(), name)
    return Contents(path, table_columns(types, tree.num_entries, gather), table=True)


def _read_hits(read: Any, path: Path, names: list[str], options: Options) -> Hits:
    with _opened(path) as file:
        return read(path, [file[name] for name in names], options)


def read_root(path: Path, options: Options, lazy: bool) -> Contents | HitFile:
    with _opened(path) as file:
        classes = file.classnames(cycle=False)
        images = [name for name, kind in classes.items() if kind.startswith("TH2")]
        names = [name for name, kind in classes.items() if kind in _TREES]
        if images and (options.variable in images or not names):
            counts, x, y = file[_chosen(path, images, options.variable, "histogram")[0]].to_numpy()
            image = {"counts": counts.T, "pixel_x": (x[1:] + x[:-1]) / 2, "pixel_y": (y[1:] + y[:-1]) / 2}
            return Contents(path, {name: Stored.of(values) for name, values in image.items()})
        if not names:
            raise WorkbenchError(f"{path} has no tree; it holds {listing(list(classes)) or 'nothing'}.")
        names = _chosen(path, names, options.variable, "tree")
        trees = [file[name] for name in names]
        branches = set(map(plain, trees[0].keys()))
        gate = "eventid" in branches and branches & _PDG_CODE
        if gate or ({"step1", "step2"} <= branches and {"energy", "energy1"} & branches):
            read = _gate_hits if gate else _petsys_hits
            return HitFile(path, [partial(_read_hits, read, path.absolute(), names, options)])
        left = _lazy_table(path, names[0], trees[0]) if lazy and len(trees) == 1 else None
        return left or _table(path, trees, options)
