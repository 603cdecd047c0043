"""Reading Arrow's buffers in kernels, by address, so that one compiled kernel serves every array."""

from typing import Any

import numpy as np
import pyarrow as pa
from numba import types
from numba.extending import intrinsic

from birchstream._kernels.jit import inline

Cells = tuple[int, int, int, int, int]
"""An array of text or int64: its first item, the addresses of its validity bits, offsets and data, and an offset's
size in bytes, which is 0 for int64. The array must outlive it."""


def cells_of(values: pa.Array) -> Cells:
    buffers = values.buffers()
    validity = buffers[0].address if values.null_count else 0
    data = 0 if buffers[-1] is None else buffers[-1].address
    if len(buffers) == 2:
        return values.offset, validity, 0, data, 0
    offsets = 0 if buffers[1] is None else buffers[1].address
    return values.offset, validity, offsets, data, 4 if values.type.id == pa.lib.Type_STRING else 8


@intrinsic
def peek(_: Any, address: Any, index: Any, like: Any) -> Any:
    """Item `index` of the C array at `address`, whose items have the type of `like`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        items = builder.inttoptr(arguments[0], context.get_value_type(like).as_pointer())
        return builder.load(builder.gep(items, [arguments[1]]), align=1)

    return like(types.int64, types.int64, like), generate


@inline
def word(address: int, offset: int) -> int:
    return peek(address + offset, 0, np.int64(0))


@inline
def byte(address: int, offset: int) -> Any:
    return np.int64(peek(address, offset, np.uint8(0)))


@inline
def bit(address: int, index: int) -> int:
    return (byte(address, index >> 3) >> (index & 7)) & 1


@inline
def text_at(cells: Cells, item: int) -> tuple[int, int]:
    """The address and length of one cell of text."""
    first, _, offsets, data, size = cells
    if size == 4:
        start, stop = peek(offsets, first + item, np.int32(0)), peek(offsets, first + item + 1, np.int32(0))
        return data + start, stop - start
    start, stop = word(offsets, 8 * (first + item)), word(offsets, 8 * (first + item + 1))
    return data + start, stop - start


@inline
def last_word(address: int, length: int) -> int:
    """The last eight bytes of some text, or all of a shorter one, without reading past it."""
    if length >= 8:
        return word(address, length - 8)
    found = 0
    for place in range(length):
        found |= byte(address, place) << 8 * place
    return found


@inline
def whole_characters(address: int, length: int, most: int) -> int:
    """The length of UTF-8 text once it is cut, between two characters, to at most `most` bytes."""
    stop = min(length, most)
    while 0 < stop < length and byte(address, stop) >> 6 == 2:
        stop -= 1
    return stop
