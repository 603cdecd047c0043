"""The clusters that a question asks for, from one checkpoint. This module loads numba; `queries.py` does not."""

import functools
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly.table import GROUPS
from birchstream.errors import DataError, OptionError
from birchstream.history.answer import Context
from birchstream.history.frames import FINE_FOR, Frames, coarsest
from birchstream.history.identity import borrow_ids, largest_first, under_live
from birchstream.history.layouts import encoder_of
from birchstream.history.summary import Summary
from birchstream.history.variation import Span, Usual, ordinary_pairs
from birchstream.history.where import Where
from birchstream.history.window import window
from birchstream.options import QueryOptions
from birchstream.query.clusters import Clusters
from birchstream.store.parts import Checkpoint, Part, joined
from birchstream.units.times import as_datetime, duration, instant, iso

Edges = tuple[int | None, int | None]


def clusters_of(
    checkpoint: Checkpoint,
    edges: Edges,
    asked: QueryOptions,
    values: Mapping[str, str | None],
    names: Mapping[int, str],
    history: Callable[[Span, Span], Usual] | None = None,
) -> Clusters:
    chosen = _snapshot(checkpoint, asked.snapshot) if asked.snapshot is not None else None
    if problem := checkpoint.facts["status"]["problem"]:
        raise DataError(problem)
    if not (latest := checkpoint.of_kind("latest")):
        return Clusters(None, None)
    encoder, options, windowed = encoder_of(checkpoint), checkpoint.facts["options"], edges != (None, None)
    live, where = Summary.of(chosen or latest[0]), Where(encoder, dict(values))
    summary = _window(checkpoint, edges, live, where) if windowed else _selected(live, where)
    wanted, reference = asked.n_clusters or options["n_clusters"], live
    if asked.n_clusters is not None or asked.method is not None:
        summary = replace(summary, method=asked.method or summary.method).clustered(wanted, len(live.ids) or None)
        summary = reference = borrow_ids(summary, live)
    elif windowed:
        summary, reference = under_live(summary, live, wanted)
    lost = _lost(checkpoint, edges) if windowed else []
    caveats = [f"The history from {each['start']} to {each['end']} was damaged, and is lost." for each in lost]
    for caveat in caveats:
        warnings.warn(caveat, stacklevel=2)
    decayed = not windowed and options["half_life"] is not None
    caveats += where.caveats()
    return Clusters(
        summary, encoder, Context(decayed, _timed(checkpoint), values, names, caveats, lost, reference), history
    )


def usual_periods(checkpoint: Checkpoint, values: Mapping[str, str | None], before: Span, after: Span) -> Usual:
    """The ordinary periods that a comparison of these spans is held against."""
    parts, latest = checkpoint.of_kind("frames"), checkpoint.of_kind("latest")
    if not parts or not latest or not _timed(checkpoint):
        return Usual([], [])
    frame = duration(checkpoint.facts["options"]["frame"])
    kept = min(part.facts["start"] for part in parts), max(part.facts["end"] for part in parts)
    pairs = ordinary_pairs(before, after, kept, frame)
    if any(
        start < checkpoint.facts["clock"] - FINE_FOR and (end - start) % coarsest(frame) for (start, end), _ in pairs
    ):
        pairs = ordinary_pairs(before, after, kept, coarsest(frame))
    live, where, read = (
        Summary.of(latest[0]),
        Where(encoder_of(checkpoint), dict(values)),
        functools.lru_cache(4)(Frames.of),
    )
    periods = {
        span: _window(checkpoint, span, live, where, read) for span in sorted({span for pair in pairs for span in pair})
    }
    periods = {span: period for span, period in periods.items() if len(period.features)}
    places = {span: place for place, span in enumerate(periods)}
    numbered = [(places[one], places[other]) for one, other in pairs if one in places and other in places]
    length = min(end - start for start, end in (before, after))
    brevity = max((length / (end - start) for start, end in periods), default=1.0)
    return Usual(list(periods.values()), numbered, _alarming(checkpoint, list(periods)), brevity)


def _alarming(checkpoint: Checkpoint, spans: list[Span]) -> list[tuple[str, str | None]]:
    groups = joined(checkpoint.of_kind("anomalies", "open"), GROUPS)
    first, last = (groups[name].cast(pa.int64()).to_numpy()[:, None] for name in ("first_seen", "last_seen"))
    starts, ends = np.array(spans, np.int64).reshape(-1, 2).T
    named = groups["where"].filter(((first < ends) & (last >= starts)).any(axis=1)).to_pylist()
    return list({(each["column"], each["value"]) for where in named for each in where})


def _timed(checkpoint: Checkpoint) -> bool:
    return checkpoint.facts["status"]["clock"] is not None


def _selected(live: Summary, where: Where) -> Summary:
    if not where.values:
        return live
    kept, features, notes = where.select(live.features, live.noted)
    return largest_first(
        replace(live, features=features, notes=notes, labels=live.labels[kept], faded=0.0, evidence={})
    )


def _window(
    checkpoint: Checkpoint, edges: Edges, live: Summary, where: Where, read: Callable[[Part], Frames] = Frames.of
) -> Summary:
    def select(frames: Frames) -> Frames:
        if not where.values:
            return frames
        kept, features, notes = where.select(frames.features, frames.notes)
        return Frames(frames.start[kept], frames.end[kept], frames.cell[kept], features, notes)

    (low, high), options = edges, checkpoint.facts["options"]
    if (kept_from := checkpoint.facts["kept_from"]) is not None:
        if high is not None and high <= kept_from:
            raise OptionError(f"end: the store's retention keeps nothing before {iso(as_datetime(kept_from))}")
        low = kept_from if low is None else max(low, kept_from)
    parts, frame = checkpoint.of_kind("frames"), duration(options["frame"])
    features, notes, low, high = window(parts, low, high, frame, options["max_leaves"], live.scale, read, select)
    return Summary(features, live.scale, live.method, live.metric, live.unit, low, high, notes=notes, most=live.most)


def _lost(checkpoint: Checkpoint, edges: Edges) -> list[dict[str, Any]]:
    low, high = -np.inf if edges[0] is None else edges[0], np.inf if edges[1] is None else edges[1]
    frames = (each for each in checkpoint.facts["status"].get("lost", ()) if each["kind"] == "frames")
    return [each for each in frames if instant(each["start"], 0) < high and instant(each["end"], 0) > low]


def _snapshot(checkpoint: Checkpoint, number: int) -> Part:
    snapshots = {part.facts["snapshot"]: part for part in checkpoint.of_kind("snapshot")}
    if number not in snapshots:
        nearest = sorted(sorted(snapshots, key=lambda kept: abs(kept - number))[:4])
        raise OptionError(f"snapshot: there is no snapshot {number}" + (f"; the nearest are {nearest}" * bool(nearest)))
    return snapshots[number]
