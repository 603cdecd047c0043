"""What the dashboard says of its writer, its server and its token, in a real Chromium."""

import contextlib
import os
import re
import shutil
import signal
import time

import httpx
import pyarrow.csv
import pytest
from playwright.sync_api import expect

from birchstream import Engine
from birchstream.app import health
from birchstream_connectors import open_sink
from tests import shops
from tests.app.cli_support import call, start

TABLE, _ = shops.events()


@contextlib.contextmanager
def serving(*arguments, **options):
    """A real process, which must end cleanly on SIGTERM, and the address that it serves."""
    with start(*arguments, "--port", "0", **options) as process:
        try:
            yield process, next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
            process.send_signal(signal.SIGTERM)
            assert "Traceback" not in process.communicate(timeout=120)[1] and process.returncode == 0
        finally:
            process.kill()


def metric(url, name):
    return float(re.search(rf"^birchstream_{name} (.*)", httpx.get(f"{url}/metrics", timeout=60).text, re.M)[1])


def test_the_page_follows_a_writer_from_empty_to_stalled(page, tmp_path, monkeypatch, no_workers):
    with Engine(tmp_path, time="ts") as engine, shops.served(tmp_path) as url:
        page.goto(f"{url}/?view=clusters")
        expect(page.locator("#banner")).to_contain_text("no rows yet")
        engine.ingest(TABLE[:100])
        engine.checkpoint()
        expect(page.locator("#banner")).to_contain_text("Warming up with 100 rows")
        engine.ingest(TABLE[100:5000])
        engine.checkpoint()
        expect(page.locator("#clusters small")).to_contain_text("2 in 5,000 rows")
        expect(page.locator("#banner")).to_be_hidden()
        expect(page.locator("#state")).to_have_text("live")
        monkeypatch.setattr(health, "time", type("Later", (), {"time": lambda: time.time() + 600}))
        expect(page.locator("#banner")).to_contain_text("stalled")
    expect(page.locator("#state")).to_have_text("unreachable")


@pytest.mark.parametrize("rows", [0, 300])
def test_a_short_run_that_has_ended_is_finished(page, tmp_path, no_workers, rows):
    with shops.served(shops.written(tmp_path, TABLE.drop_columns("ts")[:rows])) as url:
        page.goto(url)
        expect(page.locator("#state")).to_have_text("finished")
        expect(page.locator("#banner")).to_contain_text("The run finished")


def test_a_run_that_bad_rows_ended_has_failed_and_says_why(page, tmp_path, no_workers):
    pyarrow.csv.write_csv(TABLE[:3000].select(["ts", "price"]), tmp_path / "in.csv")
    run = "run", tmp_path / "in.csv", "--store", tmp_path / "s"
    assert call(*run).code == 0
    with (tmp_path / "in.csv").open("a") as file:
        file.write("2026-03-01 04:00:00.000000Z,dear\n" * 5000)
    assert call(*run, "--follow").code == 1
    with shops.served(tmp_path / "s") as url:
        page.goto(url)
        expect(page.locator("#state")).to_have_text("failed")
        expect(page.locator("#banner")).to_contain_text("price")
        assert (metric(url, "writer_failed"), metric(url, "writer_running")) == (1, 0)
    assert re.search(r"State +failed\n.*Error: .*price", call("status", tmp_path / "s").out, re.DOTALL)


def test_the_finished_demo_asks_for_its_token_and_a_frozen_server_is_noticed(page, demo, tmp_path):
    token = "50%25off%"
    shutil.copytree(demo, tmp_path / "s")
    environment = os.environ | {"BIRCHSTREAM_TOKEN": token}
    with serving("demo", "--serve", "--store", tmp_path / "s", env=environment) as (process, url):
        page.goto(url)
        expect(page.locator("#login")).to_be_visible()
        page.goto(f"{url}/#token={token}")
        expect(page.locator("#state")).to_have_text("finished")
        assert "off" not in page.url
        process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#state")).to_have_text("unreachable", timeout=12_000)
        finally:
            process.send_signal(signal.SIGCONT)
        expect(page.locator("#state")).to_have_text("finished")


def test_another_store_and_another_token_on_the_same_port(page, shop, tmp_path, no_workers):
    with shops.served(shop, token="first") as url:
        page.goto(f"{url}/#token=first")
        expect(page.locator("#incidents")).to_contain_text("channel")
    other = shops.written(tmp_path, TABLE.drop_columns("channel"), time="ts")
    with shops.served(other, token="second", port=httpx.URL(url).port):
        page.fill("#login input", "second")
        page.click("#login button")
        expect(page.locator("#incidents")).not_to_contain_text("channel")
        expect(page.locator("#volume svg")).to_be_visible()
        expect(page.locator(".error:visible")).to_have_count(0)


def test_a_kafka_writer_whose_broker_goes_away_is_not_live(page, broker, tmp_path):
    with open_sink(topic := broker.url(broker.create_topic())) as sink:
        sink.write(TABLE[:3000])
    with serving("run", topic, "--store", tmp_path / "s", "--serve", "--checkpoint-every", "1s") as (_, url):
        page.goto(url)
        expect(page.locator("#state")).to_have_text("live", timeout=180_000)
        broker.freeze()
        try:
            expect(page.locator("#state")).to_have_text("source unreachable", timeout=90_000)
            assert metric(url, "source_unreachable") == 1
            assert "source unreachable" in call("status", tmp_path / "s").out
        finally:
            broker.thaw()
        expect(page.locator("#state")).to_have_text("live", timeout=90_000)
