"""Which leaf entries enter the next baseline.

The tree holds every row, incidents too. An entry is admitted if the last baseline finds it ordinary, which lets the
baseline follow a drift. A far entry is held out, so that a burst hides neither itself nor its next occurrence, until
it proves to be a steady rare group or a lasting change, or until too much is held out for the baseline to be right.

The tree also folds some of a burst into ordinary entries, above all where only a category changed. So the columns that
a group blames are watched, and may not widen.
"""

import numpy as np

from birchstream._kernels.jit import readonly
from birchstream.anomaly.baseline import Baseline
from birchstream.anomaly.bursts import FEWEST
from birchstream.anomaly.groups import CONTINUES
from birchstream.anomaly.spots import BLAME, VALUE, blank_spots, compare, mark_all
from birchstream.encoding.columns import Column
from birchstream.tree.features import Features

_MOST_HELD_OUT = 0.25
_LASTING_RADIUS = 0.3
_STEADY_STRAYS, _STEADY_RADIUS, _STEADY_TRIED = 16, 0.02, 128
_RARE = 0.01
"""A category under this share is kept from growing once a group has blamed it."""


def suspects(baseline: Baseline, rows: np.ndarray, excess: np.ndarray, limit: float) -> tuple[np.ndarray, np.ndarray]:
    """The indices and spots of the rows that are far from every cell, given their excess in the nearest."""
    which = np.flatnonzero(excess > limit)
    spots, far = blank_spots(len(which), rows.shape[1]), np.empty(len(which), bool)
    mark_all(baseline.cells, baseline.columns, readonly(rows[which]), limit, spots, far)
    return which[far], spots[far]


class Admission:
    def __init__(self, columns: list[Column]) -> None:
        roles = np.repeat([column.role for column in columns], [column.size for column in columns])
        self._booleans = roles == "boolean"
        self.choices = self._booleans | (roles == "category")
        self.ceiling = np.full(len(roles), np.inf)
        """Finite for a watched slot. For a category, the largest share that the baseline may give it."""

    def watch(self, spot: np.ndarray, baseline: Baseline) -> None:
        """Start to watch the slots that a new group blames."""
        share = np.where(self.choices, self._rarer_side(baseline.average, baseline.average), 0.0)
        blamed = self._blamed(spot[None], baseline) & (share < _RARE)
        self.ceiling[blamed] = np.minimum(share, self.ceiling)[blamed]

    def admit(
        self,
        leaves: Features,
        baseline: Baseline,
        limit: float,
        *,
        live: np.ndarray,
        lasting: np.ndarray,
        strays: np.ndarray,
        overrun: bool,
    ) -> Features:
        """The entries to build on, given the spots of groups that stay open, of those that end as normal, of strays."""
        rare = self.choices & (baseline.average < _RARE) & np.isinf(self.ceiling)
        rows = np.where(rare, np.nan, leaves.centres) if rare.any() else leaves.centres
        _, excess, nearest = baseline.measure(rows, nulls=bool(rare.any()) or leaves.has_nulls)
        far, spots = suspects(baseline, rows, excess, limit)
        to_live, to_lasting = (compare(spots, groups).min(axis=1, initial=np.inf) for groups in (live, lasting))
        burning = (to_live <= CONTINUES) & (to_live < to_lasting)
        waiting = ~burning & (to_lasting > _LASTING_RADIUS)
        weight, still_blamed = leaves.weight[far], self._blamed(live, baseline)
        if overrun or weight[waiting].sum() > _MOST_HELD_OUT * leaves.weight.sum():
            waiting[:], self.ceiling[~still_blamed] = False, np.inf
        self.ceiling[self._blamed(lasting, baseline)] = np.inf
        heaviest = np.flatnonzero(waiting)[np.argsort(-weight[waiting], kind="stable")[:_STEADY_TRIED]]
        waiting[heaviest[_steady(spots[heaviest], strays)]] = False

        admitted = np.ones(len(leaves), bool)
        if (watched := np.flatnonzero(np.isfinite(self.ceiling) & ~self.choices)).size:
            admitted = _unspoiled(leaves, baseline, nearest, watched, still_blamed[watched])
        admitted[far] = ~(burning | waiting)
        return leaves[admitted] if admitted.any() and not admitted.all() else leaves

    def thinned(self, leaves: Features, rows: float) -> Features:
        """The leaves with each category's share cut to its ceiling, and without categories of a handful of rows."""
        if not self.choices.any():
            return leaves
        average = leaves.whole.mean[0]
        share, handful = self._rarer_side(average, average), min(FEWEST / rows, 0.005)
        allowed = np.where(share <= handful, 0.0, np.minimum(share, self.ceiling))
        factor = np.divide(allowed, share, out=np.ones(len(share)), where=self.choices & (share > 0))
        mean = self._rarer_side(self._rarer_side(leaves.mean, average) * factor, average)
        return Features(leaves.weight, mean, leaves.ssd * factor, leaves.present)

    def _rarer_side(self, values: np.ndarray, average: np.ndarray) -> np.ndarray:
        """The values, with a boolean that is mostly true turned round."""
        return np.where(self._booleans & (average > 0.5), 1 - values, values)

    def _blamed(self, spots: np.ndarray, baseline: Baseline) -> np.ndarray:
        """The slots that some group blames, but for categories that it only lacks."""
        values, blame = (spots[:, plane, : len(self.choices)] for plane in (VALUE, BLAME))
        has = self._rarer_side(values, baseline.average) > 0
        return np.where(self.choices, has & (blame > 0.05), blame > 0.5).sum(axis=0) > 0


def _steady(spots: np.ndarray, strays: np.ndarray) -> np.ndarray:
    """Which spots have a tight cluster of strays about them. Had those come fast, they would be a group."""
    unlike = compare(spots, strays)
    inside, around = (unlike <= _STEADY_RADIUS).sum(axis=1), (unlike <= 4 * _STEADY_RADIUS).sum(axis=1)
    return (inside >= _STEADY_STRAYS) & (3 * inside >= 2 * around)


def _unspoiled(
    leaves: Features, baseline: Baseline, nearest: np.ndarray, watched: np.ndarray, live: np.ndarray
) -> np.ndarray:
    """Which entries are no wider than their cell in the watched slots, nor outside the baseline in the `live` ones."""
    sharpness, usual = baseline.sharpness[:, watched][nearest], baseline.mean[:, watched]
    mean, present = leaves.mean[:, watched], leaves.present[:, watched] > 0
    beyond = np.maximum(mean - usual.max(axis=0), usual.min(axis=0) - mean) * (live & present)
    clean = (np.maximum(beyond, np.sqrt(leaves.variance[:, watched]) / 1.5) * sharpness <= 1).all(axis=1)
    return clean | (leaves.weight[clean].sum() < leaves.weight.sum() / 2)
