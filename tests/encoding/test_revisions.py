"""Roles that change as the stream goes on, and features that follow them."""

import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding import ColumnOptions, Encoder, align, translation
from birchstream.encoding.codes import codes_of
from birchstream.encoding.hashing import hashes_of
from birchstream.encoding.migration import one_hot_shares
from birchstream.tree.features import Features
from birchstream_connectors import batches as tables_in
from tests.encoding.feeding import clustered, feed, infer, numbered, restarted, roles, run

ROWS = 14_000
RANDOM = np.random.default_rng(0)
NOISE, NUMBERS = RANDOM.normal(size=ROWS), np.arange(ROWS)


def changing_records():
    random = np.random.default_rng(1)
    for row in range(ROWS):
        kind = int(random.integers(3))
        record = {"x": random.normal() + 5 * kind * (row > 3000), "kind": f"k{kind}"}
        record["ref"] = f"r{random.integers(5) if row < 1000 else row}"
        record["latency" if row < 5000 else "latency_ms"] = random.lognormal(3, 2)
        if row > 2000 and row % 7 == 0:
            record["disk"] = {"message": f"Wrote {row} bytes to block {row % 91}"}
        yield record | ({"x": "oops"} if row % 997 == 0 else {})


def tables_of(records, size):
    return [table for start in range(0, len(records), size) for table in tables_in(records[start : start + size])]


def test_changes_fall_at_the_same_rows_whatever_the_batches_and_restarts():
    records = list(changing_records())
    first = tables_of(records[:1000], 1000)[0]
    runs = [feed(infer(first), tables_of(records, size), restart=size == 613) for size in (ROWS, 613, 50)]
    encoder, changes, _ = runs[0]
    assert roles(encoder) == {
        "x": "numeric",
        "kind": "category",
        "ref": "context",
        "latency": "numeric",
        "disk.message": "text",
        "latency_ms": "numeric",
    }
    assert "kind" in clustered(encoder)
    assert "kind" not in clustered(infer(first))
    assert (5032, "Column 'latency_ms' is now numeric: numbers with a heavy tail.") in changes
    for other, its_changes, batches in runs[1:]:
        assert (other.state(), its_changes) == (encoder.state(), changes)
        np.testing.assert_equal(other.memory(), encoder.memory())
        for part in ("rows", "keys"):
            cells = [[getattr(each, part) for each in some] for some in (batches, runs[0][2])]
            flat = [np.concatenate([(each if part == "rows" else each.T).ravel() for each in some]) for some in cells]
            np.testing.assert_array_equal(*flat)


def test_rows_count_while_a_renamed_field_waits_for_its_role():
    encoder, _, batches = feed(infer({"old": NOISE}), [pa.table({"new": NOISE[:100]})])
    assert [len(batch.rows) for batch in batches] == [32, 68]
    np.testing.assert_array_equal(batches[1].rows[:, 1], NOISE[32:100])
    assert clustered(encoder) == ["old", "new"]


@pytest.mark.parametrize("empty", [pa.nulls(2), pa.array(["", "n/a"]), pa.array(["-", "-"])])
@pytest.mark.parametrize(
    ("later", "role"), [(NOISE[:50], "numeric"), ([True, False] * 25, "boolean"), (["refused"] * 50, "category")]
)
def test_a_column_that_was_empty_takes_the_role_of_what_comes(empty, later, role):
    first = pa.table({"late": empty, "x": [1, 0]})
    encoder, changes, _ = feed(infer(first), [first] * 20 + [pa.table({"late": later, "x": NOISE[:50]})])
    assert (roles(encoder)["late"], [row for row, _ in changes]) == (role, [72])


def test_an_empty_column_names_its_first_value():
    batch = infer({"error": pa.nulls(2), "x": [1, 0]}).encode(pa.table({"error": ["refused"], "x": [0]}))
    assert batch.key_names(0, np.array([0])) == ["refused"]


def test_what_looked_like_an_id_or_a_counter_is_used_once_it_proves_not_to_be():
    level = np.where(NUMBERS < 1000, NUMBERS, RANDOM.integers(0, 1000, ROWS))
    encoder, _, _ = run({"x": NOISE, "tag": numbered("t", level), "level": level})
    assert roles(encoder) == {"x": "numeric", "tag": "category", "level": "numeric"}


def test_a_map_s_keys_do_not_become_columns_without_end():
    tables = [pa.table({"x": NOISE[:40]} | {f"by.{n}.{m}": NOISE[:40] for m in range(100)}) for n in range(4)]
    encoder = feed(infer({"x": NOISE}), tables)[0]
    assert (encoder.width, encoder.horizon(tables[-1])) == (257, 2048 - 48)


def test_a_waiting_field_s_values_are_forgotten():
    encoder = infer({"x": NOISE})
    encoder.encode(pa.table({"x": [1.0], "who": ["ann"]})).commit(np.array([5]))
    assert "ann" in str(encoder.memory())
    encoder.forget_before(6)
    assert "ann" not in str(encoder.memory())


