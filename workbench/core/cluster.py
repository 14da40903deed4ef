"""Where work runs: on this machine's threads or, while a `dask.distributed` client is active, on its cluster."""

import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from itertools import islice
from typing import Any, TypeVar

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import progress_to, serial_blas, thread_count, threads

Key = TypeVar("Key")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_QUEUED = 2  # tasks for each thread: one running, and one ready to follow it
_POLL_SECONDS = 1.0  # between looks at a cluster, which may have grown or gone
_KILLED = "The same task killed several workers in turn, probably for lack of memory. Give each worker more."

_task = threading.local()


def active_client() -> Any:
    """The default `dask.distributed` client; None if there is none, and inside a task."""
    distributed = sys.modules.get("distributed")
    if distributed is None or getattr(_task, "running", False):
        return None
    try:
        return distributed.default_client()
    except ValueError:
        return None


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """Run the ``with`` block on the cluster whose scheduler is at `address`, or without one on threads."""
    if address is None:
        yield
        return
    from distributed import Client

    try:
        client = Client(address or "?://", timeout=_CONNECT_SECONDS)
    except (OSError, ValueError) as error:
        raise WorkbenchError(
            f"No Dask scheduler answers at {address!r}. Give the address that `dask scheduler` prints, "
            "such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        yield


def slots() -> int:
    """How many tasks can run at once."""
    client = active_client()
    return max(sum(client.nthreads().values()), 1) if client else thread_count()


class _SerialDask:
    """Makes Dask read a task's lazy arrays on the task's own thread, not on more threads or other workers.

    Dask's setting is process-wide, so the last task to leave restores it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._setting = ExitStack()

    def __enter__(self) -> None:
        import dask

        with self._lock:
            if not self._users:
                self._setting.enter_context(dask.config.set(scheduler="synchronous"))
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._setting.close()


_serial_dask = _SerialDask()


def alone(work: Callable[[], Result], cores: int = 1) -> Result:
    """Do `work` silently on `cores` threads and no more, so that tasks never oversubscribe a machine."""
    outer, _task.running = getattr(_task, "running", False), True
    try:
        with threads(cores), progress_to(None), serial_blas, _serial_dask:
            return work()
    finally:
        _task.running = outer


@contextmanager
def cluster_errors() -> Iterator[None]:
    """Turn the loss of the cluster into a message."""
    client = active_client()
    try:
        yield
    except WorkbenchError:
        raise
    except Exception as error:
        if client is None:
            raise
        if isinstance(error, sys.modules["distributed"].KilledWorker):
            raise WorkbenchError(_KILLED) from error
        if client.status == "running" and not isinstance(error, CancelledError | OSError):
            raise
        raise WorkbenchError(
            "The connection to the Dask cluster was lost. Start it and run again."
        ) from error


def run_tasks(
    tasks: Mapping[Key, Callable[[], Result]], most: int = sys.maxsize
) -> Generator[tuple[Key, Result | WorkbenchError]]:
    """Each task's key and result as it finishes. One that keeps killing its worker gives an error in its place.

    Only a few tasks are handed out ahead, so results never pile up. On threads, at most `most` run at once
    and share the cores. Closing the iterator cancels the rest.
    """
    client, cores = active_client(), 1
    executor: Executor
    if client:
        executor = client.get_executor(pure=False)
    else:
        at_once = max(min(thread_count(), len(tasks), most), 1)
        executor, cores = ThreadPoolExecutor(at_once), thread_count() // at_once
    waiting = iter(tasks.items())
    running: dict[Future[Result], Key] = {}
    with ExitStack() as stack, cluster_errors():
        # Threads are waited for; a cluster's tasks are dropped.
        stack.callback(lambda: executor.shutdown(wait=not client) if _open(client) else None)
        stack.callback(lambda: [future.cancel() for future in running if not client])
        while True:
            for key, task in islice(waiting, max(_QUEUED * slots() - len(running), 0)):
                running[executor.submit(alone, task, cores)] = key
            if not running:
                return
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                key = running.pop(future)
                if client and isinstance(future.exception(), sys.modules["distributed"].KilledWorker):
                    yield key, WorkbenchError(_KILLED)
                else:
                    yield key, future.result()


def _open(client: Any) -> bool:
    return client is None or client.status == "running"
