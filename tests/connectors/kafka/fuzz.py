"""Feeds damaged record batches, Avro and Arrow to their readers. test_batches.py runs it with bounds checks on."""

import json
import random
import sys
from collections import Counter

import pyarrow as pa
from crc32c import crc32c

from birchstream_connectors.kafka.arrow_values import decode_arrow
from birchstream_connectors.kafka.avro import AvroDecoder
from birchstream_connectors.kafka.batches import UnreadableBatch, read_batches, write_batch
from tests.connectors.kafka.helpers import avro, batch, events, ipc
from tests.connectors.kafka.test_avro import NESTED

EXTREMES = [
    b"\0",
    b"\1",
    b"\x7f",
    b"\x80",
    b"\xff" * 4,
    b"\xff" * 12,
    b"\xfe" + b"\xff" * 8 + b"\1",
    b"\xff" * 9 + b"\1",
]


def damaged(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at, new = chance.randrange(len(data) + 1), chance.choice([chance.randbytes(1), chance.choice(EXTREMES), b""])
        data[at : at + chance.choice([len(new), len(new), 1, 0, len(data)])] = new
    return bytes(data)


def resealed(data):
    """With a length and checksum that fit, so that the damage gets past them."""
    return data[:8] + max(len(data) - 12, 0).to_bytes(4) + data[12:17] + crc32c(data[21:]).to_bytes(4) + data[21:]


def main(rounds):
    chance, outcomes = random.Random(0), Counter()
    headers = [("__value_schema_id", b"\1" * 17), ("other", None)]
    batches = [batch(3, [*events(4), None, b""], codec, headers) for codec in range(5)] + [batch(3, events(6))] * 4
    for _ in range(rounds):
        broken = damaged(chance.choice(batches), chance)
        data = chance.choice([b"", batch(0, events(3))]) + (resealed(broken) if chance.random() < 0.9 else broken)
        try:
            records = read_batches(data, chance.randrange(6), [(-1, 0)])
        except UnreadableBatch as error:
            outcomes[str(error)] += 1
        else:
            records.values.validate(full=True)
            assert len(records.values) == len(records.timestamps) == len(records)
            outcomes["read"] += 1

    place = {"x": 1.0, "code": b"ab"}
    event = {
        "flag": True,
        "small": 1,
        "large": 2**40,
        "single": 0.5,
        "text": "é",
        "raw": b"x",
        "colour": "red",
        "place": place,
    }
    datum = avro(NESTED, event | {"nothing": None, "path": [[place], []], "tags": {"a": "red", "b": None}})
    table = pa.table({"n": [1, None], "text": ["a", "bc"], "list": [[1.0], []]})
    for name, decode, good in (
        ("avro", AvroDecoder(json.dumps(NESTED)).decode, datum),
        ("arrow", decode_arrow, ipc(table)),
        ("arrow", decode_arrow, ipc(table, pa.ipc.new_file, compression="lz4")),
    ):
        for _ in range(rounds // 10):
            values = [damaged(good, chance) for _ in range(chance.choice([1, 5]))]
            decoded = decode(pa.array([good, *values][chance.randrange(2) :], pa.large_binary()))
            decoded.table.validate(full=True)
            assert decoded.table.num_rows == len(decoded.kept)
            outcomes[f"bad {name}"] += len(decoded.bad)

    for _ in range(rounds // 100):
        values = pa.array([chance.randbytes(chance.choice([0, 63, 64, 8192])) for _ in range(70)], pa.large_binary())
        assert read_batches(write_batch(values, values, 0), 0).values == values
    print(json.dumps(outcomes))


if __name__ == "__main__":
    main(int(sys.argv[1]))
