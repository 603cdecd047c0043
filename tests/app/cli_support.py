"""Ways to call the command line, and a small table of events."""

import contextlib
import io
import json
import logging
import signal
import subprocess
import sys
import time
import warnings
from typing import NamedTuple

import numpy as np
import pandas  # noqa: F401  Loaded first, or Arrow would take it for missing in the other tests too.
import pyarrow as pa

from birchstream.app import startup
from birchstream.app.cli import main

COMMAND = [sys.executable, "-m", "birchstream"]


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: 1 / 0)


def call(*arguments):
    """Run a command in this process, which spares loading the kernels again."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    loggers = [logging.getLogger(name) for name in ("birchstream", "birchstream_connectors")]
    usual = [(logger.handlers, logger.propagate, logger.level) for logger in loggers], signal.getsignal(signal.SIGTERM)
    try:
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err), warnings.catch_warnings():
            main([str(argument) for argument in arguments])
    except SystemExit as end:
        return Result(end.code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
    finally:
        startup.allow_pandas()
        signal.signal(signal.SIGTERM, usual[1])
        for logger, (handlers, propagate, level) in zip(loggers, usual[0], strict=True):
            logger.handlers, logger.propagate = handlers, propagate
            logger.setLevel(level)
    raise AssertionError("the command line always exits")


def start(*arguments, **options):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([*COMMAND, *map(str, arguments)], **streams | options)


def wait_until(condition, process):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.05)


def events(rows=7200, first=0):
    """One event a second from midnight, of three kinds. Rows 5,000 to 5,199 hold an incident of 50."""
    random, number = np.random.default_rng(first), np.arange(first, first + rows)
    kind, incident = number % 3, (number >= 5000) & (number < 5200) & (number % 4 == 0)
    return pa.table(
        {
            "ts": pa.array(1_767_225_600 + number, pa.timestamp("s", "UTC")),
            "x": random.normal(10 * kind, 0.5),
            "y": random.normal(np.where(kind == 1, 10, 0), 0.5),
            "state": np.where(incident, "down", "up"),
            "number": number,
        }
    )
