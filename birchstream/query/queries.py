"""The questions that an Engine and an opened store both answer, each from one checkpoint."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.compute as pc

from birchstream.errors import DataError, OptionError
from birchstream.history.layouts import encoder_of
from birchstream.options import QueryOptions, parse
from birchstream.store.parts import Checkpoint, Part, joined
from birchstream.store.schema import CHANGES, SNAPSHOTS, TIME
from birchstream.units.times import as_datetime, duration, instant, iso
from birchstream_connectors.source import REJECTED

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from birchstream.query.clusters import Clusters


class Queries:
    """Times are datetimes or ISO text, UTC unless they have a zone; `-1h` counts back from the stream's clock."""

    def _answer(self, question: Callable[[Checkpoint], Any], *kinds: str) -> Any:
        """Put a question to the newest checkpoint. Only its parts of these kinds may be read."""
        raise NotImplementedError

    def clusters(
        self,
        start: Any = None,
        end: Any = None,
        *,
        snapshot: int | None = None,
        n_clusters: int | str | None = None,
        method: str | None = None,
    ) -> "Clusters":
        """The latest clusters, one snapshot's, or those of the events in `[start, end)`, which are not decayed."""
        asked = parse(QueryOptions, {"n_clusters": n_clusters, "method": method, "snapshot": snapshot})
        windowed = start is not None or end is not None
        if windowed and snapshot is not None:
            raise OptionError("snapshot: give either a snapshot or start and end, not both")
        kinds = ["frames"] if windowed else [] if snapshot is None else ["snapshot"]
        return self._answer(lambda checkpoint: _clusters(checkpoint, start, end, asked), "latest", "memory", *kinds)

    def anomalies(self, start: Any = None, end: Any = None) -> pa.Table:
        """The anomaly groups with a row between `start` and `end`, oldest first."""
        from birchstream.anomaly import GROUPS

        def question(checkpoint: Checkpoint) -> pa.Table:
            groups = joined(checkpoint.of_kind("anomalies", "open"), GROUPS)
            groups = _between(groups, *span(checkpoint, start, end), "first_seen", "last_seen")
            return groups.sort_by([("first_seen", "ascending"), ("id", "ascending")])

        return self._answer(question, "anomalies", "open")

    def changes(self, start: Any = None, end: Any = None) -> pa.Table:
        """The births, splits, merges and ends of clusters."""

        def question(checkpoint: Checkpoint) -> pa.Table:
            changes = joined(checkpoint.of_kind("changes"), CHANGES)
            return _between(changes, *span(checkpoint, start, end), "time", "time").sort_by("time")

        return self._answer(question, "changes")

    def snapshots(self) -> pa.Table:
        """The scheduled refreshes that are still kept."""
        return self._answer(
            lambda checkpoint: pa.Table.from_pylist([part.facts for part in checkpoint.of_kind("snapshot")], SNAPSHOTS)
        )

    def rejected(self) -> pa.Table:
        """The rows that could not be used, each with its position, the reason and its raw content."""
        return self._answer(lambda checkpoint: joined(checkpoint.of_kind("rejected"), REJECTED), "rejected")

    def status(self) -> dict[str, Any]:
        """Counts of rows, the columns' roles, and the source positions."""
        return self._answer(lambda checkpoint: checkpoint.facts["status"])

    def timeline(self, start: Any = None, end: Any = None, **options: Any) -> dict[str, Any]:
        """The rows of each step of time under `clusters(**options)`, and the largest anomaly groups, as JSON values."""
        from birchstream.views.timeline import marks, timeline

        if (asked := parse(QueryOptions, options)).snapshot is not None:
            raise OptionError("snapshot: a timeline takes start and end, not a snapshot")
        sizes = self._answer(
            lambda checkpoint: timeline(
                checkpoint, _clusters(checkpoint, None, None, asked), *span(checkpoint, start, end)
            ),
            *("latest", "memory", "frames", "snapshot"),
        )
        edges = sizes["edges"] or [start, end]
        return sizes | marks(self.anomalies(edges[0], edges[-1]))

    def plot(self, kind: str = "map", path: Any = None, **query: Any) -> "Figure":
        """Draw the `map`, `timeline`, `dendrogram` or `k` curve of `clusters(**query)`, and save it if given a path."""
        from birchstream.views.figures import plot

        return plot(kind, path, self.clusters, self.timeline, **query)


def span(checkpoint: Checkpoint, start: Any, end: Any) -> tuple[int | None, int | None]:
    """The user's times in microseconds."""
    low, high = (None if edge is None else instant(edge, checkpoint.facts["clock"] or 0) for edge in (start, end))
    if low is not None and high is not None and low >= high:
        raise OptionError(f"start ({start}) must be before end ({end})")
    return low, high


def _between(table: pa.Table, start: int | None, end: int | None, first: str, last: str) -> pa.Table:
    if start is not None:
        table = table.filter(pc.greater_equal(table[last], pa.scalar(start, TIME)))
    return table if end is None else table.filter(pc.less(table[first], pa.scalar(end, TIME)))


def _clusters(checkpoint: Checkpoint, start: Any, end: Any, asked: QueryOptions) -> "Clusters":
    # Imported here because they load numba, which the other questions do without.
    from birchstream.history.identity import borrow_ids
    from birchstream.history.summary import Summary
    from birchstream.history.window import window
    from birchstream.query.clusters import Clusters

    low, high = span(checkpoint, start, end)
    chosen = _snapshot(checkpoint, asked.snapshot) if asked.snapshot is not None else None
    if problem := checkpoint.facts["status"]["problem"]:
        raise DataError(problem)
    if not (latest := checkpoint.of_kind("latest")):
        return Clusters(None, None)
    encoder, options = encoder_of(checkpoint), checkpoint.facts["options"]
    summary = named = Summary.of(chosen or latest[0])
    if low is not None or high is not None:
        frames, frame = checkpoint.of_kind("frames"), duration(options["frame"])
        if (kept_from := checkpoint.facts["kept_from"]) is not None:
            if high is not None and high <= kept_from:
                raise OptionError(f"end: the store's retention keeps nothing before {iso(as_datetime(kept_from))}")
            low = kept_from if low is None else max(low, kept_from)
        features, low, high = window(frames, low, high, frame, options["max_leaves"], named.scale)
        summary = Summary(features, named.scale, named.method, named.metric, named.unit, low, high)
    elif asked.n_clusters is None and asked.method is None:
        return Clusters(summary, encoder)
    summary = replace(summary, method=asked.method or summary.method)
    summary = summary.clustered(asked.n_clusters or options["n_clusters"], len(named.ids) or None)
    return Clusters(borrow_ids(summary, named), encoder)


def _snapshot(checkpoint: Checkpoint, number: int) -> Part:
    snapshots = {part.facts["snapshot"]: part for part in checkpoint.of_kind("snapshot")}
    if number not in snapshots:
        nearest = sorted(sorted(snapshots, key=lambda kept: abs(kept - number))[:4])
        raise OptionError(f"snapshot: there is no snapshot {number}" + (f"; the nearest are {nearest}" * bool(nearest)))
    return snapshots[number]
