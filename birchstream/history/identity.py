"""Cluster ids that hold still: each refresh is matched to the last by the mass that their clusters share."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from birchstream.history.summary import NOISE, Summary
from birchstream.store.schema import CHANGES

FIRST_TEMPORARY_ID = 1_000_000_000
"""A query's cluster that matches no live one is numbered from here, and the number means nothing elsewhere."""

_SAMPLE = 512
_SOME = 0.1
"""Less than this share of a cluster is no kinship."""


def carry_ids(old: Summary | None, new: Summary, next_id: int, time: int) -> tuple[Summary, int, pa.Table | None]:
    """`new` with the ids of the clusters that it continues, the next unused id, and the changes if there are any."""
    old_ids = np.empty(0, np.int64) if old is None else old.ids
    shared = np.zeros((0, len(new.ids))) if old is None else shared_mass(old, new)
    heirs = matches(shared)
    ids = np.full(len(new.ids), NOISE)
    ids[heirs[heirs >= 0]] = old_ids[heirs >= 0]
    changes = []
    for cluster in np.flatnonzero(ids == NOISE):
        ids[cluster], next_id = next_id, next_id + 1
        parents = [] if old is None else old_ids[shared[:, cluster] >= _SOME * old.clusters.weight].tolist()
        changes.append(("split" if parents else "born", ids[cluster], parents))
    if old is not None and (heirs < 0).any():
        remains = shared_mass(new, old).sum(axis=0)
        for cluster in np.flatnonzero(heirs < 0):
            weight = old.clusters.weight[cluster]
            takers = shared[cluster] >= _SOME * weight
            faded = remains[cluster] < min(weight / 2, _SOME * new.clusters.weight[takers].sum())
            related = [] if faded else ids[takers].tolist()
            changes.append(("merged" if related else "ended", old_ids[cluster], related))
    table = pa.table([[time] * len(changes), *zip(*changes, strict=True)], schema=CHANGES) if changes else None
    return replace(new, ids=ids), next_id, table


def borrow_ids(summary: Summary, live: Summary) -> Summary:
    """A query's clusters under the live ids, where they match."""
    shared = shared_mass(summary, live)
    heirs = matches(shared, least=0.5 * summary.clusters.weight)
    temporary = FIRST_TEMPORARY_ID + np.cumsum(heirs < 0) - 1
    return replace(summary, ids=np.where(heirs < 0, temporary, np.append(live.ids, NOISE)[heirs]))


def shared_mass(source: Summary, target: Summary) -> np.ndarray:
    """How much of each source cluster's weight now lies in each target cluster, as the target would label it."""
    shared = np.zeros((len(source.ids), len(target.ids)))
    if not shared.size:
        return shared
    order = np.argsort(source.labels, kind="stable")
    order = order[source.labels[order] != NOISE]
    # Features at even steps of each cluster's weight stand for it.
    totals, weights = np.cumsum(source.features.weight[order]), source.clusters.weight
    each = max(16, _SAMPLE // len(weights))
    marks = np.cumsum(weights)[:, None] - weights[:, None] * (np.arange(each) + 0.5) / each
    ends = np.cumsum(np.bincount(source.labels[order]))[:, None]
    starts = np.r_[[[0]], ends[:-1]]
    sample = order[np.clip(np.searchsorted(totals, marks), starts, ends - 1).ravel()]
    rows = source.features[sample].centres
    sources, targets = source.labels[sample], target.label(rows, source.features.has_nulls)
    kept = targets != NOISE
    np.add.at(shared, (sources[kept], targets[kept]), weights[sources[kept]] / each)
    return shared


def matches(shared: np.ndarray, least: np.ndarray | float = 0.0) -> np.ndarray:
    """For each row its column, or -1: the pairs that share the most go first, and each column is taken once."""
    heirs, taken = np.full(len(shared), -1), set()
    rows, columns = np.nonzero(shared > np.reshape(least, (-1, 1)))
    for pair in np.argsort(-shared[rows, columns], kind="stable"):
        if heirs[rows[pair]] < 0 and columns[pair] not in taken:
            heirs[rows[pair]] = columns[pair]
            taken.add(columns[pair])
    return heirs
