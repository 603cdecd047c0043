"""Groups of entries that lie apart whatever the columns' units, for want of a metric to cluster under.

The entries are halved again and again, each node in its own standard units. A cut is judged by its separation: the
gap between the halves' means over the sum of their standard deviations. Cutting a Gaussian gives 1.32 and a uniform
spread 1.73, so only more than that shows a valley. Cuts that neither show one nor lead to one are undone.
"""

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel, readonly
from birchstream._kernels.simd import WIDE_LANES
from birchstream.tree.features import Features

_VALLEY, _DEEP_VALLEY = 1.8, 3.0
_CHANCE = 1.2
"""Among n rows, chance adds about this over the root of n to the logarithm of the separation."""
_LENIENCE = 0.25
"""A cut without a valley costs this share of its shortfall, so that valleys further down can pay for it."""
_FEWEST_ROWS = 12
_DEEPEST = 12
_TURNS = 2
_PLACES = np.linspace(-0.75, 0.75, 2 * WIDE_LANES)
_BANDWIDTH = 0.3

_NODE = np.dtype([(name, np.int64) for name in ("first", "stop", "depth", "child", "group")] + [("gain", np.float64)])
# The rows of the work array. Each half has a weight, a sum and a sum of squares for each column.
_LEFT, _RIGHT, _CUT, _DIRECTION, _EVIDENCE, _FLOOR, _WHOLE, _WORK_ROWS = 0, 3, 6, 7, 8, 9, 10, 11


