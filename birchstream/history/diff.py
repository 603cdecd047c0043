"""What changed between two periods: clusters, key values, templates and measures.

Both periods are put under one clustering. A change counts only if it is beyond the stream's usual variation, and one
that an earlier finding already accounts for is told in that finding's message, so that one event makes one row.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder, translation
from birchstream.errors import OptionError
from birchstream.history.answer import Answer
from birchstream.history.identity import FIRST_TEMPORARY_ID, shared_mass
from birchstream.history.measures import measures_of, separation, share_separation, shift
from birchstream.history.naming import shortened
from birchstream.history.periods import (
    Members,
    Period,
    common_values,
    count_change,
    expectations,
    mean_change,
    relabelled,
)
from birchstream.history.shares import NO_VALUE, Key, keys_of
from birchstream.history.summary import NOISE, Summary
from birchstream.history.traits import MOST_TRAITS
from birchstream.history.value_counts import NULL
from birchstream.history.variation import Usual, unusual
from birchstream.units.digits import number, share

_SHIFT = pa.struct(
    {"column": pa.string(), "category": pa.string()} | dict.fromkeys(("value", "other", "strength"), pa.float64())
)
DIFF = pa.schema(
    {"id": pa.int64(), "changes": pa.list_(pa.string())}
    | dict.fromkeys(("count_before", "count_after", "share_before", "share_after"), pa.float64())
    | {"columns": pa.list_(_SHIFT), "related": pa.list_(pa.int64()), "kind": pa.string(), "name": pa.string()}
    | {"where": pa.list_(pa.struct({"column": pa.string(), "value": pa.string()}))}
    | {"message": pa.string(), "importance": pa.float64()}
)

_MOST_EXAMINED = 200
_MOST_CLAUSES = 4
_TRACE = 0.05
"""A cluster is new or gone if the other period has less than this share of its rows."""
_KIN = 0.1
_MOST_OF = 0.7
"""A finding accounts for a change if it holds this share of it."""


@dataclass
class _Finding:
    kind: str
    name: str
    where: list[dict[str, Any]]
    rows: list[np.ndarray]
    """For each period, the share of each feature's rows that it is about."""
    counts: np.ndarray
    cluster: int = NOISE
    changes: list[str] = field(default_factory=list)
    columns: list[dict[str, Any]] = field(default_factory=list)
    slots: list[int] = field(default_factory=list)
    """The measures that moved."""
    clauses: list[str] = field(default_factory=list)
    importance: float = 0.0


@dataclass
class _Family:
    """Items of one kind, with their rows in each period."""

    kind: str
    members: list[Members]
    name_of: Callable[[int], str | None]
    column: str | None = None


def diff(before: Answer, after: Answer, usual: Usual) -> pa.Table:
    """A row for each change, the most important first. docs/history.md lists the columns."""
    encoder = after.encoder or before.encoder
    if encoder is None:
        return DIFF.empty_table()
    old, new = _in_layout(before, encoder, after.summary), _in_layout(after, encoder, before.summary)
    clustering = _one_clustering(old, after.context.reference or new)
    own_labels = np.append(np.argmax(new.ids[:, None] == clustering.ids, axis=1) if len(new.ids) else [], NOISE)
    new = replace(new, labels=own_labels.astype(np.int64)[new.labels], ids=clustering.ids)
    old = new if old.features is new.features else relabelled(old, clustering)
    others = [relabelled(period, clustering) for period in usual.periods]
    comparison = _Comparison([old, new, *others], usual.pairs, encoder, after)
    rows = [comparison.row(finding) for finding in comparison.findings()]
    for row in rows:
        if row["kind"] == "cluster" and row["changes"][0] in ("new", "gone"):
            row["related"] = _kin(row["id"], *((new, before) if row["changes"][0] == "new" else (old, after)))
    return pa.Table.from_pylist(sorted(rows, key=lambda row: -row["importance"]), DIFF)


def _in_layout(answer: Answer, encoder: Encoder, other: Summary) -> Summary:
    summary = answer.summary
    if answer.encoder is None:
        return replace(other.only(np.zeros(len(other.features), bool)), start=None, end=None, faded=0.0)
    if (move := translation(answer.encoder, encoder)) is None:
        return summary
    ones, others = ({column.name for column in each.inputs} for each in (answer.encoder, encoder))
    left_out = [
        {column.name for column in each.inputs if column.role == "ignored"} for each in (answer.encoder, encoder)
    ]
    if not ones <= others or left_out[0] != left_out[1] & ones:
        raise OptionError("These clusters have different columns, so they cannot be compared.")
    return replace(summary, features=move(summary.features), scale=move.scale(summary.scale))


