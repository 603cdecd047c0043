"""The dashboard's view of clusters, in a real Chromium."""

from urllib.parse import parse_qs, urlsplit

import numpy as np
import pyarrow as pa
import pytest
from playwright.sync_api import expect

import birchstream
from tests import shops

LONG = "kubernetes.pod.container.resources.limits." * 2


@pytest.fixture(scope="module")
def url(shop):
    with shops.served(shop) as url:
        yield f"{url}/?view=clusters"


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=4)
    page.mouse.up()


def drag_across(page, *shares):
    box = page.locator("#timeline .overlay").bounding_box()
    drag(page, *((box["x"] + box["width"] * share, box["y"] + 40) for share in shares))


def colours(page, panel):
    script = "nodes => Object.fromEntries(nodes.map(node => [node.dataset.cluster, node.getAttribute('fill')]))"
    return page.locator(f"{panel} [data-cluster][fill]:not([data-cluster='-1'])").evaluate_all(script)


def expect_agreement(page, count):
    expect(page.locator("#clusters details")).to_have_count(count)
    expect(page.locator(".waiting:visible")).to_have_count(0)
    listed = page.locator("#clusters details").evaluate_all("nodes => nodes.map(node => node.id.slice(8))")
    assert colours(page, "#map") == colours(page, "#timeline") == colours(page, "#dendrogram")
    assert set(colours(page, "#map")) == set(listed)


def test_every_panel_is_drawn_and_users_text_stays_text(page, url, shop):
    page.goto(url)
    expect_agreement(page, 3)
    expect(page.locator("#map circle")).to_have_count(len(birchstream.open(shop).clusters().summary.features))
    expect(page.locator("#clusters")).to_contain_text(shops.MARKUP)
    page.locator("#clusters summary .id").first.click()
    expect(page.locator("#clusters .centre")).to_contain_text(shops.ODD_COLUMN)
    page.select_option("[name=x]", shops.ODD_COLUMN)
    expect(page.locator("#map svg text", has_text=shops.ODD_COLUMN).first).to_have_text(shops.ODD_COLUMN)
    last = max(birchstream.open(shop).anomalies().to_pylist(), key=lambda group: group["first_seen"])
    page.locator(f"#timeline [data-incident='{last['id']}']").click()
    expect(page.locator("#incident h3")).to_be_in_viewport()
    page.get_by_role("link", name="<script>alert(1)</script>").first.click()
    expect(page.locator("main")).to_contain_text("<script>alert(1)</script>")
    assert page.locator("main img, main script, #tip *").count() == 0 and "hacked" not in page.title()


def test_dragging_queries_a_window_also_after_a_zoom_and_the_url_keeps_it(page, url):
    page.goto(url)
    drag_across(page, 1 / 12, 3 / 12)
    caption = page.locator("#clusters small")
    expect(caption).to_contain_text("2,000 rows")
    assert parse_qs(urlsplit(page.url).query)["start"] == ["2026-03-01T01:00:00Z"]
    page.reload()
    expect(caption).to_contain_text("2,000 rows")
    expect(page.locator("#timeline .window")).to_be_visible()
    page.click("#zoom")
    expect(page.locator("#timeline svg")).to_contain_text("01:30")
    drag_across(page, 0.25, 0.75)
    expect(caption).to_contain_text("1,000 rows, 2026-03-01 01:30 to 02:30")
    page.click("#reset")
    expect(caption).to_contain_text("12,000 rows")
    page.go_back()
    expect(caption).to_contain_text("1,000 rows")


def test_all_panels_show_a_windows_own_clusters_and_back_undoes_showing_one_alone(page, url):
    page.goto(f"{url}&start=2026-03-01T01:00&end=2026-03-01T03:00&n_clusters=5")
    expect_agreement(page, 5)
    page.locator("#clusters summary .id", has_text="q").first.click()
    alone = page.get_by_label("alone in the timeline")
    alone.click()
    expect(page.locator("#timeline [data-cluster]")).to_have_count(1)
    page.go_back()
    expect(alone).not_to_be_checked()
    expect_agreement(page, 5)


