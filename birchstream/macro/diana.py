"""DIANA: division by splinter groups (Kaufman and Rousseeuw, Finding Groups in Data, 1990, chapter 6).

An entry moves whole, when the first of its rows would. A split's height is the diameter of the group that it splits.
"""

import numpy as np

from birchstream._kernels.jit import helper, kernel, readonly
from birchstream.macro.distances import dissimilarities
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request


def diana(request: Request) -> Answer:
    features, count = request.features, len(request.features)
    table, splits = dissimilarities(features, features, request.angular), Merges.empty(count)
    ranges, sums = (np.arange(count), np.full(count, count)), (np.zeros(count), np.zeros(count))
    _divide(table, readonly(features.weight), *ranges, *sums, *splits)
    return request.cut(Merges(splits.pairs[::-1], splits.heights[::-1]).ascending())


@helper
def _measure(table: np.ndarray, weight: np.ndarray, members: np.ndarray, to_group: np.ndarray) -> float:
    """Sum each member's weighted dissimilarities to the group, and return the group's diameter."""
    diameter = 0.0
    for entry in members:
        total = 0.0
        for other in members:
            total += weight[other] * table[entry, other]
            diameter = max(diameter, float(table[entry, other]) if other != entry else 0.0)
        to_group[entry] = total
    return diameter


@helper
def _splinter(
    table: np.ndarray, weight: np.ndarray, members: np.ndarray, to_group: np.ndarray, to_splinter: np.ndarray
) -> int:
    """Move the splinter group to the front of `members`, and return its size."""
    staying, gone = 0.0, 0.0
    for entry in members:
        staying, to_splinter[entry] = staying + weight[entry], 0.0
    for size in range(len(members) - 1):
        best, keenest = size, -np.inf
        for at in range(size, len(members)):
            entry = members[at]
            keenness = (to_group[entry] - to_splinter[entry]) / (staying - min(weight[entry], 1.0))
            keenness -= to_splinter[entry] / gone if size else 0.0
            if keenness > keenest:
                best, keenest = at, keenness
        if size and keenest <= 0.0:
            return size
        mover = members[best]
        members[best], members[size] = members[size], mover
        staying, gone = staying - weight[mover], gone + weight[mover]
        for entry in members:
            to_splinter[entry] += weight[mover] * table[mover, entry]
    return len(members) - 1


@kernel
def _divide(
    table: np.ndarray,
    weight: np.ndarray,
    order: np.ndarray,
    end: np.ndarray,
    to_group: np.ndarray,
    to_splinter: np.ndarray,
    pairs: np.ndarray,
    heights: np.ndarray,
) -> None:
    """Each group is the range of `order` from some `start` to `end[start]`. A group is split before its parts."""
    step = 0
    for start in range(len(order)):
        while end[start] - start > 1:
            members = order[start : end[start]]
            heights[step] = _measure(table, weight, members, to_group)
            size = _splinter(table, weight, members, to_group, to_splinter) if heights[step] else len(members) // 2
            pairs[step, 0], pairs[step, 1] = members[0], members[size]
            end[start + size], end[start] = end[start], start + size
            step += 1
