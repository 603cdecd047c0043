"""What changed between two answers, as a table. Both are put under one clustering."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoder, translation
from birchstream.errors import OptionError
from birchstream.history.answer import Answer
from birchstream.history.comparison import Comparison
from birchstream.history.findings import Finding
from birchstream.history.identity import FIRST_TEMPORARY_ID, largest_first, shared_mass
from birchstream.history.periods import relabelled
from birchstream.history.summary import NOISE, Summary
from birchstream.history.traits import MOST_TRAITS
from birchstream.history.variation import Usual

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

_KIN = 0.1


def diff(before: Answer, after: Answer, usual: Usual) -> pa.Table:
    """A row for each change, the most important first. docs/history.md lists the columns."""
    encoder = after.encoder or before.encoder
    if encoder is None:
        return DIFF.empty_table()
    old, new = _in_layout(before, encoder, after.summary), _in_layout(after, encoder, before.summary)
    clustering = _one_clustering(old, after.context.reference or new)
    old, new, *others = (relabelled(period, clustering) for period in (old, new, *usual.periods))
    findings = Comparison(old, new, usual._replace(periods=others), encoder).findings()
    sides = [Answer(largest_first(side), encoder, replace(after.context, members=None)) for side in (old, new)]
    rows = []
    for finding in sorted(findings, key=lambda finding: -finding.importance):
        about: dict[str, Any] = {"id": None, "related": []}
        if finding.cluster is not None:
            cluster, gone = int(clustering.ids[finding.cluster]), finding.changes[0] == "gone"
            own = sides[0] if gone or not finding.counts[1] else sides[1]
            place = own.summary.ids.tolist().index(cluster)
            finding.name, about["id"] = own.names[place], cluster
            if finding.in_one_period:
                about["columns"] = own.traits[place]
                about["related"] = _kin(cluster, own.summary, after if gone else before)
        rows.append(_row(finding) | about | {"message": finding.message("in weight" if after.decayed else "rows")})
    return pa.Table.from_pylist(rows, DIFF)


def _row(finding: Finding) -> dict[str, Any]:
    row = {name: getattr(finding, name) for name in ("changes", "kind", "name", "importance")}
    for name, side, count in zip(("before", "after"), finding.sides, finding.counts, strict=True):
        row |= {f"count_{name}": count, f"share_{name}": count and count / side.rows}
    where = [] if finding.column is None else [{"column": finding.column, "value": finding.value}]
    return row | {"columns": finding.shifts[:MOST_TRAITS], "where": where}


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
