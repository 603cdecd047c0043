"""A few points that label rows nearly as all the entries would, for a much shorter search.

This is the condensed nearest neighbour rule (Hart, 1968), in a few rounds: start from each cluster's heaviest entry
and a sample by weight, and add entries that those would label wrongly.
"""

import numpy as np

from birchstream.macro.sketch import evenly
from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest

_FIRST, _ADDED, _ROUNDS = 96, 64, 3
_FEW = 400
"""So few entries are all kept."""


def prototypes(features: Features, labels: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """The numbers of the entries to search. Entries with negative labels are left out."""
    entries = np.flatnonzero(labels >= 0)
    if len(entries) <= _FEW:
        return entries
    points, weight, labels = features.mean[entries], features.weight[entries], labels[entries]
    order = np.lexsort((-weight, labels))
    kept = np.union1d(order[np.diff(labels[order], prepend=-1) > 0], order[evenly(weight[order], _FIRST)])
    nearest, squared = Nearest(points[kept], scale).find(points)
    found = labels[kept][nearest]
    for _ in range(_ROUNDS):
        if not len(wrong := order[(found != labels)[order]]):
            break
        added = wrong if len(wrong) <= _ADDED else np.unique(wrong[evenly(weight[wrong], _ADDED)])
        nearest, nearer = Nearest(points[added], scale).find(points)
        found, squared = np.where(nearer < squared, labels[added][nearest], found), np.minimum(nearer, squared)
        kept = np.append(kept, added)
    return entries[np.union1d(kept, np.flatnonzero(found != labels))]
