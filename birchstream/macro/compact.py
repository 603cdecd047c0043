"""Finding groups that are compact and apart, and so their number, on Ward's hierarchy.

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

from birchstream._kernels.blas import one_blas_thread
from birchstream.macro.cells import broader, rough_ward
from birchstream.macro.distances import squared_distances
from birchstream.macro.grain import Grain
from birchstream.macro.separation import Nodes
from birchstream.macro.sketch import Sketch, pool_points
from birchstream.tree.features import Features

MOST_CLUSTERS = 256

# Separations, in standard deviations:
_HALVES = 2.85
"""The halves of one Gaussian stay under this..."""
_FLAT = 3.55
"""...and those of a uniform block under this."""
_CLEAR = 4.3
_FAR = 6.0

_PEAKS = 10
_PROMINENT = 1.1
_LEAST_SHARE = 0.02
"""Step 3 chips off no group with less than this share of a mean cluster's weight."""
_LEAST_ROWS = 10
_LEEWAY = 1.12
"""The factor by which every test leans toward the previous number of clusters."""


class Compact(NamedTuple):
    labels: np.ndarray
    evidence: dict
    one_scale: bool = True
    """Whether the clusters are those at a peak of the index, and not many levels of groups within groups."""
    clear: bool = True
    """Whether three quarters of the weight lie in clusters that are far from any other."""

    @property
    def size(self) -> int:
        return int(self.labels.max()) + 1

    def at_most(self, most: int | None, sketch: Sketch) -> np.ndarray:
        """The labels, in `most` broader groups if they are more and have no one scale."""
        if most is None or self.one_scale or self.labels.max() < most:
            return self.labels
        return broader(pool_points(sketch.points, sketch.weight, self.labels), most)[self.labels]


class _Choice(NamedTuple):
    nodes: np.ndarray
    peak: int
    reason: str


@one_blas_thread()
def compact_groups(
    features: Features, sketch: Sketch, previous: int | None = None, grain: Grain | None = None
) -> Compact:
    """Labels for the entries, and the evidence for their number."""
    if len(features) == 1:
        evidence = {"k": [], "score": [], "peaks": [], "separation": [], "reason": "one leaf entry"}
        return Compact(np.zeros(1, np.int64), evidence)
    nodes, grain = Nodes(features, sketch, *rough_ward(sketch)), grain or Grain.of(features)
    # With nothing but categories to go by, their values are the clusters.
    step = grain.step * bool(features.whole.ssd[0, ~grain.nominal].any())
    judge = _Judge(nodes, sketch, step)
    choice = judge.decide_after(previous)
    count = len(choice.nodes)
    one_scale = abs(count - choice.peak) <= choice.peak / 4
    clear = count == 1 or judge.separation(choice.nodes, 0.25) >= _FAR
    return Compact(nodes.labels(choice.nodes), judge.evidence() | {"reason": choice.reason}, one_scale, clear)


