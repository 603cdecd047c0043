"""The pass over judged rows, in order: flagged rows join an open group, or become strays and may open one."""

from typing import Any, NamedTuple

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import helper, inline, kernel
from birchstream._kernels.simd import WIDE_LANES
from birchstream.anomaly.bursts import Strays, find_burst, place_of
from birchstream.anomaly.scoring import plane, set_plane
from birchstream.anomaly.spots import BLAME, ROOM, VALUE, blank_spots, mark, resembled_cell, unlikeness
from birchstream.tree.features import combine_present

Record = Any
"""An item of a structured array, whose fields a kernel reads as attributes."""

MOST_OPEN = 64
SECOND = 1_000_000
SSD, PRESENT, ROW_ROOM = 3, 4, 5
"""A group is a spot with these planes more: the rest of its clustering feature, and the mean room of its rows."""

GROUP = np.dtype(
    [(name, "i8") for name in ("id", "rows", "first_row", "last_row", "first_seen", "last_seen")]
    + [("alive_row", "i8"), ("alive_clock", "i8"), ("first_clock", "i8"), ("count", "f8")]
)
TALLY = np.dtype(
    [(name, "i8") for name in ("rows", "timed", "open", "opened", "strays", "forgotten", "unsure", "calibrated")]
    + [("samples", "i8"), ("next_sample", "i8"), ("sample_step", "i8"), ("limit", "f8"), ("warning", "f8")]
)

JOINS = 0.05
"""The unlikeness within which a row joins a group."""
CONTINUES = 0.1
"""The unlikeness within which a new burst is more of an open group."""
_YEAR = 366 * 86_400 * SECOND


class Groups(NamedTuple):
    """The open groups, oldest first, with one spare place."""

    spots: np.ndarray
    log: np.ndarray
    row: np.ndarray
    """Scratch: the spot of the row at hand."""

    @classmethod
    def empty(cls, width: int) -> "Groups":
        return cls(blank_spots(MOST_OPEN + 1, width, 6), np.zeros(MOST_OPEN + 1, GROUP), blank_spots(1, width))


@inline
def _patience(group: Record) -> int:
    """Twenty of the group's usual gaps, in rows."""
    return 20 * (group.last_row - group.first_row) // group.rows


@inline
def _is_over(group: Record, row: int, clock: int, timed: bool) -> bool:
    """Whether a group has gone quiet. Arrivals count, not their own times, so a lagging partition keeps it open."""
    rows, time = row - group.alive_row, clock - group.alive_clock
    if rows <= 50 or rows <= _patience(group):
        return False
    if not timed:
        return rows > 2000
    return time > 7200 * SECOND or (rows > 2000 and time > 30 * SECOND) or rows > 250_000


@kernel
def find_over(log: np.ndarray, row: int, clock: int, timed: bool, over: np.ndarray) -> None:
    for group in range(len(over)):
        over[group] = _is_over(log[group], row, clock, timed)