def test_options_apply_to_a_live_stream():
    columns = {"x": NOISE, "size": np.exp(NOISE[::-1] / 3), "port2": NUMBERS % 3, "who": numbered("u", NUMBERS % 4)}
    table = pa.table(columns | {"y": NOISE + 1})[:1000]
    old = feed(infer(table, ignore=["y"]), [table])[0]
    features = Features.of_rows(old.encode(table).rows).pooled(
        np.digitize(columns["size"][:1000], np.arange(0, 3, 0.05))
    )
    assert old.reconfigured(ColumnOptions(ignore=["y"])) is old
    new = old.reconfigured(ColumnOptions(ignore=["who"], roles={"port2": "category", "size": "log"}))
    new = feed(restarted(new), [table[:32]])[0]
    assert roles(new) == {"x": "numeric", "size": "numeric", "port2": "category", "who": "ignored", "y": "numeric"}
    assert len(new.memories) == 1
    moved, direct = translation(old, new)(features).whole, Features.of_rows(new.encode(table).rows).whole
    assert moved.present[0].tolist() == [1000] * 2 + [0] * 9
    np.testing.assert_allclose(moved.mean[0, :2], direct.mean[0, :2], rtol=1e-3)
    np.testing.assert_allclose(moved.ssd[0, :2], direct.ssd[0, :2], rtol=1e-2)


def test_shards_that_met_different_fields_merge():
    first = infer({"x": NOISE})
    shards = [feed(first.adopted(), [pa.table({"x": NOISE[:50], name: NOISE[:50]})])[0] for name in "ab"]
    joint, (_, move) = align(shards)
    assert clustered(joint) == ["x", "a", "b"]
    np.testing.assert_array_equal(move(Features.of_rows(np.array([[1.0, 2.0]]))).centres, [[1, np.nan, 2]])


def format_1_column(name, role, size, start, **more):
    column = {"name": name, "role": role, "reason": "", "size": size, "start": start, "knee": 0.0, "origin": 0.0}
    return column | {"decimal": "", "unit": "", "spelling": "", "vocabulary": [], "untyped": False} | more


def test_format_1_keeps_its_roles_and_its_slots_become_the_codes_of_the_same_rows():
    names = ["eu", "us", "7"]
    columns = [format_1_column("zone", "category", 16, 0, vocabulary=names), format_1_column("x", "numeric", 1, 16)]
    state = {"columns": [*columns, format_1_column("id", "ignored", 0, 17)], "metric": "euclidean", "scale": "auto"}
    state["new_fields"] = ["extra"]
    zones, groups = RANDOM.integers(0, 3, 500), RANDOM.integers(0, 5, 500)
    old = Features.of_rows(np.column_stack([np.eye(16)[zones], NOISE[:500]])).pooled(groups)
    encoder = Encoder.from_state(state)
    moved = translation(Encoder.from_layout(state), encoder)(old)
    direct = Features.of_rows(np.column_stack([codes_of(hashes_of(names))[zones], NOISE[:500]])).pooled(groups)
    for part in ("mean", "ssd", "present"):
        np.testing.assert_allclose(getattr(moved, part), getattr(direct, part), atol=1e-12)
    hashes, weights = one_hot_shares(state, old)["zone"]
    assert dict(zip(encoder.names_of(0, hashes), weights.sum(axis=0).round(9), strict=True)) == dict(
        zip(names, np.bincount(zones), strict=True)
    )
    table = pa.table({"zone": numbered("z", NUMBERS), "x": NOISE, "id": NOISE, "extra": NOISE})
    encoder, changes, batches = feed(restarted(encoder), [table])
    assert (changes, roles(encoder)) == ([], {"zone": "category", "x": "numeric", "id": "ignored", "extra": "ignored"})
    assert "extra" not in batches[0].originals(np.array([0]))[0].as_py()


def test_format_1_s_column_that_was_empty_still_takes_numbers_and_names():
    halves = [
        format_1_column("e", "numeric", 1, 0, untyped=True),
        format_1_column("e", "category", 16, 1, untyped=True),
    ]
    encoder = Encoder.from_state({"columns": halves, "metric": "euclidean", "scale": "auto", "new_fields": []})
    assert roles(encoder) == {"e": "numeric"}
    encoder, _, (batch,) = feed(encoder, [pa.table({"e": ["2", "down"]})])
    np.testing.assert_array_equal(batch.rows[:, 0], [2, np.nan])
    assert (batch.key_names(0, np.arange(2)), roles(encoder)) == ([None, "down"], {"e": "category"})


def test_what_a_short_warm_up_decides_is_reviewed_at_a_thousand_rows():
    table = pa.table({"x": NOISE, "wait": np.exp(NOISE[::-1] * np.where(NUMBERS < 200, 0.1, 2))})
    first = infer(table[:200])
    shard, changes, _ = feed(first.adopted(), [table])
    assert changes == []
    encoder, changes, _ = feed(first, [table], restart=True)
    assert changes == [(1000, "Column 'wait' is now numeric: numbers with a heavy tail.")]
    assert align([encoder, shard])[0].width == 2
    steady = infer(table[1000:1200])
    assert feed(steady, [table[1000:]])[0] is steady


def test_plain_numbers_are_not_cut_for_reviews_which_still_fall_at_the_same_rows():
    plain, late = pa.table({"x": NOISE}), pa.table({"x": NOISE, "y": pa.array(NOISE, mask=NUMBERS >= 5)})
    assert infer(plain).horizon(plain) >= ROWS
    runs = [feed(infer(plain), [*pieces, late, plain, plain])[1] for pieces in ([plain], [plain[:3000], plain[3000:]])]
    assert runs[0] == runs[1] == [(44_008, "Column 'y' is now numeric: numbers.")]
