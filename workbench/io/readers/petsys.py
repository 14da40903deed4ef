"""PETsys TOFPET2 list files, as the converters' `DataFileWriter` writes them: five kinds, binary or text.

The files have no header, so the kind is checked, or found, by the rules that each kind's records obey.
"""

import re
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.options import Options
from workbench.io.readers.text import read_ragged, text_bytes
from workbench.io.runs import HitFile, Hits
from workbench.io.stored import reading

KINDS = ("singles", "group", "coincidence", "compact-group", "compact-coincidence")
_HIT = np.dtype([("t", "<i8"), ("e", "<f4"), ("id", "<i4")])
_MEMBER = np.dtype([("n", "u1"), ("j", "u1"), *_HIT.descr])
_RECORDS = {"singles": _HIT, "group": _MEMBER, "coincidence": np.dtype((_MEMBER, 2))}
_TEXT_FIELDS = {"singles": 3, "group": 5, "coincidence": 10}
_TEXT_HIT = rb"-?\d{4,}\t-?\d+\.\d{6}\t\d+"
_TEXT_START = re.compile(
    rb"(\d+(\t\d+)?[ \t]*[\r\n]+)?(\d+\t\d+\t)?%b(\t\d+\t\d+\t%b)?[ \t]*[\r\n]+" % (_TEXT_HIT, _TEXT_HIT)
)
_ID_LIMIT = 2**24  # channel | chip << 6 | slave << 12 | port << 17, with room for 128 ports
_PICOSECOND = 1e-12
_COINCIDENT = 100_000  # ps; the sides of a coincidence are far closer than this, and two events rarely are
_HEAD_BYTES = 2**16
PIECE_BYTES = 144 * 2**16  #: a multiple of every record's size
_TAIL = 4096  # records at the end of a piece among which it is cut
SINGLE_HITS = (
    "Each event has only its first hit, although more were counted: the converter ran without "
    "--writeMultipleHits. One channel cannot calibrate a monolithic crystal; convert the raw data again "
    "with --writeMultipleHits 64."
)


class _Misfit(Exception):
    """The data break a rule of the kind that was tried."""


def is_petsys_text(head: bytes) -> bool:
    """Whether a file starts exactly as the converters print a hit."""
    return bool(_TEXT_START.match(head))


def _check(holds: np.ndarray, rule: str) -> None:
    if not holds.all():
        raise _Misfit(f"record {np.argwhere(~holds)[0, 0] + 1:,} {rule}")


def _hits(path: Path, records: Any, event: np.ndarray | None = None, opens: np.ndarray | None = None) -> Hits:
    """`event` gives each hit's event, and `opens` each event's first hit."""
    ids = records["id"].astype(np.int64)
    _check((ids >= 0) & (ids < _ID_LIMIT), "has an impossible channel id")
    hits = Hits(
        path, ids, records["e"].astype(np.float32), event, tick=_PICOSECOND, attrs={"zero_suppressed": 1}
    )
    if opens is None:
        hits.time = records["t"].astype(np.int64)
    else:
        hits.per_event = {"time": records["t"][opens] * _PICOSECOND}
    return hits


def _note_shortfall(hits: Hits, written: np.ndarray, counted: np.ndarray) -> None:
    """Say where fewer hits were written than the converter counted. Both are (event, side)."""
    short = np.asarray((written < counted).any(axis=1))
    if short.any() and written.max() == 1:
        hits.log.warnings[SINGLE_HITS] += 0
        hits.attrs["incomplete"] = SINGLE_HITS
    elif short.any():
        if (written[-1] < np.minimum(counted[-1], written.max())).any():
            hits.log.warnings["The file ends in mid-event: its last event lacks some hits."] += 0
            short[-1] = False
        if short.any():
            limit = f"# events have more hits than the {written.max()} that --writeMultipleHits let through."
            hits.log.warnings[limit] += int(short.sum())


def _lengths(opens: np.ndarray, total: int) -> np.ndarray:
    return np.diff(opens, append=total)


def group_hits(path: Path, records: Any) -> Hits:
    """The hits of group records, with fields n, j, t, e and id."""
    n, j = records["n"].astype(np.int16), records["j"].astype(np.int16)
    follows = np.append(False, (j[1:] == j[:-1] + 1) & (n[1:] == n[:-1]))[: len(j)]
    _check(((j == 0) | follows) & ((j < n) | (n == 0)), "does not go on counting its event's hits")
    opens = np.flatnonzero(j == 0)
    written = _lengths(opens, len(j))
    hits = _hits(path, records, np.repeat(np.arange(len(opens)), written), opens)
    _note_shortfall(hits, written[:, None], n[opens, None])
    return hits


