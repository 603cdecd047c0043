"""Cluster sizes over time: the rows of each frame, counted under the clusters of one answer."""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import as_json
from birchstream.history.answer import Answer
from birchstream.history.frames import Frames
from birchstream.history.summary import NOISE, Summary
from birchstream.history.where import Where
from birchstream.history.window import overlapping
from birchstream.store.parts import Checkpoint, Part
from birchstream.tree.features import Features
from birchstream.units.times import DAY, HOUR, SECOND, as_datetime, duration, iso, spelled
from birchstream.views import incidents, legend

MOST_BARS = 200
MOST_MARKS = 200

_STEPS = [
    *(seconds * SECOND for seconds in (1, 5, 15, 30, 60, 300, 600, 900, 1800)),
    *(hours * HOUR for hours in (1, 2, 3, 4, 6, 12)),
    *(days * DAY for days in (1, 2, 4, 7, 14, 28)),
]
_STRAYS = 0.002
"""Up to this share of the rows at either end is left out, if it lies further off than all the rest is long."""
_TALLY = np.dtype([("start", np.int64), ("end", np.int64), ("id", np.int64), ("weight", np.float64)])
_FEW_BARS = 4
_MOST_SNAPSHOTS = 40


def timeline(checkpoint: Checkpoint, clusters: Answer, start: int | None, end: int | None) -> dict[str, Any]:
    """For each cluster its `counts` in bars of one `step`, between the times `edges`. `outside` counts the strays.

    Rows without event time that all arrived within a few frames have no such picture. For them there is a bar for
    each of `snapshots`, with its rows under the same clusters.
    """
    frame = duration(checkpoint.facts["options"]["frame"])
    parts = overlapping(checkpoint.of_kind("frames"), start, end, frame)
    live = clusters.decayed and clusters.context.members is None
    past, select = _Past(checkpoint.of_kind("snapshot") if live else []), _selector(clusters)
    summary = _summary_of(clusters)
    tallies = [_tally(*select(Frames.of(part)), summary, past) for part in parts]
    tally = np.concatenate([np.empty(0, _TALLY), *tallies])
    tally = tally[tally["weight"] > 0]
    tally = tally if start is None else tally[tally["end"] > start]
    tally = tally if end is None else tally[tally["start"] < end]

    timed = any(column["role"] == "time" for column in checkpoint.facts["status"]["columns"])
    answer: dict[str, Any] = {"timed": timed, "step": None, "edges": [], "snapshots": [], "outside": 0.0, "series": []}
    if not len(tally):
        return answer
    usual = _without_strays(tally)
    tally, outside = tally[usual], float(tally["weight"][~usual].sum())
    step = _step(tally, frame)
    if not timed and np.ptp(tally["start"] // step) + 2 <= _FEW_BARS and start is None and end is None:
        return answer | _by_snapshot(_spread(checkpoint.of_kind("snapshot")) + checkpoint.of_kind("latest"), clusters)
    return answer | _bars(tally, step) | {"outside": outside}


def volume(series: pa.Table) -> dict[str, Any]:
    """A store's `series()` in the form of a timeline, with one layer for all rows."""
    answer: dict[str, Any] = {"timed": True, "step": None, "edges": [], "snapshots": [], "outside": 0.0, "series": []}
    start, weight = series["time"].cast(pa.int64()).to_numpy(), series["rows"].to_numpy()
    if not weight.any():
        return answer
    unit = int(series.schema.metadata[b"step"])
    tally = np.rec.fromarrays([start, start + unit, np.zeros(len(start)), weight], dtype=_TALLY)[weight > 0]
    usual = _without_strays(tally)
    answer |= _bars(tally[usual], _step(tally[usual], unit)) | {"outside": float(tally["weight"][~usual].sum())}
    return answer | {"series": [answer["series"][0] | {"id": None, "name": "rows"}]}


def marks(groups: pa.Table) -> dict[str, Any]:
    """How many anomaly `groups` there are, and those that matter most as `marks`."""
    chosen = as_json(groups.take(np.sort(incidents.order(groups)[:MOST_MARKS])))
    kept = "id", "count", "first_seen", "last_seen", "first_row", "last_row", "message", "severity", "state", "muted"
    return {"groups": len(groups), "marks": [{name: group[name] for name in kept} for group in chosen]}


class _Past:
    """Under decay the clusters forget old rows. The snapshots around their time still know them, by the same ids."""

    def __init__(self, snapshots: list[Part]) -> None:
        self._parts = _spread(snapshots)
        self._summary = functools.lru_cache(4)(Summary.of)

    def recall(self, frames: Frames, found: np.ndarray) -> None:
        """Replace the noise in `found`, where a snapshot can."""
        if not self._parts:
            return
        following = np.searchsorted([part.facts["time"] for part in self._parts], frames.end)
        for place in np.unique(following[found == NOISE]).tolist():
            for part in self._parts[max(place - 1, 0) : place + 1][::-1] if place < len(self._parts) else ():
                lost = (found == NOISE) & (following == place)
                if lost.any():
                    found[lost] = _clusters_of(frames.features[lost], self._summary(part))


def _spread(snapshots: list[Part]) -> list[Part]:
    return snapshots[:: -math.ceil(len(snapshots) / _MOST_SNAPSHOTS or 1)][::-1]


def _selector(clusters: Answer) -> Callable[[Any], tuple[Any, np.ndarray]]:
    """A function that gives frames or a summary with, for each feature, the weight that passes the answer's `where`."""
    where = Where(clusters.encoder, dict(clusters.context.where)) if clusters.encoder else None

    def select(whole: Any) -> tuple[Any, np.ndarray]:
        if not (where and where.values):
            return whole, whole.features.weight
        kept, features, _ = where.select(whole.features, whole.noted if isinstance(whole, Summary) else whole.notes)
        weight = np.zeros(len(kept))
        weight[kept] = features.weight
        return whole, weight

    return select


def _summary_of(clusters: Answer) -> Summary:
    """A group of clusters is not round, so its rows are found by the nearest entry."""
    return clusters.summary if clusters.context.members is None else replace(clusters.summary, centered=False)


def _clusters_of(features: Features, summary: Summary) -> np.ndarray:
    nulls = features.has_nulls
    return summary.predict(np.where(features.present > 0, features.mean, np.nan) if nulls else features.mean, nulls)


def _tally(frames: Frames, weight: np.ndarray, summary: Summary, past: _Past) -> np.ndarray:
    """The weight of each cluster in each run of features of one frame."""
    found = _clusters_of(frames.features, summary)
    past.recall(frames, found)
    ids, places = np.unique(found, return_inverse=True)
    runs = np.cumsum(np.r_[False, (np.diff(frames.start) != 0) | (np.diff(frames.end) != 0)])
    _, first, cells = np.unique(runs * len(ids) + places, return_index=True, return_inverse=True)
    columns = frames.start[first], frames.end[first], found[first], np.bincount(cells, weight)
    return np.rec.fromarrays(columns, dtype=_TALLY)


def _without_strays(tally: np.ndarray) -> np.ndarray:
    low, high = np.quantile(tally["start"], [_STRAYS, 1 - _STRAYS], weights=tally["weight"], method="inverted_cdf")
    reach = max(high - low, DAY)
    return (tally["start"] >= low - reach) & (tally["start"] <= high + reach)


def _step(tally: np.ndarray, frame: int) -> int:
    """The shortest round step that is made of whole frames and gives few enough bars."""
    unit = math.lcm(frame, *np.unique(tally["end"] - tally["start"]).tolist())
    least = math.ceil(int(tally["end"].max() - tally["start"].min()) / (MOST_BARS - 1) / unit) * unit
    return next((step for step in _STEPS if least <= step <= 3 * least and step % unit == 0), least)


def _bars(tally: np.ndarray, step: int) -> dict[str, Any]:
    bars = tally["start"] // step
    edges = [iso(as_datetime(edge * step)) for edge in range(bars.min(), bars.max() + 2)]
    return {"step": spelled(step), "edges": edges, "series": _series(bars - bars.min(), tally["id"], tally["weight"])}


def _by_snapshot(parts: list[Part], clusters: Answer) -> dict[str, Any]:
    bars, cells, select, summary = [], [], _selector(clusters), _summary_of(clusters)
    for bar, part in enumerate(parts):
        then, weight = select(Summary.of(part))
        ids = _clusters_of(then.features, summary)
        if np.array_equal(then.features.weight, summary.features.weight):  # The answer's own features.
            ids = np.append(summary.ids, NOISE)[summary.labels]
        bars.append({"snapshot": part.facts.get("snapshot"), "rows": float(then.features.weight.sum())})
        cells.append((np.full(len(ids), bar), ids, weight))
    return {"snapshots": bars, "series": _series(*map(np.concatenate, zip(*cells, strict=True)))}


def _series(bars: np.ndarray, ids: np.ndarray, weight: np.ndarray) -> list[dict[str, Any]]:
    """In order of id, so that layers keep their places, with noise on top."""
    ids, places = np.unique(ids, return_inverse=True)
    sums = np.zeros((len(ids), bars.max() + 1))
    np.add.at(sums, (places, bars), weight)
    return [legend.key(int(ids[at])) | {"counts": sums[at].tolist()} for at in np.lexsort((ids, ids == NOISE))]
