import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding.times import times


@pytest.mark.parametrize(
    ("text", "spelling", "moment"),
    [
        ("2026-01-01 +0100", "%Y-%m-%d %z", "2025-12-31T23:00"),
        ("2026/01/01 10:00 -23:30", "", "2026-01-02T09:30"),
        ("2026/01/01 10:00 +99:99", "", "NaT"),
        ("2026/01/01 23:59:60", "", "2026-01-02T00:00"),
        ("2026/01/01 24:00:30", "", "NaT"),
    ],
)
def test_zones_and_the_end_of_a_day(text, spelling, moment):
    assert times(pa.array([text]), spelling)[0] == np.datetime64(moment, "us").astype(np.int64)
