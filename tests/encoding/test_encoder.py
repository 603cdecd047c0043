"""Batches to rows, and features back to columns."""

import json

import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding import ColumnOptions, Encoder, align, stack
from birchstream.errors import StoreError
from birchstream.store.packing import pack, unpack
from birchstream.tree.features import Features
from tests.encoding.feeding import infer


def learn(encoder, columns):
    encoded = encoder.encode(pa.table(columns))
    encoded.commit()
    return encoded


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(("count", "offset"), [(0, 0), (1, 5), (63, 1), (65, 7), (30_000, 11)])
def test_rows_equal_numpy_s(count, offset, threads):
    random = np.random.default_rng(count)
    values = random.integers(0, 2, (count + offset, 10)) * np.tile([0.5, 0.25, 2**40, -7, 1], 2)
    null = random.random(values.shape) < [0.3] * 5 + [0] * 5
    kinds = [np.float64, np.float32, np.int64, np.int32, bool] * 2
    table = pa.table({f"c{i}": pa.array(values[:, i].astype(kind), mask=null[:, i]) for i, kind in enumerate(kinds)})
    encoder = Encoder.infer(table, ColumnOptions(scale="none", features=table.column_names))
    table = pa.concat_tables([table[offset : offset + count // 3], table[offset + count // 3 :]])
    encoded = encoder.encode(table, threads=threads)
    np.testing.assert_array_equal(encoded.rows, np.where(null, np.nan, values)[offset:])
    assert encoded.nulls == null[offset:].any()
    assert encoded.kept is None


def test_the_transform_is_asinh_and_restores():
    encoder = infer({"x": [2.0], "y": [0]}, roles={"x": "log"})
    values = np.append(10.0 ** np.linspace(-8, 100, 999) * np.resize([1, -1], 999), [0, np.nan])
    rows = learn(encoder, {"x": values, "y": np.zeros(1001)}).rows[:, 0]
    np.testing.assert_allclose(rows, np.arcsinh(values / 2), rtol=1e-14, atol=1e-15)
    np.testing.assert_allclose(encoder.columns[0].restore(rows), values, rtol=1e-12, atol=1e-14)


def test_bad_rows_are_rejected_with_reasons_and_neighbours_go_on():
    encoder = infer({"x": [1.0], "y": [1.0], "w": [1]}, weight="w", roles={"y": "log"})
    encoded = learn(
        encoder,
        {"x": [1, np.inf, 2, None, 3, 4, 5], "y": [0, 0, 1e101, np.nan, 0, 0, 0], "w": [2, 1, 1, 1, 0, None, 3]},
    )
    assert (encoded.rows.tolist(), encoded.weights.tolist(), encoded.kept.tolist()) == (
        [[1, 0], [5, 0]],
        [2, 3],
        [0, 6],
    )
    assert not encoded.nulls
    assert dict(zip(encoded.rejected.tolist(), encoded.reasons.to_pylist(), strict=True)) == {
        1: "column 'x': 'inf' is not a finite number within 1e100",
        2: "column 'y': '1e+101' is not a finite number within 1e100",
        3: "every feature is null",
        4: "column 'w': '0' is not a positive weight, from 1e-50 to 1e50",
        5: "column 'w': the weight is missing",
    }


def test_columns_match_by_name():
    encoder = infer({"a": [1], "b": [2]})
    assert learn(encoder, {"b": [0.5], "c": [9], "a": [3]}).rows.tolist() == [[3, 0.5]]
    np.testing.assert_array_equal(learn(encoder, {"a": [4], "c": [9]}).rows, [[4, np.nan]])
    assert encoder.context == ["c"]
    assert learn(encoder, pa.table({"a": [1, 2]}).select([])).rejected.tolist() == [0, 1]


def test_a_struct_that_arrives_as_text_is_still_read():
    encoder = infer({"geo": [{"x": 1, "in": {"y": 2}}], "z": [0]})
    cells = ['{"x": 3, "in": {"y": 4}}', "7", '{"x": 5, "in": 6}', "n/a", None]
    encoded = learn(encoder, {"geo": cells, "z": [0] * 5})
    np.testing.assert_array_equal(encoded.rows, [[3, 4, 0], [np.nan, np.nan, 0], [np.nan, np.nan, 0]])
    assert encoded.reasons.to_pylist() == [
        "column 'geo': '7' is not an object, as in the other rows",
        "column 'geo.in': '6' is not an object, as in the other rows",
    ]
    assert encoder.context == []


def test_only_a_commit_of_accepted_rows_changes_the_encoder():
    encoder = infer({"kind": ["a"], "x": [1.0], "ts": ["2026-01-01"], "line": ["up"]}, roles={"line": "text"})
    before = encoder.state(), pack(encoder.memory())
    batch = {"kind": ["bad", "b", None], "x": [np.inf, 1, 1], "line": ["no", "disk 1 full", ""], "new": [1, 2, 3]}
    predicted = encoder.encode(pa.table(batch), learn=False)
    predicted.commit()
    encoded = encoder.encode(pa.table(batch | {"ts": ["2026-01-01"] * 3}))
    assert encoder.state() == before[0]
    assert pack(encoder.memory()).equals(before[1], check_metadata=True)
    encoded.commit()
    np.testing.assert_array_equal(predicted.rows, encoded.rows)
    assert np.isnan(encoded.rows[1]).tolist() == [True] * 8 + [False] + [True] * 8
    restored = Encoder.from_state(json.loads(json.dumps(encoder.state())), unpack(pack(encoder.memory())))
    assert restored.names_of(0, [*restored.hashes_of("kind", "bad"), *encoded.keys[0]]) == [None, "b", None]
    assert restored.templates()["template"].to_pylist() == ["disk <*> full"]
    assert (restored.context, restored.time_column) == (["new"], "ts")


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angular_metrics(metric):
    values = np.random.default_rng(0).lognormal(0, 2, (50, 5))
    encoder = infer({"v": list(values)}, metric=metric)
    encoded = learn(encoder, {"v": [*values * 1e-200, np.zeros(5)]})
    unit = values / np.linalg.norm(values, axis=1, keepdims=True)
    np.testing.assert_allclose(
        encoded.rows @ encoded.rows.T, unit @ unit.T if metric == "cosine" else np.corrcoef(values)
    )
    assert "no direction" in encoded.reasons[0].as_py()
    assert encoder.scales(Features.of_rows(encoded.rows)).tolist() == [1] * 5


def test_centres_and_spreads_are_in_the_users_terms():
    columns = {
        "x": [1, 3, None, None],
        "size": [1e3, 1e5, 1e3, 1e5],
        "flag": [True, False, False, False],
        "kind": ["b", "a", "a", "a"],
        "v": [[0, 1], [2, 1], [0, 1], [2, 1]],
        "none": pa.nulls(4, pa.float64()),
    }
    encoder = infer(columns, roles={"size": "log"})
    features = Features.of_rows(learn(encoder, columns).rows).whole
    middle, spread = (part[0].as_py() for part in encoder.describe(features))
    typical = pytest.approx(1e4, rel=0.1)
    assert middle == {"x": 2, "size": typical, "flag": pytest.approx(0.25), "v": [1, 1], "none": None}
    assert [spread[name] for name in ("x", "size")] == pytest.approx([1, 49_500])
    assert len(encoder.describe(features[:0])[0]) == 0


def test_shards_align_by_name_and_keep_their_names_and_templates():
    shards = [
        {"kind": [f"n{number}" for number in range(12)], "x": np.arange(12.0), "line": ["job 1 done"] * 12},
        {"line": ["disk 2 full"] * 12, "x": np.arange(12.0) * 2, "kind": [f"n{number}" for number in range(19, 7, -1)]},
    ]
    encoders = [infer(shard, roles={"kind": "category", "line": "text"}) for shard in shards]
    rows = [learn(encoder, shard).rows for shard, encoder in zip(shards, encoders, strict=True)]
    joint, maps = align(encoders)
    for shard, own, move in zip(shards, rows, maps, strict=True):
        moved, encoded = move(Features.of_rows(own)), joint.encode(pa.table(shard), learn=False)
        np.testing.assert_array_equal(moved.mean, encoded.rows)
        assert (moved.present == 1).all()
        assert joint.names_of(0, encoded.keys[0]) == shard["kind"]
    assert sorted(joint.templates()["template"].to_pylist()) == ["disk <*> full", "job <*> done"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [1.0]}, {}, "'x' is numeric in one and no feature"),
        ({"x": ["a"]}, {}, "category in another"),
        ({"x": [1.0]}, {"roles": {"x": "log"}}, "transformed"),
        ({"x": [1.0]}, {"metric": "cosine"}, "metric"),
    ],
)
def test_shards_that_differ_are_refused(columns, options, message):
    with pytest.raises(StoreError, match=message):
        align([infer({"x": [1.0]}), infer(columns, **options)])


