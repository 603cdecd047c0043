"""Accepted rows on their way through the pipeline."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from birchstream.encoding.encoded import Encoded


@dataclass(frozen=True)
class Batch:
    """Consecutive accepted rows: those of `encoded` from number `first` on."""

    values: np.ndarray
    nulls: bool
    weights: np.ndarray
    times: np.ndarray
    """Event times or, without them, arrival times."""
    encoded: Encoded
    first: int
    _positions: Callable[[np.ndarray], list[str]]

    @classmethod
    def of(
        cls, encoded: Encoded, other_times: np.ndarray | None, positions: Callable[[np.ndarray], list[str]]
    ) -> "Batch":
        """`other_times` stand in for a time column. They and `positions` go by input row, rejected ones included."""
        times = encoded.times
        if times is None:
            assert other_times is not None
            times = other_times if encoded.kept is None else other_times[encoded.kept]
        weights = np.ones(len(encoded.rows)) if encoded.weights is None else encoded.weights
        return cls(encoded.rows, encoded.nulls, weights, times, encoded, 0, positions)

    def __len__(self) -> int:
        return len(self.values)

    def between(self, start: int, stop: int) -> "Batch":
        values, weights, times = self.values[start:stop], self.weights[start:stop], self.times[start:stop]
        return replace(self, values=values, weights=weights, times=times, first=self.first + start)

    @property
    def keys(self) -> np.ndarray:
        """A row of hashes for each of the encoder's keys, with a column for each row of the batch. A null is 0."""
        return self.encoded.keys[:, self.first : self.first + len(self)]

    def key_names(self, key: int, rows: np.ndarray) -> list[str]:
        """These rows' values in key column number `key`; None for a null."""
        return self.encoded.key_names(key, self.first + np.asarray(rows, np.int64))

    def originals(self, rows: np.ndarray, *, vectors: bool = True, context: bool = True) -> pa.Array:
        """These rows as they arrived, as JSON text, with no ignored column. An alert takes no `context`."""
        return self.encoded.originals(self._inputs(rows), vectors=vectors, context=context)

    def positions(self, rows: np.ndarray) -> list[str]:
        """Where in the source these rows of the batch came from."""
        return self._positions(self._inputs(rows))

    def _inputs(self, rows: np.ndarray) -> np.ndarray:
        rows = self.first + np.asarray(rows, np.int64)
        return rows if self.encoded.kept is None else self.encoded.kept[rows]
