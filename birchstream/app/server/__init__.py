"""The query server and dashboard.

A request passes `guard.py` (host, token, headers), then `gate.py` (cache, limits), and is answered by `api.py`: if it
is costly, in a process of `workers.py`.
"""

import os
import re
import socket
import sys
from collections.abc import Sequence

from birchstream.errors import BirchstreamError, OptionError, needs
from birchstream.query import reader

with needs("serve"):
    import uvicorn

    from birchstream.app.server.api import application
    from birchstream.app.server.guard import is_loopback

Paths = str | os.PathLike | Sequence[str | os.PathLike]


class Server:
    """Listens from the moment that it is made, and answers while `run` runs. Port 0 takes any free port."""

    def __init__(self, paths: Paths, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
        local = is_loopback(host)
        if not local and not token:
            raise OptionError(f"host: other machines can reach {host!r}, so give --token or set BIRCHSTREAM_TOKEN")
        if token and not re.fullmatch(r"[!-~]+", token):
            raise OptionError("token: must be ASCII letters, digits and punctuation, without spaces")
        store = reader.open(*([paths] if isinstance(paths, str | os.PathLike) else paths))
        app = application(store, token=token, local=local)
        six = ":" in host
        try:
            listener = socket.create_server((host, port), family=socket.AF_INET6 if six else socket.AF_INET)
        except (OSError, OverflowError) as error:
            raise BirchstreamError(f"cannot listen on {host} port {port}: {error}. Choose another --port") from None
        # Connections inherit this. Without it each answer's body waits 40 ms for its headers to be acknowledged.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket = listener
        self.url = f"http://{f'[{host}]' if six else host}:{listener.getsockname()[1]}"
        config = uvicorn.Config(app, ws="none", log_config=None, access_log=False, timeout_graceful_shutdown=3)
        self._server = uvicorn.Server(config)

    def run(self) -> None:
        with self._socket:
            self._server.run([self._socket])

    def stop(self) -> None:
        """Make `run` return. Any thread may call this."""
        self._server.should_exit = True


def serve(paths: Paths, *, host: str = "127.0.0.1", port: int = 8000, token: str | None = None) -> None:
    """Serve one store, or several as one, until interrupted."""
    server = Server(paths, host=host, port=port, token=token)
    print(f"Dashboard at {server.url}/  API at {server.url}/docs", file=sys.stderr, flush=True)
    server.run()
