"""The linkages that need the table of all pairs: complete, average and group-average (GAAC).

The order of merges is found as in `centers.py`. A merge rewrites one row of the table and no column: the other rows
replay the merges that they missed when they are next read, which keeps every access within one row.
"""

from typing import NamedTuple

import numpy as np

from birchstream import simd
from birchstream.jit import helper, kernel
from birchstream.macro.distances import dissimilarities, first_least, per_lane
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request
from birchstream.simd import WIDE_LANES

_COMPLETE, _AVERAGE, _GAAC = range(3)


def complete(request: Request) -> Answer:
    """Merge the two groups whose farthest entries are nearest."""
    return _link(request, _COMPLETE)


def average(request: Request) -> Answer:
    """Merge the two groups with the least mean dissimilarity between a row of one and a row of the other."""
    return _link(request, _AVERAGE)


def gaac(request: Request) -> Answer:
    """Merge the two groups whose union has the least mean dissimilarity between two different rows."""
    return _link(request, _GAAC)


class _Groups(NamedTuple):
    """A group goes by its first entry."""

    table: np.ndarray
    weight: np.ndarray
    inside: np.ndarray
    """The sum of dissimilarities over the ordered pairs of a group's rows."""
    selves: np.ndarray
    """The weight of the pairs of a row with itself."""
    bound: np.ndarray
    costs: np.ndarray
    partner: np.ndarray
    searched: np.ndarray
    changed: np.ndarray
    replayed: np.ndarray
    pairs: np.ndarray
    shares: np.ndarray
    """For each merge, the two groups' shares of their joint weight."""


def _link(request: Request, rule: int) -> Answer:
    features, count = request.features, len(request.features)
    table, merges = dissimilarities(features, features, request.angular), Merges.empty(count)
    weight = features.weight
    sums = per_lane(weight, 1.0), per_lane(weight**2 * table.diagonal()), per_lane(weight * np.minimum(weight, 1.0))
    searches = *np.full((2, table.shape[1]), np.inf), *np.zeros((4, count), np.int64)
    _agglomerate(_Groups(table, *sums, *searches, merges.pairs, np.zeros((count, 2))), rule, merges.heights)
    return request.cut(merges)


@helper
def _replay(groups: _Groups, group: int, step: int, rule: int) -> None:
    table, row = groups.table, group * groups.table.shape[1]
    for missed in range(2 * groups.replayed[group], 2 * step, 2):
        left, right = row + simd.get(groups.pairs, missed), row + simd.get(groups.pairs, missed + 1)
        one, other = simd.get(table, left), simd.get(table, right)
        mean = one * simd.get(groups.shares, missed) + other * simd.get(groups.shares, missed + 1)
        simd.put(table, left, max(one, other) if rule == _COMPLETE else mean)
        simd.put(table, right, np.inf)
    groups.replayed[group] = step


@helper
def _price(groups: _Groups, group: int, start: int, rule: int) -> None:
    """Set `costs` to those of merging a group with each from `start` on. Its row must be up to date."""
    width, weight = groups.table.shape[1], groups.weight[group]
    for at in range(start - start % WIDE_LANES, width, WIDE_LANES):
        cost = simd.load(groups.table, group * width + at)
        if rule == _GAAC:
            other = simd.load(groups.weight, at)
            total = simd.load(groups.inside, at) + groups.inside[group] + cost * other * (2.0 * weight)
            own_pairs = other * other - simd.load(groups.selves, at) + (weight * weight - groups.selves[group])
            cost = total / (own_pairs + other * (2.0 * weight))
        simd.store(groups.costs, at, cost)


@helper
def _search(groups: _Groups, group: int, step: int, rule: int) -> None:
    if group + 1 < len(groups.table):
        _replay(groups, group, step, rule)
        _price(groups, group, group, rule)
        best = first_least(groups.costs, group + 1, len(groups.table))
        groups.bound[group], groups.partner[group], groups.searched[group] = groups.costs[best], best, step


@helper
def _merge(groups: _Groups, left: int, right: int, step: int, rule: int) -> None:
    table, weight, width = groups.table, groups.weight, groups.table.shape[1]
    _replay(groups, left, step, rule)
    _replay(groups, right, step, rule)
    groups.inside[left] += groups.inside[right] + 2.0 * weight[left] * weight[right] * table[left, right]
    groups.selves[left] += groups.selves[right]
    joint = weight[left] + weight[right]
    left_share, right_share, weight[left] = weight[left] / joint, weight[right] / joint, joint
    for at in range(0, width, WIDE_LANES):
        one, other = simd.load(table, left * width + at), simd.load(table, right * width + at)
        merged = simd.maximum(one, other) if rule == _COMPLETE else one * left_share + other * right_share
        simd.store(table, left * width + at, merged)
    table[left, right] = groups.bound[right] = np.inf
    groups.pairs[step, 0], groups.pairs[step, 1] = left, right
    groups.shares[step, 0], groups.shares[step, 1] = left_share, right_share
    groups.replayed[left] = groups.changed[left] = groups.changed[right] = step + 1


@kernel
def _agglomerate(groups: _Groups, rule: int, heights: np.ndarray) -> None:
    step = 0
    for group in range(len(groups.table)):
        _search(groups, group, step, rule)
    while step < len(heights):
        left = first_least(groups.bound, 0, len(groups.table))
        if groups.changed[groups.partner[left]] <= groups.searched[left]:
            heights[step] = groups.bound[left]
            _merge(groups, left, groups.partner[left], step, rule)
            step += 1
            if rule == _GAAC:  # The only rule under which a union can be cheaper to join than both of its parts.
                _price(groups, left, 0, rule)
                for other in range(left):
                    if simd.get(groups.costs, other) <= simd.get(groups.bound, other):
                        groups.bound[other], groups.searched[other] = groups.costs[other], -1
        _search(groups, left, step, rule)
