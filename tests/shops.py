"""A small stream with known groups, for the tests of views, plots and the server."""

import contextlib
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from birchstream import Engine

MARKUP = "<img src=x onerror=document.title='hacked'>"
ODD_COLUMN = "<b>$\\wait{$</b>"
START = datetime(2026, 3, 1, tzinfo=UTC)
HOURS = 12
ROWS = 12_000


def events(rows=ROWS, seed=0, start=START):
    """A row every 3.6 s. Group 0 pays little; 1 waits long; 2 comes by MARKUP, and only from the seventh hour on."""
    random = np.random.default_rng(seed)
    place = np.arange(rows)
    group = np.where(place < ROWS // 2, random.integers(0, 2, rows), random.integers(0, 3, rows))
    table = {
        "ts": pa.array(int(start.timestamp()) * 10**6 + place * 3_600_000, pa.timestamp("us", "UTC")),
        "price": random.normal(np.array([20.0, 100.0, 100.0])[group], 2),
        ODD_COLUMN: random.normal(np.array([50.0, 90.0, 50.0])[group], 2),
        "channel": np.array(["web", "web", MARKUP])[group],
    }
    return pa.table(table), group


def with_incident(table):
    """Sixty rows of the eleventh hour get an unheard-of price and channel."""
    struck = np.isin(np.arange(len(table)), np.arange(10_200, 10_320, 2))
    price = np.where(struck, 400.0, table["price"].to_numpy())
    channel = np.where(struck, "<script>alert(1)</script>", table["channel"].to_numpy())
    return table.set_column(1, "price", [price]).set_column(3, "channel", [channel])


def written(path, table, **options):
    with Engine(path, **options) as engine:
        engine.ingest(table)
    return path


@contextlib.contextmanager
def served(path, **options):
    """The address of a real server on a free loopback port."""
    from birchstream.app.server import Server

    with contextlib.closing(Server(path, **{"port": 0} | options)) as server:
        server.start()
        yield server.url
