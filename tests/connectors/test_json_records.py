import gc
import json
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream_connectors.json_records import JsonDecoder
from birchstream_connectors.limits import MAX_RECORD_BYTES


def decode(values, decoder=None):
    decoded = (decoder or JsonDecoder()).decode(pa.array(values, pa.large_binary()))
    decoded.table.validate(full=True)
    assert sorted([*decoded.kept, *decoded.bad]) == list(range(len(values)))
    assert (decoded.table.num_rows, len(decoded.reasons)) == (len(decoded.kept), len(decoded.bad))
    return decoded


@pytest.mark.parametrize("warm", [False, True])
@pytest.mark.parametrize(
    ("poison", "reason"),
    [
        (b"", "empty"),
        (None, "empty"),
        (b"null", "not a JSON object"),
        (b"[1]", "not a JSON object"),
        (b'{"a":1}{"a":2}', "more follows"),
        (b'{"a":1}\n{"a":2}', "more follows"),
        (b'{"a":1,}', "not valid"),
        (b'{"a":01}', "not valid"),
        (b'{"s":"\\udc00"}', "not valid"),
        (b'{"s":"\xff"}', "UTF-8"),
        (b'{"a":1,"a":2}', "same key"),
        (b'{"a":1,"\\u0061":2}', "same key twice"),
        pytest.param(b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", "64 levels", id="deep"),
        pytest.param(b'{"s":"' + b"x" * MAX_RECORD_BYTES + b'"}', "16 MiB", id="long"),
        pytest.param(json.dumps(dict.fromkeys(range(30_000), 1)).encode(), "field names", id="wide"),
    ],
)
def test_a_bad_value_is_refused_and_its_neighbours_go_on(poison, reason, warm):
    decoder = JsonDecoder()
    if warm:
        decode([b'{"a":0,"s":"x"}'], decoder)
    decoded = decode([b'{"a":1}', poison, b'{\n  "a": 3\n}'], decoder)
    assert decoded.table["a"].to_pylist() == [1, 3]
    assert decoded.bad.tolist() == [1]
    assert reason in decoded.reasons[0]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", '"1.5"', "2.50", "true", "null"], ["1", "1.5", "2.50", "true", None]),
        (["1", "2.5", "NaN"], [1.0, 2.5, None]),
        (["1.5", "-Infinity", "1e999"], ["1.5", "-Infinity", "1e999"]),
        (['"2024-01-02"', '"2024-01-02T03:04:05+02:00"'], ["2024-01-02", "2024-01-02T03:04:05+02:00"]),
        (["9223372036854775807"], [2**63 - 1]),
        (["1", "9223372036854775808"], ["1", "9223372036854775808"]),
        (["1", "2", '{"k":["\\""]}'], ["1", "2", '{"k":["\\""]}']),
        (['{"x":1}', '{"x":"n/a"}', "null"], [{"x": "1"}, {"x": "n/a"}, None]),
        (['{"x":1}', '{"x":2}', '"none"', '{"x":3}', "7"], ['{"x":1}', '{"x":2}', "none", '{"x":3}', "7"]),
        (["[1,2]", "[3,4.5]", "[]"], [[1, 2], [3, 4.5], []]),
        (["[1,2]", '"n/a"'], ["[1,2]", "n/a"]),
    ],
)
def test_types_lose_nothing(cells, expected):
    assert decode([f'{{"a":{cell}}}'.encode() for cell in cells]).table["a"].to_pylist() == expected


