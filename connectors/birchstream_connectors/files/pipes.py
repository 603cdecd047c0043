"""Streams that cannot seek."""

import codecs
import io
import time
from typing import Any

from birchstream_connectors.background import PATIENCE, Ended
from birchstream_connectors.source import SourceError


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


def as_utf8(stream: Any, name: str, encoding: str, *, whole: bool) -> Any:
    """A stream of text in UTF-8. Unless it is `whole`, it may end within a character."""
    return stream if codecs.lookup(encoding).name.startswith("utf-8") else _Recoded(stream, name, encoding, whole)


class _Recoded(Peekable):
    def __init__(self, stream: Any, name: str, encoding: str, whole: bool) -> None:
        super().__init__(stream)
        self._name, self._decoder, self._whole = name, codecs.getincrementaldecoder(encoding)(), whole

    def _some(self, size: int) -> bytes:
        while True:
            data = getattr(self._stream, "read1", self._stream.read)(size)
            try:
                text = self._decoder.decode(data, self._whole and not data)
            except UnicodeError as error:
                raise SourceError(f"{self._name} does not match --encoding: {error}") from None
            if text or not data:
                return text.encode()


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
        except Ended:
            pass
        return b"".join(parts)
