"""Moving features from one layout of slots to another, by column name."""

from typing import TYPE_CHECKING

import numpy as np

from birchstream.tree.features import Features

if TYPE_CHECKING:
    from birchstream.encoding.encoder import Encoder


class Translation:
    """Call it on features of the old layout. A slot that the old one lacks has seen no value."""

    def __init__(self, old: "Encoder", new: "Encoder") -> None:
        theirs = {(column.name, column.role, column.size): column for column in old.columns}
        self._source, self._known = np.zeros(new.width, np.int64), np.zeros(new.width, bool)
        for column in new.columns:
            if was := theirs.get((column.name, column.role, column.size)):
                self._source[column.slots], self._known[column.slots] = was.start + np.arange(was.size), True

    def __call__(self, features: Features) -> Features:
        return Features(features.weight, *(array.take(self._source, 1) * self._known for array in features.arrays[1:]))

    def scale(self, scale: np.ndarray) -> np.ndarray:
        return np.where(self._known, scale[self._source], 1.0)


def translation(old: "Encoder", new: "Encoder") -> Translation | None:
    """None if the layouts are the same."""
    slots = [[(column.name, column.role, column.size) for column in each.columns] for each in (old, new)]
    return None if slots[0] == slots[1] else Translation(old, new)
