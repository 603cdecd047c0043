"""What every source yields and offers."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

Positions = Mapping[str, Any]
"""Where to resume, as JSON values keyed by stream: a file, or a topic's partition."""

REJECTED = pa.schema([("position", pa.string()), ("reason", pa.string()), ("raw", pa.string())])


class SourceError(Exception):
    """A source or sink failed for a cause that the message names."""


@dataclass(frozen=True)
class Chunk:
    """Consecutive records of one stream. A chunk without any is a heartbeat, and may still move `positions`.

    A column's type may differ between chunks: a field that is not cleanly typed arrives as text.
    """

    table: pa.Table
    """The records that parsed."""
    stream: str = ""
    """The name that row positions start with: a row's position is `f"{stream}:{offset}"`."""
    offsets: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Each row's offset, line or row number in its stream."""
    positions: Positions = field(default_factory=dict)
    """The entries of the positions that change once this whole chunk is consumed."""
    rejected: pa.Table = field(default_factory=functools.cache(REJECTED.empty_table))
    """The records that did not parse."""
    tombstones: int = 0
    timestamps: np.ndarray | None = None
    """Each row's broker timestamp, in microseconds since the epoch."""
    progress: float | None = None
    """The share of a finite source that has been read."""
    lag: int | None = None
    """How many records wait behind this chunk, over all streams."""


class Source(Protocol):
    """A resumable stream of chunks."""

    replayable: bool
    """Whether `read` can go back to any earlier position."""

    def read(self, positions: Positions) -> Iterator[Chunk]:
        """Yield what lies past `positions`. A source that waits yields a heartbeat at least five times a second."""

    def committed(self, positions: Positions) -> None:
        """Hear that `positions` are durable. Called from the consuming thread; never raises."""

    def close(self) -> None:
        """Stop background work and release connections."""
