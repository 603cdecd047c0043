"""The server under load while a run ingests, and the dashboard on a month of history.

    python benchmarks/server_speed.py [load] [month] [streams --data ../shared/data]

Everything talks over loopback. `month` needs Playwright and a chromium on the PATH. `streams` times the first answer
of each of the page's routes on real streams.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import shutil
import subprocess
import sys
import tempfile
import time
import urllib.parse
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import birchstream
from birchstream.units.times import DAY, SECOND

CLIENTS, SECONDS, WIDTH = 20, 8.0, 10
START = 20_454 * DAY
"""2026-01-01."""


def batches(clusters: int, rows: int, span: int) -> Iterator[pa.Table]:
    """Endless batches of blobs, each of `rows` rows and the next `span` of event time."""
    random, start = np.random.default_rng(0), START
    centers = random.uniform(-40, 40, (clusters, WIDTH))
    while True:
        values = centers[random.integers(0, clusters, rows)] + random.standard_normal((rows, WIDTH))
        times = pa.array(start + np.arange(rows) * span // rows, pa.timestamp("us", "UTC"))
        yield pa.table({"ts": times} | {f"x{at}": column for at, column in enumerate(values.T)})
        start += span


def ingest(store: Path, ready: Any, stop: Any) -> None:
    with birchstream.Engine(store, n_clusters=20, checkpoint_every="1s", n_jobs=1) as engine:
        for number, batch in enumerate(batches(20, 20_000, 20 * SECOND)):
            engine.ingest(batch)
            if number == 3:
                engine.checkpoint()
                ready.set()
            if stop.is_set():
                return


@contextlib.contextmanager
def serving(store: Path) -> Iterator[int]:
    command = [sys.executable, "-m", "birchstream", "serve", str(store), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr
            yield int(server.stderr.readline().split("/")[2].split(":")[1])
        finally:
            server.terminate()


async def hammer(port: int, paths: list[str], clients: int, seconds: float) -> dict[str, list[tuple[float, bool]]]:
    """Each path's times and successes. The client is bare sockets, so that the time is the server's."""
    found, until = defaultdict(list), time.monotonic() + seconds

    async def client(turn: int) -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in range(turn, 1_000_000):
            path, started = paths[number % len(paths)], time.perf_counter()
            writer.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.split(b"content-length: ")[1].split()[0]))
            found[path].append((time.perf_counter() - started, head.split()[1] == b"200"))
            if time.monotonic() > until and number - turn >= len(paths) - 1:
                break
        writer.close()

    await asyncio.gather(*map(client, range(clients)))
    return found


def report(title: str, found: dict[str, list[tuple[float, bool]]]) -> None:
    print(f"{title}\n  {'':34} requests errors  median ms    mean ms     p99 ms")
    for path, results in found.items():
        times, fine = np.array(results).T
        figures = "".join(f"{1000 * each:11.2f}" for each in (np.median(times), times.mean(), np.quantile(times, 0.99)))
        print(f"  {path:34} {len(times):8} {int((fine == 0).sum()):6}{figures}")


def load(store: Path) -> None:
    ready, stop = multiprocessing.Event(), multiprocessing.Event()
    writer = multiprocessing.Process(target=ingest, args=(store, ready, stop))
    writer.start()
    try:
        assert ready.wait(300), "the writer did not start"
        with serving(store) as port:
            paths = ["/healthz", "/api/clusters"]
            mixed = [*paths, "/api/clusters?start=-10m", "/api/anomalies", "/api/timeline", "/api/map", "/metrics"]
            asyncio.run(hammer(port, mixed, 1, 0))
            before, started = birchstream.open(store).status()["rows_read"], time.monotonic()
            report(f"{CLIENTS} clients", asyncio.run(hammer(port, paths, CLIENTS, SECONDS)))
            report(f"{CLIENTS} clients, mixed", asyncio.run(hammer(port, mixed, CLIENTS, SECONDS / 2)))
            rows = birchstream.open(store).status()["rows_read"] - before
            print(f"The writer took {rows / (time.monotonic() - started):,.0f} rows/s, checkpointing every second.")
    finally:
        stop.set()
        writer.join()


def month(store: Path) -> None:
    from playwright.sync_api import sync_playwright

    with birchstream.Engine(store, n_clusters=100) as engine:
        for _, batch in zip(range(30), batches(100, 100_000, DAY), strict=False):
            engine.ingest(batch)
    with serving(store) as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.goto(f"http://127.0.0.1:{port}/healthz")
        print("30 days, 3,000,000 rows, 100 clusters; seconds until every panel is drawn")
        week = "view=clusters&start=2026-01-08&end=2026-01-15"
        for title, query in (
            ("first visit", "view=clusters"),
            ("again", "view=clusters"),
            ("a week", week),
            ("a cut", "n_clusters=60&method=ward"),
        ):
            started = time.perf_counter()
            page.goto(f"http://127.0.0.1:{port}/?{query}")
            page.wait_for_selector("#clusters details")
            page.wait_for_selector("section.waiting", state="detached")
            assert not page.locator(".error").count()
            print(f"  {title:12} {time.perf_counter() - started:.2f}")


def streams(store: Path, data: Path) -> None:
    planted = data.parent / "streams" / "planted"
    files = [*sorted(planted.glob("*.parquet")), planted.parent / "fleet/apps.parquet", data / "kdd99_10pct.parquet"]
    routes = "incidents", "incidents/ID", "volume", "volume?WHERE", "comparison", "templates", "profiles", "timeline"
    print("Milliseconds for the first answer after a checkpoint\n" + " " * 14 + "".join(f"{r:>14}" for r in routes))
    for file in files:
        table = pq.read_table(file)
        with birchstream.Engine(store / file.stem, ignore=["label"] * ("label" in table.column_names)) as engine:
            engine.ingest(table)
            groups = engine.anomalies().to_pylist()
        group = next(group for group in groups if group["where"])
        where = urllib.parse.urlencode({"where": "{column}={value}".format_map(group["where"][0])})
        with serving(store / file.stem) as port:
            for _ in range(3):  # The first rounds load the libraries, in both workers.
                birchstream.Engine(store / file.stem).close()
                paths = (route.replace("ID", str(group["id"])).replace("WHERE", where) for route in routes)
                took = [answer_seconds(f"http://127.0.0.1:{port}/api/{path}") for path in paths]
        print(f"{file.stem:14}" + "".join(f"{1000 * each:14.0f}" for each in took))


def answer_seconds(url: str) -> float:
    started = time.perf_counter()
    with urllib.request.urlopen(url) as answer:
        json.load(answer)
    return time.perf_counter() - started


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["load", "month"])
    parser.add_argument("--data", type=Path, default=Path("../shared/data"))
    arguments = parser.parse_args()
    parts = {"load": load, "month": month, "streams": partial(streams, data=arguments.data)}
    for part in arguments.parts:
        with tempfile.TemporaryDirectory() as folder:
            parts[part](Path(folder))
