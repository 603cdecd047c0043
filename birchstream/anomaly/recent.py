"""The latest rows, so that a group can keep those from before it opened."""

from collections import deque
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.anomaly.arrays import FIRST_KEY, FLAGGED
from birchstream.encoding.batch import Batch

_CELLS, _MOST, _FEWEST = 2**13, 1024, 64


class Piece(NamedTuple):
    """Consecutive rows from number `first` on. Their text is made from `source` only when it is asked for."""

    first: int
    times: np.ndarray
    values: np.ndarray
    flags: np.ndarray
    keys: np.ndarray
    source: Batch | pa.Table

    def texts(self, rows: np.ndarray) -> tuple[list[str], list[str]]:
        """These rows' positions in the source, and the rows as JSON."""
        if isinstance(self.source, Batch):
            return list(self.source.positions(rows)), self.source.originals(rows).to_pylist()
        return self.source["position"].take(rows).to_pylist(), self.source["row"].take(rows).to_pylist()

    def hashes(self, rows: np.ndarray) -> np.ndarray:
        """These rows' values of every key, ours too."""
        hashes = np.zeros((FIRST_KEY + len(self.keys), len(rows)), np.int64)
        hashes[FLAGGED], hashes[FIRST_KEY:] = self.flags[rows], self.keys[:, rows]
        return hashes


class Recent:
    def __init__(self, width: int) -> None:
        self.most = min(max(_CELLS // max(width, 1), _FEWEST), _MOST)
        self.pieces: deque[Piece] = deque()

    def add(self, batch: Batch, first: int, flags: np.ndarray) -> Piece:
        while self.pieces and self.pieces[0].first + len(self.pieces[0].times) <= first - self.most:
            self.pieces.popleft()
        self.pieces.append(Piece(first, batch.times, batch.values, flags, batch.keys, batch))
        return self.pieces[-1]

    def matching(self, key: int, value: int, first: int, stop: int) -> list[tuple[Piece, np.ndarray]]:
        """The rows with a key's value among numbers `first` to `stop`, as far back as they are kept."""
        found = []
        for piece, rows in self._between(first, stop):
            if key >= FLAGGED:
                rows = rows[(piece.flags if key == FLAGGED else piece.keys[key - FIRST_KEY])[rows] == value]
            found += [(piece, rows)] if len(rows) else []
        return found

    def settle(self, stop: int, since: int | None = None) -> None:
        """Make the rows before number `stop` one piece that needs no batch, without those from before `since`."""
        parts = self._between(0, stop)
        if not parts or (len(parts) == 1 and since is None and isinstance(parts[0][0].source, pa.Table)):
            return
        names = "times", "values", "flags"
        times, values, flags = (np.concatenate([getattr(p, name)[rows] for p, rows in parts]) for name in names)
        keys = np.concatenate([piece.keys[:, rows] for piece, rows in parts], axis=1)
        texts = [piece.texts(rows) for piece, rows in parts]
        source = pa.table(
            {name: [row for text in texts for row in text[n]] for n, name in enumerate(("position", "row"))}
        )
        start = 0 if since is None else int(np.flatnonzero(times < since).max(initial=-1)) + 1
        arrays = times[start:], values[start:], flags[start:], keys[:, start:]
        self.pieces = deque([Piece(stop - len(times) + start, *arrays, source.take(np.arange(start, len(times))))])

    def state(self, stop: int) -> list[dict[str, Any]]:
        self.settle(stop)
        return [piece._asdict() for piece in self.pieces]

    def load(self, state: list[dict[str, Any]]) -> None:
        self.pieces = deque(Piece(**piece) for piece in state)

    def _between(self, first: int, stop: int) -> list[tuple[Piece, np.ndarray]]:
        first = max(first, stop - self.most)
        spans = [
            (piece, max(first - piece.first, 0), min(stop - piece.first, len(piece.times))) for piece in self.pieces
        ]
        return [(piece, np.arange(start, end)) for piece, start, end in spans if start < end]
