"""Stand-ins for the columns that a feature has never seen."""

import numpy as np

from birchstream.tree.features import Features
from birchstream.tree.nearest import Nearest

_MOST_DONORS = 128


def fill_gaps(features: Features, scale: np.ndarray) -> Features:
    """Give each feature, in a column that it has no value of, the mean of the nearest feature that has one.

    Only distances see the stand-ins. They have no weight, so they never enter a pooled mean or spread.
    """
    if not features.has_nulls or (known := features.present > 0).all():
        return features
    rows = np.where(known, features.mean, np.nan)
    rough = np.where(known, features.mean, features.whole.mean)
    mean = rough.copy()
    patchy = np.flatnonzero(known.any(axis=0) & ~known.all(axis=0))
    whole = known[:, patchy].all(axis=1)
    searches: dict[bytes, list[int]] = {}
    common = 4 * whole.sum() >= len(known)
    for column in patchy.tolist():
        searches.setdefault((whole if common else known[:, column]).tobytes(), []).append(column)
    for pattern, columns in searches.items():
        gives = np.frombuffer(pattern, bool)
        donors, takers = np.flatnonzero(gives), np.flatnonzero(~gives)
        if len(searches) > 8:
            donors = donors[:: len(donors) // _MOST_DONORS + 1]
        nearest = donors[Nearest(rough[donors], scale).find(rows[takers], nulls=True)[0]]
        cells = takers[:, None], columns
        mean[cells] = np.where(known[cells], mean[cells], rough[nearest[:, None], columns])
    return Features(features.weight, mean, features.ssd, features.present)
