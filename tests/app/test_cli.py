import os
import re
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import typer

import birchstream
from birchstream.app import answers, settings, terminal
from birchstream.app.cli import app
from birchstream.errors import needs
from tests.app.cli_support import call, events, start, wait_until
from tests.streams import leaves

DOCS = Path(__file__).parents[2] / "docs"
HOURS = "2026-01-01T00:00/2026-01-01T01:00", "2026-01-01T01:00/2026-01-01T02:00"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("cli") / "store"
    with birchstream.Engine(path, ignore=["number"], n_clusters=3) as engine:
        engine.ingest(events())
        engine.ingest(events(60, 7200).set_column(1, "x", pa.array([np.inf] * 60)))
    return path


def made(folder, table, **options):
    with birchstream.Engine(folder / "s", **options) as engine:
        engine.ingest(table)
    return folder / "s"


def test_a_first_run_says_that_it_compiles_and_leaves_nothing_for_the_second(tmp_path):
    pq.write_table(events(), tmp_path / "events.parquet")
    # Its second process must not take this for the library.
    (tmp_path / "numba.py").write_text("open('imported', 'w')")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    program = Path(sys.executable).with_name("birchstream")
    first, second = (
        subprocess.run(
            [program, "run", "events.parquet", "--store", name], cwd=tmp_path, env=environment, capture_output=True
        )
        for name in "ab"
    )
    assert (first.returncode, second.returncode) == (0, 0)
    assert b"Compiling" in first.stderr and b"Compiling" not in second.stderr
    assert not (tmp_path / "imported").exists()
    assert leaves(birchstream.open(tmp_path / "a").clusters()) == leaves(birchstream.open(tmp_path / "b").clusters())


def test_query_gives_the_clusters_with_their_quality(store):
    answer = call("query", store, "--json").json
    assert answer["rows"] == 7200 == answer["noise"] + sum(cluster["count"] for cluster in answer["clusters"])
    assert answer["start"] == "2026-01-01T00:00:00Z" and answer["validity"]["silhouette"] > 0.7
    assert sorted(round(cluster["center"]["x"]) for cluster in answer["clusters"]) == [0, 10, 20]
    assert all(cluster["stability"] > 0.9 for cluster in answer["clusters"])
    assert "Why" in call("query", store, "--clusters", "auto").out
    assert re.search(r"3 clusters in 7,200 rows.*± 0\.\d.*Silhouette", call("query", store).out, re.DOTALL)


def test_query_options(store):
    def ask(*options):
        return call("query", store, "--json", *options).json

    assert ask("--start", "2026-01-01T00:30", "--end", "2026-01-01T01:45+01:00")["rows"] == 900
    assert ask("--start", "2026-01-01t01:00z")["rows"] == 3600
    assert 3600 <= ask("--start", "-1h")["rows"] <= 3900
    assert len(ask("--clusters", "2", "--method", "ward")["clusters"]) == 2
    first = call("snapshots", store, "--json").json[0]
    assert ask("--snapshot", first["snapshot"])["rows"] == first["rows"]
    assert call("query", store, "--start", "2030-01-01").out.startswith("No rows")
    assert "The store has 3 clusters in 7,200 rows, 2026-01-01" in call("query", store, "--end", "2020-01-01").out
    assert call("query", store, "--columns", "state").out.splitlines()[1].split()[-2:] == ["stable", "state"]


@pytest.mark.parametrize(
    ("command", "text"),
    [("anomalies", "state down (never seen)"), ("changes", "born"), ("snapshots", "1,000"), ("rejected", "row:7259")],
)
def test_each_listing_as_a_table_and_as_json(store, command, text):
    assert text in call(command, store).out
    listed, table = call(command, store, "--json").json, getattr(birchstream.open(store), command)()
    assert [row[table.column_names[0]] for row in listed] == answers.plain(table.column(0).to_pylist())
    assert call(command, store, "--json", "--limit", "1").json == listed[-1:]


def test_a_long_listing_says_what_it_leaves_out_and_an_empty_one_says_so(store):
    assert "The last 50 of 60 rejected rows" in call("rejected", store).out
    assert call("anomalies", store, "--end", "2026-01-01T01:00").out == "No anomaly groups.\n"


