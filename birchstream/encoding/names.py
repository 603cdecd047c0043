"""The names of a category's frequent and recent values, in fixed memory.

A hash picks one of many small buckets. Most places in a bucket are kept for frequent values, by Space-Saving (Metwally,
Agrawal and El Abbadi, 2005). The others hold the most recent values, and one that recurs there moves up. So values that
come once never displace a frequent one. Rows are taken one by one, so batch sizes change nothing.
"""

import math
import mmap
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream._kernels import simd
from birchstream._kernels.jit import inline, kernel, readonly
from birchstream.encoding.buffers import Cells, cells_of, last_word, text_at, whole_characters, word
from birchstream.encoding.hashing import NULL, Values, hashed, names_in

_BUCKETS, _WAYS, _FREQUENT_WAYS = 512, 16, 12
_RECURS = 4
"""A recent value becomes a frequent one at this many rows."""
_NAME_WORDS = 32
_A_NUMBER = -1
"""In place of a length: the name is the int64 in its first word."""
_HASH, _COUNT, _TURN, _SEEN, _LENGTH = range(5)
_UNDATED = np.iinfo(np.int64).max
_ONE_FOR_ONE = readonly(np.empty(0), np.int64)


class Names:
    def __init__(self) -> None:
        self._facts = _untouched(_BUCKETS, 5, _WAYS)
        self._text = _untouched(_WAYS, _BUCKETS, _NAME_WORDS)
        self._rows, self._undated = 0, False

    @classmethod
    def of(cls, names: Sequence[str]) -> "Names":
        """Names whose age is unknown, which count as seen when the next row comes."""
        made = cls()
        made.learn(hashed(pa.array(names, pa.string())), np.full(len(names), _UNDATED))
        made._undated = True
        return made

    @property
    def any(self) -> bool:
        return bool(self._facts[:, _HASH].any())

    def learn(self, values: Values, times: np.ndarray) -> None:
        if self._undated and len(times):
            seen, self._undated = self._facts[:, _SEEN], False
            seen[seen == _UNDATED] = times[0]
        places = _ONE_FOR_ONE if values.places is None else readonly(values.places, np.int64)
        times = readonly(times, np.int64)
        _learn(self._facts, self._text, self._rows, cells_of(values.items), places, values.hashes, times)
        self._rows += len(values.hashes)

    def texts(self, hashes: np.ndarray) -> list[str | None]:
        """Each hash's name; None for a null and for a value that is neither frequent nor recent."""
        hashes, which = np.unique(hashes, return_inverse=True)
        buckets = _bucket(hashes)
        matches = (self._facts[buckets, _HASH] == hashes[:, None]) & (hashes != NULL)[:, None]
        known = matches.any(axis=1)
        found = np.full(len(hashes), None, object)
        found[known] = names_in(self._spelled(buckets[known], matches[known].argmax(axis=1)))
        return found[which].tolist()

    def forget_before(self, time: int) -> None:
        buckets, ways = np.nonzero((self._facts[:, _HASH] != NULL) & (self._facts[:, _SEEN] < time))
        self._facts[buckets, :, ways] = self._text[ways, buckets] = 0

    def state(self) -> dict[str, Any]:
        buckets, ways = np.nonzero(self._facts[:, _HASH])
        facts = self._facts[buckets, :, ways]
        state = {name: facts[:, row] for row, name in enumerate(("hash", "count", "turn", "seen", "length"))}
        text = self._text[ways, buckets].view(np.uint8)[_used(facts[:, _LENGTH])]
        return state | {"way": ways.astype(np.int8), "text": text, "rows": self._rows}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Names":
        made = cls()
        made._put(*_entries(state), state["way"])
        made._rows, made._undated = state["rows"], bool(np.any(state["seen"] == _UNDATED))
        return made

    @classmethod
    def merged(cls, shards: Sequence["Names"]) -> "Names":
        """The names of several shards. A bucket that overflows keeps its commonest."""
        facts, text = map(np.concatenate, zip(*(_entries(shard.state()) for shard in shards), strict=True))
        latest = np.argsort(facts[:, _SEEN], kind="stable")[::-1]
        hashes, first, which = np.unique(facts[latest, _HASH], return_index=True, return_inverse=True)
        counts = np.bincount(which, facts[latest, _COUNT], len(hashes)).astype(np.int64)
        order = np.lexsort((-counts, _bucket(hashes)))
        buckets, chosen = _bucket(hashes[order]), latest[first[order]]
        ways = np.arange(len(order)) - np.searchsorted(buckets, buckets)
        facts[chosen, _COUNT] = counts[order]
        made, fits = cls(), ways < _WAYS
        made._put(facts[chosen[fits]], text[chosen[fits]], ways[fits])
        made._rows = max(shard._rows for shard in shards)
        return made

    def _put(self, facts: np.ndarray, text: np.ndarray, ways: np.ndarray) -> None:
        buckets = _bucket(facts[:, _HASH])
        self._facts[buckets, :, ways], self._text[ways, buckets] = facts, text

    def _spelled(self, buckets: np.ndarray, ways: np.ndarray) -> pa.Array:
        """Names as their rows wrote them."""
        text, lengths = self._text[ways, buckets], self._facts[buckets, _LENGTH, ways]
        sizes = np.maximum(lengths, 0)
        ends, data = np.append(0, np.cumsum(sizes)), text.view(np.uint8)[_used(sizes)]
        spelled = pa.LargeStringArray.from_buffers(len(sizes), pa.py_buffer(ends), pa.py_buffer(data))
        numbers = lengths == _A_NUMBER
        return pc.if_else(numbers, pa.array(text[:, 0]).cast(spelled.type), spelled) if numbers.any() else spelled


