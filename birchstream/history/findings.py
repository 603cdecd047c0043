"""One change between two periods, and whether another change already accounts for it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from birchstream.history.measures import share_separation, shift
from birchstream.history.naming import shortened
from birchstream.history.periods import MOVE, Members, Period, expectations, mean_change
from birchstream.history.shares import NO_VALUE
from birchstream.history.variation import CHANCE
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
    resize: str | None = None
    """`new`, `gone`, `grown` or `shrunk`."""
    resize_importance: float = 0.0
    moves: dict[int, tuple[dict[str, Any], float]] = field(default_factory=dict)
    """By slot, the shift and the importance of each measure that moved."""
    told: list["Finding"] = field(default_factory=list)
    """The values whose change in number this accounts for."""
    shares: list[dict[str, Any]] = field(default_factory=list)
    """The shifts of those whose share of a cluster moved."""

    @property
    def counts(self) -> np.ndarray:
        return self._weights(self.rows)

    @property
    def in_one_period(self) -> bool:
        return self.resize in ("new", "gone")

    @property
    def shifts(self) -> list[dict[str, Any]]:
        return [moved for moved, _ in self.moves.values()] + self.shares

    @property
    def changes(self) -> list[str]:
        return ([self.resize] if self.resize else []) + ["moved"] * bool(self.shifts)

    @property
    def importance(self) -> float:
        others = [*(each for _, each in self.moves.values()), *(value.importance for value in self.told)]
        return max([self.resize_importance, *others])

    def message(self, unit: str) -> str:
        named = self.name.split(", ") if self.in_one_period else ()
        values = [(f"{each.column}={shortened(each.value or NO_VALUE)}", each._sizes(unit)) for each in self.told]
        clauses = [self._sizes(unit)] * bool(self.resize) + [_in_words(moved) for moved, _ in self.moves.values()]
        clauses += [f"{value} {sizes}" for value, sizes in values if value not in named]
        more = [f"and {len(clauses) - _MOST_CLAUSES} more"] * (len(clauses) > _MOST_CLAUSES)
        text = "; ".join(clauses[:_MOST_CLAUSES] + more)
        return f"{self.name}: {text}" if self.resize or self.moves else f"{text}, in the cluster {self.name}"

    def tell(self, value: "Finding") -> None:
        """Take in the change in number of a value, which this accounts for."""
        self.told.append(value)
        if self.cluster is not None and not self.in_one_period and (moved := self.shift_of(value)):
            self.shares.append(moved)

    def moves_by(self, slot: int, value: "Finding") -> bool:
        """Whether a measure moved here only because it did in a value that a minority of these rows have."""
        minority = self._shared(value)[1] < self.counts[1] / 2
        return bool(slot in self.moves and minority and not self.moves_without(slot, [value]))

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
        """Whether half of a measure's move is still there, beyond chance, when the `others`' rows are left out."""
        if not others:
            return True
        pools = []
        for at, side in enumerate(self.sides):
            left = self.rows[at] * (1 - np.max([other.rows[at] for other in others], axis=0))
            pools.append([side.pooled(Members.of_shares(shares)) for shares in (self.rows[at], left)])
            if pools[at][1].weight[0] <= _SOME_OF * pools[at][0].weight[0]:
                return False
        unit = self.sides[1].summary.unit
        whole, rest = (mean_change(old, new, unit, np.zeros(1)) for old, new in zip(*pools, strict=True))
        size, left = whole.size[0, slot], rest.size[0, slot]
        return bool(left * size >= size**2 / 2 and abs(left) >= CHANCE * rest.noise[0, slot])

    def _sizes(self, unit: str) -> str:
        was, now = map(number, self.counts)
        sizes = now if self.resize == "new" else f"was {was}" if self.resize == "gone" else f"{was} to {now}"
        return f"{self.resize}, {sizes} {unit}"

    def _shared(self, other: "Finding") -> np.ndarray:
        return self._weights([np.minimum(own, theirs) for own, theirs in zip(self.rows, other.rows, strict=True)])

    def _weights(self, rows: list[np.ndarray]) -> np.ndarray:
        return np.array([side.features.weight @ each for side, each in zip(self.sides, rows, strict=True)])


def _in_words(moved: dict[str, Any]) -> str:
    column, category, now, was = moved["column"], moved["category"], moved["value"], moved["other"]
    if category is None:
        return f"{column} moved from {number(was, now)} to {number(now, was)}"
    what = f"{column} is missing" if category == NO_VALUE else f"{column}={category}"
    return f"{what} in {share(now)} of the rows (was {share(was)})"
