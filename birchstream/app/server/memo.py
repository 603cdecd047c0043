"""Results that several routes share, kept until the next checkpoint."""

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any

from birchstream.alerts.feedback import FILE
from birchstream.app import answers
from birchstream.query.clusters import Clusters
from birchstream.query.reader import Store

_KEPT = 8


class Memo:
    def __init__(self, store: Store) -> None:
        self.store, self._lock = store, threading.Lock()
        self._version: Any = None
        self._slot: Any = functools.lru_cache(_KEPT)(lambda *key: (threading.Lock(), []))

    def version(self) -> Any:
        """A value that changes with each checkpoint, mute and name."""
        return self.store.version(), self.feedback_version()

    def feedback_version(self) -> tuple[int, int] | None:
        with contextlib.suppress(OSError):
            found = (self.store.path / FILE).stat()
            return found.st_ino, found.st_mtime_ns
        return None

    def facts(self) -> dict[str, Any]:
        return self._once(lambda: self.store.newest().facts, "facts")

    def clusters(self, *, overview: bool = False, inside: Sequence[int] = (), **options: Any) -> Clusters:
        options = {name: value for name, value in options.items() if value not in (None, {})}
        if overview or inside:
            whole = self.clusters(**options)
            return self._once(lambda: answers.opened(whole, overview, inside), repr((overview, inside, options)))
        return self._once(lambda: self.store.clusters(**options), "clusters", repr(sorted(options.items())))

    def labeller(self, **options: Any) -> Callable:
        asked = any(value not in (None, {}, []) and value is not False for value in options.values())
        return self._once(
            lambda: self.store.labeller(self.clusters(**options) if asked else None), "labeller", repr(options)
        )

    def _once(self, work: Callable[[], Any], *key: Any) -> Any:
        """Threads that want the same result wait for the first of them."""
        with self._lock:
            if (version := self.version()) != self._version:
                self._version = version
                self._slot.cache_clear()
            lock, result = self._slot(*key)
        with lock:
            if not result:
                result.append(work())
            return result[0]
