"""A monitor driven as the engine drives it, over a real encoder and tree."""

import json
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from birchstream.anomaly import Monitor, as_json
from birchstream.encoding import ColumnOptions, Encoder
from birchstream.tree.features import Features
from birchstream.tree.gaps import fill_gaps
from birchstream.tree.tree import Tree

WARM_UP = 1000


@dataclass
class Run:
    score: np.ndarray
    group: np.ndarray
    cell: np.ndarray
    alerts: list
    table: pa.Table
    calibrations: int
    monitor: Monitor

    @property
    def groups(self):
        return as_json(self.table)


def through_json(state):
    return {k: v.copy() if isinstance(v, np.ndarray) else json.loads(json.dumps(v)) for k, v in state.items()}


def watch(data, *, batch=10_000, threads=1, restart=False, sensitivity=1.0, **options):
    """Run a table, or an array with columns x0, x1, ..., through a monitor."""
    table = pa.table({f"x{j}": column for j, column in enumerate(data.T)} if isinstance(data, np.ndarray) else data)
    encoder = Encoder.infer(table.slice(0, WARM_UP), ColumnOptions(**options))
    encoded = encoder.encode(table)
    encoded.commit()
    rows, weights, timed = encoded.rows, encoded.weights, encoded.times is not None
    times = encoded.times if timed else np.zeros(len(rows), np.int64)
    clock = np.maximum.accumulate(np.where(times < np.median(times) + 1e15, times, 0))
    done = min(WARM_UP, len(rows))
    leaves = Features.of_rows(rows[:done], None if weights is None else weights[:done])
    scale = encoder.scales(leaves, None)
    tree, monitor = Tree(encoder.width), Monitor(encoder, sensitivity=sensitivity, timed=timed)
    tree.load(leaves, scale)
    monitor.calibrate(fill_gaps(leaves, scale), scale, done)
    score, group, cell = np.full(len(rows), np.nan), np.full(len(rows), -1), np.zeros(len(rows), int)
    alerts, closed, calibrations = [], [], 1
    while done < len(rows):
        part = slice(done, min(done + min(batch, monitor.horizon()), len(rows)))
        their = None if weights is None else weights[part]
        given = {"times": times[part], "clock": clock[part], "position": lambda i, at=done: f"row {at + i}"}
        verdict = monitor.judge(rows[part], nulls=encoded.nulls, weights=their, threads=threads, **given)
        tree.add(rows[part], their, nulls=encoded.nulls)
        score[part], group[part], cell[part], done = verdict.score, verdict.group, verdict.cell, part.stop
        alerts += verdict.alerts
        if restart:
            monitor = Monitor.from_state(encoder, through_json(monitor.state()))
            closed.append(monitor.take_closed())
        if monitor.due():
            leaves, previous = tree.settle(), scale
            if (scale := encoder.scales(leaves, previous)) is not previous:
                tree.load(leaves, scale)
            monitor.calibrate(fill_gaps(leaves, scale), scale, done)
            calibrations += 1
    groups = pa.concat_tables([*closed, monitor.take_closed(), monitor.open_groups()]).sort_by("id")
    return Run(score, group, cell, alerts, groups, calibrations, monitor)