@helper
def _join(
    groups: Groups, to: int, spots: np.ndarray, spot: int, row: int, time: int, weight: float, clock: int
) -> None:
    group, table = groups.log[to], groups.spots
    if group.rows == 0:
        group.first_row = group.last_row = group.alive_row = row
        group.first_seen = group.last_seen = time
        group.first_clock = clock
    group.rows += 1
    group.count += weight
    group.first_row, group.last_row = min(group.first_row, row), max(group.last_row, row)
    group.first_seen, group.last_seen = min(group.first_seen, time), max(group.last_seen, time)
    # A row buys only so much time, so the odd stray cannot keep a finished incident open.
    group.alive_row = min(group.last_row, group.alive_row + max(500, _patience(group) // 4))
    group.alive_clock = clock
    for column in range(0, spots.shape[2], WIDE_LANES):
        value = plane(spots, spot, VALUE, column)
        counts = simd.where(value == value, simd.splat(1.0), 0.0)
        feature = plane(table, to, VALUE, column), plane(table, to, SSD, column), plane(table, to, PRESENT, column)
        mean, ssd, present = combine_present(feature[0], feature[1], feature[2], value, counts)
        ssd, inverse = simd.maximum(ssd, 0.0), 1.0 / simd.maximum(present, 1.0)
        room, blame = plane(table, to, ROW_ROOM, column), plane(table, to, BLAME, column)
        room = simd.fma(plane(spots, spot, ROOM, column) - room, counts * inverse, room)
        blame = simd.fma(plane(spots, spot, BLAME, column) - blame, counts * inverse, blame)
        set_plane(table, to, VALUE, column, simd.where(present > 0.0, mean, np.nan))
        set_plane(table, to, ROOM, column, room + simd.minimum(200.0 * ssd * inverse, 7.0 * room))
        set_plane(table, to, BLAME, column, blame)
        set_plane(table, to, SSD, column, ssd)
        set_plane(table, to, PRESENT, column, present)
        set_plane(table, to, ROW_ROOM, column, room)


@helper
def _likest(groups: Groups, tally: Record, spots: np.ndarray, spot: int, clock: int, within: float) -> int:
    """The open group that is most like a spot, or -1 if none is within reach."""
    best = -1
    for group in range(tally.open):
        unlike = unlikeness(spots, spot, groups.spots, group)
        if unlike < within and not _is_over(groups.log[group], tally.rows, clock, tally.timed != 0):
            best, within = group, unlike
    return best


@helper
def _gather(groups: Groups, to: int, strays: Strays, count: int, onset: int, radius: float, clock: int) -> None:
    """Add a burst's strays to a group, oldest first."""
    for age in range(onset, -1, -1):
        if strays.unlike[age] <= radius:
            place = place_of(strays, count, age)
            stray = strays.log[place]
            stray.group = groups.log[to].id
            _join(groups, to, strays.spots, place, stray.row, stray.time, stray.weight, clock)


@helper
def _open(groups: Groups, tally: Record, strays: Strays, onset: int, radius: float, clock: int) -> int:
    """Make a burst a group in the spare place, unless it is more of an open group. Returns the group's place."""
    to = tally.open
    groups.log[to].id, groups.log[to].rows, groups.log[to].count = tally.opened, 0, 0.0
    for at in range(groups.spots.shape[1] * groups.spots.shape[2]):
        simd.put(groups.spots, to * groups.spots.shape[1] * groups.spots.shape[2] + at, 0.0)
    _gather(groups, to, strays, tally.strays, onset, radius, clock)
    earliest = groups.log[to].first_row - (tally.rows - groups.log[to].first_row) // 2
    older = _likest(groups, tally, groups.spots, to, clock, CONTINUES)
    if older >= 0:
        to = older
        _gather(groups, to, strays, tally.strays, onset, radius, clock)
    # The burst was measured from its newest row, which may lie at its edge: take in what its centre reaches too.
    held = min(tally.strays, len(strays.log))
    for age in range(held):
        place = place_of(strays, tally.strays, age)
        missed = strays.log[place].group < 0 and strays.log[place].row >= earliest
        strays.unlike[age] = unlikeness(strays.spots, place, groups.spots, to) if missed else np.inf
    _gather(groups, to, strays, tally.strays, held - 1, JOINS, clock)
    return to


@helper
def _add_stray(groups: Groups, tally: Record, strays: Strays, time: int, weight: float) -> None:
    place = tally.strays % len(strays.log)
    stray, size = strays.log[place], groups.row.size
    tally.forgotten = stray.row
    tally.strays += 1
    stray.row, stray.time, stray.weight, stray.group = tally.rows, time, weight, -1
    for at in range(0, size, WIDE_LANES):
        simd.store(strays.spots, place * size + at, simd.load(groups.row, at))


@inline
def _keep_sample(tally: Record, sample: np.ndarray, rows: np.ndarray, row: int) -> None:
    for column in range(rows.shape[1]):
        sample[tally.samples % len(sample), column] = rows[row, column]
    tally.samples += 1
    # Uneven steps, so that the sample cannot fall in step with a stream that repeats.
    tally.next_sample = tally.rows + 1 + (tally.samples * 2654435761 >> 8) % (2 * tally.sample_step - 1)


@kernel
def follow(
    tallies: np.ndarray,
    groups: Groups,
    strays: Strays,
    sample: np.ndarray,
    cells: np.ndarray,
    columns: np.ndarray,
    batch: tuple,
    start: int,
    group_ids: np.ndarray,
) -> int:
    """Go through rows from `start`, and stop after one that opens a group in the spare place. Returns the next row.

    `nearest` becomes -1 for a flagged row.
    """
    rows, times, clocks, weights, excess, nearest = batch
    tally, first = tallies[0], tallies[0].rows - start
    limit, warning = tally.limit, tally.warning
    for row in range(start, len(rows)):
        if simd.get(excess, row) <= warning and first + row < tally.next_sample:
            continue
        tally.rows, ordinary, to = first + row, excess[row] <= limit, -1
        clock, weight = clocks[row], weights[row] if len(weights) else 1.0
        if not ordinary and tally.open:
            mark(groups.row, 0, cells, columns, nearest[row], rows, row)
            to = _likest(groups, tally, groups.row, 0, clock, JOINS)
        if not ordinary and to < 0:
            cell, ordinary = resembled_cell(cells, columns, rows, row, limit)
            if not ordinary:
                mark(groups.row, 0, cells, columns, cell, rows, row)
                to = _likest(groups, tally, groups.row, 0, clock, JOINS)
        if ordinary:
            tally.unsure += excess[row] > warning
            if tally.rows >= tally.next_sample:
                _keep_sample(tally, sample, rows, row)
            continue
        nearest[row] = -1
        time = clock if tally.timed and times[row] - _YEAR > clock else times[row]
        if to >= 0:
            _join(groups, to, groups.row, 0, tally.rows, time, weight, clock)
        else:
            _add_stray(groups, tally, strays, time, weight)
            memory = tally.rows + 1 - tally.forgotten
            if excess[row] < 4 * limit:  # An earlier baseline may have let such rows pass; only the sample would know.
                memory = min(memory, tally.rows + 1 - tally.calibrated + len(sample))
            onset, radius = find_burst(strays, tally.strays, memory)
            if onset < 0:
                continue
            to = _open(groups, tally, strays, onset, radius, clock)
        group_ids[row] = groups.log[to].id
        if to == tally.open:
            tally.rows += 1
            tally.open += 1
            tally.opened += 1
            return row + 1
    tally.rows = first + len(rows)
    return len(rows)
