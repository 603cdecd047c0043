"""Costly requests are answered in other processes, since a process can be ended in a kernel and a thread cannot."""

import asyncio
import functools
import os
import signal
from collections.abc import Callable

import anyio
from anyio import to_process
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Scope

from birchstream.app import startup
from birchstream.errors import BirchstreamError

WORKERS = 2
QUERY_SECONDS = 60
"""For the wait and the work together."""


class Workers:
    """Each process makes its own application, as `make(*arguments)`, and keeps it for later requests."""

    def __init__(self, make: Callable[..., ASGIApp], *arguments: object) -> None:
        self._recipe, self._limiter = (make, *arguments), anyio.CapacityLimiter(WORKERS)
        # A worker starts as `python -m`, which would import from the working directory.
        os.environ["PYTHONSAFEPATH"] = "1"

    async def answer(self, scope: Scope, body: bytes) -> Response:
        asked = {key: scope[key] for key in ("method", "path", "query_string")} | {"type": "http", "headers": []}
        try:
            with anyio.move_on_after(QUERY_SECONDS):
                return await to_process.run_sync(
                    _work, self._recipe, asked, body, cancellable=True, limiter=self._limiter
                )
            detail = f"No answer within {QUERY_SECONDS} s. Ask for less, or use the command line, which has no limit"
        except anyio.BrokenWorkerProcess:
            detail = "The process that worked on this query died, perhaps for lack of memory"
        except (BirchstreamError, OSError) as error:
            detail = str(error)
        return JSONResponse({"detail": detail}, 503)

    async def start(self, path: str) -> None:
        """Have every process answer one request, so that no client waits for libraries to load."""
        scope = {"method": "GET", "path": path, "query_string": b""}
        await asyncio.gather(*(self.answer(scope, b"") for _ in range(WORKERS)))


async def whole_answer(app: ASGIApp, scope: Scope, body: bytes = b"") -> Response:
    """An application's answer, which can be sent to any number of clients."""
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        sent.append(message)

    await app(scope, receive, send)
    answer = Response(b"".join(message["body"] for message in sent[1:]), sent[0]["status"])
    answer.raw_headers = sent[0]["headers"]
    return answer


def _work(recipe: tuple, scope: Scope, body: bytes) -> Response:
    runner, app = _made(*recipe)
    return runner.run(whole_answer(app, scope, body))


@functools.cache
def _made(make: Callable[..., ASGIApp], *arguments: object) -> tuple[asyncio.Runner, ASGIApp]:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C reaches the whole group, and the server ends its workers.
    startup.hasten()
    return asyncio.Runner(), make(*arguments)
