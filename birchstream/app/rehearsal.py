"""A first run's second process, which compiles the tree while the first compiles the rest. They meet in the cache."""

import atexit
import contextlib
import subprocess
import sys

import numpy as np

from birchstream import jit
from birchstream.threads import thread_count
from birchstream.tree.tree import Tree


def share_compiling(n_jobs: int | None) -> None:
    """Start that process as soon as a kernel is missing, if a core is free for it."""
    if thread_count(n_jobs) > 1:
        jit.on_first_miss[:] = [_start]


def _start() -> None:
    quiet = subprocess.DEVNULL
    with contextlib.suppress(OSError):  # Whatever it leaves undone is compiled here.
        # With -P, no module of the working folder is imported.
        helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(helper.wait)
        atexit.register(helper.kill)


if __name__ == "__main__":
    Tree(2, max_leaves=50).add(np.random.default_rng(0).random((3000, 2)))
