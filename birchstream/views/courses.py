"""The series behind an incident's reasons, each beside the band in which it usually lies."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from birchstream.units.times import DAY, HOUR, SECOND, as_datetime, instant, iso, spelled

Series = Callable[..., pa.Table]

MOST_CHARTS = 3

_STEPS = [
    *(seconds * SECOND for seconds in (1, 5, 10, 30, 60, 300, 600, 1800)),
    *(hours * HOUR for hours in (1, 2, 6, 24)),
]
_POINTS = 48
"""The steps shown before an incident. One lasts about half as many, unless its series has longer steps."""
_DAYS, _FEWEST_DAYS = 14, 2
_QUANTILES = 0.05, 0.95


class _Subject(NamedTuple):
    where: tuple[tuple[str, str], ...]
    column: str
    """A column of the series."""
    title: str
    level: Any = None
    """The group's own value of that column."""


def courses(group: dict[str, Any], series: Series, keys: Sequence[str]) -> list[dict[str, Any]]:
    """A chart for each of a group's first reasons that has a series. `series` is a store's method of that name."""
    first, last = (instant(group[name], 0) for name in ("first_seen", "last_seen"))
    least = 2 * (last - first) // _POINTS
    step = next((step for step in _STEPS if step >= least), -(-least // DAY) * DAY)
    tables: dict[tuple, pa.Table] = {}

    def table_of(where: tuple[tuple[str, str], ...]) -> pa.Table:
        if where not in tables:
            start = as_datetime(first - max(_DAYS * DAY, _POINTS * step))
            end = as_datetime(last + max(last - first, DAY))
            tables[where] = series(start, end, where=dict(where), step=spelled(step))
        return tables[where]

    whole = table_of(())
    if not len(whole):
        return []

    def chart_of(subject: _Subject) -> dict[str, Any] | None:
        if not len(table := table_of(subject.where)) or subject.column not in table.schema.names:
            return None
        chart = _chart(subject, table, _times(whole), first, last)
        # A value that is new has no past to compare its measures with.
        return chart_of(subject._replace(where=())) if subject.where and not chart["basis"] else chart

    charts: list[dict[str, Any]] = []
    *of_reasons, of_rows = _subjects(group, keys, table_of)
    for chart in filter(None, map(chart_of, dict.fromkeys(of_reasons))):
        if not any(_alike(chart, other) for other in charts):
            charts.append(chart)
        if len(charts) == MOST_CHARTS:
            break
    return charts or list(filter(None, [chart_of(of_rows)]))


def _alike(chart: dict[str, Any], other: dict[str, Any]) -> bool:
    if chart["times"] != other["times"] or chart["unit"] != other["unit"]:
        return False
    ours, theirs = np.nan_to_num([chart["values"], other["values"]])
    return not len(ours) or np.abs(ours - theirs).max() <= 0.1 * np.ptp(ours)


def _subjects(group: dict[str, Any], keys: Sequence[str], table_of: Callable[[tuple], pa.Table]) -> Iterator[_Subject]:
    """The measures are those of the rarest value that holds most of the group's rows, since it dilutes them least.

    The last subject is the number of that value's rows, for a group whose reasons have no series.
    """
    named = [(item["column"], item["value"]) for item in group["where"] if item["column"] in keys]
    shares = {(item["column"], item["value"]): item["share"] or 1.0 for item in group["where"]}
    kept = [pair for pair in named if len(table_of((pair,)))]
    ranks = {pair: (-min(shares[pair], 0.5), table_of((pair,))["rows"].to_numpy().sum()) for pair in kept}
    own = tuple(sorted(kept, key=ranks.__getitem__)[:1])
    for reason in group["reasons"]:
        column = reason["column"]
        if reason["of"] in ("rate", "share"):
            yield _Subject(own, "rows", "rows")
        elif reason["of"] == "nulls" and column not in keys:
            yield _Subject(own, f"{column}_nulls", f"share of rows without {column}", reason["value"])
        elif column not in keys and isinstance(reason["value"], int | float):
            yield _Subject(
                own, f"{column}_mean" if column in ("time", "rows") else column, f"mean {column}", reason["value"]
            )
        elif column in keys and isinstance(reason["value"], str):
            yield _Subject(((column, reason["value"]),), "rows", "rows")
    yield _Subject(own, "rows", "rows")


def _chart(subject: _Subject, table: pa.Table, stream: np.ndarray, first: int, last: int) -> dict[str, Any]:
    """`stream` has the times of the whole stream's steps. A value that has no row in one of those has zero rows."""
    step, own = int(table.schema.metadata[b"step"]), _times(table)
    reach = max(_POINTS * step, 2 * (last - first))
    low, high = max(stream[0], first - max(_DAYS * DAY, reach)), min(max(stream[-1], last), last + reach // 2)
    times = np.arange(low // step, high // step + 1) * step
    values = np.full(len(times), 0.0 if subject.column == "rows" else np.nan)
    inside = (own >= times[0]) & (own <= times[-1]) if len(times) else np.zeros(len(own), bool)
    values[(own[inside] - low // step * step) // step] = table[subject.column].to_numpy()[inside]
    shown, past = times >= first - reach, times + step <= first
    if (earlier := past & ~shown).sum() * step > _FEWEST_DAYS * DAY:
        past = earlier  # No step is then judged against itself.
    band, basis = _band(times[past], values[past], times[shown], step)
    return {
        "title": subject.title,
        "where": [{"column": column, "value": value} for column, value in subject.where],
        "unit": "rows" if subject.column == "rows" else "share" if subject.title.startswith("share") else "mean",
        "step": spelled(step),
        "step_seconds": step / SECOND,
        "times": [iso(as_datetime(time)) for time in times[shown].tolist()],
        "values": values[shown].tolist(),
        "low": band[0].tolist(),
        "high": band[1].tolist(),
        "basis": basis,
        # The mean of a step hides an incident that is much shorter.
        "level": subject.level if last - first < 2 * step else None,
    }


def _band(past: np.ndarray, values: np.ndarray, times: np.ndarray, step: int) -> tuple[np.ndarray, str | None]:
    """Where nine in ten earlier values lay: at that time of day if there are enough days, or else just before."""
    known = ~np.isnan(values)
    if not known.any():
        return np.full((2, len(times)), np.nan), None
    days = int((np.ptp(past[known]) + step) // DAY)
    if days < _FEWEST_DAYS or step > 6 * HOUR or DAY % step:
        recent = values[known][-4 * _POINTS :]
        return np.repeat(np.quantile(recent, _QUANTILES)[:, None], len(times), axis=1), "the time before it"
    # A row for each day. Neighbouring steps count too, where a day has many.
    period, beside = DAY // step, min(3, HOUR // (2 * step))
    grid = np.full((past[-1] // DAY - past[0] // DAY + 1, period), np.nan)
    grid[past // DAY - past[0] // DAY, past % DAY // step] = values
    columns = (times % DAY // step + np.arange(-beside, beside + 1)[:, None]) % period
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # A time of day may have no value at all.
        band = np.nanquantile(grid[:, columns].reshape(-1, len(times)), _QUANTILES, axis=0)
    return band, f"that time of day on {days} earlier days"


def _times(table: pa.Table) -> np.ndarray:
    return table["time"].cast(pa.int64()).to_numpy()
