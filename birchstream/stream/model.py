"""The model that follows warm-up: its parts, and the steps of the pipeline that change them.

Between two pauses the baseline and the clusters are frozen, so judging and absorbing can run side by side. Pauses fall
at rows that the stream alone decides.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.anomaly import Monitor, Verdict
from birchstream.encoding import Encoder, translation
from birchstream.encoding.batch import Batch
from birchstream.errors import OptionError
from birchstream.history.archive import snapshot_part
from birchstream.history.entries import Entries
from birchstream.history.frames import NO_CELL, Frames
from birchstream.history.layouts import translated_summary
from birchstream.history.notes import Notes
from birchstream.history.open_frames import OpenFrames
from birchstream.history.summary import Summary, most_clusters
from birchstream.options import EngineOptions
from birchstream.store.parts import Part
from birchstream.stream.clock import Clock, Readings
from birchstream.stream.leaves import Leaves
from birchstream.stream.lineage import Effort, Lineage
from birchstream.stream.schedule import Schedule
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.units.times import duration


class Stretch(NamedTuple):
    """So many rows can be taken before a pause, at which a refresh may be due."""

    rows: int
    refresh: bool


@dataclass
class Model:
    options: EngineOptions
    encoder: Encoder
    clock: Clock
    monitor: Monitor
    leaves: Leaves
    lineage: Lineage
    schedule: Schedule
    unit: float
    """The weight of a typical row."""
    span: list[int]
    """The first and last time of any row."""
    rows: int
    now: int
    """The clock at the last row learned, or without event time its arrival."""
    epoch: int = 0
    """The number of the baseline, whose cells the frames are grouped by."""

    def __post_init__(self) -> None:
        self.frames = OpenFrames(self.encoder, duration(self.options.frame))
        self.gap = 0
        """The event time from the clock to the first row of the latest batch."""
        self._labeller: tuple = None, None, None
        self._current: tuple = None, None

    @classmethod
    def start(cls, options: EngineOptions, encoder: Encoder, batch: Batch, timed: bool) -> tuple["Model", list[Frames]]:
        """A model that has learned the warm-up rows, unjudged, and the frames that it had no room for."""
        check_durations(options, timed)
        clock, unit = Clock.starting(batch.times), float(np.median(batch.weights))
        features = Features.of_rows(batch.values, batch.weights)
        scale = encoder.scales(features, None)
        leaves = Leaves.holding(Entries(features[:0], Notes(np.empty(0))), scale, encoder, options, unit, clock.now, 0)
        monitor = Monitor(encoder, sensitivity=options.sensitivity, timed=timed)
        monitor.calibrate(fill_gaps(features, scale), scale, len(features))
        schedule = Schedule.of(options.refresh_every, timed)
        model = cls(options, encoder, clock, monitor, leaves, Lineage(), schedule, unit, [clock.now] * 2, 0, 0)
        readings = model.read_clock(batch)
        monitor.learn(batch)
        model.absorb(batch, readings)
        return model, model.record(batch, np.full(len(batch), NO_CELL))

    @property
    def timed(self) -> bool:
        return self.schedule.timed

    def read_clock(self, batch: Batch) -> Readings:
        self.gap = int(batch.times[0]) - self.now if len(batch) else 0
        return self.clock.advance(batch.times) if self.timed else Readings(batch.times, batch.times)

    def stretch(self, clock: np.ndarray) -> Stretch:
        """How far into the coming rows, at which the clock reads `clock`, the next pause is."""
        clock = clock[: self.monitor.horizon()]
        due = self.schedule.rows_until_due(self.rows, clock)
        return Stretch(len(clock), False) if due is None else Stretch(due, True)

    def judge(self, batch: Batch, labels: np.ndarray, threads: int) -> Verdict:
        """Score and group the rows, and write their clusters' ids into `labels`."""
        clusters = self.lineage.latest
        assert clusters is not None
        if self._labeller[0] is not clusters or self._labeller[1] != self.epoch:
            self._labeller = clusters, self.epoch, clusters.predictor(self.monitor.baseline.mean)

        def label(rows: slice, values: np.ndarray, cells: np.ndarray) -> None:
            labels[rows] = self._labeller[2](values, batch.nulls, cells)

        return self.monitor.judge(batch, threads=threads, along=label)

    def absorb(self, batch: Batch, readings: Readings) -> None:
        self.leaves.absorb(batch, readings.firm, self.rows)
        self.span = [min(self.span[0], int(batch.times.min())), max(self.span[1], int(batch.times.max()))]
        self.schedule.passed(self.rows, readings.now)
        self.rows, self.now = self.rows + len(batch), int(readings.now[-1])

    def record(self, batch: Batch, cells: np.ndarray) -> list[Frames]:
        """Add the rows to their frames, and return the frames that had to make room."""
        return self.frames.add(batch, cells, self.epoch)

    def refresh(self, leaves: Summary, first: Batch | None = None) -> tuple[Part, pa.Table | None]:
        """Cluster the leaves on schedule. Returns the snapshot, and the table of changes if there are any."""
        self.lineage, changes = self._refreshed(leaves, "quick", first)
        self.schedule.taken(self.rows)
        assert self.lineage.latest is not None
        return snapshot_part(self.lineage.latest, self.schedule.number, self.now), changes

    def current(self, effort: Effort, first: Batch | None = None) -> Summary:
        """The clusters of all the rows so far. It is a refresh that the model never hears of."""
        if self._current[0] != (self.rows, self.schedule.number, effort):
            self.remember(self._refreshed(self.summary(), effort, first)[0].latest, effort)
        return self._current[1]

    def remember(self, current: Summary | None, effort: Effort) -> None:
        """Answer `current` with this, until more rows come."""
        self._current = (self.rows, self.schedule.number, effort), current

    def calibrate(self, settled: Entries) -> None:
        """Let the scales follow the settled entries, and freeze a new baseline."""
        entries, old = settled.features, self.leaves.scale
        scale = self.encoder.scales(entries, old) if len(entries) else old
        entries = fill_gaps(entries, scale)
        if scale is not old:
            self.leaves.tree.load(entries, scale)
        # After a long gap all may have faded but the rows that wait for the clock.
        entries = entries if len(entries) else self.leaves.present(self.now, settled).features
        if len(entries):
            self.monitor.calibrate(entries, scale, self.rows)
            self.epoch += 1

    def summary(self, settled: Entries | None = None) -> Summary:
        """The leaf entries as they weigh now, not yet clustered."""
        features, notes, faded = self.leaves.present(self.now, settled)
        frame = duration(self.options.frame)
        start, end = (time // frame * frame for time in self.span)
        about = self.options.method, self.options.metric, self.unit
        return Summary(
            features,
            self.leaves.scale,
            *about,
            start,
            end + frame,
            faded,
            notes=notes,
            most=most_clusters(self.encoder, self.timed),
        )

    def forget_before(self, time: int) -> None:
        self.encoder.forget_before(time)
        self.monitor.forget_before(time)
        self.leaves.noted.forget_before(time)
        self._current = None, None

    def moved(self, options: EngineOptions, encoder: Encoder) -> "Model":
        """The same entries, clusters and groups under other options or another encoder. Take the open frames first."""
        check_durations(options, self.timed)
        leaves, latest = self.summary(), self.lineage.latest
        if move := translation(self.encoder, encoder):
            leaves, latest = translated_summary(leaves, move), latest and translated_summary(latest, move)
        tree = Leaves.holding(leaves.entries, leaves.scale, encoder, options, self.unit, self.now, self.rows)
        monitor = self.monitor
        if encoder is not self.encoder:
            groups = monitor.open_groups()
            monitor = Monitor.resumed(encoder, options.sensitivity, self.timed, groups, monitor.next_id, monitor)
        lineage = Lineage(latest, self.lineage.next_id)
        model = replace(self, options=options, encoder=encoder, monitor=monitor, leaves=tree, lineage=lineage)
        model.calibrate(tree.settle())
        return model

    def _refreshed(self, leaves: Summary, effort: Effort, first: Batch | None) -> tuple[Lineage, pa.Table | None]:
        wanted = self.options.n_clusters
        wanted = wanted if isinstance(wanted, str) else min(wanted, max(1, len(leaves.features)))
        lineage, changes = self.lineage.refreshed(leaves, wanted, self.rows, self.now, effort)
        if first is not None and self.lineage.latest is None:
            lineage = lineage.numbered_by(first.values, first.nulls)
        return lineage, changes


def check_durations(options: EngineOptions, timed: bool) -> None:
    for name in ("half_life", "refresh_every"):
        if isinstance(getattr(options, name), str) and not timed:
            raise OptionError(f"{name}: a duration needs event times. Name the time column, or give a row count")
