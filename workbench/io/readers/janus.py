"""CAEN Janus list files of DT5202 boards in the spectroscopy modes: binary, text and CSV.

The layouts are those of Janus's `outputfiles.c` and its `BinToCsv` macro, for file formats 3.0 to 3.4.
"""

import re
import struct
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.io.names import plain
from workbench.io.options import Options
from workbench.io.readers.text import read_ragged, read_text, text_bytes
from workbench.io.runs import HitFile, Hits, whole_numbers
from workbench.io.stored import reading

_BOARD, _CHANNELS = 5202, 64
_SPECTROSCOPY, _WITH_TIMING, _SECOND_STAMP = 1, 3, 0x80
_WIDE_IDS = ((4, 2, 2), (4, 2, 3))  # releases that wrote a hit's channel in four bytes
_SAME_TRIGGER = 1.0  # µs within which synchronised boards stamp one trigger
_HIT_COLUMNS = ("brd", "ch", "lg", "hg", "toa", "tot", "toalsb", "totlsb")
_NO_AMPLITUDES = (
    "was taken in a timing or counting mode, which has no amplitudes. Acquire in a spectroscopy mode."
)


@dataclass
class _Records:
    """One record for each board and trigger, and the hits of all records in order."""

    board: np.ndarray
    time: np.ndarray  # µs
    trigger: np.ndarray
    counts: np.ndarray
    channel: np.ndarray
    gains: np.ndarray  # (low and high, hit); -1 where a gain was not recorded
    bins: int


def is_janus(head: bytes) -> bool:
    """Whether a file starts with a Janus header, in text or binary."""
    if head.lstrip(b"\xef\xbb\xbf").startswith(b"//"):
        return b"Janus" in head
    if len(head) < 14 or head[0] != 3:
        return False
    return (
        head[5:7] == struct.pack("<H", _BOARD)
        if head[1] >= 2
        else head[2] in (2, 3) and 1 <= head[5] & 0x0F <= 4
    )


