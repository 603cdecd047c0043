"""A run on a Dask cluster: agree on the columns, give each worker a shard, and keep the merged clusters' ids."""

import contextlib
import os
import threading
import time
import uuid
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import filelock
import pyarrow as pa

from birchstream.distributed.cluster import connected, workers_of
from birchstream.distributed.record import Record
from birchstream.distributed.worker import BEAT_SECONDS, Released, Shard, run_shard
from birchstream.engine import Engine
from birchstream.errors import BirchstreamError, OptionError, needs
from birchstream.options import EngineOptions, parse
from birchstream.query.reader import Store
from birchstream.shards.merge import Merged
from birchstream.store import manifest
from birchstream.store.outbox import Outbox
from birchstream.stream.accounts import too_many
from birchstream.stream.feed import keeping_text
from birchstream.stream.positions import Positions
from birchstream.stream.shared_columns import adopted_encoder
from birchstream_connectors import open_source, split_source
from birchstream_connectors.options import SourceOptions
from birchstream_connectors.source import Chunk, Source

Listener = Callable[[dict[str, Any]], Any]
MOST_SHARDS = 4096
_STOP_SECONDS = 60
_FEWEST_ROWS, _QUIET_SECONDS = 100, 3.0
"""A source that falls quiet in warm-up has its columns decided on as few rows as this."""


def run_on_dask(
    sources: Any,
    store: str | os.PathLike,
    client: Any = "local",
    engine_options: Mapping[str, Any] | None = None,
    source_options: Mapping[str, Any] | None = None,
    on_alert: Listener | None = None,
    on_progress: Listener | None = None,
    stop: threading.Event | None = None,
    shards: int | None = None,
    delivering: Callable[[Outbox], contextlib.AbstractContextManager] | None = None,
) -> dict[str, Any]:
    """Consume files or topics into a folder of shards, until they end or `stop` is set. Returns the status.

    `client` is a Dask `Client`, a scheduler's address, or "local" for a process on each core. The options are those of
    `Engine` and `Engine.run`. A new folder gets `shards` shards, by default one for each worker, and keeps that number.
    `delivering` is given the driver's outbox, and the context that it returns surrounds the run.
    """
    with needs("dask"):
        import distributed  # noqa: F401
    given, reading = parse(EngineOptions, engine_options or {}), parse(SourceOptions, source_options or {})
    if shards is not None and not (isinstance(shards, int) and 1 <= shards <= MOST_SHARDS):
        raise OptionError(f"shards: must be a whole number from 1 to {MOST_SHARDS}")
    split_source(sources, reading, 1)  # A wrong source fails before anything is started or written.
    stop = stop or threading.Event()
    with contextlib.ExitStack() as stack:
        record = Record(store, given, shards)
        stack.push(lambda _, error, __: record.close(error if isinstance(error, Exception) else None))
        if on_alert:
            record.checkpointer.outbox.subscribe(on_alert)
        cluster = stack.enter_context(connected(client))
        workers = workers_of(cluster)
        record.commit(shards=record.facts["shards"] or len(workers))
        if delivering:
            stack.enter_context(delivering(record.checkpointer.outbox))
        reading = keeping_text(reading, record.options.roles)
        if not record.facts["encoder"] and not _agree_on_columns(record, sources, reading, stop):
            return Store(record.path).status()
        options = _shard_options(record, given)
        _make_shards(record, options)
        reading = keeping_text(reading, record.options.roles, record.facts["encoder"]["columns"])
        openers = split_source(sources, reading, len(record.shards), [_positions_of(path) for path in record.shards])
        driver = _Driver(cluster, record, on_progress)
        driver.run(openers, options, stop)
        status = driver.store.status()
        if status["rows_read"] and not status["rows_accepted"] and record.options.max_rejected < 1:
            raise too_many(driver.store.rejected(), "Every row was rejected")
        return status


def _agree_on_columns(record: Record, sources: Any, reading: SourceOptions, stop: threading.Event) -> bool:
    """Decide the columns on the source's first rows, as one process would. The shards read those rows again."""
    if reading.start_from == "end" and not record.facts["starts"]:
        # "The end" moves on while the first rows are awaited.
        names = [sources] if isinstance(sources, str | os.PathLike) else sources
        if topics := [name for name in names if str(name).startswith("kafka://")]:
            record.commit(starts=[_start(opener) for opener in split_source(topics, reading, len(record.shards))])
    if record.options.schema_from:
        record.agree_on(adopted_encoder(record.options))
        return True
    enough, last_rows, last_sign = threading.Event(), time.monotonic(), time.monotonic()

    def watch(chunk: Chunk, _: pa.Table) -> None:
        nonlocal last_rows, last_sign
        now = time.monotonic()
        last_rows = now if len(chunk.table) else last_rows
        if len(chunk.table) or now - last_rows > _QUIET_SECONDS:
            status = probe.status()
            if not status["warming_up"] or (now > last_rows and status["rows_accepted"] >= _FEWEST_ROWS):
                enough.set()
        if stop.is_set():
            enough.set()
        if now - last_sign > record.every:
            last_sign = now
            record.commit()

    with Engine(None, **record.options.model_copy(update={"n_clusters": 1}).model_dump()) as probe:
        probe.ingest(pa.table({}), position={key: at for start in record.facts["starts"] for key, at in start.items()})
        probe.run(open_source(sources, reading), on_chunk=watch, stop=enough)
        if stop.is_set() or (encoder := probe.clusters().encoder) is None:
            return False
    record.agree_on(encoder)
    return True


def _start(opener: Callable[[], Source]) -> dict[str, Any]:
    with contextlib.closing(opener()) as source:
        return next((dict(chunk.positions) for chunk in source.read({}) if chunk.positions), {})


