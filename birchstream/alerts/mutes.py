"""What a mute is, and which incidents it silences. In doubt an incident is not silenced."""

import json
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from pydantic import AwareDatetime, BaseModel, ConfigDict

Group = dict[str, Any]
Symptom = tuple[str, str, str]
"""A reason without its size: the column, what of it, and the direction or the value."""

_MUCH_WORSE = 3


class Like(BaseModel):
    """What is remembered of a group that was marked as expected."""

    model_config = ConfigDict(frozen=True)

    group: int
    where: list[tuple[str, str]]
    symptoms: list[Symptom]
    severity: float | None
    """The worst that it got, or None if it was still open."""

    @classmethod
    def of(cls, group: Group) -> "Like":
        return cls(
            group=group["id"],
            where=sorted(_where(group)),
            symptoms=[_symptom(reason) for reason in group["reasons"]],
            severity=None if group["state"] == "open" else group["severity"],
        )

    def covers(self, group: Group) -> bool:
        """The same rows with the same symptoms, and not much worse."""
        ours, theirs = set(self.where), _where(group)
        columns = {column for column, _ in ours}
        same_rows = ours == theirs or (
            bool(ours & theirs) and all(column not in columns for column, _ in theirs - ours)
        )
        as_bad = self.severity is None or group["severity"] <= _MUCH_WORSE * self.severity
        return same_rows and as_bad and all(_symptom(reason) in self.symptoms for reason in _main_reasons(group))


class Mute(BaseModel):
    """Silences the incidents that meet all of its conditions."""

    model_config = ConfigDict(frozen=True)

    id: int
    where: dict[str, str] = {}
    column: str | None = None
    kind: str | None = None
    like: Like | None = None
    since: AwareDatetime
    until: AwareDatetime | None = None
    """By the wall clock, not the stream's. None is for good."""
    note: str = ""

    def in_force(self, now: datetime) -> bool:
        return self.until is None or now < self.until

    def __str__(self) -> str:
        conditions = [f"{_plain(column)}={_plain(value)}" for column, value in self.where.items()]
        conditions += [f"column {_plain(self.column)}"] if self.column else []
        conditions += [f"kind {self.kind}"] if self.kind else []
        conditions += [f"like incident {self.like.group}"] if self.like else []
        end = f"until {self.until:%Y-%m-%d %H:%M} UTC" if self.until else "for good"
        return f"{', '.join(conditions)}, {end}" + (f" ({_plain(self.note)})" if self.note else "")


def silences(mutes: Sequence[Mute], group: Group) -> bool:
    """Whether the mutes cover the whole incident. One on two hosts, or in two columns, takes a mute for each."""
    if any(mute.like and mute.like.group == group["id"] for mute in mutes):
        return True
    named, blamed = _where(group), {reason["column"] for reason in _main_reasons(group)}
    touching = [
        mute
        for mute in mutes
        if mute.kind in (None, group["kind"])
        and mute.column in (None, *blamed)
        and mute.where.items() <= named
        and (mute.like is None or mute.like.covers(group))
    ]
    values = {pair for mute in touching for pair in mute.where.items()}
    columns = {mute.column for mute in touching}
    return any(
        (mute.column is None or blamed <= columns) and all(_holds_most(group, column, values) for column in mute.where)
        for mute in touching
    )


def _holds_most(group: Group, column: str, values: set[tuple[str, str]]) -> bool:
    """Whether every value that the group names in this column is among `values`, and they hold most of its rows."""
    items = [item for item in group["where"] if item["column"] == column]
    share = sum(1.0 if item["share"] is None else item["share"] for item in items)
    return share >= 0.5 and all((column, item["value"]) in values for item in items)


def _where(group: Group) -> set[tuple[str, str]]:
    return {(item["column"], item["value"]) for item in group["where"]}


def _main_reasons(group: Group) -> list[dict[str, Any]]:
    """Those that are at least half as strong as the strongest."""
    strongest = max((reason["strength"] for reason in group["reasons"]), default=0.0)
    return [reason for reason in group["reasons"] if reason["strength"] >= strongest / 2]


def _symptom(reason: dict[str, Any]) -> Symptom:
    value, usual = reason["value"], reason["usual"]
    numbers = {type(value), type(usual)} <= {int, float}
    return reason["column"] or "", reason["of"], ("up" if value > usual else "down") if numbers else json.dumps(value)


def _plain(text: str) -> str:
    return text if text.isprintable() else ascii(text)
