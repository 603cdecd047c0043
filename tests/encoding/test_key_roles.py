"""Categories, ids, text and secrets, and which of them are clustered."""

import base64
import json

import numpy as np
import pyarrow as pa
import pytest

from birchstream.encoding import ColumnOptions, is_ignored, stack, without_ignored
from birchstream.errors import OptionError
from tests.encoding.feeding import clustered, infer, numbered, reason, roles, run, seconds_apart

ROWS = 1000
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=ROWS)
HEX = np.array([RANDOM.bytes(16).hex() for _ in range(ROWS)])
WORDS = ["".join(RANDOM.choice(list("aeioubcdfgklmnprst"), 6)) for _ in range(400)]


@pytest.mark.parametrize(
    ("name", "values", "role"),
    [
        ("response_time_ns", RANDOM.normal(1.5e9, 1e6, ROWS).round(), "numeric"),
        ("response_time", RANDOM.normal(1.5e9, 2e8, ROWS).round(), "numeric"),
        ("bytes_at_rest", RANDOM.normal(1.5e9, 1e8, ROWS).round(), "numeric"),
        ("lines_of_code", RANDOM.poisson(20, ROWS), "numeric"),
        ("cpu_user", RANDOM.poisson(20, ROWS), "numeric"),
        ("load_status", RANDOM.integers(0, 5000, ROWS), "numeric"),
        ("sorted_by", np.sort(NOISE), "context"),
        ("signed_up_at", RANDOM.normal(1.5e9, 1e8, ROWS).round(), "context"),
        ("TraceID", HEX[np.sort(RANDOM.integers(0, 12, ROWS))], "context"),
        ("parent", HEX[np.arange(ROWS) // 80 + RANDOM.integers(0, 2, ROWS)], "context"),
        ("request", HEX, "context"),
        ("order_id", np.arange(ROWS), "context"),
        ("energy", np.cumsum(RANDOM.random(ROWS)), "context"),
        ("pid", RANDOM.choice([5353, 22061, 801], ROWS), "category"),
        ("flight", RANDOM.integers(1, 6000, ROWS), "category"),
        ("box", numbered("web-", RANDOM.integers(0, 150, ROWS)), "category"),
        ("buyer_id", HEX[RANDOM.integers(0, 100, ROWS)], "category"),
        ("customer", HEX, "category"),
        ("peer", numbered("10.0.0.", np.arange(ROWS) // 4), "category"),
        ("operation", numbered("SELECT shop.t", RANDOM.integers(0, 201, ROWS)), "category"),
        ("what", [f"Connection from 10.0.{n % 9}.{n % 250} closed" for n in range(ROWS)], "text"),
        ("msg", [f"took {n}ms" for n in range(ROWS)], "text"),
        ("title", [f"The {WORDS[n % 8]} of {WORDS[n % 5]}" for n in range(ROWS)], "category"),
        ("version", np.resize(["1.9", "1.10"], ROWS), "category"),
        ("invoice_no", np.random.default_rng(1).integers(10**8, 10**9, ROWS), "context"),
        ("comment", [" ".join(RANDOM.choice(WORDS, 9)) for _ in range(ROWS)], "context"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_roles_follow_the_values(name, values, role):
    columns = {"ts": seconds_apart(ROWS), "x": NOISE}
    assert roles(infer(columns | {name: values}))[name] == role
    assert roles(infer(columns | {name: pa.array(values).cast(pa.string())}))[name] == role


def test_rising_floats_are_a_measure_if_the_file_may_be_sorted_by_them():
    assert roles(infer({"x": np.sort(NOISE), "bytes_total": np.cumsum(NOISE**2)})) == {
        "x": "numeric",
        "bytes_total": "context",
    }


def test_a_counter_that_each_host_keeps_is_context_and_stays_so():
    random, rows = np.random.default_rng(0), np.arange(12_000)
    sent = (np.cumsum(random.integers(1, 99, (5, len(rows))), axis=1) + 10**7 * np.arange(5)[:, None])[rows % 5, rows]
    columns = {"ts": seconds_apart(len(rows)), "host": numbered("h", rows % 5), "sent": sent}
    encoder, changes, _ = run(columns | {"x": random.normal(size=len(rows))})
    assert (reason(encoder, "sent"), changes) == ("a counter: numbers that only rise for each 'host'", [])


@pytest.mark.parametrize("count", [2, 4, 8, 200])
def test_a_category_that_goes_with_nothing_is_a_key_but_not_clustered(count):
    random = np.random.default_rng(count)
    kinds = numbered("k", random.integers(0, count, 20_000))
    encoder, changes, batches = run({"x": random.normal(size=20_000), "y": random.normal(size=20_000), "kind": kinds})
    assert (clustered(encoder), changes) == (["x", "y"], [])
    assert encoder.names_of(0, batches[0].keys[0]) == kinds[: len(batches[0].rows)].tolist()


def test_a_category_is_clustered_if_it_goes_with_another_column_or_is_asked_for():
    kind, path = RANDOM.integers(0, 3, ROWS), RANDOM.integers(0, 40, ROWS)
    columns = {"x": NOISE + 3 * kind, "kind": numbered("k", kind), "zone": numbered("z", RANDOM.integers(0, 3, ROWS))}
    columns |= {"path": numbered("/p", path), "result": np.where(path < 5, "denied", "ok")}
    assert clustered(infer(columns)) == ["x", "kind", "path", "result"]
    assert clustered(infer(columns, features=["x", "zone"])) == ["x", "zone"]
    assert clustered(infer({name: columns[name] for name in ("zone", "path", "result")})) == ["path", "result"]
    assert clustered(infer({"zone": columns["zone"], "message": numbered("Took ms: ", path)})) == ["message"]
    assert clustered(infer({"zone": columns["zone"]})) == ["zone"]


def test_a_row_with_only_a_key_counts():
    encoder = infer({"x": NOISE, "zone": numbered("z", RANDOM.integers(0, 3, ROWS))})
    assert encoder.encode(pa.table({"x": [None, None], "zone": ["z1", None]})).rejected.tolist() == [1]


def test_new_values_are_named_however_many_came_before():
    versions = numbered("1.", np.arange(60_000) // 1000)
    statuses = np.append(numbered("rare-", RANDOM.integers(0, 5000, 59_939)), ["db_down"] * 61)
    encoder, _, batches = run(
        {"x": RANDOM.normal(size=60_000), "version": np.char.add("v", versions), "state": statuses}
    )
    assert [encoder.names_of(key, batches[-1].keys[key, -1:])[0] for key in (0, 1)] == ["v1.59", "db_down"]


def test_a_table_of_messages_alone_is_clustered_by_template():
    lines = [f"Connection from 10.0.0.{n % 200} closed" if n % 3 else f"Took {n} to flush" for n in range(ROWS)]
    encoder, _, (batch,) = run({"message": lines})
    assert len(np.unique(batch.rows, axis=0)) == 2
    assert batch.key_names(0, np.array([0, 1])) == ["Took <*> to flush", "Connection from <*> closed"]
    assert batch.keys[0, 1] in encoder.hashes_of("message", "Connection from <*> closed")
    labels = encoder.template_columns(pa.table({"message": ["Took 5 to flush", None]}))
    assert labels["message_template"].to_pylist() == ["Took <*> to flush", None]
    with pytest.raises(OptionError, match="'message'"):
        encoder.hashes_of("mesage", "x")


def test_a_log_whose_first_lines_differ_is_text_and_prose_is_only_if_it_is_all_there_is():
    random = np.random.default_rng(0)
    prose = [" ".join(random.choice(WORDS, 6)) for _ in range(ROWS)]
    boot = prose[:700] + [f"Connection from 10.0.0.{n} closed" for n in range(300)]
    assert roles(infer({"message": boot, "x": NOISE}))["message"] == "text"
    assert roles(infer({"message": prose[:5], "x": NOISE[:5]}))["message"] == "text"
    assert roles(infer({"message": prose, "x": NOISE}))["message"] == "context"
    assert roles(infer({"message": prose})) == {"message": "text"}


def test_variable_segments_of_paths_are_masked_and_fixed_paths_are_not():
    carts = [f"/user/{n}/cart" if n % 2 else f"/order/{n}" for n in RANDOM.integers(0, 9999, ROWS)]
    pages = [f"/{WORDS[n]}/{WORDS[n + 50]}-{n}.png" for n in RANDOM.integers(0, 50, ROWS)]
    encoder, _, (batch,) = run({"path": carts, "page": pages})
    assert set(encoder.names_of(0, batch.keys[0])) == {"/user/<*>/cart", "/order/<*>"}
    assert encoder.names_of(1, batch.keys[1]) == pages
    assert roles(encoder) == {"path": "category", "page": "category"}


def test_which_fields_a_row_has_is_clustered_only_where_it_tells_kinds_apart():
    paid = RANDOM.random(ROWS) < 0.4
    columns = {"eur": pa.array(NOISE, mask=~paid), "ms": pa.array(NOISE, mask=paid)}
    encoder, _, (batch,) = run(columns | {"flaky": pa.array(RANDOM.normal(size=ROWS), mask=RANDOM.random(ROWS) < 0.2)})
    assert [(column.name, column.role) for column in encoder.columns[3:]] == [("eur", "presence")]
    np.testing.assert_array_equal(batch.rows[:, 3], paid)


@pytest.mark.parametrize(
    "name", ["password", "user.accessToken", "headers.X-Api-Key", "Cookie", "secrets.db", "APIKEY"]
)
def test_names_of_secrets_are_ignored_unless_given_a_role(name):
    assert is_ignored(name, ColumnOptions())
    assert not is_ignored(name, ColumnOptions(roles={name: "category"}))


@pytest.mark.parametrize("name", ["tokens", "token_count", "ms_per_token", "key", "has_password", "author"])
def test_names_about_secrets_are_not(name):
    assert not is_ignored(name, ColumnOptions())


def test_originals_keep_context_and_never_a_secret():
    def records(count, **more):
        record = {
            "auth": {"user": "ann", "token": "hush"},
            "email": "hush",
            "tags": [{"key": "api_key", "value": "hush"}],
        }
        return pa.Table.from_pylist([record | more | {"x": n / 2, "trace": HEX[n]} for n in range(count)])

    encoder = infer(records(100), ignore=["email"])
    late = records(2, password="hush", note='{"a": 1, "secret": "hush"}')
    late = late.append_column(
        "headers", pa.array([[("Cookie", "hush"), ("Via", "a")]] * 2, pa.map_(pa.string(), pa.string()))
    )
    encoded = encoder.encode(late)
    encoded.commit()
    assert json.loads(encoded.originals(np.array([1]))[0].as_py()) == {
        "auth.user": "ann",
        "tags": [{"key": "api_key"}],
        "x": 0.5,
        "trace": HEX[1],
        "headers": {"Via": "a"},
        "note": '{"a": 1, "secret": null}',
    }
    assert json.loads(encoded.originals(np.array([1]), context=False)[0].as_py()) == {"auth.user": "ann", "x": 0.5}
    assert "hush" not in str(encoder.memory())
    assert "hush" not in str(without_ignored(stack([late]), encoder.options).to_pylist())
    assert roles(encoder)["password"] == "ignored"
    assert "'auth.token'" in encoder.remarks()[-1]


def test_base64_decimals_are_named_as_the_cause():
    prices = [base64.b64encode(int(cents).to_bytes(2)).decode() for cents in RANDOM.integers(0, 30_000, ROWS)]
    encoder = infer({"price": prices, "x": NOISE})
    assert "decimal.handling.mode" in reason(encoder, "price")
    assert "decimal.handling.mode" in encoder.remarks()[-1]
