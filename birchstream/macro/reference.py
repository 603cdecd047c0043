"""Is there structure? Rows drawn from the entries, beside a reference sample that has none.

Any neighbour graph has communities, so their modularity means something only beside that of rows with no groups. The
reference keeps each column's values and the columns' rank correlations, and nothing else: it is a Gaussian copula. So
skew, heavy tails, flags and counts are not taken for structure. This is the idea of the gap statistic (Tibshirani,
Walther and Hastie, 2001).

Rows are drawn with their entries' spread, because the means alone lie in clumps that the tree's nodes made.
"""

import numpy as np

from birchstream.macro.grain import leaders
from birchstream.macro.louvain import Graph, modularity
from birchstream.macro.neighbours import neighbours
from birchstream.macro.separation import row_weight
from birchstream.macro.sketch import evenly
from birchstream.macro.space import Space
from birchstream.tree.features import Features

_ROWS, _NEIGHBOURS = 640, 6
_MIXED = 12
"""A reference row is a sum of this many rows with random signs, which is nearly Gaussian and as correlated."""


class Sample:
    """Rows drawn at even steps of the weight, in order of their `groups`."""

    def __init__(self, features: Features, space: Space, groups: np.ndarray) -> None:
        self._space, self._random = space, np.random.default_rng(0)
        order = np.argsort(groups, kind="stable")
        drawn = order[evenly(features.weight[order], _ROWS)]
        # Copies of a row are no evidence of a group, and an entry of a few rows shows no more than those.
        repeats = np.arange(_ROWS) - np.maximum.accumulate(np.arange(_ROWS) * (np.diff(drawn, prepend=-1) != 0))
        rows = np.where(features.ssd[drawn].any(axis=1), features.weight[drawn] / row_weight(features), 1.0)
        drawn = drawn[repeats < np.maximum(rows, 1.0)]
        means, variance = features.mean[drawn], features.ssd[drawn] / features.weight[drawn, None]
        if space.projected:
            means, variance = space.points[drawn], variance @ space.axes**2
        self.rows = means - means[0] + np.sqrt(variance) * self._random.standard_normal(means.shape)
        self._groups = groups[drawn]

    def likeness(self) -> tuple[float, float]:
        """Two ratios to a reference made within each group. Both are about 1, and fall with any structure.

        The first is of one less the graph's modularity, and the second of the usual distance to a neighbour.
        """
        if len(self.rows) <= 4 * _NEIGHBOURS:
            return 1.0, 1.0
        samples = self.rows, np.take_along_axis(self.rows, _sources(self.rows, self._groups, self._random), axis=0)
        if not self._space.projected:
            samples = samples[0] @ self._space.axes, samples[1] @ self._space.axes
        # Copies of a row would all choose the same few of their number as neighbours.
        tremor = self._random.standard_normal(self.rows.shape) * 1e-4 * (samples[0].std() or 1.0)
        shuffled = self._random.permutation(len(self.rows))
        own, reference = (_measures((sample + tremor)[shuffled]) for sample in samples)
        return own[0] / reference[0], own[1] / reference[1]


def _sources(rows: np.ndarray, groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each cell of the reference, the row of its group that it is taken from. `groups` are in order."""
    (count, width), columns = rows.shape, np.arange(rows.shape[1])
    first, size = np.searchsorted(groups, groups), np.bincount(groups)[groups]
    order = _sorted_within(groups, rows, random)
    place = (np.arange(count) - first + 0.5) / size
    scores = np.empty((count, width))
    scores[order, columns] = (place**0.14 - (1 - place) ** 0.14)[:, None]  # Tukey's stand-in for the normal quantile.
    picks = first + (random.random((_MIXED, count)) * size).astype(np.int64)
    gaussian = np.einsum("pr,prc->rc", random.choice([-1.0, 1.0], picks.shape), scores[picks])
    sources = np.empty((count, width), np.int64)
    sources[_sorted_within(groups, gaussian, random), columns] = order
    # Columns whose values always change together are one category's code, and move as one.
    return sources[:, leaders(rows)]


def _sorted_within(groups: np.ndarray, values: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """For each column, the rows by group and then by value. Ties fall in no order that columns share."""
    span = np.ptp(values, axis=0)
    ties = random.random(values.shape[::-1]) * 1e-9
    ranks = ((values - values.min(axis=0)) / np.where(span > 0, 2 * span, 1.0)).T + groups + ties
    return np.argsort(ranks, axis=1).T


def _measures(rows: np.ndarray) -> tuple[float, float]:
    nearest, distance = neighbours(rows, _NEIGHBOURS)
    usual = np.exp(np.log(distance[:, 2:].mean(axis=1) + 1e-300).mean())
    return 1 - modularity(Graph.of(nearest, np.ones(nearest.shape))), float(usual)
