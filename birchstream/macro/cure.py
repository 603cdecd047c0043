"""CURE (Guha, Rastogi and Shim, 1998): merge the groups whose scattered representatives are nearest.

Representatives are entries' means, shrunk toward the group's centre. Given a number of clusters, small groups are
outliers, and their entries join the nearest other entry.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import PANEL, first_least, from_squared, lanes, panels_of, place, to_panel, vacate
from birchstream.macro.merges import Merges
from birchstream.macro.request import Answer, Request
from birchstream.macro.strays import without_strays

_REPRESENTATIVES = 250
"""Far more than the paper's ten: with few, a large cluster breaks where they leave gaps."""
_SHRINK = 0.25


class _Groups(NamedTuple):
    """A group goes by its first entry. An entry's slot in `panels` holds its shrunk mean while it represents."""

    points: np.ndarray
    shrunk: np.ndarray
    centers: np.ndarray
    weight: np.ndarray
    panels: np.ndarray
    bound: np.ndarray
    gaps: np.ndarray
    owner: np.ndarray
    chosen: np.ndarray
    """Each group's representatives, of which there are `size`."""
    size: np.ndarray
    partner: np.ndarray
    searched: np.ndarray
    changed: np.ndarray
    members: np.ndarray


def cure(request: Request) -> Answer:
    points, weight = request.sketch.points, request.features.weight
    count, merges = len(points), Merges.empty(len(points))
    groups = _Groups._make(
        [
            readonly(points),
            *np.array([points, points], order="C"),
            np.array(weight),
            panels_of(points),
            *np.full((2, lanes(count)), np.inf),
            np.arange(count),
            np.arange(count).repeat(_REPRESENTATIVES).reshape(count, -1),
            np.ones(count, np.int64),
            *np.zeros((4, count), np.int64),
        ]
    )
    _agglomerate(groups, _SHRINK, *merges)
    merges = Merges(merges.pairs, from_squared(merges.heights, request.angular))
    return request.cut(without_strays(merges, weight, points, request.count))


@inline
def _squared_gap(rows: np.ndarray, row: int, points: np.ndarray, point: int) -> float:
    width, total = rows.shape[1], simd.splat(0.0)
    for column in range(0, width, WIDE_LANES):
        gap = simd.load_first(rows, row * width + column, width - column)
        gap -= simd.load_first(points, point * width + column, width - column)
        total = simd.fma(gap, gap, total)
    return simd.total(total)


@helper
def _search(groups: _Groups, group: int, step: int) -> None:
    own = groups.chosen[group, : groups.size[group]]
    for panel in range(len(groups.panels)):
        low_least = high_least = simd.splat(np.inf)
        for entry in own:
            low, high = to_panel(groups.panels, panel, groups.shrunk, entry)
            low_least, high_least = simd.minimum(low, low_least), simd.minimum(high, high_least)
        simd.store(groups.gaps, panel * PANEL, low_least)
        simd.store(groups.gaps, panel * PANEL + WIDE_LANES, high_least)
    for entry in own:
        groups.gaps[entry] = np.inf
    best = first_least(groups.gaps, 0, len(groups.owner))
    groups.bound[group], groups.partner[group], groups.searched[group] = groups.gaps[best], groups.owner[best], step


@helper
def _scatter(groups: _Groups, group: int, members: np.ndarray, shrink: float) -> None:
    """Choose the member farthest from the centre, then each time the one farthest from those chosen."""
    points, gaps = groups.points, groups.gaps
    for entry in members:
        gaps[entry] = _squared_gap(points, entry, groups.centers, group)
        vacate(groups.panels, entry)
    groups.size[group] = min(len(members), groups.chosen.shape[1])
    for number in range(groups.size[group]):
        best = members[0]
        for entry in members:
            best = entry if gaps[entry] > gaps[best] else best
        for entry in members:
            gap = _squared_gap(points, entry, points, best)
            gaps[entry] = min(gap, gaps[entry]) if number else gap
        groups.chosen[group, number], gaps[best] = best, -1.0
        for column in range(points.shape[1]):
            groups.shrunk[best, column] = points[best, column]
            groups.shrunk[best, column] += shrink * (groups.centers[group, column] - points[best, column])
        place(groups.panels, best, groups.shrunk, best)


@kernel
def _agglomerate(groups: _Groups, shrink: float, pairs: np.ndarray, heights: np.ndarray) -> None:
    """Each pair of groups is covered by the bound of the one that changed last."""
    step, centers, weight = 0, groups.centers, groups.weight
    for group in range(len(groups.owner)):
        _search(groups, group, step)
    while step < len(heights):
        group = first_least(groups.bound, 0, len(groups.owner))
        other = groups.partner[group]
        if groups.changed[other] <= groups.searched[group]:
            pairs[step, 0], pairs[step, 1], heights[step] = group, other, groups.bound[group]
            group, other, step, size = min(group, other), max(group, other), step + 1, 0
            groups.changed[group], groups.changed[other], groups.bound[other] = step, step, np.inf
            weight[group] += weight[other]
            for column in range(centers.shape[1]):
                centers[group, column] += (
                    (centers[other, column] - centers[group, column]) * weight[other] / weight[group]
                )
            for entry in range(len(groups.owner)):
                if groups.owner[entry] == group or groups.owner[entry] == other:
                    groups.owner[entry], groups.members[size], size = group, entry, size + 1
            _scatter(groups, group, groups.members[:size], shrink)
        _search(groups, group, step)
