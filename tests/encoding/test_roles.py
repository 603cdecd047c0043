"""Which columns are used, and as what."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from birchstream.encoding import ColumnOptions, Encoder, check, stack
from birchstream.errors import DataError, OptionError

ROWS = 1200


@pytest.fixture(scope="module")
def events():
    random = np.random.default_rng(0)
    start = np.datetime64("2026-01-01", "ms")
    return pa.table(
        {
            "created": start + np.arange(ROWS) * 1500,
            "birthday": (start - random.integers(10**11, 10**12, ROWS)).astype("M8[D]"),
            "row": np.arange(ROWS),
            "request": [f"{value:x}" for value in random.integers(2**60, size=ROWS)],
            "userId": random.integers(0, 90, ROWS),
            "hash": random.integers(-(2**63), 2**63, ROWS),
            "far": random.normal(1.7e9, 1, ROWS),
            "bytes": random.lognormal(8, 2, ROWS).round(),
            "status_code": random.choice([200, 404, 500], ROWS),
            "region": random.choice(["EU", "NA"], ROWS),
            "cached": random.random(ROWS) < 0.3,
            "embedding": list(random.random((ROWS, 3))),
            "tags": [["a", "b"]] * ROWS,
            "geo": [{"lat": lat, "city": {"name": "Oslo"}} for lat in random.random(ROWS)],
        }
    )


def roles(table, **options):
    return {column["name"]: column["role"] for column in Encoder.infer(table, ColumnOptions(**options)).report()}


def test_inferred_roles(events):
    left_out = dict.fromkeys(["birthday", "row", "request", "hash", "tags"], "context")
    assert roles(events) == left_out | {
        "created": "time",
        "userId": "category",
        "far": "numeric",
        "bytes": "numeric",
        "status_code": "category",
        "region": "category",
        "cached": "boolean",
        "embedding": "vector",
        "geo.lat": "numeric",
        "geo.city.name": "category",
    }


def test_text_and_batching_give_the_same_encoder_and_rows(events):
    nested = {name: [json.dumps(cell) for cell in events[name].to_pylist()] for name in ("embedding", "tags", "geo")}
    text = pa.table({name: nested.get(name) or events[name].cast(pa.string()) for name in events.column_names})
    typed = Encoder.infer(events, ColumnOptions())
    expected = typed.encode(events)
    for table in (text, stack([events[:1], text[1:500], events[500:]])):
        encoder = Encoder.infer(table, ColumnOptions())
        assert sorted(map(str, encoder.state()["columns"])) == sorted(map(str, typed.state()["columns"]))
        for encoded in (encoder.encode(table), typed.encode(table)):
            np.testing.assert_array_equal(encoded.rows, expected.rows)
            np.testing.assert_array_equal(encoded.times, expected.times)


def test_options_override_roles(events):
    chosen = roles(events, features=["row", "userId", "geo", "birthday"], ignore=["geo.city"])
    used = {name: role for name, role in chosen.items() if role not in ("context", "ignored")}
    assert used == {
        "created": "time",
        "birthday": "numeric",
        "row": "numeric",
        "userId": "category",
        "geo.lat": "numeric",
    }
    told = roles(events, roles={"status_code": "numeric", "cached": "category"}, time="birthday", weight="bytes")
    assert [told[name] for name in ("status_code", "cached", "birthday", "created", "bytes")] == [
        *("numeric", "category", "time", "context", "weight")
    ]


@pytest.mark.parametrize(
    "options", [{"time": "bites"}, {"weight": "bites"}, {"features": ["bites"]}, {"ignore": ["bites"]}]
)
@pytest.mark.parametrize("call", [check, Encoder.infer])
def test_a_misspelt_column_is_named(events, options, call):
    with pytest.raises(OptionError, match=r"'bites'.*Did you mean 'bytes'"):
        call(events, ColumnOptions(**options))


def test_only_heavy_tails_are_transformed():
    random = np.random.default_rng(1)
    columns = {
        "lognormal": random.lognormal(0, 1.5, 1000),
        "shifted": random.lognormal(0, 2, 1000) + 1e6,
        "signed": random.standard_cauchy(1000),
        "widening": random.choice([4, 30, 60, 180], 1000) * random.lognormal(0, 0.18, 1000),
        "small counts": np.random.default_rng(2).gamma(2.5, 1.4, 1000).round(),
        "wave": 1.1 + np.sin(random.uniform(0, 99, 1000)),
        "gaussian": random.normal(5, 1, 1000),
        "one outlier": np.append(random.normal(5, 1, 999), 1e9),
        "far cluster": random.normal(3, 0.5, 1000) + 90 * (random.random(1000) < 0.05),
        "sparse": random.random(1000) * (random.random(1000) < 0.1),
    }

    def transformed(**options):
        report = Encoder.infer(pa.table(columns), ColumnOptions(**options)).report()
        return [column["name"] for column in report if column["transform"]]

    assert transformed() == ["lognormal", "shifted", "signed", "widening"]
    assert transformed(scale="none") == []
    assert transformed(roles={"lognormal": "numeric", "gaussian": "log"}) == [
        "shifted",
        "signed",
        "widening",
        "gaussian",
    ]


def test_a_frames_index_is_left_out():
    frame = pd.DataFrame({"x": [1.5, 2.5, 0.5], "kind": pd.Categorical(["a", "b", "a"])}, index=[7, 3, 9])
    assert roles(pa.table(frame)) == {"x": "numeric", "kind": "category", "__index_level_0__": "context"}


def test_a_counter_counts_when_it_is_all_there_is():
    assert roles(pa.table({"x": range(100)})) == {"x": "numeric"}


def test_one_row_is_enough(events):
    assert len(Encoder.infer(events[:1], ColumnOptions()).encode(events[:1]).rows) == 1


def test_refusals(events):
    deep = pa.float64()
    for _ in range(70):
        deep = pa.struct({"a": deep})
    for table, message in [
        (pa.table([[1], [2]], names=["a", "a"]), "More than one column is named 'a'"),
        (pa.table({"a": pa.nulls(1, deep)}), "64 levels"),
        (pa.table([pa.nulls(1)] * 20_001, names=list(map(str, range(20_001)))), "20,000 columns"),
        (pa.table({"v": [np.zeros(40_000)]}), "32,768"),
        (events.select(["request"]), "'request': an id"),
    ]:
        with pytest.raises(DataError, match=message):
            Encoder.infer(table, ColumnOptions())


def test_stack_loses_nothing():
    big = 2**53 + 1
    first = pa.table({"a": [1], "b": [0.1], "c": [big], "d": [[1]], "e": pa.array(["x"]).dictionary_encode()})
    stacked = stack([first, pa.table({"a": [0.5], "b": ["n/a"], "c": [0.5], "d": [[0.5]], "f": [{"g": True}]})])
    expected = {"a": [1, 0.5], "b": ["0.1", "n/a"], "c": [str(big), "0.5"], "d": [[1], [0.5]], "e": ["x", None]}
    sink = pa.BufferOutputStream()
    with pa.ipc.new_file(sink, stacked.schema) as writer:
        writer.write_table(stacked)
    assert pa.ipc.open_file(sink.getvalue()).read_all().to_pydict() == expected | {"f.g": [None, True]}


def test_originals_are_json_whatever_they_hold():
    table = pa.table(
        {
            "x": [1.0, np.inf],
            "far": pa.array([0, 2**62], pa.timestamp("s")),
            "text": pa.array(["", 'a "b"\n'], pa.string_view()),
            "bytes": [b"", b"\xff"],
        }
    )
    shown = Encoder.infer(table[:1], ColumnOptions()).encode(table).originals(np.array([1])).to_pylist()
    assert json.loads(shown[0]).items() >= {"x": "inf", "text": 'a "b"\n'}.items()


def test_options_import_nothing_heavy():
    code = "import sys; from birchstream.encoding import ColumnOptions; print({'numpy', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("options", [{"weight": "bytes"}, {"ignore": ["bytes"]}, {"features": ["far"]}])
def test_a_role_that_could_have_no_effect_is_refused(events, options):
    with pytest.raises(OptionError, match="'bytes'"):
        roles(events, roles={"bytes": "numeric"}, **options)


def test_words_in_brackets_are_a_category():
    assert roles(pa.table({"level": ["[INFO]", "[ERROR]"] * 20})) == {"level": "category"}


@pytest.mark.parametrize(
    ("columns", "options", "used"),
    [
        (["ts", "month", "hour_of_day", "build_year", "per_hour"], {}, ["build_year", "per_hour"]),
        (["year", "month", "load"], {}, ["load"]),
        (["year", "load"], {}, ["year", "load"]),
        (["ts", "month"], {}, ["month"]),
        (["ts", "weekday", "load"], {}, ["weekday", "load"]),
        (["ts", "month", "load"], {"features": ["month", "load"]}, ["month", "load"]),
    ],
)
def test_parts_of_the_date_that_advance_with_the_rows_are_no_features(columns, options, used):
    times, random = pd.date_range("2026-01-01", periods=ROWS, freq="h"), np.random.default_rng(0)
    table = pa.table(
        {"ts": times, "year": times.year, "month": times.month, "hour_of_day": times.hour, "build_year": times.year}
        | {"per_hour": np.zeros(ROWS), "weekday": random.integers(7, size=ROWS), "load": random.random(ROWS)}
    )
    assert [column.name for column in Encoder.infer(table.select(columns), ColumnOptions(**options)).columns] == used