def coincidence_hits(path: Path, records: Any) -> Hits:
    """The hits of coincidence records, whose fields are (record, side). Each side's first hit is repeated."""
    n, j = records["n"].astype(np.int16), records["j"].astype(np.int16)
    first = (j[:, 0] == 0) & (j[:, 1] == 0)
    ids = records["id"]
    follows = np.zeros(len(j), bool)
    for side, other in ((0, 1), (1, 0)):
        follows[1:] |= (j[1:, other] == 0) & (j[1:, side] == j[:-1, side] + 1) & (n[1:, side] == n[:-1, side])
    _check(first | follows, "does not go on counting its event's hits")
    _check((j < n) | (n == 0), "counts past its event's hits")
    opens = np.flatnonzero(first)
    new = np.flatnonzero(j[:, ::-1] == 0)  # a side's hit is new where the other side repeats its first
    event = np.repeat(np.arange(len(opens)), _lengths(opens, len(j)) + 1)
    fields = {"id": ids.reshape(-1)[new], "e": records["e"].reshape(-1)[new], "t": records["t"][:, 0]}
    hits = _hits(path, fields, event, opens)
    if len(opens):
        _note_shortfall(hits, np.maximum.reduceat(j, opens) + 1, n[opens])
    return hits


def _compact_hits(path: Path, records: Any, counts: np.ndarray) -> Hits:
    return _hits(path, records, np.repeat(np.arange(len(counts)), counts), np.cumsum(counts) - counts)


def _plain_hits(path: Path, kind: str, records: Any) -> Hits:
    if kind == "singles":
        return _hits(path, records)
    return group_hits(path, records) if kind == "group" else coincidence_hits(path, records)


