import json
import os
import subprocess
import sys
from itertools import accumulate

import numpy as np
import pytest

from birchstream_connectors.kafka import batches
from birchstream_connectors.kafka.batches import UnreadableBatch, read_batches
from tests.connectors.kafka.helpers import batch, events

VALUES = events(50)
BATCHES = [batch(10 * codec, VALUES[10 * codec : 10 * codec + 10], codec) for codec in range(5)]


def test_a_fetch_may_end_anywhere():
    data, ends = b"".join(BATCHES), list(accumulate(map(len, BATCHES)))
    for size in range(len(data) + 1):
        whole = 10 * sum(end <= size for end in ends)
        records = read_batches(data[:size], 3)
        assert (records.values.to_pylist(), records.next_offset) == (VALUES[3:whole], max(3, whole))


def test_many_records_still_come_in_native_byte_order():
    """NumPy adds into a large temporary in place, whatever its byte order."""
    records = read_batches(batch(5, [b"{}"] * 40_000), 0)
    assert records.offsets.dtype == records.timestamps.dtype == np.int64 and records.offsets[-1] == 40_004


def test_batches_before_a_damaged_one_are_kept():
    broken = BATCHES[1][:-1] + bytes([BATCHES[1][-1] ^ 1])
    assert read_batches(BATCHES[0] + broken + BATCHES[2], 0).next_offset == 10
    with pytest.raises(UnreadableBatch, match="checksum") as raised:
        read_batches(broken + BATCHES[2], 10)
    assert raised.value.next_offset == 20


@pytest.mark.parametrize("codec", [1, 2, 3, 4])
def test_decompression_is_bounded(codec, monkeypatch):
    data = b"".join(batch(offset, [b" " * 100_000], codec) for offset in range(10))
    assert read_batches(data, 0, budget=250_000).next_offset == 3
    monkeypatch.setattr(batches, "MAX_EXPANDED_BYTES", 50_000)
    with pytest.raises(UnreadableBatch, match="cannot be decompressed"):
        read_batches(data, 0)


def test_damaged_bytes_never_lead_out_of_bounds(pytestconfig, tmp_path):
    command = [sys.executable, "-m", "tests.connectors.kafka.fuzz", "10000"]
    environment = {**os.environ, "NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(
        command, env=environment, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    outcomes = json.loads(done.stdout)
    assert min(outcomes[name] for name in ("read", "is malformed", "fails its checksum", "bad avro", "bad arrow")) > 100
