"""A group in the user's columns and units: its reasons, its example rows, and its place."""

import json
import math
from typing import Any

import numpy as np

from birchstream.anomaly.baseline import Baseline, quantiles
from birchstream.anomaly.scoring import SLACK
from birchstream.anomaly.spots import BLAME, ROOM, VALUE
from birchstream.encoding.columns import Column

MOST_REASONS = 5
USUAL, DEVIATION, UNSEEN = range(3)
"""The rows of a group's background: for each slot its usual value and deviation, and 1 if no row ever had it."""

_BLAMED = 0.3
_WEAKEST, _STRONGEST = 2.0, 1000.0
_PLACE_SLOTS = 256


def background(baseline: Baseline, members: np.ndarray, choices: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """What is usual for rows that are like some members of a group, given as spots, in the columns not blamed."""
    width, weight = len(seen), 1e-9 * baseline.weight / baseline.weight.sum()
    for value, blame in members[:, [VALUE, BLAME], :width]:
        z = np.clip((value - baseline.mean) * baseline.sharpness, -100, 100)[:, (blame < _BLAMED) & ~np.isnan(value)]
        distance = np.square(z).sum(axis=1)
        likely = baseline.weight * np.exp((distance.min() - distance) / 8)
        weight += likely / likely.sum()
    median = quantiles(baseline.mean, np.broadcast_to(weight[:, None], baseline.mean.shape), (0.5,))[0]
    usual = np.where(choices, np.average(baseline.mean, axis=0, weights=weight), median)
    return np.array([usual, np.sqrt(baseline.columns[0, SLACK, :width]), ~seen])


def reasons(columns: list[Column], spot: np.ndarray, usual: np.ndarray) -> list[dict[str, Any]]:
    """The columns in which a group departs from its background, strongest first."""
    value, blame = spot[VALUE, : usual.shape[1]], spot[BLAME, : usual.shape[1]]
    change = np.nan_to_num(value - usual[USUAL])
    strength = blame * np.minimum(np.abs(change), _STRONGEST * usual[DEVIATION]) / usual[DEVIATION]
    starts = [column.start for column in columns]
    strengths, blames = np.maximum.reduceat(strength, starts), np.maximum.reduceat(blame, starts)
    telling = (blames >= _BLAMED) & (strengths >= _WEAKEST)
    ranked = np.lexsort((-blames, -strengths, ~telling))[:MOST_REASONS]
    found = []
    for number in ranked[: max(1, np.count_nonzero(telling))]:
        column = columns[number]
        name, slot = (
            column.name,
            column.start + int(np.argmax((change if column.role == "category" else strength)[column.slots])),
        )
        if column.role == "category":
            now, before = (column.categories[pick(change[column.slots])] for pick in (np.argmax, np.argmin))
        elif column.role == "vector":
            name, now, before = f"{name}[{slot - column.start}]", _number(value[slot]), _number(usual[USUAL, slot])
        else:
            now, before = _cell(column, value), _cell(column, usual[USUAL])
        unseen = column.role == "category" and bool(usual[UNSEEN, slot])
        found.append(
            {"column": name, "value": now, "usual": before, "strength": float(strengths[number]), "never_seen": unseen}
        )
    return found


def example(columns: list[Column], row: np.ndarray) -> dict[str, Any]:
    """An encoded row's features by name."""
    cells: dict[str, Any] = {}
    for column in columns:
        if cells.get(column.name) is None:  # A column that was empty in warm-up comes twice.
            cells[column.name] = _cell(column, row)
    return cells


def place(columns: list[Column], spot: np.ndarray) -> str:
    """A group's spot as JSON, by the names of its slots, which mean the same in every shard."""
    width = columns[-1].slots.stop
    owners = np.repeat(np.arange(len(columns)), [column.size for column in columns])
    slots, found = np.argsort(-spot[BLAME, :width], kind="stable")[:_PLACE_SLOTS], {}
    for slot, (value, room, blame) in zip(slots.tolist(), spot[[VALUE, ROOM, BLAME]].T[slots].tolist(), strict=True):
        column = columns[owners[slot]]
        part: Any = slot - column.start
        if column.role == "category":
            part = column.vocabulary[part] if part < len(column.vocabulary) else None
        if not math.isnan(value) and (value or blame or column.role != "category"):
            found[f"{column.role}:{column.name!r}:{part!r}"] = value, room, blame
    return json.dumps(found)


def _cell(column: Column, row: np.ndarray) -> Any:
    if column.role == "vector":
        numbers = [_number(value) for value in row[column.slots].tolist()]
        return None if numbers.count(None) == column.size else numbers
    if math.isnan(value := row[column.start]):
        return None
    if column.role == "category":
        return column.categories[row[column.slots].argmax()]
    if column.role == "boolean":
        return bool(value >= 0.5)
    return float(f"{column.restore(value):.12g}" if column.knee else value)


def _number(value: float) -> float | None:
    return None if math.isnan(value) else float(value)
