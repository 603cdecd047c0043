"""A first run's second process, which compiles the tree and the methods while the first compiles the rest.

The two meet in the cache of kernels.
"""

import atexit
import contextlib
import subprocess
import sys

import numpy as np

from birchstream._kernels import jit
from birchstream._kernels.threads import thread_count


def share_compiling(n_jobs: int | None) -> None:
    """Start that process as soon as a kernel has to be compiled, if a core is free for it."""
    if thread_count(n_jobs) > 1:
        jit.on_first_compile[:] = [_start]


def _start() -> None:
    quiet = subprocess.DEVNULL
    with contextlib.suppress(OSError):  # Whatever it leaves undone is compiled here.
        # With -P, no module of the working folder is imported.
        helper = subprocess.Popen([sys.executable, "-P", "-m", __name__], stdin=quiet, stdout=quiet, stderr=quiet)
        atexit.register(helper.wait)
        atexit.register(helper.kill)


if __name__ == "__main__":
    import gc

    from birchstream import macro
    from birchstream.tree.tree import Tree

    gc.disable()
    tree = Tree(2, max_leaves=200)
    tree.add(np.random.default_rng(0).random((3000, 2)))
    macro.cluster(tree.leaves(), "auto", method="auto")
