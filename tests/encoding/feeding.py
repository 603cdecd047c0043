"""Driving an encoder as the engine does."""

import json

import numpy as np
import pyarrow as pa

from birchstream.encoding import WARM_UP_ROWS, ColumnOptions, Encoder
from birchstream.store.packing import pack, unpack


def infer(columns, **options):
    return Encoder.infer(pa.table(columns), ColumnOptions(**options))


def roles(encoder):
    return {column["name"]: column["role"] for column in encoder.report()}


def clustered(encoder):
    return [column["name"] for column in encoder.report() if column["clustered"]]


def reason(encoder, name):
    return next(column["reason"] for column in encoder.report() if column["name"] == name)


def restarted(encoder):
    return Encoder.from_state(json.loads(json.dumps(encoder.state())), unpack(pack(encoder.memory())))


def feed(encoder, tables, *, restart=False):
    """The last encoder, each change with its row, and every batch as it was encoded."""
    changes, batches = [], []
    for table in tables:
        while len(table):
            count = encoder.horizon(table)
            batches.append(encoder.encode(table[:count]))
            batches[-1].commit()
            table = table[count:]
            if revised := encoder.revised():
                encoder = revised
                changes += [(encoder.rows, change) for change in encoder.changes]
            encoder = restarted(encoder) if restart else encoder
    return encoder, changes, batches


def run(columns, **options):
    table = pa.table(columns)
    return feed(infer(table[:WARM_UP_ROWS], **options), [table])


def numbered(prefix, numbers):
    return np.char.add(prefix, np.asarray(numbers).astype(str))


def seconds_apart(count):
    return np.datetime64("2026-03-14T09:00:00", "ms") + np.arange(count) * 1000
