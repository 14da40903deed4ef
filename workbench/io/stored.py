"""Arrays that stay in their files until a slice of them is asked for.

Readers describe what a file holds as `Stored` arrays. The same description is then read whole, or handed to
Dask. No file stays open or mapped between slices, so memory stays flat and the arrays can be pickled.
"""

import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import slices

#: Events above this many bytes are read lazily unless the caller says otherwise.
LAZY_ABOVE = 2**30
#: A lazy chunk: large enough to hide the cost of opening the file, small enough for one on every core.
CHUNK_BYTES = 2**25
#: Below this, an array is cheaper to read while its file is open than to come back for.
SMALL_BYTES = 2**24
WHOLE, IN_MEMORY = -1, 0
FAULT = "fault"  #: the attribute of a column that cannot be read as numbers
_STACK_ROWS = 2000  # rows interleaved at a time: they stay in the cache, and a power of two would alias in it


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into a message that names the file."""
    try:
        yield
    except WorkbenchError:
        raise
    except (PermissionError, FileNotFoundError, IsADirectoryError) as error:
        raise WorkbenchError(f"Cannot read {path}: {error.strerror or error}.") from error
    except Exception as error:  # each parser has its own, undocumented, set of exceptions
        cause = " ".join(str(error).split())[:200] or type(error).__name__
        raise WorkbenchError(
            f"{path} cannot be read as {what}: it is cut short, damaged or of another format ({cause})."
        ) from error


def listing(names: Sequence[Any] | np.ndarray, most: int = 12) -> str:
    """The first few of `names`, for a message."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(str(name) for name in names[:most]) + more


