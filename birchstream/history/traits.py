"""What sets each cluster apart from the others."""

from typing import Any

import numpy as np

from birchstream.history.measures import Measure, measured, separation, share_separation, shift
from birchstream.history.shares import Shares
from birchstream.tree.features import Features

MOST_TRAITS = 5

_LEAST_SHARE = 0.1
"""A value that a cluster has less of does not describe it."""


def traits(clusters: Features, measures: list[Measure], keys: list[Shares]) -> list[list[dict[str, Any]]]:
    """For each cluster, the columns in which it differs most from the rest, strongest first.

    `value` is its centre and `other` that of the rest, in the user's units; with a `category`, both are its shares.
    `strength` is their distance in standard deviations.
    """
    found: list[list[dict[str, Any]]] = [[] for _ in range(len(clusters))]
    if len(clusters) < 2:
        return found
    for shares in keys:
        for cluster, trait in _telling_values(shares):
            found[cluster].append(trait)
    own = measured(clusters, measures)
    rest = _others(own)
    strengths = separation(own, rest)
    strengths[np.array([measure.of_nulls for measure in measures], bool) & (own.mean < rest.mean + _LEAST_SHARE)] = 0
    for cluster, each in enumerate(found):
        for slot in np.argsort(-strengths[cluster], kind="stable")[:MOST_TRAITS]:
            if strength := strengths[cluster, slot]:
                each.append(measures[slot].shift(own.mean[cluster, slot], rest.mean[cluster, slot], strength))
    return [sorted(each, key=lambda trait: -trait["strength"])[:MOST_TRAITS] for each in found]


def _telling_values(shares: Shares) -> list[tuple[int, dict[str, Any]]]:
    """A key is told by the value that a cluster has more of, not by one that it lacks."""
    counts, weight = shares.counts, shares.weight
    cluster, places = counts.feature, np.unique(counts.value, return_inverse=True)[1]
    own = np.minimum(counts.weight / weight[cluster], 1.0)
    rest = np.maximum(weight.sum() - weight[cluster], 1e-300)
    other = np.clip((np.bincount(places, counts.weight)[places] - counts.weight) / rest, 0.0, 1.0)
    strength = share_separation(own, other)
    chosen, names = shares.top(np.where(own >= _LEAST_SHARE, (own - other).round(9), 0.0), 1)
    return [
        (cluster[at], shift(shares.key.column.name, name, own[at], other[at], strength[at]))
        for at, name in zip(chosen, names, strict=True)
    ]


def _others(each: Features) -> Features:
    """For each feature, all the others pooled."""
    present = np.maximum(each.present.sum(axis=0) - each.present, 0.0)
    origin = each.whole.mean if each.width else each.mean
    gaps = np.where(each.present > 0, each.mean - origin, 0.0)
    sums, squares = each.present * gaps, each.ssd + each.present * gaps**2
    mean = np.divide(sums.sum(axis=0) - sums, present, out=np.zeros(present.shape), where=present > 0)
    ssd = np.maximum(squares.sum(axis=0) - squares - present * mean**2, 0.0)
    return Features(each.weight.sum() - each.weight, origin + mean, ssd, present)
