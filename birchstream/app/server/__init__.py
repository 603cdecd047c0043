"""The query server and dashboard.

A request passes `guard.py` (host, token, headers), then `gate.py` (cache, limits), and is answered by one of the
routes that `api.py` gathers: if it is costly, in a process of `workers.py`.
"""

import functools
import os
import re
import socket
import sys
import threading
from collections.abc import Sequence

from birchstream.errors import BirchstreamError, OptionError, needs
from birchstream.query import reader

with needs("serve"):
    import uvicorn

    from birchstream.app.server.api import application
    from birchstream.app.server.guard import is_loopback

Paths = str | os.PathLike | Sequence[str | os.PathLike]


class Server:
    """Listens from the moment that it is made, and answers in `run`, or after `start`. Port 0 takes a free port."""

    def __init__(self, paths: Paths, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
        local = is_loopback(host)
        if not local and not token:
            raise OptionError(f"host: other machines can reach {host!r}, so give --token or set BIRCHSTREAM_TOKEN")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise OptionError("token: must be ASCII letters, digits and punctuation, without spaces")
        self._paths = [paths] if isinstance(paths, str | os.PathLike) else paths
        self._token, self._local = token, local
        self._thread: threading.Thread | None = None
        six = ":" in host
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if six else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise BirchstreamError(f"cannot listen on {host} port {port}: {error}. Choose another --port") from None
        # Connections inherit this. Without it each answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = listener
        address, port = listener.getsockname()[:2]
        self.url = f"http://{f'[{host}]' if six else host}:{port}"
        self.public_url = f"http://{socket.gethostname()}:{port}" if address in ("0.0.0.0", "::") else self.url
        """An address that others can use, as far as this machine can tell."""

    def run(self) -> None:
        server = self._announced()
        with self._socket:
            server.run([self._socket])

    def start(self) -> None:
        """Answer on a thread of its own, until `close`. The store must exist by now."""
        self._thread = threading.Thread(target=self._announced().run, args=([self._socket],), daemon=True)
        self._thread.start()

    def close(self) -> None:
        if self._thread:
            self._server.should_exit = True
            self._thread.join()
        self._socket.close()

    @functools.cached_property
    def _server(self) -> uvicorn.Server:
        app = application(reader.open(*self._paths), token=self._token, local=self._local)
        return uvicorn.Server(
            uvicorn.Config(app, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=3)
        )

    def _announced(self) -> uvicorn.Server:
        server = self._server
        print(f"Dashboard at {self.url}/  API at {self.url}/docs", file=sys.stderr, flush=True)
        return server


def serve(paths: Paths, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
    """Serve one store, or several as one, until interrupted."""
    Server(paths, host=host, port=port, token=token).run()
