"""Spreading GIL-free work (Numba ``nogil`` kernels, NumPy, Arrow) over this machine's cores.

Plain threads stand in for Numba's ``parallel=True``, whose default thread pool aborts the process when
two server threads enter it at once.
"""

import math
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from itertools import chain, islice, pairwise, starmap
from typing import Any, TypeVar

import numba
import pyarrow as pa

# No thread may be the first to import a library: when two threads import at once, one can be handed a module
# that is only half loaded. These are the ones that Arrow and Numba would otherwise import at first use.
import pyarrow.acero
import scipy.linalg  # noqa: F401

pa.array([])  # Arrow imports pandas, if that is installed, when it makes its first array.
with suppress(ImportError):  # Likewise Numba, when it first compiles, sets up cffi.
    import cffi

    cffi.FFI()

Item = TypeVar("Item")
Result = TypeVar("Result")

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_this_thread = threading.local()


def kernel(**options: Any) -> Callable[[Any], Any]:
    """Compile a hot loop, or a function that one calls. Numba's cache sees edits to the loop's own file only.

    Copy arrays there with a loop: assigning one to a slice adds 2 s to the first run, to compile an error message.
    """
    njit = partial(numba.njit, nogil=True, error_model="numpy", forceinline=True, **options)

    def decorate(function: Any) -> Any:
        try:
            return njit(cache=True)(function)
        except RuntimeError:  # Neither the package's folder nor the user's can be written to.
            return njit()(function)

    return decorate


def in_threads(
    work: Callable[[Item], Result], items: Iterable[Item], threads: int | None = None
) -> Iterator[Result]:
    """Yield ``work(item)`` in order, running only a few items ahead so that memory stays bounded.

    There is a thread for each core that is free. Give ``threads`` for work that waits rather than computes.
    The work sees the caller's context variables, such as the declarations that a run keeps to.
    """
    if threads is None and getattr(_this_thread, "has_one_core", False):
        yield from map(work, items)
        return
    # While one core has a long item, the others need some short ones to go on with.
    threads, most_ahead = (threads, threads) if threads else (CORES, 2 * CORES)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        try:
            for item in items:
                pending.append(pool.submit(copy_context().run, work, item))
                while len(pending) > most_ahead or (pending and pending[0].done()):
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)


def on_all_cores(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`in_threads` for a job's outermost loop. If that fills the cores, the work starts no threads of its own."""
    items = iter(items)
    first = deque(islice(items, CORES))
    each = partial(on_one_core, work) if len(first) == CORES else work
    yield from in_threads(each, chain((first.popleft() for _ in range(len(first))), items))


def on_one_core(work: Callable[[Item], Result], item: Item) -> Result:
    """``work(item)``, while the other cores are busy with other items."""
    before, _this_thread.has_one_core = getattr(_this_thread, "has_one_core", False), True
    try:
        return work(item)
    finally:
        _this_thread.has_one_core = before


def over_rows(work: Callable[[slice], Result], n_rows: int, chunk_rows: int) -> list[Result]:
    """Run ``work`` on even slices of up to ``chunk_rows``. One slice, even an empty one, runs without a thread."""
    if n_rows <= chunk_rows:
        return [work(slice(0, n_rows))]
    n_slices = math.ceil(n_rows / chunk_rows)
    edges = (n_rows * number // n_slices for number in range(n_slices + 1))
    return list(in_threads(work, starmap(slice, pairwise(edges))))
