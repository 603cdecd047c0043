"""What a method is asked, and what it answers."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from birchstream.macro.merges import Merges
from birchstream.macro.mixture import Mixture
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features


@dataclass(frozen=True)
class Request:
    features: Features
    count: int | None
    """The clusters wanted, at most one for each entry; None to go by `threshold`, or without one to choose."""
    threshold: float | None = None
    angular: bool = False
    """Whether the rows have unit length, and their distance is one less their cosine."""
    least_weight: float = 0.0
    seed: int | None = 0
    quick: bool = False
    start: np.ndarray | None = None
    """The labels by which `n_clusters="auto"` chose the count."""
    known_sketch: Sketch | None = None
    whole: bool = False
    """Whether a method that could stop at its clusters must go on and give the merges too."""
    most: int | None = None
    """A limit on the clusters that a method chooses."""
    previous_count: int | None = None
    previous: np.ndarray | None = None
    """Each entry's cluster at the last refresh, or -1. A method may keep those while they are nearly as good."""
    previous_evidence: dict | None = None

    @functools.cached_property
    def sketch(self) -> Sketch:
        return self.known_sketch or Sketch.of(self.features)

    def of(self, entries: np.ndarray) -> "Request":
        """The same request for some of the entries, by mask or in a new order."""
        start, previous = (None if labels is None else labels[entries] for labels in (self.start, self.previous))
        sketch = self.known_sketch and self.known_sketch.part(entries)
        return replace(self, features=self.features[entries], start=start, previous=previous, known_sketch=sketch)

    def count_in(self, merges: Merges) -> int:
        return self.count or merges.count_at(self.threshold or 0.0)

    def cut(self, merges: Merges) -> "Answer":
        return Answer(merges.cut(self.count_in(merges)), merges)


class Answer(NamedTuple):
    labels: np.ndarray
    """-1 for an entry that is left out."""
    merges: Merges | None = None
    evidence: dict | None = None
    by_center: bool | None = None
    """Given only by a method for which it varies."""
    mixture: Mixture | None = None
    """With a component for each label."""
