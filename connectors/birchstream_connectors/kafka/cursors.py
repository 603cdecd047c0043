"""Where the fetching of each partition stands."""

import math
import time
from collections import deque
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from birchstream_connectors.kafka.batches import Records
from birchstream_connectors.kafka.cluster import EARLIEST, LATEST, Partition
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.source import Positions

FAILING_SECONDS, SILENT_SECONDS = 2.0, 10.0
"""How long the other partitions wait for one whose requests fail, as when its leader moves, or bring nothing."""
FEWEST_MISSES = 3
"""Time alone shows nothing, since the reader asks only while its consumer takes rows."""
FRESH_SECONDS = 1.0
"""For how long a leader's word holds that a partition has nothing more."""


class Piece(NamedTuple):
    records: Records
    position: Position
    """After the last of the records."""

    def split(self, rows: int) -> tuple["Piece", "Piece"]:
        head = self.records[:rows]
        return Piece(head, self.position._replace(offset=head.next_offset)), Piece(self.records[rows:], self.position)


@dataclass(eq=False)
class Cursor:
    partition: Partition
    position: Position
    """After the last of the `pieces`, which are fetched and not yet taken."""
    pieces: deque[Piece] = field(default_factory=deque)
    end: int | None = None
    """The last stable offset, as last heard; fixed under `stop_at_end`. None until a leader has answered."""
    located: bool = False
    """Whether the position was checked against the log of the present leader."""
    gone: bool = False
    """Whether its topic was made again without it."""
    expansion: float = 1.0
    flowing: bool = False
    failure: str | None = None
    resting: bool = False
    """After a failure, until the next survey has named the leader."""
    trouble: str | None = None
    """Why it cannot be read, once that has lasted too long to wait for."""
    misses: int = 0
    """How many requests in a row have failed, or brought none of the records that are known to exist."""
    missed_at: float = 0.0
    served_at: float = -math.inf

    @property
    def behind(self) -> bool:
        return not self.gone and (self.end is None or self.position.offset < self.end)

    @property
    def fresh(self) -> bool:
        return not self.failure and time.monotonic() - self.served_at < FRESH_SECONDS

    def serve(self, when: float) -> None:
        self.failure, self.trouble, self.misses, self.served_at = None, None, 0, when

    def miss(self, reason: str, patience: float) -> None:
        now = time.monotonic()
        self.missed_at, self.misses = self.missed_at if self.misses else now, self.misses + 1
        if self.trouble or (self.misses >= FEWEST_MISSES and now - self.missed_at > patience):
            self.trouble = reason

    def fail(self, reason: str) -> None:
        self.failure, self.resting, self.located = reason, True, False
        self.miss(reason, FAILING_SECONDS)

    def take(self, rows: int) -> Piece:
        piece = self.pieces.popleft()
        if rows < len(piece.records):
            piece, rest = piece.split(rows)
            self.pieces.appendleft(rest)
        return piece


def first_position(partition: Partition, positions: Positions, start_from: str) -> Position:
    """`start_from` is for topics without any position. A partition that was added to a known topic is read whole."""
    if (stored := positions.get(str(partition))) is not None:
        return Position.parse(stored, str(partition))
    if start_from == "beginning" or any(str(key).rpartition("/")[0] == partition.topic for key in positions):
        return Position(since=EARLIEST)
    if start_from == "end":
        return Position(since=LATEST)
    return Position(since=max(0, round(datetime.fromisoformat(start_from).timestamp() * 1000)))
