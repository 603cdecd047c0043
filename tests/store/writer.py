"""A writer for the tests to kill. As a program it reads lines of `STORE STEP ROWS`, and for each forks a writer that
dies at that step on the disk. With ROWS 1 it only opens the store. It prints the child's id,
then its exit status.
"""

import os
import signal
import sys
from pathlib import Path

import numpy as np

from birchstream import Engine
from tests.streams import blobs, table

EVENTS = table(blobs(24_000)[0], np.arange(24_000) * 20.0)


def write(store, size=800, until=None):
    with Engine(store, checkpoint_every=0, max_leaves=200, half_life="3d") as engine:
        for start in range(engine.positions or 0, until or len(EVENTS), size):
            engine.ingest(EVENTS.slice(start, size), position=start + size)
    return engine


def die_at(step):
    steps = iter(range(1, 10**9))

    def counted(function):
        def call(*arguments, **named):
            if next(steps) == step:
                os.kill(os.getpid(), signal.SIGKILL)
            return function(*arguments, **named)

        return call

    os.fsync, os.replace = counted(os.fsync), counted(os.replace)
    Path.write_bytes, Path.unlink = counted(Path.write_bytes), counted(Path.unlink)


if __name__ == "__main__":
    write(None, until=2400)
    print("ready", flush=True)
    for line in sys.stdin:
        store, step, until = line.split()
        if (child := os.fork()) == 0:
            die_at(int(step))
            Engine(store).close() if until == "1" else write(store, until=int(until))
            os._exit(0)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
