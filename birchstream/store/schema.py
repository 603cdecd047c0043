"""The kinds of table that a store holds, and the schemas of those that do not depend on the user's columns."""

import pyarrow as pa

TIME = pa.timestamp("us", "UTC")
CHANGES = pa.schema([("time", TIME), ("kind", pa.string()), ("id", pa.int64()), ("related", pa.list_(pa.int64()))])
SNAPSHOTS = pa.schema([("snapshot", pa.int64()), ("time", TIME), ("rows", pa.float64()), ("n_clusters", pa.int64())])
OUTBOX = pa.schema([("destination", pa.string()), ("alert", pa.string())])
ANNOUNCED = pa.schema([("id", pa.int64()), ("closed", pa.bool_())])
POSITION = pa.schema([("position", pa.large_string())])

LOGS = ("anomalies", "anomaly_rows", "changes", "rejected", "series")
HISTORY = ("frames", "snapshot", *LOGS)
"""The kinds that accumulate. Each of the others is replaced as a whole."""
