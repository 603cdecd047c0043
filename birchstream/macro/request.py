"""What a method is asked, and what it answers."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from birchstream.macro.merges import Merges
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features


@dataclass(frozen=True)
class Request:
    features: Features
    count: int | None
    """The clusters wanted, at most one for each entry; None to go by `threshold`."""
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

    @functools.cached_property
    def sketch(self) -> Sketch:
        return self.known_sketch or Sketch.of(self.features)

    def count_in(self, merges: Merges) -> int:
        return self.count or merges.count_at(self.threshold or 0.0)

    def cut(self, merges: Merges) -> "Answer":
        return Answer(merges.cut(self.count_in(merges)), merges)


class Answer(NamedTuple):
    labels: np.ndarray
    merges: Merges | None = None
