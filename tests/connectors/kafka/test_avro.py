import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from birchstream_connectors.kafka.avro import AvroDecoder
from tests.connectors.kafka.helpers import avro, record

NESTED = record(
    "Event",
    flag="boolean",
    small="int",
    large=["long", "null"],
    single="float",
    text=["null", "string"],
    raw="bytes",
    nothing="null",
    colour={"type": "enum", "name": "Colour", "symbols": ["red", "green"]},
    place=["null", record("Place", x="double", code={"type": "fixed", "name": "Code", "size": 2})],
    path={"type": "array", "items": {"type": "array", "items": "Place"}},
    tags={"type": "map", "values": ["null", "Colour"]},
)
COLOURS = st.sampled_from(["red", "green"])
PLACES = st.fixed_dictionaries({"x": st.floats(allow_nan=False), "code": st.binary(min_size=2, max_size=2)})
EVENTS = st.fixed_dictionaries(
    {
        "flag": st.booleans(),
        "small": st.integers(-(2**31), 2**31 - 1),
        "large": st.none() | st.integers(-(2**63), 2**63 - 1),
        "single": st.floats(width=32, allow_nan=False),
        "text": st.none() | st.text(),
        "raw": st.binary(),
        "nothing": st.none(),
        "colour": COLOURS,
        "place": st.none() | PLACES,
        "path": st.lists(st.lists(PLACES, max_size=3), max_size=3),
        "tags": st.dictionaries(st.text(), st.none() | COLOURS, max_size=3),
    }
)


def decode(schema, values):
    return AvroDecoder(json.dumps(schema)).decode(pa.array(values, pa.large_binary()))


@settings(derandomize=True, deadline=None, max_examples=60)
@given(st.lists(st.tuples(EVENTS, st.sampled_from(["whole", "whole", "cut", "long"])), max_size=6))
def test_reads_what_fastavro_writes_and_nothing_shorter_or_longer(cases):
    whole = [(avro(NESTED, event), fate) for event, fate in cases]
    decoded = decode(NESTED, [{"whole": raw, "cut": raw[:-1], "long": raw + b"\0"}[fate] for raw, fate in whole])
    assert decoded.table.to_pylist(maps_as_pydicts="strict") == [event for event, fate in cases if fate == "whole"]
    assert decoded.bad.tolist() == [index for index, (_, fate) in enumerate(cases) if fate != "whole"]


def test_logical_types():
    def logical(kind, name, **more):
        return {"type": kind, "logicalType": name, **more}

    schema = record(
        "Event",
        when=["null", logical("long", "timestamp-millis")],
        local=logical("long", "local-timestamp-micros"),
        day=logical("int", "date"),
        hour=logical("int", "time-millis"),
        price=logical("bytes", "decimal", precision=12, scale=2),
        other=logical("long", "unheard-of"),
    )
    when = datetime(2026, 3, 4, 5, 6, 7, 8000, UTC)
    event = {"when": when, "local": when.replace(tzinfo=None), "day": date(1969, 1, 2), "hour": time(3, 4), "other": 1}
    prices = ["0", "1.28", "-1.29", "-1234567890.12"]
    table = decode(schema, [avro(schema, {**event, "price": Decimal(price)}) for price in prices]).table
    assert table.to_pylist() == [{**event, "price": float(price)} for price in prices]


def test_defaults_and_logical_types_that_registries_accept_and_the_bytes_do_not_depend_on():
    fixed = {"type": "fixed", "name": "Two", "size": 2}
    plain = record("Event", text="string", either=["null", "int"], a="bytes", b="bytes", c=fixed, d="string", e="long")
    schema = record(
        "Event",
        text="string",
        either=["null", "int"],
        a={"type": "bytes", "logicalType": "decimal", "precision": 2, "scale": 5},
        b={"type": "bytes", "logicalType": "decimal", "precision": "4", "scale": -1},
        c={**fixed, "logicalType": "decimal", "precision": 20},
        d={"type": "string", "logicalType": "timestamp-millis"},
        e={"type": "long", "logicalType": "decimal", "precision": 0},
    )
    schema["fields"][0]["default"], schema["fields"][1]["default"] = None, "none"
    event = {"text": "a", "either": 1, "a": b"x", "b": b"y", "c": b"zz", "d": "now", "e": 5}
    assert decode(schema, [avro(plain, event)]).table.to_pylist() == [event]


def test_unions_of_several_types():
    schema = record("Event", number=["int", "double", "null"], any=["long", "string"])
    table = decode(schema, [avro(schema, {"number": n, "any": a}) for n, a in [(1, "a"), (0.5, 2), (None, "b")]]).table
    assert table.to_pydict() == {"number": [1, 0.5, None], "any": ["a", "2", "b"]}
    kinds = [record("Click", x="int"), record("Sale", price="double")]
    table = decode(kinds, [avro(kinds, event) for event in ({"price": 2.5}, {"x": 1})]).table
    assert table.to_pydict() == {"x": [None, 1], "price": [2.5, None]}


def test_blocks_with_sizes_bad_text_and_endless_arrays():
    assert decode({"type": "array", "items": "int"}, [b"\x03\x04\x02\x04\x02\x06\0"]).table[0].to_pylist() == [
        [1, 2, 3]
    ]
    decoded = decode(record("Event", text="string"), [b"\x02a", b"\x02\xff", b"\x02b"])
    assert (decoded.table["text"].to_pylist(), decoded.bad.tolist()) == (["a", "b"], [1])
    assert decode({"type": "array", "items": "null"}, [avro("long", 2**62) + b"\0"]).bad.tolist() == [0]


@pytest.mark.parametrize(
    "schema", [record("List", next=["null", "List"]), record("Tree", a="Tree", b="Tree"), [], "what", 3]
)
def test_a_schema_that_cannot_be_a_table_is_refused(schema):
    with pytest.raises(ValueError, match=r"contains itself|union is empty|not a valid schema"):
        decode(schema, [])
