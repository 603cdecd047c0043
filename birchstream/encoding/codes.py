"""A key's value as a few slots: a unit vector that its hash alone decides.

Two values lie about the root of two apart, as in a one-hot row, however many values there are. Stores keep means of
these codes, so the function must never change.
"""

from statistics import NormalDist

import numpy as np

from birchstream._kernels import simd
from birchstream._kernels.jit import kernel
from birchstream.encoding.hashing import NULL, mixed

CODE_SLOTS = simd.WIDE_LANES

# A vector of Gaussian items points every way alike. Rounding makes the table the same on every machine.
_QUANTILES = np.array([round(NormalDist().inv_cdf((number + 0.5) / 256), 3) for number in range(256)])


def codes_of(hashes: np.ndarray) -> np.ndarray:
    codes = np.empty((len(hashes), CODE_SLOTS))
    write_codes(np.array(hashes, np.int64), codes, 0)
    return codes


def write_codes(hashes: np.ndarray, rows: np.ndarray, start: int) -> bool:
    """Write each hash's code to its row from the slot `start` on, NaN for a null. Return whether there is a null."""
    return _write(hashes, rows, start)


@kernel
def _write(hashes: np.ndarray, rows: np.ndarray, start: int) -> bool:
    nulls = False
    for row in range(len(hashes)):
        bits, at, square = mixed(simd.get(hashes, row)), row * rows.shape[1] + start, 0.0
        for slot in range(CODE_SLOTS):
            square += simd.get(_QUANTILES, (bits >> 8 * slot) & 255) ** 2
        null = simd.get(hashes, row) == NULL
        factor = np.nan if null else 1 / np.sqrt(square)
        for slot in range(CODE_SLOTS):
            simd.put(rows, at + slot, simd.get(_QUANTILES, (bits >> 8 * slot) & 255) * factor)
        nulls |= null
    return nulls
