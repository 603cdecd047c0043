"""Copies durable positions to a consumer group, for lag tools. They are never read back."""

import threading
from collections.abc import Mapping

from birchstream_connectors.kafka.cluster import Cluster, Partition
from birchstream_connectors.kafka.connection import Unavailable
from birchstream_connectors.kafka.cursors import Cursor
from birchstream_connectors.kafka.outages import log
from birchstream_connectors.kafka.positions import Position
from birchstream_connectors.source import Positions, SourceError

CLOSING_SECONDS = 2.0
RETRY_SECONDS = 0.2


class GroupMirror:
    """Sends the newest offer on a thread of its own, so that a checkpoint never waits for a broker."""

    def __init__(self, cluster: Cluster) -> None:
        self.cursors: Mapping[str, Cursor] = {}
        """The partitions that are being read: a store may also hold positions of other sources."""
        self._cluster = cluster
        self._pending: dict[Partition, int] | None = None
        self._change = threading.Condition()
        self._thread: threading.Thread | None = None
        self._warned = False

    def offer(self, positions: Positions) -> None:
        own = {
            cursor.partition: Position.parse(positions[key], key)
            for key, cursor in list(self.cursors.items())
            if key in positions
        }
        offsets = {p: at.offset for p, at in own.items() if at.since is None and at.in_topic(p.topic_id)}
        with self._change:
            if offsets and self._cluster.options.group and not self._cluster.closed.is_set():
                self._pending = offsets
                if self._thread is None:
                    self._thread = threading.Thread(target=self._send, name="kafka-group", daemon=True)
                    self._thread.start()

    def close(self) -> None:
        """Give the last offer a moment to arrive."""
        with self._change:
            self._change.wait_for(lambda: self._thread is None, CLOSING_SECONDS)

    def _send(self) -> None:
        sent = None
        while True:
            with self._change:
                if (offsets := self._pending) is sent or offsets is None or self._cluster.closed.is_set():
                    self._thread = None
                    self._change.notify_all()
                    return
            try:
                self._cluster.commit(self._cluster.options.group, offsets)
            except Unavailable:
                self._cluster.closed.wait(RETRY_SECONDS)
                continue
            except SourceError as error:
                if not self._warned:
                    log.warning("%s Lag tools will not see this run; choose another with --group.", error)
                self._warned = True
            sent = offsets
