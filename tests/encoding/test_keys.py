"""Hashes, codes and names of a category's values."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream.encoding import cells
from birchstream.encoding.codes import codes_of
from birchstream.encoding.hashing import hashed, hashes_of
from birchstream.encoding.names import Names
from tests.encoding import feeding


def learned(values, size=None, names=None):
    names, size = names or Names(), size or len(values)
    for start in range(0, len(values), size):
        piece = values[start : start + size]
        names.learn(hashed(piece), np.arange(start, start + len(piece)))
    return names


def numbered(prefix, numbers):
    return pa.array(feeding.numbered(prefix, numbers))


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.lists(
        st.text("ae\u0301\u00e9 \u00a0\t07.-nN/", max_size=10).map(lambda text: text * (1 + 40 * ("/" in text[:1])))
    )
)
def test_cells_have_one_hash_just_when_they_have_one_name(texts):
    values = pa.array([*texts, None, "NULL", "n/a"], pa.string())
    names, hashes = cells.names(values).to_pylist(), hashed(values).hashes.tolist()
    assert len(set(names)) == len(set(hashes)) == len(set(zip(names, hashes, strict=True)))
    assert [name is None for name in names] == [value == 0 for value in hashes]


@pytest.mark.parametrize(
    "values",
    [
        pa.array([9, 7, None, -12])[1:],
        pa.array([7, None, -12], pa.int8()),
        pa.array([7.0, np.nan, -12.0]),
        pa.array([" 7.0", "", "-12"], pa.string_view()),
        pa.DictionaryArray.from_arrays([1, None, 0], ["-12", "7"]),
        pa.chunked_array([["7"], [None, "-12"]]),
    ],
    ids=lambda values: str(values.type),
)
def test_a_value_has_one_hash_and_name_in_every_type(values):
    found = hashed(values)
    assert found.hashes.tolist() == hashes_of(["7", "", "-12"]).tolist()
    assert found.names(np.arange(3)) == learned(values).texts(found.hashes) == ["7", None, "-12"]


def test_composed_and_decomposed_letters_are_one_value():
    assert len(set(hashes_of(["caf\u00e9", "cafe\u0301"]).tolist())) == 1
    assert len(set(hashes_of(["1.10", "1.1", "007", "7"]).tolist())) == 4


def test_hashes_and_codes_are_those_that_stores_hold():
    hashes = hashes_of(["eu", "a name of some length", "404"])
    assert hashes.tolist() == [-7600315021126263505, 6701483376457095487, 4322488004186750862]
    assert codes_of(hashes)[:, 0] == pytest.approx([-0.341023388186, -0.0176290696224, 0.007686551756], abs=1e-12)


def test_similar_names_get_distinct_hashes_and_unrelated_codes():
    hashes = hashed(numbered("/api/v1/customer-", range(300_000))).hashes
    assert len(np.unique(hashes)) == len(hashes)
    codes = codes_of(hashes)
    np.testing.assert_allclose(np.linalg.norm(codes, axis=1), 1)
    np.testing.assert_allclose(codes[1:].T @ codes[:-1] / len(codes), 0, atol=0.002)
    np.testing.assert_allclose(codes.T @ codes / len(codes), np.eye(8) / 8, atol=0.002)


def test_frequent_and_recent_values_keep_their_names_among_any_number_of_others():
    early, late = numbered("host-", np.arange(5000) % 500), numbered("burst-", [1] * 3)
    names = learned(pa.concat_arrays([early, numbered("once-", range(300_000)), late]))
    wanted = ["host-0", "host-499", "once-299990", "burst-1"]
    assert names.texts(hashes_of([*wanted, "once-100000"])) == [*wanted, None]
    assert None not in names.texts(hashed(early).hashes)


def test_names_depend_on_neither_batches_nor_restarts():
    values = numbered("value ", np.random.default_rng(0).zipf(1.1, 60_000))
    whole, halves = learned(values).state(), Names.from_state(learned(values[:30_000], 777).state())
    halves.learn(hashed(values[30_000:]), np.arange(30_000, 60_000))
    np.testing.assert_equal(halves.state(), whole)


def test_names_merge_and_are_forgotten():
    merged = Names.merged([learned(pa.array(["old", "both"])), learned(pa.array(["both", "both", "\u00fc" * 300]))])
    hashes = hashes_of(["old", "both", "\u00fc" * 300])
    assert merged.texts(hashes) == ["old", "both", "\u00fc" * 128]
    merged.forget_before(1)
    assert merged.texts(hashes[:2]) == [None, "both"]
    assert b"old" not in merged.state()["text"].tobytes()