def _untouched(*shape: int) -> np.ndarray:
    """Zeros that take memory only where they are written, so that a category of few values costs a few pages."""
    return np.frombuffer(mmap.mmap(-1, 8 * math.prod(shape), access=mmap.ACCESS_COPY), np.int64).reshape(shape)


def _used(lengths: np.ndarray) -> np.ndarray:
    """Which bytes of each entry hold its name."""
    return (
        np.arange(8 * _NAME_WORDS, dtype=np.int16)
        < np.where(lengths == _A_NUMBER, 8, lengths).astype(np.int16)[:, None]
    )


def _entries(state: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    facts = np.column_stack([state[name] for name in ("hash", "count", "turn", "seen", "length")])
    text = np.zeros((len(facts), 8 * _NAME_WORDS), np.uint8)
    text[_used(state["length"])] = state["text"]
    return facts, text.view(np.int64)


@inline
def _bucket(hashes: Any) -> Any:
    return (hashes >> 32) & (_BUCKETS - 1)


@inline
def _least(facts: np.ndarray, at: int, first: int, stop: int) -> int:
    """The way from `first` to `stop` with the least of the numbers that start at the flat index `at`."""
    best, least = first, simd.get(facts, at + first)
    for way in range(first + 1, stop):
        here = simd.get(facts, at + way)
        best, least = way if here < least else best, min(here, least)
    return best


@inline
def _write(text: np.ndarray, to: int, items: Cells, item: int) -> int:
    """Copy an item to the flat index `to`, and return its length."""
    if not items[4]:
        simd.put(text, to, word(items[3], 8 * (items[0] + item)))
        return _A_NUMBER
    address, whole = text_at(items, item)
    length = whole_characters(address, whole, 8 * _NAME_WORDS)
    for place in range(length >> 3):
        simd.put(text, to + place, word(address, 8 * place))
    rest = length & 7
    if rest > 0:
        simd.put(text, to + (length >> 3), last_word(address, length) >> (64 - 8 * rest if length > 8 else 0))
    return length


@inline
def _promote(facts: np.ndarray, text: np.ndarray, bucket: int, way: int) -> None:
    """Move a recent value to the place of the least frequent one, whose count it inherits."""
    to = _least(facts, (5 * bucket + _COUNT) * _WAYS, 0, _FREQUENT_WAYS)
    facts[bucket, _COUNT, way] += facts[bucket, _COUNT, to]
    for fact in range(5):
        facts[bucket, fact, to], facts[bucket, fact, way] = facts[bucket, fact, way], 0
    for place in range(_NAME_WORDS):
        text[to, bucket, place] = text[way, bucket, place]


@kernel
def _learn(
    facts: np.ndarray,
    text: np.ndarray,
    turn: int,
    items: Cells,
    places: np.ndarray,
    hashes: np.ndarray,
    times: np.ndarray,
) -> None:
    for row in range(len(hashes)):
        value = simd.get(hashes, row)
        if value == NULL:
            continue
        bucket, way, free = _bucket(value), 0, -1
        at = 5 * _WAYS * bucket
        while way < _WAYS and simd.get(facts, at + way) != value:
            free = way if free < 0 and simd.get(facts, at + way) == NULL else free
            way += 1
        if way == _WAYS:
            way = free if free >= 0 else _least(facts, at + _TURN * _WAYS, _FREQUENT_WAYS, _WAYS)
            length = _write(text, (way * _BUCKETS + bucket) * _NAME_WORDS, items, places[row] if len(places) else row)
            simd.put(facts, at + way, value)
            simd.put(facts, at + _COUNT * _WAYS + way, 0)
            simd.put(facts, at + _LENGTH * _WAYS + way, length)
        count = simd.get(facts, at + _COUNT * _WAYS + way) + 1
        simd.put(facts, at + _COUNT * _WAYS + way, count)
        simd.put(facts, at + _TURN * _WAYS + way, turn + row + 1)
        simd.put(facts, at + _SEEN * _WAYS + way, simd.get(times, row))
        if way >= _FREQUENT_WAYS and count >= _RECURS:
            _promote(facts, text, bucket, way)
