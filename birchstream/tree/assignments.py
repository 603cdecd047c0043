"""Following the rows of a batch to the entries that hold them, through later rebuilds."""

import numpy as np


class Assignments:
    """A log that `Tree.add` writes. It costs little until it is read."""

    def __init__(self, skip: int = 0) -> None:
        """The first `skip` rows are not of the batch."""
        self._skip = skip
        self._blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray | None]] = []
        self._open = np.empty(0, np.int32)

    def add(self, entries: np.ndarray) -> None:
        """Note the entries of the batch's rows in the open block: `-1 - i` stands for the block's waiting row i."""
        self._open = np.concatenate([self._open, entries]) if len(self._open) else entries

    def end_block(self, inserted: np.ndarray, moves: np.ndarray | None) -> None:
        """Note where the waiting rows went, and the new numbers of the entries from before, if they changed."""
        self._blocks.append((self._open, inserted, moves))
        self._open = np.empty(0, np.int32)

    def fork(self) -> "Assignments":
        """Assignments that can follow a copy of the tree."""
        other = Assignments(self._skip)
        other._blocks, other._open = list(self._blocks), self._open
        return other

    def entries(self) -> np.ndarray:
        """Each row's entry. No row may be waiting."""
        parts, later = [self._open], None
        for entries, inserted, moves in reversed(self._blocks):
            waited = entries < 0
            found = entries.copy() if moves is None else moves[np.maximum(entries, 0)]
            found[waited] = inserted[-1 - entries[waited]]
            parts.append(found if later is None else later[found])
            if moves is not None:
                later = moves if later is None else later[moves]
        return np.concatenate(parts[::-1])[self._skip :]
