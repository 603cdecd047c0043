"""Choosing the number of clusters, on Ward's hierarchy.

1. The Calinski-Harabasz index proposes the cuts at which it peaks. The best whose neighbouring clusters are separated
   is taken, a prominent peak making up for a little overlap; failing that, one cluster.
2. Sister clusters that are no further apart than the halves of one group are joined again.
3. A cluster that holds clearly separate groups is split. This finds small and nested clusters, which the index misses.

`separation.py` has the measure. A discrete column is blurred by half its step, so that its values are no clusters
unless other columns agree with them.
"""

import itertools
from typing import NamedTuple

import numpy as np

from birchstream.macro.cells import rough_ward
from birchstream.macro.distances import squared_distances
from birchstream.macro.separation import Nodes, grain
from birchstream.macro.sketch import Sketch
from birchstream.tree.features import Features

MOST_CLUSTERS = 256

_PEAKS = 5
_ACCEPT = 3.55
_JOIN = 2.85
_SPLIT = 4.3
_LEAST_SHARE = 0.02
"""Step 3 splits off no group with less than this share of a mean cluster's weight."""
_LEEWAY = 1.12
"""The factor by which every test leans toward the previous number of clusters."""


class _Choice(NamedTuple):
    nodes: np.ndarray
    reason: str


def choose(features: Features, sketch: Sketch, previous: int | None = None) -> tuple[np.ndarray, dict]:
    """Labels for the entries, and the evidence for their number."""
    if len(features) == 1:
        return np.zeros(1, np.int64), {"k": [], "score": [], "peaks": [], "separation": [], "reason": "one leaf entry"}
    nodes, (step, binary) = Nodes(features, sketch, *rough_ward(sketch)), grain(features)
    judge = _Judge(nodes, sketch, step)
    choice = judge.decide_after(previous)
    if len(choice.nodes) == 1 and step[binary].any():  # With nothing else to go by, categories are the clusters.
        judge = _Judge(nodes, sketch, np.where(binary, 0.0, step))
        choice = judge.decide_after(previous)
    return nodes.labels(choice.nodes), judge.evidence() | {"reason": choice.reason}


