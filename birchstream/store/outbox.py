"""The outbox: alerts that a checkpoint holds and that a destination has not yet taken.

An alert enters once its checkpoint is durable, and leaves when its destination acknowledges it. The queues are part of
the next checkpoint, so a crash can repeat an alert, under the same key, but cannot lose one.
"""

import json
import logging
import threading
import time
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from birchstream.store.parts import Part
from birchstream.store.schema import OUTBOX

Alert = dict[str, Any]
Subscriber = Callable[[Alert], Any]

EVENTS = ("opened", "closed")
MOST_WAITING = 10_000
"""A destination that is this many alerts behind loses the oldest. Their groups are still in the store."""
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 60.0

log = logging.getLogger("birchstream")


@dataclass
class _Subscription:
    call: Subscriber
    failures: int = 0
    retry_at: float = 0.0


class Outbox:
    """A queue for each destination, by name. Any thread may read and acknowledge."""

    def __init__(self, parts: Iterable[Part] = ()) -> None:
        self.changed = False
        """Whether the queues differ from those of the last checkpoint."""
        self._queues: dict[str, list[Alert]] = {}
        self._attached: dict[str, Callable[[Alert], bool]] = {}
        self._subscriptions: dict[str, _Subscription] = {}
        self._arrival = threading.Condition()
        self._publishing = False
        for part in parts:
            for row in part.table().to_pylist():
                self._queues.setdefault(row["destination"], []).append(json.loads(row["alert"]))

    def attach(self, name: str, wants: Callable[[Alert], bool] = lambda alert: True) -> None:
        """From now on, queue the alerts that this destination wants. The name is stored, so it must hold no secret."""
        with self._arrival:
            self._attached[name] = wants

    def detach(self, name: str) -> None:
        """Queue no more for this destination. What waits for it stays until it is attached again."""
        with self._arrival:
            self._attached.pop(name, None)
            self._subscriptions.pop(name, None)

    def names(self) -> list[str]:
        """The destinations that alerts wait for."""
        with self._arrival:
            return [name for name, queue in self._queues.items() if queue]

    def waiting(self, name: str, timeout: float = 0.0) -> list[Alert]:
        """The destination's alerts, oldest first. If there is none, waits up to `timeout` seconds for one."""
        with self._arrival:
            self._arrival.wait_for(lambda: self._queues.get(name), timeout)
            return list(self._queues.get(name, ()))

    def acknowledge(self, name: str, alert: Alert) -> None:
        with self._arrival:
            if alert in (queue := self._queues.get(name, [])):
                queue.remove(alert)
                self.changed = True

    def wanted(self, alerts: list[Alert]) -> bool:
        """Whether any destination waits for one of these."""
        with self._arrival:
            return any(wants(alert) for wants in self._attached.values() for alert in alerts)

    def parts_with(self, alerts: list[Alert]) -> list[Part]:
        """What a checkpoint must hold before these alerts are added."""
        with self._arrival:
            self.changed, queues = False, self._with(alerts)
        return [as_part(queues)] if queues else []

    def add(self, alerts: list[Alert]) -> None:
        with self._arrival:
            self._queues = self._with(alerts)
            self._arrival.notify_all()

    def forget(self, expired: Callable[[Alert], bool]) -> None:
        """Drop expired alerts that wait for a destination which is no longer attached."""
        with self._arrival:
            for name in self._queues.keys() - self._attached.keys():
                self._queues[name] = [alert for alert in self._queues[name] if not expired(alert)]

    def subscribe(self, call: Subscriber, events: Collection[str] = ("opened",)) -> str:
        """Attach a function that `publish` calls. Functions are known, across restarts, by their order."""
        name = next(name for number in range(2**31) if (name := f"subscriber {number}") not in self._attached)
        self.attach(name, lambda alert: alert["event"] in events)
        self._subscriptions[name] = _Subscription(call)
        return name

    def publish(self, *, patient: bool = True) -> None:
        """Call the subscribers with their alerts. One that raises is tried again later: if `patient`, after a pause.

        A subscriber may call back into its engine. What that adds is delivered after the subscriber returns.
        """
        if self._publishing:
            return
        self._publishing = True
        try:
            for name, subscription in list(self._subscriptions.items()):
                if self._queues.get(name) and not (patient and time.monotonic() < subscription.retry_at):
                    self._deliver(name, subscription)
        finally:
            self._publishing = False

    def _deliver(self, name: str, subscription: _Subscription) -> None:
        while queue := self._queues.get(name):
            alert = queue[0]
            try:
                subscription.call(json.loads(json.dumps(alert)))  # Its own copy, which it may change.
            except Exception:
                if not subscription.failures:
                    log.exception("on_alert failed. The alert is kept, and will be delivered again.")
                subscription.failures += 1
                pause = _FIRST_PAUSE * (2 ** min(subscription.failures - 1, 20) - 1)
                subscription.retry_at = time.monotonic() + min(pause, _LONGEST_PAUSE)
                return
            subscription.failures = 0
            self.acknowledge(name, alert)

    def _with(self, alerts: list[Alert]) -> dict[str, list[Alert]]:
        added = {name: list(filter(wants, alerts)) for name, wants in self._attached.items()}
        queues = {name: self._queues.get(name, []) + added.get(name, []) for name in self._queues | added}
        return {name: queue[-MOST_WAITING:] for name, queue in queues.items() if queue}


def as_part(queues: dict[str, list[Alert]]) -> Part:
    rows = [{"destination": name, "alert": json.dumps(alert)} for name, queue in queues.items() for alert in queue]
    return Part("outbox", pa.Table.from_pylist(rows, OUTBOX))
