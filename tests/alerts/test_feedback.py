import subprocess
import sys

import pytest

from birchstream.alerts import Feedback
from birchstream.anomaly.table import as_table
from birchstream.errors import OptionError, StoreError
from birchstream.store.manifest import CURRENT
from tests.alerts.support import closed, eventually, group, keys, opened, reason

A, B = ("host", "a"), ("host", "b")


@pytest.fixture
def store(tmp_path):
    (tmp_path / CURRENT).touch()
    return tmp_path


def screened(writer, alerts, *groups):
    return keys(writer.screen(alerts, lambda: as_table(list(groups))))


def is_silenced(store, **fields):
    return not screened(Feedback(store), [opened(99, **fields)], group(99, **fields))


@pytest.mark.parametrize(
    ("mutes", "fields", "silenced"),
    [
        ([{"where": dict([A])}], {"where": [A, ("path", "/x")]}, True),
        ([{"where": dict([A])}], {"where": [B]}, False),
        ([{"where": dict([A])}], {"where": []}, False),
        ([{"where": dict([A])}], {"share": 0.2}, False),
        ([{"where": dict([A])}], {"where": [A, B], "share": 0.5}, False),
        ([{"where": dict([A])}, {"where": dict([B])}], {"where": [A, B], "share": 0.4}, True),
        ([{"kind": "shift"}], {}, True),
        ([{"kind": "surge", "where": dict([A])}], {}, False),
        ([{"column": "latency"}], {"reasons": [reason(), reason("cpu", strength=1.0)]}, True),
        ([{"column": "cpu"}], {"reasons": [reason(), reason("cpu", strength=1.0)]}, False),
        ([{"column": "latency"}], {"reasons": [reason(), reason("cpu")]}, False),
        ([{"column": "latency"}, {"column": "cpu"}], {"reasons": [reason(), reason("cpu")]}, True),
    ],
)
def test_a_mute_silences_only_what_it_covers_whole(store, mutes, fields, silenced):
    for conditions in mutes:
        Feedback(store).mute(**conditions)
    assert is_silenced(store, **fields) == silenced


@pytest.mark.parametrize(
    ("fields", "silenced"),
    [
        ({"severity": 4.0, "reasons": [reason(value=700.0)]}, True),
        ({"severity": 20.0}, False),
        ({"reasons": [reason(value=1.0)]}, False),
        ({"reasons": [reason(), reason("errors")]}, False),
        ({"where": [B]}, False),
        ({"where": [A, B]}, False),
        ({"where": []}, False),
        ({"kind": "unusual"}, False),
    ],
)
def test_the_like_of_an_expected_group_raises_no_alert(store, fields, silenced):
    assert str(Feedback(store).expect(closed(1), note="backup")) == "kind shift, like incident 1, for good (backup)"
    assert is_silenced(store, **fields) == silenced


def test_a_muted_incident_is_marked_for_good_and_only_its_closing_is_dropped(store):
    writer, user = Feedback(store), Feedback(store)
    assert screened(writer, [opened(1)], group(1)) == ["opened-1"]
    mute = user.mute(dict([A]))
    groups = [group(1), group(2), group(3, where=[B])]
    assert screened(writer, [opened(2), opened(3, where=[B])], *groups) == ["opened-3"]
    assert user.marked(as_table(groups))["muted"].to_pylist() == [True, True, False]
    assert screened(Feedback(store), [closed(1), closed(2)]) == ["closed-1"]
    user.unmute(mute.id)
    assert user.marked(as_table([group(1, state="closed"), group(2, state="closed")]))["muted"].to_pylist() == [0, 1]
    assert user.mutes() == []
    assert user.mute(kind="drop").id != mute.id


def test_an_incident_that_outlasts_its_mute_alerts_even_through_a_crash(store):
    writer = Feedback(store)
    mute = writer.mute(dict([A]), duration="1h")
    assert screened(writer, [opened(1)], group(1)) == []
    writer.unmute(mute.id)
    writer.mute(dict([A]), duration="50ms")
    eventually(lambda: not writer.mutes())
    assert screened(writer, [], group(1)) == ["opened-1"]
    restarted = Feedback(store)
    stored = group(1, examples=[{"position": "1", "row": {"context": "must not leave"}}])
    assert restarted.screen([], lambda: as_table([stored])) == [opened(1)]
    assert screened(restarted, [], group(1)) == []
    assert screened(restarted, [closed(1)]) == ["closed-1"]


def test_an_incident_that_outgrows_its_mute_alerts(store):
    Feedback(store).mute(dict([A]))
    assert screened(Feedback(store), [opened(1), closed(1, where=[A, B])]) == ["opened-1", "closed-1"]


def test_processes_change_it_at_once_and_lose_nothing(store):
    script = "import sys, birchstream.alerts as a\nfor n in range(int(sys.argv[2]), 60, 3):\n"
    script += "    a.Feedback(sys.argv[1]).name(n, f'cluster {n}')"
    others = [subprocess.Popen([sys.executable, "-c", script, store, start]) for start in "01"]
    feedback = Feedback(store)
    eventually(feedback.names)
    for number in range(2, 60, 3):
        feedback.name(number, f"cluster {number}")
    assert [other.wait() for other in others] == [0, 0]
    feedback.name(0, None)
    assert feedback.names() == {number: f"cluster {number}" for number in range(1, 60)}


def test_a_damaged_file_silences_nothing_and_says_so(store, caplog):
    Feedback(store).mute(kind="shift")
    (store / "feedback.json").write_text('{"mutes": [')
    assert not is_silenced(store)
    assert "feedback.json is damaged" in caplog.text
    with pytest.raises(StoreError, match="damaged"):
        Feedback(store).name(1, "a")


def test_wrong_requests_change_nothing(store, tmp_path):
    feedback = Feedback(store)
    for wrong in (
        feedback.mute,
        lambda: feedback.mute(kind="loud"),
        lambda: feedback.mute(column="a", duration="soon"),
        lambda: feedback.mute(column="a", duration="0s"),
        lambda: feedback.mute({"host": "\udc80"}),
        lambda: feedback.mute(column="a" * 2000),
        lambda: feedback.unmute(1),
        lambda: feedback.name(1, "\x1b[2J"),
    ):
        with pytest.raises(OptionError):
            wrong()
    assert not (store / "feedback.json").exists()
    with pytest.raises(StoreError, match="no store"):
        Feedback(tmp_path / "elsewhere").mute(kind="drop")
    assert Feedback(None).mutes() == [] and not is_silenced(None)
