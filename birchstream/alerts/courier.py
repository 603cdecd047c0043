"""The thread that takes one destination's alerts from the outbox and delivers them.

It keeps nothing that a restart would lose. The outbox has two queues for it: the alerts to deliver, and the openings
of the incidents that have not closed. An opening that is not severe enough stays in the first until its incident
worsens or closes.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass

from birchstream.alerts.destinations import Destination
from birchstream.alerts.feedback import late_opening
from birchstream.alerts.posting import DeliveryError
from birchstream.alerts.targets import Target
from birchstream.store.outbox import Alert, Outbox

OPEN = " open"
"""Ends the name of a destination's second queue."""
FIRST_PAUSE, LONGEST_PAUSE = 0.25, 60.0
LOOK_SECONDS = 5.0
"""How often the store is asked whether a mild incident has worsened."""
_POLL_SECONDS = 0.05
_REMINDER_SECONDS = 600.0

log = logging.getLogger("birchstream")

Groups = Callable[[Collection[int]], dict[int, Alert] | None]
"""Those of these groups that are open, as they are now; or None if that cannot be known."""


@dataclass(frozen=True)
class Route:
    """What the couriers of one run share."""

    outbox: Outbox
    groups: Groups
    min_severity: float
    page: str | None
    stop: threading.Event
    """Set when the reader of standard output has gone."""


