"""The linkages that need the table of all pairs: complete, average and group-average (GAAC).

The order of merges is found as in `centers.py`, and the table is kept by the updates of Lance and Williams.
"""

from typing import Any, NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import first_least, per_lane, upper_dissimilarities
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request

_COMPLETE, _AVERAGE, _GAAC = range(3)
_AHEAD = 64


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
    origins: np.ndarray
    weight: np.ndarray
    inside: np.ndarray
    """The sum of dissimilarities over the ordered pairs of different rows of a group."""
    pairs: np.ndarray
    """The weight of those pairs."""
    ended: np.ndarray
    """Infinite for a group that has merged into an earlier one, else zero."""
    bound: np.ndarray
    costs: np.ndarray
    alive: np.ndarray
    partner: np.ndarray
    searched: np.ndarray
    changed: np.ndarray


def _link(request: Request, rule: int) -> Answer:
    count, weight = len(request.features), request.features.weight
    (table, origins), merges = upper_dissimilarities(request.features, request.angular), Merges.empty(count)
    inside, pairs = weight**2 * table[origins + np.arange(count)], weight * np.maximum(weight - 1, 0.0)
    sums = per_lane(weight, 1.0), per_lane(inside), per_lane(pairs), per_lane(np.zeros(count), np.inf)
    searches = *np.full((2, len(sums[0])), np.inf), np.arange(count), *np.zeros((3, count), np.int64)
    _agglomerate(_Groups(table, origins, *sums, *searches), rule, *merges)
    return request.cut(merges)


@inline
def _mean_inside(groups: _Groups, group: int, between: Any, weight: Any, inside: Any, pairs: Any) -> Any:
    """The mean dissimilarity in the union of a group with another, or with each of a vector of others."""
    crossing = weight * (2.0 * groups.weight[group])
    return (inside + groups.inside[group] + between * crossing) / (pairs + groups.pairs[group] + crossing)


@helper
def _search(groups: _Groups, group: int, step: int, rule: int) -> None:
    if group + 1 == len(groups.origins):
        return
    origin = groups.origins[group]
    for at in range(group - group % WIDE_LANES, len(groups.costs), WIDE_LANES):
        cost = simd.load(groups.table, origin + at)
        if rule == _GAAC:
            others = simd.load(groups.weight, at), simd.load(groups.inside, at), simd.load(groups.pairs, at)
            cost = _mean_inside(groups, group, cost, others[0], others[1], others[2])
        simd.store(groups.costs, at, cost + simd.load(groups.ended, at))
    best = first_least(groups.costs, group + 1, len(groups.origins))
    groups.bound[group], groups.partner[group], groups.searched[group] = groups.costs[best], best, step


@helper
def _merge(groups: _Groups, left: int, right: int, living: int, rule: int) -> None:
    table, origins, weight, alive = groups.table, groups.origins, groups.weight, groups.alive
    crossing = 2.0 * weight[left] * weight[right]
    groups.inside[left] += groups.inside[right] + crossing * table[origins[left] + right]
    groups.pairs[left] += groups.pairs[right] + crossing
    weight[left] += weight[right]
    share, place = weight[right] / weight[left], 0
    groups.ended[right] = groups.bound[right] = np.inf
    while simd.get(alive, place) < right:  # Down a column, where every cell is on another cache line.
        other, ahead = simd.get(alive, place), simd.get(alive, min(place + _AHEAD, living - 1))
        simd.prefetch(table, simd.get(origins, ahead) + right)
        simd.prefetch(table, simd.get(origins, min(left, ahead)) + max(left, ahead))
        at = simd.get(origins, min(left, other)) + max(left, other)
        one, two = simd.get(table, at), simd.get(table, simd.get(origins, other) + right)
        merged = max(one, two) if rule == _COMPLETE else one + share * (two - one)
        simd.put(table, at, merged)
        if rule == _GAAC and other < left:  # Only here can a union be cheaper to join than both of its parts.
            cost = _mean_inside(groups, left, merged, weight[other], groups.inside[other], groups.pairs[other])
            if cost <= groups.bound[other]:
                groups.bound[other], groups.searched[other] = cost, -1
        place += 1
    for later in range(place, living - 1):
        simd.put(alive, later, simd.get(alive, later + 1))
    for other in range(right + 1, len(origins), WIDE_LANES):  # Along the two rows.
        at, rest = origins[left] + other, len(origins) - other
        ones, twos = simd.load_first(table, at, rest), simd.load_first(table, origins[right] + other, rest)
        row = simd.maximum(ones, twos) if rule == _COMPLETE else ones + share * (twos - ones)
        simd.store_first(table, at, row, rest)


@kernel
def _agglomerate(groups: _Groups, rule: int, pairs: np.ndarray, heights: np.ndarray) -> None:
    step, count = 0, len(groups.origins)
    for group in range(count):
        _search(groups, group, step, rule)
    while step < len(heights):
        left = first_least(groups.bound, 0, count)
        right = groups.partner[left]
        if groups.changed[right] <= groups.searched[left]:
            pairs[step, 0], pairs[step, 1], heights[step] = left, right, groups.bound[left]
            _merge(groups, left, right, count - step, rule)
            step += 1
            groups.changed[left] = groups.changed[right] = step
        _search(groups, left, step, rule)
