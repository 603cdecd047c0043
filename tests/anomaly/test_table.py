import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import birchstream
from birchstream.anomaly import GROUPS, as_json, join_groups, message
from birchstream.anomaly.table import as_table, upgraded
from tests.anomaly.streams import requests, watch


def group(number, start, stop, value=3000.0, **changes):
    reason = {"column": "latency", "value": value, "usual": 20.0, "strength": 50.0, "never_seen": False}
    times = {"first_seen": start * 60_000_000, "last_seen": stop * 60_000_000}
    told = {"reasons": [reason], "examples": [{"position": "row 3", "row": {"latency": value}}]}
    return upgraded({"id": number, "count": 10.0, "state": "closed", "place": "{}"} | times | told) | changes


def test_numbers_and_text_read_back_as_such_from_parquet(tmp_path):
    pq.write_table(as_table([group(0, 0, 1), group(1, 0, 1, "3000")]), tmp_path / "groups.parquet")
    table = pq.read_table(tmp_path / "groups.parquet")
    assert table.schema == GROUPS
    assert [row["reasons"][0]["value"] for row in table.to_pylist()] == [3000.0, "3000"]
    assert as_json(table)[0]["examples"] == [{"position": "row 3", "row": {"latency": 3000.0}}]
    assert as_json(table)[0]["message"] == "Unusual rows: latency 3,000 (usually 20); 10 rows since 00:00 UTC"
    assert table.to_pandas()["reasons"][0][0]["column"] == "latency"


def test_a_message_is_one_line_of_text():
    told = message(as_table([group(0, 0, 1, "a\nb\x1b[2J")]).to_pylist()[0])
    assert told.isprintable()
    assert "a\\nb" in told


def test_a_message_is_short_and_still_says_where():
    where = [{"column": f"key{number}", "value": f"{number}" * 500, "share": 1.0} for number in range(5)]
    told = message(as_table([group(0, 0, 1, where=where)]).to_pylist()[0])
    assert len(told) <= 300
    assert all(f"key{number}={number}" in told for number in range(5))


def test_only_groups_that_overlap_in_time_and_symptom_are_joined():
    first = as_table([group(0, 10, 20), group(1, 10, 20, "down"), group(2, 100, 110)])
    second = as_table([group(0, 5, 12, 3200.0, state="open"), group(1, 10, 20, 5.0), group(2, 12, 20, "teapot")])
    joined = {row["id"]: row for row in as_json(join_groups([first, second]))}
    assert {number: row["count"] for number, row in joined.items()} == {1: 20, 2: 10, 3: 10, 4: 10, 5: 10}
    assert (joined[1]["first_seen"], joined[1]["last_seen"]) == ("1970-01-01T00:05:00Z", "1970-01-01T00:20:00Z")
    assert joined[1]["state"] == "open"
    assert sorted(join_groups([first, second], {0})["id"].to_pylist()) == [0, 2, 3, 4, 5]
    assert len(join_groups([as_table([])] * 2)) == 0


def test_incidents_spread_over_shards_are_reported_once(tmp_path):
    data = requests(np.random.default_rng(0), 30_000)
    data["status"][20_000:22_000:22] = data["status"][20_113:22_000:22] = "down"
    data["status"][20_001:22_000:22] = data["status"][20_114:22_000:22] = "teapot"
    table = pa.table(data)
    watch(table.take(np.arange(0, 30_000, 2)), store=tmp_path / "a")
    watch(table.take(np.arange(1, 30_000, 2)), store=tmp_path / "b", schema_from=str(tmp_path / "a"))
    groups = birchstream.open(tmp_path / "a", tmp_path / "b").anomalies().to_pylist()
    assert {row["reasons"][0]["value"]: row["count"] for row in groups} == pytest.approx({"down": 177, "teapot": 177})


def test_reading_groups_needs_no_numba():
    code = "import sys; from birchstream.anomaly import as_json, join_groups; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
