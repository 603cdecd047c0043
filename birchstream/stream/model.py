"""The model after warm-up: encoded rows in; judgements, frames and snapshots out.

Between two calibrations the baseline that judges rows is frozen, so judging and learning can run side by side.
Calibrations and snapshots fall at rows that the stream alone decides.
"""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from birchstream._kernels.threads import shares, together
from birchstream.anomaly import Monitor
from birchstream.encoding import Encoder
from birchstream.errors import OptionError
from birchstream.history.archive import Archive
from birchstream.history.frames import NO_CELL, Frames, coarsest
from birchstream.history.open_frames import OpenFrames
from birchstream.history.summary import Summary
from birchstream.options import EngineOptions
from birchstream.stream.clock import Clock
from birchstream.stream.decay import Decay
from birchstream.stream.lineage import Lineage
from birchstream.stream.schedule import Schedule
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.tree import Tree
from birchstream.units.times import duration


class Rows(NamedTuple):
    """Accepted rows. Without event time, `times` are arrival times, and only frames and labels use them."""

    values: np.ndarray
    nulls: bool
    weights: np.ndarray
    times: np.ndarray
    position: Callable[[int], str]

    def between(self, start: int, stop: int) -> "Rows":
        values, weights, times = self.values[start:stop], self.weights[start:stop], self.times[start:stop]
        return Rows(values, self.nulls, weights, times, lambda row: self.position(start + row))


class Judged(NamedTuple):
    cluster: np.ndarray
    score: np.ndarray
    group: np.ndarray
    alerts: list[dict[str, Any]]


