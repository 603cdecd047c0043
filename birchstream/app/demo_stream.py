"""A made-up day of requests to a web shop: four kinds of traffic, a fifth from the afternoon, and two incidents."""

import time
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.units.times import HOUR
from birchstream_connectors.source import Chunk, Positions

DAY = datetime(2026, 3, 2, tzinfo=UTC)
STREAM = "demo"
_CHUNK_ROWS = 500


class _Traffic(NamedTuple):
    rows: int
    endpoint: str
    latency_ms: float
    response_kb: float
    db_queries: float
    status: str = "ok"
    hours: tuple[float, float] = (0, 24)


_TRAFFIC = [
    _Traffic(48_000, "/assets", 6, 180, 0),
    _Traffic(36_000, "/product", 45, 30, 4),
    _Traffic(22_000, "/search", 220, 60, 12),
    _Traffic(9_000, "/checkout", 600, 4, 25),
    _Traffic(4_830, "/export", 2500, 4000, 60, hours=(16, 24)),
    _Traffic(90, "/checkout", 9000, 4, 25, "timeout", (9 + 10 / 60, 9 + 40 / 60)),
    _Traffic(80, "/search", 220, 0.3, 0, hours=(21, 21.5)),
]


def requests() -> pa.Table:
    """The same 120,000 rows each time, nearly in order of time."""
    random = np.random.default_rng(0)
    kind = np.repeat(np.arange(len(_TRAFFIC)), [traffic.rows for traffic in _TRAFFIC])
    typical = dict(zip(_Traffic._fields, (np.array(each)[kind] for each in zip(*_TRAFFIC, strict=True)), strict=True))
    hour, count = random.uniform(*typical["hours"].T), len(kind)
    # Quiet at night and busy by day.
    hour += np.where(np.ptp(typical["hours"], axis=1) == 24, 2 * np.sin(hour * np.pi / 12), 0)

    def around(name: str, decimals: int) -> np.ndarray:
        return np.round(typical[name] * random.lognormal(0, 0.18, count), decimals)

    table = pa.table(
        {
            "time": pa.array(int(DAY.timestamp()) * 10**6 + (hour * HOUR).astype(np.int64), pa.timestamp("us", "UTC")),
            "request_id": np.char.mod("%012x", random.integers(2**48, size=count)),
            "endpoint": typical["endpoint"],
            "status": typical["status"],
            "latency_ms": around("latency_ms", 1),
            "response_kb": pa.array(around("response_kb", 2), mask=random.random(count) < 0.01),
            "db_queries": around("db_queries", 0).astype(np.int64),
        }
    )
    delay = np.where(random.random(count) < 0.02, random.uniform(0, 0.2, count), 0)
    return table.take(np.argsort(hour + delay))


class DemoSource:
    """The requests as a source, at once or spread over some seconds."""

    replayable = True

    def __init__(self, seconds: float = 0.0) -> None:
        self._seconds = seconds

    def read(self, positions: Positions, event_times: object = None) -> Iterator[Chunk]:
        table = requests()
        step = _CHUNK_ROWS if self._seconds else 20 * _CHUNK_ROWS
        for start in range(positions.get(STREAM, 0), len(table), step):
            end = min(start + step, len(table))
            yield Chunk(table[start:end], STREAM, np.arange(start, end), {STREAM: end}, progress=end / len(table))
            time.sleep(self._seconds * step / len(table))

    def committed(self, positions: Positions) -> None:
        pass

    def close(self) -> None:
        pass
