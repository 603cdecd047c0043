"""What a format's reader is given, and what it gives back."""

import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import REJECTED, SourceError

Cursor = dict[str, Any]
"""Where a reader stands in one file, as JSON values."""


class Changed(SourceError):
    """A file was truncated or rewritten while it was open."""

    def __init__(self) -> None:
        super().__init__("it changed while it was being read")


@dataclass(frozen=True)
class Reading:
    name: str
    stream: Any
    """The content from its start: decompressed, and if it is text, in UTF-8."""
    options: SourceOptions
    cursor: Cursor = field(default_factory=dict)
    seekable: bool = False
    growing: bool = False
    """Whether the last line may be half written."""
    live: bool = False
    """Whether records are wanted as soon as they arrive."""
    groups: slice = field(default_factory=lambda: slice(0, None, 1))
    """The row groups to read."""
    modified: int | None = None
    """When the file was last written to, in nanoseconds."""
    salt: int = 0
    """What the hash in a text cursor's key starts from."""
    readers: Callable[[], int] = lambda: 1
    """How many files are being read together. Each makes its pieces that much smaller."""
    cut_off: Callable[[], bool] = lambda: False
    """Whether the stream was ended in the middle of a line."""

    @contextmanager
    def random_access(self) -> Iterator[Any]:
        """The bytes as a file, for the formats whose index is at the end."""
        if self.seekable:
            yield self.stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            yield copy


class Piece(NamedTuple):
    table: pa.Table
    offsets: np.ndarray
    cursor: Cursor
    """Where the reader stands after this piece, with the `rows` read so far, rejected ones too."""
    rejected: pa.Table = REJECTED.empty_table()
    share: float | None = None
    """How much of the file has been read, if the bytes taken from it do not tell."""
