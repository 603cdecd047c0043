import base64
import gzip
import json
import pickle
import ssl
import uuid
from contextlib import closing
from urllib.parse import parse_qs

import polars as pl
import pyarrow as pa
import pytest

from birchstream_connectors.kafka import KafkaOptions, KafkaSource, arrow_values
from birchstream_connectors.source import SourceError
from tests.broker import free_port
from tests.connectors.kafka.helpers import (
    avro,
    column,
    event,
    events,
    ipc,
    json_server,
    prefixed,
    read_all,
    record,
    rejected,
    rows,
    topic_with,
    until,
)

FIRST = record("Event", n="long")
PLACE = record("Place", lat="double")
SECOND = record("Event", n="long", place=["null", "Place"])
GUID = uuid.UUID(int=77)


@pytest.fixture
def registry():
    """A Schema Registry's read calls. It answers 503 `outages` times, and then only to the user "me"."""
    entries = {
        "/schemas/ids/1": {"schema": json.dumps(FIRST)},
        f"/schemas/guids/{GUID}": {"schema": json.dumps(FIRST), "schemaType": "AVRO"},
        "/schemas/ids/2": {
            "schema": json.dumps(SECOND),
            "references": [{"name": "Place", "subject": "a/b", "version": 3}],
        },
        "/subjects/a%2Fb/versions/3": {"schema": json.dumps(PLACE)},
        "/schemas/ids/3": {"schema": "{}", "schemaType": "JSON"},
        "/schemas/ids/4": {"schema": "", "schemaType": "XML"},
    }

    def answer(request):
        path, _, query = request.path.partition("?")
        if server.outages:
            server.outages -= 1
            return 503, {}
        if request.headers["Authorization"] != "Basic " + base64.b64encode(b"me:hunter2").decode():
            return 401, {}
        if body := entries.get((path, *parse_qs(query).get("subject", ()))) or entries.get(path):
            return 200, body
        kind, _, name = path.rpartition("/")
        routed = kind in server.routes and not (name.isdecimal() and int(name) >= 2**31)
        return 404, {"error_code": 40403 if routed else 404}

    with json_server(answer) as server:
        server.outages, server.entries, server.routes = 0, entries, {"/schemas/ids", "/schemas/guids"}
        server.options = {"schema_registry": server.url, "registry_username": "me", "registry_password": "hunter2"}
        yield server


def test_poison_is_rejected_by_offset_and_its_neighbours_are_kept(broker):
    poison = [
        b"",
        b"null",
        b"{",
        b'{"n": 1}{"n": 2}',
        b'{"n": 1}\n{"n": 2}',
        b"[1]",
        b"\xff\xfe",
        b"\0",
        b"\xff" * 9,
        b"A",
    ]
    values = [value for number, bad in enumerate(poison) for value in (bad, event(number))]
    url = topic_with(broker, [*values, None, json.dumps({"n": 10}, indent=2)])
    chunks = read_all(url)
    assert column(chunks) == list(range(11))
    assert [offset for chunk in chunks for offset in chunk.offsets] == [*range(1, 20, 2), 21]
    assert [row["position"] for row in rejected(chunks)] == [f"{url.split('/')[-1]}/0:{n}" for n in range(0, 20, 2)]
    assert rejected(chunks)[1]["raw"] == "null" and sum(chunk.tombstones for chunk in chunks) == 1


def test_an_opentelemetry_batch_gives_a_row_for_each_span(broker):
    batches = [{"resourceSpans": [{"scopeSpans": [{"spans": [{"name": n} for n in names]}]}]} for names in ("ab", "c")]
    chunks = read_all(topic_with(broker, [json.dumps(batches[0]), "{", json.dumps(batches[1])]))
    assert column(chunks, "name") == ["a", "b", "c"] and len(rejected(chunks)) == 1
    assert [offset for chunk in chunks for offset in chunk.offsets] == [0, 0, 2]


def test_arrow_values(broker):
    first, second = pa.table({"n": [0, 1, 2], "a": ["x", None, "z"]}), pa.table({"n": [3.0], "a": [7], "b": [True]})
    values = [ipc(first), ipc(first)[:-40], ipc(first[:0]), ipc(second, pa.ipc.new_file), event(4), ipc(first)]
    chunks = read_all(topic_with(broker, values))
    assert column(chunks) == [0, 1, 2, 3, 4, 0, 1, 2]
    assert [offset for chunk in chunks for offset in chunk.offsets] == [0, 0, 0, 3, 4, 5, 5, 5]
    assert [str(row.get("a")) for row in rows(chunks)][:5] == ["x", "None", "z", "7", "None"]
    assert [row["reason"][:19] for row in rejected(chunks)] == ["not valid Arrow IPC"]


