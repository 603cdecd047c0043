import base64
import json
import logging
import time
from email.utils import formatdate

import pytest

from birchstream.alerts import Delivery, Target, courier, posting
from birchstream.anomaly.table import as_table
from birchstream.errors import OptionError
from birchstream.store.outbox import Outbox
from birchstream_connectors import SourceError
from tests.alerts.support import Receiver, closed, eventually, group, keys, opened


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(courier, "FIRST_PAUSE", 0.02)
    monkeypatch.setattr(courier, "LOOK_SECONDS", 0.0)


def run(targets, alerts, outbox=None, patience=10, **settings):
    """One run of a writer. Returns the outbox as the next run would find it."""
    outbox = outbox or Outbox()
    delivery = Delivery(outbox, targets, **settings)
    outbox.add(alerts)
    delivery.close(patience)
    return Outbox(outbox.parts_with([]))


def test_a_webhook_gets_openings_and_closings_with_a_link():
    with Receiver() as server:
        left = run(server.url, [opened(7), closed(7)], link="https://ops.example/birch/")
    link = {"link": "https://ops.example/birch/#incident=7"}
    assert server.taken == [opened(7) | link, closed(7) | link]
    assert [request["headers"]["Idempotency-Key"] for request in server.requests] == ["opened-7", "closed-7"]
    assert left.names() == []


def test_a_file_gets_closings_only_if_it_asks(tmp_path):
    plain, both = tmp_path / "a#1.jsonl", tmp_path / "b.jsonl"
    assert run([str(plain), f"{both}#events=opened,closed"], [opened(1), closed(1)]).names() == []
    assert json.loads(plain.read_text()) == opened(1)
    assert keys(map(json.loads, both.read_text().splitlines())) == ["opened-1", "closed-1"]
    with pytest.raises(SourceError, match="no such folder"):
        Delivery(Outbox(), str(tmp_path / "missing" / "a.jsonl"))


def test_failures_are_retried_in_order_with_growing_pauses(monkeypatch):
    monkeypatch.setattr(posting, "TIMEOUT_SECONDS", 0.5)
    with Receiver("hang", 500, "hang up", (302, {"Location": "/other"}), 404) as server:
        run(server.url, [opened(1), opened(2), closed(1)])
    assert keys(server.taken) == ["opened-1", "opened-2", "closed-1"]
    assert server.requests[5]["time"] - server.requests[4]["time"] >= 8 * courier.FIRST_PAUSE


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_is_obeyed_even_as_the_run_ends(as_date):
    with Receiver() as server:
        started = time.monotonic()
        server.script = [(429, {"Retry-After": formatdate(time.time() + 2, usegmt=True) if as_date else "1"})]
        run(server.url, [opened(1)])
    assert len(server.taken) == 1
    assert server.requests[1]["time"] - started >= 1


def test_what_is_left_goes_out_after_a_restart_and_holds_up_no_other_destination(caplog):
    with Receiver("hang") as slow, Receiver((429, {"Retry-After": "900"})) as busy, Receiver() as well:
        outbox, urls = Outbox(), [slow.url, busy.url, well.url]
        delivery = Delivery(outbox, urls)
        outbox.add([opened(1), opened(2)])
        eventually(lambda: len(well.taken) == 2 and slow.requests and busy.requests)
        delivery.close(patience=0.3)
        assert (delivery.undelivered, len(busy.requests)) == (4, 1)
        assert "2 alerts have not reached the webhook at 127.0.0.1" in caplog.text
        run(urls[::-1], [closed(1)], Outbox(outbox.parts_with([])))
    assert keys(slow.taken) == keys(busy.taken) == keys(well.taken) == ["opened-1", "opened-2", "closed-1"]


def test_a_corrected_url_takes_over_the_queue():
    with Receiver() as wrong, Receiver() as right:
        wrong.answer = lambda body: 404
        assert run(right.url, [closed(1)], run(wrong.url, [opened(1)], patience=0.1)).names() == []
    assert keys(right.taken) == ["opened-1", "closed-1"]