class Courier(threading.Thread):
    def __init__(self, queue: str, target: Target, destination: Destination, route: Route) -> None:
        super().__init__(name=f"alerts to {queue}", daemon=True)
        self.target, self.destination = target, destination
        self.progressed_at = 0.0
        self._queue, self._open, self._route, self._outbox = queue, queue + OPEN, route, route.outbox
        self._least = route.min_severity if target.min_severity is None else target.min_severity
        self._finishing, self._abandoned = threading.Event(), threading.Event()
        self._patience = math.inf
        self._failures, self._warned_at = 0, -math.inf
        self._look_at = self._resend_at = 0.0
        self._refused_until: dict[str, float] = {}
        self._forget_closed()
        self._outbox.attach(self._queue)
        self._outbox.attach(self._open, lambda alert: alert["event"] == "opened")

    def finish(self, patience: float) -> None:
        """Try at once, and go on until all is delivered or nothing has been for `patience` seconds."""
        self.progressed_at, self._patience = time.monotonic(), patience
        self._look_at, self._failures = 0.0, min(self._failures, 1)
        self._finishing.set()

    def abandon(self) -> None:
        self._abandoned.set()
        self._finishing.set()
        self.destination.close()

    def undelivered(self) -> int:
        return len(self._due(self._outbox.waiting(self._queue), {}))

    def run(self) -> None:
        while not self._abandoned.is_set():
            last_round = self._finishing.is_set()
            try:
                self._round()
            except BrokenPipeError:
                return self._route.stop.set()
            except Exception as error:  # Whatever went wrong, the alerts still have to go out.
                if not self._abandoned.is_set() and not self._paused_after(error):
                    return
            else:
                if last_round:
                    return
                if self._outbox.waiting(self._queue) or self._finishing.is_set():
                    self._finishing.wait(_POLL_SECONDS)
                else:
                    self._outbox.waiting(self._queue, _POLL_SECONDS)

    def _round(self) -> None:
        """Deliver what is due, in order, and then drop what never will be."""
        waiting = self._outbox.waiting(self._queue)
        openings = {alert["id"]: alert for alert in self._outbox.waiting(self._open)} if waiting else {}
        closings = [alert for alert in waiting if alert["event"] == "closed"]
        due, stuck = self._due(waiting, self._worsened(waiting)), set()
        for queued, alert in due:
            if self._abandoned.is_set():
                return
            if alert["id"] in stuck or not self._delivered(alert, openings.get(alert["id"], alert)):
                stuck.add(alert["id"])
            elif alert["event"] == "opened":
                self._outbox.acknowledge(self._queue, queued)
            else:
                self._drop(queued, openings)
        for closing in closings:
            if closing["id"] not in stuck:
                self._drop(closing, openings)
        self._resend()

    def _due(self, waiting: list[Alert], worsened: dict[int, Alert]) -> list[tuple[Alert, Alert]]:
        """Each alert to deliver, as it is queued and as it is to be sent. A closing goes where its opening went."""
        known = {alert["id"] for alert in self._outbox.waiting(self._open)} if waiting else set()
        latest = worsened | {alert["id"]: alert for alert in waiting if alert["event"] == "closed"}
        due = []
        for queued in waiting:
            if queued["event"] == "closed":
                if self.target.closings and queued["id"] in known:
                    due.append((queued, queued))
            elif queued["severity"] >= self._least:
                due.append((queued, queued))
            elif (now := latest.get(queued["id"], queued))["severity"] >= self._least:
                due.append((queued, late_opening(now, queued["key"]) | {"examples": queued["examples"]}))
            else:
                known.discard(queued["id"])
        return due

    def _worsened(self, waiting: list[Alert]) -> dict[int, Alert]:
        mild = [alert["id"] for alert in waiting if alert["event"] == "opened" and alert["severity"] < self._least]
        if not mild or time.monotonic() < self._look_at:
            return {}
        self._look_at = time.monotonic() + LOOK_SECONDS
        return {id: group for id, group in (self._route.groups(mild) or {}).items() if not group.get("muted")}

    def _delivered(self, alert: Alert, opening: Alert) -> bool:
        """An alert that the destination objects to waits aside, so that it holds up no other incident."""
        if time.monotonic() < self._refused_until.get(alert["key"], 0.0) and not self._finishing.is_set():
            return False
        try:
            self.destination.send(self._linked(alert), opening)
        except DeliveryError as error:
            if not error.refused:
                raise
            if alert["key"] not in self._refused_until:
                log.warning(f"Incident {alert['id']} was refused by {self.target.shown}: {error}. It is kept.")
            self._refused_until[alert["key"]] = time.monotonic() + LONGEST_PAUSE
            return False
        self._refused_until.pop(alert["key"], None)
        self._succeeded()
        return True

    def _drop(self, closing: Alert, openings: dict[int, Alert]) -> None:
        """In this order, a checkpoint between any two steps leaves nothing behind for good."""
        if opening := openings.pop(closing["id"], None):
            self._outbox.acknowledge(self._open, opening)
            self._outbox.acknowledge(self._queue, opening)
        self._outbox.acknowledge(self._queue, closing)

    def _resend(self) -> None:
        every = self.destination.resend_seconds
        if every is None or time.monotonic() < self._resend_at:
            return
        # The open ones are read first: an opening that arrives in between is then in neither list, or in both.
        openings = self._outbox.waiting(self._open)
        waiting = {alert["id"] for alert in self._outbox.waiting(self._queue)}
        sent = {alert["id"]: alert for alert in openings if alert["id"] not in waiting}
        groups = self._route.groups(sent) if sent else None
        live = [(id, group) for id, group in (sent if groups is None else groups).items() if not group.get("muted")]
        if live:
            self.destination.resend(
                [(self._linked(late_opening(group, sent[id]["key"])), sent[id]) for id, group in live]
            )
            self._succeeded()
        self._resend_at = time.monotonic() + every

    def _forget_closed(self) -> None:
        """Drop the incidents that closed during a run without this destination, unless they still have to be told."""
        openings, waiting = self._outbox.waiting(self._open), self._outbox.waiting(self._queue)
        owed = {queued["id"] for queued, _ in self._due(waiting, {})}
        owed |= {alert["id"] for alert in waiting if alert["event"] == "closed"}
        if openings and (groups := self._route.groups([alert["id"] for alert in openings])) is not None:
            for opening in openings:
                if opening["id"] not in groups and opening["id"] not in owed:
                    self._outbox.acknowledge(self._open, opening)
                    self._outbox.acknowledge(self._queue, opening)

    def _linked(self, alert: Alert) -> Alert:
        return alert | {"link": f"{self._route.page}#incident={alert['id']}"} if self._route.page else alert

    def _succeeded(self) -> None:
        if self._failures:
            log.info(f"Alerts reach {self.target.shown} again.")
        self._failures, self._warned_at, self.progressed_at = 0, -math.inf, time.monotonic()

    def _paused_after(self, error: Exception) -> bool:
        """Back off. Returns False if the run is ending and cannot wait so long."""
        failure = error if isinstance(error, DeliveryError) else DeliveryError(type(error).__name__)
        now = time.monotonic()
        if now - self._warned_at > _REMINDER_SECONDS:
            self._warned_at = now
            log.warning(f"Alerts do not reach {self.target.shown}: {failure}. They are kept, and will be sent again.")
        pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2 ** min(self._failures, 20))
        self._failures, self._look_at = self._failures + 1, 0.0
        cut_short = not self._finishing.is_set() and self._finishing.wait(max(pause, failure.wait))
        until = now + max(failure.wait, 0.0 if cut_short else pause)
        if until > self.progressed_at + self._patience:
            return False
        self._abandoned.wait(max(0.0, until - time.monotonic()))
        return True
