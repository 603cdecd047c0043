"""What has a mean that people can read: numbers, flags, short vectors' parts, and each column's share of nulls."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from birchstream.encoding import Encoder
from birchstream.encoding.columns import Column
from birchstream.history.shares import NO_VALUE
from birchstream.tree.features import Features

LONGEST_VECTOR = 16
"""A part of a longer one, such as an embedding, means nothing alone."""


@dataclass(frozen=True)
class Measure:
    column: Column
    part: int = 0
    of_nulls: bool = False

    def shift(self, value: float, other: float, strength: float) -> dict[str, Any]:
        """Two encoded means in the user's units."""
        column = self.column
        if self.of_nulls or column.role == "boolean":
            name, category = column.name, NO_VALUE if self.of_nulls else "true"
        else:
            name, category = f"{column.name}[{self.part}]" if column.role == "vector" else column.name, None
            value, other = column.restore(np.array([value, other])).tolist()
        return shift(name, category, value, other, strength)


def shift(column: str, category: str | None, value: float, other: float, strength: float) -> dict[str, Any]:
    """How a column differs between some rows and others. With a `category`, `value` and `other` are its shares."""
    numbers = {"value": float(value), "other": float(other), "strength": float(strength)}
    return {"column": column, "category": category} | numbers


def measures_of(encoder: Encoder) -> list[Measure]:
    columns = [column for column in encoder.columns if column.role in ("numeric", "boolean", "vector")]
    means = [Measure(each, part) for each in columns if each.size <= LONGEST_VECTOR for part in range(each.size)]
    return means + [Measure(column, of_nulls=True) for column in columns]


def measured(features: Features, measures: list[Measure]) -> Features:
    """The features with a slot for each measure."""
    slots = np.array([measure.column.start + measure.part for measure in measures], np.int64)
    of_nulls, weight = np.array([measure.of_nulls for measure in measures], bool), features.weight[:, None]
    mean, ssd, present = (array[:, slots] for array in features.arrays[1:])
    absent = 1 - present / weight
    absent = np.where(absent > 1e-9, absent, 0.0)
    return Features(
        features.weight,
        np.where(of_nulls, absent, mean),
        np.where(of_nulls, absent * present, ssd),
        np.where(of_nulls, weight, present),
    )


def separation(own: Features, other: Features) -> np.ndarray:
    """For each slot, how many standard deviations lie between two tables' features: at most 20, for two constants."""
    gap = own.mean - other.mean
    known = (own.present > 0) & (other.present > 0) & (np.abs(gap) > 1e-13 * np.abs(own.mean))
    return _in_deviations(np.where(known, gap, 0.0), own.variance + other.variance)


def share_separation(own: np.ndarray, other: np.ndarray) -> np.ndarray:
    """As `separation`, for the shares of a value."""
    return _in_deviations(own - other, np.maximum(own * (1 - own) + other * (1 - other), 0.0))


def _in_deviations(gap: np.ndarray, variances: np.ndarray) -> np.ndarray:
    return np.abs(gap) / np.maximum(np.hypot(np.sqrt(variances / 2), gap / 20), 1e-300)
