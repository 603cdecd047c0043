"""A stream with known clusters, and the measures that the tests of shards judge answers by."""

import numpy as np
import pyarrow as pa

START = np.datetime64("2026-03-01T00:00", "us")
COLUMNS = ["x", "y", "z"]
CENTERS = np.array([[0, 0, 0], [20, 0, 5], [0, 20, 10], [20, 20, -5], [40, 10, 0]], float)


def events(count, seed=0, *, seconds=6 * 3600, after=0, blobs=(0, 1, 2, 3), **more):
    """Rows around `CENTERS[blobs]`, evenly spread over so many seconds from `after`."""
    rng = np.random.default_rng(seed)
    points = CENTERS[rng.choice(blobs, count)] + rng.normal(size=(count, 3))
    times = START + ((after + np.arange(count) * seconds / count) * 1e6).astype("timedelta64[us]")
    return pa.table({"ts": times, **dict(zip(COLUMNS, points.T, strict=True)), **more})


def with_incident(table, start, count):
    x = table["x"].to_numpy().copy()
    x[start : start + count] = 500 + np.random.default_rng(0).normal(size=count)
    return table.set_column(1, "x", pa.array(x))


def dealt(table, parts):
    return [table.take(np.arange(part, len(table), parts)) for part in range(parts)]


def centers(clusters):
    return np.array([[center[name] for name in COLUMNS] for center in clusters.table["center"].to_pylist()])


def ids_by_blob(clusters):
    """The id of the cluster at each true centre that has one."""
    gaps = np.linalg.norm(CENTERS[:, None] - centers(clusters), axis=2)
    return {blob: clusters.table["id"][int(row.argmin())].as_py() for blob, row in enumerate(gaps) if row.min() < 1}


def cost(points, means):
    """The k-means cost of these centres."""
    if isinstance(points, pa.Table):
        points = np.column_stack([points[name] for name in COLUMNS])
    return np.min([np.square(points - mean).sum(axis=1) for mean in means], axis=0).sum()


def total(clusters):
    return sum(clusters.table["count"].to_pylist()) + clusters.noise
