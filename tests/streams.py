"""Generated rows that many tests share."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

CORNERS = np.array([[0.0, 0.0], [0.0, 10.0], [10.0, 0.0], [10.0, 10.0]])
START = np.datetime64("2026-01-01T00:00:00", "us")


def blobs(count=2000, seed=0, centers=CORNERS, spread=0.5):
    """Rows in Gaussian groups, and each one's group."""
    random, centers = np.random.default_rng(seed), np.asarray(centers, float)
    truth = random.integers(len(centers), size=count)
    return centers[truth] + random.normal(scale=spread, size=(count, centers.shape[1])), truth


def table(rows, seconds=None):
    """Rows as columns x0, x1, ..., with a column `ts` at so many seconds after `START`."""
    columns = {f"x{number}": column for number, column in enumerate(np.asarray(rows).T)}
    if seconds is not None:
        times = START + (np.asarray(seconds) * 1e6).astype("timedelta64[us]")
        columns["ts"] = pa.array(times, pa.timestamp("us", "UTC"))
    return pa.table(columns)


def at(seconds):
    return str(START + np.timedelta64(int(seconds), "s"))


def feed(engine, events, size):
    return pa.concat_tables([engine.ingest(events.slice(start, size)) for start in range(0, len(events), size)])


def leaves(clusters):
    """The leaf entries behind an answer, as bytes to compare."""
    features = clusters.summary.features
    return features.weight.tobytes(), features.mean.tobytes(), features.ssd.tobytes()


def awkward(count=12_000):
    """Events with nulls, bad rows, late rows, a late category and a burst."""
    random = np.random.default_rng(1)
    rows, truth = blobs(count)
    rows[7000:7200:3] += 40
    rows[random.random(count) < 0.02, 1] = np.nan
    rows[50::997, 0] = np.inf
    kinds = np.array(["a", "b", "c", "d"])[truth]
    kinds[9000::50] = "e"
    seconds = np.arange(count) * 3.0 - 5000 * (random.random(count) < 0.03) + 1e6 * (np.arange(count) > 10_000)
    return table(rows, seconds).append_column("kind", pa.array(kinds))


def contents(store):
    """All the bytes of a store's files, uncompressed."""
    found = [path.read_bytes() for path in store.rglob("*.json")]
    tables = [pq.read_table(path) for path in store.rglob("*.parquet")]
    for each in tables + [pa.ipc.open_file(path).read_all() for path in store.rglob("*.arrow")]:
        with pa.ipc.new_stream(stream := pa.BufferOutputStream(), each.schema) as writer:
            writer.write_table(each)
        found.append(stream.getvalue().to_pybytes())
    return b"".join(found)
