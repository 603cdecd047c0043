"""Delivering a writer's alerts to its destinations: at least once, in order, and never on the writer's thread."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Self

import pyarrow as pa

from birchstream.alerts.courier import OPEN, Courier, Route
from birchstream.alerts.destinations import open_destination
from birchstream.alerts.feedback import open_groups
from birchstream.alerts.targets import Target, page_address, severity
from birchstream.errors import BirchstreamError, OptionError
from birchstream.store.outbox import Alert, Outbox
from birchstream_connectors.options import SourceOptions

MOST_TARGETS = 32
PATIENCE_SECONDS = 10.0

log = logging.getLogger("birchstream")


class Delivery:
    """Sends an outbox's alerts to `targets` from construction to `close`. Close it before the engine.

    `link` is the dashboard's address, and `options` has the settings for Kafka. `anomalies` returns the store's groups,
    which shows when an incident has grown past `min_severity`. `stop` is set if the reader of `-` goes away.
    """

    def __init__(
        self,
        outbox: Outbox,
        targets: str | Sequence[str],
        *,
        min_severity: float = 0.0,
        link: str | None = None,
        options: SourceOptions | None = None,
        anomalies: Callable[[], pa.Table] | None = None,
        stop: threading.Event | None = None,
    ) -> None:
        parsed = list(dict.fromkeys(map(Target.parse, [targets] if isinstance(targets, str) else targets)))
        if len(parsed) > MOST_TARGETS:
            raise OptionError(f"alerts: there may be at most {MOST_TARGETS} destinations")
        page = page_address(link) if link else None
        route = Route(outbox, partial(_groups, anomalies), severity(min_severity), page, stop or threading.Event())
        self.undelivered = 0
        """After `close`, how many alerts wait in the store for the next run."""
        with contextlib.ExitStack() as opened:
            destinations = [opened.enter_context(contextlib.closing(open_destination(t, options))) for t in parsed]
            rows = zip(_queues(parsed, outbox), parsed, destinations, strict=True)
            self._couriers = [Courier(queue, target, destination, route) for queue, target, destination in rows]
            opened.pop_all()
        for courier in self._couriers:
            courier.start()

    def close(self, patience: float = PATIENCE_SECONDS) -> None:
        """Deliver what is pending, giving up on a destination that has taken nothing for `patience` seconds."""
        couriers, self._couriers = self._couriers, []
        try:
            for courier in couriers:
                courier.finish(patience)
            for courier in couriers:
                while courier.is_alive() and (left := courier.progressed_at + patience - time.monotonic()) > 0:
                    courier.join(left)
        finally:
            for courier in couriers:
                courier.abandon()
                if count := courier.undelivered():
                    self.undelivered += count
                    alerts = "1 alert has" if count == 1 else f"{count:,} alerts have"
                    log.warning(f"{alerts} not reached {courier.target.shown}. The next run will try again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        self.close(0.0 if failure is KeyboardInterrupt else PATIENCE_SECONDS)


def _queues(targets: list[Target], outbox: Outbox) -> list[str]:
    """Each target's queue. A new target takes over from one of its kind that has gone, as when a URL is corrected."""
    names: list[str] = []
    for target in targets:
        names.append(target.name + "+" * sum(name.startswith(target.name) for name in names))
    stored = {name.removesuffix(OPEN) for name in outbox.names()}
    orphans = sorted(stored - set(names))
    for number, target in enumerate(targets):
        orphan = next((name for name in orphans if name.startswith(f"{target.kind} ")), None)
        if orphan and names[number] not in stored:
            names[number] = orphan
            orphans.remove(orphan)
    return names


def _groups(anomalies: Callable[[], pa.Table] | None, ids: Collection[int]) -> dict[int, Alert] | None:
    with contextlib.suppress(BirchstreamError, OSError):
        return open_groups(anomalies(), ids) if anomalies else None
    return None
