"""Which values have a series, and where. Their number is fixed, so a key with no end of values keeps its busy ones."""

import numpy as np

from birchstream._kernels.jit import as_index, helper, inline
from birchstream.anomaly import arrays as at
from birchstream.anomaly import means
from birchstream.anomaly.arrays import NOBODY, OPEN_ENDED, WAYS, Arrays

_PROMOTED = 8
"""The rows, close together, that earn a series for a value of such a key."""
_SPARE = 16
"""It loses its series again when it has less than a row in this many ticks."""


@inline
def find(arrays: Arrays, key: int, value: int, time: int, rows: float) -> int:
    """The series of a key's value, or `NOBODY`. The value has come with this many more `rows`."""
    tally, tick = arrays.tally[0], arrays.ticks[0]["number"]
    mixed = as_index(np.uint64(value + arrays.keys[key]["salt"]) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32))
    first = 0 if key == at.STREAM else WAYS + WAYS * (mixed * (len(arrays.series) // WAYS - 1) >> 32)
    for number in range(first, first + WAYS):
        if arrays.series[number]["hash"] == value and arrays.series[number]["key"] == key:
            return number
    if arrays.keys[key]["births"] < OPEN_ENDED or key == tally["reporter"]:
        return _admit(arrays, key, value, first, 0.0, tally["rows"], time)
    # Values that share a place cancel each other (Misra and Gries), so the places are dealt anew now and then.
    candidate = arrays.candidates[(mixed >> (tick // 256 % 16)) & (len(arrays.candidates) - 1)]
    if tick - candidate["tick"] > _PROMOTED or candidate["rows"] <= 0:
        candidate["hash"], candidate["rows"] = value + key, 0.0
        candidate["first_row"], candidate["first"] = tally["rows"], time
    if candidate["hash"] != value + key:
        candidate["rows"] -= rows
    elif candidate["rows"] + rows < _PROMOTED:
        candidate["tick"], candidate["rows"] = tick, candidate["rows"] + rows
        return NOBODY
    else:
        carried, candidate["rows"] = candidate["rows"], 0.0
        return _admit(arrays, key, value, first, carried, candidate["first_row"], candidate["first"])
    return NOBODY


@helper
def _admit(arrays: Arrays, key: int, value: int, first: int, carried: float, first_row: int, time: int) -> int:
    """Begin a series in one of the places from `first` on, if one is free or all but idle."""
    tally, number, least = arrays.tally[0], NOBODY, 0.5
    for each in range(first, first + WAYS):
        other = arrays.series[each]
        busy = -1.0 if other["key"] == NOBODY else other["level"] + other["rows"] + other["signals"]
        if busy < least and (busy < 0 or arrays.keys[other["key"]]["births"] >= OPEN_ENDED):
            number, least = each, busy
    if number == NOBODY:
        return NOBODY
    series, place = arrays.series[number], arrays.series[number]["place"]
    if series["key"] == NOBODY:
        place, arrays.live[tally["series"]] = tally["series"], number
        tally["series"] += 1
    blank = WAYS - 1  # The stream has the first places to itself.
    arrays.series[number] = arrays.series[blank]
    means.clear(arrays.moments[number], as_index(0))
    for each in range(arrays.watches.shape[1]):
        arrays.watches[number, each] = arrays.watches[blank, 0]
    for each in range(arrays.cycles.shape[1]):
        arrays.cycles[number, each] = 0.0
    arrays.keys[key]["births"] += 1
    tally["births"] += 1
    series["key"], series["hash"], series["place"] = key, value, place
    series["born_tick"], series["born_row"] = arrays.ticks[0]["number"], tally["rows"]
    series["rows_before"] = tally["rows"] - arrays.keys[key]["born_row"]
    series["rows"], series["first_row"], series["first"] = carried, first_row, time
    return number


@inline
def retire_if_spare(arrays: Arrays, number: int) -> None:
    series, tally = arrays.series[number], arrays.tally[0]
    idle = series["level"] * _SPARE < 1 and series["previous"] == 0 and not series["signals"]
    if idle and arrays.keys[series["key"]]["births"] >= OPEN_ENDED and arrays.watches[number, at.SURGE]["sum"] == 0:
        tally["series"] -= 1
        moved = arrays.live[series["place"]] = arrays.live[tally["series"]]
        arrays.series[moved]["place"], series["key"] = series["place"], NOBODY
