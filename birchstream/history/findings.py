"""One change between two periods, and whether another change already accounts for it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from birchstream.history.measures import share_separation, shift
from birchstream.history.naming import shortened
from birchstream.history.periods import MOVE, Period, expectations
from birchstream.history.shares import NO_VALUE
from birchstream.units.digits import number, share

_MOST_CLAUSES = 4
_MOST_OF, _SOME_OF = 0.7, 0.1


@dataclass(eq=False)
class Finding:
    """It is about the rows of a cluster, of one `value` of a `column`, or of the whole stream."""

    kind: str
    name: str
    sides: list[Period]
    rows: list[np.ndarray]
    """For both periods, the share of each feature's rows that it is about."""
    cluster: int | None = None
    column: str | None = None
    value: str | None = None
    changes: list[str] = field(default_factory=list)
    shifts: list[dict[str, Any]] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    """The measures that moved."""
    clauses: list[str] = field(default_factory=list)
    told: list[tuple[str, str]] = field(default_factory=list)
    """The values that changed with it, and how."""
    importance: float = 0.0

    @property
    def counts(self) -> np.ndarray:
        return self._weights(self.rows)

    @property
    def in_one_period(self) -> bool:
        return self.changes[:1] in (["new"], ["gone"])

    @property
    def message(self) -> str:
        named = self.name.split(", ") if self.in_one_period else ()
        clauses = self.clauses + [f"{value} {clause}" for value, clause in self.told if value not in named]
        more = [f"and {len(clauses) - _MOST_CLAUSES} more"] * (len(clauses) > _MOST_CLAUSES)
        return f"{self.name}: {'; '.join(clauses[:_MOST_CLAUSES] + more)}"

    def resized(self, word: str, unit: str, importance: float) -> None:
        was, now = map(number, self.counts)
        sizes = {"new": now, "gone": f"was {was}"}.get(word, f"{was} to {now}")
        self.changes, self.clauses, self.importance = [word], [f"{word}, {sizes} {unit}"], importance

    def moved(self, slot: int, moved: dict[str, Any], importance: float) -> None:
        self._add_shift(moved)
        self.slots.append(slot)
        self.importance = max(self.importance, importance)
        column, category, now, was = moved["column"], moved["category"], moved["value"], moved["other"]
        if category is None:
            self.clauses.append(f"{column} moved from {number(was, now)} to {number(now, was)}")
        else:
            what = f"{column} is missing" if category == NO_VALUE else f"{column}={category}"
            self.clauses.append(f"{what} in {share(now)} of the rows (was {share(was)})")

    def tell(self, value: "Finding") -> None:
        """Take in the change in number of a value, which this accounts for."""
        self.told.append((f"{value.column}={shortened(value.value or NO_VALUE)}", value.clauses[0]))
        self.importance = max(self.importance, value.importance)
        if self.cluster is not None and not self.in_one_period and (moved := self.shift_of(value)):
            self._add_shift(moved)

    def shift_of(self, value: "Finding") -> dict[str, Any] | None:
        """How a value's share of these rows moved, unless it hardly did or its column is already told."""
        was, now = self._shared(value) / np.maximum(self.counts, 1e-300)
        strength = float(share_separation(now, was))
        if value.column is None or strength < MOVE or any(each["column"] == value.column for each in self.shifts):
            return None
        return shift(value.column, value.value or NO_VALUE, now, was, strength)

    def accounts_for(self, value: "Finding") -> bool:
        """Whether most of a value's change in number is in these rows, and is a fair part of their change."""
        factor = expectations(*self.sides, by_share=True)[0]
        whole, part, own = (now - was * factor for was, now in (value.counts, self._shared(value), self.counts))
        return bool(part * whole >= _MOST_OF * whole**2 and part * own >= _SOME_OF * own**2)

    def moves_without(self, slot: int, others: list["Finding"]) -> bool:
        """Whether a measure's move is still there when the rows of the `others` are left out."""
        means = []
        for at, side in enumerate(self.sides):
            weight = self.rows[at] * side.features.present[:, slot]
            left = weight * (1 - np.max([other.rows[at] for other in others], axis=0)) if others else weight
            if left.sum() <= _SOME_OF * weight.sum():
                return False
            means.append([np.average(side.features.mean[:, slot], weights=each) for each in (weight, left)])
        whole, rest = np.subtract(means[1], means[0])
        return bool(rest * whole >= whole**2 / 2)

    def _add_shift(self, moved: dict[str, Any]) -> None:
        self.changes += ["moved"] * ("moved" not in self.changes)
        self.shifts.append(moved)

    def _shared(self, other: "Finding") -> np.ndarray:
        return self._weights([np.minimum(own, theirs) for own, theirs in zip(self.rows, other.rows, strict=True)])

    def _weights(self, rows: list[np.ndarray]) -> np.ndarray:
        return np.array([side.features.weight @ each for side, each in zip(self.sides, rows, strict=True)])
