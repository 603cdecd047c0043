"""Choosing the event time."""

import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding import ColumnOptions, event_times
from tests.encoding.feeding import clustered, feed, infer, reason, seconds_apart

ROWS = 1000
MOMENTS = seconds_apart(ROWS)
MICROSECONDS = MOMENTS.astype("M8[us]").astype(np.int64)
NOISE = np.random.default_rng(0).normal(size=ROWS)


def written(spelling):
    return [f"{moment:{spelling}}" for moment in MOMENTS.tolist()]


@pytest.mark.parametrize(
    ("columns", "options", "chosen"),
    [
        ({"source": [{"ts_ms": ms} for ms in MICROSECONDS // 1000 - 9], "ts_ms": MICROSECONDS // 1000}, {}, "ts_ms"),
        ({"dt": np.repeat(["2026-03-13", "2026-03-14"], ROWS // 2), "created_at": MOMENTS}, {}, "created_at"),
        ({"Date": written("%d/%m/%Y"), "Time": written("%H:%M:%S")}, {}, "Date"),
        ({"Date": written("%m/%d/%Y"), "Time": written("%I:%M:%S %p")}, {"time": "Time"}, "Date"),
        (
            {"day": MOMENTS.astype("M8[D]"), "start_time": [at.time() for at in MOMENTS.tolist()]},
            {"time": "day"},
            "day",
        ),
        ({"when": written("%Y-%m-%dT10:%M:%S+01:00[Europe/Paris]")}, {}, "when"),
        ({"@timestamp": written("%b %d, %Y @ %H:%M:%S.000")}, {}, "@timestamp"),
    ],
)
def test_a_usable_time_is_found_and_shown(columns, options, chosen):
    table = pa.table(columns | {"x": NOISE})
    encoder = infer(table, **options)
    np.testing.assert_array_equal(encoder.encode(table).times, MICROSECONDS)
    assert (encoder.time_column, clustered(encoder)) == (chosen, ["x"])
    assert encoder.remarks()[0].startswith(f"The event time is {chosen!r}")
    for known in (encoder, None):
        np.testing.assert_array_equal(event_times(ColumnOptions(**options), known)(table), MICROSECONDS)


def test_the_choice_between_two_is_explained():
    assert "chosen over 'sent'" in reason(infer({"made": MOMENTS, "sent": MOMENTS + 5, "x": NOISE}), "made")


@pytest.mark.parametrize("size", [1, ROWS])
def test_a_row_without_a_time_takes_that_of_the_row_before(size):
    missing = np.arange(ROWS) % 60 == 0
    table = pa.table({"created": pa.array(MOMENTS, mask=missing), "x": NOISE})
    _, _, batches = feed(infer(table), [table[start : start + size] for start in range(0, ROWS, size)])
    expected = MICROSECONDS - 10**6 * missing
    expected[0] = MICROSECONDS[1]
    np.testing.assert_array_equal(np.concatenate([batch.times for batch in batches]), expected)


def test_a_timestamp_that_is_not_used_is_remarked_on():
    table = pa.table({"born": np.random.default_rng(0).permutation(MOMENTS), "x": NOISE})
    assert "No event time is used, though the table has 'born'" in infer(table).remarks()[0]
    assert event_times(ColumnOptions(), None)(table) is None


def test_a_zone_s_name_without_its_offset_is_not_taken_for_utc():
    encoded = infer({"ts": MOMENTS, "x": NOISE}).encode(pa.table({"ts": ["2026-03-14T09:00[Asia/Tokyo]"], "x": [1]}))
    assert "is not a time" in encoded.reasons[0].as_py()