def _one_clustering(old: Summary, later: Summary) -> Summary:
    """The later clustering, with the earlier clusters that it has no place for."""
    lost = np.append(shared_mass(old, later).sum(axis=1) < old.clusters.weight / 2, False)
    if not lost.any():
        return later
    gone = old.only(lost[old.labels])
    first = max(FIRST_TEMPORARY_ID, later.ids.max(initial=0) + 1)
    taken = (gone.ids >= FIRST_TEMPORARY_ID) | np.isin(gone.ids, later.ids)
    gone = replace(gone, ids=np.where(taken, first + np.arange(len(gone.ids)), gone.ids))
    return later.joined(gone) if len(later.features) else gone


def _kin(cluster: int, summary: Summary, other: Answer) -> list[int]:
    """The clusters of the `other` answer that would hold a cluster's rows."""
    if not len(other) or other.summary.features.width != summary.features.width:
        return []
    own = summary.only(np.append(summary.ids, NOISE)[summary.labels] == cluster)
    ids = other.summary.ids[shared_mass(own, other.summary)[0] >= _KIN * own.clusters.weight[0]]
    return ids[(ids != cluster) & (ids < FIRST_TEMPORARY_ID)].tolist()


class _Comparison:
    """The first two periods are the ones compared."""

    def __init__(self, summaries: list[Summary], pairs: list[tuple[int, int]], encoder: Encoder, after: Answer) -> None:
        self.measures = measures_of(encoder)
        self.periods = [Period(summary, self.measures) for summary in summaries]
        self.sides, self.pairs = self.periods[:2], [(one + 2, other + 2) for one, other in pairs]
        self.unit, self.encoder, self.after = summaries[1].unit, encoder, after
        self.noun = "in weight" if after.decayed else "rows"

    def findings(self) -> list[_Finding]:
        clusters = _Family("cluster", [period.clusters() for period in self.periods], lambda item: "")
        stream = _Family("stream", [period.everything() for period in self.periods], lambda item: "all rows")
        keys = [family for key in keys_of(self.encoder) if (family := self._family(key))]
        found = self._of_clusters(clusters)
        if not any(finding.changes != ["moved"] for finding in found) and all(side.rows for side in self.sides):
            found += self._counts(stream)
        found += self._of_values(keys, clusters, found)
        return found + self._of_measures([stream, *keys], found)

    def row(self, finding: _Finding) -> dict[str, Any]:
        row: dict[str, Any] = {name: getattr(finding, name) for name in ("kind", "name", "where", "importance")}
        for side, period, count in zip(("before", "after"), self.sides, finding.counts, strict=True):
            row |= {f"count_{side}": count, f"share_{side}": count and count / period.rows}
        clauses = finding.clauses[:_MOST_CLAUSES]
        clauses += [f"and {len(finding.clauses) - _MOST_CLAUSES} more"] * (len(finding.clauses) > _MOST_CLAUSES)
        row["id"] = None if finding.cluster == NOISE else int(self.sides[1].summary.ids[finding.cluster])
        row |= {"changes": finding.changes, "columns": finding.columns[:MOST_TRAITS], "related": []}
        return row | {"message": f"{finding.name}: {'; '.join(clauses)}"}

    def _family(self, key: Key) -> _Family | None:
        """None for a key that was not counted in both periods."""
        totals = [side.totals(key) for side in self.sides]
        if any(total.slack[0] >= side.rows / 2 for total, side in zip(totals, self.sides, strict=True)):
            return None
        values = common_values(key, self.periods)

        def name_of(item: int) -> str | None:
            names = (key.names(total, values[item : item + 1])[0] for total in totals)
            return NO_VALUE if values[item] == NULL else next((name for name in names if name is not None), None)

        kind = "template" if key.column.role == "text" else "value"
        return _Family(kind, [period.values(key, values) for period in self.periods], name_of, key.column.name)

    def _finding(self, family: _Family, item: int) -> _Finding | None:
        if (name := family.name_of(item)) is None:
            return None
        rows = [side.shares(members, item) for side, members in zip(self.sides, family.members, strict=False)]
        where = [{"column": family.column, "value": None if name == NO_VALUE else name}] if family.column else []
        name = f"{family.column}={name}" if family.column else name
        return _Finding(
            family.kind, name, where, rows, self._weights(rows), item if family.kind == "cluster" else NOISE
        )

    def _weights(self, rows: list[np.ndarray]) -> np.ndarray:
        return np.array([side.features.weight @ each for side, each in zip(self.sides, rows, strict=True)])

    def _counts(self, family: _Family) -> Iterator[_Finding]:
        """The items that are new, gone, grown or shrunk."""
        counts = [
            np.bincount(members.item, members.share * period.features.weight[members.feature], members.items)
            / self.unit
            for period, members in zip(self.periods, family.members, strict=True)
        ]
        factors = partial(expectations, by_share=family.column is not None)
        change, *ordinary = (
            count_change(counts[one], counts[other], factors(self.periods[one], self.periods[other]))
            for one, other in [(0, 1), *self.pairs]
        )
        items = np.flatnonzero(unusual(change, ordinary, self.pairs))
        if not all(side.rows for side in self.sides):
            items = np.flatnonzero(counts[0] + counts[1])
        gains = (change.size / change.noise) ** 2 / 2 * self.unit / sum(side.rows for side in self.sides)
        for item in items[np.argsort(-gains[items], kind="stable")][:_MOST_EXAMINED].tolist():
            if finding := self._finding(family, item):
                (was, now), trace = finding.counts, _TRACE * (family.kind == "cluster")
                grew = now > 0 and change.size[item] >= 0
                fresh = (was <= trace * now and self._sure(family, 0, now)) if grew else False
                ended = (now <= trace * was and self._sure(family, 1, was)) if not grew else False
                word = "new" if fresh else "gone" if ended else "grown" if grew else "shrunk"
                sizes = {"new": number(now), "gone": f"was {number(was)}"}.get(word, f"{number(was)} to {number(now)}")
                finding.changes, finding.clauses = [word], [f"{word}, {sizes} {self.noun}"]
                finding.importance = float(gains[item])
                yield finding

    def _sure(self, family: _Family, side: int, count: float) -> bool:
        """Whether so many rows of a value could not have gone uncounted."""
        return family.column is None or self.sides[side].summary.noted.of_key(family.column).slack.sum() < count / 2

    def _moves(self, family: _Family) -> Iterator[tuple[float, int, int, dict[str, Any]]]:
        """The importance, item, slot and shift of each measure that moved in an item's rows."""
        pools = [period.pooled(members) for period, members in zip(self.periods, family.members, strict=True)]
        change, *ordinary = (mean_change(pools[one], pools[other], self.unit) for one, other in [(0, 1), *self.pairs])
        (old, new), strength = pools[:2], separation(pools[1], pools[0])
        gains = (old.present + new.present) * np.log1p(strength**2 / 4) / 2 / sum(side.rows for side in self.sides)
        for item, slot in np.argwhere(unusual(change, ordinary, self.pairs)).tolist():
            moved = self.measures[slot].shift(new.mean[item, slot], old.mean[item, slot], strength[item, slot])
            yield float(gains[item, slot]), item, slot, moved

    def _of_clusters(self, family: _Family) -> list[_Finding]:
        found = {finding.cluster: finding for finding in self._counts(family)}
        for gain, item, slot, moved in sorted(self._moves(family), key=lambda move: -move[3]["strength"]):
            finding = found.get(item) or self._finding(family, item)
            if finding and not {"new", "gone"}.intersection(finding.changes):
                found[item] = finding
                _add_move(finding, gain, slot, moved)
        return [self._named(finding) for finding in found.values()]

    def _named(self, finding: _Finding) -> _Finding:
        """A cluster as its period's answer describes it."""
        answer, place = self._description(int(finding.changes[:1] == ["gone"]), finding.cluster)
        finding.name = answer.names[place]
        if finding.changes[:1] in (["new"], ["gone"]):
            finding.columns = list(answer.traits[place])
        return finding

    def _description(self, earlier: int, cluster: int) -> tuple[Answer, int]:
        if not hasattr(self, "_answers"):
            summaries = [side.summary.only(side.summary.labels != NOISE) for side in self.sides[::-1]]
            self._answers = [Answer(summary, self.encoder, self.after.context) for summary in summaries]
        wanted = self.sides[1].summary.ids[cluster]
        answer = self._answers[earlier] if wanted in self._answers[earlier].summary.ids else self._answers[1 - earlier]
        return answer, answer.summary.ids.tolist().index(wanted)

    def _of_values(self, keys: list[_Family], clusters: _Family, found: list[_Finding]) -> list[_Finding]:
        """The values that changed in number. One that changed within a single cluster is told as that cluster's."""
        own: list[_Finding] = []
        candidates = [finding for family in keys for finding in self._counts(family)]
        for value in sorted(candidates, key=lambda finding: -finding.importance):
            holder = next((other for other in found + own if self._accounts_for(other.rows, value)), None)
            if holder is None:
                holder = self._moved_cluster(clusters, value, found)
            if holder is None:
                own.append(value)
                continue
            holder.clauses.append(f"{_short(value)} {value.clauses[0]}")
            holder.importance = max(holder.importance, value.importance)
            if holder.changes[0] not in ("new", "gone") and holder.kind == "cluster":
                self._add_share(holder, value)
        self.values = candidates
        return own

    def _accounts_for(self, rows: list[np.ndarray], value: _Finding) -> bool:
        factor = expectations(*self.sides, by_share=True)[0]
        shared = self._weights([np.minimum(one, other) for one, other in zip(rows, value.rows, strict=True)])
        whole, part, theirs = (now - was * factor for was, now in (value.counts, shared, self._weights(rows)))
        return part * whole >= _MOST_OF * whole**2 and part * theirs >= _KIN * theirs**2

    def _moved_cluster(self, clusters: _Family, value: _Finding, found: list[_Finding]) -> _Finding | None:
        """The cluster that kept its size, and within which the value's share changed."""
        side = self.sides[int(value.counts[1] > value.counts[0])]
        weights = np.bincount(side.summary.labels + 1, side.features.weight * value.rows[side is self.sides[1]])[1:]
        if len(side.summary.ids) < 2 or not weights.any() or any(each.cluster == weights.argmax() for each in found):
            return None
        cluster = self._finding(clusters, int(weights.argmax()))
        if cluster is None or not cluster.counts.all() or not self._accounts_for(cluster.rows, value):
            return None
        if not self._add_share(cluster, value):
            return None
        found.append(self._named(cluster))
        return cluster

    def _add_share(self, cluster: _Finding, value: _Finding) -> bool:
        shared = self._weights([one * other for one, other in zip(cluster.rows, value.rows, strict=True)])
        was, now = shared / np.maximum(cluster.counts, 1e-300)
        column, strength = value.where[0]["column"], share_separation(now, was)
        if strength < 0.3 or any(each["column"] == column for each in cluster.columns):
            return False
        cluster.changes += ["moved"] * ("moved" not in cluster.changes)
        cluster.columns.append(shift(column, value.where[0]["value"] or NO_VALUE, now, was, float(strength)))
        return True

    def _of_measures(self, families: list[_Family], found: list[_Finding]) -> list[_Finding]:
        """The measures that moved, each under the value whose rows show it best."""
        moves = [(move, family) for family in families for move in self._moves(family)]
        own: dict[tuple[str | None, int], _Finding] = {}
        told: dict[int, list[_Finding]] = {}
        for (gain, item, slot, moved), family in sorted(moves, key=lambda each: -each[0][0])[:_MOST_EXAMINED]:
            finding = own.get((family.column, item)) or self._finding(family, item)
            if finding is None or not self._remains(finding, slot, self.values + told.setdefault(slot, [])):
                continue
            told[slot].append(finding)
            broad = finding.counts[1] >= self.sides[1].rows / 2
            explaining = found if broad else [each for each in found if slot in each.slots]
            if self._remains(finding, slot, explaining):
                finding.kind = "measure"
                own[family.column, item] = finding
                _add_move(finding, gain, slot, moved)
        return list(own.values())

    def _remains(self, finding: _Finding, slot: int, others: list[_Finding]) -> bool:
        """Whether a measure's move is still there without the rows of the `others`."""
        means = []
        for number_, side in enumerate(self.sides):
            weight = finding.rows[number_] * side.features.present[:, slot]
            taken = [other.rows[number_] for other in others if other.name != finding.name or other is finding]
            left = weight * (1 - np.max(taken, axis=0)) if taken else weight
            if left.sum() < (1 - _MOST_OF) * weight.sum() / 2:
                return False
            means.append([np.average(side.features.mean[:, slot], weights=each) for each in (weight, left)])
        whole, rest = np.subtract(means[1], means[0])
        return rest * whole >= whole**2 / 2


def _add_move(finding: _Finding, gain: float, slot: int, moved: dict[str, Any]) -> None:
    finding.changes += ["moved"] * ("moved" not in finding.changes)
    finding.columns.append(moved)
    finding.slots.append(slot)
    finding.importance = max(finding.importance, gain)
    now, was = moved["value"], moved["other"]
    if moved["category"] is None:
        finding.clauses.append(f"{moved['column']} moved from {number(was, now)} to {number(now, was)}")
    else:
        finding.clauses.append(f"{moved['column']}={moved['category']} moved from {share(was)} to {share(now)}")


def _short(value: _Finding) -> str:
    return f"{value.where[0]['column']}={shortened(value.where[0]['value'] or NO_VALUE)}"