def test_arrow_values_of_one_schema_are_read_together_as_each_is_alone(monkeypatch):
    tables = [
        pa.table({"n": pa.array(range(size), pa.int64()), "text": pa.array(["é"] * size, pa.string())})
        for size in (3, 0, 1, 70)
    ]
    two_batches, without_end = ipc(pa.concat_tables(tables)), ipc(tables[0])[:-8]
    odd = [ipc(tables[3], compression="lz4"), ipc(tables[0])[:-16], ipc(pa.table({"n": [9]})), b""]
    values = pa.array([*odd[:2], *map(ipc, tables), two_batches, without_end, *odd[2:]], pa.large_binary())
    alone, read, calls = arrow_values._read_each(values), arrow_values._read, []
    monkeypatch.setattr(arrow_values, "_read", lambda value: calls.append(value.to_pybytes()) or read(value))
    together = arrow_values.decode_arrow(values)
    assert calls == odd and together.table == alone.table and together.reasons == alone.reasons
    assert (together.kept.tolist(), together.bad.tolist()) == (alone.kept.tolist(), [1, 9])


def test_arrow_values_that_expand_come_a_few_at_a_time(broker, monkeypatch):
    monkeypatch.setattr(arrow_values, "MAX_CELLS", 2500)
    tables = [pa.table({"n": range(start, start + 1000)}) for start in range(0, 20_000, 1000)]
    chunks = read_all(topic_with(broker, [*map(ipc, tables), ipc(pa.table({"n": pa.nulls(2501)}))]))
    assert column(chunks) == list(range(20_000)) and max(len(chunk.table) for chunk in chunks) == 3000
    assert all(chunk.positions[chunk.stream]["offset"] > chunk.offsets[-1] for chunk in chunks if len(chunk.table))
    assert ["limit of 2,500 cells" in row["reason"] for row in rejected(chunks)] == [True]


@pytest.mark.parametrize("writer", [pa.ipc.new_stream, pa.ipc.new_file])
@pytest.mark.parametrize("in_dictionary", [False, True])
def test_an_arrow_value_is_refused_before_it_expands(monkeypatch, writer, in_dictionary):
    monkeypatch.setattr(arrow_values, "MAX_EXPANDED_BYTES", 1 << 20)
    texts = [pa.array(["a" * size]) for size in (1_000_000, 20_000_000)]
    tables = [pa.table({"text": text.dictionary_encode() if in_dictionary else text}) for text in texts]
    values = pa.array([ipc(table, writer, compression="zstd") for table in tables], pa.large_binary())
    pool = pa.default_memory_pool()
    before = pool.total_bytes_allocated()
    decoded = arrow_values.decode_arrow(values)
    assert 1_000_000 < pool.total_bytes_allocated() - before < 20_000_000
    assert decoded.table == tables[0] and "limit of 1 MiB" in decoded.reasons[0]


@pytest.mark.parametrize("method", ["write_ipc", "write_ipc_stream"])
def test_compressed_arrow_values_of_another_writer(method):
    frame = pl.DataFrame({"n": [1, None], "kind": ["a", "b"]}, {"n": pl.Int64, "kind": pl.Categorical})
    value = getattr(frame, method)(None, compression="lz4").getvalue()
    assert arrow_values.decode_arrow(pa.array([value], pa.large_binary())).table.to_pylist() == frame.to_dicts()


def test_avro_by_a_schema_file(broker, tmp_path):
    (schema := tmp_path / "event.avsc").write_text(json.dumps(FIRST))
    values = [avro(FIRST, {"n": n}) for n in (0, -1, 300)]
    chunks = read_all(topic_with(broker, [*values, prefixed(1, values[2]), event(1)]), avro_schema=schema)
    assert column(chunks) == [0, -1, 300]
    assert len(rejected(chunks)) == 2 and "--schema-registry" in rejected(chunks)[0]["reason"]
    schema.write_text('{"type": "recrod"}')
    with pytest.raises(SourceError, match=r"Avro schema .*event\.avsc"):
        KafkaSource("kafka://127.0.0.1/t", KafkaOptions(avro_schema=schema))


def test_every_wire_format_of_a_registry_that_is_down_at_first(broker, registry):
    registry.outages = 2
    values = [
        prefixed(1, avro(FIRST, {"n": 0})),
        prefixed(2, avro(record("Event", n="long", place=["null", PLACE]), {"n": 1, "place": {"lat": 0.5}})),
        prefixed(9, b"\0"),
        b"\1" + GUID.bytes + avro(FIRST, {"n": 2}),
        {"value": avro(FIRST, {"n": 3}), "headers": [("a", b"b"), ("__value_schema_id", b"\1" + GUID.bytes)]},
        prefixed(3, event(4)),
        prefixed(4, b"\0\x08\x01"),
        event(5),
        prefixed(1, b"\x80"),
        prefixed(1, avro(FIRST, {"n": 6})),
    ]
    chunks = read_all(topic_with(broker, values), **registry.options)
    assert column(chunks) == list(range(7)) and rows(chunks)[1]["place"] == {"lat": 0.5}
    unknown, other, cut = (row["reason"] for row in rejected(chunks))
    assert "schema 9" in unknown and "XML" in other and "not Avro" in cut


