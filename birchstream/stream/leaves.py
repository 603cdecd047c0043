"""The live summary of the stream: a CF-tree, with decay if there is a half-life."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from birchstream.encoding import Encoder
from birchstream.encoding.batch import Batch
from birchstream.history.entries import Entries
from birchstream.history.frames import condensed_labels
from birchstream.history.noted_tree import NotedTree
from birchstream.options import EngineOptions
from birchstream.stream.decay import Decay
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.tree import Tree
from birchstream.units.times import duration


@dataclass
class Leaves:
    noted: NotedTree
    decay: Decay | None
    by_time: bool
    """Whether the half-life is in event time, and not in rows."""
    age: int
    """The present, in the units of the half-life, as far as the clock is firm."""

    @classmethod
    def holding(
        cls,
        entries: Entries,
        scale: np.ndarray,
        encoder: Encoder,
        options: EngineOptions,
        unit: float,
        now: int,
        rows: int,
    ) -> "Leaves":
        """A tree of these entries, at the weights that they have when the clock reads `now` after so many rows."""
        features, notes, faded = entries
        if len(features) > options.max_leaves:
            labels = condensed_labels(features, options.max_leaves, scale)
            features, notes = features.pooled(labels), notes.pooled(labels, labels.max() + 1)
        tree = Tree(len(scale), max_leaves=options.max_leaves)
        tree.load(fill_gaps(features, scale), scale)
        life, by_time = options.half_life, isinstance(options.half_life, str)
        age, decay = now if by_time else max(rows - 1, 0), None
        if life is not None:
            decay = Decay(
                duration(life) if isinstance(life, str) else life, age, unit, len(scale), len(encoder.keys), faded
            )
        return cls(NotedTree(tree, encoder, notes), decay, by_time, age)

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Leaves":
        decay = state["decay"] and Decay.from_state(state["decay"])
        return cls(NotedTree.from_state(encoder, state["tree"]), decay, state["by_time"], state["age"])

    def state(self) -> dict[str, Any]:
        decay = self.decay and self.decay.state()
        return {"tree": self.noted.state(), "decay": decay, "by_time": self.by_time, "age": self.age}

    @property
    def tree(self) -> Tree:
        return self.noted.tree

    @property
    def scale(self) -> np.ndarray:
        return self.tree.scale.copy()

    def absorb(self, batch: Batch, clock: np.ndarray, first_row: int) -> None:
        """Add rows, which are numbered from `first_row`. `clock` is the firm reading at each."""
        if batch.nulls:
            self.tree.structure.expect_nulls()
        if self.decay is None:
            self.noted.absorb(batch.values, batch.weights, batch.keys, batch, np.arange(len(batch)))
            return
        places = batch.times if self.by_time else np.arange(first_row, first_row + len(batch))
        present = clock if self.by_time else places
        self.decay.add(self.noted, batch, places, present, first_row)
        self.age = int(present[-1])

    def settle(self) -> Entries:
        """End the tree's block here, which changes what later rows do, and return its entries."""
        if self.decay:
            self.decay.rebase(self.noted, self.age)
        return self.noted.settle()

    def present(self, now: int, settled: Entries | None = None) -> Entries:
        """The entries at their present weights, and the weight that has faded. Nothing changes."""
        entries = settled or self.noted.peek()
        return self.decay.present(entries, now if self.by_time else self.age, self.noted) if self.decay else entries