class _Judge:
    def __init__(self, nodes: Nodes, sketch: Sketch, step: np.ndarray) -> None:
        self.nodes, self.cuts = nodes, dict[int, float]()
        self.blur = (step / 2) ** 2 if sketch.axes is None else (step / 2) ** 2 @ sketch.axes**2
        self.index = _calinski_harabasz(nodes, sketch)
        self.splits = nodes.children[::-1][: MOST_CLUSTERS - 1]
        self.apart = nodes.separation(np.ascontiguousarray(self.splits), self.blur)

    def evidence(self) -> dict:
        index = {"k": list(range(2, len(self.index) + 2)), "score": self.index.tolist()}
        return index | {"peaks": list(self.cuts), "separation": list(self.cuts.values())}

    def decide_after(self, previous: int | None) -> _Choice:
        choice = self._decide(1.0, None)
        count = len(choice.nodes)
        if previous is None or previous == count:
            return choice
        leaning = self._decide(1 / _LEEWAY if previous > count else _LEEWAY, previous).nodes
        reason = f"kept at {previous}: the evidence for {count} is not clearly better"
        if len(leaning) == previous:
            return _Choice(leaning, reason)
        passed = (len(leaning) - previous) * (previous - count) > 0
        if passed and abs(previous - count) <= 1 + count // 10 and previous <= self.nodes.leaves:
            return _Choice(self.nodes.at(previous), reason)
        return choice

    def _decide(self, strictness: float, favourite: int | None) -> _Choice:
        peaks, needed = self._peaks(favourite), _ACCEPT * strictness
        clear = (k for k in peaks if self._separation(k) >= needed)
        prominent = (k for k in peaks if self._separation(k) * self._prominence(k) ** 0.5 >= needed)
        count = next(itertools.chain(clear, prominent), 1)
        found = self._prune(count, strictness)
        reason = (
            f"the Calinski-Harabasz index peaks at {count}"
            if count > 1
            else "no peak of the index has separate clusters"
        )
        if len(found) != count:
            reason += f"; testing each split for separation gives {len(found)}"
        return _Choice(found, reason)

    def _peaks(self, favourite: int | None) -> list[int]:
        """The counts whose index is the best within a third of them either way, best first."""
        index = self.index * np.where(np.arange(len(self.index)) + 2 == favourite, _LEEWAY**0.25, 1.0)
        tops = (np.diff(index, prepend=0.0) > 0) & (np.diff(index, append=0.0) <= 0)
        tops[MOST_CLUSTERS - 2 :] = False
        ranked = np.flatnonzero(tops)[np.argsort(-index[tops], kind="stable")].tolist()
        return [at + 2 for at in ranked if index[at] >= index[2 * at // 3 : 4 * at // 3 + 3].max()][:_PEAKS]

    def _prominence(self, count: int) -> float:
        """How far the index falls by twice the count."""
        return float(self.index[count - 2] / max(self.index[min(2 * count - 1, len(self.index) - 1)], 1e-300))

    def _separation(self, count: int) -> float:
        """The weighted median, over a cut's clusters, of the separation from the nearest other."""
        if count not in self.cuts:
            cut = self.nodes.at(count)
            centers, weight = self.nodes.mean[cut], self.nodes.weight[cut]
            costs = squared_distances(centers, centers)
            np.fill_diagonal(costs, np.inf)
            apart = self.nodes.separation(np.column_stack([cut, cut[costs.argmin(axis=1)]]), self.blur)
            order = np.argsort(apart)
            self.cuts[count] = float(apart[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() / 2)]])
        return self.cuts[count]

    def _prune(self, count: int, strictness: float) -> np.ndarray:
        """The nodes left by steps 2 and 3. A doubtful split is made if the clear ones under it outweigh the doubt."""
        weight, root = self.nodes.weight, len(self.nodes.rows) - 1
        sides = weight[self.splits]
        needed = _SPLIT * strictness * (1 + np.log(sides.max(axis=1) / sides.min(axis=1)) / 6)
        gains = np.minimum(self.apart / needed, 2.0) - 1
        small = (sides.min(axis=1) < _LEAST_SHARE * weight[root] / count) | (
            self.nodes.rows[self.splits].min(axis=1) < 3
        )
        gains = np.where(small, 0.0, np.maximum(gains, gains / 3) * sides.min(axis=1))
        gains[: count - 1] = np.where(self.apart[: count - 1] >= _JOIN * strictness, weight[root], 0.0)
        splits, worth = self.splits.tolist(), [0.0] * (root + 1)
        for step, gain in reversed(list(enumerate(gains.tolist()))):
            worth[root - step] = max(0.0, gain + worth[splits[step][0]] + worth[splits[step][1]])
        found, pending = [], [root]
        while pending:
            node = pending.pop()
            if worth[node] > 0:
                pending += splits[root - node]
            else:
                found.append(node)
        return np.array(found)


def _calinski_harabasz(nodes: Nodes, sketch: Sketch) -> np.ndarray:
    """The index for 2 clusters and up, while the rows are three times as many."""
    rows = max(sketch.weight.sum(), len(sketch.weight))
    most = int(min(MOST_CLUSTERS * 4 // 3, nodes.leaves, max(2, nodes.rows[-1] / 3)))
    rises = np.cumsum(np.append(0.0, nodes.merges.heights))[::-1][:most]
    inside = nodes.error[: nodes.leaves].sum() + (0.0 if sketch.axes is None else sketch.error.sum())
    between, within, count = rises[0] - rises[1:], rises[1:] + inside, np.arange(2, most + 1)
    return between / (count - 1) / (within + 1e-24 * rises[0] + 1e-300) * (rows - count)