def test_a_stray_that_only_looks_marked_is_rejected_by_a_registry_without_guids(broker, registry):
    registry.routes.remove("/schemas/guids")
    strays = [b"\1" + b"stray value of some length", prefixed(2**31 + 5, b"\2"), b"\1"]
    values = [value for n, stray in enumerate(strays) for value in (stray, prefixed(1, avro(FIRST, {"n": n})))]
    chunks = read_all(topic_with(broker, values), **registry.options)
    assert column(chunks) == [0, 1, 2] and len(rejected(chunks)) == 3


def test_an_id_is_looked_up_in_the_context_of_its_topic(broker, registry):
    first, second = (topic_with(broker, [prefixed(2, avro("long", n) + b"\0")]) for n in (1, 2))
    topic = second.rpartition("/")[2]
    registry.entries["/schemas/ids/2", f"{topic}-value"] = {
        "subject": f":.east:{topic}-value",
        "schema": json.dumps(record("Other", m="long", place="Place")),
        "references": [{"name": "Place", "subject": "a/b", "version": 3}],
    }
    registry.entries["/subjects/%3A.east%3Aa%2Fb/versions/3"] = {"schema": json.dumps(record("Place", floor="int"))}
    found = rows(read_all(f"{first},{topic}", **registry.options))
    assert [{key: value for key, value in row.items() if value} for row in found] in (
        [{"n": 1}, {"m": 2, "place": {"floor": 0}}],
        [{"m": 2, "place": {"floor": 0}}, {"n": 1}],
    )


def test_a_registry_that_is_down_is_reported_and_rejects_nothing(broker, registry):
    registry.outages = 10**6
    url = topic_with(broker, [prefixed(1, avro(FIRST, {"n": 1}))])
    with closing(KafkaSource(url, KafkaOptions(broker_timeout=60, **registry.options))) as source:
        chunks = source.read({})
        seen = until(chunks, lambda seen: seen and seen[-1].trouble)
        assert "Schema Registry" in seen[-1].trouble and not any(chunk.caught_up for chunk in seen)
        registry.outages = 0
        seen += until(chunks, lambda seen: seen and seen[-1].caught_up)
    assert column(seen) == [1] and not rejected(seen) and seen[-1].trouble is None


def test_a_registry_behind_tls_is_verified(broker, registry):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(broker.certificate, broker.key)
    registry.get_request = lambda: (context.wrap_socket(registry.socket.accept()[0], server_side=True), None)
    options = {**registry.options, "schema_registry": f"https://127.0.0.1:{registry.server_port}"}
    url = topic_with(broker, [prefixed(1, avro(FIRST, {"n": 1}))])
    with pytest.raises(SourceError, match="certificate verify failed"):
        read_all(url, **options, broker_timeout=1)
    assert column(read_all(url, **options, registry_ca=broker.certificate)) == [1]


def test_json_behind_a_prefix_needs_no_registry(broker):
    assert column(read_all(topic_with(broker, [prefixed(3, value) for value in events(5)]))) == list(range(5))


def test_a_registry_that_cannot_be_used_stops_the_run(broker, registry):
    url = topic_with(broker, [event(0), prefixed(1, avro(FIRST, {"n": 1}))])
    for change, message in [
        ({"registry_password": "wr0ng"}, "refused the login"),
        ({"schema_registry": registry.options["schema_registry"] + "/wrong"}, "does not answer as a Schema Registry"),
        ({"schema_registry": f"http://127.0.0.1:{free_port()}", "broker_timeout": 0.5}, "Cannot reach the Schema"),
    ]:
        with pytest.raises(SourceError, match=message) as raised:
            read_all(url, **{**registry.options, **change})
        assert "wr0ng" not in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    ("value", "guess"),
    [
        (prefixed(1, b"\x02"), "Schema Registry"),
        (b"\x08\x96\x01\x12\x03abc", "Protobuf"),
        (gzip.compress(event(1)), "gzip"),
        (pickle.dumps({"n": 1}), "pickle"),
        (b"\x81\xa1n\x01", "MessagePack"),
        (b"1.5,2.5,red", "CSV"),
    ],
)
def test_an_unknown_encoding_is_described_and_uses_up_nothing(broker, value, guess):
    url = topic_with(broker, [value] * 150)
    seen = []
    with closing(KafkaSource(url)) as source, pytest.raises(SourceError, match=f"looks like .*{guess}"):
        seen.extend(source.read({}))
    assert {place["offset"] for chunk in seen for place in chunk.positions.values()} == {0}
    assert len(rejected(read_all(url, value_format="json"))) == 150
