"""Streams that cannot seek, and work that must not block its caller."""

import io
import queue
import threading
import time
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

Item = TypeVar("Item")

PATIENCE = 0.1
"""Seconds between heartbeats, and the longest that a trickle is gathered."""


class Background(Generic[Item]):
    """Runs an iterator on a thread of its own, a bounded number of items ahead."""

    def __init__(self, items: Iterator[Item], depth: int, stop: threading.Event) -> None:
        self._queue: queue.Queue[Item | BaseException] = queue.Queue(depth)
        self._stop = stop
        self._end: BaseException | None = None
        self.thread = threading.Thread(target=self._run, args=(items,), daemon=True)
        self.thread.start()

    def take(self, timeout: float) -> Item | None:
        """The next item, or None if none comes in time. Raises EOFError after the last, or what the iterator raised."""
        if self._end is None and not self._stop.is_set():
            try:
                item = self._queue.get(timeout=max(timeout, 0))
            except queue.Empty:
                return None
            if not isinstance(item, BaseException):
                return item
            self._end = item
        raise self._end or EOFError

    def _run(self, items: Iterator[Item]) -> None:
        try:
            if all(map(self._put, items)):
                self._put(EOFError())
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


class Peekable(io.RawIOBase):
    """A stream whose first bytes can be looked at before they are read."""

    def __init__(self, stream: Any) -> None:
        self._stream = stream
        self._held = b""

    def readable(self) -> bool:
        return True

    def peek(self, size: int) -> bytes:
        """The next `size` bytes, or fewer if the stream ends or a line does."""
        while len(self._held) < size and b"\n" not in self._held.lstrip() and (more := self._some(size)):
            self._held += more
        return self._held[:size]

    def read1(self, size: int) -> bytes:
        """At least a byte unless the stream has ended, without waiting for all `size`."""
        held = self._held or self._some(size)
        self._held = held[size:]
        return held[:size]

    def read(self, size: int = -1) -> bytes:
        parts = []
        while size and (part := self.read1(size if size > 0 else 1 << 20)):
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def _some(self, size: int) -> bytes:
        return self._stream.read(size)


def peek(stream: Any, size: int) -> bytes:
    """The first bytes of an unread file or `Peekable`."""
    if isinstance(stream, Peekable):
        return stream.peek(size)
    head = stream.read(size)
    stream.seek(0)
    return head


class Pipe(Peekable):
    """The blocks that a background thread takes from a pipe."""

    def _some(self, size: int) -> bytes:
        parts: list[bytes] = []
        deadline = None
        try:
            while size > 0 and (deadline is None or time.monotonic() < deadline):
                if block := self._stream.take(PATIENCE if deadline is None else deadline - time.monotonic()):
                    deadline = deadline or time.monotonic() + PATIENCE
                    parts.append(block)
                    size -= len(block)
        except EOFError:
            pass
        return b"".join(parts)
