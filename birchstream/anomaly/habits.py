"""What has happened often enough, or regularly enough, to need no alert."""

import dataclasses
from typing import Any

from birchstream.anomaly import arrays as at
from birchstream.anomaly.groups import Group
from birchstream.anomaly.signals import Signal
from birchstream.units.times import DAY, HOUR

_REMEMBERED = 1024
_OFTEN = 7
"""A signal that has come this many times within a day is routine."""
_BRIEF = HOUR // 4
"""Cycles are not learned more finely than this."""


@dataclasses.dataclass
class Habits:
    past: list[list] = dataclasses.field(default_factory=list)
    """The signals of the latest groups: each one's identity, measures, start and length."""
    replaced: list[str] = dataclasses.field(default_factory=list)
    """The keys whose values are known to take each other's place for good."""

    def remember(self, group: Group) -> None:
        noted = [[_identity(s), _measures(s), s.first, s.last - s.first] for s in group.signals[:16]]
        self.past = (self.past + noted)[-_REMEMBERED:]
        if group.lasted:
            self.replaced = sorted(group.replaced().union(self.replaced))

    def is_routine(self, signal: Signal, groups: list[Group], timed: bool) -> bool:
        if signal.watch <= at.DROP and self._is_turnover(signal, groups):
            return True
        identity = _identity(signal)
        earlier = [
            (signal.first - start, length)
            for other, measures, start, length in self.past
            if other == identity and set(_measures(signal)[:1]) <= set(measures)
        ]
        if sum(not timed or ago < DAY for ago, _ in earlier) >= _OFTEN:
            return True
        days = {round(ago / DAY): length for ago, length in earlier if abs(ago - round(ago / DAY) * DAY) <= HOUR / 2}
        days = {day: length for day, length in days.items() if length >= _BRIEF and timed}
        return len(days.keys() & {1, 2, 3}) >= 2 or days.keys() >= {7, 14} or days.get(7, 0) >= 6 * HOUR

    def _is_turnover(self, signal: Signal, groups: list[Group]) -> bool:
        known = signal.column in self.replaced or any(signal.column in group.replaced() for group in groups)
        if not known or signal.watch == at.SURGE:
            return known and signal.rare
        return any(other.rare and other.column == signal.column for group in groups for other in group.signals)


def _identity(signal: Signal) -> list[Any]:
    return [signal.column, signal.hash, min(signal.watch, at.COURSE)]


def _measures(signal: Signal) -> list[str]:
    """What has moved and which way, strongest first."""
    moved = signal.reasons if signal.watch > at.DROP else []
    return [f"{reason['column']} {reason['of']} {reason['value'] > reason['usual']}" for reason in moved]
