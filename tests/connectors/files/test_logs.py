"""Logs as they are written."""

import json
import os
import random
from datetime import UTC, datetime, timedelta, timezone
from itertools import islice

import pytest

from birchstream_connectors import SourceError, SourceOptions, open_source
from tests.connectors.files.test_file_source import append
from tests.connectors.reading import Read, read

COMMON = '203.0.113.9 - ann lee [14/Mar/2026:10:00:05 +0100] "GET /a b?x=1 HTTP/1.1" 404 -'
COMBINED = r'::1 - - [14/Mar/2026:09:00:05 +0000] "POST /cart HTTP/2.0" 200 512 "-" "Bot \"9\" (X11)"'
OLD_SYSLOG = "Mar  4 09:00:05 web-1 sshd[812]: Connection from 203.0.113.9 closed"
NEW_SYSLOG = r'<165>1 2026-03-14T09:00:05.25Z web-1 shop - ID47 [a@1 k="x\"]"][b@2] ' + "\ufeffDisk full"
LOGFMT = r'ts=2026-03-14T09:00:05Z level=info msg="said \"hi\" \x00" ms=12.5 version=1.10 path=C:\a cached empty='
ZEEK = (
    "#separator \\x09\n#unset_field\t-\n#path\tconn\n#fields\tts\tid.orig_h\tid.resp_p\tduration\tlocal\n"
    "#types\ttime\taddr\tport\tinterval\tbool\n"
)
ZEEK_LINE = "1773478805.123456\t203.0.113.9\t443\t-\tT"
TIMED = "2026-03-14 09:00:05,250 ERROR Payment failed, retrying"
MOMENT = datetime(2026, 3, 14, 9, 0, 5, tzinfo=UTC)
NAIVE = datetime(2026, 3, 14, 9, 0, 5)
JAVA = "java.io.IOException: reset\n\tat a.B.c(B.java:7)\nCaused by: a.Timeout\n\t... 3 more"
PYTHON = 'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    b()\n\nValueError: no'


