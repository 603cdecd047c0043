"""The default method: k-means where groups are compact and apart, communities where there is structure of another kind.

1. Flags that go with nothing, and entries far from the bulk, are set aside. Far entries in a group become a cluster.
2. `compact.py` finds the compact groups. There may be just one.
3. `reference.py` asks whether those groups explain the rows. If they do, they start k-means.
4. Otherwise the clusters are the communities of `graph.py`.
5. With neither, the values of any categories are the clusters.
"""

from dataclasses import replace

import numpy as np

from birchstream.macro.cells import condense
from birchstream.macro.compact import Compact, compact_groups
from birchstream.macro.grain import Grain, unrelated_flags
from birchstream.macro.graph import Communities
from birchstream.macro.kmeans import kmeans
from birchstream.macro.reference import Sample
from birchstream.macro.request import Answer, Request
from birchstream.macro.separation import row_weight
from birchstream.macro.sketch import Sketch
from birchstream.macro.space import Space
from birchstream.macro.strays import adopted, far_out, groups_apart
from birchstream.tree.features import Features

_CHANCE = 5.0
"""Rows have structure if their likeness to the reference falls short of 1 by this over the root of their number."""
_LEEWAY = 1.3
"""The factor by which that test leans toward the previous answer."""
_BLURRED = 0.05
"""Compact groups are left as they are if k-means would move more than this share of the weight."""
_CARRIED, _WORSE, _UNKNOWN = 3, 1.15, 0.005
"""Broader groups are carried through so many quick refreshes, unless their error grows by this factor, or this share
of the weight lies outside them."""
_FEWEST_ENTRIES, _MOST_ENTRIES = 60, 8000
_LEAST_SHARE, _LEAST_ROWS = 0.001, 10.0
"""A far group is a cluster if it has this share of the weight, and this many rows."""