def _walked(kind: str, data: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """The hits of all whole compact events, each event's number of them, and the bytes that they take."""
    from workbench.io.kernels import walk_compact

    packed, counts = np.empty(len(data), np.uint8), np.empty(len(data) // _HIT.itemsize, np.int64)
    events, used = walk_compact(data, 1 + kind.endswith("coincidence"), packed, counts)
    return np.frombuffer(packed, _HIT, counts[:events].sum()), counts[:events], used


def _binary(path: Path, kind: str, data: np.ndarray) -> tuple[Hits, int]:
    """The hits of all whole records, and the bytes that they take."""
    if record := _RECORDS.get(kind):
        count = len(data) // record.itemsize
        return _plain_hits(path, kind, np.frombuffer(data, record, count)), count * record.itemsize
    records, counts, used = _walked(kind, data)
    if 0 in data[used : used + 1 + kind.endswith("coincidence")]:
        raise _Misfit(f"event {len(counts) + 1:,} has no hits")
    return _compact_hits(path, records, counts), used


def _paired(data: np.ndarray) -> bool | None:
    """Whether group-like records come in simultaneous pairs; None if they are too few to tell."""
    time = np.frombuffer(data, _MEMBER, len(data) // _MEMBER.itemsize // 2 * 2)["t"]
    if len(time) < 8:
        return None
    gaps = np.abs(np.diff(time.astype(float)))
    within, between = np.median(gaps[::2]), np.median(gaps[1::2])
    return bool(within < _COINCIDENT and 20 * within < between)


def _fitting_kinds(path: Path, head: np.ndarray, size: int) -> list[str]:
    """The kinds whose rules the start of a file of `size` bytes obeys."""
    whole = {}
    for kind in KINDS:
        try:
            hits, used = _binary(path, kind, head)
        except _Misfit:
            continue
        if len(hits.value):
            whole[kind] = used == size
    fits = [kind for kind in whole if whole[kind] or not any(whole.values())]
    if {"group", "coincidence"} <= whole.keys() and (paired := _paired(head)) is not None:
        # With one hit a side, only the times tell a coincidence from two groups.
        return ["coincidence" if paired else "group"]
    return fits


def _whole_events(path: Path, kind: str, start: int) -> int:
    """The bytes that whole events take in the piece from `start` on, which is not the file's last."""
    data = np.asarray(np.memmap(path, np.uint8, "c", start, PIECE_BYTES))
    if kind not in _RECORDS:
        return _walked(kind, data)[2]
    size = _RECORDS[kind].itemsize
    tail = np.frombuffer(data[-_TAIL * size :], _RECORDS[kind])
    if kind == "singles":  # they are only roughly in order: cut at the longest pause that no hit crosses
        pause = np.minimum.accumulate(tail["t"][::-1])[::-1][1:] - np.maximum.accumulate(tail["t"])[:-1]
        cut = 1 + len(tail) // 4 + np.argmax(pause[len(tail) // 4 : -len(tail) // 4])
    else:
        cut = np.flatnonzero(~tail["j"].reshape(len(tail), -1).any(axis=1)).max(initial=0)
    return PIECE_BYTES - (len(tail) - int(cut)) * size


def _binary_piece(path: Path, kind: str, start: int, stop: int) -> Hits:
    with reading(path, "PETsys data"):
        data = np.fromfile(path, np.uint8, stop - start, offset=start)
    try:
        hits, used = _binary(path, kind, data)
    except _Misfit as misfit:
        where = f"counting from byte {start:,}, " if start else ""
        raise WorkbenchError(f"{path} starts as petsys-{kind} but is damaged: {where}{misfit}.") from None
    if (end := start + used) < stop:
        raise WorkbenchError(
            f"{path} is cut in mid-record: {stop - end:,} bytes follow its last whole petsys-{kind} record. "
            f"Copy it again, or keep a copy of its first {end:,} bytes."
        )
    return hits


def _open_binary(path: Path, kind: str | None, head: np.ndarray) -> HitFile:
    size = path.stat().st_size
    fits = _fitting_kinds(path, head, size)
    formats = " or ".join(f"petsys-{fit}" for fit in fits)
    if kind is None and len(fits) > 1:
        raise WorkbenchError(f"{path} could be {formats}. Give its format.")
    if not fits or (kind and kind not in fits):
        wrong = f"is not petsys-{kind}" if kind else "is not a PETsys list file"
        found = (
            f"read as {formats}. Give that format" if fits else f"fit none of the kinds {', '.join(KINDS)}"
        )
        raise WorkbenchError(f"{path} {wrong}: its records {found}.")
    kind, cuts = kind or fits[0], [0]
    while cuts[-1] + PIECE_BYTES < size:
        cuts.append(cuts[-1] + (_whole_events(path, kind, cuts[-1]) or PIECE_BYTES))
    read = partial(_binary_piece, path.absolute(), kind)
    pieces = [partial(read, start, stop) for start, stop in pairwise([*cuts, size])]
    return HitFile(path, [*pieces], {"format": f"petsys-{kind}"})


def _fields(rows: np.ndarray, record: np.dtype) -> Mapping[str, np.ndarray]:
    fields = dict(zip(record.names or (), np.moveaxis(rows, -1, 0), strict=True))
    for name, values in fields.items():
        if name != "e":
            _check(values == np.round(values), f"has no whole number as its {name}")
    return fields


def _text_hits(path: Path, kind: str, values: np.ndarray, counts: np.ndarray) -> Hits:
    if width := _TEXT_FIELDS.get(kind):
        _check(counts == width, f"does not have {width} fields")
        record = _RECORDS[kind]
        rows = values.reshape(len(counts), *record.shape, -1)
        return _plain_hits(path, kind, _fields(rows, record.base))
    is_hit = counts == 3
    _check(is_hit | (counts == counts[0]), "is neither a hit nor a count of hits")
    in_hit = np.repeat(is_hit, counts)
    stated = values[~in_hit].reshape(-1, counts[0]).sum(axis=1)
    found = _lengths(np.flatnonzero(~is_hit), len(counts)) - 1
    if (wrong := (stated != found) | (found == 0)).any():
        event = np.argmax(wrong)
        raise _Misfit(f"event {event + 1:,} states {stated[event]:g} hits and has {found[event]}")
    return _compact_hits(path, _fields(values[in_hit].reshape(-1, 3), _HIT), found)


def _read_text(path: Path, kind: str | None) -> Hits:
    data = text_bytes(path)
    values, counts = read_ragged(path, data, "PETsys text")
    widths = {1: "compact-group", 2: "compact-coincidence", **{n: k for k, n in _TEXT_FIELDS.items()}}
    found = widths.get(counts[0]) if len(counts) else None
    if not found or kind not in (None, found):
        remedy = f"as petsys-{found} has. Give that format" if found else "which no PETsys kind has"
        name = f"petsys-{kind}" if kind else "PETsys text"
        raise WorkbenchError(f"{path} is not {name}: its first line has {counts[:1].sum()} fields, {remedy}.")
    try:
        hits = _text_hits(path, found, values, counts)
    except _Misfit as misfit:
        raise WorkbenchError(
            f"{path} starts as petsys-{found} but is cut short or damaged: {misfit}."
        ) from None
    if not data.endswith(b"\n"):
        hits.log.warnings["The last line has no line end, so its last number may be cut short."] += 0
    hits.attrs["format"] = f"petsys-{found}"
    return hits


def read_petsys(path: Path, options: Options, lazy: bool) -> HitFile:
    """The hits of a binary or text file, of the kind that `format` names or else that the records show."""
    kind = (options.format or "").removeprefix("petsys").lstrip("-") or None
    with reading(path, "PETsys data"):
        head = np.fromfile(path, np.uint8, _HEAD_BYTES)
        if not head.all():  # a channel id's top byte is always 0
            return _open_binary(path, kind, head)
    return HitFile(path, [partial(_read_text, path.absolute(), kind)])
