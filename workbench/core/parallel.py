"""Threads, progress and cancellation.

Kernels are serial and release the GIL; `map_threads` spreads them over the cores. numba's own
``parallel=True`` is avoided: it aborts on concurrent calls with one layer and breaks forks with another.
"""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from workbench.core.errors import require_positive

Item = TypeVar("Item")
Result = TypeVar("Result")

#: Called with (stage, steps done, steps in all). It may raise, which cancels the work.
Listener = Callable[[str, int, int], None]

_threads: ContextVar[int | None] = ContextVar("threads", default=None)
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def thread_count() -> int:
    """Threads to use here: as set by `threads`, else one for each core that this process may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _threads.get() or cores or 1


@contextmanager
def _setting(setting: ContextVar[Any], value: Any) -> Iterator[None]:
    token = setting.set(value)
    try:
        yield
    finally:
        setting.reset(token)


@contextmanager
def threads(count: int) -> Iterator[None]:
    """Use at most `count` threads inside the ``with`` block."""
    with _setting(_threads, max(1, int(require_positive("The thread count", count)))):
        yield


@contextmanager
def progress_to(listener: Listener | None) -> Iterator[None]:
    """Send the progress of the work inside the ``with`` block to `listener`."""
    with _setting(_listener, listener):
        yield


def report_progress(stage: str, done: int, total: int) -> None:
    """Tell the listener, if there is one, how far a stage has come."""
    if listener := _listener.get():
        listener(stage, done, total)


@cache
def _blas() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, which the controller must see

    return ThreadpoolController().select(user_api="blas")


class ProcessWide:
    """A setting of the whole process that threads share: the first to enter makes it, the last undoes it."""

    def __init__(self, setting: Callable[[], AbstractContextManager[Any]]) -> None:
        self._setting = setting
        self._lock = threading.Lock()
        self._users = 0
        self._undo = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._undo.enter_context(self._setting())
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()


#: Holds BLAS to one thread.
serial_blas = ProcessWide(lambda: _blas().limit(limits=1))


def map_threads(work: Callable[[Item], Result], items: Sequence[Item], stage: str = "") -> list[Result]:
    """`work` on each item, in order, on the thread pool. A named `stage` reports its progress.

    Calls nested inside `work` run serially and silently, so the cores are never oversubscribed.
    """

    def alone(item: Item) -> Result:
        with threads(1), progress_to(None):
            return work(item)

    if len(items) == 1 and not stage:
        return [work(items[0])]
    results: list[Result] = []
    with ExitStack() as stack:
        stack.enter_context(serial_blas)
        outcomes: Iterator[Result] = map(alone, items)
        if (count := min(thread_count(), len(items))) > 1:
            pool = ThreadPoolExecutor(count)
            stack.callback(pool.shutdown, cancel_futures=True)
            outcomes = pool.map(alone, items)
        for outcome in outcomes:
            results.append(outcome)
            if stage:
                report_progress(stage, len(results), len(items))
    return results


def slices(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `length` items."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]