def _binary(path: Path) -> _Records:
    from workbench.io.kernels import walk_janus

    with reading(path, "a Janus list file"):
        data = np.fromfile(path, np.uint8)
        if not is_janus(data[:32].tobytes()):
            raise WorkbenchError(
                f"{path} does not start with the header of a Janus DT5202 list file, format 3.x."
            )
        minor, release = int(data[1]), tuple(data[2:5].tolist())
        layout = struct.Struct("<" + ("9x" if minor >= 2 else "5x") + ("BHB4x8x" if minor >= 1 else "B8x"))
        mode, bins, in_ns = (*layout.unpack_from(data.data), 0, 0)[:3]
    if mode & 0x0F not in (_SPECTROSCOPY, _WITH_TIMING):
        raise WorkbenchError(f"{path} {_NO_AMPLITUDES}")
    stamps = 1 + bool(mode & _SECOND_STAMP) + (minor >= 4 and mode & 0x0F == _WITH_TIMING)
    header = 3 + 8 * stamps + 16 + (2 if minor >= 4 else 0)
    starts, counts = np.empty((2, len(data) // header + 1), np.int64)
    channel, gains = np.empty(len(data) // 2, np.uint8), np.empty((2, len(data) // 2), np.int32)
    for id_bytes in (4, 1) if release in _WIDE_IDS else (1,):
        records, hits, used = walk_janus(
            data, layout.size, header, id_bytes, 4 if in_ns else 2, starts, counts, channel, gains
        )
        if records:
            break
    if used < len(data):
        cut = len(data) - used < max(header, int.from_bytes(data[used : used + 2].tobytes(), "little"))
        cause = "is cut in mid-record" if cut else f"is damaged, or not of Janus format 3.{minor}"
        raise WorkbenchError(
            f"{path} {cause}: {len(data) - used:,} bytes follow its {records:,} whole records. "
            f"Copy it again, or keep a copy of its first {used:,} bytes."
        )
    starts = starts[:records]

    def field(offset: int, dtype: str) -> np.ndarray:
        return np.ndarray(len(data) - 7, dtype, data.data, strides=(1,))[starts + offset]

    trigger = field(3 + 8 * stamps, "<i8")
    return _Records(
        data[starts + 2], field(3, "<f8"), trigger, counts[:records], channel[:hits], gains[:, :hits], bins
    )


def _csv(path: Path, bins: int) -> _Records:
    columns = {plain(name): array for name, array in read_text(path).arrays.items()}
    if not {"tstamp", "trgid", "boardid", "chid", "phalg", "phahg"} <= columns.keys():
        raise WorkbenchError(f"{path} {_NO_AMPLITUDES}")
    trigger, board, channel, low, high = (
        whole_numbers(path, name, columns[name].read())
        for name in ("trgid", "boardid", "chid", "phalg", "phahg")
    )
    time = columns["tstamp"].read()
    opens = np.flatnonzero(
        np.append(True, (np.diff(trigger) != 0) | (np.diff(board) != 0) | (np.diff(time) != 0))
    )
    counts = np.diff(opens, append=len(time))
    return _Records(board[opens], time[opens], trigger[opens], counts, channel, np.array([low, high]), bins)


def _text(path: Path) -> _Records:
    data = text_bytes(path)
    stated = re.search(rb"Energy.Histo\w*.(?:Channels|NBins): *(\d+)", data[:4096])
    bins = int(stated[1]) if stated else 0
    heading = re.search(rb"(?m)^(?!//)[ \t]*\S.*\n?", data)
    if heading and b"," in heading[0]:
        return _csv(path, bins)
    names = [plain(name) for name in heading[0].decode().split()] if heading else []
    if not heading or not {"brd", "ch"} <= set(names):
        raise WorkbenchError(f"{path} is not a Janus list file: it has no header line with Brd and Ch.")
    if not {"lg", "hg", "tstamp", "trgid"} <= set(names):
        raise WorkbenchError(f"{path} {_NO_AMPLITUDES}")
    values, counts = read_ragged(path, data[heading.end() :], "a Janus list file")
    if not len(counts):
        raise WorkbenchError(f"{path} has a Janus header but no events.")
    # Stamps stand on a record's first line only: before the hit up to format 3.2, then after it.
    stamps = [name for name in names if name not in _HIT_COLUMNS]
    width = len(names) - len(stamps)
    if any(name.startswith("toa") for name in names) and counts[0] > len(names):
        width += 1  # Janus prints a dash for ToT even when it leaves out the heading
    opening = counts == counts[0]
    wrong = ~opening & (counts != width)
    if wrong.any() or counts[0] < width + 2:
        row = int(np.argmax(wrong))
        raise WorkbenchError(
            f"{path}: data line {row + 1:,} has {counts[row]} fields, not {width} or {width + len(stamps)}. "
            "The file is cut in mid-record or damaged."
        )
    line = np.cumsum(counts) - counts
    opens = np.flatnonzero(opening)
    leading = names[0] in stamps
    hit = line + opening * (counts[0] - width) if leading else line
    stamp = line[opens] + (0 if leading else width)
    moved = np.isnan(values[hit])  # without the low gain, Janus 4 prints its dash before the board
    board, channel = (
        whole_numbers(path, name, values[hit + moved + k]) for k, name in enumerate(("Brd", "Ch"))
    )
    gains = np.nan_to_num([np.where(moved, -1, values[hit + 2]), values[hit + 3]], nan=-1).astype(np.int32)
    hits = np.diff(opens, append=len(counts))
    counted = next(
        (k for k, name in enumerate(stamps[: counts[0] - width]) if name in ("nhits", "nchs")), None
    )
    if counted is not None and hits[-1] < values[stamp[-1] + counted]:
        raise WorkbenchError(
            f"{path} is cut in mid-record: its last event states {values[stamp[-1] + counted]:g} hits "
            f"and has {hits[-1]}. Copy it again, or remove that event from a copy."
        )
    trigger = whole_numbers(path, "TrgID", values[stamp + stamps.index("trgid")])
    return _Records(board[opens], values[stamp + stamps.index("tstamp")], trigger, hits, channel, gains, bins)


def _join_boards(records: _Records) -> tuple[np.ndarray, np.ndarray]:
    """Each record's event, and each event's first record: boards join where trigger id and time agree."""
    index = np.arange(len(records.board))
    if not len(index) or (records.board == records.board[0]).all():
        return index, index
    order = np.lexsort((records.time, records.trigger))
    opens = np.append(
        True, (np.diff(records.trigger[order]) != 0) | (np.diff(records.time[order]) > _SAME_TRIGGER)
    )
    first = np.minimum.reduceat(order, np.flatnonzero(opens))
    event = np.empty_like(index)
    event[order] = np.argsort(np.argsort(first))[np.cumsum(opens) - 1]
    return event, np.sort(first)


def _hits(path: Path, options: Options) -> Hits:
    with reading(path, "a Janus list file"), path.open("rb") as file:
        binary = b"\0" in file.read(256)
    records = _binary(path) if binary else _text(path)
    recorded = [name for name, values in zip(("LG", "HG"), records.gains, strict=True) if (values >= 0).any()]
    gain = str(options.columns.get("value", [*recorded, "LG"][0])).upper()
    if recorded and gain not in recorded:
        raise WorkbenchError(f"{path} has no {gain} values; it has {' and '.join(recorded)}.")
    event, first = _join_boards(records)
    channel = np.repeat(records.board.astype(np.int64) * _CHANNELS, records.counts) + records.channel
    hits = Hits(path, channel, records.gains[int(gain == "HG")], np.repeat(event, records.counts))
    hits.per_event = {"time": records.time[first] * 1e-6, "event_id": records.trigger[first]}
    if (absent := hits.value < 0).any():
        hits.log.warnings[f"# hits have no {gain} value and were left out."] += int(absent.sum())
        hits = hits.only(~absent)
    if hits.value.max(initial=0) < records.bins:
        hits.saturation = records.bins - 1.0
    hits.log.notes[f"The signal is the {gain} value, with its pedestal."] += 0
    if (boards := len(np.unique(records.board))) > 1:
        joined = f"# records of {boards} boards were read, and joined where trigger id and time agree."
        hits.log.notes[joined] += len(records.board)
    return hits


def read_janus(path: Path, options: Options, lazy: bool) -> HitFile:
    """The low gain, or the one that `columns` names as the value. A channel's id is 64 * board + channel."""
    return HitFile(path, [partial(_hits, path.absolute(), options)])
