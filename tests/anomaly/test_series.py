"""The stored series, against pandas."""

import numpy as np
import pandas as pd
import pytest

from birchstream.anomaly.series import coarsen, series_table
from birchstream.errors import OptionError
from tests.anomaly.streams import events, rows_of
from tests.anomaly.test_monitor import Driven

HOUR = 3_600_000_000


@pytest.fixture(scope="module")
def recorded():
    random = np.random.default_rng(0)
    data = events(random, 3, lambda hour: 2000)
    data["ts"][random.random(len(data["ts"])) < 0.03] -= np.timedelta64(2, "h")
    data["latency_ms"] = np.where(random.random(len(data["ts"])) < 0.1, np.nan, data["latency_ms"] ** 2)
    driven = Driven(rows_of(data, slice(1000)))
    driven.feed(rows_of(data, slice(1000, None)))
    return (
        pd.DataFrame(data),
        [each["series"] for each in (driven.monitor.take(), driven.monitor.peek()) if "series" in each],
        driven.encoder,
    )


@pytest.mark.parametrize("where", [{}, {"service": "s3"}, {"status": 404}])
@pytest.mark.parametrize("coarse", [False, True])
def test_rows_means_and_nulls_go_by_the_rows_own_times(recorded, where, coarse):
    frame, tables, encoder = recorded
    for column, value in where.items():
        frame = frame[frame[column] == str(value)]
    expected = frame.set_index("ts").resample("1h")["latency_ms"].agg(["size", "count", "mean"])
    found = series_table(
        [coarsen(table, HOUR) if coarse else table for table in tables], encoder, None, None, where, HOUR
    )
    assert found["rows"].to_pylist() == expected["size"].tolist()
    np.testing.assert_allclose(found["latency_ms"].to_numpy(), expected["mean"], rtol=1e-3)
    np.testing.assert_allclose(
        found["latency_ms_nulls"].to_numpy(), 1 - expected["count"] / expected["size"], atol=1e-6
    )


def test_the_series_are_far_fewer_than_the_rows(recorded):
    frame, tables, _ = recorded
    assert sum(map(len, tables)) < len(frame) / 10


def test_a_step_is_never_finer_than_what_is_stored(recorded):
    _, tables, encoder = recorded
    found = series_table([coarsen(table, HOUR) for table in tables], encoder, step=HOUR // 60)
    assert int(found.schema.metadata[b"step"]) == HOUR


def test_an_unknown_value_has_no_rows_and_an_unknown_column_is_an_error(recorded):
    _, tables, encoder = recorded
    assert len(series_table(tables, encoder, where={"service": "nobody"})) == len(series_table([], None)) == 0
    with pytest.raises(OptionError, match="the keys are service, status"):
        series_table(tables, encoder, where={"sevrice": "s1"})
