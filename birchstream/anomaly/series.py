"""Reading stored series: the rows and the measures' means over time, for the stream or for one value of a key."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly.table import MEASURE, SERIES
from birchstream.errors import OptionError
from birchstream.units.times import DAY, SECOND

if TYPE_CHECKING:
    from birchstream.encoding.encoder import Encoder

STEPS = SECOND * np.array([1, 5, 10, 30, 60, 300, 600, 1800, 3600, 10_800, 21_600, 43_200, 86_400])
"""The lengths of ticks and of stored steps. Each is a multiple of the one before."""
COUNT, MEAN, SQUARES = range(3)

_USUAL_POINTS, _MOST_POINTS = 500, 100_000


class Sums(NamedTuple):
    """A clustering feature for each of some spans and series: its rows, and three planes of moments."""

    rows: np.ndarray
    moments: np.ndarray

    def pooled(self, labels: np.ndarray, count: int) -> "Sums":
        """The features added up by label (Chan, Golub and LeVeque)."""
        width = self.moments.shape[2]
        cells, (counts, means, squares) = (
            (labels[:, None] * width + np.arange(width)).ravel(),
            self.moments.swapaxes(0, 1),
        )

        def total(values: np.ndarray) -> np.ndarray:
            return np.bincount(cells, values.ravel(), count * width).reshape(count, width)

        weight = total(counts)
        mean = total(counts * means) / np.where(weight > 0, weight, 1)
        spread = total(squares + counts * np.square(means - mean[labels]))
        return Sums(np.bincount(labels, self.rows, count), np.stack([weight, mean, spread], axis=1))


def stored(about: Mapping[str, Any], sums: Sums, names: list[str]) -> pa.Table:
    """Features as rows of the record. `about` has the fields that say whose they are, and of when."""
    counts, means, squares = (plane.ravel() for plane in sums.moments.swapaxes(0, 1))
    deviations = np.sqrt(squares / np.where(counts > 0, counts, 1))
    # Digits far below the spread say nothing, and would double the size of the file.
    grain = np.ldexp(1.0, np.frexp(np.where(deviations > 0, np.minimum(deviations, np.abs(means)), 0))[1] - 14)
    means = np.where((deviations > 0) & (grain > 0), np.round(means / np.maximum(grain, 1e-300)) * grain, means)
    deviations = (np.minimum(deviations, 1e38).astype(np.float32).view(np.uint32) & 0xFFFF0000).view(np.float32)
    which = pa.array(names, pa.string()).take(np.tile(np.arange(len(names)), len(sums.rows)))
    fields = [which, pa.array(np.minimum(counts, 1e38).astype(np.float32)), pa.array(means), pa.array(deviations)]
    offsets = np.arange(len(sums.rows) + 1, dtype=np.int32) * len(names)
    measures = pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(fields, fields=list(MEASURE)))
    return pa.table({**about, "rows": sums.rows.copy(), "measures": measures}, SERIES)


def series_table(
    tables: Sequence[pa.Table],
    encoder: "Encoder | None",
    start: int | None = None,
    end: int | None = None,
    where: Mapping[str, Any] | None = None,
    step: int | None = None,
) -> pa.Table:
    """A row for each step from `start` to `end`: its `time`, its `rows`, and each measure's mean and share of nulls.

    The step, which the metadata holds in microseconds, is a multiple of the longest that is stored for that span.
    """
    whole = pa.concat_tables([SERIES.empty_table(), *tables])
    whole = whole.filter(_chosen(whole, encoder, where or {}))
    times, steps = whole["time"].cast(pa.int64()).to_numpy(), whole["step"].to_numpy()
    inside = (times + steps > (-(2**62) if start is None else start)) & (times < (2**62 if end is None else end))
    whole, times, finest = whole.filter(inside), times[inside], int(steps[inside].max(initial=SECOND))
    if step is None:
        span = np.ptp(np.quantile(times, (0.01, 0.99))) if len(times) else 0
        step = int(next((each for each in STEPS if each * _USUAL_POINTS >= span), DAY))
    step = -(-step // finest) * finest
    numbers = times // step
    dense = len(times) and np.ptp(numbers) < _MOST_POINTS
    points = np.arange(numbers.min(), numbers.max() + 1) if dense else np.unique(numbers)
    sums, names = _sums_of(whole)
    rows, moments = sums.pooled(np.searchsorted(points, numbers), len(points))
    columns = {"time": pa.array(points * step, SERIES.field("time").type), "rows": pa.array(rows)}
    for name, (count, mean, _) in zip(names, moments.transpose(2, 1, 0), strict=True):
        columns[f"{name}_mean" if name in columns else name] = pa.array(mean, mask=count == 0)
        if (count < rows * (1 - 1e-6)).any():
            columns[f"{name}_nulls"] = pa.array(np.maximum(1 - count / np.maximum(rows, 1e-300), 0), mask=rows == 0)
    return pa.table(columns, metadata={"step": str(step)})


def coarsen(table: pa.Table, step: int) -> pa.Table:
    """The same series in steps of at least `step`, which is rounded up to one of `STEPS`."""
    steps = np.maximum(table["step"].to_numpy(), STEPS[min(int(np.searchsorted(STEPS, step)), len(STEPS) - 1)])
    times = table["time"].cast(pa.int64()).to_numpy() // steps * steps
    keys = table["column"].combine_chunks().dictionary_encode(null_encoding="encode").indices.to_numpy()
    first, labels = distinct(times, steps, keys, table["hash"].to_numpy())
    sums, names = _sums_of(table)
    about = {name: table[name].take(first) for name in ("column", "hash")}
    return stored(about | {"time": times[first], "step": steps[first]}, sums.pooled(labels, len(first)), names)


def distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct combination of the columns' values, and for each row the number of its own."""
    order = np.lexsort(columns[::-1])
    starts = np.ones(len(order), bool)
    starts[1:] = np.any([np.diff(column[order]) != 0 for column in columns], axis=0)
    labels = np.empty(len(order), np.int64)
    labels[order] = np.cumsum(starts) - 1
    return order[starts], labels


def _chosen(table: pa.Table, encoder: "Encoder | None", where: Mapping[str, Any]) -> pa.Array:
    if not where:
        return table["column"].is_null()
    if len(where) > 1:
        raise OptionError("where: a series is kept for each value of each key, so name one column")
    ((column, value),) = where.items()
    keys = [key.name for key in encoder.keys] if encoder else []
    if encoder is None or column not in keys:
        raise OptionError(f"where: {column!r} is not a key; the keys are {', '.join(keys) or 'none'}")
    text = str(value).lower() if isinstance(value, bool) else str(value)
    hashes = pa.array([0] if value is None else encoder.hashes_of(column, text), pa.int64())
    return pc.and_(pc.equal(table["column"], column), pc.is_in(table["hash"], hashes))


def _sums_of(table: pa.Table) -> tuple[Sums, list[str]]:
    lists = table["measures"].combine_chunks()
    measures, owners = lists.flatten(), pc.list_parent_indices(lists).to_numpy()
    names = measures.field("name").dictionary_encode()
    count, mean, deviation = (measures.field(name).to_numpy().astype(float) for name in ("count", "mean", "deviation"))
    moments = np.zeros((len(table), 3, len(names.dictionary)))
    moments[owners, :, names.indices.to_numpy()] = np.stack([count, mean, count * deviation**2], axis=1)
    return Sums(table["rows"].to_numpy(), moments), names.dictionary.to_pylist()
