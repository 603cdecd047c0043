"""Rows' keys, kept as they come and counted many at a time, which is several times faster than one by one."""

import copy
from functools import partial
from typing import Any

import numpy as np

from birchstream.encoding import Encoder
from birchstream.history.notes import Notes
from birchstream.history.value_counts import EXACT, Groups, Rows

COUNTED_AT_ONCE = 65536


class KeyLog:
    """The feature, weight and keys of each row that is not counted yet. It is empty if the encoder has no keys."""

    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.keys = encoder, [column.name for column in encoder.keys]
        self._arrays: tuple = np.empty(0, np.int64), np.empty(0), np.empty((len(self.keys), 0), np.int64)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    @property
    def features(self) -> np.ndarray:
        """A view, which may be changed."""
        return self._arrays[0][: self._count]

    def add(self, features: np.ndarray, weights: np.ndarray, keys: np.ndarray) -> None:
        if not self.keys:
            return
        start, self._count = self._count, self._count + len(features)
        if self._count > len(self._arrays[0]):
            held = self._arrays
            self._arrays = tuple(np.empty((*array.shape[:-1], 2 * self._count), array.dtype) for array in held)
            for array, old in zip(self._arrays, held, strict=True):
                array[..., :start] = old[..., :start]
        for array, new in zip(self._arrays, (features, weights, keys), strict=True):
            array[..., start : self._count] = new

    def fork(self) -> "KeyLog":
        """A log whose `features` may be changed apart. No row may be added to it."""
        other = copy.copy(self)
        other._arrays = self.features.copy(), *self._arrays[1:]
        return other

    def clear(self) -> None:
        self._count = 0

    def counted(self, notes: Notes, labels: np.ndarray, weight: np.ndarray, features: np.ndarray) -> Notes:
        """The counts of `notes`, pooled by `labels` into features of this `weight`, with the rows' in `features`."""
        if not self.keys:
            return Notes(weight)
        groups, row_groups = Groups.of(labels, len(weight)), Groups.of(features, len(weight))
        weights, keys = (array[..., : self._count] for array in self._arrays[1:])
        counts = {
            key: notes.of_key(key)
            .pooled(groups, EXACT, Rows(row_groups, values, weights))
            .named(partial(self.encoder.names_of, number))
            for number, (key, values) in enumerate(zip(self.keys, keys, strict=True))
        }
        return Notes(weight, counts)

    def state(self) -> dict[str, Any]:
        features, weights, keys = (array[..., : self._count] for array in self._arrays)
        values, places = np.unique(keys, return_inverse=True)
        places = places.reshape(keys.shape).astype(np.min_scalar_type(len(values)))
        return {"features": features.astype(np.int32), "weights": weights, "values": values, "places": places}

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "KeyLog":
        log = cls(encoder)
        log.add(state["features"], state["weights"], state["values"][state["places"]])
        return log
