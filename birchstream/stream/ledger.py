"""The accounts: how many rows were read and rejected, and where the source stands."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import Encoded, raw_rows
from birchstream.errors import DataError, OptionError
from birchstream_connectors.source import REJECTED, Chunk

WINDOW = 1000
RAW_BYTES = 64 << 20
"""The most raw content of rejected rows that a store keeps. Their positions and reasons are always kept."""
_BARE = ""
"""The key of a caller's position that is not a mapping."""


@dataclass
class Ledger:
    rows_read: int = 0
    rows_rejected: int = 0
    tombstones: int = 0
    raw_bytes: int = 0
    kept_from: int | None = None
    """The event time before which retention has dropped the history."""
    recent: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The numbers of the rejected rows among the last 1,000."""
    places: list[list] = field(default_factory=list)
    """The positions as pairs, since JSON would turn a partition's number into text."""
    alerts: list[dict[str, Any]] = field(default_factory=list)
    """Not yet published."""

    @property
    def positions(self) -> Any:
        positions = dict(self.places)
        return positions[_BARE] if list(positions) == [_BARE] else positions

    def move(self, positions: Mapping[Any, Any]) -> None:
        if positions:
            self.places = [list(pair) for pair in (dict(self.places) | dict(positions)).items()]

    def admit(self, rejected: pa.Table, places: np.ndarray, count: int, most: float) -> None:
        """Refuse the next `count` rows if, with those at `places` bad, more than the share `most` of 1,000 are."""
        bad, allowed = np.concatenate([self.recent, self.rows_read + places]), int(most * WINDOW)
        if len(places) and len(bad) > allowed and (bad[allowed:] - bad[: len(bad) - allowed] < WINDOW).any():
            raise too_many(rejected, f"More than {allowed:,} of the last {WINDOW:,} rows were rejected")

    def enter(self, count: int, rejected: pa.Table, places: np.ndarray) -> pa.Table:
        """Count rows, and return the rejected ones as they are to be kept."""
        if len(places):
            self.recent = np.concatenate([self.recent, self.rows_read + places])[-WINDOW:]
            sizes = self.raw_bytes + np.cumsum(
                pc.binary_length(rejected["raw"]).fill_null(0).to_numpy(), dtype=np.int64
            )
            rejected = rejected.set_column(2, "raw", pc.if_else(sizes <= RAW_BYTES, rejected["raw"], None))
            self.raw_bytes = int(sizes[-1])
        self.rows_read += count
        self.rows_rejected += len(rejected)
        if len(self.recent):
            self.recent = self.recent[self.recent > self.rows_read - WINDOW]
        return rejected


def too_many(rejected: pa.Table, what: str) -> DataError:
    sample = rejected.slice(max(0, len(rejected) - WINDOW)).select(["position", "reason"]).to_pylist()
    usual = Counter(row["reason"][:12] for row in sample).most_common(1)[0][0]
    example = next(row for row in sample if row["reason"].startswith(usual))
    return DataError(
        f"{what}, such as {example['position']}: {example['reason']}. "
        "Fix the cause, or set max_rejected=1 (--max-rejected 1) to go past them."
    )


def rejections(
    chunk: Chunk, encoded: Encoded | None, names: pa.Array | None, ignore: list[str]
) -> tuple[pa.Table, np.ndarray]:
    """A chunk's bad rows, the source's and the encoder's, and their places among all its rows.

    `names` are the positions of the encoder's. Ignored columns stay out of the raw content.
    """
    rejected, places = chunk.rejected, np.empty(0, np.int64)
    if len(rejected):
        offsets = np.sort(rejected_offsets(chunk))
        places = np.searchsorted(chunk.offsets, offsets) + np.arange(len(offsets))
    if encoded is not None and len(encoded.rejected):
        raw = raw_rows(without(chunk.table, ignore), encoded.rejected)
        rejected = pa.concat_tables([rejected, pa.table([names, encoded.reasons, raw], schema=REJECTED)])
        before = np.searchsorted(places - np.arange(len(places)), encoded.rejected, "right")
        places = np.concatenate([places, encoded.rejected + before])
        rejected, places = rejected.take(np.argsort(places)), np.sort(places)
    return rejected, places


def rejected_offsets(chunk: Chunk) -> np.ndarray:
    numbers = pc.struct_field(pc.extract_regex(chunk.rejected["position"], r"(?P<offset>\d{1,18})$"), [0])
    return numbers.cast(pa.int64()).fill_null(0).to_numpy()


def without(table: pa.Table, ignore: list[str]) -> pa.Table:
    """The table without these columns, or struct fields by dotted name."""
    while any("." in name for name in ignore) and any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    prefixes = tuple(f"{name}." for name in ignore)
    return table.select([i for i, name in enumerate(table.column_names) if not f"{name}.".startswith(prefixes)])


def as_positions(position: Any) -> dict[Any, Any]:
    """A caller's position as the entries that it sets. It must come back from JSON as it went in."""
    if position is None:
        return {}
    pairs = [list(pair) for pair in position.items()] if isinstance(position, Mapping) else [[_BARE, position]]
    try:
        stored = json.loads(json.dumps(pairs, default=lambda number: number.item(), allow_nan=False))
    except (AttributeError, TypeError, ValueError):
        stored = None
    if stored != pairs:
        raise OptionError(f"position: {position!r} must be made of numbers, text, lists, and dicts with text keys")
    return dict(stored)
