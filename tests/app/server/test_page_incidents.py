"""From an alert's link to its cause, in a real Chromium."""

import json
import subprocess
import time

import httpx
import pytest
from playwright.sync_api import expect

import birchstream
from birchstream import Engine
from birchstream.alerts import Feedback
from birchstream.app import answers
from birchstream.app.demo_stream import requests
from tests import shops
from tests.broker import free_port

PROXY = """daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
    access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    server {{
        listen 127.0.0.1:{port};
        location /ops/shop/ {{ proxy_pass {url}/; proxy_set_header X-Forwarded-Host $http_host; }}
    }}
}}"""


@pytest.fixture(scope="module")
def url(demo):
    with shops.served(demo) as url:
        yield url


@pytest.fixture(scope="module")
def groups(demo):
    return answers.plain(birchstream.open(demo).anomalies())


def naming(groups, value):
    return next(group for group in groups if any(item["value"] == value for item in group["where"]))


def listed(page):
    return [int(link.rpartition("=")[2]) for link in page.locator(".item").evaluate_all("all => all.map(a => a.href)")]


def test_the_open_and_severe_come_first_and_can_be_filtered(page, url, groups):
    page.goto(url)
    expect(page.locator(".item")).to_have_count(len(groups))
    ranked = sorted(
        groups, key=lambda group: (not group["alerted"], group["state"] != "open", -group["severity"], -group["id"])
    )
    assert listed(page) == [group["id"] for group in ranked] and ranked[0]["state"] == "open"
    expect(page.locator("#incident article")).to_contain_text(f"#{ranked[0]['id']} ")
    page.select_option("[name=kind]", "surge")
    expect(page.locator(".item")).to_have_count(sum(group["kind"] == "surge" for group in groups))


def test_an_incidents_link_shows_who_why_the_series_and_the_rows(page, url, demo, groups):
    group = naming(groups, "web-3")
    page.goto(f"{url}/#incident={group['id']}")
    expect(page.locator("#incident h3")).to_contain_text("host = web-3")
    expect(page.locator("#incident figcaption").first).to_contain_text("mean cpu_percent")
    expect(page.locator("#incident .outside").first).to_be_in_viewport()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download rows").click()
    assert json.loads(download.value.path().read_text()) == birchstream.open(demo).anomaly_rows(group["id"]) != []
    page.locator("#incident h3").get_by_role("link", name="web-3").click()
    expect(page.locator(".filter")).to_contain_text("host=web-3")
    expect(page.locator(".item")).to_have_count(len(birchstream.open(demo).anomalies(where={"host": "web-3"})))


def test_every_incident_has_a_mark_of_its_own_that_opens_it(page, url, groups):
    page.goto(url)
    for group in groups:  # In five days' width, they lie on top of each other.
        page.locator(f"#volume [data-incident='{group['id']}']").click()
        expect(page.locator("#incident article")).to_contain_text(f"#{group['id']} ")
        expect(page.locator("#incident h3")).to_be_in_viewport()


def test_periods_are_compared_and_templates_listed(page, url):
    page.goto(f"{url}/?view=compare&start=2026-03-02T16:00&end=2026-03-02T18:00&against=1d")
    expect(page.locator("#comparison")).to_contain_text("Before 2026-03-01 16:00 to 18:00")
    expect(page.locator("#comparison .change").first).to_contain_text("/export")
    page.goto(f"{url}/?view=templates&order=rarest")
    page.locator("#templates code a").first.click()
    expect(page.locator(".filter")).to_contain_text("message=Card gateway timed out on order <*>")
    expect(page.locator("#incident")).to_contain_text("timeout")


def test_an_incident_is_found_muted_and_unmuted_by_keyboard_alone(page, url, demo, groups):
    def tab_to(target):
        expect(target).to_be_visible()
        for _ in range(120):
            if target.evaluate("node => node === document.activeElement"):
                return page.keyboard.press("Enter")
            page.keyboard.press("Tab")
        pytest.fail("the keyboard cannot reach it")

    silence = naming(groups, "web-2")
    page.goto(url)
    tab_to(page.locator(f".item[href$='={silence['id']}']"))
    expect(page.locator("#incident h3")).to_contain_text("web-2")
    tab_to(page.get_by_text("Mute or mark as expected"))
    tab_to(page.get_by_role("button", name="Mute", exact=True))
    expect(page.locator(".item").last).to_contain_text("muted")
    assert [mute.like.group for mute in Feedback(demo).mutes()] == [silence["id"]]
    tab_to(page.get_by_role("link", name="Mutes"))
    tab_to(page.get_by_role("button", name="Undo"))
    expect(page.locator("#mutes")).to_contain_text("No mutes")


def test_what_is_being_read_stays_while_rows_arrive(page, tmp_path, no_workers):
    table = requests()
    with Engine(tmp_path) as engine, shops.served(tmp_path) as url:
        engine.ingest(table[:-300])
        engine.checkpoint()
        page.goto(url)
        page.get_by_text("more rows").click()
        page.get_by_text("Mute or mark as expected").click()
        page.get_by_label("Why").fill("half typed")
        page.locator("#incident .pair li").first.select_text()
        selected, facts = page.evaluate("String(getSelection())"), page.locator("#incident article > p").first
        before = facts.text_content()
        engine.ingest(table[-300:])
        engine.checkpoint()
        expect(facts).not_to_have_text(before)
        assert page.evaluate("String(getSelection())") == selected != ""
        expect(page.locator("#incident table")).to_have_count(2)
        expect(page.get_by_label("Why")).to_have_value("half typed")


def test_behind_a_proxy_under_a_prefix(page, url, demo, nginx, tmp_path):
    (tmp_path / "nginx.conf").write_text(PROXY.format(port=(port := free_port()), url=url))
    front = f"http://127.0.0.1:{port}/ops/shop/"
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]) as proxy:
        try:
            while not (tmp_path / "nginx.pid").exists() and proxy.poll() is None:
                time.sleep(0.02)
            page.goto(front)
            page.locator(".item").last.click()
            expect(page.locator("#incident h3")).to_be_visible()
            assert page.url.startswith(f"{front}#incident=")
            # As a browser asks when the proxy has no TLS.
            origin = {"Origin": f"http://127.0.0.1:{port}"}
            httpx.post(f"{front}api/mutes", json={"kind": "drop"}, headers=origin, trust_env=False).raise_for_status()
            page.get_by_role("link", name="Mutes").click()
            page.get_by_role("button", name="Undo").click()
            expect(page.locator("#mutes")).to_contain_text("No mutes")
            page.get_by_role("link", name="API").click()
            page.get_by_text("/api/status").click()
            page.get_by_role("button", name="Try it out").click()
            page.get_by_role("button", name="Execute").click()
            expect(page.locator(".live-responses-table")).to_contain_text("rows_accepted")
        finally:
            proxy.terminate()
