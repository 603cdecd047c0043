"""Generated rows that many tests share."""

import numpy as np
import pyarrow as pa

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
