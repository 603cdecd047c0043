"""Agglomeration by the groups' centres, in linear memory: Ward's linkage and centroid linkage.

This is the generic algorithm of Müllner (Modern hierarchical, agglomerative clustering algorithms, 2011). Each group
keeps a lower bound on the cost of its cheapest merge with a later group, and the least bound is either exact, and is
merged, or stale, and is searched again. So of equally cheap merges, the one with the earliest groups goes first.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.macro.distances import PANEL, first_least, lanes, place, to_panel, vacate
from birchstream.macro.merges import Merges
from birchstream.tree.panels import aligned


class Groups(NamedTuple):
    """The groups of a run. A group goes by its first entry, and lies in a slot; slots keep the entries' order."""

    centers: np.ndarray
    weights: np.ndarray
    partner: np.ndarray
    searched: np.ndarray
    """The number of merges made when the group's partner was found."""
    changed: np.ndarray
    """The number of merges made when the group last grew or ended."""
    slot: np.ndarray
    # By slot:
    entry: np.ndarray
    panels: np.ndarray
    lightness: np.ndarray
    """One over the weight, or under centroid linkage a half."""
    bound: np.ndarray
    costs: np.ndarray


def agglomerate(points: np.ndarray, weights: np.ndarray, *, ward: bool, blocks: np.ndarray | None = None) -> Merges:
    """Merges, with the rise in squared error as their heights, or without `ward` the squared distance.

    `blocks` are the edges of ranges of points that are to be agglomerated apart. Merges between them are infinite.
    """
    count, width = points.shape
    blocks = np.array([0, count]) if blocks is None else blocks
    room = lanes(int(np.diff(blocks).max()))
    groups = Groups._make(
        [
            np.array(points, np.float64, order="C"),
            np.array(weights, np.float64),
            *np.zeros((4, count), np.int64),
            np.zeros(room, np.int64),
            aligned((room // PANEL, width, PANEL), np.float64),
            *aligned((3, room), np.float64),
        ]
    )
    merges = Merges(np.zeros((count - 1, 2), np.int64), np.full(count - 1, np.inf))
    _agglomerate(groups, readonly(blocks, np.int64), ward, *merges)
    return merges


@helper
def _price(groups: Groups, slot: int, start: int, stop: int) -> None:
    """Set `costs` to those of merging a slot with each slot in a range."""
    own, entry = groups.lightness[slot], groups.entry[slot]
    for panel in range(start // PANEL, (stop + PANEL - 1) // PANEL):
        low, high = to_panel(groups.panels, panel, groups.centers, entry)
        at = panel * PANEL
        simd.store(groups.costs, at, low / (simd.load(groups.lightness, at) + own))
        simd.store(groups.costs, at + WIDE_LANES, high / (simd.load(groups.lightness, at + WIDE_LANES) + own))


@helper
def _search(groups: Groups, slot: int, used: int, step: int) -> None:
    groups.bound[slot] = np.inf
    if slot + 1 < used:
        _price(groups, slot, slot + 1, used)
        best, entry = first_least(groups.costs, slot + 1, used), groups.entry[slot]
        groups.bound[slot], groups.partner[entry], groups.searched[entry] = groups.costs[best], groups.entry[best], step


@helper
def _seat(groups: Groups, slot: int, entry: int, ward: bool) -> None:
    groups.entry[slot], groups.slot[entry] = entry, slot
    groups.lightness[slot] = 1.0 / groups.weights[entry] if ward else 0.5
    place(groups.panels, slot, groups.centers, entry)


@helper
def _clear(groups: Groups, start: int, stop: int) -> None:
    for slot in range(start, stop):
        groups.entry[slot], groups.bound[slot], groups.lightness[slot] = -1, np.inf, 1.0
        vacate(groups.panels, slot)


@inline
def _close_gaps(groups: Groups, used: int, ward: bool) -> int:
    kept = 0
    for slot in range(used):
        if groups.entry[slot] >= 0:
            groups.bound[kept] = groups.bound[slot]
            _seat(groups, kept, groups.entry[slot], ward)
            kept += 1
    _clear(groups, kept, used)
    return kept


@inline
def _merge(groups: Groups, left: int, right: int, step: int, ward: bool) -> None:
    groups.weights[left] += groups.weights[right]
    share, width = groups.weights[right] / groups.weights[left], groups.centers.shape[1]
    for column in range(0, width, WIDE_LANES):
        center = simd.load_first(groups.centers, left * width + column, width - column)
        gap = simd.load_first(groups.centers, right * width + column, width - column) - center
        simd.store_first(groups.centers, left * width + column, simd.fma(gap, share, center), width - column)
    groups.changed[left] = groups.changed[right] = step
    _seat(groups, groups.slot[left], left, ward)
    _clear(groups, groups.slot[right], groups.slot[right] + 1)


@kernel
def _agglomerate(groups: Groups, blocks: np.ndarray, ward: bool, pairs: np.ndarray, costs: np.ndarray) -> None:
    step = 0
    for block in range(len(blocks) - 1):
        used = alive = blocks[block + 1] - blocks[block]
        for slot in range(used):
            _seat(groups, slot, blocks[block] + slot, ward)
        _clear(groups, used, len(groups.entry))
        for slot in range(used):
            _search(groups, slot, used, step)
        while alive > 1:
            slot = first_least(groups.bound, 0, used)
            left = groups.entry[slot]
            right = groups.partner[left]
            if groups.changed[right] <= groups.searched[left]:
                pairs[step, 0], pairs[step, 1], costs[step] = left, right, groups.bound[slot]
                step, alive = step + 1, alive - 1
                _merge(groups, left, right, step, ward)
                if not ward:  # Only a centroid can come nearer to a third group than both of its parts were.
                    _price(groups, slot, 0, slot)
                    for other in range(slot):
                        if simd.get(groups.costs, other) <= simd.get(groups.bound, other) and groups.entry[other] >= 0:
                            groups.bound[other], groups.searched[groups.entry[other]] = groups.costs[other], -1
            _search(groups, slot, used, step)
            if 4 * alive < 3 * used - PANEL:
                used = _close_gaps(groups, used, ward)
