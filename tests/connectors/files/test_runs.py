"""Files and pipes through a whole run."""

import gzip
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchstream
from birchstream import Engine


def test_parts_that_cover_the_same_days_give_what_one_ordered_file_gives(tmp_path):
    rng, count = np.random.default_rng(0), 17_280
    ms = rng.normal(100, 5, count)
    ms[12_000:12_120] += 900
    table = pa.table({"time": pa.array(1_773_446_400 + 10 * np.arange(count), pa.timestamp("s")), "ms": ms})
    (tmp_path / "parts").mkdir()
    for part in range(6):
        pq.write_table(table.take(np.arange(part, count, 6)), tmp_path / "parts" / f"{part}.parquet")
    pq.write_table(table, tmp_path / "whole.parquet")
    alerts = {"parts": [], "whole.parquet": []}
    for name, seen in alerts.items():
        with Engine(tmp_path / f"store-{name}") as engine:
            engine.run(tmp_path / name, on_alert=lambda alert, seen=seen: seen.append(alert["message"]))
    assert alerts["parts"] == alerts["whole.parquet"] != []


def test_a_store_remembers_files_that_it_has_packed_away(tmp_path):
    (logs := tmp_path / "logs").mkdir()
    for number in range(100):
        (logs / f"{number}.jsonl").write_text("".join(f'{{"a":{number},"b":{row}}}\n' for row in range(20)))
    for _ in range(2):
        with Engine(tmp_path / "store") as engine:
            assert engine.run(logs)["rows_read"] == 2000
        for path in logs.glob("*.jsonl"):
            path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
            path.unlink()


def test_a_stop_loses_no_row_that_was_taken_from_standard_input(tmp_path):
    reading, writing = os.pipe()
    code = "from birchstream.app.cli import main; main()"
    command = [sys.executable, "-c", code, "run", "-", "--store", tmp_path]
    with subprocess.Popen(command, stdin=reading) as process, os.fdopen(writing, "wb") as pipe:
        pipe.write(b"".join(b'{"a":%d,"b":%d}\n' % (n % 97, n % 89) for n in range(200_000)))
        pipe.flush()
        time.sleep(0.05)
        process.send_signal(signal.SIGTERM)
        assert process.wait(120) == 0
    with os.fdopen(reading, "rb") as pipe:
        assert birchstream.open(tmp_path).status()["rows_read"] + pipe.read().count(b"\n") == 200_000
