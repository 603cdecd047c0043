"""Alerts leave after their checkpoint, at least once, whatever a subscriber does."""

import pyarrow.parquet as pq
import pytest

import birchstream
from birchstream import BirchstreamError, Engine
from birchstream.store import outbox
from tests.streams import awkward

EVENTS = awkward()[:8000]


def keys(alerts):
    return [alert["key"] for alert in alerts]


@pytest.fixture(scope="module")
def expected():
    Engine(on_alert=(alerts := []).append).ingest(EVENTS)
    assert alerts
    return keys(alerts)


def test_an_alert_is_published_after_its_checkpoint(tmp_path, expected):
    stored = []

    def look(alert):
        stored.append(alert["id"] in birchstream.open(tmp_path).anomalies()["id"].to_pylist())

    with Engine(tmp_path, on_alert=look) as engine:
        engine.ingest(EVENTS)
        assert stored == [True] * len(expected)


def test_a_failing_subscriber_gets_its_alerts_later_and_holds_up_no_other(expected, caplog):
    broken, late, prompt = True, [], []

    def flaky(alert):
        if broken:
            raise ConnectionError
        late.append(alert)

    engine = Engine(on_alert=flaky)
    engine.subscribe(prompt.append)
    engine.ingest(EVENTS)
    assert (engine.status()["rows_read"], keys(prompt), late) == (8000, expected, [])
    assert "ConnectionError" in caplog.text
    broken = False
    engine.checkpoint()
    assert keys(late) == keys(prompt) == expected


def test_an_undelivered_alert_outlives_the_process_and_comes_once(tmp_path, expected):
    with Engine(tmp_path, on_alert=lambda alert: 1 / 0) as engine:
        engine.ingest(EVENTS)
    Engine(tmp_path).close()
    alerts = []
    for _ in range(2):
        Engine(tmp_path, on_alert=alerts.append).close()
    assert keys(alerts) == expected


def test_callbacks_may_checkpoint(tmp_path, expected):
    pq.write_table(EVENTS, tmp_path / "events.parquet")
    alerts = []

    def on_alert(alert):
        alerts.append(alert)
        engine.checkpoint()

    with Engine(tmp_path / "store") as engine:
        hooks = {"on_chunk": lambda *_: engine.checkpoint(), "before_checkpoint": engine.checkpoint}
        engine.run(tmp_path / "events.parquet", on_alert=on_alert, **hooks)
    assert len(set(keys(alerts))) == len(alerts) == len(expected)
    assert birchstream.open(tmp_path / "store").status()["rows_read"] == 8000


def test_rows_whose_output_was_lost_are_read_again(tmp_path):
    pq.write_table(EVENTS, tmp_path / "events.parquet")
    with Engine(tmp_path / "store") as engine:
        with pytest.raises(ZeroDivisionError):
            engine.run(tmp_path / "events.parquet", on_chunk=lambda chunk, _: len(chunk.table) and 1 / 0)
        with pytest.raises(BirchstreamError, match="failed halfway"):
            engine.checkpoint()
    facts = birchstream.open(tmp_path / "store").newest().facts
    assert facts["status"]["rows_read"] == 0
    assert (facts["writer"]["state"], facts["writer"]["error"]) == ("failed", "ZeroDivisionError")


def test_a_destination_that_never_answers_holds_a_bounded_queue(monkeypatch):
    monkeypatch.setattr(outbox, "MOST_WAITING", 3)
    box = outbox.Outbox()
    box.attach("pager", lambda alert: alert["id"] % 2)
    box.add([{"id": number} for number in range(10)])
    assert outbox.Outbox(box.parts_with([])).waiting("pager") == [{"id": 5}, {"id": 7}, {"id": 9}]
