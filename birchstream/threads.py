"""Running GIL-free kernels side by side on ordinary threads."""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_WORK_FOR_A_THREAD = 50_000
"""Below about this many cells, waking a thread costs more than it saves."""


def thread_count(n_jobs: int | None) -> int:
    """The threads that scikit-learn's `n_jobs` stands for: None is one, -1 all cores, -2 all but one."""
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores + 1 + n_jobs)


def shares(count: int, width: int, threads: int) -> list[tuple[int, int]]:
    """Cut `count` rows of `width` columns into as many ranges as are worth a thread each."""
    parts = max(1, min(threads, count, count * (width + 8) // _WORK_FOR_A_THREAD))
    return [(count * part // parts, count * (part + 1) // parts) for part in range(parts)]


def together(tasks: Sequence[Callable[[], Any]]) -> list[Any]:
    """Run the tasks at once, the first on this thread, and return their results when all have ended."""
    futures = [_pool().submit(task) for task in tasks[1:]]
    try:
        results = [tasks[0]()]
        # A task that no thread has started runs here, so nested calls cannot starve each other.
        for task, future in zip(tasks[1:], futures, strict=True):
            results.append(task() if future.cancel() else future.result())
        return results
    finally:
        for future in futures:
            if not future.cancel():
                future.exception()


def over_rows(task: Callable[[int, int], Any], count: int, width: int, threads: int) -> list[Any]:
    """Call `task(start, stop)` on ranges that cover `count` rows."""
    if threads == 1:
        return [task(0, count)]
    return together([functools.partial(task, start, stop) for start, stop in shares(count, width, threads)])


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(thread_name_prefix="birchstream")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
