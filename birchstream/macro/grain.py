"""Which columns are discrete: counts, flags, and the slots of a category's code."""

from typing import NamedTuple

import numpy as np

from birchstream.macro.separation import row_weight
from birchstream.tree.features import Features

_CODE = 4
"""At least this many columns in a row that always change together are the code of a category."""
_RELATED = 0.03
"""A correlation that passes chance by less than this is none."""


class Grain(NamedTuple):
    step: np.ndarray
    """For each column, the step between its values if they are discrete, else 0."""
    flags: np.ndarray
    """The columns of two values."""
    nominal: np.ndarray
    """Those, and the columns of codes."""

    @classmethod
    def of(cls, features: Features) -> "Grain":
        some = features[:: min(features.mean.size // 2**16, len(features) // 256) + 1]
        exact = some.ssd == 0
        columns = np.flatnonzero(exact.any(axis=0))
        step, flags = np.zeros(features.width), np.zeros(features.width, np.bool_)
        gaps = np.diff(np.sort(np.where(exact, some.mean, np.nan).T[columns], axis=1), axis=1)
        ties, steps = (gaps == 0).sum(axis=1), (gaps > 0).sum(axis=1)
        if steps.any():
            gaps = np.sort(np.where(gaps > 0, gaps, np.inf), axis=1)
            median = gaps[np.arange(len(gaps)), np.maximum(steps - 1, 0) // 2]
            discrete = (steps > 0) & ((ties >= steps) | ((steps >= 4) & (median < 1.01 * gaps[:, 0])))
            # The widest of the usual steps, since a logarithm of counts has uneven ones.
            step[columns] = np.where((gaps <= 4 * median[:, None]) & discrete[:, None], gaps, 0.0).max(axis=1)
            flags[columns] = (steps == 1) & (2 * (ties + 2) > len(exact))
        if some.has_nulls and flags.any():
            types = np.flatnonzero(flags)[_tell_presence(some, flags)]
            step[types], flags[types] = 0.0, False
        leader = leaders(some.mean)
        return cls(step, flags, flags | (np.bincount(leader)[leader] >= _CODE))


def leaders(rows: np.ndarray) -> np.ndarray:
    """For each column, the first of the run of columns whose values change from row to row exactly when its own do."""
    same = rows[1:] == rows[:-1]
    same = same[~same.all(axis=1)]
    follows = (same[:, 1:] == same[:, :-1]).all(axis=0) & same[:, 1:].any(axis=0) & ~same[:, 1:].all(axis=0)
    return np.maximum.accumulate(np.where(np.append(False, follows), 0, np.arange(rows.shape[1])))


def unrelated_flags(features: Features, flags: np.ndarray) -> np.ndarray:
    """The flags that go with no other column, if there are others to go by. They only scatter the rows.

    The flags of one category exclude each other, so between flags only a positive correlation counts.
    """
    unrelated = np.zeros(features.width, np.bool_)
    if flags.any() and (features.whole.ssd[0, ~flags] > 0).any():
        whole = features.whole
        spread = np.sqrt(np.where(whole.ssd > 0, whole.ssd, np.inf))
        scores = (features.mean - whole.mean) * np.sqrt(features.weight[:, None]) / spread
        correlation = scores[:, flags].T @ scores
        correlation[np.arange(flags.sum()), np.flatnonzero(flags)] = 0
        chance = 4 / np.sqrt(whole.weight[0] / row_weight(features))
        unrelated[flags] = np.where(flags, correlation, np.abs(correlation)).max(axis=1) < _RELATED + chance
    return unrelated


def _tell_presence(features: Features, flags: np.ndarray) -> np.ndarray:
    """Which flags say whether a row has some other column. Such a one is the row's type, and no mere step."""
    exact = features.ssd[:, flags] == 0
    raised = np.sign(features.mean[:, flags] - features.whole.mean[:, flags]) * exact
    has = np.where(features.present > 0, 1.0, -1.0)
    agree: np.ndarray = (np.abs(raised.T @ has[:, has.std(axis=0) > 0]) == exact.sum(axis=0)[:, None]).any(axis=1)
    return agree
