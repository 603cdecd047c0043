"""JSON that is not one plain object on each line."""

import json
import random
from datetime import UTC, datetime
from itertools import islice

import pytest

from birchstream_connectors import SourceError, SourceOptions, open_source
from tests.connectors.reading import Read, read

LAYOUTS = {
    "run together": lambda rows: "".join(map(json.dumps, rows)),
    "array": json.dumps,
    "indented array": lambda rows: json.dumps(rows, indent=2) + "\n",
    "indented objects": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows),
    "CloudTrail": lambda rows: json.dumps({"Records": rows}),
    "CloudTrail files joined": lambda rows: "".join(json.dumps({"Records": [row]}) + "\n" for row in rows),
}
NANOSECONDS, MOMENT = 1_773_478_805 * 10**9, datetime(2026, 3, 14, 9, 0, 5, tzinfo=UTC)


def records(count):
    return [{"n": n, "text": '}{"a": [\\', "inner": {"Records": [{"k": n}]}} for n in range(count)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_objects_are_found_and_resumed_and_may_grow(tmp_path, layout):
    path, result = tmp_path / "t.json", Read({})
    for count in (2, 20_000):
        path.write_text(LAYOUTS[layout](records(count)))
        while chunks := list(islice(open_source(path).read(dict(result.positions)), 1)):
            result.take(chunks[0])
    assert (result.rows, result.offsets, result.rejected) == (records(20_000), list(range(1, 20_001)), [])
    path.write_text(path.read_text().replace('"n": 70,', '"n": -70,'))
    with pytest.raises(SourceError, match="has changed"):
        read(path, result.positions)


def test_a_followed_file_needs_no_line_end(tmp_path):
    (tmp_path / "t.json").write_text(LAYOUTS["CloudTrail"](records(3))[:-20])
    assert next(open_source(tmp_path, SourceOptions(follow=True)).read({})).table.to_pylist() == records(2)


def test_an_object_that_was_cut_short_costs_at_most_the_next(tmp_path):
    chance, texts = random.Random(0), [json.dumps({"n": n, "a": {"b": "c d"}, "e": [1, {}]}) for n in range(3000)]
    for n in range(5, 3000, 5):
        texts[n] = texts[n][: chance.randrange(1, len(texts[n]))]
    (tmp_path / "t.json").write_text("".join(texts))
    result = read(tmp_path)
    assert set(result.column("n")) >= {n for n in range(3000) if n % 5 > 1}
    assert len(result.rejected) == 599
    assert all(n in result.column("n") or texts[n] in result.rejected[n // 5 - 1]["raw"] for n in range(6, 3000, 5))


def test_numbers_in_the_wrapping_of_mongodb(tmp_path):
    values = [1.5, {"$numberLong": "5"}, {"$numberDouble": "-2.5e3"}, {"$numberDouble": "NaN"}]
    note = json.dumps({"$numberInt": "1"})
    (tmp_path / "t.json").write_text("".join(json.dumps({"x": value, "note": note}) + "\n" for value in values))
    assert read(tmp_path).rows == [{"x": x, "note": note} for x in (1.5, 5, -2500, None)]


def attributes(**values):
    kinds = {str: "stringValue", int: "intValue", float: "doubleValue", bool: "boolValue"}
    return [{"key": k, "value": {kinds[type(v)]: str(v) if type(v) is int else v}} for k, v in values.items()]


def batch(signal, name, items):
    scopes = [{"scope": {"name": "shop", "version": "1"}, name: items}]
    return {f"resource{signal}": [{"resource": {"attributes": attributes(service="cart")}, f"scope{signal}": scopes}]}


def otlp_batches():
    times = {"startTimeUnixNano": str(NANOSECONDS), "endTimeUnixNano": str(NANOSECONDS + 2_500_000)}
    spans = [
        times | {"name": "GET", "kind": 2, "status": {}, "attributes": attributes(code=200, cached=True)},
        times | {"name": "SELECT", "kind": 3, "status": {"code": 2}, "attributes": attributes(code=0.5)},
    ]
    log = {"observedTimeUnixNano": str(NANOSECONDS), "severityText": "WARN", "body": {"stringValue": "slow"}}
    metric = {"name": "queue", "gauge": {"dataPoints": [{"timeUnixNano": str(NANOSECONDS), "asInt": "7"}]}}
    return [batch("Logs", "logRecords", [log]), batch("Spans", "spans", spans), batch("Metrics", "metrics", [metric])]


def test_otlp_batches_give_a_row_for_each_record(tmp_path):
    lines = [*otlp_batches(), {"resourceLogs": 1}]
    (tmp_path / "t.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
    result, shared = read(tmp_path), {"time": MOMENT, "service": "cart", "scope": "shop"}
    span = shared | {"duration_ms": 2.5}
    assert [{name: value for name, value in row.items() if value is not None} for row in result.rows] == [
        shared | {"level": "WARN", "message": "slow"},
        span | {"name": "GET", "kind": "server", "status.code": "unset", "code": 200, "cached": True},
        span | {"name": "SELECT", "kind": "client", "status.code": "error", "code": 0.5},
        shared | {"name": "queue", "value": 7},
    ]
    assert (result.offsets, result.bad_lines) == ([1, 2, 2, 3], [4])


def test_a_malformed_otlp_batch_costs_only_itself(tmp_path):
    chance = random.Random(0)

    def damaged(value):
        if chance.random() < 0.04:
            return chance.choice([None, 1, "x", [], {}, [1], {"a": [{}]}, 1.5, [None]])
        if isinstance(value, dict):
            return {key: damaged(member) for key, member in value.items()}
        return list(map(damaged, value)) if isinstance(value, list) else value

    for _ in range(150):
        good = chance.choice(otlp_batches())
        bad = {key: damaged(value) for key, value in good.items()}
        (tmp_path / "t.json").write_text("".join(json.dumps(line) + "\n" for line in (good, bad, good)))
        result = read(tmp_path)
        assert sorted({*result.offsets, *result.bad_lines}) == [1, 2, 3] and result.bad_lines in ([], [2])
