"""Where work runs: on this machine's threads, or on the cluster of an active `dask.distributed` client."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from functools import partial, reduce
from itertools import islice
from typing import Any, TypeVar
from uuid import uuid4

import numpy as np
import xarray as xr

from workbench.core.errors import WorkbenchError
from workbench.core.parallel import (
    ProcessWide,
    map_threads,
    progress_to,
    report_progress,
    serial_blas,
    slices,
    thread_count,
    threads,
)

Key = TypeVar("Key")
Result = TypeVar("Result")

_CONNECT_SECONDS = 10
_QUEUED = 2  # tasks for each thread: one running, and one ready to follow it
_CHUNKS_A_TASK = 8  # when summing, to outweigh the cost of sending a task and its histogram
_POLL_SECONDS = 1.0  # between looks at a cluster, which may have grown
#: A batch of chunks is large enough to hide the cost of scheduling it, and bounded on any cluster.
_BATCH_BYTES, _MOST_BATCH_BYTES = 2**24, 2**28
_SHARED = "workbench-shared-"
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
    import dask
    from distributed import Client

    advice = "Give the address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
    if not address.strip():  # as from a shell variable that is not set
        raise WorkbenchError(f"The scheduler's address is empty. {advice}")
    with ExitStack() as stack:
        # A client makes itself Dask's scheduler, and stays so if it fails to connect.
        stack.enter_context(dask.config.set(scheduler=None))
        try:
            client = stack.enter_context(Client(address, timeout=_CONNECT_SECONDS))
        except (OSError, TypeError, ValueError) as error:
            raise WorkbenchError(f"No Dask scheduler answers at {address}. {advice}") from error
        if not client.nthreads():
            print(f"Waiting for the first worker to join {address}.", file=sys.stderr)
        yield


def _slots(client: Any) -> int:
    """How many tasks can run at once."""
    return max(sum(client.nthreads().values()), 1) if client else thread_count()


@ProcessWide
def _serial_dask() -> Any:
    """Makes Dask read a task's lazy arrays on the task's own thread, not on more threads or other workers."""
    import dask

    return dask.config.set(scheduler="synchronous")


def alone(work: Callable[[], Result], cores: int = 1) -> Result:
    """Do `work` silently on `cores` threads and no more, so that tasks never oversubscribe a machine."""
    outer, _task.running = getattr(_task, "running", False), True
    try:
        with threads(cores), progress_to(None), serial_blas, _serial_dask:
            return work()
    finally:
        _task.running = outer


@contextmanager
def _using(client: Any) -> Iterator[None]:
    """Turn the loss of a cluster into a message."""
    if client is None:
        yield
        return
    import dask
    from distributed import KilledWorker

    try:
        # A calibration of some 10 MB travels with the work, and that is meant.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1GB"}):
            yield
    except KilledWorker as error:
        raise WorkbenchError(_KILLED) from error
    except Exception as error:
        if client.status == "running" and not isinstance(error, CancelledError):
            raise
        raise WorkbenchError("The Dask cluster was lost. Start it again and repeat the run.") from error


def run_tasks(
    tasks: Mapping[Key, Callable[[], Result]], most: int = sys.maxsize
) -> Generator[tuple[Key, Result | WorkbenchError]]:
    """Each task's key and result as it finishes. One that keeps killing its worker gives an error instead.

    Only a few tasks are handed out ahead, so results never pile up. On threads, at most `most` run at once
    and share the cores. Closing the iterator cancels the rest.
    """
    client, cores = active_client(), 1
    waiting = iter(tasks.items())
    running: dict[Future[Result], Key] = {}
    suspects: list[Key] = []
    executor: Executor
    with _using(client), ExitStack() as stack:
        if client:
            executor = client.get_executor(pure=False)
            stack.callback(lambda: executor.shutdown(wait=False) if client.status == "running" else None)
        else:
            at_once = max(min(thread_count(), len(tasks), most), 1)
            executor, cores = ThreadPoolExecutor(at_once), thread_count() // at_once
            stack.callback(executor.shutdown, cancel_futures=True)
        while True:
            for key, task in islice(waiting, max(_QUEUED * _slots(client) - len(running), 0)):
                running[executor.submit(alone, task, cores)] = key
            if not running:
                break
            for future in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                key = running.pop(future)
                if not client or not isinstance(future.exception(), sys.modules["distributed"].KilledWorker):
                    yield key, future.result()
                elif len(tasks) == 1:
                    yield key, WorkbenchError(_KILLED)
                else:
                    suspects.append(key)
    # Dask blames every task that a dying worker held, so each of those gets a trial by itself.
    for key in suspects:
        yield from run_tasks({key: tasks[key]})


def sum_chunks(
    count: Callable[[xr.Dataset], np.ndarray], events: xr.Dataset, chunks: Sequence[slice], stage: str
) -> np.ndarray:
    """The sum, as int64, of `count` over each chunk of events, which it is given in memory.

    Lazy events are counted where they are read, so on a cluster only the sums travel.
    """

    def add(group: Sequence[slice]) -> np.ndarray:
        total = count(events.isel(event=group[0]).compute()).astype(np.int64)
        for chunk in group[1:]:
            total += count(events.isel(event=chunk).compute())
        return total

    if not any(array.chunks for array in events.variables.values()):
        groups = [chunks[part] for part in slices(len(chunks), -(-len(chunks) // thread_count()))]
        return reduce(np.add, map_threads(add, groups, stage))
    size = int(np.clip(len(chunks) // (_QUEUED * _slots(active_client())), 1, _CHUNKS_A_TASK))
    tasks = {part.start: partial(add, chunks[part]) for part in slices(len(chunks), size)}
    total = np.zeros((), np.int64)
    with closing(run_tasks(tasks)) as results:
        for done, (_, part) in enumerate(results, 1):
            if isinstance(part, WorkbenchError):
                raise part
            total = total + part
            report_progress(stage, done, len(tasks))
    return total


def shared(value: Any) -> Any:
    """A `dask.delayed` for a large value that every chunk needs; `computed_chunks` sends it only once."""
    import dask

    return dask.delayed(value, name=f"{_SHARED}{uuid4().hex}", traverse=False)


def _with_shared_sent(graph: Any, client: Any) -> Any:
    """A graph that refers to the cluster's own copy of each `shared` value, which outlives a lost worker."""
    from dask.delayed import Delayed

    sent = {
        name: dict(client.persist(Delayed(name, dict(layer))).dask)
        for name, layer in graph.layers.items()
        if name.startswith(_SHARED)
    }
    return type(graph)({**graph.layers, **sent}, graph.dependencies)


