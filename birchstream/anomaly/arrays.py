"""The state of all series, as arrays of records that kernels work on.

A series is the rows that have one value of one key. Besides the encoder's keys there are two of our own: the stream,
which has one value, and the column and direction in which a row is flagged.
"""

from typing import Any, NamedTuple

import numpy as np

from birchstream.anomaly.ticks import TICKS
from birchstream.tree.panels import aligned, padded

STREAM, FLAGGED, FIRST_KEY = range(3)
"""Key numbers. The stream's series is number 0 too."""
NOBODY = -1
WAYS = 8
"""A value's series is in one of this many places, found by its hash."""
OPEN_ENDED = 256
"""A key that has had this many values is taken to have no end of them."""
COMPANIONS = 32
DAY_HOURS, WEEK_HOURS = 24, 168

SURGE, DROP, COURSE, MEASURES = range(4)
"""A series' watches. From `MEASURES` on there are four for each measure."""
RISE, FALL, EMPTIES, FILLS = range(4)
CALM, RAISED, GROUPED, ENDED, LASTED = range(5)
"""A watch's states. Kernels raise and end signals; Python groups them and calms the watch again."""
WAITING, BEFORE_ROW, AFTER_ROW = range(1, 4)
"""The kernel's `news` of signals: not to be told yet, from a tick that the next row closed, or from the last row."""


def record(integers: str, reals: str) -> np.dtype:
    return np.dtype([(name, "i8") for name in integers.split()] + [(name, "f8") for name in reals.split()], align=True)


TALLY = record("rows timed reporter sweep series births news hour", "unit")
"""`reporter` is the key whose values each send a row a tick, or `NOBODY`; `sweep` is the rows of the last such tick.
`unit` is the weight of a usual row."""
KEY = record("salt born_tick born_row births", "")
"""A hash of its name, and how many values have had a series."""
PAST = record("past_tick", "past")
"""The highest peak of a watch among all the values of a key."""
SERIES = record(
    "key hash place born_tick born_row rows_before first_row last_row first last "
    "count seen noted signals group lead course",
    "rows previous level share dispersion emptiness bursts low high hour_rows hour_ticks trigger",
)
"""`count` and `rows` are this tick's rows and their weight, from `first` to `last`. A tick usually has `level` rows,
and at this hour from `low` to `high`. While watch number `lead` rises, its rows belong to `group`."""
MEAN, VARIANCE, GAIN, NULLS, KNOWN, STIRRED, NULLS_STIRRED, DOUBT, NULLS_DOUBT, COUNT, GAPS, SQUARES, PULL = range(13)
"""The planes of a series' `moments`, with a column for each measure. Its usual course rests on `KNOWN` rows, and the
last four are sums over this tick. A mean is `STIRRED` while its watches have evidence, and `DOUBT` is then the share of
a tick that is not learned. So it is with nulls."""
WATCH = record(
    "state onset onset_row onset_time rise rise_row rise_time rise_last past_tick",
    "sum peak limit past rows ticks observed expected peak_rows peak_ticks peak_observed peak_expected",
)
"""A cumulative sum of evidence since tick `onset`, which last reached a `peak` in tick `rise`."""
CANDIDATE = record("hash tick first_row first", "rows")
"""A value that has no series yet."""

_NEWBORN = {
    "group": NOBODY,
    "course": NOBODY,
    "dispersion": 1,
    "emptiness": 1,
    "bursts": 2,
    "low": np.inf,
    "trigger": 2,
}
_WATCHES = 2**17
_CANDIDATES = 4096


class Arrays(NamedTuple):
    tally: np.ndarray
    ticks: np.ndarray
    keys: np.ndarray
    pasts: np.ndarray
    candidates: np.ndarray
    live: np.ndarray
    """The numbers of the series in use. Each knows its `place` here."""
    series: np.ndarray
    moments: np.ndarray
    watches: np.ndarray
    cycles: np.ndarray
    """A series' rows a tick in each hour of the day and then of the week, plus one; 0 for an hour not yet seen, and
    negative for one that was empty last time."""
    companions: np.ndarray
    """For some recent rows of each series, the series of all their keys."""

    @classmethod
    def empty(cls, keys: int, measures: int, most: int = 0) -> "Arrays":
        watches = MEASURES + 4 * measures
        most = most or min(max(_WATCHES // watches, 512), 2048) // WAYS * WAYS
        arrays = cls(
            np.zeros(1, TALLY),
            np.zeros(1, TICKS),
            np.zeros(FIRST_KEY + keys, KEY),
            np.zeros((FIRST_KEY + keys, watches), PAST),
            np.zeros(_CANDIDATES, CANDIDATE),
            np.zeros(most, np.int64),
            np.zeros(most, SERIES),
            aligned((most, PULL + 1, padded(measures)), np.float64),
            np.zeros((most, watches), WATCH),
            np.zeros((most, DAY_HOURS + WEEK_HOURS), np.float32),
            np.zeros((most, COMPANIONS, FIRST_KEY + keys), np.int16),
        )
        arrays.series["key"] = NOBODY
        for name, value in _NEWBORN.items():
            arrays.series[WAYS - 1][name] = value
        return arrays

    @property
    def used(self) -> np.ndarray:
        return self.live[: self.tally["series"][0]]

    def state(self) -> dict[str, Any]:
        """What matters to later rows: of a watch at rest only its past, and only the candidates that have rows."""
        state = {name: saved(getattr(self, name)) for name in _SHARED}
        state |= {name: saved(getattr(self, name)[self.used]) for name in _OF_A_SERIES}
        watches, waiting = self.watches[self.used], np.flatnonzero(self.candidates["rows"] > 0)
        state["busy"] = np.argwhere((watches["sum"] > 0) | (watches["state"] != CALM))
        state |= {"watches": saved(watches[tuple(state["busy"].T)]), "peaks": saved(watches[list(PAST.names or ())])}
        return state | {"waiting": waiting, "candidates": saved(self.candidates[waiting])}

    def load(self, state: dict[str, Any]) -> None:
        for name in _SHARED + _OF_A_SERIES:
            restore(getattr(self, name), slice(None) if name in _SHARED else self.used, state[name])
        self.watches[self.used] = self.candidates[:] = 0
        restore(self.watches, self.used, state["peaks"])
        restore(self.watches, (self.used[state["busy"][:, 0]], state["busy"][:, 1]), state["watches"])
        restore(self.candidates, state["waiting"], state["candidates"])


_SHARED = "tally", "ticks", "keys", "pasts", "live"
_OF_A_SERIES = "series", "moments", "cycles", "companions"


def saved(array: np.ndarray) -> Any:
    """A copy, with records as a plain array for each field."""
    return {name: array[name].copy() for name in array.dtype.names} if array.dtype.names else array.copy()


def restore(array: np.ndarray, which: Any, state: Any) -> None:
    if not isinstance(state, dict):
        array[which] = state
        return
    for name, values in state.items():
        array[name][which] = values
