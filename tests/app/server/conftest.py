import os
import shutil

import pytest

from birchstream import Engine
from birchstream.app.demo_stream import ROWS, STREAM, requests
from birchstream.app.server import workers
from tests import shops


@pytest.fixture(scope="session")
def shop(tmp_path_factory):
    """A closed store of three clusters and an incident."""
    table = shops.with_incident(shops.events()[0])
    return shops.written(tmp_path_factory.mktemp("shop"), table, time="ts", n_clusters=3)


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """A closed store of the demo's stream, which has hosts, messages and every kind of incident."""
    with Engine(folder := tmp_path_factory.mktemp("demo")) as engine:
        engine.ingest(requests(), position={STREAM: ROWS})
    return folder


@pytest.fixture
def no_workers(monkeypatch):
    """A server answers costly requests itself, which spares a test the start of two processes."""

    async def answer(self, scope, body):
        make, *arguments = self._recipe
        self.app = getattr(self, "app", None) or make(*arguments)
        asked = {key: scope[key] for key in ("method", "path", "query_string")} | {"type": "http", "headers": []}
        return await workers.whole_answer(self.app, asked, body)

    monkeypatch.setattr(workers.Workers, "answer", answer)


def program(name):
    if not (path := shutil.which(name) or shutil.which(name, path="/usr/sbin")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(f"This test needs {name} on the PATH.")
    return path


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, its thread can start no other event loop."""
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)
    chromium = shutil.which("chromium-browser") or program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def nginx():
    return program("nginx")


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no rule of the security policy, and ask no other host."""
    faults, own = [], ("http://127.0.0.1:", "data:", "blob:")
    with browser.new_page(viewport={"width": 1280, "height": 800}) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda said: said.type == "error" and "Failed to load" not in said.text and faults.append(said)
        )
        page.on("request", lambda asked: asked.url.startswith(own) or faults.append(asked))
        yield page
    assert not faults