def auto(request: Request) -> Answer:
    grain = Grain.of(request.features)
    if (flags := unrelated_flags(request.features, grain.flags)).any():
        request = replace(request, features=request.features.scaled(1.0 - flags), known_sketch=None)
        grain = Grain(*(array * ~flags for array in grain))
    features = request.features
    request, far = replace(request, known_sketch=request.sketch), far_out(request.sketch)
    if not far.any() or (request.count or 0) > np.count_nonzero(~far):
        return _cluster_bulk(request, grain, 0)
    least = max(_LEAST_SHARE * features.weight.sum(), _LEAST_ROWS * row_weight(features))
    labels = np.empty(len(far), np.int64)
    labels[far] = groups = groups_apart(features[far], features.mean[~far], least)
    if request.previous is not None and request.previous_count:
        earlier = len(np.unique(request.previous[~far & (request.previous >= 0)]))
        request = replace(request, previous_count=earlier or None)
    answer = _cluster_bulk(replace(request, known_sketch=None).of(~far), grain, int(groups.max()) + 1)
    count = int(answer.labels.max()) + 1
    spare = len(features) if request.count is None else request.count - count
    if request.most is not None and request.count is None:
        spare = max(request.most - count, request.most // 4)
    labels[~far], labels[far] = answer.labels, np.where((groups >= 0) & (groups < spare), count + groups, -1)
    return answer._replace(labels=labels, merges=None)


def _cluster_bulk(request: Request, grain: Grain, far_groups: int) -> Answer:
    """If a count is given, far groups are left as many clusters of it as the bulk can spare."""
    request = replace(request, known_sketch=request.sketch)
    if answer := _as_before(request):
        return answer
    answer = _afresh(request, grain, far_groups)
    if answer.evidence and answer.evidence.get("limit"):
        answer.evidence.update(
            unexplained=_unexplained(request.features, answer.labels), by_center=answer.by_center is None
        )
    return answer


def _afresh(request: Request, grain: Grain, far_groups: int) -> Answer:
    features, previous, weighed = request.features, None if request.count else request.previous_count, {}
    compact = compact_groups(features, request.sketch, previous, grain)
    if len(features) >= _FEWEST_ENTRIES:
        space = Space.of(features, request.sketch)
        compact, likeness, needed = _weigh(request, space, compact, bool(grain.nominal.any()))
        weighed = {"likeness": likeness, "structure_under": needed}
        if likeness < needed and (answer := _communities(request, space, far_groups)):
            return answer._replace(evidence=answer.evidence and compact.evidence | weighed | answer.evidence)
    if compact.size == 1 and grain.nominal.any():
        compact = compact_groups(features, request.sketch, previous, grain._replace(step=grain.step * ~grain.nominal))
    if request.count is not None:
        return kmeans(replace(request, count=_share(request.count, compact.size, far_groups)))
    return _by_kmeans(request, compact, compact.evidence | weighed | {"method": "kmeans"})


def _as_before(request: Request) -> Answer | None:
    """The previous clusters, for a few quick refreshes, if they were broader groups and fit as well as they did.

    Real events usually have more clusters than the limit, and then one grouping is about as good as the next.
    """
    before, previous = request.previous_evidence or {}, request.previous
    carried = before.get("carried", 0) + 1
    if not (request.quick and "unexplained" in before and carried <= _CARRIED) or request.count or previous is None:
        return None
    if request.features.weight[previous < 0].sum() > _UNKNOWN * request.features.weight.sum():
        return None
    labels = np.unique(adopted(previous, request.sketch.points), return_inverse=True)[1]
    if _unexplained(request.features, labels) > _WORSE * before["unexplained"] or 2 * labels.max() < (
        request.most or 0
    ):
        return None
    return Answer(labels, None, before | {"carried": carried}, before["by_center"])


def _unexplained(features: Features, labels: np.ndarray) -> float:
    """The share of the squared error that lies within the clusters."""
    clusters = features.pooled(labels)
    return float(clusters.error.sum() / clusters.whole.error[0])


def _by_kmeans(request: Request, compact: Compact, evidence: dict) -> Answer:
    start, weight = compact.at_most(request.most, request.sketch), request.features.weight
    request = replace(request, count=int(start.max()) + 1, start=start)
    if compact.size == 1:
        evidence["reason"] += ", and there are no communities"
    elif request.count != compact.size:
        evidence["reason"] += f", which are given in {request.count} broader groups"
        evidence["limit"] = request.count
    elif not compact.one_scale:
        # Groups of very unlike size or spread were found one split at a time, and the nearest centre may blur them.
        moved = kmeans(replace(request, previous=None, quick=True)).labels != start
        if weight[moved].sum() > _BLURRED * weight.sum():
            return Answer(start, None, evidence, False)
    return kmeans(request)._replace(evidence=evidence)


def _weigh(request: Request, space: Space, compact: Compact, categories: bool) -> tuple[Compact, float, float]:
    """The compact groups that hold up, the rows' likeness to a reference, and the likeness that shows structure."""
    count, previous = compact.size, None if request.count else request.previous_count
    beyond_doubt = count > 1 and compact.clear and compact.one_scale
    # Unclear groups may be pieces of other shapes or, if the entries are nearly as wide, clumps that the tree made.
    fine = 2 * request.features.error.sum() < request.features.pooled(compact.labels).error.sum()
    credited = count > 1 and (compact.clear or (compact.one_scale and fine))
    # Communities give way to far fewer groups only if those are beyond doubt.
    credited = beyond_doubt or (credited and (previous or 0) <= 2 * count)
    sample = Sample(request.features, space, compact.labels * credited)
    mixing, distance = sample.likeness()
    # Real groups are seldom Gaussian copulas, so against those beyond doubt only communities within them count.
    likeness = mixing if beyond_doubt else min(mixing, 1.0) * distance
    # Categories that go with other columns are structure already, and need less evidence.
    lenient = categories and (count == 1 or not compact.one_scale)
    shortfall = _CHANCE / len(sample.rows) ** 0.5 / (2 if lenient else 1)
    if previous:
        shortfall *= _LEEWAY if abs(previous - count) <= count / 4 else 1 / _LEEWAY
    needed = 1 - shortfall
    if count > 1 and not (credited or fine) and likeness >= needed:
        rows = Features.of_rows(sample.rows)
        if not compact_groups(rows, Sketch.of(rows)).labels.any():
            reason = f"{count} groups of leaf entries are not apart once the entries' own spread is drawn"
            compact = Compact(0 * compact.labels, compact.evidence | {"reason": reason})
    return compact, likeness, needed


def _communities(request: Request, space: Space, far_groups: int) -> Answer | None:
    """None if the graph is all one community."""
    cells, most = np.arange(len(request.features)), max(_MOST_ENTRIES, 4 * (request.count or 0))
    if len(cells) > most:
        cells = condense(request.features, most)
        request = replace(request, features=request.features.pooled(cells), known_sketch=None, previous=None)
        space = Space.of(request.features, request.sketch)
    found = Communities(request, space)
    if found.count == 1:
        return None
    answer = found.answer(request.count and _share(request.count, found.count, far_groups))
    return Answer(answer.labels[cells], answer.merges and answer.merges.above(cells), answer.evidence, False)


def _share(asked: int, found: int, far_groups: int) -> int:
    return asked - min(far_groups, max(asked - found, 0))
