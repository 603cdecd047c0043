"""The values are written by Google's own library."""

import base64
import random
from datetime import UTC, datetime

import pyarrow as pa
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.message import DecodeError

from birchstream_connectors.kafka import KafkaOptions, KafkaSource
from birchstream_connectors.kafka.protobuf import ProtobufDecoder
from birchstream_connectors.source import SourceError
from tests.connectors.kafka.fuzz import damaged
from tests.connectors.kafka.helpers import column, event, json_server, prefixed, read_all, rejected, rows, topic_with

PLACE, SHOP = (
    text_format.Parse(text, descriptor_pb2.FileDescriptorProto())
    for text in (
        """name: "place.proto" syntax: "proto3"
        message_type { name: "Place" field { name: "lat" number: 1 type: TYPE_DOUBLE } }""",
        """name: "shop.proto" package: "shop" syntax: "proto3"
        dependency: ["place.proto", "google/protobuf/timestamp.proto"]
        enum_type { name: "Status" value { name: "OK" number: 0 } value { name: "FAILED" number: 1 } }
        message_type { name: "Sale"
            field { name: "n" number: 1 type: TYPE_INT64 }
            field { name: "status" number: 2 type: TYPE_ENUM type_name: ".shop.Status" }
            field { name: "time" number: 3 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
            field { name: "place" number: 4 type: TYPE_MESSAGE type_name: ".Place" }
            field { name: "vector" number: 5 type: TYPE_FLOAT label: LABEL_REPEATED }
            field { name: "city" number: 6 type: TYPE_STRING } }
        message_type { name: "Click" field { name: "n" number: 2 type: TYPE_SINT32 }
            nested_type { name: "Inner" field { name: "n" number: 3 type: TYPE_FIXED32 } } }""",
    )
)
POOL = descriptor_pool.DescriptorPool()
for data in (timestamp_pb2.DESCRIPTOR.serialized_pb, PLACE.SerializeToString(), SHOP.SerializeToString()):
    POOL.AddSerializedFile(data)
Sale, Click, Inner = (
    message_factory.GetMessageClass(POOL.FindMessageTypeByName(f"shop.{name}"))
    for name in ("Sale", "Click", "Click.Inner")
)
WHEN = datetime(2026, 3, 4, 5, 6, 7, 8000, UTC)
FULL = {"n": 1, "status": "FAILED", "time": WHEN, "place": {"lat": 0.5}, "vector": [1.0, 2.5], "city": "Zürich"}


def written(kind, **fields):
    return kind(**fields).SerializeToString()


@pytest.fixture
def schema(tmp_path):
    (path := tmp_path / "shop.desc").write_bytes(
        descriptor_pb2.FileDescriptorSet(file=[SHOP, PLACE]).SerializeToString()
    )
    return path


def test_by_a_descriptor_file(broker, schema):
    values = [b"", written(Sale, **FULL), b"\x08", event(9), prefixed(7, b"\2\2" + written(Click, n=2))]
    chunks = read_all(topic_with(broker, values), protobuf_schema=schema, protobuf_message="Sale")
    empty = {"n": 0, "status": "OK", "time": None, "place": None, "vector": [], "city": ""}
    assert rows(chunks)[:2] == [empty, FULL] and column(chunks) == [0, 1, 2]
    assert [row["reason"][:34] for row in rejected(chunks)] == ["not Protobuf of the type shop.Sale"] * 2


def test_by_a_registry(broker):
    def answer(request):
        path, _, query = request.path.partition("?")
        file = {"/schemas/ids/1": SHOP, "/subjects/place/versions/1": PLACE}[path]
        text = base64.b64encode(file.SerializeToString()).decode() if "format=serialized" in query else "syntax = 3;"
        references = [{"name": "place.proto", "subject": "place", "version": 1}] if file is SHOP else []
        return 200, {"schemaType": "PROTOBUF", "schema": text, "references": references}

    bodies = [b"\0" + written(Sale, n=0), b"\0" + written(Sale, **FULL), b"\2\2" + written(Click, n=2)]
    bodies += [b"\2\4", b"", b"\4\2", b"\1", b"\xff" * 50, b"\2\0" + written(Sale, n=3)]
    values = [prefixed(1, body) for body in bodies]
    values.append({"value": written(Inner, n=4), "headers": [("__value_schema_id", prefixed(1, b"\4\2\0"))]})
    with json_server(answer) as registry:
        chunks = read_all(topic_with(broker, values), schema_registry=registry.url)
    assert column(chunks) == [0, 1, 2, 3, 4] and rows(chunks)[1] == FULL
    assert [row["position"].rpartition(":")[2] for row in rejected(chunks)] == ["3", "4", "5", "6", "7"]


def test_damaged_values_cost_only_themselves(schema):
    chance, good = random.Random(0), written(Sale, **FULL)
    values = [value for _ in range(300) for value in (good, damaged(good, chance))] + [b"\x32" + b"\xff" * 9 + b"\1"]
    decoded = ProtobufDecoder.from_file(schema, "shop.Sale").decode(pa.array(values, pa.large_binary()))
    assert set(decoded.kept) >= set(range(0, 600, 2)) and sorted([*decoded.kept, *decoded.bad]) == list(range(601))
    assert decoded.table["n"].to_pylist() == [Sale.FromString(values[index]).n for index in decoded.kept]
    with pytest.raises(DecodeError):
        Sale.FromString(values[decoded.bad[0]])


def test_a_schema_that_cannot_be_used_says_why(schema):
    def refusal(**options):
        with pytest.raises(SourceError) as raised:
            KafkaSource("kafka://127.0.0.1/t", KafkaOptions(protobuf_schema=schema, **options))
        return str(raised.value)

    assert "It has shop.Sale, shop.Click." in refusal() and "shop.Click.Inner" in refusal(protobuf_message="Sael")
    schema.write_bytes(descriptor_pb2.FileDescriptorSet(file=[SHOP]).SerializeToString())
    assert "imports place.proto, which is missing" in refusal()
    schema.write_text('syntax = "proto3";\nmessage Sale { int64 n = 1; }\n')
    assert "--descriptor_set_out" in refusal()
