"""Cluster ids that hold still: each refresh is matched to the last by the mass that their clusters share."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.history.summary import NOISE, Summary
from birchstream.store.schema import CHANGES
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.nearest import Nearest

FIRST_TEMPORARY_ID = 1_000_000_000
"""A query's cluster that matches no live one is numbered from here, and the number means nothing elsewhere."""

_SAMPLE = 512
_SOME = 0.1
"""Less than this share of a cluster is no kinship."""
_FEWEST_ROWS = 10
_WORSE = 4.0
"""The live clusters do not fit a window whose rows lie this many times as far from their centres, squared."""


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
            related = [] if faded else ids[takers][np.argsort(-shared[cluster, takers], kind="stable")].tolist()
            changes.append(("merged" if related else "ended", old_ids[cluster], related))
    table = pa.table([[time] * len(changes), *zip(*changes, strict=True)], schema=CHANGES) if changes else None
    return replace(new, ids=ids), next_id, table


def borrow_ids(summary: Summary, live: Summary) -> Summary:
    """A query's clusters under the live ids, where they match."""
    shared = shared_mass(summary, live)
    heirs = matches(shared, least=0.5 * summary.clusters.weight)
    temporary = FIRST_TEMPORARY_ID + np.cumsum(heirs < 0) - 1
    return replace(summary, ids=np.where(heirs < 0, temporary, np.append(live.ids, NOISE)[heirs]))


def under_live(window: Summary, live: Summary, n_clusters: int | str) -> tuple[Summary, Summary]:
    """A window in the live clusters, and in others only where its rows call for them. Also the clustering used."""
    if not len(window.features):
        return window, live
    features = window.features
    labels = live.label(features.centres, features.has_nulls)
    evidence = {"reason": "the live clusters describe these rows"} if n_clusters == "auto" else {}
    described = replace(
        window,
        features=fill_gaps(features, live.scale),
        labels=labels,
        ids=live.ids,
        evidence=evidence,
        centered=live.centered,
    )
    strays, inside = labels == NOISE, described.clusters
    usual = live.clusters.scaled_error(live.scale) / live.clusters.weight
    shift = np.where(inside.present > 0, inside.mean - live.clusters.mean, 0.0) * live.scale
    error = inside.scaled_error(live.scale).sum() + inside.weight @ np.square(shift).sum(axis=1)
    fits = error <= _WORSE * inside.weight @ np.maximum(usual, live.fit[0]) or inside.weight.sum() < _FEWEST_ROWS
    others = _apart(window.only(strays), live) if features.weight[strays].sum() >= _FEWEST_ROWS * live.unit else None
    if not fits or strays.all() or (others is not None and isinstance(n_clusters, int)):
        wanted = n_clusters if isinstance(n_clusters, str) else min(n_clusters, len(features))
        own = borrow_ids(window.clustered(wanted, len(live.ids) or None), live)
        return own, own
    if others is None:
        return largest_first(described), live
    return largest_first(described.only(~strays).joined(others)), live.joined(others)


def largest_first(summary: Summary) -> Summary:
    """With its clusters in order of weight, and without the empty ones."""
    weight = summary.clusters.weight
    order = np.argsort(-weight, kind="stable")[: np.count_nonzero(weight)]
    places = np.full(len(weight) + 1, NOISE)
    places[order] = np.arange(len(order))
    return replace(summary, labels=places[summary.labels], ids=summary.ids[order])


def _apart(strays: Summary, live: Summary) -> Summary | None:
    """The strays in those clusters of their own that are small beside their distance from the live ones, if any are."""
    if not len(live.ids):
        return None
    strays = strays.clustered("auto", effort="quick")
    own = strays.clusters
    gaps = Nearest(live.clusters.mean, live.scale).find(own.centres, nulls=own.has_nulls)[1]
    real = (own.weight >= _FEWEST_ROWS * live.unit) & (own.scaled_error(live.scale) / own.weight < gaps / 4)
    if not real.any():
        return None
    strays = largest_first(
        replace(strays, labels=np.where(np.append(real, False)[strays.labels], strays.labels, NOISE))
    )
    return replace(strays, ids=FIRST_TEMPORARY_ID + np.arange(len(strays.ids)))


def successors(ids: np.ndarray, changes: pa.Table, last: Summary | None, live: Summary) -> np.ndarray:
    """Each id, or that of the live cluster that its cluster merged into, or NOISE.

    `changes` are in order of time, and reach up to the refresh `last`.
    """
    heirs = {cluster: cluster for cluster in live.ids.tolist()}
    if last is not None and len(live.ids):
        for cluster, shared in zip(last.ids.tolist(), shared_mass(last, live), strict=True):
            heirs.setdefault(cluster, int(live.ids[shared.argmax()]) if shared.any() else NOISE)
    for change in reversed(changes.filter(pc.field("kind") == "merged").to_pylist()):
        takers = (heirs[taker] for taker in change["related"] if heirs.get(taker, NOISE) != NOISE)
        heirs.setdefault(change["id"], next(takers, NOISE))
    known, places = np.unique(ids, return_inverse=True)
    return np.array([heirs.get(cluster, NOISE) for cluster in known.tolist()], np.int64)[places]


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