def test_status(store):
    assert call("status", store, "--json").json == birchstream.open(store).status()
    text = call("status", store).out
    assert "7,260 rows read: 7,200 accepted, 60 rejected" in text and re.search(r"state +category", text)


def test_diff_of_windows_and_of_snapshots(store):
    (change,) = call("diff", store, "--before", HOURS[0], "--after", HOURS[1], "--json").json
    assert (change["name"], change["changes"], change["count_after"]) == ("state=down", ["new"], 50)
    assert f"1. {change['message']}" in call("diff", store, "--before", HOURS[0], "--after", HOURS[1]).out
    assert "No change" in call("diff", store, "--before", "/-100m", "--after", "-100m/-80m").out
    first = call("snapshots", store, "--json").json[0]["snapshot"]
    assert {row["name"] for row in call("diff", store, "--before", first, "--json").json} <= {"state=down"}


@pytest.mark.parametrize("command", ["query", "anomalies", "changes", "snapshots", "rejected", "status"])
def test_an_empty_store_answers_and_a_missing_one_fails(tmp_path, command):
    birchstream.Engine(tmp_path / "s").close()
    assert call(command, tmp_path / "s").code == call(command, tmp_path / "s", "--json").code == 0
    result = call(command, tmp_path / "none")
    assert result.code == 1 and "not a birchstream store" in result.err


@pytest.mark.parametrize(
    "arguments",
    [
        ["query", "--start", "yesterday"],
        ["query", "--start", "1767011200000"],
        ["query", "--start", "-1h", "--end", "-2h"],
        ["query", "--snapshot", "999"],
        ["query", "--clusters", "many"],
        ["query", "--method", "best"],
        ["query", "--columns", "z"],
        ["diff", "--before", "2026-01-01"],
        ["diff"],
        ["plot", "-o", "p.png", "--kind", "pie"],
        ["plot", "-o", "no/folder/p.png"],
        ["plot", "-o", "p.png", "--x", "z"],
        ["serve", "--port", "70000"],
    ],
)
def test_a_wrong_question_exits_with_2(store, arguments):
    result = call(*arguments, store)
    assert (result.code, result.out) == (2, "") and result.err


def test_an_unexpected_error_is_one_line(store, monkeypatch):
    monkeypatch.setattr(birchstream.Store, "changes", lambda *_: {}["key"])
    result = call("changes", store)
    assert result.code == 1 and result.err.startswith("Error: unexpected KeyError") and result.err.count("\n") == 1


def test_names_and_values_stay_text(tmp_path):
    name, value = "[bold]a\x1b[2J:smile:", "[/red]\x1b]0;title\x07\u202e"
    table = events().rename_columns(["ts", "x", "y", name, "number"])
    table = table.set_column(3, name, pa.array([value if each == "down" else "up" for each in table[name].to_pylist()]))
    pq.write_table(table, tmp_path / "in.parquet")
    store = tmp_path / "s"
    run = call("run", tmp_path / "in.parquet", "--store", store, "--ignore", "number")
    for text in (run.out, run.err, *(call(command, store).out for command in ("query", "anomalies", "status"))):
        assert r"[bold]a\x1b[2J:smile:" in text
        assert text.replace("\n", "").isprintable()
    assert r"[/red]\x1b]0;title\x07\u202e" in run.out


@pytest.mark.parametrize(("width", "count"), [(1, 3), (400, 100), (400, 1)])
def test_tables_fit_80_columns(tmp_path, monkeypatch, width, count):
    random = np.random.default_rng(0)
    rows = random.normal(0, 20, (count, width))[np.arange(900) % count] + random.normal(size=(900, width))
    store = made(tmp_path, pa.table({f"sensor_{i}": column for i, column in enumerate(rows.T)}), n_clusters=count)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(terminal.out, "_width", 80)
    table = call("query", store).out.splitlines()[1:]
    assert max(map(len, table)) <= 80 and len(table) <= 3 * count + 25
    assert sum(bool(re.match(r" *\d+ +\d+ .*%", line)) for line in table) == count
    assert "sensor_" in "".join(table[:3])


