"""Keeping NumPy's BLAS to one thread around our small matrix products.

Its other threads gain nothing on those, and afterwards spin for milliseconds on the cores that our own threads need.
"""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

_users: list[Any] = []
_lock = threading.Lock()


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first to enter sets it and the last to leave lifts it."""
    with _lock:
        _users.append(_users[0] if _users else _libraries().limit(limits=1))
    try:
        yield
    finally:
        with _lock:
            limit = _users.pop()
            if not _users:
                limit.restore_original_limits()


@functools.cache
def _libraries() -> Any:
    return threadpoolctl.ThreadpoolController().select(user_api="blas")