def _batches(sizes: np.ndarray, client: Any) -> Iterator[range]:
    """Runs of chunks of these sizes in bytes, in whole rounds of the threads so that none idles."""
    ends, first = np.cumsum(sizes), 0
    while first < len(ends):
        start, count = ends[first] - sizes[first], _slots(client)
        least, most = np.searchsorted(ends, start + np.array([_BATCH_BYTES, _MOST_BATCH_BYTES])).tolist()
        rounds = -(-(least + 1 - first) // count)
        batch = range(first, min(first + rounds * count, max(most, first + 1), len(ends)))
        yield batch
        first = batch.stop


def computed_chunks(arrays: Mapping[Any, xr.Variable], dim: Any) -> Generator[tuple[slice, dict[Any, Any]]]:
    """Lazy arrays chunk by chunk in order along `dim`, as (span, {name: values}).

    Work that the arrays share is done once. Only two batches of chunks are under way at a time, so memory
    stays flat however slowly the caller takes them.
    """
    import dask.threaded
    from dask.core import flatten
    from dask.highlevelgraph import HighLevelGraph

    client = active_client()
    rows = max(arrays.values(), key=lambda array: array.nbytes).chunksizes[dim]
    edges = np.cumsum([0, *rows]).tolist()
    row_bytes = sum(array.nbytes for array in arrays.values()) / edges[-1]
    lazy = [a.data.rechunk([rows if each == dim else -1 for each in a.dims]) for a in arrays.values()]
    keys = [list(own) for own in zip(*(flatten(array.__dask_keys__()) for array in lazy), strict=True)]
    graph = HighLevelGraph.merge(*(array.dask for array in lazy))
    with _using(client), ExitStack() as stack:
        graph = _with_shared_sent(graph, client) if client else graph
        workers, senders = ThreadPoolExecutor(thread_count()), ThreadPoolExecutor(_QUEUED)
        stack.callback(workers.shutdown)
        stack.callback(senders.shutdown, wait=not client, cancel_futures=True)
        get = client.get if client else partial(dask.threaded.get, pool=workers)

        def compute(batch: range) -> list[tuple[slice, dict[Any, Any]]]:
            wanted: Any = [keys[n] for n in batch]
            found = get(graph.cull(set(flatten(wanted))), wanted)
            spans = [slice(edges[n], edges[n + 1]) for n in batch]
            return [
                (span, dict(zip(arrays, own, strict=True))) for span, own in zip(spans, found, strict=True)
            ]

        ahead: deque[Future[list[tuple[slice, dict[Any, Any]]]]] = deque()
        for batch in _batches(row_bytes * np.array(rows), client):
            ahead.append(senders.submit(compute, batch))
            if len(ahead) == _QUEUED:
                yield from ahead.popleft().result()
        while ahead:
            yield from ahead.popleft().result()
