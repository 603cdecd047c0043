import contextlib
import json
import os
import pty
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
import pytest

import birchstream
from birchstream.app import labelled
from tests.app.cli_support import call, events, start, wait_until

RUN = ("run", "in", "--store", "s", "--ignore", "number")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()
    pq.write_table(events(), "in/a.parquet")
    return tmp_path


def stored_options():
    return birchstream.open("s").newest().facts["options"]


def rows_stored():
    return birchstream.open("s").status()["rows_read"] if os.path.exists("s/manifest.json") else 0


def read(path):
    reader = {".csv": pyarrow.csv.read_csv, ".jsonl": pyarrow.json.read_json}.get(os.path.splitext(path)[1])
    return (reader or pq.read_table)(path)


def test_a_run_shows_roles_alerts_and_accounts_and_then_reads_only_what_is_new():
    first = call(*RUN)
    assert first.code == 0
    assert first.err.count("named by the ignore option") == 1
    assert first.out.count("ALERT") == 1 and "state=down (never seen)" in first.out
    assert "7,200 rows read: 7,200 accepted, 0 rejected" in first.out
    assert "\x1b" not in first.out + first.err
    pq.write_table(events(100, 7200), "in/b.parquet")
    second = call("run", "in", "--store", "s")
    assert "100 new rows" in second.out and "7,300 rows read" in second.out and "ALERT" not in second.out


def test_json_is_alone_on_standard_output():
    result = call(*RUN, "--json")
    assert result.json == birchstream.open("s").status()
    assert "ALERT" in result.err


def test_alerts_are_appended_to_a_file_or_sent_to_standard_output(folder):
    (folder / "alerts.jsonl").write_text('{"earlier": true}\n')
    call(*RUN, "--alerts", "alerts.jsonl")
    earlier, alert = map(json.loads, (folder / "alerts.jsonl").read_text().splitlines())
    assert earlier == {"earlier": True} and alert["reasons"][0]["column"] == "state"
    assert call("run", "in", "--store", "other", "--ignore", "number", "--alerts", "-").json == alert


def test_flags_override_the_file_and_lists_take_commas_or_repeats(folder):
    (folder / "c.toml").write_text(
        'store = "s"\nclusters = 2\nhalf-life = "6h"\nmax_leaves = 300\nignore = ["x"]\n[roles]\nx = "numeric"\n'
    )
    result = call("run", "in", "--config", "c.toml", "--clusters", "3", "--ignore", "number, y", "--ignore", "state")
    assert result.code == 0, result.err
    expected = {"n_clusters": 3, "half_life": "6h", "max_leaves": 300, "roles": {"x": "numeric"}}
    assert stored_options().items() >= (expected | {"ignore": ["number", "y", "state"]}).items()


def test_source_flags_and_a_quoted_name(folder):
    (folder / "t.txt").write_text("title\na,b|c\n" + "".join(f"{i % 7}|{i % 5}\n" for i in range(60)))
    flags = "--format", "csv", "--delimiter", "|", "--skip-rows", "1", "--features", '"a,b"', "--roles", '"a,b=log"'
    columns = call("run", "t.txt", "--store", "s", *flags, "--json").json["columns"]
    assert {column["name"]: column["role"] for column in columns} == {"a,b": "numeric", "c": "context"}


@pytest.mark.parametrize(
    ("arguments", "code", "named"),
    [
        (["in", "--clusters", "0"], 2, "--clusters"),
        (["in", "--half-life", "soon"], 2, "--half-life"),
        (["in", "--method", "best"], 2, "chameleon"),
        (["in", "--roles", "x"], 2, "--roles"),
        (["in", "--time", "tss"], 2, "tss"),
        (["in", "--no-such-flag"], 2, "no-such-flag"),
        (["in", "--sasl-password", "hunter2"], 2, "sasl-password"),
        (["in", "--config", "missing.toml"], 2, "missing.toml"),
        (["in", "--labelled", "out.xlsx"], 2, ".parquet"),
        (["in/a.parquet", "--labelled", "in/../in/a.parquet"], 2, "also a source"),
        (["in", "--labelled", "in/out.parquet"], 2, "also a source"),
        (["**/*.parquet", "--labelled", "out.parquet"], 2, "also a source"),
        (["in", "--labelled", "-", "--alerts", "-"], 2, "different targets"),
        (["in", "--shards", "2"], 2, "--dask"),
        (["in", "--alerts", "nowhere/a.jsonl"], 1, "nowhere"),
        (["missing.csv"], 1, "missing.csv"),
        ([], 2, "SOURCE"),
    ],
)
def test_a_wrong_call_names_its_fault_and_leaves_no_store(arguments, code, named):
    result = call("run", *arguments, "--store", "s")
    assert (result.code, result.out) == (code, "")
    assert named in result.err and "hunter2" not in result.err
    assert sorted(os.listdir()) == ["in"]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("half_lfe = '1h'", "did you mean half_life"),
        ("[kafka]\ntls = true", "no section"),
        ("clusters = 2\nn_clusters = 3", "twice"),
        ("sasl_password = hunter2", "not valid TOML"),
        ("sasl_password = ['hunter2']", "sasl_password"),
        ("ignore = 3", "--ignore"),
    ],
)
def test_a_wrong_config_file(folder, text, named):
    (folder / "c.toml").write_text(text)
    result = call("run", "in", "--store", "s", "--config", "c.toml")
    assert result.code == 2 and named in result.err and "hunter2" not in result.err


