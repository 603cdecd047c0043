"""The metric: one multiplier for each slot, from the unscaled leaf entries.

A column's unit is its spread within the groups that `valleys` finds. So a column that separates groups counts for
more than one of noise, and with no groups every column is simply standardised.
"""

import numpy as np

from birchstream.encoding.columns import Column
from birchstream.encoding.spreads import DISCRETE_FLOOR, RARE, Spreads
from birchstream.tree.features import Features

_MOST_CELLS = 2**14
"""Wide entries are thinned to about this many cells."""
_ALIKE = 2.0
"""Numeric columns whose spreads all lie within this factor are taken to share a unit, as coordinates do."""
MANY_COLUMNS, _ALIKE_AMONG_MANY = 12, 3.0
"""The widest and the narrowest of many columns differ by more, though they come from one instrument."""
_ROUNDING = 2.0**-50
"""A smaller deviation than this share of the mean comes from arithmetic, as 0.1 + 0.2 differs from 0.3."""
_PRESENCE_STEP = 6.0
"""Rows of two kinds lie this many units apart."""
_VECTOR_COLUMNS = 16
"""However long, a vector counts as at most this many columns."""


def choose_scales(columns: list[Column], leaves: Features, previous: np.ndarray | None) -> np.ndarray:
    """The scales for these leaf entries, or `previous` if it is close to them."""
    starts, sizes = np.array([(column.start, column.size) for column in columns]).T
    role = np.repeat(["category" if column.is_coded else column.role for column in columns], sizes)

    def by_column(values: np.ndarray) -> np.ndarray:
        return np.repeat(np.add.reduceat(values, starts), sizes)

    whole = leaves.whole
    total = whole.variance[0]
    varies = np.sqrt(total) > _ROUNDING * np.abs(whole.mean[0])
    total = np.where(varies, total, 0)
    units = np.zeros(leaves.width)  # Squared, like all spreads here.
    if varies.any():
        some = _thinned(leaves, max(500, _MOST_CELLS // int(varies.sum())))
        live = some if varies.all() else Features(some.weight, *(array[:, varies] for array in some.arrays[1:]))
        units[varies] = _units(live, role[varies], total[varies], None if previous is None else previous[varies])
    if (parts := np.repeat([column.form == "part" for column in columns], sizes)).any():
        units[parts] = units[parts].mean()
    units = np.where(role == "vector", by_column(units) / np.minimum(np.repeat(sizes, sizes), _VECTOR_COLUMNS), units)
    # A category that the groups explain counts for up to three times as much as one that they do not.
    varies = by_column(total) > 0
    unexplained = np.divide(by_column(units), by_column(total), out=np.ones(leaves.width), where=varies)
    units = np.where(role == "category", np.minimum(unexplained, 1) + DISCRETE_FLOOR, units)
    # A constant shows no unit, but a change by a tenth of its value should be seen.
    guess = np.where((whole.mean[0] == 0) | (role != "numeric"), 1.0, np.maximum(np.abs(whole.mean[0]) / 10, 1e-100))
    guess = np.where(whole.present[0] > 0, guess, np.repeat([column.spread or 1.0 for column in columns], sizes))
    units = np.where(role == "presence", _PRESENCE_STEP**-2, units)
    scales = 1 / np.where(units > 1e-290, np.sqrt(units), guess)
    return previous if previous is not None and not _moved(np.log(scales / previous)[varies]) else scales


def _units(features: Features, role: np.ndarray, total: np.ndarray, previous: np.ndarray | None) -> np.ndarray:
    """The squared unit of each slot that varies."""
    spreads, numeric = Spreads(features, role == "category"), role == "numeric"
    units = spreads.within_groups()
    units = np.where((units > 0) | (role == "category"), units, total / RARE)
    shared = _alike(units[numeric])
    if not shared and _alike(spreads.total[numeric]):
        # A shallow valley may be found in one coordinate and missed in the next, which must not skew the plane.
        was_shared = previous is not None and np.ptp(previous[numeric]) == 0
        shared = was_shared or _alike(spreads.within_groups(deep=True)[numeric])
    if shared:
        units[numeric] = np.exp(np.log(units[numeric]).mean())
    return units


def _alike(variances: np.ndarray) -> bool:
    factor = _ALIKE if len(variances) < MANY_COLUMNS else _ALIKE_AMONG_MANY
    return len(variances) > 1 and variances.max() < factor**2 * variances.min()


def _moved(changes: np.ndarray) -> bool:
    """Whether changes in the logarithms of the scales are worth rebuilding the tree for."""
    return bool(len(changes) and (changes.std() > 0.07 or np.abs(changes).max() > 0.4))


def _thinned(features: Features, count: int) -> Features:
    """A systematic sample by weight, which keeps every heavy entry."""
    if len(features) <= count:
        return features
    step = features.weight.sum() / count
    draws = np.diff(np.floor(np.cumsum(features.weight) / step + 0.5), prepend=0)
    kept, weight = features[draws > 0], draws[draws > 0] * step
    factor = (weight / kept.weight)[:, None]
    return Features(weight, kept.mean, kept.ssd * factor, kept.present * factor)
