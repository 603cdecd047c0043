"""How clusters differ: from those of another time, and from the other clusters of their own."""

from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding.columns import Column
from birchstream.errors import OptionError
from birchstream.history.answer import Answer
from birchstream.history.identity import FIRST_TEMPORARY_ID, matches, shared_mass
from birchstream.tree.features import Features

_SHIFT = pa.struct(
    {"column": pa.string(), "category": pa.string()} | dict.fromkeys(("value", "other", "strength"), pa.float64())
)
DIFF = pa.schema(
    {"id": pa.int64(), "changes": pa.list_(pa.string())}
    | dict.fromkeys(("count_before", "count_after", "share_before", "share_after"), pa.float64())
    | {"columns": pa.list_(_SHIFT), "related": pa.list_(pa.int64())}
)

MOST_COLUMNS = 5
_GROWTH = 1.2
_MOVE = 0.3
"""In standard deviations of the cluster."""
_CHANCE = 4.0
"""A difference of fewer standard errors than this is not reported."""
_KIN = 0.1


def diff(before: Answer, after: Answer) -> pa.Table:
    """A row for each cluster that is new, gone, grown, shrunk or moved; the others have none.

    `columns` says where a cluster moved (`value` now, `other` before), or what sets a new or gone one apart from the
    rest. `related` names the clusters that a new one's rows were in, or that a gone one's rows are in now.
    """
    if before.encoder and after.encoder and not _same_slots(before.encoder.columns, after.encoder.columns):
        raise OptionError("These clusters have different columns, so they cannot be compared.")
    old, new = before.summary, after.summary
    forward, backward = shared_mass(old, new), shared_mass(new, old)
    heirs = _heirs(old.ids, new.ids, forward, old.clusters.weight)
    old_ids, rows = _renamed(old.ids, new.ids, heirs), []

    def add(was: int | None, now: int | None, changes: list[str], columns: list, related: Any = ()) -> None:
        row = {"id": old_ids[was] if now is None else new.ids[now], "changes": changes}
        for side, found, place in (("before", before, was), ("after", after, now)):
            count = 0.0 if place is None else found.summary.clusters.weight[place]
            row |= {f"count_{side}": count, f"share_{side}": count and count / found.rows}
        rows.append(row | {"columns": columns, "related": list(related)})

    old_traits, new_traits = traits(before), traits(after)
    for now in sorted(set(range(len(after))) - set(heirs.tolist())):
        add(None, now, ["new"], new_traits[now], old_ids[backward[now] >= _KIN * new.clusters.weight[now]])
    for was in np.flatnonzero(heirs < 0).tolist():
        add(was, None, ["gone"], old_traits[was], new.ids[forward[was] >= _KIN * old.clusters.weight[was]])
    for was in np.flatnonzero(heirs >= 0).tolist():
        now = heirs[was]
        moves = _moves(before, after, was, now)
        if changes := _growth(before, after, was, now) + ["moved"] * bool(moves):
            add(was, now, changes, moves)
    return pa.Table.from_pylist(rows, DIFF)


def traits(clusters: Answer, most: int = MOST_COLUMNS) -> list[list[dict[str, Any]]]:
    """For each cluster, the columns in which it differs most from the others, strongest first.

    `value` is its centre and `other` that of the rest, in the user's units; with a `category`, both are its shares.
    `strength` is their distance in standard deviations.
    """
    if clusters.encoder is None or len(clusters) < 2:
        return [[] for _ in range(len(clusters))]
    each, found = clusters.summary.clusters, []
    for place in range(len(each)):
        own, rest = each[place : place + 1], each.pooled(np.where(np.arange(len(each)) == place, -1, 0), 1)
        found.append(_strongest(clusters.encoder.columns, own, rest, _distance(own, rest), most))
    return found


def _same_slots(ones: list[Column], others: list[Column]) -> bool:
    """Whether each slot means the same in both. A vocabulary may have grown."""
    return len(ones) == len(others) and all(
        (one.name, one.size, one.knee, one.origin) == (other.name, other.size, other.knee, other.origin)
        and all(a == b for a, b in zip(one.vocabulary, other.vocabulary, strict=False))
        for one, other in zip(ones, others, strict=True)
    )


