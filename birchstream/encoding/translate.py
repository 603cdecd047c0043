"""Moving features from one layout of slots to another, by column name."""

import numpy as np

from birchstream.encoding.codes import CODE_SLOTS, codes_of
from birchstream.encoding.columns import Column
from birchstream.encoding.encoder import Encoder
from birchstream.encoding.hashing import hashes_of
from birchstream.encoding.migration import OneHot
from birchstream.tree.features import Features


class Translation:
    """Call it on features of the old layout. A slot that the old one lacks has seen no value.

    It is exact but for a changed transform, under which a feature's mean moves as a single row would.
    """

    def __init__(self, old: Encoder, new: Encoder) -> None:
        theirs = {_kind(column): column for column in old.columns}
        measured = {column.name: column for column in old.columns if column.role != "presence"}
        self._width = new.width
        self._pairs = [
            (theirs.get(_kind(column)) or (measured.get(column.name) if column.role == "presence" else None), column)
            for column in new.columns
        ]

    def __call__(self, features: Features) -> Features:
        moved = Features(features.weight, *np.zeros((3, len(features), self._width)))
        for old, new in self._pairs:
            if old is not None:
                mean, ssd, present = (array[:, old.slots] for array in features.arrays[1:])
                if old.role != new.role and new.role == "presence":
                    mean, ssd, present = _presence(present[:, :1], features.weight[:, None])
                elif isinstance(old, OneHot):
                    mean, ssd, present = _coded(old, mean, present[:, :1])
                elif (old.knee, old.origin) != (new.knee, new.origin):
                    mean, ssd = new.bent(old.restore(mean)), ssd * np.square(_stretch(old, new, mean))
                moved.mean[:, new.slots], moved.ssd[:, new.slots], moved.present[:, new.slots] = mean, ssd, present
        return moved if moved.has_nulls else Features.complete(*moved.arrays[:3])

    def scale(self, scale: np.ndarray) -> np.ndarray:
        """The old layout's scales in the new one. A new slot's is a guess until rows have filled it."""
        moved = np.empty(self._width)
        for old, new in self._pairs:
            if old is None or (old.role, old.knee, old.origin) != (new.role, new.knee, new.origin):
                moved[new.slots] = 1 / (new.spread or 1)
            else:
                moved[new.slots] = scale[old.start] if new.is_coded else scale[old.slots]
        return moved


def translation(old: Encoder, new: Encoder) -> Translation | None:
    """None if features have the same slots in both."""
    slots = [[(_kind(each), type(each), each.knee, each.origin) for each in side.columns] for side in (old, new)]
    return None if slots[0] == slots[1] else Translation(old, new)


def _kind(column: Column) -> tuple:
    """Columns of one kind hold the same thing."""
    return (column.name, "code", column.templated) if column.is_coded else (column.name, column.role, column.size)


def _presence(present: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    share = np.minimum(np.divide(present, weight, out=np.zeros(present.shape), where=weight > 0), 1)
    return share, weight * share * (1 - share), weight


def _coded(old: OneHot, shares: np.ndarray, present: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The moments that the same rows would have had as codes. Values without a slot are taken to point every way."""
    codes = np.nan_to_num(codes_of(hashes_of(old.vocabulary)))
    known = np.maximum(shares[:, : len(codes)], 0)
    mean, squares = known @ codes, known @ np.square(codes) + np.maximum(shares[:, -1:], 0) / CODE_SLOTS
    return mean, present * np.maximum(squares - np.square(mean), 0), present


def _stretch(old: Column, new: Column, mean: np.ndarray) -> np.ndarray:
    """The derivative of the new encoding by the old one."""
    value = old.restore(mean)
    before, after = (np.hypot(value - each.origin, each.knee) if each.knee else 1.0 for each in (old, new))
    return np.asarray(before / after)
