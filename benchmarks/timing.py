"""What the benchmarks share. Each `bench_*.py` has a `rows()` that yields the rows of one table."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Row(NamedTuple):
    """One measured figure, with its baseline from the same run and its target where it has them."""

    what: str
    measured: str
    baseline: str = ""
    target: str = ""


def best_time(work: Callable[[], object], repeats: int = 3) -> float:
    """The shortest wall time of `work` in seconds."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(rows: Iterable[Row]) -> None:
    """Print rows as Markdown, each as soon as it is measured."""
    print("| What | Measured | Baseline | Target |\n|---|---|---|---|")
    for row in rows:
        print("| " + " | ".join(row) + " |", flush=True)
