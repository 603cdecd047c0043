"""A run with someone watching: its progress, the columns' roles, its alerts and its labelled rows."""

import contextlib
import threading
from typing import Any

import pyarrow as pa

from birchstream.app import startup
from birchstream.app.labelled import Output, beside
from birchstream.app.progress import Meter
from birchstream.app.reports import listings
from birchstream.app.reports.status import roles
from birchstream.app.terminal import err, out, say
from birchstream.engine import Engine
from birchstream.errors import StoreError
from birchstream.query.reader import Store
from birchstream_connectors import Chunk, Source


class Watch:
    def __init__(self, meter: Meter, labelled: Output | None = None, *, stdout_taken: bool = False) -> None:
        self._meter, self._labelled = meter, labelled
        # Only the bar's own console can print around the bar.
        self._console = err if stdout_taken or (meter.live and out.is_terminal) else out
        self._introduced = False

    def run(self, engine: Engine, source: Source, stop: threading.Event) -> dict[str, Any]:
        self._introduce(engine.status())

        def on_chunk(chunk: Chunk, results: pa.Table) -> None:
            self._meter.advance(len(chunk.table) + len(chunk.rejected), chunk.progress, chunk.lag)
            if not len(chunk.table):
                return
            if not self._introduced and results["score"].null_count < len(results):  # Warm-up is over.
                self._introduce(engine.status())
            if self._labelled:
                labels = results.add_column(0, "position", chunk.names())
                self._labelled.write(beside(chunk.table, labels))

        flush = self._labelled.flush if self._labelled else None
        final = engine.run(source, on_alert=self.alert, on_chunk=on_chunk, before_checkpoint=flush, stop=stop)
        self._introduce(final, finished=True)
        return final

    def alert(self, alert: dict[str, Any]) -> None:
        listings.alert(self._console, alert)

    def run_on_dask(self, sources: list[str], store: str, address: str, **settings: Any) -> dict[str, Any]:
        """The arguments are those of `dask_run.run_on_dask`."""
        startup.allow_pandas()  # Dask checks that workers have the same libraries.
        from birchstream.distributed.driver import run_on_dask

        before = 0
        with contextlib.suppress(StoreError):
            before = Store(store).status()["rows_read"]

        def on_progress(news: dict[str, Any]) -> None:
            self._meter.advance(news["rows_read"] - before - self._meter.rows, news["progress"], news["lag"])
            if not self._introduced:
                self._introduce(Store(store).status(), finished=True)

        final = run_on_dask(sources, store, address, on_alert=self.alert, on_progress=on_progress, **settings)
        on_progress({"rows_read": final["rows_read"], "progress": None, "lag": None})
        return final

    def _introduce(self, status: dict[str, Any], *, finished: bool = False) -> None:
        if not self._introduced and status["columns"] and (finished or not status["warming_up"]):
            self._introduced = True
            roles(err, status["columns"], brief=True)
            for remark in status["remarks"]:
                say(err, remark, "dim")
