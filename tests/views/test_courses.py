"""An incident's series and their bands, against the raw rows."""

import numpy as np
import pyarrow as pa
import pytest

from birchstream import Engine
from birchstream.views.courses import courses

MINUTES = np.arange(0, 6 * 1440, 5)
CYCLE = 100 + 50 * np.sin(MINUTES * 2 * np.pi / 1440)
STRUCK = (MINUTES >= 5 * 1440 + 600) & (MINUTES < 5 * 1440 + 660)
GROUP = {
    "first_seen": "1970-01-06T10:00:00Z",
    "last_seen": "1970-01-06T10:55:00Z",
    "where": [{"column": "host", "value": "a", "share": 1.0}],
    "reasons": [{"column": "load", "of": "value", "value": 400.0, "never_seen": False}],
}


@pytest.fixture(scope="module")
def engine():
    """Two hosts follow a daily cycle. For an hour of the sixth day, host a has a load of 400 and b sends nothing."""
    load = np.column_stack([np.where(STRUCK, 400, CYCLE), 3 * CYCLE]).ravel()
    times = pa.array(np.repeat(MINUTES, 2) * 60, pa.timestamp("s", "UTC"))
    load += np.random.default_rng(0).normal(size=len(load))
    table = pa.table({"ts": times, "host": ["a", "b"] * len(MINUTES), "load": load})
    engine = Engine(time="ts")
    engine.ingest(table.filter(np.column_stack([np.ones_like(STRUCK), ~STRUCK]).ravel()))
    return engine


def minutes_of(chart):
    return np.array([time.removesuffix("Z") for time in chart["times"]], "datetime64[m]").astype(int)


def test_the_band_follows_the_daily_cycle_of_the_incidents_own_rows(engine):
    chart = courses(GROUP, engine.series, ["host"])[0]
    places = minutes_of(chart) // 5
    assert chart["where"] == [{"column": "host", "value": "a"}] and "earlier days" in chart["basis"]
    assert chart["values"] == pytest.approx(np.where(STRUCK, 400, CYCLE)[places], abs=5)
    assert (chart["low"] < CYCLE[places]).all() and (CYCLE[places] < chart["high"]).all()
    assert np.subtract(chart["high"], chart["low"]).max() < 12


def test_a_silence_is_drawn_as_zero_rows(engine):
    silence = {"where": [{"column": "host", "value": "b", "share": 1.0}]}
    silence["reasons"] = [{"column": "rows", "of": "rate", "value": 0.0, "never_seen": False}]
    (chart,) = courses(GROUP | silence, engine.series, ["host"])
    assert chart["values"] == (~STRUCK[minutes_of(chart) // 5]).tolist() and set(chart["low"]) == {1}


def test_without_earlier_days_the_band_is_that_of_the_time_before(engine):
    early = {"first_seen": "1970-01-01T10:00:00Z", "last_seen": "1970-01-01T10:55:00Z"}
    chart = courses(GROUP | early, engine.series, ["host"])[0]
    assert [chart["low"][0], chart["high"][-1]] == pytest.approx(np.quantile(CYCLE[:120], [0.05, 0.95]), abs=3)


def test_an_incident_that_is_too_short_for_the_steps_gets_its_own_level(engine):
    short = courses(GROUP | {"last_seen": GROUP["first_seen"]}, engine.series, ["host"])[0]
    assert (short["level"], courses(GROUP, engine.series, ["host"])[0]["level"]) == (400.0, None)