@pytest.fixture
def parse(tmp_path):
    def parse(content, name="app.log", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        os.utime(path, (MOMENT.timestamp(), MOMENT.timestamp()))
        return read(path, **options)

    return parse


def present(row):
    return {name: value for name, value in row.items() if value is not None}


CLIENT = {"time": MOMENT, "client": "::1", "method": "POST", "path": "/cart", "protocol": "HTTP/2.0", "status": 200}
CLIENT |= {"bytes": 512, "user_agent": r"Bot \"9\" (X11)"}
SSHD = {"host": "web-1", "program": "sshd", "pid": "812", "message": "Connection from 203.0.113.9 closed"}
LINES = {
    COMMON: {"time": MOMENT, "client": "203.0.113.9", "user": "ann lee", "method": "GET", "path": "/a b"}
    | {"query": "x=1", "protocol": "HTTP/1.1", "status": 404, "bytes": 0},
    COMBINED: CLIENT,
    f'shop.example:443 {COMBINED} "-" 0.012': CLIENT | {"host": "shop.example:443", "extra": '"-" 0.012'},
    COMBINED.replace("POST /cart HTTP/2.0", r"\x16\x03"): present(
        CLIENT | {"method": None, "path": r"\x16\x03", "protocol": None}
    ),
    OLD_SYSLOG: SSHD | {"time": NAIVE.replace(day=4)},
    "<38>" + OLD_SYSLOG: SSHD | {"time": NAIVE.replace(day=4), "facility": "auth", "level": "info"},
    "2026-03-14T10:00:05+01:00" + OLD_SYSLOG[15:]: SSHD | {"time": MOMENT},
    NEW_SYSLOG: {"time": MOMENT.replace(microsecond=250_000), "host": "web-1", "program": "shop", "message_id": "ID47"}
    | {"data": r'[a@1 k="x\"]"][b@2]', "facility": "local4", "level": "notice", "message": "Disk full"},
    LOGFMT: {"ts": "2026-03-14T09:00:05Z", "level": "info", "msg": r'said "hi" \x00', "ms": 12.5, "version": "1.10"}
    | {"path": r"C:\a", "cached": True},
    TIMED: {"time": NAIVE.replace(microsecond=250_000), "level": "ERROR", "message": "Payment failed, retrying"},
    "2026-03-14T09:00:05Z INFO db: up": {"time": MOMENT, "level": "INFO", "message": "db: up"},
    "2026/03/14 09:00:05 [error] 7#7: no file": {"time": NAIVE, "level": "error", "message": "7#7: no file"},
    "[Sat Mar 14 09:00:05 2026] child 7 found": {"time": NAIVE, "message": "child 7 found"},
    "Café opened by user 7, at last": {"message": "Café opened by user 7, at last"},
}


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_a_line_gives_named_columns(parse, line, ending):
    for content, count in ((line, 1), ("\ufeff" + (line + ending * 2) * 3, 3)):
        result = parse(content)
        assert (list(map(present, result.rows)), result.rejected) == ([LINES[line]] * count, [])


def test_zeek(parse):
    result = parse(f"{ZEEK}{ZEEK_LINE}\n1\t2\n#close\t2026\n", "conn.tsv")
    row = {"ts": MOMENT.replace(microsecond=123_456), "id.orig_h": "203.0.113.9", "id.resp_p": 443, "local": True}
    assert (result.rows, result.offsets, result.bad_lines) == ([row | {"duration": None}], [6], [7])


@pytest.mark.parametrize(
    ("line", "reason"),
    [(COMBINED, "access log"), (OLD_SYSLOG, "syslog"), (NEW_SYSLOG, "syslog"), (LOGFMT, "key=value")],
)
def test_a_line_that_does_not_fit_is_rejected(parse, line, reason):
    result = parse(f"{line}\nsome other words\n{line}\n".encode() + line.encode() + b"\xff\n" + line.encode())
    assert (result.offsets, result.bad_lines) == ([1, 3, 5], [2, 4])
    assert reason in result.rejected[0]["reason"] and "UTF-8" in result.rejected[1]["reason"]


@pytest.mark.parametrize("trace", [JAVA, PYTHON])
@pytest.mark.parametrize("line", [TIMED, OLD_SYSLOG, "Café opened by user 7, at last"])
def test_a_stack_trace_stays_with_its_first_line_across_chunks_and_restarts(tmp_path, line, trace):
    (tmp_path / "app.log").write_text(f"{line}\n{trace}\n{line}\n" * 8000)
    result = Read({})
    while chunks := list(islice(open_source(tmp_path).read(dict(result.positions)), 1)):
        result.take(chunks[0])
    message = LINES[line]["message"]
    assert (result.column("message"), result.rejected) == ([f"{message}\n{trace}", message] * 8000, [])
    assert result.offsets[:3] == [1, 3 + trace.count("\n"), 4 + trace.count("\n")] and len(result.chunks) > 2


def test_times_agree_with_the_standard_library(parse):
    chance = random.Random(0)
    zones = [timezone(timedelta(minutes=15 * chance.randrange(-48, 56))) for _ in range(500)]
    moments = [datetime.fromtimestamp(chance.randrange(4 * 10**9), zone) for zone in zones]
    lines = [COMMON.replace("14/Mar/2026:10:00:05 +0100", f"{moment:%d/%b/%Y:%H:%M:%S %z}") for moment in moments]
    assert parse("\n".join([*lines, COMMON.replace("14/Mar", "30/Feb")])).column("time") == moments
    moments = [moment.replace(microsecond=chance.randrange(10**6)) for moment in moments]
    assert parse("".join(f"{moment.isoformat()} it is so\n" for moment in moments)).column("time") == moments


@pytest.mark.parametrize(
    "dates", [["2025-12-31", "2026-01-01"], ["2026-03-13", "2026-03-20"], ["2024-02-29"], ["2025-06-01"]]
)
def test_a_time_without_a_year_takes_it_from_the_file(parse, dates):
    moments = list(map(datetime.fromisoformat, dates))
    assert parse("".join(f"{moment:%b %d %H:%M:%S}{OLD_SYSLOG[15:]}\n" for moment in moments)).column("time") == moments


def test_a_pattern(parse):
    pattern = r"^(job|task) (?P<id>[(\d]+) at (?P<at>\S+)( took (?P<ms>\d+))?"
    result = parse(
        f"job 7 at 2026-03-14T09:00:05Z took 12\n{JAVA}\nother\ntask 8 at 2026-03-14T09:00:05Z\n",
        "t.csv",
        pattern=pattern,
    )
    assert result.rows == [
        {"id": "7", "at": MOMENT, "ms": "12", "trace": JAVA},
        {"id": "8", "at": MOMENT, "ms": None, "trace": None},
    ]
    assert [(row["reason"], row["raw"]) for row in result.rejected] == [("does not match --pattern", "other")]
    for pattern, message in (("(?P<a>", "not a regular expression"), (r"(\d+)", "needs groups")):
        with pytest.raises(SourceError, match=message):
            parse("1\n", pattern=pattern)


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("time,note\n2026-03-14 09:00:05,the disk is full\n", ["time", "note"]),
        ("time\tnote\n2026-03-14 09:00:05\tthe disk is full\n", ["time", "note"]),
        ("2026-03-14T09:00:05 1.5 2.5\n" * 2, ["x0", "x1", "x2"]),
        ("2026-03-14 09:00:05,125,the disk is full\n" * 2, ["x0", "x1", "x2"]),
        pytest.param("n,note\n" + "1,it is so now\n" * 9000, ["n", "note"], id="long"),
        ("note\nthe disk is full\nthe disk is fine\n", ["note"]),
    ],
)
def test_a_table_in_a_file_named_like_a_log_stays_a_table(parse, content, names):
    assert list(parse(content).rows[0]) == names
    assert "message" in parse(content, format="log").rows[0]


