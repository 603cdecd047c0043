"""Columns such as `year`, `month` and `hour` that only tell when a row happened.

As features they would make each new month a cluster, and its first rows an incident.
"""

import numpy as np
import pyarrow as pa

from birchstream.encoding.columns import Column
from birchstream.encoding.hints import words_of
from birchstream.encoding.tally import TELLING_ROWS

A_CALENDAR = "a part of the date or time, which advances with the rows"
_RANGES = {"year": (1900, 2200), "quarter": (1, 4), "month": (0, 12), "week": (0, 53), "day": (0, 366)}
_RANGES |= {"hour": (0, 24), "minute": (0, 59), "weekday": (0, 7), "dayofweek": (0, 7), "dayofyear": (0, 366)}
_FILLERS = {"of", "event", "ts", "time", "timestamp", "date", "utc", "local"}


def calendar_columns(columns: list[Column], data: dict[str, pa.Array]) -> list[str]:
    """Their names. One alone, with no timestamp beside it, is more likely a property that the file is sorted by."""
    found = [column.name for column in columns if column.role == "numeric" and _advances(column, data[column.name])]
    dated = any(column.role == "time" or column.form == "timestamp" for column in columns)
    return found if dated or len(found) > 1 else []


def _advances(column: Column, values: pa.Array) -> bool:
    words = [word for word in words_of(column.name) if word not in _FILLERS]
    if not words or not all(word in _RANGES for word in words):
        return False
    read, (low, high) = column.read(values), _RANGES[words[0]]
    read = read[np.isfinite(read)]
    fits = len(read) >= TELLING_ROWS and np.all((read == np.rint(read)) & (read >= low) & (read <= high))
    return bool(fits and np.mean(np.diff(read) >= 0) > 0.8)
