"""How far each column spreads within groups, unmoved by outliers, flags and rare values."""

import numpy as np

from birchstream.encoding.profile import profile
from birchstream.encoding.valleys import find_groups
from birchstream.tree.features import Features

DISCRETE_FLOOR = 1 / 8
"""Added to a discrete column's variance, in squared grains: cutting a flag then looks like cutting a Gaussian."""
RARE = 0.05
"""A column that is off its mode in a smaller share of the rows counts for more, so that those rows stand out."""
_RAREST_BOOST = 6.0
_FLAG_STEP = 3.0
"""A flag's step, squared, in units."""
_DOUBT = 10.0
"""A spread within groups that rests on this many entries is believed by half."""
_FAR, _MOST_FAR = 4.5, 0.02
"""Entries so many deviations from their group, up to this share of the weight, are left out of its spread."""
_WIDEST_GROUPS = 0.03
"""The share of the weight whose spread is capped, so that scattered junk does not set a column's unit."""


class Spreads:
    """The variances of some entries' columns. Inside, entries are centred, span about one and weigh one in all."""

    def __init__(self, features: Features, coded: np.ndarray) -> None:
        low, high, middle, mode, grain = profile(features)
        # Far entries would be groups of their own, and ordinary groups would be cut up on the way to them.
        measured = np.isnan(mode) & ~coded
        outside = (np.abs(features.mean - (low + high) / 2) > high - low) & measured & (features.present > 0)
        if 0 < features.weight[far := outside.any(axis=1)].sum() <= _MOST_FAR * features.weight.sum():
            features = features[~far]
        variance, weight = features.variance, features.weight.sum()
        span = np.where(coded, 1.0, high - low)
        if not span.all():
            farthest = (np.abs(features.mean - middle) * (features.present > 0) + np.sqrt(variance)).max(axis=0)
            span = np.where(span > 0, span, farthest)
        span = np.maximum(span, 1e-140)
        drawn_in = np.clip(features.mean, low - span / 2, high + span / 2)
        mean, share = (drawn_in - middle) / span, features.present / weight
        variance = np.minimum(variance * (drawn_in == features.mean), 1e20 * span**2) / span**2
        self._entries = Features(features.weight / weight, mean, share * variance, share)
        self._whole, self._span, self._coded = self._entries.whole, span, coded
        self._variance, self._measured = variance, measured
        self._floor = np.where(coded, 2.0, (grain / span) ** 2) * DISCRETE_FLOOR
        # The least share of an entry's rows that can be off the mode, given their mean and variance.
        gap = np.square(mean - (mode - middle) / span)
        self._off_mode = np.where(np.isnan(mode), 1, gap / np.maximum(gap + variance, 1e-300)) * (share > 0)
        self.total = self._whole.variance[0] * span**2

    def within_groups(self, *, deep: bool = False) -> np.ndarray:
        """Each column's squared unit, or zero if it varies too rarely to tell. For a slot of a code, its variance."""
        labels = find_groups(self._entries, self._floor, deep=deep)
        labels = self._without_far_entries(labels)
        groups = self._entries.pooled(labels)
        present, total = np.maximum(self._whole.present[0], 1e-300), self._whole.variance[0]
        # Rows on a column's mode say little of its unit: a flag's follows from its step, however rare the flag is.
        off, off_entries = _sums(self._off_mode * self._entries.present, labels), _sums(self._off_mode, labels)
        rarity = np.maximum(off.sum(axis=0) / present, 1e-300)
        overall = total / np.minimum(_FLAG_STEP * rarity, 1)
        varies = groups.variance > 1e-12 * total
        within = _robust_mean(groups.ssd, np.minimum(_FLAG_STEP * off, groups.present) * varies)
        doubt = _DOUBT / (_DOUBT + (off_entries * varies).sum(axis=0))
        units = np.maximum(within ** (1 - doubt) * overall**doubt, self._floor)
        units *= np.clip(rarity / RARE, _RAREST_BOOST**-2, 1)
        units[(rarity < RARE) & (off_entries.sum(axis=0) < 2 * _DOUBT)] = 0
        return np.where(self._coded, groups.ssd.sum(axis=0) / present, units) * self._span**2

    def _without_far_entries(self, labels: np.ndarray) -> np.ndarray:
        """The labels, with -1 for a few entries that lie far from their group in some measurement."""
        entries, groups = self._entries, self._entries.pooled(labels)
        within = groups.ssd.sum(axis=0) / np.maximum(groups.present.sum(axis=0), 1e-300) + self._floor
        sharpness = np.divide(1, within, out=np.zeros(len(within)), where=self._measured & (within > 1e-12))
        squares = (np.square(entries.mean - groups.mean[labels]) + self._variance) * (entries.present > 0)
        distance = (squares * sharpness).max(axis=1)
        far = np.flatnonzero(distance > _FAR**2)
        far = far[np.argsort(-distance[far], kind="stable")]
        labels[far[np.cumsum(entries.weight[far]) <= _MOST_FAR]] = -1
        return labels


def _sums(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return Features(np.ones(len(values)), values, values, values).pooled(labels).present


def _robust_mean(ssd: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each column's pooled variance, with that of its widest groups capped."""
    variance = np.divide(ssd, weight, out=np.zeros(ssd.shape), where=weight > 1e-100)
    order = np.argsort(variance, axis=0, kind="stable")
    variance, weight = np.take_along_axis(variance, order, 0), np.take_along_axis(weight, order, 0)
    passed = np.cumsum(weight, axis=0)
    cap = np.where(passed - weight < (1 - _WIDEST_GROUPS) * passed[-1], variance, 0).max(axis=0)
    return (np.minimum(variance, 4 * cap) * weight).sum(axis=0) / np.maximum(passed[-1], 1e-300)
