"""Finding the changes between two periods that are beyond the stream's usual variation.

A change that an earlier finding accounts for is told in that finding's message, so that one event makes few findings.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from birchstream.encoding import Encoder
from birchstream.history.findings import Finding
from birchstream.history.measures import measures_of, separation
from birchstream.history.periods import (
    Members,
    Period,
    common_values,
    count_change,
    expectations,
    mean_change,
    value_expectations,
)
from birchstream.history.shares import NO_VALUE, Key, keys_of
from birchstream.history.summary import Summary
from birchstream.history.value_counts import NULL
from birchstream.history.variation import STEADY, Change, Usual, unusual

_MOST_EXAMINED = 200
_TRACE = 0.05
"""A cluster is new or gone if the other period has less than this share of its rows."""


@dataclass
class _Family:
    """Items of one kind, with their rows in each period."""

    kind: str
    members: list[Members]
    column: str | None = None
    name_of: Callable[[int], str | None] = lambda item: "all rows"
    alarming: np.ndarray | None = None
    """A mask of the items that were in an incident in one of the ordinary periods."""


class _Move(NamedTuple):
    importance: float
    family: _Family
    item: int
    slot: int
    shift: dict[str, Any]


class Comparison:
    """All the periods are labelled by one clustering."""

    def __init__(self, before: Summary, after: Summary, usual: Usual, encoder: Encoder) -> None:
        self._measures, self._encoder, self._usual = measures_of(encoder), encoder, usual
        self._periods = [Period(summary, self._measures) for summary in (before, after, *usual.periods)]
        self._sides, self._pairs = self._periods[:2], [(0, 1), *((one + 2, other + 2) for one, other in usual.pairs)]
        self._distinct = np.array([True, True, *(not _is_within(each, before) for each in usual.periods)])
        """Which periods are not part of another."""
        self._rows = sum(side.rows for side in self._sides)
        self._unit = after.unit

    def findings(self) -> list[Finding]:
        clusters = _Family("cluster", [period.clusters() for period in self._periods])
        found = list(self._resized(clusters))
        if not all(side.rows for side in self._sides):
            return found
        stream = _Family("stream", [period.everything() for period in self._periods])
        keys = [family for key in keys_of(self._encoder) if (family := self._family(key))]
        self._add_moved_clusters(found, clusters)
        values = sorted((each for family in keys for each in self._resized(family)), key=lambda each: -each.importance)
        for value in values:
            self._add_value(found, clusters, value)
        if not any(each.resize and each.cluster is not None for each in found):
            found += (total for total in self._resized(stream) if not any(each.accounts_for(total) for each in values))
        measures = self._moved_measures([stream, *keys], found, values)
        return [each for each in found if each.changes] + measures

    def _add_moved_clusters(self, found: list[Finding], clusters: _Family) -> None:
        for move in sorted(self._moves(clusters), key=lambda move: -move.shift["strength"]):
            if not (own := [each for each in found if each.cluster == move.item]):
                own = [self._finding(clusters, move.item, "")]
                found += own
            if not own[0].in_one_period:
                own[0].moves[move.slot] = move.shift, move.importance

    def _add_value(self, found: list[Finding], clusters: _Family, value: Finding) -> None:
        """A category's value that changed within one of several clusters is told as that cluster's move."""
        if holder := next((each for each in found if each.accounts_for(value)), None):
            return holder.tell(value)
        at = int(value.counts[1] > value.counts[0])
        side = self._sides[at]
        weights = np.bincount(side.summary.labels + 1, side.features.weight * value.rows[at], 2)[1:]
        cluster = self._finding(clusters, int(weights.argmax()), "")
        fresh = len(side.summary.ids) > 1 and all(each.cluster != cluster.cluster for each in found)
        if (
            value.kind == "value"
            and fresh
            and cluster.counts.all()
            and cluster.accounts_for(value)
            and cluster.shift_of(value)
        ):
            cluster.tell(value)
            return found.append(cluster)
        return found.append(value)

    def _moved_measures(self, families: list[_Family], found: list[Finding], values: list[Finding]) -> list[Finding]:
        """The measures that moved, each under the value whose rows show it best."""
        moves = sorted((move for each in families for move in self._moves(each)), key=lambda move: -move.importance)
        own: dict[tuple[str | None, int], Finding] = {}
        told: dict[int, list[Finding]] = {}
        for importance, family, item, slot, shift in moves[:_MOST_EXAMINED]:
            if (name := family.name_of(item)) is None:
                continue
            finding = own.get((family.column, item)) or self._finding(family, item, name)
            others = [each for each in values if each.name != finding.name]
            if not finding.moves_without(slot, others + told.setdefault(slot, [])):
                continue
            told[slot].append(finding)
            for cluster in [each for each in found if each.moves_by(slot, finding)]:
                del cluster.moves[slot]
            # The mean of most of the stream also moves when its clusters only change in size.
            broad = finding.counts[1] >= self._sides[1].rows / 2
            clusters = [
                each for each in found if each.cluster is not None and each.changes and (broad or slot in each.moves)
            ]
            if finding.moves_without(slot, clusters):
                finding.kind, own[family.column, item] = "measure", finding
                finding.moves[slot] = shift, importance
        return list(own.values())

    def _family(self, key: Key) -> _Family | None:
        """None for a key that was not counted in both periods."""
        totals, column = [side.totals(key) for side in self._sides], key.column.name
        if any(total.slack[0] >= side.rows / 2 for total, side in zip(totals, self._sides, strict=True)):
            return None
        values = common_values(key, self._periods)

        def name_of(item: int) -> str | None:
            names = (key.names(total, values[item : item + 1])[0] for total in totals)
            return NO_VALUE if values[item] == NULL else next((name for name in names if name is not None), None)

        named = (value for name, value in self._usual.alarming if name == column and value is not None)
        alarming = np.isin(values, [each for value in named for each in self._encoder.hashes_of(column, value)])
        members = [period.values(key, values) for period in self._periods]
        return _Family("template" if key.column.role == "text" else "value", members, column, name_of, alarming)

    def _finding(self, family: _Family, item: int, name: str) -> Finding:
        rows = [side.shares(members, item) for side, members in zip(self._sides, family.members, strict=False)]
        if family.column is None:
            return Finding(family.kind, name, self._sides, rows, item if family.kind == "cluster" else None)
        value = None if name == NO_VALUE else name
        return Finding(family.kind, f"{family.column}={name}", self._sides, rows, None, family.column, value)

    def _resized(self, family: _Family) -> Iterator[Finding]:
        """The items that are new, gone, grown or shrunk."""
        periods = self._periods
        counts = [period.weights(members) / self._unit for period, members in zip(periods, family.members, strict=True)]
        lone, changes = np.count_nonzero(np.array(counts)[self._distinct], axis=0) == 1, []
        for one, other in self._pairs:
            factors = expectations(periods[one], periods[other], by_share=False)
            if family.column is not None:
                weights = counts[one] * self._unit, counts[other] * self._unit
                factors = value_expectations(periods[one], periods[other], *weights)
            changes.append(count_change(counts[one], counts[other], factors, lone))
        comparable = all(side.rows for side in self._sides)
        items = np.flatnonzero(self._unusual(family, changes) if comparable else counts[0] + counts[1])
        gains = (changes[0].size / changes[0].noise) ** 2 / 2 * self._unit / (self._rows or 1.0)
        for item in items[np.argsort(-gains[items], kind="stable")][:_MOST_EXAMINED].tolist():
            if (name := family.name_of(item)) is not None:
                finding = self._finding(family, item, name)
                fewer = int(changes[0].size[item] < 0 or not counts[1][item])
                words = ("new", "gone") if self._is_absent(finding, fewer) else ("grown", "shrunk")
                finding.resize, finding.resize_importance = words[fewer], float(gains[item])
                yield finding

    def _is_absent(self, finding: Finding, side: int) -> bool:
        here, there = finding.counts[side], finding.counts[1 - side]
        if finding.column is None:
            return bool(here <= _TRACE * there and finding.cluster is not None)
        uncounted = self._sides[side].summary.noted.of_key(finding.column).slack.sum()
        return bool(not here and uncounted < there / 2)

    def _moves(self, family: _Family) -> Iterator[_Move]:
        pools = [period.pooled(members) for period, members in zip(self._periods, family.members, strict=True)]
        spread = np.sqrt(sum(side.features.whole.variance for side in self._sides) / 2) * (family.column is not None)
        changes = [mean_change(pools[one], pools[other], self._unit, spread) for one, other in self._pairs]
        old, new, strength = pools[0], pools[1], separation(pools[1], pools[0])
        gains = (old.present + new.present) * np.log1p(strength**2 / 4) / 2 / self._rows
        # A value that comes and goes has no usual mean to leave.
        steady = family.column is None or sum(each.sort != STEADY for each in changes[1:]) <= len(changes[1:]) / 2
        for item, slot in np.argwhere(self._unusual(family, changes) & steady).tolist():
            shift = self._measures[slot].shift(new.mean[item, slot], old.mean[item, slot], strength[item, slot])
            yield _Move(float(gains[item, slot]), family, item, slot, shift)

    def _unusual(self, family: _Family, changes: list[Change]) -> np.ndarray:
        return unusual(changes[0], changes[1:], self._pairs[1:], family.alarming, self._usual.brevity)


def _is_within(period: Summary, other: Summary) -> bool:
    edges = other.start, period.start, period.end, other.end
    known = [edge for edge in edges if edge is not None]
    return len(known) == len(edges) and known == sorted(known)
