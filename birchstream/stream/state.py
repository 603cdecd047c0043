"""All that an Engine knows, and its larger changes: the end of warm-up, new columns, new options and retention."""

import logging
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import Encoded, Encoder, translation
from birchstream.encoding.batch import Batch
from birchstream.history import layouts
from birchstream.history.archive import Archive
from birchstream.history.frames import Frames, coarsest
from birchstream.history.snapshots import thinned_part, without_past
from birchstream.history.summary import Summary
from birchstream.history.thinning import Thinning
from birchstream.options import EngineOptions
from birchstream.store.outbox import Alert
from birchstream.store.parts import Part
from birchstream.store.schema import TIME
from birchstream.stream import settings
from birchstream.stream.accounts import Accounts, Rejections, unparsed, with_unusable
from birchstream.stream.lineage import Lineage
from birchstream.stream.model import Model, check_durations
from birchstream.stream.positions import Positions
from birchstream.stream.schedule import Schedule
from birchstream.stream.shared_columns import adopted_encoder
from birchstream.stream.warm_up import WarmUp
from birchstream.units.times import as_datetime, duration, iso
from birchstream_connectors.source import Chunk

_OF_COLUMNS = {"roles", "features", "ignore", "decimal", "time_format"}
_OF_LEAVES = {"half_life", "max_leaves"}
_OF_CLUSTERS = {"n_clusters", "method", "refresh_every"}


