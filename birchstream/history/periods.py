"""Periods side by side under one clustering: the rows and measures of each cluster and each common value."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.history.measures import Measure, measured, separation
from birchstream.history.shares import Key
from birchstream.history.summary import NOISE, Summary
from birchstream.history.value_counts import Groups, ValueCounts
from birchstream.history.variation import FITFUL, LONE, STEADY, Change
from birchstream.tree.features import Features

_GROWTH = 1.2
MOVE = 0.3
"""In standard deviations of the rows that moved."""
_SLIGHT = 0.1
"""In standard deviations of all the rows. A smaller move is not worth telling, however steady the value is."""
_FEWEST_ROWS = 8
_COMMON = 256
"""So many of each period's commonest values are compared."""


class Members(NamedTuple):
    """Which rows some items have: a `share` of each `feature`'s."""

    item: np.ndarray
    feature: np.ndarray
    share: np.ndarray
    items: int

    @classmethod
    def of_shares(cls, shares: np.ndarray) -> "Members":
        """One item, with this share of each feature's rows."""
        feature = np.flatnonzero(shares > 0)
        return cls(np.zeros(len(feature), np.int64), feature, shares[feature], 1)


@dataclass(frozen=True)
class Period:
    summary: Summary
    measures: list[Measure]

    @cached_property
    def features(self) -> Features:
        return measured(self.summary.features, self.measures)

    @cached_property
    def rows(self) -> float:
        return float(self.summary.features.weight.sum() + self.summary.faded)

    def everything(self) -> Members:
        return self._labelled(np.zeros(len(self.features), np.int64), 1)

    def clusters(self) -> Members:
        return self._labelled(self.summary.labels, len(self.summary.ids))

    def values(self, key: Key, values: np.ndarray) -> Members:
        counts = key.counts(self.summary.noted)
        item = pc.index_in(counts.value, pa.array(values)).fill_null(-1).to_numpy()
        feature = counts.feature[item >= 0]
        return Members(item[item >= 0], feature, counts.weight[item >= 0] / self.features.weight[feature], len(values))

    def totals(self, key: Key) -> ValueCounts:
        return key.counts(self.summary.noted).pooled(Groups.of(np.zeros(len(self.features), np.int64), 1))

    def weights(self, members: Members) -> np.ndarray:
        return np.bincount(members.item, members.share * self.features.weight[members.feature], members.items)

    def pooled(self, members: Members) -> Features:
        return self.features[members.feature].weighted(members.share).pooled(members.item, members.items)

    def shares(self, members: Members, item: int) -> np.ndarray:
        """The share of each feature's rows that one item has."""
        own = members.item == item
        return np.minimum(np.bincount(members.feature[own], members.share[own], len(self.features)), 1.0)

    def _labelled(self, labels: np.ndarray, count: int) -> Members:
        feature = np.flatnonzero(labels != NOISE)
        return Members(labels[feature], feature, np.ones(len(feature)), count)


def relabelled(summary: Summary, clustering: Summary) -> Summary:
    features = summary.features
    labels = clustering.label(features.centres, features.has_nulls) if len(features) else np.empty(0, np.int64)
    return replace(summary, labels=labels, ids=clustering.ids)


def common_values(key: Key, periods: list[Period]) -> np.ndarray:
    totals = (period.totals(key) for period in periods)
    return np.unique(np.concatenate([each.value[np.argsort(-each.weight, kind="stable")[:_COMMON]] for each in totals]))


def expectations(before: Period, after: Period, *, by_share: bool) -> np.ndarray:
    """The factors by which a count may differ without having changed.

    Spans of one length compare by count. Others must agree by share, and by rate unless they start together.
    """
    old, new = before.summary, after.summary
    factors = [1.0, after.rows / before.rows if before.rows and after.rows else 1.0]
    if old.start is not None and old.end is not None and new.start is not None and new.end is not None:
        old_length, new_length = old.end - old.start, new.end - new.start
        if old_length == new_length and old.start != new.start and not by_share:
            return np.ones(1)
        if old_length and new_length and old.start != new.start:
            factors[0] = new_length / old_length
    return np.array(factors)


def value_expectations(before: Period, after: Period, was: np.ndarray, now: np.ndarray) -> np.ndarray:
    """As `expectations` by share, for values with these weights. Each is held against the other rows."""
    rate, share = expectations(before, after, by_share=True)
    others = before.rows - was, after.rows - now
    enough = np.minimum(*others) >= _FEWEST_ROWS * after.summary.unit
    return np.array(
        [np.full(len(was), rate), np.divide(others[1], others[0], out=np.full(len(was), share), where=enough)]
    )


def count_change(before: np.ndarray, after: np.ndarray, factors: np.ndarray, lone: np.ndarray) -> Change:
    """The log ratio of numbers of rows, beyond the nearest of the `factors`. Its noise is that of a Poisson count."""
    factor = np.clip(after / np.maximum(before, 1e-300), factors.min(axis=0), factors.max(axis=0))
    due = (before + after) / (1 + factor)
    size = np.log((after + factor / (1 + factor)) / (before + 1 / (1 + factor)) / factor)
    deviance = sum(
        2 * count * np.log(np.maximum(count, 1e-300) / np.maximum(expected, 1e-300))
        for count, expected in ((before, due), (after, due * factor))
    )
    noise = np.where(deviance > 1e-6, np.abs(size) / np.sqrt(np.maximum(deviance, 1e-6)), 1.0)
    sort = np.where(np.minimum(before, after) > 0, STEADY, np.where(lone, LONE, FITFUL))
    return Change(size, noise, np.abs(size) >= np.log(_GROWTH), sort)


def mean_change(before: Features, after: Features, unit: float, spread: np.ndarray) -> Change:
    """The difference of each slot's means. `spread` is each slot's standard deviation in the whole stream, or 0."""
    fewest = np.minimum(before.present, after.present) / unit
    size = np.where(fewest > 0, after.mean - before.mean, 0.0)
    variance = (before.variance + after.variance) / 2 + (size / 20) ** 2
    noise = np.sqrt(2 * variance / np.maximum(fewest, 1e-9))
    large = (separation(after, before) >= MOVE) & (np.abs(size) >= _SLIGHT * spread)
    return Change(size, noise, large & (fewest >= _FEWEST_ROWS), np.where(fewest >= _FEWEST_ROWS, STEADY, FITFUL))