def find_groups(features: Features, floor: np.ndarray, *, deep: bool = False) -> np.ndarray:
    """A group for each entry, from columns that are centred and span about one. `floor` is added to their variances."""
    count, width = features.mean.shape
    entries = np.zeros((count, 3, -(-width // WIDE_LANES) * WIDE_LANES))
    entries[:, 0, :width], entries[:, 1, :width], entries[:, 2, :width] = features.present, features.mean, features.ssd
    work = np.ones((_WORK_ROWS, entries.shape[2]))
    work[_FLOOR, :width] = floor + 1e-18
    # Weights may be decayed or the user's, so they cannot count rows. An entry with a spread has several.
    rows = np.where(features.error > 0, 4.0, 1.0)
    groups = np.empty(count, np.int64)
    nodes, scratch = np.zeros(2 * count + 1, _NODE), (work, np.empty((count, 3)), np.zeros(count, np.int64))
    _find(
        entries,
        readonly(features.weight),
        rows,
        np.arange(count),
        nodes,
        scratch,
        _DEEP_VALLEY if deep else _VALLEY,
        groups,
    )
    return groups


@inline
def _accumulate(work: np.ndarray, at: int, present: simd.Vector, mean: simd.Vector, ssd: simd.Vector) -> None:
    stride = work.shape[1]
    simd.store(work, at, simd.load(work, at) + present)
    simd.store(work, at + stride, simd.fma(present, mean, simd.load(work, at + stride)))
    simd.store(work, at + 2 * stride, simd.load(work, at + 2 * stride) + simd.fma(present * mean, mean, ssd))


@inline
def _cells(entries: np.ndarray, entry: int, column: int) -> tuple:
    at, stride = 3 * entry * entries.shape[2] + column, entries.shape[2]
    return simd.load(entries, at), simd.load(entries, at + stride), simd.load(entries, at + 2 * stride)


@inline
def _clear(work: np.ndarray) -> None:
    for at in range(_CUT * work.shape[1]):
        simd.put(work, at, 0.0)


@inline
def _moments(weight: float, total: float, squares: float, floor: float) -> tuple[float, float]:
    mean = total / max(weight, 1e-300)
    return mean, max(squares / max(weight, 1e-300) - mean * mean, 0.0) + floor


@inline
def _half(work: np.ndarray, half: int, column: int) -> tuple[float, float]:
    """The mean and variance of a column in one half."""
    return _moments(work[half, column], work[half + 1, column], work[half + 2, column], work[_FLOOR, column])


@helper
def _cut_each_column(entries: np.ndarray, members: np.ndarray, work: np.ndarray) -> None:
    """Sum the halves of every column, each cut at its own value."""
    _clear(work)
    stride = work.shape[1]
    for entry in members:
        for column in range(0, stride, WIDE_LANES):
            present, mean, ssd = _cells(entries, entry, column)
            right = simd.where(mean > simd.load(work, _CUT * stride + column), simd.splat(1.0), 0.0)
            _accumulate(work, _LEFT * stride + column, present - present * right, mean, ssd - ssd * right)
            _accumulate(work, _RIGHT * stride + column, present * right, mean, ssd * right)


@helper
def _best_column(entries: np.ndarray, members: np.ndarray, is_root: bool, work: np.ndarray) -> int:
    """Run 2-means on each column alone, and return the one that separates best, or -1."""
    for column in range(work.shape[1]):
        work[_CUT, column] = np.inf
    best, widest = -1, 0.0
    for turn in range(1 + _TURNS):
        _cut_each_column(entries, members, work)
        for column in range(work.shape[1]):
            (left, left_variance), (right, right_variance) = _half(work, _LEFT, column), _half(work, _RIGHT, column)
            if turn == 0:
                work[_CUT, column], work[_EVIDENCE, column] = left, left_variance
                work[_WHOLE, column] = left_variance if is_root else work[_WHOLE, column]
            elif min(work[_LEFT, column], work[_RIGHT, column]) > 0:
                work[_CUT, column] = (left + right) / 2
                # A uniform column separates as well however often it is cut, so those cut less get their turn.
                uncut = np.sqrt(np.sqrt(np.sqrt(np.sqrt(work[_EVIDENCE, column] / work[_WHOLE, column]))))
                separation = uncut * (right - left) / (np.sqrt(left_variance) + np.sqrt(right_variance))
                if turn == _TURNS and separation > widest:
                    best, widest = column, separation
    return best


@helper
def _aim(entries: np.ndarray, members: np.ndarray, sides: np.ndarray, work: np.ndarray) -> None:
    """Set Fisher's discriminant between the two sides, taking the columns as independent."""
    _clear(work)
    stride = work.shape[1]
    for entry in members:
        for column in range(0, stride, WIDE_LANES):
            _accumulate(work, sides[entry] * _RIGHT * stride + column, *_cells(entries, entry, column))
    for column in range(stride):
        (left, left_variance), (right, right_variance) = _half(work, _LEFT, column), _half(work, _RIGHT, column)
        left_weight, right_weight = work[_LEFT, column], work[_RIGHT, column]
        within = (left_weight * left_variance + right_weight * right_variance) / (left_weight + right_weight)
        direction = (right - left) / within if min(left_weight, right_weight) > 0 else 0.0
        work[_CUT, column], work[_DIRECTION, column] = (left + right) / 2, direction
        work[_EVIDENCE, column] = direction * (right - left)


@helper
def _project(entries: np.ndarray, members: np.ndarray, work: np.ndarray, line: np.ndarray) -> None:
    """Put each entry's weight, mean and variance along the discriminant in `line`. The sides lie at -1 and 1."""
    stride, blur, whole = work.shape[1], 0.0, 1e-300
    for column in range(stride):
        blur, whole = blur + work[_DIRECTION, column] ** 2 * work[_FLOOR, column], whole + work[_EVIDENCE, column]
    for entry in members:
        along = seen = inner = simd.splat(0.0)
        for column in range(0, stride, WIDE_LANES):
            present, mean, ssd = _cells(entries, entry, column)
            direction = simd.load(work, _DIRECTION * stride + column)
            along = simd.fma(direction * present, mean - simd.load(work, _CUT * stride + column), along)
            seen = simd.fma(present, simd.load(work, _EVIDENCE * stride + column), seen)
            inner = simd.fma(direction * direction, ssd, inner)
        # An entry with nulls counts by the share of the evidence that it has.
        weight = simd.total(seen) / whole + 1e-300
        line[entry, 0], line[entry, 1] = weight, 2 * simd.total(along) / weight / whole
        line[entry, 2] = 4 * (simd.total(inner) / weight + blur) / whole / whole


@helper
def _emptiest_place(members: np.ndarray, line: np.ndarray) -> float:
    """The deepest dip of the density near the middle, or the middle. 2-means would halve one of three clusters."""
    places = simd.load(_PLACES, 0), simd.load(_PLACES, WIDE_LANES)
    lower = upper = simd.splat(0.0)
    for entry in members:
        width = np.sqrt(_BANDWIDTH**2 + 6 * line[entry, 2])
        lower += _triangle(places[0] - line[entry, 1], width) * line[entry, 0]
        upper += _triangle(places[1] - line[entry, 1], width) * line[entry, 0]
    best, least, before, here = 0.0, np.inf, -1.0, -1.0
    for place in range(len(_PLACES)):
        after = simd.lane(lower, place) if place < WIDE_LANES else simd.lane(upper, place - WIDE_LANES)
        if here <= min(before, after) and place > 1 and here < least:
            best, least = _PLACES[place - 1], here
        before, here = here, after
    return best


@inline
def _triangle(gaps: simd.Vector, width: float) -> simd.Vector:
    return simd.maximum(width - simd.maximum(gaps, 0.0 - gaps), 0.0) * (1 / (width * width))


@helper
def _separation(members: np.ndarray, line: np.ndarray, cut: float, sides: np.ndarray) -> float:
    """Put each entry on its side of the cut, and return how well the sides separate."""
    left = right = (0.0, 0.0, 0.0)
    for entry in members:
        weight, mean, variance = line[entry, 0], line[entry, 1], line[entry, 2]
        sides[entry] = mean > cut
        to_right, square = weight * (mean > cut), mean * mean + variance
        to_left = weight - to_right
        left = left[0] + to_left, left[1] + to_left * mean, left[2] + to_left * square
        right = right[0] + to_right, right[1] + to_right * mean, right[2] + to_right * square
    (left_mean, left_variance), (right_mean, right_variance) = _moments(*left, 1e-18), _moments(*right, 1e-18)
    return (right_mean - left_mean) / (np.sqrt(left_variance) + np.sqrt(right_variance))


@helper
def _halve(entries: np.ndarray, members: np.ndarray, is_root: bool, scratch: tuple) -> tuple[int, float]:
    """Reorder the members into two halves. Return the size of the first, and their separation."""
    work, line, sides = scratch
    column, separation = _best_column(entries, members, is_root, work), 0.0
    if column < 0:
        return 0, 0.0
    for entry in members:
        sides[entry] = entries[entry, 1, column] > work[_CUT, column]
    for turn in range(_TURNS):
        _aim(entries, members, sides, work)
        _project(entries, members, work, line)
        separation = _separation(members, line, _emptiest_place(members, line) if turn else 0.0, sides)
    size = 0
    for place in range(len(members)):
        entry = members[place]
        members[place], members[size] = members[size], entry
        size += 1 - sides[entry]
    return size, separation


@kernel
def _find(
    entries: np.ndarray,
    weights: np.ndarray,
    rows: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    scratch: tuple,
    valley: float,
    groups: np.ndarray,
) -> None:
    nodes[0].stop, count, number = len(order), 1, 0
    while number < count:
        node = nodes[number]
        members, weight, support = order[node.first : node.stop], 0.0, 0.0
        for entry in members:
            weight, support = weight + weights[entry], support + rows[entry]
        if support >= _FEWEST_ROWS and node.depth < _DEEPEST:
            size, separation = _halve(entries, members, number == 0, scratch)
            if separation > 0 and 0 < size < len(members):
                evidence = np.log(separation) - _CHANCE / np.sqrt(support)
                shortfall = _LENIENCE * min(evidence - np.log(_VALLEY), 0.0)
                node.gain = weight * max(evidence - np.log(valley), shortfall)
                node.child, left, right = count, nodes[count], nodes[count + 1]
                left.first, left.stop, right.first, right.stop = (
                    node.first,
                    node.first + size,
                    node.first + size,
                    node.stop,
                )
                left.depth = right.depth = node.depth + 1
                count += 2
        number += 1
    for number in range(count - 1, -1, -1):
        node = nodes[number]
        if node.child:
            node.gain = max(0.0, node.gain + nodes[node.child].gain + nodes[node.child + 1].gain)
    nodes[0].group, found = 1, 0
    for number in range(count):
        node = nodes[number]
        if node.group and node.gain > 0:
            nodes[node.child].group = nodes[node.child + 1].group = 1
        elif node.group:
            for place in range(node.first, node.stop):
                groups[order[place]] = found
            found += 1
