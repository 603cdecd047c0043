"""The dashboard in a real Chromium."""

import os
import shutil
import time
from urllib.parse import parse_qs, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

import birchstream
from birchstream import Engine
from birchstream.app.server import watch
from tests import shops

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        give_up = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        give_up("The dashboard's tests need chromium on the PATH.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """A page that must raise no error, break no rule of the security policy, and ask no other host."""
    faults = []
    with browser.new_page(viewport={"width": 1400, "height": 1000}) as page:
        page.on("pageerror", lambda error: faults.append(error))
        page.on(
            "console", lambda said: said.type == "error" and "Failed to load" not in said.text and faults.append(said)
        )
        page.on("request", lambda asked: asked.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(asked))
        yield page
    assert not faults


@pytest.fixture(scope="module")
def url(shop):
    with shops.served(shop) as url:
        yield url


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def colours(page, panel):
    script = "nodes => Object.fromEntries(nodes.map(node => [node.dataset.cluster, node.getAttribute('fill')]))"
    return page.locator(f"{panel} [data-cluster][fill]").evaluate_all(script)


def test_every_panel_is_drawn_and_users_text_stays_text(page, url, shop):
    page.goto(url)
    expect(page.locator("#clusters details")).to_have_count(3)
    expect(page.locator("#map circle")).to_have_count(len(birchstream.open(shop).clusters().summary.features))
    expect(page.locator("#timeline .mark")).to_have_count(len(birchstream.open(shop).anomalies()))
    assert colours(page, "#map").items() >= {k: v for k, v in colours(page, "#timeline").items() if k != "-1"}.items()
    expect(page.locator("#clusters")).to_contain_text(shops.MARKUP)
    page.locator("#clusters summary").first.click()
    expect(page.locator("#clusters table")).to_contain_text(shops.ODD_COLUMN)
    page.get_by_label("alone in the timeline").click()
    expect(page.locator("#timeline [data-cluster]")).to_have_count(1)
    page.get_by_label("alone in the timeline").click()
    expect(page.locator("#timeline [data-cluster]")).not_to_have_count(1)
    page.locator("#timeline .mark").last.click()
    expect(page.locator("#anomalies table")).to_contain_text("<script>alert(1)</script>")
    page.select_option("[name=x]", shops.ODD_COLUMN)
    expect(page.locator("#map svg text", has_text=shops.ODD_COLUMN).first).to_have_text(shops.ODD_COLUMN)
    assert page.locator("main img, main script, #tip *").count() == 0 and page.title() == "birchstream"


def test_dragging_queries_a_window_and_the_url_keeps_it(page, url):
    page.goto(url)
    box = page.locator("#timeline .overlay").bounding_box()
    drag(page, *((box["x"] + box["width"] * hour / shops.HOURS, box["y"] + 40) for hour in (1, 3)))
    caption = page.locator("#clusters small")
    expect(caption).to_contain_text("2,000 rows")
    assert parse_qs(urlsplit(page.url).query) == {"start": ["2026-03-01T01:00:00Z"], "end": ["2026-03-01T03:00:00Z"]}
    page.reload()
    expect(caption).to_contain_text("2,000 rows")
    expect(page.locator("#timeline .selection")).to_be_visible()
    page.click("#zoom")
    expect(page.locator("#timeline svg")).to_contain_text("01:30")
    page.click("#reset")
    expect(caption).to_contain_text("12,000 rows")
    page.go_back()
    expect(caption).to_contain_text("2,000 rows")


def test_moving_the_cut_clusters_again(page, url):
    page.goto(url)
    cut = page.locator("#dendrogram .cut")
    box = page.locator("#dendrogram .cut rect").bounding_box()
    floor = page.locator("#dendrogram [data-cluster][fill]").first.bounding_box()["y"]
    drag(page, (box["x"] + 100, box["y"] + 9), (box["x"] + 100, floor - 5))
    count = int(cut.get_attribute("aria-valuenow"))
    assert count > 3 and f"n_clusters={count}&method=ward" in page.url
    expect(page.locator("#clusters details")).to_have_count(count)
    cut.press("ArrowUp")
    expect(page.locator("#clusters details")).to_have_count(count - 1)


def test_a_wrong_question_is_explained(page, url):
    page.goto(f"{url}/?start=<i>soon</i>")
    expect(page.locator("#clusters .error")).to_contain_text("start: '<i>soon</i>' is not a time")


def test_the_page_follows_a_writer_from_empty_to_stalled(page, tmp_path, monkeypatch):
    table, _ = shops.events()
    with Engine(tmp_path, time="ts") as engine, shops.served(tmp_path) as url:
        page.goto(url)
        expect(page.locator("#banner")).to_contain_text("no rows yet")
        engine.ingest(table[:300])
        engine.checkpoint()
        expect(page.locator("#banner")).to_contain_text("Warming up with 300 rows")
        engine.ingest(table[300:5000])
        engine.checkpoint()
        expect(page.locator("#clusters small")).to_contain_text("2 in 5,000 rows")
        expect(page.locator("#banner")).to_be_hidden()
        expect(page.locator("#map g[data-cluster]:not([data-cluster='-1'])")).to_have_count(2)
        before = colours(page, "#map")
        engine.ingest(table[5000:])
        engine.checkpoint()
        expect(page.locator("#map g[data-cluster]:not([data-cluster='-1'])")).to_have_count(3)
        assert colours(page, "#map").items() >= before.items()
        monkeypatch.setattr(watch, "time", type("Later", (), {"time": lambda: time.time() + 600}))
        expect(page.locator("#banner")).to_contain_text("stalled")
    expect(page.locator("#state")).to_have_text("unreachable")


def test_a_token_is_asked_for_or_taken_from_the_address(page, shop):
    with shops.served(shop, token="s3cret") as url:
        page.goto(url)
        page.fill("#login input", "s3cret")
        page.click("#login button")
        expect(page.locator("#clusters details")).to_have_count(3)
        page.evaluate("sessionStorage.clear()")
        page.goto(f"{url}/?n_clusters=2#token=s3cret")
        expect(page.locator("#clusters details")).to_have_count(2)
        assert "s3cret" not in page.url


def test_the_openapi_page_works_offline(page, url):
    page.goto(f"{url}/docs")
    page.get_by_text("/api/status").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("rows_accepted")