@pytest.mark.parametrize(
    "odd",
    [
        pa.array([["a"], ["b"]], pa.list_(pa.string_view())),
        pa.array([[{"a": "b"}], None], pa.list_(pa.struct({"a": pa.string_view()}))),
        pa.array([[("a", 1)], []], pa.map_(pa.string(), pa.int64())),
        pa.array([[None, None, None], [None]]),
        pa.array([pa.MonthDayNano([1, 2, 3])] * 2),
        pa.array([b"\xff", b"\x00"]),
    ],
    ids=lambda odd: str(odd.type),
)
def test_a_column_of_an_odd_type_rejects_rows_without_crashing(odd):
    table = pa.table({"x": odd, "y": [1, 2]})
    encoded = infer({"x": [1], "y": [1]}).encode(stack([table[:1], table[1:]]))
    assert encoded.reasons[0].as_py().startswith("column 'x'")
    assert json.loads(encoded.originals(encoded.rejected)[0].as_py())["y"] == 1


def test_a_dotted_key_and_a_nested_one_are_one_column():
    encoder = infer({"a": [{"b": 1}], "c": [0]})
    assert learn(encoder, {"a": [{"b": 2}, None], "a.b": [None, 0.5], "c": [0, 0]}).rows.tolist() == [[2, 0], [0.5, 0]]


def test_a_row_of_an_empty_struct_is_accounted_for():
    assert learn(infer({"a": [1]}), {"a": [{}]}).reasons.to_pylist() == ["every feature is null"]


def test_originals_show_nested_nanoseconds_as_text():
    moments = pa.array([[1_700_000_000_000_000_001]], pa.list_(pa.timestamp("ns")))
    encoded = infer({"x": [1]}).encode(pa.table({"at": moments}))
    assert "22:13:20.000000001" in encoded.originals(np.array([0]))[0].as_py()
