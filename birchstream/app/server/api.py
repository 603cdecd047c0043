"""The application: its pages and routes, behind the guard and the gate."""

import asyncio
import contextlib
import importlib.metadata
from collections.abc import AsyncIterator
from pathlib import Path

from fastapi import FastAPI, Response, Security
from fastapi.responses import FileResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles

from birchstream.app import answers
from birchstream.app.server import feedback, monitoring, panels, queries
from birchstream.app.server.gate import Gate
from birchstream.app.server.guard import Guard
from birchstream.app.server.memo import Memo
from birchstream.app.server.responses import as_response, explain_errors
from birchstream.app.server.workers import Workers
from birchstream.errors import BirchstreamError
from birchstream.query.reader import Store

_STATIC = Path(__file__).with_name("static")


def application(store: Store, *, token: str | None = None, local: bool = True) -> FastAPI:
    """The ASGI application. Unless it is `local`, it takes any Host header."""
    memo, workers = Memo(store), Workers(_worker_application, *store.paths)

    def load_kernels() -> None:
        with contextlib.suppress(BirchstreamError, OSError):
            answers.clusters(memo.clusters())

    @contextlib.asynccontextmanager
    async def warmed(_: FastAPI) -> AsyncIterator[None]:
        asyncio.get_running_loop().run_in_executor(None, load_kernels)
        starting = asyncio.create_task(workers.start("/api/profiles"))
        yield
        starting.cancel()

    version = importlib.metadata.version("birchstream")
    app = FastAPI(
        title="birchstream", version=version, docs_url=None, redoc_url=None, servers=[{"url": "."}], lifespan=warmed
    )

    @app.get("/healthz", tags=["monitoring"])
    async def healthz() -> Response:
        """Whether the server is up. It needs no token."""
        return as_response({"status": "ok"})

    @app.get("/", include_in_schema=False)
    async def dashboard() -> Response:
        return FileResponse(_STATIC / "index.html")

    @app.get("/docs", include_in_schema=False)
    async def docs() -> Response:
        return FileResponse(_STATIC / "docs.html")

    # This only tells the OpenAPI page to ask for the token. The guard is what checks it.
    _add_routes(app, memo, [Security(HTTPBearer(auto_error=False))] if token else [])
    app.mount("/static/swagger", StaticFiles(packages=[("fastapi_swagger", "resources")]))
    app.mount("/static", StaticFiles(directory=_STATIC))
    app.add_middleware(Gate, version=memo.version, costly=workers.answer)
    app.add_middleware(Guard, token=token, local=local)
    return app


def _worker_application(*paths: Path) -> FastAPI:
    _add_routes(app := FastAPI(), Memo(Store(*paths)), [])
    return app


def _add_routes(app: FastAPI, memo: Memo, dependencies: list) -> None:
    for routes in queries.router(memo), panels.router(memo), feedback.router(memo.store), monitoring.router(memo):
        app.include_router(routes, dependencies=dependencies)
    explain_errors(app)
