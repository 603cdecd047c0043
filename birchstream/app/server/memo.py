"""Results that several routes share, kept until the next checkpoint."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from birchstream.query.clusters import Clusters
from birchstream.query.reader import Store

_KEPT = 6


class Memo:
    def __init__(self, store: Store) -> None:
        self._store, self._lock = store, threading.Lock()
        self._version = None
        self._slot: Any = functools.lru_cache(_KEPT)(lambda *key: (threading.Lock(), []))

    def facts(self) -> dict[str, Any]:
        return self._once(lambda: self._store.newest().facts, "facts")

    def clusters(self, **options: Any) -> Clusters:
        options = {name: value for name, value in options.items() if value is not None}
        return self._once(lambda: self._store.clusters(**options), "clusters", *options.items())

    def labeller(self, **options: Any) -> Callable:
        asked = any(value is not None for value in options.values())
        return self._once(
            lambda: self._store.labeller(self.clusters(**options) if asked else None), "labeller", *options.items()
        )

    def _once(self, work: Callable[[], Any], *key: Any) -> Any:
        """Threads that want the same result wait for the first of them."""
        with self._lock:
            if (version := self._store.version()) != self._version:
                self._version = version
                self._slot.cache_clear()
            lock, result = self._slot(*key)
        with lock:
            if not result:
                result.append(work())
            return result[0]