def test_plot(store, tmp_path):
    assert call("plot", store, "-o", tmp_path / "p.svg", "--kind", "dendrogram", "--start", "-1h").code == 0
    assert "<svg" in (tmp_path / "p.svg").read_text()
    assert call("plot", store, "-o", tmp_path / "p.svg", "--x", "y", "--y", "x").code == 0
    assert "mostly" not in (tmp_path / "p.svg").read_text()
    assert call("plot", store, "-o", tmp_path / "p.pdf", "--kind", "timeline").code == 0


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(birchstream.BirchstreamError, match=r'pip install "\.\[serve\]"'), needs("serve"):
        import no_such_library  # noqa: F401


def test_the_demo_finds_what_was_planted_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = call("demo")
    assert result.code == 0 and os.listdir() == []
    assert re.search(r"ALERT .*status=timeout \(never seen\)", result.out)
    assert "5 clusters in 120,000 rows" in result.out
    assert "4 clusters in" in result.out and re.search(r"1\. .*/export.*new", result.out)


def test_the_demo_keeps_a_store_but_never_joins_real_data(tmp_path, store):
    for _ in range(2):
        assert call("demo", "--store", tmp_path / "s", "--json").json["clusters"]["rows"] == 120_000
    assert call("demo", "--store", store).code == 2


def test_the_live_demo_serves_and_cleans_up(tmp_path):
    def rows_served():
        with urllib.request.urlopen(f"{url}/api/status") as answer:
            return int(re.search(rb'"rows_read": ?(\d+)', answer.read())[1])

    with start("demo", "--serve", "--port", "0", env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        try:
            url = next(found[0] for line in process.stderr if (found := re.search(r"http://[\d.:]+", line)))
            wait_until(rows_served, process)
            process.send_signal(signal.SIGTERM)
            assert "Traceback" not in process.communicate(timeout=120)[1]
        finally:
            process.kill()
    assert process.returncode == 0 and os.listdir(tmp_path) == []


def test_a_closed_pipe_is_quiet(store):
    for form in ([], ["--json"]):
        with start("status", store, *form) as process:
            process.stdout.close()
            assert (process.stderr.read(), process.wait()) == ("", 0)


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_under_the_answer_is_a_failure(store):
    with open("/dev/full", "w") as full, start("status", store, stdout=full) as process:
        assert (process.stderr.read(), process.wait()) == ("Error: [Errno 28] No space left on device\n", 1)


@pytest.mark.parametrize(
    ("arguments", "unwanted"),
    [
        (["run", "--help"], {"numpy", "numba", "pyarrow"}),
        *(([command], {"numba"}) for command in ("status", "changes", "snapshots", "rejected")),
        *(([command], {"sklearn", "duckdb"}) for command in ("query", "anomalies")),
    ],
)
def test_a_command_works_in_a_new_process_and_loads_only_what_it_needs(store, arguments, unwanted):
    command = [sys.executable, "-X", "importtime", "-m", "birchstream", *arguments, store]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    assert "typer" in loaded and not loaded & (unwanted | {"pandas.core"})


def test_version():
    assert re.fullmatch(r"birchstream \d+\.\d+\S*\n", call("--version").out)


def test_json_has_no_nan():
    assert (
        answers.dumps({"a": np.array([np.nan, 1.5]), "b": (np.int64(2), np.inf)})
        == '{"a": [null, 1.5], "b": [2, null]}'
    )


def test_the_manual_covers_every_option_and_flag():
    rows = {row[0]: row for row in re.findall(r"^\| `(\w+)` \| (.*?) \|", (DOCS / "options.md").read_text(), re.M)}
    assert set(rows) == set(settings.FIELDS)
    for name, (_, flag) in rows.items():
        assert flag == "none" if settings.is_secret(name) else f"`{settings.flag(name)}" in flag
    manual = (DOCS / "command-line.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"birchstream {name}" in manual
        for parameter in command.params:
            if parameter.name not in settings.FIELDS and parameter.opts[0].startswith("-"):
                assert any(option in manual for option in parameter.opts), parameter.opts