def test_a_refused_alert_is_kept_and_blocks_no_other():
    with Receiver() as server:
        server.answer = lambda body: 400 if body["id"] == 1 else 200
        left = run(server.url, [opened(1), closed(1), opened(2), closed(2)])
        server.answer = lambda body: 200
        assert run(server.url, [], left).names() == []
    assert keys(server.taken) == ["opened-2", "closed-2", "opened-1", "closed-1"]


def test_an_incident_is_sent_once_it_is_severe_enough():
    groups = [group(1), group(2), group(3)]
    with Receiver() as pager, Receiver() as chat:
        urls, settings = [pager.url, chat.url + "#min_severity=0"], {"anomalies": lambda: as_table(groups)}
        outbox = run(urls, [opened(1), opened(2), opened(3), opened(4, severity=5.0)], min_severity=3, **settings)
        assert keys(pager.taken) == ["opened-4"]
        groups.append(group(4))
        with Delivery(outbox, urls, min_severity=3, **settings):
            groups[0] = group(1, severity=4.0, examples=[{"position": "1", "row": {"context": "hush"}}])
            eventually(lambda: len(pager.taken) == 2)
            outbox.add([closed(1), closed(2), closed(3, severity=9.0), closed(4)])
    assert keys(pager.taken) == ["opened-4", "opened-1", "opened-3", "closed-1", "closed-3", "closed-4"]
    assert [alert["severity"] for alert in pager.taken[1:3]] == [4.0, 9.0]
    assert "hush" not in str(pager.taken)
    assert (len(chat.taken), outbox.names()) == (8, [])


def test_slack_reads_no_markup_in_users_values():
    value = "<!channel> <https://a.example|b> *c* & :x:"
    with Receiver() as server:
        run("slack+" + server.url, [opened(1, where=[("host", value)])], link="http://ops.example")
    [body] = server.taken
    heading, message = (block["text"] for block in body["blocks"])
    assert "<http://ops.example/#incident=1|Incident 1 opened" in heading["text"] and "channel" not in heading["text"]
    assert (message["type"], message["emoji"], body["mrkdwn"]) == ("plain_text", False, False)
    for text in message["text"], body["text"]:
        assert "&lt;!channel&gt; &lt;https://a.example|b&gt; *c* &amp; :x:" in text


def test_secrets_reach_the_server_and_nothing_else(caplog):
    caplog.set_level(logging.DEBUG)
    with Receiver(500, "hang up", 400) as server:
        url = f"http://ann:hush%2F1@{server.address}/hush-é?token=hush3"
        server.answer = lambda body: 403
        left = run(url, [opened(1)], patience=1)
    request = server.requests[0]
    assert request["path"] == "/hush-%C3%A9?token=hush3"
    assert request["headers"]["Authorization"] == "Basic " + base64.b64encode(b"ann:hush/1").decode()
    assert "500 Internal Server Error" in caplog.text
    assert "hush" not in caplog.text + repr(Target.parse(url)) + str(left.parts_with([])[0].table().to_pylist())


@pytest.mark.parametrize(
    "text",
    [
        "slak+https://host/hush",
        "https:/host/hush",
        "https://ann:hush/x@host/",
        "https://ann:12/hush@host/",
        "https://ann:x#hush@host/",
        "https://host/a hush",
        "https://[hush/",
        "http:///hush",
        "https://host/hush#min_severity=high",
        "https://host/hush#events=closed",
        "",
    ],
)
def test_a_wrong_target_is_refused_without_being_repeated(text):
    with pytest.raises(OptionError) as error:
        Target.parse(text)
    assert "hush" not in str(error.value)


def test_a_link_may_not_hold_the_dashboards_token():
    with pytest.raises(OptionError, match="no login, query or token"):
        Delivery(Outbox(), [], link="http://ops.example/#token=hush")
