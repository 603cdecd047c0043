"""The Arrow schemas of answers that do not depend on the user's columns."""

import pyarrow as pa

TIME = pa.timestamp("us", "UTC")
CHANGES = pa.schema([("time", TIME), ("kind", pa.string()), ("id", pa.int64()), ("related", pa.list_(pa.int64()))])
SNAPSHOTS = pa.schema([("snapshot", pa.int64()), ("time", TIME), ("rows", pa.float64()), ("n_clusters", pa.int64())])
