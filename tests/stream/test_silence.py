"""Silence on a live source, which only the wall clock can show."""

import threading
import time
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from birchstream import Engine
from birchstream_connectors import Chunk
from tests.streams import blobs, table

EVENTS = table(blobs(60_000)[0], np.arange(60_000) / 200)


class Quiet:
    """Gives five minutes of rows, and then only this heartbeat."""

    replayable = True

    def __init__(self, **heartbeat):
        self.heartbeat = replace(Chunk(pa.table({})), **heartbeat)

    def read(self, positions, event_times=None):
        yield Chunk(EVENTS, "events", np.arange(len(EVENTS)))
        for _ in range(40):
            time.sleep(0.01)
            yield self.heartbeat

    def committed(self, positions): ...

    def close(self): ...


@pytest.fixture(autouse=True)
def fast_wall_clock(monkeypatch):
    """Each look at the wall clock finds it two seconds on."""
    seconds = iter(range(0, 10**6, 2))
    monkeypatch.setattr("birchstream.stream.silence.time", type("Time", (), {"monotonic": lambda: next(seconds)}))


def test_a_source_that_has_caught_up_and_stays_quiet_raises_one_alert():
    alerts = []
    Engine().run(Quiet(caught_up=True), on_alert=alerts.append, stop=threading.Event())
    assert [alert["kind"] for alert in alerts] == ["silence"]


def test_a_source_that_lags_or_is_unreachable_is_not_silent(tmp_path):
    alerts = []
    with Engine(tmp_path) as engine:
        status = engine.run(Quiet(trouble="no broker answers"), on_alert=alerts.append)
    assert (alerts, status["trouble"]) == ([], "no broker answers")