def test_numbers_and_strings_are_those_of_the_standard_library_to_the_bit():
    chance = random.Random(0)
    numbers = [
        "-0",
        "-0.0",
        "1e22",
        "1e23",
        "1E+5",
        "1e-999",
        "1e-0000005",
        "4.9e-324",
        "9007199254740993",
        "0." + "3" * 40,
    ]
    numbers.append("1" * 400 + ".5")
    numbers += [f"{2**bits + step}.{half}" for bits in range(51, 64) for step in range(-9, 9) for half in (0, 25, 5)]
    numbers += [repr(chance.gauss() * 10 ** chance.randint(-9, 18)) for _ in range(20_000)]
    for _ in range(20_000):
        whole, fraction = (chance.randrange(10 ** chance.randint(1, 11)) for _ in range(2))
        numbers.append(
            f"{chance.choice(['', '-'])}{whole}.{fraction}{chance.choice(['', f'e{chance.randint(-40, 40)}'])}"
        )
    table = decode([b'{"x":%s}' % number.encode() for number in numbers]).table
    assert [value.hex() for value in table["x"].to_pylist()] == [float(number).hex() for number in numbers]

    texts = [chr(code) + "/" for code in (*range(0x900), 0xD7FF, 0xE000, 0xFFFF, 0x10000, 0x1F600, 0x10FFFF)]
    values = [json.dumps({"s": text}).replace("/", "\\/").encode() for text in texts]
    assert decode(values).table["s"].to_pylist() == texts


def test_an_object_used_as_a_map_is_text():
    values = [json.dumps({"a": i, "by_user": {f"user{i}": 1}}).encode() for i in range(5000)]
    assert decode(values).table.slice(7, 1).to_pylist() == [{"a": 7, "by_user": '{"user7": 1}'}]


def test_a_long_document_within_the_limit_is_read():
    documents = [{"n": 1, "text": "a"}, {"n": 2, "text": "x" * (MAX_RECORD_BYTES - 100)}, {"n": 3, "text": "b"}]
    assert decode([json.dumps(document).encode() for document in documents]).table.to_pylist() == documents


def test_two_spellings_of_a_name_are_one_column():
    assert decode(['{"é":1}'.encode(), b'{"\\u00e9":2}']).table.to_pydict() == {"é": [1, 2]}


SCALARS = (
    st.none() | st.booleans() | st.integers(-9, 9) | st.sampled_from([0.5, 1e-7]) | st.text('a"\\\né😀', max_size=3)
)
KEYS = st.sampled_from("abc")
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner), max_leaves=6)


@st.composite
def documents(draw):
    text = json.dumps(draw(st.dictionaries(KEYS, VALUES)), indent=draw(st.sampled_from([None, 1]))).encode()
    if draw(st.booleans()):
        at = draw(st.integers(0, len(text)))
        text = (
            text[:at]
            + draw(st.sampled_from([b"", *(bytes([b]) for b in b'{}[],:"\\0.e- ')]))
            + text[at + draw(st.integers(0, 1)) :]
        )
    return text


def reference(text):
    """The standard library's reading, or None if it is not one well-formed object."""

    def unique(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError
        return dict(pairs)

    try:
        document = json.loads(text.decode(), object_pairs_hook=unique)
        json.dumps(document, ensure_ascii=False).encode()
    except ValueError:
        return None
    return document if isinstance(document, dict) else None


def agrees(got, wanted):
    if isinstance(got, str) and not isinstance(wanted, str):
        return json.loads(got) == wanted
    if isinstance(got, dict):
        return wanted.keys() <= got.keys() and all(agrees(got[key], wanted.get(key)) for key in got)
    if isinstance(got, list):
        return all(agrees(*pair) for pair in zip(got, wanted, strict=True))
    return got == wanted


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.lists(st.lists(documents(), max_size=5), max_size=3))
def test_agrees_with_the_standard_library_however_batches_are_cut(batches):
    decoder = JsonDecoder()
    for values in batches + batches[-1:]:
        decoded, wanted = decode(values, decoder), [reference(value) for value in values]
        assert decoded.kept.tolist() == [index for index, document in enumerate(wanted) if document is not None]
        for row, index in zip(decoded.table.to_pylist(), decoded.kept, strict=True):
            assert agrees(row, wanted[index])


def test_decoding_leaves_no_cycle_that_would_hold_its_buffers():
    values = pa.array([b'{"a": {"b": [1, 2]}, "c": "x"}'] * 10, pa.large_binary())
    JsonDecoder().decode(values)
    gc.collect()
    gc.disable()
    try:
        JsonDecoder().decode(values)
        assert gc.collect() == 0
    finally:
        gc.enable()