@dataclasses.dataclass
class Model:
    options: EngineOptions
    archive: Archive
    lineage: Lineage
    encoder: Encoder
    tree: Tree
    monitor: Monitor
    clock: Clock
    schedule: Schedule
    decay: Decay | None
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
        self._frame = duration(self.options.frame)
        self.frames = OpenFrames(self.encoder.width, self._frame)
        self._labelling: tuple = None, None, None

    @classmethod
    def start(
        cls, options: EngineOptions, archive: Archive, lineage: Lineage, encoder: Encoder, rows: Rows, timed: bool
    ) -> "Model":
        """A model that has learned the warm-up rows, unjudged."""
        for name in ("half_life", "refresh_every"):
            if isinstance(getattr(options, name), str) and not timed:
                raise OptionError(f"{name}: a duration needs event times. Name the time column, or give a row count")
        clock, unit = Clock.starting(rows.times), float(np.median(rows.weights))
        every, life = options.refresh_every, options.half_life
        schedule = Schedule(None, duration(every), timed) if isinstance(every, str) else Schedule(every, None, timed)
        decay = None
        if life is not None:
            decay = Decay(*((duration(life), clock.now) if isinstance(life, str) else (life, 0)), unit, encoder.width)
        tree, features = Tree(encoder.width, max_leaves=options.max_leaves), Features.of_rows(rows.values, rows.weights)
        scale = encoder.scales(features, None)
        tree.load(features[:0], scale)
        monitor = Monitor(encoder, sensitivity=options.sensitivity, timed=timed)
        monitor.calibrate(fill_gaps(features, scale), scale, len(features))
        span = [clock.now, clock.now]
        model = cls(options, archive, lineage, encoder, tree, monitor, clock, schedule, decay, unit, span, 0, 0)
        model._absorb(rows, model._readings(rows.times))
        cells = np.full(len(features), NO_CELL)
        model._archive_frames(model.frames.add(rows.values, rows.weights, rows.times, cells, 0, rows.nulls))
        return model

    def learn(self, rows: Rows, threads: int) -> Judged:
        """Judge each row, then learn it."""
        count, readings = len(rows.values), self._readings(rows.times)
        judged = Judged(np.empty(count, np.int64), np.empty(count), np.empty(count, np.int64), [])
        start = 0
        while start < count:
            horizon = self.monitor.horizon()
            span = slice(start, min(count, start + horizon))
            some, clock = rows.between(span.start, span.stop), readings[span]
            worth = threads if len(shares(len(clock), 2 * self.encoder.width, threads)) > 1 else 1
            assert self.lineage.latest is not None
            results = Judged(judged.cluster[span], judged.score[span], judged.group[span], judged.alerts)
            tasks = (
                partial(self._judge, some, clock, self.lineage.latest, results, worth),
                partial(self._follow, some, clock),
            )
            frames, (refreshes, snapshot_due) = together(tasks, worth)
            self._archive_frames(frames)
            relabel = [partial(summary.predict, some.values[part], rows.nulls, worth) for part, summary in refreshes]
            for (part, _), labels in zip(refreshes, together(relabel, worth), strict=True):
                results.cluster[part] = labels
            if len(clock) == horizon and self.monitor.due():
                leaves = self._settled()
                beside = [partial(self._snapshot, self._summary(leaves))] if snapshot_due else []
                together([partial(self._calibrate, leaves), *beside], threads)
            elif snapshot_due:
                self.snapshot()
            start = span.stop
        self.archive.log("anomalies", self.monitor.take_closed())
        return judged

    def leaves(self) -> Summary:
        """The leaf entries as they weigh now, not yet clustered."""
        return self._summary(self.tree.leaves())

    def snapshot(self) -> None:
        self._snapshot(self._summary(self._settled()))

    def _snapshot(self, leaves: Summary) -> None:
        wanted = self.options.n_clusters
        wanted = wanted if isinstance(wanted, str) else min(wanted, max(1, len(leaves.features)))
        summary = self.lineage.keep_up(leaves, wanted, self.rows, self.now, self.archive)
        self.schedule.taken(self.rows)
        rows = float(summary.features.weight.sum() + summary.faded)
        facts = {"snapshot": self.schedule.number, "time": self.now, "rows": rows, "n_clusters": len(summary.ids)}
        self.archive.add_snapshot(summary.part("snapshot", **facts))

    def whole_frames_before(self, time: int) -> int:
        """The last moment up to `time` that no frame spans, now or once it is merged."""
        step = coarsest(self._frame)
        return time // step * step

    def close_frames(self) -> None:
        self._archive_frames(self.frames.take())

    def state(self) -> dict[str, Any]:
        """All but the encoder, the monitor and the open frames."""
        plain = {name: getattr(self, name) for name in ("unit", "span", "rows", "now", "epoch")}
        parts = {"tree": self.tree.state(), "clock": self.clock.state, "schedule": vars(self.schedule)}
        return plain | parts | {"decay": self.decay and self.decay.state()}

    @classmethod
    def from_state(
        cls, options: EngineOptions, archive: Archive, lineage: Lineage, encoder: Encoder, monitor: Monitor, state: dict
    ) -> "Model":
        parts: dict[str, Any] = {"tree": Tree.from_state(state["tree"]), "clock": Clock(state["clock"])}
        parts |= {
            "schedule": Schedule(**state["schedule"]),
            "decay": state["decay"] and Decay.from_state(state["decay"]),
        }
        return cls(options, archive, lineage, encoder, monitor=monitor, **state | parts)

    def _readings(self, times: np.ndarray) -> np.ndarray:
        return self.clock.advance(times) if self.schedule.timed else times

    def _judge(self, rows: Rows, clock: np.ndarray, clusters: Summary, into: Judged, threads: int) -> list[Frames]:
        """Score, group and label rows, and add them to their frames. Touches neither the tree nor the archive."""
        if self._labelling[0] is not clusters or self._labelling[1] != self.epoch:
            self._labelling = clusters, self.epoch, clusters.predictor(self.monitor.baseline.mean)

        def label(part: slice, values: np.ndarray, cells: np.ndarray) -> None:
            into.cluster[part] = self._labelling[2](values, rows.nulls, cells)

        verdict = self.monitor.judge(
            rows.values,
            nulls=rows.nulls,
            times=rows.times,
            clock=clock,
            weights=rows.weights if self.options.weight else None,
            position=rows.position,
            threads=threads,
            along=label,
        )
        into.score[:], into.group[:] = verdict.score, verdict.group
        into.alerts.extend(verdict.alerts)
        return self.frames.add(rows.values, rows.weights, rows.times, verdict.cell, self.epoch, rows.nulls)

    def _follow(self, rows: Rows, clock: np.ndarray) -> tuple[list[tuple[slice, Summary]], bool]:
        """Absorb rows, taking the snapshots that fall among them.

        Returns those, each with the rows that it labels, and whether one more is due after the last row.
        """
        refreshes, first, start = [], self.lineage.latest, 0
        while True:
            due = self.schedule.rows_until_due(self.rows, clock[start:])
            stop = len(clock) if due is None else start + due
            if stop > start:
                if self.lineage.latest is not first and self.lineage.latest:
                    refreshes.append((slice(start, stop), self.lineage.latest))
                self._absorb(rows.between(start, stop), clock[start:stop])
            if stop == len(clock):
                return refreshes, due is not None
            self.snapshot()
            start = stop

    def _absorb(self, rows: Rows, clock: np.ndarray) -> None:
        if rows.nulls:
            self.tree.structure.expect_nulls()
        if self.decay is None:
            self.tree.add(rows.values, rows.weights)
        elif isinstance(self.options.half_life, str):
            self.decay.add(self.tree, rows.values, rows.weights, rows.times, clock, self.rows)
        else:
            numbers = np.arange(self.rows, self.rows + len(clock))
            self.decay.add(self.tree, rows.values, rows.weights, numbers, numbers, self.rows)
        self.span = [min(self.span[0], int(rows.times.min())), max(self.span[1], int(rows.times.max()))]
        self.schedule.passed(self.rows, clock)
        self.rows, self.now = self.rows + len(clock), int(clock[-1])

    def _archive_frames(self, tables: list[Frames]) -> None:
        for frames in tables:
            self.archive.add(frames.part())

    @property
    def _age(self) -> int:
        """The present, in the units of the half-life."""
        return self.now if isinstance(self.options.half_life, str) else self.rows - 1

    def _settled(self) -> Features:
        if self.decay:
            self.decay.rebase(self.tree, self._age)
        return self.tree.settle()

    def _summary(self, features: Features) -> Summary:
        features, faded = self.decay.present(features, self._age) if self.decay else (features, 0.0)
        start, end = (time // self._frame * self._frame for time in self.span)
        about = self.options.method, self.options.metric, self.unit
        return Summary(features, self.tree.scale.copy(), *about, start, end + self._frame, faded)

    def _calibrate(self, leaves: Features) -> None:
        """Let the scales follow the stream, and freeze a new baseline."""
        old = self.tree.scale.copy()
        scale = self.encoder.scales(leaves, old) if len(leaves) else old
        leaves = fill_gaps(leaves, scale)
        if scale is not old:
            self.tree.load(leaves, scale)
        # After a long gap all may have faded but the rows that wait for the clock.
        leaves = leaves if len(leaves) else self._summary(leaves).features
        if len(leaves):
            self.monitor.calibrate(leaves, scale, self.rows)
            self.epoch += 1
