"""Walks through records of varying length, which array operations cannot express."""

import numpy as np

from workbench.core.jit import kernel


@kernel
def walk_compact(data: np.ndarray, sides: int, hits: np.ndarray, counts: np.ndarray) -> tuple[int, int]:
    """Copy the hits of compact PETsys events, of `sides` counts and then 16-byte hits, next to each other.

    Returns the number of events and the offset of the first byte that is not part of one.
    """
    at = events = filled = 0
    while at + sides <= len(data):
        size = 16 * data[at] + (16 * data[at + 1] if sides == 2 else 0)
        if data[at] == 0 or data[at + sides - 1] == 0 or at + sides + size > len(data):
            break
        source, target = data[at + sides : at + sides + size], hits[filled : filled + size]
        for index in range(size):
            target[index] = source[index]
        counts[events] = size // 16
        at += sides + size
        filled += size
        events += 1
    return events, at


@kernel
def walk_janus(
    data: np.ndarray,
    at: int,
    header: int,
    id_bytes: int,
    tot_bytes: int,
    starts: np.ndarray,
    counts: np.ndarray,
    channel: np.ndarray,
    gains: np.ndarray,
) -> tuple[int, int, int]:
    """Fill each Janus record's offset and hit count, and each hit's channel and (low, high) gain values.

    Returns the numbers of records and hits, and the offset of the first byte that is not part of a record.
    """
    records = hits = 0
    while at + header <= len(data):
        end = at + data[at] + 256 * data[at + 1]
        if end > len(data) or end < at + header:
            break
        cursor, hit, last = at + header, hits, -1
        while cursor + id_bytes < end:
            number, flags = 0 + data[cursor], data[cursor + id_bytes]
            cursor += id_bytes + 1
            after = (
                cursor
                + 2 * (flags & 1)
                + (flags & 2)
                + (flags & 0x10) // 4
                + (flags & 0x20) // 32 * tot_bytes
            )
            if flags & 0xCC or not last < number < 64 or after > end:
                cursor = -1
                break
            channel[hit] = last = number
            for gain in range(2):
                gains[gain, hit] = -1
                if flags & (gain + 1):
                    gains[gain, hit] = data[cursor] + 256 * data[cursor + 1]
                    cursor += 2
            cursor = after
            hit += 1
        if cursor != end:
            break
        starts[records], counts[records] = at, hit - hits
        at, hits = end, hit
        records += 1
    return records, hits, at


@kernel
def add_hits(
    signals: np.ndarray, seen: np.ndarray, event: np.ndarray, column: np.ndarray, value: np.ndarray
) -> int:
    """Sum hits into (event, detector); returns how many cells got one."""
    cells = 0
    for hit in range(len(value)):
        row, col = event[hit], column[hit]
        signals[row, col] += value[hit]
        cells += 1 - seen[row, col]
        seen[row, col] = 1
    return cells
