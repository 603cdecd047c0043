"""Exponential decay, done forward: newer rows get larger weights, so that old entries need no touching.

A position is an event time or, for a half-life in rows, a row number. A row at position p is learned with its weight
times `2 ** ((p - base) / half_life)`. Before that can overflow, the tree is scaled down and the base moves up.
"""

from typing import Any

import numpy as np

from birchstream.encoding.batch import Batch
from birchstream.history.entries import Entries
from birchstream.history.noted_tree import NotedTree

_SPAN = 16
"""The most half-lives between the base and the present."""
_FAINTEST = 2.0**-10
"""An entry is dropped when it weighs less than this share of one row."""
_PATIENCE = 1024
"""A row ahead of the clock waits this many rows or twice as many, in case the clock leaps after it."""


class Decay:
    def __init__(self, half_life: int, base: int, unit: float, width: int, keys: int, faded: float = 0.0) -> None:
        self.half_life, self.base, self.unit, self.width = half_life, base, unit, width
        self.faded = faded
        """The weight of the dropped entries, as of the base."""
        self.ahead = [np.empty((0, width)), np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64)]
        self.ahead.append(np.empty((0, keys), np.int64))
        """The waiting rows, with their weights, positions, row numbers and keys."""

    def state(self) -> dict[str, Any]:
        settings = {"half_life": self.half_life, "base": self.base, "unit": self.unit, "width": self.width}
        return settings | {"faded": self.faded, "ahead": self.ahead}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Decay":
        decay = cls(state["half_life"], state["base"], state["unit"], state["width"], 0, state["faded"])
        decay.ahead = state["ahead"]
        return decay

    def add(self, tree: NotedTree, batch: Batch, positions: np.ndarray, now: np.ndarray, first: int) -> None:
        """Teach the tree rows numbered from `first`, where `now` is the clock at each. It must expect any nulls."""
        rows, weights, keys, places = batch.values, batch.weights, batch.keys, np.arange(len(batch))
        start, returns = 0, np.append(np.flatnonzero(now[1:] < now[:-1]) + 1, len(now))
        while start < len(rows):
            if not 0 <= now[start] - self.base < _SPAN * self.half_life:
                self.rebase(tree, int(now[start]))
            rising = now[start : returns[np.searchsorted(returns, start, "right")]]
            stop = start + int(np.searchsorted(rising, min(self.base + _SPAN * self.half_life, 2**62)))
            early = positions[start:stop] > now[start:stop]
            if len(self.ahead[0]) or early.any():
                stop = min(stop, start + _PATIENCE - (first + start) % _PATIENCE)
                early = early[: stop - start]
            span: Any = slice(start, stop)
            if early.any():
                held, span = start + np.flatnonzero(early), start + np.flatnonzero(~early)
                self._hold(rows[held], weights[held], positions[held], first + held, keys[:, held].T)
            tree.absorb(rows[span], self._grown(weights[span], positions[span]), keys[:, span], batch, places[span])
            if (first + stop) % _PATIENCE == 0 and (ripe := self.ahead[3] < first + stop - _PATIENCE).any():
                late, their_weights, their_positions, _, their_keys = (array[ripe] for array in self.ahead)
                grown = self._grown(their_weights, np.minimum(their_positions, now[stop - 1]))
                tree.absorb(late, grown, their_keys.T, batch, None)
                self.ahead = [array[~ripe] for array in self.ahead]
            start = stop

    def rebase(self, tree: NotedTree, now: int) -> None:
        """Scale the tree to the present, and drop what has faded."""
        factor = self._factor(now)
        self.base = now
        self.faded = self.faded * factor + tree.fade(factor, _FAINTEST * self.unit)

    def present(self, entries: Entries, now: int, tree: NotedTree) -> Entries:
        """The tree's entries and the waiting rows at their present weights, and the weight of what has faded."""
        rows, weights, positions, _, keys = self.ahead
        entries = Entries(entries.features, entries.notes, self.faded).weighted(self._factor(now))
        if len(rows):
            weights = weights * np.exp2(np.minimum(positions - now, 0) / self.half_life)
            entries = Entries.concatenate([entries, tree.entries_of(rows, weights, keys.T)])
        return entries.heavier_than(_FAINTEST * self.unit)

    def _hold(self, *arrays: np.ndarray) -> None:
        self.ahead = [np.concatenate(pair) for pair in zip(self.ahead, arrays, strict=True)]

    def _factor(self, now: int) -> float:
        """Nothing grows back when the clock returns."""
        return 2.0 ** (min(self.base - now, 0) / self.half_life)

    def _grown(self, weights: np.ndarray, positions: np.ndarray) -> np.ndarray:
        return weights * np.exp2(np.maximum((positions - self.base) / self.half_life, -100.0))
