"""All that an Engine knows, and how a chunk of rows changes it: first warm-up, then the model."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream._kernels.threads import thread_count
from birchstream.encoding import WARM_UP_ROWS, Encoded, Encoder
from birchstream.history.archive import Archive
from birchstream.history.summary import NOISE
from birchstream.options import EngineOptions
from birchstream.query.results import RESULTS, scattered, unjudged
from birchstream.stream.ledger import Ledger, rejected_offsets, rejections
from birchstream.stream.lineage import Lineage
from birchstream.stream.model import Model, Rows
from birchstream.stream.schema import adopted_encoder
from birchstream.stream.warm_up import WarmUp, position_names
from birchstream.tree.features import Features
from birchstream_connectors.source import Chunk


class State:
    def __init__(self, options: EngineOptions) -> None:
        self.options = options
        self.ledger, self.archive, self.lineage = Ledger(), Archive([]), Lineage()
        self.warm_up = WarmUp()
        self.model: Model | None = None
        self.whole = True
        """False while a change is under way, and after one that failed in the middle."""
        self.threads = thread_count(options.n_jobs)

    def takes_steps(self, rows: int) -> bool:
        """Whether so many more rows are several pieces, of which a later one may be refused."""
        return rows > self.model.encoder.most_rows if self.model else len(self.warm_up) + rows >= WARM_UP_ROWS

    def pieces(self, chunk: Chunk) -> Iterator[Chunk]:
        """The chunk cut where warm-up ends, and to a size that can be encoded. Consume each before taking the next."""
        while len(chunk.table) > (most := self.model.encoder.most_rows if self.model else self._rows_to_warm_up):
            head, chunk = _split(chunk, most, share_rejected=self.model is not None)
            yield head
        yield chunk

    def consume(self, chunk: Chunk, on_doubt: Callable[[bool], None] | None = None) -> pa.Table:
        """Judge and learn the rows of one of the `pieces`. Unless it ends warm-up, a refused one changes nothing.

        `on_doubt` hears, before anything changes, whether too many of the rows are bad.
        """
        count = len(chunk.table)
        if self.model is not None and count:
            results = self._learn(self.model, chunk, on_doubt)
        else:
            results = unjudged(count)
            if count:
                self._wait(chunk)
            self._enter(replace(chunk, table=chunk.table[:0], offsets=chunk.offsets[:0]), None, on_doubt)
        self.ledger.tombstones += chunk.tombstones
        self.ledger.move(chunk.positions)
        return results

    @property
    def _rows_to_warm_up(self) -> int:
        return WARM_UP_ROWS - len(self.warm_up)

    def _wait(self, chunk: Chunk) -> None:
        self.warm_up = self.warm_up.with_rows(chunk, self.options, _arrival())
        self._enter(Chunk(chunk.table), None)
        if not self._rows_to_warm_up and self._start_model() and self.model:
            self.model.snapshot()

    def _start_model(self) -> tuple[Rows, np.ndarray] | None:
        """End warm-up with the rows so far, and return the usable ones and their places. With none it starts again."""
        warm = self.warm_up
        schema_from = self.options.schema_from
        encoder = adopted_encoder(schema_from) if schema_from else Encoder.infer(warm.table, self.options)
        encoded = encoder.encode(warm.table)
        names = warm.names.take(encoded.rejected)
        rejected, places = rejections(Chunk(warm.table), encoded, names, self.options.ignore)
        # These rows were counted as they came, before anyone could know which are bad.
        self.ledger.rows_read -= len(warm)
        self.ledger.recent = self.ledger.recent[self.ledger.recent < self.ledger.rows_read]
        self.ledger.admit(rejected, places, len(warm), self.options.max_rejected)
        self.archive.log("rejected", self.ledger.enter(len(warm), rejected, places))
        self.warm_up = WarmUp()
        if not len(encoded.rows):
            return None
        encoded.commit()
        kept = np.arange(len(warm)) if encoded.kept is None else encoded.kept
        rows = _rows(encoded, warm.times, lambda row: warm.names[row].as_py())
        timed = encoded.times is not None or warm.stamped
        self.model = Model.start(self.options, self.archive, self.lineage, encoder, rows, timed)
        self.lineage.restate(replace(self.model.leaves(), features=Features.of_rows(rows.values, rows.weights)), kept)
        return rows, kept

    def refresh(self) -> None:
        """Bring the clusters up to date, if rows have arrived."""
        if self.model is not None and self.lineage.rows != self.model.rows:
            self.lineage.refresh(self.model.leaves(), self.options.n_clusters, self.model.now, self.archive, "full")
            self.lineage.rows = self.model.rows

    def finished(self, *, refresh: bool) -> "State":
        """A state in which no row waits for warm-up to end: this one, or a copy with an archive of its own."""
        if self.model is not None or not len(self.warm_up):
            if refresh:
                self.refresh()
            return self
        copy = State(self.options.model_copy(update={"max_rejected": 1.0}))
        copy.ledger, copy.lineage, copy.warm_up = replace(self.ledger), replace(self.lineage, rows=-1), self.warm_up
        if (started := copy._start_model()) and (model := copy.model) and refresh:
            if self.lineage.rows == len(self.warm_up):
                copy.lineage.latest = self.lineage.latest
                return copy
            latest = copy.lineage.refresh(model.leaves(), self.options.n_clusters, model.now, self.archive, "full")
            (rows, kept), ids = started, np.full(len(self.warm_up), NOISE)
            ids[kept] = latest.predict(rows.values, rows.nulls)
            self.lineage = Lineage(latest, copy.lineage.next_id, len(self.warm_up), warm_ids=ids)
        return copy

    def _enter(self, chunk: Chunk, encoded: Encoded | None, on_doubt: Callable[[bool], None] | None = None) -> None:
        """Account for a chunk's rows, or refuse them."""
        count = len(chunk.table) + len(chunk.rejected)
        bad = len(chunk.rejected) + (len(encoded.rejected) if encoded else 0)
        if on_doubt and count:
            on_doubt(bad > self.options.max_rejected * count)
        if bad:
            names = encoded and position_names(chunk, encoded.rejected)
            rejected, places = rejections(chunk, encoded, names, self.options.ignore)
            self.ledger.admit(rejected, places, count, self.options.max_rejected)
            self.archive.log("rejected", self.ledger.enter(count, rejected, places))
        else:
            self.ledger.enter(count, chunk.rejected, chunk.offsets[:0])

    def _learn(self, model: Model, chunk: Chunk, on_doubt: Callable[[bool], None] | None) -> pa.Table:
        count, known = len(chunk.table), len(model.encoder.new_fields)
        encoded = model.encoder.encode(chunk.table, threads=self.threads)
        self._enter(chunk, encoded, on_doubt)
        self.whole = False
        encoded.commit()
        times = chunk.timestamps
        if encoded.times is None and (times is None or not model.schedule.timed):
            times = np.full(count, model.now if model.schedule.timed else max(model.now, _arrival()))
        rows = _rows(encoded, times, lambda row: f"{chunk.stream}:{chunk.offsets[row]}")
        cluster, score, group, alerts = model.learn(rows, self.threads)
        self.ledger.alerts = self.ledger.alerts + alerts
        self.whole = True
        for name in model.encoder.new_fields[known:]:
            warnings.warn(f"The field {name!r} first appeared after warm-up, and is ignored.", stacklevel=5)
        columns = [scattered(values, encoded.kept, count) for values in (cluster, score)]
        return pa.Table.from_arrays([*columns, scattered(group, encoded.kept, count, group < 0)], schema=RESULTS)


def _arrival() -> int:
    return time.time_ns() // 1000


def _rows(encoded: Encoded, other_times: Any, position: Any) -> Rows:
    kept, times = encoded.kept, encoded.times
    if times is None:
        times = other_times if kept is None else other_times[kept]
    weights = np.ones(len(encoded.rows)) if encoded.weights is None else encoded.weights
    return Rows(
        encoded.rows, encoded.nulls, weights, times, position if kept is None else lambda row: position(kept[row])
    )


def _split(chunk: Chunk, count: int, *, share_rejected: bool) -> tuple[Chunk, Chunk]:
    """The first `count` rows and the rest, which keeps the chunk's positions, and its rejections unless shared."""
    early, late = (None, None) if chunk.timestamps is None else np.split(chunk.timestamps, [count])
    head = Chunk(chunk.table[:count], chunk.stream, chunk.offsets[:count], timestamps=early)
    rest = replace(chunk, table=chunk.table[count:], offsets=chunk.offsets[count:], timestamps=late)
    if share_rejected and len(chunk.rejected):
        before = rejected_offsets(chunk) < chunk.offsets[count]
        head = replace(head, rejected=chunk.rejected.filter(before))
        rest = replace(rest, rejected=chunk.rejected.filter(~before))
    return head, rest
