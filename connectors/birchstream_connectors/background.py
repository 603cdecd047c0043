"""Work that must not block its caller."""

import queue
import threading
from collections.abc import Iterator
from typing import Generic, TypeVar

Item = TypeVar("Item")

PATIENCE = 0.1
"""Seconds between heartbeats, and the longest that a trickle is gathered."""


class Ended(Exception):
    """No item will follow."""


class Background(Generic[Item]):
    """Runs an iterator on a thread of its own, a bounded number of items ahead."""

    def __init__(self, items: Iterator[Item], depth: int, stop: threading.Event) -> None:
        self._queue: queue.Queue[Item | BaseException] = queue.Queue(depth)
        self._stop = stop
        self._end: BaseException | None = None
        self.thread = threading.Thread(target=self._run, args=(items,), daemon=True)
        self.thread.start()

    def take(self, timeout: float) -> Item | None:
        """The next item, or None if none comes in time. Raises Ended after the last, or what the iterator raised."""
        if self._end is None and not self._stop.is_set():
            try:
                item = self._queue.get(timeout=max(timeout, 0))
            except queue.Empty:
                return None
            if not isinstance(item, BaseException):
                return item
            self._end = item
        raise self._end or Ended

    def _run(self, items: Iterator[Item]) -> None:
        try:
            if all(map(self._put, items)):
                self._put(Ended())
        except BaseException as error:
            self._put(error)

    def _put(self, item: Item | BaseException) -> bool:
        while not self._stop.is_set():
            try:
                self._queue.put(item, timeout=PATIENCE)
            except queue.Full:
                continue
            return True
        return False
