"""The accounts: how many rows were read, and which were rejected."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import SECRET, Encoded, is_ignored
from birchstream.errors import DataError
from birchstream.options import EngineOptions
from birchstream_connectors.source import REJECTED, Chunk

WINDOW = 1000
RAW_BYTES = 64 << 20
"""The most raw content of rejected rows that a store keeps. Their positions and reasons are always kept."""
_MOST_RAW = 10_000


class Rejections(NamedTuple):
    table: pa.Table
    places: np.ndarray
    """Their places among all the rows that came with them."""


@dataclass
class Accounts:
    rows_read: int = 0
    rows_rejected: int = 0
    tombstones: int = 0
    raw_bytes: int = 0
    recent: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The numbers of the rejected rows among the last 1,000."""

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Accounts":
        counts = (state[name] for name in ("rows_read", "rows_rejected", "tombstones", "raw_bytes"))
        return cls(*counts, np.array(state["recently_rejected"], np.int64))  # type: ignore[call-arg]

    def state(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("rows_read", "rows_rejected", "tombstones", "raw_bytes")}
        return counts | {"recently_rejected": self.recent.tolist()}

    def check(self, rejected: Rejections, most: float) -> None:
        """Refuse the next rows if, with these among them, more than the share `most` of 1,000 are bad."""
        bad, allowed = np.concatenate([self.recent, self.rows_read + rejected.places]), int(most * WINDOW)
        if len(rejected.places) and len(bad) > allowed and (bad[allowed:] - bad[: len(bad) - allowed] < WINDOW).any():
            raise too_many(rejected.table, f"More than {allowed:,} of the last {WINDOW:,} rows were rejected")

    def enter(self, count: int, rejected: Rejections | None = None) -> pa.Table | None:
        """Count rows, and return the rejected ones as they are to be kept."""
        table = None
        if rejected is not None and len(rejected.places):
            self.recent = np.concatenate([self.recent, self.rows_read + rejected.places])[-WINDOW:]
            raw = rejected.table["raw"]
            sizes = self.raw_bytes + np.cumsum(pc.binary_length(raw).fill_null(0).to_numpy(), dtype=np.int64)
            table = rejected.table.set_column(2, "raw", pc.if_else(sizes <= RAW_BYTES, raw, None))
            self.raw_bytes = int(sizes[sizes <= RAW_BYTES].max(initial=self.raw_bytes))
            self.rows_rejected += len(table)
        self.rows_read += count
        if len(self.recent):
            self.recent = self.recent[self.recent > self.rows_read - WINDOW]
        return table

    def take_back(self, count: int) -> None:
        """Warm-up rows are counted as they come, and again once it is known which of them are bad."""
        self.rows_read -= count
        self.recent = self.recent[self.recent < self.rows_read]


def too_many(rejected: pa.Table, what: str) -> DataError:
    sample = rejected.slice(max(0, len(rejected) - WINDOW)).select(["position", "reason"]).to_pylist()
    usual = Counter(row["reason"][:12] for row in sample).most_common(1)[0][0]
    example = next(row for row in sample if row["reason"].startswith(usual))
    return DataError(
        f"{what}, such as {example['position']}: {example['reason']}. "
        "Fix the cause, or set max_rejected=1 (--max-rejected 1) to go past them."
    )


def unparsed(chunk: Chunk, options: EngineOptions, columns: list[str]) -> Rejections:
    """The records that the source could not parse. `columns` are those that the stream is known to have.

    An ignored column cannot be cut out of such a record, so where it might hold one its text is not kept.
    """
    table = chunk.rejected
    if len(table):
        names = set(columns + _flat(chunk.table).column_names)
        if options.ignore or any(is_ignored(name, options) for name in names):
            withheld = pa.scalar(True)
        else:  # A field may appear for the first time in it.
            withheld = pc.match_substring_regex(table["raw"], SECRET, ignore_case=True)
        table = table.set_column(2, "raw", pc.if_else(withheld, None, table["raw"]))
    return Rejections(table, chunk.rows_before_rejected() + np.arange(len(table)))


def with_unusable(rejected: Rejections, encoded: Encoded, names: pa.Array) -> Rejections:
    """Also the rows that the encoder refused, whose positions are `names`. Their raw content lacks ignored columns."""
    raw = encoded.originals(encoded.rejected[:_MOST_RAW])
    raw = pa.concat_arrays([raw.cast(pa.string()), pa.nulls(len(names) - len(raw), pa.string())])
    own = pa.table([names, encoded.reasons, raw], schema=REJECTED)
    before = np.searchsorted(rejected.places - np.arange(len(rejected.places)), encoded.rejected, "right")
    places = np.concatenate([rejected.places, encoded.rejected + before])
    return Rejections(pa.concat_tables([rejected.table, own]).take(np.argsort(places)), np.sort(places))


def _flat(table: pa.Table) -> pa.Table:
    while any(pa.types.is_struct(kind) for kind in table.schema.types):
        table = table.flatten()
    return table
