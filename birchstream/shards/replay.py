"""The snapshots and changes of stores that ran apart, worked out afterwards from each one's own snapshots."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.history.archive import snapshot_part
from birchstream.history.identity import carry_ids
from birchstream.history.summary import Summary
from birchstream.shards.members import Member
from birchstream.store.parts import Part
from birchstream.store.schema import CHANGES

_MOST_MOMENTS, _FEWEST_MOMENTS, _MOST_READS = 64, 4, 1024


class Source(NamedTuple):
    """A member's leaf entries at some time."""

    member: Member
    part: Part
    time: int


class Moment(NamedTuple):
    number: int
    time: int
    sources: list[Source]


def moments(members: Sequence[Member]) -> list[Moment]:
    """One for each round of snapshots, with what every store knew by then. Many stores get fewer moments."""
    own = [[Source(member, part, part.facts["time"]) for part in member.held("snapshot")] for member in members]
    rounds: list[tuple[int, int]] = []
    seen: set[int] = set()
    for time, number, store in sorted(
        (source.time, source.part.facts["snapshot"], store) for store, sources in enumerate(own) for source in sources
    ):
        if store in seen or not rounds:
            rounds.append((rounds[-1][0] + 1 if rounds else 1, time))
            seen.clear()
        rounds[-1] = max(rounds[-1][0], number), time
        seen.add(store)
    most = min(len(rounds), int(np.clip(_MOST_READS // len(members), _FEWEST_MOMENTS, _MOST_MOMENTS)))
    kept = [rounds[place] for place in np.linspace(len(rounds) - 1, 0, most).round().astype(int)[::-1]]
    for member, sources in zip(members, own, strict=True):
        sources += [Source(member, part, member.checkpoint.facts["clock"]) for part in member.held("latest")]
    return [
        Moment(number, time, [past[-1] for sources in own if (past := [s for s in sources if s.time <= time])])
        for number, time in kept
    ]


def replayed(
    steps: Iterable[tuple[Moment, Summary]], live: Summary, clock: int, next_id: int
) -> tuple[list[Part], int]:
    """The snapshots and changes that lead up to `live`, under its ids, and the next unused id.

    Clusters that ended on the way get ids from `next_id`.
    """
    named: list[tuple[Moment, Summary]] = []
    tables, last, counter = [], None, 0
    for moment, summary in steps:
        last, counter, changes = carry_ids(last, summary, counter, moment.time)
        named.append((moment, last))
        tables.append(changes)
    last, _, changes = carry_ids(last, live, counter, clock)
    unused = count(next_id)
    ids = defaultdict(lambda: next(unused), zip(last.ids.tolist(), live.ids.tolist(), strict=True))
    rows = [
        row | {"id": ids[row["id"]], "related": [ids[other] for other in row["related"]]}
        for table in [*tables, changes]
        if table is not None
        for row in table.to_pylist()
    ]
    parts = [
        snapshot_part(replace(summary, ids=np.array([ids[i] for i in summary.ids.tolist()], np.int64)), *moment[:2])
        for moment, summary in named
    ]
    return [*parts, Part("changes", pa.Table.from_pylist(rows, CHANGES))], next(unused)
