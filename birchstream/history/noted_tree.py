"""A CF-tree whose leaf entries keep notes: the counts of their keys' values, and one real row each."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder
from birchstream.encoding.batch import Batch
from birchstream.history.entries import Entries
from birchstream.history.examples import without_ignored
from birchstream.history.key_log import COUNTED_AT_ONCE, KeyLog
from birchstream.history.notes import Examples, Notes
from birchstream.tree.assignments import Assignments
from birchstream.tree.features import Features
from birchstream.tree.tree import Tree

_RENEWED_EVERY = 2**20
"""Every so many rows, each entry takes the next row that it absorbs as its example."""
_RANKS = 4 * _RENEWED_EVERY
"""More than the rows of a period, which lasts until a block ends."""
_ALL_ROWS, _ALL_WAITING, _WAITING_STEP = 2048, 32, 5
_MOST_FETCHES = 64
_GONE = np.iinfo(np.int32).max
"""Where the rows of an entry that has faded are."""


class NotedTree(Assignments):
    """It follows rows to their entries as the tree reports them. Until its block ends, a waiting row's is negative.

    Keys are counted only where a block ends, so the notes depend on the rows and their order alone.
    """

    def __init__(self, tree: Tree, encoder: Encoder, notes: Notes | None = None) -> None:
        """`notes` are those of the entries that the tree holds."""
        self.tree, self._log = tree, KeyLog(encoder)
        notes = Notes(tree.structure.weights.copy()) if notes is None else notes
        counts = {key: counts for key, counts in notes.counts.items() if key in self._log.keys}
        self._counted, self._entries = Notes(notes.weight, counts), np.arange(len(notes))
        """The counts so far, and the entry that each of their features is in now."""
        self._block_start = 0
        self._examples = _Examples(notes.examples._replace(row=without_ignored(notes.examples.row, encoder)))
        self._rest: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]

    def absorb(
        self, rows: np.ndarray, weights: np.ndarray, keys: np.ndarray, batch: Batch, places: np.ndarray | None
    ) -> None:
        """Add rows. They are the rows of `batch` at `places` or, without those, older ones that make no examples."""
        self._rest = weights, keys, batch.times, places
        self.tree.add(rows, weights, assignments=self)
        self._examples.fetch(batch)
        del self._rest

    def fade(self, factor: float, faintest: float) -> float:
        faded = self.tree.fade(factor, faintest, self)
        self._count()
        self._counted = self._counted.weighted(factor)
        return faded

    def settle(self) -> Entries:
        """As `Tree.settle`, with the entries' notes."""
        features = self.tree.settle(self)
        self._count()
        return Entries(features, replace(self._counted, weight=features.weight, examples=self._examples.kept()))

    def peek(self) -> Entries:
        """The entries and their notes, of every row so far. Nothing changes."""
        other = copy.copy(self)
        other.tree, other._examples = copy.copy(self.tree), copy.copy(self._examples)
        other._log = self._log.fork()
        return other.settle()

    def entries_of(self, rows: np.ndarray, weights: np.ndarray, keys: np.ndarray) -> Entries:
        """An entry for each of some rows that the tree has not been given."""
        log = KeyLog(self._log.encoder)
        log.add(np.arange(len(rows)), weights, keys)
        notes = log.counted(Notes(np.empty(0)), np.empty(0, np.int64), weights, log.features)
        return Entries(Features.of_rows(rows, weights), notes)

    def forget_before(self, time: int) -> None:
        """Drop the examples from before `time`, and the names that the encoder has forgotten."""
        self._examples.forget_before(time)
        self._counted = self._counted.since(time, self._log.encoder)

    def state(self) -> dict[str, Any]:
        counted = self._counted
        return {
            "tree": self.tree.state(),
            "counted": pa.table({"weight": counted.weight} | counted.columns()),
            "subtracted": [[key, counts.subtracted] for key, counts in counted.counts.items() if len(counted)],
            "entries": self._entries,
            "log": self._log.state(),
            "block_start": self._block_start,
            "examples": self._examples.state(),
        }

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "NotedTree":
        notes = Notes.of(state["counted"])
        for key, subtracted in state["subtracted"]:
            notes.counts[key] = replace(notes.counts[key], subtracted=subtracted)
        noted = cls(Tree.from_state(state["tree"]), encoder, notes)
        noted._entries, noted._block_start = state["entries"], state["block_start"]
        noted._log, noted._examples = KeyLog.from_state(encoder, state["log"]), _Examples.from_state(state["examples"])
        return noted

    def add(self, entries: np.ndarray) -> None:
        weights, keys, times, places = self._rest
        count = len(entries)
        self._log.add(entries, weights[:count], keys[:, :count])
        if places is not None:
            self._examples.offer(entries, places, times, self.tree.rows - count)
        self._rest = weights[count:], keys[:, count:], times, None if places is None else places[count:]

    def end_block(self, inserted: np.ndarray, moves: np.ndarray | None) -> None:
        if moves is not None:
            self._entries = _followed(self._entries, inserted, moves)
        rows = self._log.features[self._block_start if moves is None else 0 :]
        rows[:] = _followed(rows, inserted, moves)
        self._examples.end_block(inserted, moves, self.tree.rows // _RENEWED_EVERY)
        self._block_start = len(self._log)
        if len(self._log) >= COUNTED_AT_ONCE:
            self._count()

    def _count(self) -> None:
        weight = self.tree.structure.weights.copy()
        if len(self._log) or not np.array_equal(self._entries, np.arange(len(weight))):
            entries, rows = (np.where(each == _GONE, -1, each) for each in (self._entries, self._log.features))
            self._counted = self._log.counted(self._counted, entries, weight, rows)
            self._entries, self._block_start = np.arange(len(weight)), 0
            self._log.clear()


class _Examples:
    """Each entry's example, and the rows of the open block that may become one. The arrays are replaced, not changed.

    Of an entry's candidates the lowest rank wins: the first row to come in the latest period of renewal.
    """

    def __init__(self, examples: Examples, rank: np.ndarray | None = None, period: int = 0) -> None:
        places = np.arange(len(examples.row))
        self._table = np.array(
            [examples.feature, examples.time, places, places - len(places) if rank is None else rank], np.int64
        )
        """For each, its entry, its time, its place in `_rows` (or `-1 -` its place in the batch), and its rank."""
        self._rows: tuple[pa.Array, ...] = (examples.row,)
        """Texts as they were fetched, numbered straight through. Some are no longer wanted."""
        self._period = period
        self._offered: tuple[np.ndarray, ...] = ()
        self._thin()

    def offer(self, entries: np.ndarray, places: np.ndarray, times: np.ndarray, first_row: int) -> None:
        """Waiting rows are many and seldom open an entry, so past the first few of a block only some are offered."""
        wanted = np.flatnonzero(self._lacks.take(entries + 1, mode="clip"))
        turn = -1 - entries[wanted]
        wanted = wanted[(turn < _ALL_WAITING) | (turn % _WAITING_STEP == 0) | (first_row + wanted < _ALL_ROWS)]
        if len(wanted):
            places, rank = places[wanted], first_row - self._period * _RENEWED_EVERY + wanted - self._period * _RANKS
            self._offered += (np.array([entries[wanted], times[places], -1 - places, rank]),)

    def end_block(self, inserted: np.ndarray, moves: np.ndarray | None, period: int) -> None:
        table = np.hstack([self._table, *self._offered])
        table[0] = _followed(table[0], inserted, moves)
        self._table, self._offered, self._period = table[:, table[0] != _GONE], (), period
        self._thin()

    def fetch(self, batch: Batch) -> None:
        """Take the text of the batch's rows that are still wanted."""
        if self._offered:
            self._thin()
        if (new := self._table[2] < 0).any():
            table, held = self._table.copy(), sum(map(len, self._rows))
            self._rows += (batch.originals(-1 - table[2, new], vectors=False),)
            table[2, new] = held + np.arange(len(self._rows[-1]))
            self._table = table
            if held > 2 * len(new) or len(self._rows) > _MOST_FETCHES:
                self._drop_unwanted()

    def kept(self) -> Examples:
        self._drop_unwanted()
        return Examples(self._table[0], self._table[1], self._rows[0])

    def forget_before(self, time: int) -> None:
        self._table = self._table[:, self._table[1] >= time]
        self._thin()

    def state(self) -> dict[str, Any]:
        entry, time, row = self.kept()
        rows = pa.table({"row": row})
        return {"entry": entry, "time": time, "rows": rows, "rank": self._table[3], "period": self._period}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "_Examples":
        examples = Examples(state["entry"], state["time"], state["rows"]["row"].combine_chunks())
        return cls(examples, state["rank"], state["period"])

    def _drop_unwanted(self) -> None:
        places = np.arange(self._table.shape[1])
        if len(self._rows) > 1 or len(self._rows[0]) > len(places) or (self._table[2] != places).any():
            self._rows = (pa.concat_arrays(self._rows).take(self._table[2]),)
            self._table = np.array([*self._table[:2], places, self._table[3]])

    def _thin(self) -> None:
        table = np.hstack([self._table, *self._offered])
        first = table[0].min(initial=0)
        lowest = np.full(table[0].max(initial=0) - first + 1, _RANKS)
        np.minimum.at(lowest, table[0] - first, table[3])
        self._table, self._offered = table[:, table[3] == lowest[table[0] - first]], ()
        entry, rank = self._table[0], self._table[3]
        fresh = entry[(rank < (1 - self._period) * _RANKS) & (entry >= 0)]
        self._lacks = np.ones(fresh.max(initial=-1) + 3, bool)
        self._lacks[fresh + 1] = False


def _followed(entries: np.ndarray, inserted: np.ndarray, moves: np.ndarray | None) -> np.ndarray:
    """Where the rows of these entries are once a block has ended."""
    if moves is None:
        found = entries.copy()
    else:
        found = np.append(np.where(moves < 0, _GONE, moves), _GONE).take(entries, mode="clip").astype(np.int64)
    waited = np.flatnonzero(entries < 0)
    found[waited] = inserted[-1 - entries[waited]]
    return found