@dataclass(frozen=True, eq=False)
class Stored:
    """An array's shape and type, and a way to fetch a range along any one axis."""

    shape: tuple[int, ...]
    dtype: np.dtype
    fetch: Callable[[int, int, int], np.ndarray]  #: (axis, start, stop)
    dims: tuple[str, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    #: Rows that are decoded together, which a lazy chunk should not split; or `WHOLE`, or `IN_MEMORY`.
    grain: int = 1
    #: For a table's column: its name, and what fetches (names, start, stop) of the table in one pass.
    column: tuple[str, Callable[[Sequence[str], int, int], list[np.ndarray]]] | None = None

    @classmethod
    def of(cls, array: Any, **labels: Any) -> "Stored":
        """An array that is already in memory."""
        array = np.asarray(array)
        return cls(array.shape, array.dtype, partial(_cut, array), grain=IN_MEMORY, **labels)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def in_memory(self) -> bool:
        return self.grain == IN_MEMORY

    def read(self) -> np.ndarray:
        """The whole array."""
        return self.fetch(0, 0, self.shape[0] if self.shape else 1)

    def settled(self, lazy: bool) -> "Stored":
        """In memory, if it is small and wanted there anyway."""
        if lazy or self.in_memory or self.nbytes > SMALL_BYTES:
            return self
        return Stored.of(self.read(), dims=self.dims, attrs=self.attrs)

    def transposed(self) -> "Stored":
        """With its axes reversed, as column-major files need."""
        return Stored(self.shape[::-1], self.dtype, partial(_reversed, self), grain=min(self.grain, 1))

    def rows(self, axis: int, flat: bool = False) -> "Stored":
        """With `axis` first and the others joined into one, or into none if `flat`."""
        others = math.prod(size for index, size in enumerate(self.shape) if index != axis)
        shape = (self.shape[axis],) if flat else (self.shape[axis], others)
        grain = self.grain if axis == 0 else min(self.grain, 1)
        return Stored(shape, self.dtype, partial(_rows, self, axis, shape[1:]), attrs=self.attrs, grain=grain)

    def mapped(self, function: Callable[[np.ndarray], np.ndarray]) -> "Stored":
        """With a picklable `function` applied to each range of rows."""
        sample = function(np.zeros((0, *self.shape[1:]), self.dtype))
        shape = (self.shape[0], *sample.shape[1:])
        return replace(
            self, shape=shape, dtype=sample.dtype, fetch=partial(_mapped, self, function), column=None
        )

    def __getitem__(self, key: Any) -> np.ndarray:
        """What Dask asks for. Only the span of rows that the index touches is fetched."""
        first, *rest = (key if isinstance(key, tuple) else (key,)) or (slice(None),)
        if isinstance(first, slice):
            span = range(self.shape[0])[first]
            low, high = (min(span[0], span[-1]), max(span[0], span[-1]) + 1) if span else (0, 0)
            first = slice(None, None, span.step)
        elif first is None:
            low, high = 0, self.shape[0]
        else:
            rows = np.asarray(first, int) % self.shape[0]
            low, high = (int(rows.min()), int(rows.max()) + 1) if rows.size else (0, 0)
            first = rows - low
        return native(self.fetch(0, low, high))[(first, *rest)]

    def chunk_rows(self, wanted: int) -> int:
        """The number of rows nearest to `wanted` that can be read without decoding others."""
        grain = self.shape[0] if self.grain == WHOLE else max(self.grain, 1)
        return max(wanted // grain, 1) * grain

    def lazy(self, rows: int, recent: "RecentChunks") -> Any:
        """A Dask array in chunks of `rows` rows."""
        import dask.array

        chunks = (rows, *self.shape[1:])
        if self.in_memory:
            return dask.array.from_array(native(self.read()), chunks, name=False)
        meta = np.empty((0,) * self.ndim, self.dtype.newbyteorder("="))
        source = self if self.grain == 1 else replace(self, fetch=partial(recent.fetch, self, rows))
        return dask.array.from_array(source, chunks, name=False, meta=meta, inline_array=True)


class RecentChunks:
    """The last chunks of arrays that can only be decoded a chunk at a time.

    Callers walk through events in steps of their own; without this, each step would decode its chunk again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # Two, for the threads on either side of a chunk's end.
        self._chunk = lru_cache(maxsize=2)(lambda stored, start, stop: stored.fetch(0, start, stop))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecentChunks, ()

    def fetch(self, stored: Stored, rows: int, _: int, start: int, stop: int) -> np.ndarray:
        first = start // rows * rows
        last = min(first + rows, stored.shape[0])
        if stop > last or stop - start in (0, last - first):
            return stored.fetch(0, start, stop)
        with self._lock:
            return self._chunk(stored, first, last)[start - first : stop - first].copy()


def native(array: np.ndarray) -> np.ndarray:
    """Row-major, writable and in this machine's byte order, as kernels need it."""
    return np.require(array, array.dtype.newbyteorder("="), ["C", "W", "A", "E"])


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    """The index of a range along one axis."""
    return (*[slice(None)] * axis, slice(start, stop))


def _cut(array: np.ndarray, axis: int, start: int, stop: int) -> np.ndarray:
    return array[along(axis, start, stop)] if array.ndim else array


def _reversed(stored: Stored, axis: int, start: int, stop: int) -> np.ndarray:
    return stored.fetch(max(stored.ndim - 1 - axis, 0), start, stop).T


def _rows(stored: Stored, axis: int, row: tuple[int, ...], _: int, start: int, stop: int) -> np.ndarray:
    part = stored.fetch(axis, start, stop)
    return (np.moveaxis(part, axis, 0) if axis else part).reshape(stop - start, *row)


def _mapped(
    stored: Stored, function: Callable[..., np.ndarray], axis: int, start: int, stop: int
) -> np.ndarray:
    if axis:
        return function(stored.read())[along(axis, start, stop)]
    return function(stored.fetch(0, start, stop))


def _stacked(columns: Sequence[Stored], dtype: np.dtype, _: int, start: int, stop: int) -> np.ndarray:
    table = [column.column for column in columns if column.column]
    if len(table) == len(columns) and all(gather is table[0][1] for _, gather in table):
        parts = table[0][1]([name for name, _ in table], start, stop)
    else:
        parts = [column.fetch(0, start, stop) for column in columns]
    matrix = np.empty((stop - start, len(parts)), dtype)
    for rows in slices(stop - start, _STACK_ROWS):
        matrix[rows] = np.array([part[rows] for part in parts], dtype).T
    return matrix


def stacked(columns: Sequence[Stored]) -> Stored:
    """Columns of one length, side by side."""
    dtype = np.result_type(*{column.dtype for column in columns})
    shape = (columns[0].shape[0], len(columns))
    return Stored(shape, dtype, partial(_stacked, columns, dtype), grain=columns[0].grain)


def _spanning(
    parts: Sequence[Stored], edges: np.ndarray, dtype: np.dtype, _: int, start: int, stop: int
) -> Any:
    rows = np.empty((stop - start, *parts[0].shape[1:]), dtype)
    for part, first in zip(parts, edges.tolist(), strict=False):
        if (low := max(start, first)) < (high := min(stop, first + part.shape[0])):
            rows[low - start : high - start] = part.fetch(0, low - first, high - first)
    return rows


def concatenated(parts: Sequence[Stored]) -> Stored:
    """Arrays with rows of one shape, end to end."""
    if len(parts) == 1:
        return parts[0]
    edges = np.cumsum([0, *(part.shape[0] for part in parts)])
    dtype = np.result_type(*{part.dtype for part in parts})
    grain = 1 if all(part.grain in (1, IN_MEMORY) for part in parts) else WHOLE
    shape = (int(edges[-1]), *parts[0].shape[1:])
    return Stored(shape, dtype, partial(_spanning, parts, edges, dtype), grain=grain)


def _one_column(gather: Callable[..., list[np.ndarray]], name: str, axis: int, start: int, stop: int) -> Any:
    return gather([name], start, stop)[0]


def table_columns(
    types: Mapping[str, np.dtype], length: int, gather: Callable[..., list[np.ndarray]], grain: int = 1
) -> dict[str, Stored]:
    """The columns of a table that `gather` reads. A type with a shape is a fixed-length array in each row."""
    return {
        name: Stored(
            (length, *dtype.shape),
            dtype.base,
            partial(_one_column, gather, name),
            ("event", "detector") if dtype.shape else (),
            grain=grain,
            column=(name, gather),
        )
        for name, dtype in types.items()
    }


def _refuse(message: str, *_: int) -> np.ndarray:
    raise WorkbenchError(message)


def faulty(length: int, message: str) -> Stored:
    """A column that is not numbers, which matters only if it is used."""
    return Stored((length,), np.dtype(float), partial(_refuse, message), attrs={FAULT: message})


@dataclass
class Contents:
    """What a container holds, before anything is taken to be a signal."""

    path: Path
    arrays: dict[str, Stored]
    attrs: dict[str, Any] = field(default_factory=dict)
    words: dict[str, list[str]] = field(default_factory=dict)  #: a text table's columns of text
    table: bool = False  #: columns of a table, of which only those with a known meaning are kept
    notes: list[str] = field(default_factory=list)