@pytest.mark.parametrize("start", [COMBINED, OLD_SYSLOG, LOGFMT, TIMED, ZEEK + ZEEK_LINE])
def test_a_followed_log_gives_its_first_line_at_once(tmp_path, start):
    append(tmp_path / "app.log", start + "\n")
    assert len(next(open_source(tmp_path, SourceOptions(follow=True)).read({})).table) == 1


@pytest.mark.parametrize(
    "line", [COMMON, COMBINED, OLD_SYSLOG, NEW_SYSLOG, LOGFMT, TIMED, ZEEK_LINE, "a few plain words"]
)
def test_damaged_lines_never_disturb_their_neighbours(parse, line):
    chance, good = random.Random(line), line.encode()
    head, lines = (ZEEK * (line == ZEEK_LINE)).encode() + (good + b"\n") * 2000, []
    for _ in range(3000):
        damaged = bytearray(good)
        for _ in range(chance.randrange(1, 4)):
            at = chance.randrange(len(damaged) + 1)
            damaged[at : at + chance.choice([0, 1, 1, 9, 99])] = chance.choices(
                b' \t"\\[]=-:?9a<\xc3\0', k=chance.randrange(3)
            )
        lines += [bytes(damaged), good]
    result, first = parse(head + b"\n".join(lines)), head.count(b"\n") + 1
    rows = dict(zip(result.offsets, result.rows, strict=True))
    assert len(rows) == len(result.rows) and rows.keys().isdisjoint(result.bad_lines)
    for number, damaged in enumerate(lines[::2]):
        at = first + 2 * number
        before = json.dumps(rows[at - 1], default=str, ensure_ascii=False)
        attached = json.dumps(damaged.decode(errors="replace").rstrip(), ensure_ascii=False)[1:-1] in before
        assert at + 1 in rows and (at in rows or at in result.bad_lines or attached)