@dataclass
class State:
    options: EngineOptions
    accounts: Accounts = field(default_factory=Accounts)
    positions: Positions = field(default_factory=Positions)
    archive: Archive = field(default_factory=lambda: Archive([]))
    warm_up: WarmUp = field(default_factory=WarmUp)
    model: Model | None = None
    refresh: Part | None = None
    """The last refresh, if the newest snapshot is not that."""
    alerts: list[Alert] = field(default_factory=list)
    """They wait for the next checkpoint."""
    layouts: dict[str, Any] = field(default_factory=dict)
    """The earlier layouts of the columns that parts of the archive are stored in."""
    settings_since: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The row and time at which each option last changed, if it has."""
    kept_from: int | None = None
    """The event time before which retention has dropped the history."""

    def pieces(self, chunk: Chunk) -> Iterator[Chunk]:
        """The chunk, cut where warm-up ends or the columns may change. Consume each piece before taking the next."""
        while len(chunk.table) > (most := self._room(chunk.table)):
            head, rest = chunk.cut(most)
            yield head
            chunk = rest
        yield chunk

    def is_clean(self, chunk: Chunk, start: int) -> bool:
        """Whether the chunk is known to have no bad row from `start` on. Finding out is cheaper than a savepoint."""
        if self.model is None or len(chunk.rejected) or len(chunk.table) > self.model.encoder.most_rows:
            return False
        return not len(self.model.encoder.encode(chunk.table.slice(start)).rejected)

    def rejections(self, chunk: Chunk, encoded: Encoded | None = None, *, refuse: bool = True) -> Rejections | None:
        """The chunk's bad rows, if it has any. Raises DataError if they are too many, and it may `refuse`."""
        if not len(chunk.rejected) and not (encoded and len(encoded.rejected)):
            return None
        known = [column.name for column in self.model.encoder.inputs] if self.model else self.warm_up.table.column_names
        rejected = unparsed(chunk, self.options, known)
        if encoded and len(encoded.rejected):
            rejected = with_unusable(rejected, encoded, chunk.names(encoded.rejected))
        self.accounts.check(rejected, self.options.max_rejected if refuse else 1.0)
        return rejected

    def count(self, rows: int, rejected: Rejections | None) -> None:
        if (table := self.accounts.enter(rows, rejected)) is not None:
            when = pa.repeat(pa.scalar(self.model and self.model.now, TIME), len(table))
            self.archive.log("rejected", table.append_column("time", when))

    def batch_of(self, chunk: Chunk, encoded: Encoded) -> Batch:
        """Without a time column a row has its broker's timestamp or, failing that, the time of its arrival."""
        model, times = self.model, chunk.timestamps
        assert model is not None
        if encoded.times is None and (times is None or not model.timed):
            times = np.full(len(chunk.table), model.now if model.timed else max(model.now, arrival()))
        return Batch.of(encoded, times, lambda rows: chunk.names(rows).to_pylist())

    def end_warm_up(self) -> Batch | None:
        """Start the model on the rows so far, and return the usable ones. With none, warm-up starts again."""
        warm, options = self.warm_up, self.options
        encoder = adopted_encoder(options) if options.schema_from else Encoder.infer(warm.table, options)
        encoded, rejected = encoder.encode(warm.table), None
        self.accounts.take_back(len(warm))
        if len(encoded.rejected):
            none = unparsed(Chunk(warm.table), options, [])
            rejected = with_unusable(none, encoded, warm.names(encoded.rejected))
            self.accounts.check(rejected, options.max_rejected)
        self.count(len(warm), rejected)
        self.warm_up = WarmUp()
        if not len(encoded.rows):
            return None
        batch = Batch.of(encoded, warm.times, lambda rows: warm.names(rows).to_pylist())
        encoded.commit(batch.times)
        self.model, frames = Model.start(options, encoder, batch, timed=encoded.times is not None or warm.stamped)
        self.keep_frames(frames)
        if self.refresh:
            latest = Summary.of(layouts.translated([self.refresh], self.layouts, encoder.state())[0])
            self.model.lineage = Lineage(latest, int(latest.ids.max(initial=-1)) + 1)
        return batch

    def keep_frames(self, tables: list[Frames]) -> None:
        for frames in tables:
            self.archive.add(frames.part())

    def keep_records(self) -> None:
        """Move what the monitor has finished with to the archive."""
        for kind, table in self.model.monitor.take().items() if self.model else ():
            self.archive.log(kind, table)

    def take_snapshot(self, leaves: Summary, first: Batch | None = None) -> None:
        assert self.model is not None
        previous, rows = self.model.lineage.latest, self.model.rows - self.model.schedule.last_rows
        if previous and not self.refresh:
            self.archive.replace_newest_snapshot(lambda part: thinned_part(previous, part, rows))
        snapshot, changes = self.model.refresh(leaves, first)
        self.archive.add_snapshot(snapshot)
        self.refresh = None
        self.archive.log("changes", changes)

    def review_columns(self) -> None:
        """Take up a late field, or change a role, if the encoder finds it due at this row."""
        if self.model and (revised := self.model.encoder.revised()):
            self.change_columns(revised)

    def change_columns(self, encoder: Encoder) -> None:
        """Go on with another encoder. The history stays as it is stored, and is translated when it is read."""
        model = self.model
        assert model is not None
        self.keep_frames(model.frames.take())
        if encoder is not model.encoder:
            key = str(max(map(int, self.layouts), default=-1) + 1)
            self.layouts = self.layouts | {key: model.encoder.layout()}
            same = translation(model.encoder, encoder) is None
            parts = self.archive.parts if same else layouts.outdated(self.archive.parts, key)
            self.archive.parts = layouts.translated(parts, self.layouts, encoder.state())
            for change in encoder.changes:
                logging.getLogger("birchstream").info("From row %s: %s", f"{self.accounts.rows_read:,}", change)
        self.model = model.moved(self.options, encoder)
        self.refresh = latest.part("refresh") if (latest := self.model.lineage.latest) else None
        self.keep_records()

    def change_options(self, options: EngineOptions) -> bool:
        """Apply these options from here on, and return whether any stored one differs."""
        changed, self.options, model = settings.differing(self.options, options), options, self.model
        if model is None:
            return bool(changed)
        check_durations(options, model.timed)
        since = {"since_row": self.accounts.rows_read, "since": iso(as_datetime(model.now))}
        self.settings_since = self.settings_since | dict.fromkeys(changed, since)
        model.monitor.sensitivity = options.sensitivity
        if changed & (_OF_COLUMNS | _OF_LEAVES):
            self.change_columns(model.encoder.reconfigured(options) if changed & _OF_COLUMNS else model.encoder)
        model = self.model
        assert model is not None
        model.options = options
        if "refresh_every" in changed:
            model.schedule = replace(Schedule.of(options.refresh_every, model.timed), number=model.schedule.number)
        if changed & (_OF_COLUMNS | _OF_LEAVES | _OF_CLUSTERS):
            model.lineage = replace(model.lineage, anchor=None)
            self.take_snapshot(model.summary(model.leaves.settle()))
        return bool(changed)

    def tidy(self) -> Iterator[None]:
        """Compact the history and drop what is past retention, pausing after each step for the caller to spill."""
        model, horizon = self.model, self._horizon()
        if model is None:
            yield from self.archive.tidy(0, None)
            return
        thinning = Thinning.of(model.lineage.latest, model.encoder) if model.lineage.latest else None
        yield from self.archive.tidy(self._settled(model), model.leaves.scale, horizon, thinning)
        if horizon is not None and (self.kept_from is None or horizon > self.kept_from):
            self.kept_from = horizon
            model.forget_before(horizon)
            kept = sum(part.size for part in self.archive.parts if part.kind == "rejected")
            self.accounts.raw_bytes = min(self.accounts.raw_bytes, kept)
        if self.kept_from is not None:
            forget = partial(without_past, time=self.kept_from, encoder=model.encoder)
            self.archive.parts = [forget(part) if part.kind == "snapshot" else part for part in self.archive.parts]
            self.refresh = self.refresh and forget(self.refresh)

    def _horizon(self) -> int | None:
        """Retention ends at a moment that no frame spans, now or once it is merged."""
        if not (self.model and self.options.retention):
            return None
        step = coarsest(duration(self.options.frame))
        return (self._settled(self.model) - duration(self.options.retention)) // step * step

    @staticmethod
    def _settled(model: Model) -> int:
        return model.clock.settled if model.timed else model.now

    def _room(self, table: pa.Table) -> int:
        if self.model is None:
            return self.warm_up.room
        return self.model.encoder.horizon(table) if len(table) else 0


def arrival() -> int:
    return time.time_ns() // 1000