def test_moving_the_cut_clusters_again_and_clicking_it_does_nothing(page, url):
    page.goto(url)
    cut = page.locator("#dendrogram .cut")
    cut.click()
    assert page.url == url
    box = page.locator("#dendrogram .cut rect").bounding_box()
    floor = page.locator("#dendrogram [data-cluster][fill]").first.bounding_box()["y"]
    drag(page, (box["x"] + 100, box["y"] + 9), (box["x"] + 100, floor - 5))
    count = int(cut.get_attribute("aria-valuenow"))
    assert count > 3 and f"n_clusters={count}" in page.url
    expect(page.locator("#clusters details")).to_have_count(count)
    expect(page.locator(".waiting:visible")).to_have_count(0)
    cut.press("ArrowUp")
    expect(page.locator("#clusters details")).to_have_count(count - 1)


def test_a_cluster_is_named_and_opened(page, url, shop):
    page.goto(url)
    page.locator("#clusters summary .id").first.click()
    page.get_by_label("Name", exact=True).fill("<i>cheap</i>")
    page.get_by_role("button", name="Save name").click()
    expect(page.locator("#clusters summary").first).to_contain_text("<i>cheap</i>")
    assert birchstream.open(shop).clusters().table["name"][0].as_py() == "<i>cheap</i>"
    page.get_by_role("link", name="Its parts").click()
    expect(page.locator("#clusters")).to_contain_text("the parts of one cluster")
    page.get_by_role("link", name="Mutes").click()
    page.locator("#names").get_by_role("button", name="Undo").click()
    expect(page.locator("#names")).to_contain_text("None has been given a name")


def test_a_wrong_question_is_explained(page, url):
    page.goto(f"{url}&start=<i>soon</i>")
    expect(page.locator("#clusters .error")).to_contain_text("start: '<i>soon</i>' is not a time")


def test_a_stream_without_time_with_long_names_a_flag_and_noise(page, tmp_path, no_workers):
    random, number = np.random.default_rng(0), np.arange(9000)
    kind, struck = number % 3, (number >= 6000) & (number < 6200) & (number % 4 == 0)
    size = random.normal(20 * kind, 1) + 300 * struck + 10_000 * (number % 2000 == 999) * random.random(9000)
    table = pa.table({f"{LONG}size": size, f"{LONG}cached": kind != 0, "y": random.normal(20 * (kind == 1), 1)})
    store = shops.written(tmp_path / "s", table, roles={f"{LONG}size": "numeric"}, refresh_every=2000)
    with shops.served(store) as url:
        page.goto(f"{url}/?n_clusters=6")
        expect_agreement(page, 6)
        amounts = page.locator("#clusters .amount").all_text_contents()
        assert len(amounts) == 7 and sum(int(each.replace(",", "")) for each in amounts) == 9000
        expect(page.locator("#clusters")).to_contain_text("cached = false 100%")
        expect(page.locator("#clusters")).not_to_contain_text("true 0%")

        page.set_viewport_size({"width": 360, "height": 740})
        page.locator("#clusters summary .id").first.click()
        expect(page.locator("#clusters .centre")).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        cut_off = "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth).length"
        assert page.locator("#clusters .line, #clusters .centre td").evaluate_all(cut_off) == 0

        page.goto(url)
        expect(page.locator("#incidents .item").first).to_contain_text("rows 6,0")
        expect(page.locator("#volume .mark")).to_have_count(len(birchstream.open(store).anomalies()))
        page.locator("#incidents .item").first.click()
        expect(page.locator("#incident h3")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_openapi_page_works_offline(page, url):
    page.goto(url.replace("?view=clusters", "docs"))
    page.get_by_text("/api/status").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text("rows_accepted")
