import os
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from birchstream_connectors import open_source
from birchstream_connectors.source import drain as start_draining
from tests.connectors.files.test_file_source import NAMES, write
from tests.connectors.reading import Read, drain, read


@pytest.fixture
def stdin(monkeypatch):
    """The writing end of standard input."""
    reading, writing = os.pipe()
    monkeypatch.setattr(sys, "stdin", os.fdopen(reading))
    with os.fdopen(writing, "wb") as pipe:
        yield pipe


@pytest.mark.parametrize("name", [*NAMES, "t.csv.gz", "t.jsonl.zst", "t.csv.xz"])
def test_every_format_comes_through_a_pipe(tmp_path, stdin, name):
    content = write(tmp_path / name, range(20_000)).read_bytes()
    threading.Thread(target=lambda: (stdin.write(content), stdin.close())).start()
    result = read("-")
    assert (result.column("n"), result.positions) == (list(range(20_000)), {})


@pytest.mark.parametrize("lines", [[b"n,x\n1,2\n2,", b"3\n"], [b'{"n":1}\n{"n"', b":2}\n"]])
def test_a_trickle_arrives_as_it_is_written_between_heartbeats(stdin, lines):
    result = Read({})
    with closing(open_source("-")) as source:
        chunks = source.read({})
        assert not source.replayable and next(chunks).table.num_rows == 0
        for count, line in enumerate(lines, 1):
            stdin.write(line)
            stdin.flush()
            while len(result.rows) < count:
                assert len(result.take(next(chunks)).chunks) < 600
            assert result.column("n") == [1, 2][:count]


def test_files_and_a_pipe_are_one_source_that_cannot_be_replayed(tmp_path, stdin):
    stdin.write(b"n\n2\n")
    stdin.close()
    source = open_source(["-", write(tmp_path / "t.parquet", [1])])
    assert not source.replayable
    assert drain(source).column("n") == [1, 2]


@pytest.mark.parametrize("with_a_file", [False, True])
def test_a_drained_pipe_gives_every_row_that_it_took(tmp_path, stdin, with_a_file):
    content = b"n,x\n" + b"".join(b"%d,0.5\n" % n for n in range(3_000_000))
    writer = threading.Thread(target=lambda: (stdin.write(content), stdin.close()), daemon=True)
    writer.start()
    specs, rows = ["-", *[write(tmp_path / "t.csv", [])] * with_a_file], 0
    with closing(open_source(specs)) as source:
        for chunk in source.read({}):
            rows += chunk.table.num_rows
            assert not chunk.rejected and (not rows or start_draining(source))
    left = sys.stdin.buffer.read()
    assert left.startswith(b"%d,0.5\n" % rows) and left.count(b"\n") == 3_000_000 - rows


def test_a_line_that_a_stop_cuts_off_is_rejected(stdin):
    stdin.write(b"n,x\n1,2\n3,4")
    stdin.flush()
    result = Read({})
    with closing(open_source("-")) as source:
        for chunk in source.read({}):
            if result.take(chunk).rows:
                start_draining(source)
    assert (result.column("n"), result.bad_lines) == ([1], [3])


def test_a_named_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=(tmp_path / "pipe").write_text, args=("n\n1\n",)).start()
    assert read(tmp_path / "pipe").rows == [{"n": 1}]


def test_a_program_can_exit_while_its_input_is_open():
    code = "import birchstream_connectors as c; s = c.open_source('-'); next(s.read({})); s.close()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE) as process:
        assert process.wait(60) == 0
