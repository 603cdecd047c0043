"""Cluster sizes over time: the rows of each frame, counted under the clusters of one answer."""

import math
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly import as_json
from birchstream.history.clusters import Clusters
from birchstream.history.frames import Frames
from birchstream.history.parts import Checkpoint, Part
from birchstream.history.summary import NOISE, Summary
from birchstream.history.window import overlapping
from birchstream.times import DAY, HOUR, SECOND, as_datetime, duration, iso, spelled
from birchstream.views import legend

MOST_BARS = 200
MOST_MARKS = 200

_STEPS = [
    *(seconds * SECOND for seconds in (1, 5, 15, 30, 60, 300, 600, 900, 1800)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28)),
]
_STRAYS = 0.002
"""Up to this share of the rows at either end is left out, if it lies further off than all the rest is long."""
_FEW_BARS = 4
_MOST_SNAPSHOTS = 40


def timeline(checkpoint: Checkpoint, clusters: Clusters, start: int | None, end: int | None) -> dict[str, Any]:
    """For each cluster its `counts` in bars of one `step`, between the times `edges`. `outside` counts the strays.

    Rows without event time that all arrived within a few frames have no such picture. For them there is a bar for
    each of `snapshots`, with the sizes of its clusters.
    """
    frame = duration(checkpoint.facts["options"]["frame"])
    parts = overlapping(checkpoint.of_kind("frames"), start, end, frame)
    ids = np.append(clusters.summary.ids, NOISE)
    tallies = [_tally(Frames.of(part), clusters.summary, ids) for part in parts]
    spans = np.concatenate([np.empty((0, 2), np.int64), *(spans for spans, _ in tallies)])
    counts = np.concatenate([np.empty((0, len(ids))), *(counts for _, counts in tallies)])
    inside = (spans[:, 1] > (-math.inf if start is None else start)) & (
        spans[:, 0] < (math.inf if end is None else end)
    )
    spans, counts = spans[inside], counts[inside]

    timed = any(column["role"] == "time" for column in checkpoint.facts["status"]["columns"])
    answer: dict[str, Any] = {"timed": timed, "step": None, "edges": [], "snapshots": [], "outside": 0.0, "series": []}
    if not len(spans):
        return answer
    usual = _without_strays(spans, counts.sum(axis=1))
    step = _step(spans[usual], frame)
    bars = spans[usual, 0] // step
    edges = np.arange(bars.min(), bars.max() + 2) * step
    if not timed and len(edges) <= _FEW_BARS and start is None and end is None:
        return answer | _by_snapshot(checkpoint.of_kind("snapshot"), Summary.of(checkpoint.of_kind("latest")[0]))
    sums = np.zeros((len(edges) - 1, len(ids)))
    np.add.at(sums, bars - bars.min(), counts[usual])
    return answer | {
        "step": spelled(step),
        "edges": [iso(as_datetime(edge)) for edge in edges.tolist()],
        "outside": float(counts[~usual].sum()),
        "series": _series(ids, sums),
    }


def marks(groups: pa.Table) -> dict[str, Any]:
    """How many anomaly `groups` there are, and the largest of them as `marks`."""
    largest = groups.take(pc.array_sort_indices(groups["count"], order="descending")[:MOST_MARKS].sort())
    kept = "id", "count", "first_seen", "last_seen", "message"
    return {"groups": len(groups), "marks": [{name: group[name] for name in kept} for group in as_json(largest)]}


def _tally(frames: Frames, summary: Summary, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The start and end of each run of features of one frame, and its weight in each of `ids`."""
    features, order = frames.features, np.argsort(ids)
    nulls = features.has_nulls
    found = summary.predict(np.where(features.present > 0, features.mean, np.nan) if nulls else features.mean, nulls)
    first = np.r_[True, (np.diff(frames.start) != 0) | (np.diff(frames.end) != 0)]
    cells = (np.cumsum(first) - 1) * len(ids) + order[np.searchsorted(ids[order], found)]
    counts = np.bincount(cells, features.weight, first.sum() * len(ids)).reshape(-1, len(ids))
    return np.column_stack([frames.start[first], frames.end[first]]), counts


def _without_strays(spans: np.ndarray, weight: np.ndarray) -> np.ndarray:
    low, high = np.quantile(spans[:, 0], [_STRAYS, 1 - _STRAYS], weights=weight, method="inverted_cdf")
    reach = max(high - low, DAY)
    return (spans[:, 0] >= low - reach) & (spans[:, 0] <= high + reach)


def _step(spans: np.ndarray, frame: int) -> int:
    """The shortest round step that is made of whole frames and gives few enough bars."""
    unit = math.lcm(frame, *np.unique(spans[:, 1] - spans[:, 0]).tolist())
    least = math.ceil(int(spans[:, 1].max() - spans[:, 0].min()) / (MOST_BARS - 1) / unit) * unit
    return next((step for step in _STEPS if least <= step <= 3 * least and step % unit == 0), least)


def _by_snapshot(parts: list[Part], latest: Summary) -> dict[str, Any]:
    parts = parts[-_MOST_SNAPSHOTS:]
    summaries = [*map(Summary.of, parts), latest]
    ids = np.unique(np.concatenate([[NOISE], *(summary.ids for summary in summaries)]))
    sums = np.zeros((len(summaries), len(ids)))
    for row, summary in zip(sums, summaries, strict=True):
        np.add.at(row, np.searchsorted(ids, np.append(summary.ids, NOISE)[summary.labels]), summary.features.weight)
    numbers = [*(part.facts["snapshot"] for part in parts), None]
    bars = [{"snapshot": number, "rows": rows} for number, rows in zip(numbers, sums.sum(axis=1).tolist(), strict=True)]
    return {"snapshots": bars, "series": _series(ids, sums)}


def _series(ids: np.ndarray, sums: np.ndarray) -> list[dict[str, Any]]:
    """In order of id, so that layers keep their places, with noise on top."""
    order = np.lexsort((ids, ids == NOISE))
    return [legend.key(int(ids[at])) | {"counts": sums[:, at].tolist()} for at in order if sums[:, at].any()]
