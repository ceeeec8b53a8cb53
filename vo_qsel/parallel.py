"""Spreading GIL-free work (Numba ``nogil`` kernels, NumPy, Arrow) over this machine's cores.

Plain threads stand in for Numba's ``parallel=True``, whose default thread pool aborts the process when
two server threads enter it at once.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int = CORES
) -> Iterator[Result]:
    """Yield ``work(item)`` in order, running only a few items ahead so that memory stays bounded."""
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(work, item))
                if len(pending) > threads:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def over_rows(work: Callable[[slice], Result], n_rows: int, chunk_rows: int) -> list[Result]:
    """Run ``work`` on consecutive slices of rows. One slice, even an empty one, runs without a thread."""
    if n_rows <= chunk_rows:
        return [work(slice(0, n_rows))]
    starts = range(0, n_rows, chunk_rows)
    return list(in_threads(work, (slice(start, min(start + chunk_rows, n_rows)) for start in starts)))
