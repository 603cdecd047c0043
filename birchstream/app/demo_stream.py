"""Five made-up days of requests to a web shop's four hosts. The last day has five incidents, and a new endpoint."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.units.times import HOUR, SECOND
from birchstream_connectors.source import Chunk, Positions

DAY = datetime(2026, 3, 2, tzinfo=UTC)
"""The last day. Hours count from its start."""
STREAM = "demo"
ROWS = 120_000
_FIRST_HOUR, _PACED_FROM_HOUR = -96, 8
_HOSTS = np.array(["web-1", "web-2", "web-3", "web-4"])
_CHUNK_ROWS, _PACED_ROWS = 10_000, 100


class _Traffic(NamedTuple):
    rows: int
    endpoint: str
    latency_ms: float
    response_kb: float
    db_queries: float
    message: str
    status: str = "ok"
    hours: tuple[float, float] = (_FIRST_HOUR, 24)


_TRAFFIC = [
    _Traffic(50_000, "/assets", 6, 180, 0, "Served file {} from the cache"),
    _Traffic(37_000, "/product", 45, 30, 4, "Rendered the page of product {}"),
    _Traffic(23_000, "/search", 220, 60, 12, "Search returned {} results"),
    _Traffic(9_500, "/checkout", 600, 4, 25, "Payment accepted for order {}"),
    _Traffic(90, "/checkout", 9000, 4, 25, "Card gateway timed out on order {}", "timeout", (9 + 1 / 6, 9 + 2 / 3)),
    _Traffic(1_100, "/search", 220, 60, 12, "Search returned {} results", hours=(11.5, 12)),
    _Traffic(900, "/export", 2500, 4000, 60, "Wrote a report of {} lines", hours=(16, 24)),
]
_SILENT_HOST = "web-2", 23, 24
_DROP = 19, 20
_BUSY_HOST = "web-3", 13.5, 15


def requests() -> pa.Table:
    """The same rows each time, nearly in order of time."""
    random = np.random.default_rng(0)
    kind = np.repeat(np.arange(len(_TRAFFIC)), [traffic.rows for traffic in _TRAFFIC])
    typical = dict(zip(_Traffic._fields, (np.array(each)[kind] for each in zip(*_TRAFFIC, strict=True)), strict=True))
    hour, count = random.uniform(*typical["hours"].T), len(kind)
    # Quiet at night and busy by day.
    hour += np.where(typical["hours"][:, 0] == _FIRST_HOUR, 1.5 * np.sin(hour * np.pi / 12), 0)
    host = random.choice(_HOSTS, count)

    def during(start: float, end: float) -> np.ndarray:
        return (hour >= start) & (hour < end)

    def around(name: str, decimals: int) -> np.ndarray:
        return np.round(typical[name] * random.lognormal(0, 0.18, count), decimals)

    cpu = random.normal(35, 5, count) + 25 * ((host == _BUSY_HOST[0]) & during(*_BUSY_HOST[1:]))
    numbers = random.integers(1, 90_000, count).astype(str)
    microseconds = int(DAY.timestamp()) * SECOND + (hour * HOUR).astype(np.int64)
    table = pa.table(
        {
            "time": pa.array(microseconds, pa.timestamp("us", "UTC")),
            "request_id": np.char.mod("%012x", random.integers(2**48, size=count)),
            "host": host,
            "endpoint": typical["endpoint"],
            "status": typical["status"],
            "latency_ms": around("latency_ms", 1),
            "response_kb": pa.array(around("response_kb", 2), mask=random.random(count) < 0.01),
            "db_queries": around("db_queries", 0).astype(np.int64),
            "cpu_percent": np.round(cpu, 1),
            "message": np.char.replace(typical["message"], "{}", numbers),
        }
    )
    lost = ((host == _SILENT_HOST[0]) & during(*_SILENT_HOST[1:])) | (during(*_DROP) & (random.random(count) < 0.8))
    order = np.argsort(hour + np.where(random.random(count) < 0.02, random.uniform(0, 0.01, count), 0))
    return table.take(order[~lost[order]][-ROWS:])


class DemoSource:
    """The requests as a source: at once, or with most of the last day spread over some seconds."""

    replayable = True

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds

    def read(self, positions: Positions, event_times: object = None) -> Iterator[Chunk]:
        table, start = requests(), positions.get(STREAM, 0)
        early = table["time"].to_numpy() < np.datetime64(DAY.date()) + np.timedelta64(_PACED_FROM_HOUR, "h")
        paced = int(early.sum()) if self._seconds else ROWS
        while start < ROWS:
            end = min(start + _CHUNK_ROWS, paced) if start < paced else min(start + _PACED_ROWS, ROWS)
            yield Chunk(table[start:end], STREAM, np.arange(start, end), {STREAM: end}, progress=end / ROWS)
            if start >= paced:
                time.sleep(self._seconds * (end - start) / (ROWS - paced))
            start = end

    def committed(self, positions: Positions) -> None:
        pass

    def close(self) -> None:
        pass