class _Judge:
    def __init__(self, nodes: Nodes, sketch: Sketch, step: np.ndarray) -> None:
        self.nodes, self.cuts = nodes, dict[int, float]()
        self.blur = (step / 2) ** 2 if sketch.axes is None else (step / 2) ** 2 @ sketch.axes**2
        self.index = _calinski_harabasz(nodes, sketch)
        self.splits = np.ascontiguousarray(nodes.children[::-1][: MOST_CLUSTERS - 1])
        self.apart = nodes.separation(self.splits, self.blur)

    def evidence(self) -> dict:
        index = {"k": list(range(2, len(self.index))), "score": self.index[2:].tolist()}
        return index | {"peaks": list(self.cuts), "separation": list(self.cuts.values())}

    def decide_after(self, previous: int | None) -> _Choice:
        choice = self._decide(1.0)
        count = len(choice.nodes)
        if previous is None or previous == count:
            return choice
        leaning = self._decide(1 / _LEEWAY if previous > count else _LEEWAY)
        reason = f"kept at {previous}: the evidence for {count} is not clearly better"
        if len(leaning.nodes) == previous:
            return leaning._replace(reason=reason)
        if 1 < previous < len(self.index) and self._as_good(previous, choice.nodes):
            return _Choice(self.nodes.at(previous), choice.peak, reason)
        return choice

    def _as_good(self, previous: int, chosen: np.ndarray) -> bool:
        """Whether a cut is about as good as a choice that is itself unclear, as where groups shade into each other."""
        if len(chosen) == 1:
            apart, prominence = self.separation(self.nodes.at(previous)), self._prominence(previous)
            return prominence > 1.05 and max(apart, self.apart[:3].max() / 1.05) > _HALVES
        # A birth shows as a split beyond doubt that only the choice makes.
        births = (np.isin(self.splits, chosen).any(axis=1) & (self.apart > 2 * _CLEAR))[previous - 1 :]
        fit = self.index[previous] * _LEEWAY**3 >= self.index[min(len(chosen), len(self.index) - 1)]
        grown = len(chosen) > 1.15 * previous and self._prominence(min(len(chosen), len(self.index) - 1)) > _PROMINENT
        return fit and not (births.any() or grown) and self.separation(chosen, 0.1) < _CLEAR

    def _decide(self, strictness: float) -> _Choice:
        peaks, needed = self._peaks(), _FLAT * strictness
        clear = (k for k in peaks if self._separation_at(k) >= needed)
        tall = (k for k in peaks if self._prominence(k) > _PROMINENT)
        prominent = (k for k in tall if self._separation_at(k) * self._prominence(k) ** 0.5 >= needed)
        count = next(itertools.chain(clear, prominent), 1)
        found = self._prune(count, strictness)
        reason = f"the Calinski-Harabasz index peaks at {count}" if count > 1 else "no peak has separate clusters"
        if len(found) != count:
            reason += f"; testing each split for separation gives {len(found)}"
        return _Choice(found, count, reason)

    def _peaks(self) -> list[int]:
        """The counts whose index is the best within a third of them either way, best first."""
        index = self.index
        tops = np.flatnonzero(((np.diff(index, prepend=0.0) > 0) & (np.diff(index, append=0.0) <= 0))[:MOST_CLUSTERS])
        ranked = tops[np.argsort(-index[tops], kind="stable")].tolist()
        return [k for k in ranked if index[k] >= index[2 * k // 3 : 4 * k // 3 + 2].max()][:_PEAKS]

    def _prominence(self, count: int) -> float:
        """How far the index falls by twice the count."""
        return float(self.index[count] / max(self.index[min(2 * count + 1, len(self.index) - 1)], 1e-300))

    def _separation_at(self, count: int) -> float:
        if count not in self.cuts:
            self.cuts[count] = self.separation(self.nodes.at(count))
        return self.cuts[count]

    def separation(self, cut: np.ndarray, quantile: float = 0.5) -> float:
        """A weighted quantile, over a cut's clusters, of the separation from the nearest other."""
        centers, weight = self.nodes.mean[cut], self.nodes.weight[cut]
        gaps = squared_distances(centers, centers)
        np.fill_diagonal(gaps, np.inf)
        apart = self.nodes.separation(np.column_stack([cut, cut[gaps.argmin(axis=1)]]), self.blur)
        order = np.argsort(apart)
        return float(apart[order[np.searchsorted(np.cumsum(weight[order]), weight.sum() * quantile)]])

    def _prune(self, count: int, strictness: float) -> np.ndarray:
        """The nodes left by steps 2 and 3. A doubtful split is made if the clear ones under it outweigh the doubt."""
        total, root = self.nodes.weight[-1], len(self.nodes.rows) - 1
        lighter, heavier = np.sort(self.nodes.weight[self.splits], axis=1).T
        # A tail or a background looks more separate than it is, so an uneven split must be clearer.
        uneven = 1 + np.log(heavier / lighter) / 6
        needed = _CLEAR * strictness * uneven
        gains = np.minimum(self.apart / needed, 2.0) - 1
        least = np.minimum(_LEAST_SHARE * total / count, np.maximum(heavier / 10, total / 1000))
        specks = lighter < min(_LEAST_ROWS * self.nodes.unit, total / 25)
        chips = (lighter < least) | (self.nodes.rows[self.splits].min(axis=1) < 3) | specks
        gains = np.where(chips, 0.0, np.maximum(gains, gains / 3) * lighter)
        if count > 1:  # Among well separated clusters, a close pair is more suspect.
            needed = np.clip(0.6 * self.cuts[count], _HALVES, _FLAT) * (uneven if count <= 3 else 1.0)
            gains[: count - 1] = np.where((self.apart >= needed * strictness) & ~specks, total, 0.0)[: count - 1]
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
    """The index by number of clusters, zero under two, while the rows are three times as many."""
    rows = max(sketch.weight.sum(), len(sketch.weight))
    most = int(min(MOST_CLUSTERS * 4 // 3, nodes.leaves, max(2, nodes.rows[-1] / 3)))
    rises = np.cumsum(np.append(0.0, nodes.merges.heights))[::-1][:most]
    inside = nodes.error[: nodes.leaves].sum() + (0.0 if sketch.axes is None else sketch.error.sum())
    between, within, count = rises[0] - rises[1:], rises[1:] + inside, np.arange(2, most + 1)
    return np.append([0.0, 0.0], between / (count - 1) / (within + 1e-24 * rises[0] + 1e-300) * (rows - count))