def test_kafka_settings_come_from_the_environment(monkeypatch):
    monkeypatch.setenv("BIRCHSTREAM_SASL_MECHANISM", "none")
    assert "--sasl-mechanism" in call(*RUN).err
    assert call(*RUN, "--sasl-mechanism", "PLAIN").code == 0


def test_a_conflicting_option_is_refused_and_the_store_stays():
    call(*RUN, "--frame", "10m")
    result = call(*RUN, "--frame", "1h")
    assert result.code == 2 and "made with '10m'" in result.err and rows_stored() == 7200


def test_a_category_in_a_csv_file_keeps_its_spelling_in_run_and_label(folder):
    (folder / "t.csv").write_text("code,x\n" + "".join(f"{250 + i}.10,{i % 7}\n" for i in range(3000)))
    assert call("run", "t.csv", "--store", "s", "--roles", "code=category", "--labelled", "out.jsonl").code == 0
    for lines in (folder / "out.jsonl").read_text(), call("label", "s", "t.csv", "-o", "-").out:
        assert json.loads(lines.splitlines()[0])["code"] == "250.10"


def test_a_source_folder_is_not_made_a_store():
    assert call("run", "in", "--store", "in/").code == 2 and os.listdir("in") == ["a.parquet"]


def test_a_bare_number_is_seconds_between_checkpoints_as_in_python():
    assert call(*RUN, "--checkpoint-every", "1.5").code == 0 and stored_options()["checkpoint_every"] == "1500ms"


def test_a_second_writer_is_told_and_removes_nothing():
    with birchstream.Engine("s"):
        result = call(*RUN)
    assert result.code == 1 and "locked" in result.err and os.path.exists("s/manifest.json")


@pytest.mark.parametrize("target", ["out.parquet", "out.csv", "out.jsonl", "out/"])
def test_labelled_rows_of_a_resumed_run_follow_the_earlier_ones(target):
    call(*RUN, "--labelled", target)
    pq.write_table(events(100, 7200), "in/b.parquet")
    for _ in range(2):
        assert call(*RUN, "--labelled", target).code == 0
    rows = read(target)
    assert rows.column_names == [*events(1).column_names, "position", "cluster", "score", "group"]
    assert rows["number"].to_pylist() == list(range(7300))
    assert len(set(rows["position"].to_pylist())) == 7300
    assert rows["score"].null_count == 1000 and 30 <= len(rows["group"].drop_null()) <= 50
    assert sorted(os.listdir()) == ["in", target.rstrip("/"), "s"]


def test_earlier_csv_output_keeps_its_text(folder):
    (folder / "out.csv").write_text("number,code\n-1,007\n")
    call(*RUN, "--labelled", "out.csv")
    assert (folder / "out.csv").read_text().splitlines()[1].startswith("-1,007,")


def test_a_file_that_cannot_take_more_rows_is_refused_at_the_start(folder):
    (folder / "out.parquet").write_text("something else")
    assert call(*RUN, "--labelled", "out.parquet").code == 2
    assert (folder / "out.parquet").read_text() == "something else" and not os.path.exists("s")


def test_a_run_on_dask():
    with start(*RUN, "--dask", "local", "--shards", "2", "--alerts", "-") as process:
        out, err = process.communicate(timeout=600)
    assert process.returncode == 0 and "named by the ignore option" in err and "7,200 new rows" in err
    assert json.loads(out)["reasons"][0]["column"] == "state"
    assert call("query", "s", "--json").json["rows"] == 7200


def test_a_line_that_a_crash_cut_short_is_dropped(folder):
    (folder / "out.jsonl").write_text('{"number":-1}\n{"number":0,"x"')
    call(*RUN, "--labelled", "out.jsonl")
    assert read("out.jsonl")["number"].to_pylist() == list(range(-1, 7200))


@pytest.mark.parametrize("target", ["out.parquet", "out.jsonl"])
def test_no_checkpointed_row_is_missing_from_the_labelled_rows_after_a_kill(target):
    with start(*RUN, "--labelled", target, "--follow", "--checkpoint-every", "100ms") as process:
        try:
            wait_until(lambda: rows_stored() == 7200, process)
        finally:
            process.kill()
    pq.write_table(events(100, 7200), "in/b.parquet")
    assert call(*RUN, "--labelled", target).code == 0
    assert read(target)["number"].to_pylist() == list(range(7300))


