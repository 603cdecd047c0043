"""How a column's values repeat in a sample of rows, from their hashes."""

from typing import NamedTuple

import numpy as np

from birchstream.encoding.hashing import NULL

TELLING_ROWS = 20
"""Fewer rows than this say little about which columns a stream has, or which of them are ids."""


class Tally(NamedTuple):
    rows: int
    """Those with a value."""
    distinct: int
    singles: float
    """The share of rows whose value comes once."""
    novel: float
    """The share of rows in the sample's second half whose value its first half lacks."""
    commonest: float
    """The share of the commonest value."""
    effective: float
    """The number of equally common values among which two rows would agree as often."""
    returning: int
    """How many values come again after a quarter of the sample or more."""
    lifetime: float
    """The distance from a repeated value's first row to its last, as a share of that in shuffled rows."""

    def __str__(self) -> str:
        return f"{self.distinct:,} different value{'s' * (self.distinct != 1)} in {self.rows:,} rows"


def tally(hashes: np.ndarray) -> Tally:
    hashes = hashes[hashes != NULL]
    rows, order = len(hashes), np.argsort(hashes)
    if not rows:
        return Tally(0, 0, 0.0, 0.0, 1.0, 1.0, 0, 1.0)
    starts = np.flatnonzero(np.append(True, np.diff(hashes[order]) != 0))
    counts = np.diff(starts, append=rows)
    firsts = np.minimum.reduceat(order, starts)
    spans = np.maximum.reduceat(order, starts) - firsts
    repeats = counts - 1
    shuffled = (rows + 1) * np.sum(repeats * repeats / (counts + 1))
    return Tally(
        rows,
        len(counts),
        float(np.sum(counts == 1) / rows),
        float(counts[firsts >= rows // 2].sum() / (rows - rows // 2)),
        float(counts.max() / rows),
        rows * (rows - 1) / max(int(counts @ repeats), 1),
        int(np.sum(4 * spans >= rows)),
        float(spans @ repeats / shuffled) if shuffled else 1.0,
    )