def _shard_options(record: Record, given: EngineOptions) -> dict[str, Any]:
    """The run's options. A count of rows is of the whole stream, so each shard gets its share of it."""
    options = record.options.model_dump(exclude=set() if "n_jobs" in given.model_fields_set else {"n_jobs"})
    for name in ("half_life", "refresh_every"):
        if isinstance(options[name], int):
            options[name] = max(1, round(options[name] / len(record.shards)))
    return options | {"schema_from": str(record.path)}


def _make_shards(record: Record, options: dict[str, Any]) -> None:
    """Every shard exists before any reader looks for it, so a missing one is an error and never a smaller answer."""
    for number, path in enumerate(record.shards):
        if not record.facts.get("divided") or not path.exists():
            with Engine(path, **options) as engine:
                if record.facts["starts"]:
                    engine.ingest(pa.table({}), position=record.facts["starts"][number])
    record.commit(divided=True)


class _Driver:
    def __init__(self, client: Any, record: Record, on_progress: Listener | None) -> None:
        self.client, self.record, self.store = client, record, Store(record.path)
        self._on_progress = on_progress
        self._tasks: dict[Any, tuple[Shard, int]] = {}
        """Each running task's shard, and how many rows that had when the task was submitted."""
        self._news: dict[int, dict[str, Any]] = {
            number: {"rows_read": _rows_of(path), "progress": None, "lag": None}
            for number, path in enumerate(record.shards)
        }
        self._version: Any = None
        self._look_at, self._refresh_at = 0.0, time.monotonic() + record.every

    def run(self, openers: list[Callable[[], Source]], options: dict[str, Any], stop: threading.Event) -> None:
        for stale in self.record.path.glob("run-*.lock"):
            stale.unlink(missing_ok=True)
        lease = self.record.path / f"run-{uuid.uuid4().hex[:16]}.lock"
        self.client.subscribe_topic(lease.name, lambda event: self._news[event[1]["shard"]].update(event[1]))
        try:
            with filelock.FileLock(lease):
                workers = workers_of(self.client)
                for number, (path, opener) in enumerate(zip(self.record.shards, openers, strict=True)):
                    self._submit(Shard(number, path, opener, options, lease), workers[number % len(workers)])
                while self._tasks and not stop.is_set():
                    self._collect(2 * BEAT_SECONDS, again=True)
                    self._keep_up()
        finally:
            # With the lease gone, each shard checkpoints and returns.
            lease.unlink(missing_ok=True)
            self._drain()
        self.client.unsubscribe_topic(lease.name)
        self._keep_up()

    def _submit(self, shard: Shard, worker: str | None) -> None:
        placement = {"workers": [worker], "allow_other_workers": True} if worker else {}
        key = f"birchstream-shard-{uuid.uuid4().hex}"
        self._tasks[self.client.submit(run_shard, shard, key=key, **placement)] = shard, _rows_of(shard.path)

    def _collect(self, seconds: float, *, again: bool) -> None:
        """Wait for tasks to end, and raise what one of them met. Dask itself retries the task of a worker that dies."""
        from distributed import KilledWorker

        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not any(task.done() for task in self._tasks):
            time.sleep(0.05)
        for task in [task for task in self._tasks if task.done()]:
            shard, rows = self._tasks.pop(task)
            if task.cancelled():
                raise BirchstreamError("The Dask cluster was lost. Run again to resume from the checkpoints.")
            try:
                error = task.result()
            except KilledWorker:
                # Dask gives up after a few deaths, however many months lie between them.
                if not again:
                    continue
                if _rows_of(shard.path) == rows:
                    raise BirchstreamError(f"Every worker that ran {shard.path} died; see their logs.") from None
                self._submit(shard, None)
                continue
            if error and (again or not isinstance(error, Released)):
                raise error
            self._news[shard.number] |= {"rows_read": _rows_of(shard.path)} | ({"progress": 1.0} if again else {})

    def _drain(self) -> None:
        deadline, errors = time.monotonic() + _STOP_SECONDS, []
        while self._tasks and time.monotonic() < deadline:
            try:
                self._collect(1, again=False)
            except Exception as error:
                errors.append(error)
        self._tasks.clear()
        if errors:
            raise errors[0]

    def _keep_up(self) -> None:
        """Report progress, alerts and clusters, spending about a tenth of the time on each at most."""
        last, started = not self._tasks, time.monotonic()
        if self._on_progress:
            self._on_progress(self._progress())
        if last or started >= self._look_at:
            if (version := self.store.version()) != self._version:
                self.record.announce(cast(Merged, self.store.newest("anomalies")))
                self._version = version
            self._look_at = started + 10 * (time.monotonic() - started)
        self.record.checkpointer.outbox.publish(patient=not last)
        if last or started >= self._refresh_at:
            self.record.refresh(cast(Merged, self.store.newest("latest", "snapshot", "changes")))
            self._refresh_at = started + max(self.record.every, 10 * (time.monotonic() - started))

    def _progress(self) -> dict[str, Any]:
        rows, shares, lags = ([news[key] for news in self._news.values()] for key in ("rows_read", "progress", "lag"))
        finite = all(share is not None for share in shares)
        return {
            "rows_read": sum(rows),
            "progress": sum(shares) / len(shares) if finite else None,
            "lag": None if all(lag is None for lag in lags) else sum(lag or 0 for lag in lags),
        }


def _positions_of(shard: Path) -> dict[str, Any]:
    checkpoint = manifest.read(shard / manifest.CURRENT)
    return Positions.of(checkpoint.facts["stream"]["positions"], checkpoint.of_kind("position")).entries


def _rows_of(shard: Path) -> int:
    return manifest.read(shard / manifest.CURRENT).facts["status"]["rows_read"]
