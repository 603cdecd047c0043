"""Ticks: the equal spans of event time in which series are counted. They follow the bulk of the rows."""

import numpy as np

from birchstream._kernels.jit import helper
from birchstream.anomaly.series import STEPS
from birchstream.units.times import SECOND

ROWS_IN_A_TICK = 32
UNTIMED_TICK = 64
"""Without event time, rows are numbered, and a tick is this many of them."""

TICKS = np.dtype(
    [
        ("length", "i8"),
        ("start", "i8"),
        ("number", "i8"),  # How many ticks have been judged.
        ("rows", "i8"),  # In this tick; of them `late` are from well before it.
        ("late", "i8"),
        ("empty", "i8"),  # Ticks running with no row.
        ("ahead", "i8"),  # Rows running that were far ahead of this tick, or far behind it.
        ("behind", "i8"),
        ("left", "i8"),  # The tick from which time last went back.
        ("last", "i8"),  # The time of the last row that was on time, and the least difference between two such.
        ("grain", "i8"),
    ],
    align=True,
)

_SLOWEST_EVENTS = 10 * SECOND
"""Rows that come at a steady step of at least this are samples of metrics."""
_LATE, _VOTES_AHEAD, _VOTES_BEHIND, _LONGEST_GAP = 4, 3, 200, 1000
_PARTIAL = 2**40
"""A tick that is entered by a jump has only some of its rows, so it counts as late."""


def round_tick(length: float) -> int:
    return int(STEPS[np.abs(np.log(STEPS / max(length, 1))).argmin()])


def choose_tick(times: np.ndarray, keys: np.ndarray) -> tuple[int, int | None]:
    """The tick for a stream that starts with these rows, and who reports in it once a tick, if its rows are metrics.

    That is the number of a key, or -1 for the stream as a whole.
    """
    counts = [np.unique(values, return_counts=True)[1] for values in keys]
    varied = [key for key, count in enumerate(counts) if count.max() <= 0.9 * len(times)]
    reporters = sorted(varied, key=lambda key: -len(counts[key])) or [-1]
    for key in reporters:
        values = keys[key] if key >= 0 else np.zeros(len(times), np.int64)
        order = np.lexsort((times, values))
        gaps = np.diff(times[order])[np.diff(values[order]) == 0]
        step = np.median(gaps) if 4 * len(gaps) >= len(times) else 0
        if step >= _SLOWEST_EVENTS and np.mean(np.abs(gaps - step) < step / 5) > 0.6:
            return round(step / SECOND) * SECOND, key
    moments = np.unique(times)
    if len(moments) == 1:
        return SECOND, None
    low, high = np.quantile(times, (0.05, 0.95))
    return round_tick(max((high - low) / (0.9 * len(times)) * ROWS_IN_A_TICK, np.median(np.diff(moments)))), None


@helper
def is_over(ticks: np.void, time: int, certain: bool) -> bool:
    """Whether a row at `time` ends the current tick, which the caller must then close and ask again.

    A leap takes a few rows running, unless it is `certain`. No tick is judged in a gap longer than the stream's life
    so far, nor on the way back from a run of old rows.
    """
    away = time - ticks["start"]
    if away < ticks["length"]:
        return False
    if not certain and away >= 3 * ticks["length"] and ticks["ahead"] + 1 < _VOTES_AHEAD:
        return False
    returned = abs(time - ticks["left"]) < _LONGEST_GAP * ticks["length"] and ticks["left"] > ticks["start"]
    unheard_of = not certain and away > (_LONGEST_GAP + ticks["number"]) * ticks["length"]
    if returned and away >= 2 * ticks["length"]:
        ticks["late"] = _PARTIAL
    if ticks["rows"] == 0 and (returned or unheard_of or ticks["empty"] > _LONGEST_GAP):
        ticks["start"] += away // ticks["length"] * ticks["length"]
        ticks["late"] = _PARTIAL
        return False
    return True


@helper
def count_row(ticks: np.void, time: int) -> None:
    """Count a row into the current tick, and go back in time if the rows have."""
    away = time - ticks["start"]
    late = away < -_LATE * ticks["length"]
    if 0 <= away < ticks["length"] and time != ticks["last"]:
        step, ticks["last"] = abs(time - ticks["last"]), time
        ticks["grain"] = min(ticks["grain"], step) if ticks["grain"] else step
    ticks["rows"] += 1
    ticks["late"] += late
    ticks["ahead"] = ticks["ahead"] + 1 if away >= ticks["length"] else 0
    ticks["behind"] = ticks["behind"] + 1 if late else 0
    if ticks["behind"] >= _VOTES_BEHIND:
        ticks["left"], ticks["behind"], ticks["late"] = ticks["start"], 0, _PARTIAL
        ticks["start"] += away // ticks["length"] * ticks["length"]
