"""A group: the signals of one incident, its rows, and what it says of itself."""

import dataclasses
import json
from typing import Any

from birchstream.anomaly import arrays as at
from birchstream.anomaly.signals import TOGETHER, Signal
from birchstream.anomaly.table import MOST_EXAMPLES, MOST_REASONS, MOST_WHERE

MOST_ROWS = 200


@dataclasses.dataclass(eq=False)
class Group:
    id: int
    opened_at: int
    signals: list[Signal]
    alerted: bool = False
    """A routine change is recorded, but raises no alert."""
    lasted: bool = False
    rows: list[list] = dataclasses.field(default_factory=list)
    """The first rows: each one's time, position and JSON."""

    def cover(self) -> list[Signal]:
        """The signal that fits the incident best, and those of the same key that show the same."""

        def fit(signal: Signal) -> float:
            return signal.evidence * (0.5 if signal.flagged else 0.8 if signal.broad else 1.0)

        lead, *others = sorted(self.signals, key=fit, reverse=True)
        if lead.watch > at.COURSE:  # A mean that is moved by rows of an unusual kind is best told as those rows.
            parts = [
                each for each in others if each.rare and (lead.broad or (not each.flagged and each.share_in(lead)))
            ]
            lead = next((each for each in parts if 4 * each.count >= lead.count), lead)
        cover = {lead.series: lead}
        for other in others:
            if (other.column, other.flagged) == (lead.column, lead.flagged) and other.is_like(lead):
                cover.setdefault(other.series, other)
        return list(cover.values())

    def takes(self, signal: Signal, tick: int) -> bool:
        """Whether a new signal is of this incident: it overlaps in time, and shares its rows or its symptom."""
        cover = self.cover()
        lead = cover[0]
        if lead.live and lead.series == signal.series and min(lead.watch, signal.watch) > at.DROP and not lead.broad:
            return True  # Another measure of the same rows.
        others = cover + [other for other in self.signals if not other.broad]
        return any(signal.onset <= other.rise + 2 and _related(signal, other, tick) for other in others)

    def likeness(self, signal: Signal) -> tuple[bool, ...]:
        """For choosing among the groups that would take a signal."""
        same_rows = any(other.series == signal.series and not other.broad for other in self.signals)
        return signal.is_like(self.cover()[0]), any(map(signal.is_like, self.signals)), same_rows

    def replaced(self) -> set[str]:
        """The keys in which a new value has taken the place of an old one, as a version does at a deploy."""
        came = {signal.column for signal in self.signals if signal.rare and signal.column is not None}
        return came & {signal.column for signal in self.signals if signal.watch == at.DROP}

    def described(self, closed_at: int | None) -> dict[str, Any]:
        """The group as a row of the table, still without its `examples`."""
        cover = self.cover()
        lead, state = cover[0], "open" if closed_at is None else "closed"
        return {
            "id": self.id,
            "count": sum(signal.count for signal in cover),
            "first_seen": min(signal.first for signal in cover),
            "last_seen": max(signal.last for signal in cover),
            "state": "normal" if not self.alerted or (self.lasted and closed_at is not None) else state,
            "reasons": self._reasons(lead),
            "examples": [],
            "first_row": min(signal.first_row for signal in cover),
            "last_row": max(signal.last_row for signal in cover),
            "opened_at": self.opened_at,
            "closed_at": closed_at,
            "alerted": self.alerted,
            "kind": lead.kind,
            "severity": max(signal.severity for signal in self.signals),
            "where": self._where(cover),
        }

    def _reasons(self, lead: Signal) -> list[dict[str, Any]]:
        """The lead's, then those of the signals that are about the same rows."""
        found: dict[tuple, dict[str, Any]] = {}
        for signal in [lead, *sorted(self.signals, key=lambda signal: -signal.evidence)]:
            if signal.share_in(lead) >= 0.5 and (signal.flagged or lead.share_in(signal) >= 0.5):
                for reason in signal.reasons:
                    if reason["column"] != "rows" or signal is lead:
                        found.setdefault((reason["column"], reason["of"]), reason)
        return list(found.values())[:MOST_REASONS]

    def _where(self, cover: list[Signal]) -> list[dict[str, Any]]:
        """The cover's own values, then those that most of its rows have, then those that fit nearly as well."""
        lead, weights = cover[0], [signal.count or signal.evidence for signal in cover]
        shares = [weight / (sum(weights) or 1) for weight in weights]
        found = {(s.column, s.name): share for s, share in zip(cover, shares, strict=True) if s.name and not s.broad}
        for item in lead.telling():
            same = item["column"], item["hash"]
            parts = [sum(i["share"] for i in signal.within if (i["column"], i["hash"]) == same) for signal in cover]
            if (share := sum(part * weight for part, weight in zip(parts, shares, strict=True))) >= 0.5:
                found.setdefault((item["column"], item["name"]), share)
        for signal in sorted(self.signals, key=lambda signal: -signal.evidence):
            share = lead.share_in(signal)
            if signal.name and not signal.broad and share >= 0.4 and 2 * signal.evidence > lead.evidence:
                found.setdefault((signal.column, signal.name), share * shares[0])
        where = sorted(found.items(), key=lambda item: -round(item[1], 1))[:MOST_WHERE]
        return [{"column": column, "value": name, "share": round(share, 3)} for (column, name), share in where]


def _together(signal: Signal, other: Signal, tick: int) -> bool:
    """The longer a signal took to be raised, the less sure is its onset."""
    return abs(signal.onset - other.onset) <= TOGETHER + (tick - max(signal.onset, other.onset)) / 2


def _related(signal: Signal, other: Signal, tick: int) -> bool:
    alike, together = signal.is_like(other), _together(signal, other, tick)
    if together and signal.column == other.column is not None and {signal.watch, other.watch} == {at.SURGE, at.DROP}:
        return True
    if signal.broad or other.broad:
        # More or fewer rows of one kind also move the means of the whole.
        return alike or (together and max(signal.watch, other.watch) > at.COURSE)
    if max(signal.share_in(other), other.share_in(signal)) >= (0.1 if alike else 0.5) and (alike or together):
        return True
    # Two new values at once are two stories, unless they have one source.
    if signal.rare and other.rare and not signal.flagged:
        sources = ({(item["column"], item["hash"]) for item in each.telling()} for each in (signal, other))
        return bool(set.intersection(*sources))
    return alike and (together or (signal.flagged and other.flagged))


def examples(rows: list[list], group: dict[str, Any]) -> list[dict[str, Any]]:
    """The first rows of a group. Those of a shift may begin before it did, so rows that show it come first."""
    found: tuple[list, list] = [], []
    reason = group["reasons"][0] if group["kind"] == "shift" and group["reasons"] else None
    for _, position, text in rows:
        found[not _shows(row := _parsed(text), reason)].append({"position": position, "row": row})
        if len(found[0]) == MOST_EXAMPLES:
            break
    return (found[0] + found[1])[:MOST_EXAMPLES]


def _shows(row: Any, reason: dict[str, Any] | None) -> bool:
    if reason is None or not isinstance(row, dict):
        return True
    cell, value, usual = row.get(reason["column"]), reason["value"], reason["usual"]
    if reason["of"] == "nulls":
        return bool((cell is None) == (value > usual))
    return isinstance(cell, int | float) and bool((cell - (value + usual) / 2) * (value - usual) > 0)


def _parsed(row: str) -> Any:
    """A very long row has been cut, and is no longer JSON."""
    try:
        return json.loads(row)
    except ValueError:
        return row
