"""A category's values as stable 64-bit hashes, the same in every batch, shard and release.

Stores keep these hashes, so the function must never change. A value's hash is that of its name as `cells.names` spells
it, and a whole number has one hash whether it came typed or as text.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream._kernels import simd
from birchstream._kernels.jit import inline, kernel
from birchstream.encoding import cells
from birchstream.encoding.buffers import Cells, bit, byte, cells_of, last_word, text_at, word
from birchstream.encoding.tables import as_text, is_text, plain

NULL = 0
"""The hash of a missing value."""

_UNTIDY = 1
_ODD, _OTHER_ODD = np.array([0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64).view(np.int64).tolist()
_HIGH_BITS, _CASE_BITS = -0x7F7F7F7F7F7F7F80, 0x2020202020202020
_NULL_WORDS = tuple(int.from_bytes(name.encode(), "little") | _CASE_BITS for name in cells.NO_NAME if name)
_LONGEST_NULL_WORD = max(map(len, cells.NO_NAME))
_LONGEST_NAME = cells.MAX_NAME_LENGTH
_SPACE, _MINUS, _POINT, _ZERO, _NINE = b" -.09"


class Values(NamedTuple):
    """A category's cells in a form that kernels read."""

    items: pa.Array
    """Text or int64."""
    places: np.ndarray | None
    """Each row's item, if they are not one for one. A null row's is arbitrary."""
    hashes: np.ndarray
    tidy: bool = False
    """Whether every item is known to be spelled as its name is."""

    def take(self, rows: np.ndarray) -> "Values":
        return Values(self.items, rows if self.places is None else self.places[rows], self.hashes[rows], self.tidy)

    def names(self, rows: np.ndarray) -> list[Any]:
        """The names in some rows, None for a null."""
        hashes = self.hashes[rows].tolist()
        places = dict(zip(hashes, (rows if self.places is None else self.places[rows]).tolist(), strict=True))
        places.pop(NULL, None)
        names = _names(self.items.take(pa.array(places.values(), pa.int64())), self.tidy)
        return list(map(dict(zip(places, names, strict=True)).get, hashes))


def hashed(values: pa.Array | pa.ChunkedArray) -> Values:
    """Hash a column of any type."""
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else plain(values)
    if pa.types.is_dictionary(values.type) and 0 < len(values.dictionary) <= len(values):
        entries, places = hashed(plain(values.dictionary)), values.indices.fill_null(0).to_numpy().astype(np.int64)
        hashes = entries.hashes[places]
        if values.null_count:
            hashes[cells.mask(values.is_null())] = NULL
        return Values(entries.items, places, hashes, entries.tidy)
    items = values if is_text(values.type) else _text_or_integers(plain(values))
    hashes = np.empty(len(items), np.int64)
    if some_untidy := _hash(cells_of(items), False, hashes):
        untidy = np.flatnonzero(hashes == _UNTIDY)
        spellings = items.take(untidy).dictionary_encode()
        names, tidy = cells.names(spellings.dictionary), np.empty(len(spellings.dictionary), np.int64)
        _hash(cells_of(names), True, tidy)
        hashes[untidy] = tidy[spellings.indices.to_numpy()]
    return Values(items, None, hashes, not some_untidy)


def hashes_of(names: list[str]) -> np.ndarray:
    return hashed(pa.array(names, pa.string())).hashes


def names_in(text: pa.Array) -> list[str]:
    """As `cells.names` for text without nulls, but quick where there is nothing to tidy."""
    return _names(text, not _hash(cells_of(text), False, np.empty(len(text), np.int64)))


def _names(items: pa.Array, tidy: bool) -> list[str]:
    return [str(name)[:_LONGEST_NAME] for name in (items if tidy else cells.names(items)).to_pylist()]


def _text_or_integers(values: pa.Array) -> pa.Array:
    if values.null_count == len(values):
        return pa.nulls(len(values), pa.int64())
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        try:
            return values.cast(pa.int64())
        except pa.ArrowInvalid:
            pass
    return as_text(values)


@inline
def mixed(bits: int) -> int:
    """The finaliser of SplitMix64, which spreads every bit over all of them."""
    bits = (bits ^ ((bits >> 30) & (2**34 - 1))) * _ODD
    bits = (bits ^ ((bits >> 27) & (2**37 - 1))) * _OTHER_ODD
    return bits ^ ((bits >> 31) & (2**33 - 1))


@inline
def _of_number(number: int) -> int:
    return mixed(number ^ _ODD) | 2


@inline
def _whole_number(address: int, length: int) -> tuple[bool, int]:
    """Whether text is a whole number as a computer writes it, and its value modulo 2^64."""
    sign = 1 if byte(address, 0) == _MINUS else 0
    if not sign < length <= 20 or (byte(address, sign) == _ZERO and length > 1):
        return False, 0
    number = 0
    for place in range(sign, length):
        digit = byte(address, place) - _ZERO
        if not 0 <= digit <= 9:
            return False, 0
        number = 10 * number + digit
    return True, -number if sign else number


@inline
def _of_text(address: int, length: int, tidy: bool) -> int:
    """The hash, or `_UNTIDY` for text that may be a null, padded, or one of several spellings of a name."""
    length = length if tidy else min(length, _LONGEST_NAME)
    if length == 0:
        return NULL
    is_number, number = _whole_number(address, length)
    if is_number:
        return _of_number(number)
    last = seen = last_word(address, length)
    state = length * _OTHER_ODD
    for place in range(0, length - 8, 8):
        part = word(address, place)
        state, seen = (state ^ part) * _ODD, seen | part
        state ^= (state >> 32) & (2**32 - 1)
    if not tidy:
        end = byte(address, length - 1)
        untidy = (seen & _HIGH_BITS) != 0 or min(byte(address, 0), end) <= _SPACE
        untidy |= length > 2 and byte(address, 0) <= _NINE and end == _ZERO and byte(address, length - 2) == _POINT
        if untidy or (length <= _LONGEST_NULL_WORD and (last | _CASE_BITS) in _NULL_WORDS):
            return _UNTIDY
    return mixed(state ^ last) | 2


@kernel
def _hash(items: Cells, tidy: bool, hashes: np.ndarray) -> bool:
    """Fill `hashes`, and return whether any is `_UNTIDY`."""
    first, validity, _, data, offset_size = items
    untidy = False
    for item in range(len(hashes)):
        if validity and not bit(validity, first + item):
            found = NULL
        elif offset_size:
            address, length = text_at(items, item)
            found = _of_text(address, length, tidy)
        else:
            found = _of_number(word(data, 8 * (first + item)))
        simd.put(hashes, item, found)
        untidy |= found == _UNTIDY
    return untidy
