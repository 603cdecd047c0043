"""Running GIL-free kernels side by side on ordinary threads."""

import functools
import itertools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_WORK_FOR_A_THREAD = 50_000
"""Below about this many cells, waking a thread costs more than it saves."""


@functools.cache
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


def together(tasks: Sequence[Callable[[], Any]], threads: int) -> list[Any]:
    """Run the tasks on this thread and the others that are free, and return their results when all have ended.

    This thread takes whatever no other has started, so nested calls share the threads and cannot starve each other.
    """
    if threads == 1 or len(tasks) <= 1:
        return [task() for task in tasks]
    results: list[Any] = [None] * len(tasks)
    turns = itertools.count(1)

    def take_turns() -> None:
        while (turn := next(turns)) < len(tasks):
            results[turn] = tasks[turn]()

    helpers = [_pool(threads - 1).submit(take_turns) for _ in range(min(threads, len(tasks)) - 1)]
    try:
        results[0] = tasks[0]()
        take_turns()
    finally:
        failures = [helper.exception() for helper in helpers if not helper.cancel()]
    if failure := next(filter(None, failures), None):
        raise failure
    return results


def over_rows(task: Callable[[int, int], Any], count: int, width: int, threads: int) -> list[Any]:
    """Call `task(start, stop)` on ranges that cover `count` rows: several a thread, in case one joins late."""
    if threads == 1:
        return [task(0, count)]
    return together([functools.partial(task, *span) for span in shares(count, width, 4 * threads)], threads)


def in_background(threads: int, task: Callable[..., Any], *arguments: Any) -> None:
    """Offer a task to the other threads. Nobody waits for it, so the caller must be able to do without."""
    _pool(threads - 1).submit(task, *arguments)


@functools.cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="birchstream")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