def test_rows_whose_labels_could_not_be_flushed_are_not_checkpointed(monkeypatch):
    def full(self):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(labelled._Parts, "flush", full)
        assert call(*RUN, "--labelled", "out.parquet").code == 1
    assert call(*RUN, "--labelled", "out.parquet").code == 0
    assert read("out.parquet")["number"].to_pylist() == list(range(7200))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_checkpoints_and_exits_cleanly_while_standard_input_is_open(number):
    lines = events(1500).drop_columns("ts").to_pandas().to_json(orient="records", lines=True)
    flags = "--ignore", "number", "--labelled", "-", "--checkpoint-every", "1h"
    with start("run", "-", "--store", "s", *flags, stdin=subprocess.PIPE) as process:
        try:
            with ThreadPoolExecutor(1) as pool:
                pool.submit(lambda: (process.stdin.write(lines), process.stdin.flush()))
                labels = [json.loads(process.stdout.readline()) for _ in range(1500)]
            process.send_signal(number)
            assert process.wait(120) == 0
        finally:
            process.kill()
        assert "Stopped" in process.stderr.read()
    assert rows_stored() == len(labels)


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_bar_and_its_cursor_back():
    ours, theirs = pty.openpty()
    with start(*RUN, stderr=theirs, env=os.environ | {"TERM": "xterm"}) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError), open(ours, "rb", 0) as terminal:
            while more := terminal.read(4096):
                shown += more
        assert "ALERT" in process.stdout.read()
    assert process.returncode == 0
    assert b"100%" in shown and b"rows/s" in shown and shown.rfind(b"\x1b[?25h") > shown.rfind(b"\x1b[?25l")


def test_label_agrees_with_predict_and_keeps_a_column_of_the_same_name():
    call(*RUN, "--clusters", "3")
    table = events(300, 9000).append_column("score", pa.array(["mine"] * 300))
    pq.write_table(table, "new.parquet")
    result = call("label", "s", "new.parquet", "-o", "out.csv")
    assert result.code == 0 and "source_score" in result.err and "lacks" not in result.err
    rows = read("out.csv")
    assert rows["cluster"].to_pylist() == birchstream.open("s").clusters().predict(table).to_pylist()
    assert len(set(rows["cluster"].to_pylist())) == 3
    assert rows["source_score"].to_pylist() == ["mine"] * 300 and rows["score"].null_count == 0
    lines = call("label", "s", "new.parquet", "-o", "-", "--clusters", "2").out.splitlines()
    assert len({json.loads(line)["cluster"] for line in lines}) == 2
    assert rows_stored() == 7200


def test_label_tells_of_rows_that_it_cannot_label(folder):
    call(*RUN)
    (folder / "new.jsonl").write_text('{"x": 0, "y": 0}\n{"x": "far", "y": 0}\n{broken\n')
    result = call("label", "s", "new.jsonl", "-o", "out.jsonl")
    assert "1 unreadable record" in result.err and "null in 1 row, such as column 'x': 'far'" in result.err
    assert "lacks 1 column of the store's: 'state'" in result.err
    labels = [json.loads(line)["cluster"] for line in (folder / "out.jsonl").read_text().splitlines()]
    assert [label is None for label in labels] == [False, True]
    (folder / "other.csv").write_text("p,q\n1,2\n3,4\n")
    result = call("label", "s", "other.csv", "-o", "none.csv")
    assert result.code == 1 and "'x', 'y', 'state'" in result.err and not os.path.exists("none.csv")
    assert call("label", "s", "new.jsonl", "-o", "new.jsonl").code == 2
    assert call("label", "s", "-o", "none.csv").code == 2


def test_shards_are_queried_labelled_and_merged_as_one():
    call(*RUN)
    pq.write_table(events(1800, 7200), "b.parquet")
    assert call("run", "b.parquet", "--store", "t", "--schema-from", "s").code == 0
    assert call("query", "s", "t", "--json").json["rows"] == 9000
    assert "9,000 rows read" in call("status", "s", "t").out
    assert len(call("label", "s", "t", "b.parquet", "-o", "-").out.splitlines()) == 1800
    assert call("merge", "s", "t", "-o", "both", "--json").json["rows_read"] == 9000
    assert call("query", "both", "--json").json["rows"] == 9000


def test_the_demo_goes_through_kafka_to_alerts_and_labelled_rows(broker):
    source, alerts = (broker.url(broker.create_topic(1)) for _ in range(2))
    assert call("demo", "--to", source).code == 0
    assert (
        call("run", source, "--store", "s", "--stop-at-end", "--alerts", alerts, "--json").json["rows_read"] == 120_000
    )
    sent = call("run", alerts, "--store", "t", "--stop-at-end", "--features", "count", "--labelled", "-")
    ids = [json.loads(line)["id"] for line in sent.out.splitlines()]
    assert ids and ids == birchstream.open("s").anomalies()["id"].to_pylist()
