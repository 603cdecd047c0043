"""Reaching a Dask cluster, or starting one on this machine."""

import contextlib
import logging
import signal
from collections.abc import Iterator
from typing import Any

from birchstream._kernels.threads import thread_count
from birchstream.errors import BirchstreamError, OptionError

_CONNECT_SECONDS, _WORKER_SECONDS = 10, 60
_LONG_TASKS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
}
"""Dask's defaults sample each task every 10 ms, and hand memory back that the next batch needs again."""


@contextlib.contextmanager
def connected(client: Any) -> Iterator[Any]:
    """A client for "local" or an address, closed afterwards, or the client that was given, left open."""
    from distributed import Client

    with contextlib.ExitStack() as stack:
        if client == "local":
            client = stack.enter_context(local_cluster(thread_count(-1)))
        elif isinstance(client, str):
            try:
                client = stack.enter_context(Client(client, timeout=_CONNECT_SECONDS, set_as_default=False))
            except ValueError:
                raise OptionError(f'dask: {client!r} is not "local" or an address like tcp://host:8786') from None
            except OSError:
                raise BirchstreamError(f"No Dask scheduler answers at {client}.") from None
        elif not isinstance(client, Client):
            raise OptionError(f'dask: give a Client, an address or "local", not a {type(client).__name__}')
        yield client


@contextlib.contextmanager
def local_cluster(workers: int) -> Iterator[Any]:
    """The client of so many single-thread processes, which listen on loopback only."""
    import dask
    from distributed import Client, LocalCluster

    with (
        dask.config.set(_LONG_TASKS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            # Even without a dashboard the scheduler serves HTTP, by default on port 8787.
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.ERROR,
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        # Ctrl-C reaches every process of the terminal's group, and the workers should finish their checkpoints.
        client.run(_ignore_interrupts)
        yield client


def workers_of(client: Any) -> list[str]:
    """The workers' addresses, once there is one."""
    try:
        client.wait_for_workers(1, timeout=_WORKER_SECONDS)
    except TimeoutError:
        raise BirchstreamError(f"The Dask cluster has had no worker for {_WORKER_SECONDS} seconds.") from None
    return sorted(client.nthreads())


def _ignore_interrupts() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
