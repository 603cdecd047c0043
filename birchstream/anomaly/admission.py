"""Which leaf entries enter the next baseline.

The tree holds every row, incidents too. An entry is admitted if the last baseline finds it ordinary, which lets the
baseline follow a drift. A far entry is held out, so that a burst neither hides itself nor its next occurrence, until
it proves to be a steady rare group or a lasting change, or until too much is held out for the baseline to be right.
"""

import numpy as np

from birchstream.anomaly.baseline import Baseline, centres
from birchstream.anomaly.bursts import FEWEST
from birchstream.anomaly.groups import CONTINUES
from birchstream.anomaly.spots import blank_spots, compare, mark_all
from birchstream.jit import readonly
from birchstream.tree.features import Features

_MOST_HELD_OUT = 0.25
_STEADY_STRAYS = 16
_STEADY_RADIUS = 0.02
_STEADY_TRIED = 128


def suspects(baseline: Baseline, rows: np.ndarray, limit: float, doubt: float = 1.0) -> tuple[np.ndarray, ...]:
    """The rows whose excess is over `doubt * limit`, their spots, and whether each is far from every cell."""
    which = np.flatnonzero(baseline.measure(rows, nulls=True)[1] > doubt * limit)
    spots, far = blank_spots(len(which), rows.shape[1]), np.empty(len(which), bool)
    mark_all(baseline.cells, baseline.columns, readonly(rows[which]), limit, spots, far)
    return which, spots, far


def admit(
    leaves: Features,
    baseline: Baseline,
    limit: float,
    *,
    live: np.ndarray,
    lasting: np.ndarray,
    strays: np.ndarray,
    overrun: bool,
) -> tuple[np.ndarray, bool]:
    """A mask of the admitted entries, and whether all were let in but those of `live` groups.

    `live`, `lasting` and `strays` are spots: of the groups that stay open, of those that become normal, and of strays.
    """
    which, spots, far = suspects(baseline, centres(leaves), limit, 0.5 if len(live) else 1.0)
    weight = leaves.weight[which]
    to_live = compare(spots, live).min(axis=1, initial=np.inf)
    to_lasting = compare(spots, lasting).min(axis=1, initial=np.inf)
    burning = (to_live <= CONTINUES) & (to_live < to_lasting)
    waiting = far & ~burning & (to_lasting > CONTINUES)
    amnesty = overrun or weight[waiting].sum() > _MOST_HELD_OUT * leaves.weight.sum()
    if amnesty:
        waiting[:] = False
    elif len(strays) >= _STEADY_STRAYS:
        heaviest = np.flatnonzero(waiting)[np.argsort(-weight[waiting], kind="stable")[:_STEADY_TRIED]]
        unlike = compare(spots[heaviest], strays)
        inside, around = (unlike <= _STEADY_RADIUS).sum(axis=1), (unlike <= 4 * _STEADY_RADIUS).sum(axis=1)
        waiting[heaviest[(inside >= _STEADY_STRAYS) & (3 * inside >= 2 * around)]] = False
    admitted = np.ones(len(leaves), bool)
    admitted[which[burning | waiting]] = False
    return (admitted, bool(amnesty)) if admitted.any() else (~admitted, True)


def tainted(leaves: Features, baseline: Baseline, columns: np.ndarray) -> np.ndarray:
    """Which entries stray by three deviations in one of some columns, as those do that absorbed part of a burst."""
    nearest = baseline.measure(centres(leaves), nulls=True)[2]
    gap = (leaves.mean - baseline.mean[nearest]) * (leaves.present > 0)
    return (np.sqrt(gap**2 + leaves.variance) * baseline.sharpness[nearest] > 3)[:, columns].any(axis=1)


def thin_categories(leaves: Features, rows: float, choices: np.ndarray, ceiling: np.ndarray) -> Features:
    """The leaves with each category's share cut to its `ceiling`, and without categories of only a handful of rows.

    A category moves a row too little for the tree to set it apart, so an incident's rows hide in ordinary entries.
    """
    share = leaves.pooled().mean[0]
    handful = min(FEWEST, 0.005 * rows) / rows
    allowed = np.where(share <= handful, 0.0, np.minimum(share, ceiling))
    factor = np.divide(allowed, share, out=np.ones(len(share)), where=choices & (share > 0))
    if (factor == 1).all():
        return leaves
    return Features(leaves.weight, leaves.mean * factor, leaves.ssd * factor, leaves.present)