def _heirs(old_ids: np.ndarray, new_ids: np.ndarray, shared: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Each old cluster's place among the new, or -1. A temporary id names nothing, so it goes by shared mass."""
    old_ids = old_ids[:, None]
    same = (old_ids == new_ids) & (new_ids < FIRST_TEMPORARY_ID)
    unnamed = np.maximum(old_ids, new_ids) >= FIRST_TEMPORARY_ID
    return matches(np.where(same, np.inf, shared * unnamed), least=0.5 * weight)


def _renamed(old_ids: np.ndarray, new_ids: np.ndarray, heirs: np.ndarray) -> np.ndarray:
    """The old clusters under their heirs' ids. Both sides count temporary ids from one start, so the others move on."""
    taken = np.count_nonzero(new_ids >= FIRST_TEMPORARY_ID)
    ids = np.where(old_ids >= FIRST_TEMPORARY_ID, old_ids + taken, old_ids)
    ids[heirs >= 0] = new_ids[heirs[heirs >= 0]]
    return ids


def _growth(before: Answer, after: Answer, was: int, now: int) -> list[str]:
    """Spans of one length compare by count. Others must agree by share, and by rate unless one holds the other."""
    factors = [1.0, after.rows / before.rows]
    if before.start and before.end and after.start and after.end:
        old_length, new_length = before.end - before.start, after.end - after.start
        if old_length == new_length:
            factors = [1.0]
        elif old_length and new_length and before.start != after.start:
            factors[0] = new_length / old_length
    factor, unit = np.array(factors), after.summary.unit
    expected, count = before.summary.clusters.weight[was] * factor, after.summary.clusters.weight[now]
    chance = _CHANCE * np.sqrt(unit * (count + expected * factor))
    if (count > np.maximum(expected * _GROWTH, expected + chance)).all():
        return ["grown"]
    return ["shrunk"] if (count < np.minimum(expected / _GROWTH, expected - chance)).all() else []


def _moves(before: Answer, after: Answer, was: int, now: int) -> list[dict[str, Any]]:
    assert after.encoder is not None
    old, new = before.summary.clusters[was : was + 1], after.summary.clusters[now : now + 1]
    distance = _distance(new, old)
    with np.errstate(divide="ignore"):
        error = np.sqrt(after.summary.unit / np.minimum(old.present[0], new.present[0]) * 2)
    clear = distance >= np.maximum(_MOVE, _CHANCE * error)
    return _strongest(after.encoder.columns, new, old, distance * clear, MOST_COLUMNS)


def _distance(own: Features, other: Features) -> np.ndarray:
    """For each slot, how many standard deviations lie between two features: at most 20, for two constants."""
    gap = np.abs(own.mean[0] - other.mean[0])
    deviation = np.hypot(np.sqrt((own.variance[0] + other.variance[0]) / 2), gap / 20)
    rounding = 1e-13 * np.abs(own.mean[0])
    known = (own.present[0] > 0) & (other.present[0] > 0) & (gap > rounding)
    return np.divide(gap, deviation, out=np.zeros(len(gap)), where=known)


def _strongest(
    columns: list[Column], own: Features, other: Features, distance: np.ndarray, most: int
) -> list[dict[str, Any]]:
    strengths, found = np.maximum.reduceat(distance, [column.start for column in columns]), []
    for number in np.argsort(-strengths, kind="stable")[: min(most, np.count_nonzero(strengths))]:
        column = columns[number]
        means = np.array([own.mean[0, column.slots], other.mean[0, column.slots]])
        # A category is told by what the cluster has more of, not by what it lacks.
        slot = int(np.argmax(means[0] - means[1] if column.role == "category" else distance[column.slots]))
        value, theirs = column.restore(means[:, slot]).tolist()
        name = f"{column.name}[{slot}]" if column.role == "vector" else column.name
        category = {"category": column.categories, "boolean": ["true"]}.get(column.role)
        found.append(
            {"column": name, "category": category and category[slot]}
            | {"value": value, "other": theirs, "strength": float(strengths[number])}
        )
    return found
