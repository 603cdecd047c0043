"""Small batches, gathered before the tree sees them. Its entries do not depend on batch size, so only speed changes."""

import threading
from typing import Any

import numpy as np

from birchstream._kernels.jit import readonly
from birchstream.tree.assignments import Assignments
from birchstream.tree.rows import all_usable
from birchstream.tree.tree import Tree

_ROWS, _FEWEST_CELLS, _MOST_CELLS = 8192, 2**17, 2**20


class Buffer:
    """A tree, the unweighted rows on their way to it, and the assignments of the last batch."""

    def __init__(self, tree: Tree, assignments: Assignments | None = None) -> None:
        self._tree, self.assignments = tree, assignments
        self._room = max(min(_ROWS, _MOST_CELLS // tree.width), _FEWEST_CELLS // max(tree.width, 2))
        self._rows = np.empty((self._room, tree.width))
        self._view = readonly(self._rows)
        self._count = self._last = 0
        self._follow, self._threads = False, 1
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        return Buffer, (self.emptied(), self.assignments)

    def takes(self, X: Any, follow: bool, threads: int) -> bool:
        """Take `X` if it is a plain array of usable rows. `follow` asks for its assignments."""
        if type(X) is not np.ndarray or X.shape[1:] != self._rows.shape[1:] or X.dtype.kind not in "fiu":
            return False
        if 4 * len(X) > self._room:
            return X.dtype == np.float64 and X.flags.c_contiguous and self._passes_on(X, follow, threads)
        if not len(X):
            return False
        if self._count + len(X) > self._room:
            self.emptied()
        start, stop = self._count, self._count + len(X)
        self._rows[start:stop] = X
        if not all_usable(self._view[start:stop]):
            return False
        self._last, self._count, self._follow, self._threads = start, stop, follow, threads
        return True

    def _passes_on(self, X: np.ndarray, follow: bool, threads: int) -> bool:
        assignments = Assignments() if follow else None
        if taken := self.emptied().add(X, threads=threads, assignments=assignments, check=True):
            self.assignments = assignments
        return taken

    def emptied(self) -> Tree:
        """The tree, once it has every row."""
        with self._lock:
            if self._count:
                count, self._count, self.assignments = (
                    self._count,
                    0,
                    Assignments(skip=self._last) if self._follow else None,
                )
                self._tree.add(self._view[:count], threads=self._threads, assignments=self.assignments)
        return self._tree
