"""Leaf entries as they pass between trees, periods and summaries."""

from collections.abc import Sequence
from typing import NamedTuple

from birchstream.history.notes import Notes
from birchstream.tree.features import Features


class Entries(NamedTuple):
    """Leaf entries with their notes, and the weight of those that decay has dropped."""

    features: Features
    notes: Notes
    faded: float = 0.0

    @classmethod
    def concatenate(cls, parts: Sequence["Entries"]) -> "Entries":
        features, notes, faded = zip(*parts, strict=True)
        return cls(Features.concatenate(features), Notes.concatenate(notes), sum(faded))

    def weighted(self, factor: float) -> "Entries":
        return Entries(self.features.weighted(factor), self.notes.weighted(factor), self.faded * factor)

    def heavier_than(self, weight: float) -> "Entries":
        """The other entries count as faded."""
        if (kept := self.features.weight > weight).all():
            return self
        return Entries(self.features[kept], self.notes[kept], self.faded + float(self.features.weight[~kept].sum()))
