"""One table on its way to rows of float64: reading its cells, refusing bad rows, and naming the rest."""

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from birchstream.encoding import faults, rows, times
from birchstream.encoding.cells import mask
from birchstream.encoding.codes import write_codes
from birchstream.encoding.columns import Column
from birchstream.encoding.event_time import read_times
from birchstream.encoding.hashing import NULL, Values
from birchstream.encoding.keys import flag_values, key_values, lines_of
from birchstream.encoding.late_fields import filled_rows
from birchstream.encoding.originals import Originals
from birchstream.encoding.privacy import is_ignored
from birchstream.encoding.scrubbing import scrubbed
from birchstream.encoding.tables import rows_of
from birchstream.tree.rows import HEAVIEST, LIGHTEST, normalise

if TYPE_CHECKING:
    from birchstream.encoding.encoder import Encoder

_NO_REASONS = pa.array([], pa.string())


class Encoded:
    """A batch as the tree takes it. `rows`, `keys`, `times` and `weights` hold the accepted rows only.

    Making one changes nothing, so that a batch can still be refused. When learning, the templates in `rows` and `keys`
    are stand-ins until `commit`.
    """

    def __init__(self, encoder: "Encoder", table: pa.Table, learn: bool, threads: int) -> None:
        self._encoder, self._learn, self.count = encoder, learn, len(table)
        self._originals: dict[tuple[bool, bool], Originals] = {}
        self.plan, table, self._strays = encoder.opened(table)
        self.values_of = functools.partial(self.plan.values, table)
        self.rows, found, self.nulls = rows.fill(self.plan.prepare(table), self.plan.steps, encoder.width, threads)
        """Unscaled, with NaN for null."""
        self._values = [self._key_values(column) for column in encoder.keys]
        self.keys = np.array([each.hashes for each in self._values], np.int64).reshape(len(encoder.keys), self.count)
        """A row of hashes for each of the encoder's keys."""
        self._write_keys()
        if self.nulls or not len(self.plan.steps):
            self._accept_rows_with_other_values(found)
        if encoder.metric != "euclidean":
            found[~normalise(self.rows, encoder.metric, self.rows, threads) & (found == rows.FINE)] = (
                faults.NO_DIRECTION
            )
        self.weights = self._read_weights(encoder.weight, found) if learn and encoder.weight else None
        self.times = self._read_times(encoder.time, found) if learn and encoder.time else None
        """Microseconds since 1970, in UTC."""
        self._find_strays(found)
        self.rejected, self.reasons = (found != rows.FINE).nonzero()[0], _NO_REASONS
        self.kept: np.ndarray | None = None
        """The indices of the accepted rows, or None if all were."""
        if len(self.rejected):
            self.reasons = self._reasons(found[self.rejected])
            self._keep(np.flatnonzero(found == rows.FINE))
        if self.times is not None and encoder.time and encoder.time.gaps:
            self.times = _filled(self.times, encoder.last_time)

    def commit(self, times: np.ndarray | None = None) -> None:
        """Learn the batch's names, templates and new fields. Call it before encoding the next batch.

        `times` are the accepted rows' own, by which names expire, if the stream has no time column.
        """
        if not self._learn:
            return
        times = self.times if times is None else times
        stamps = np.zeros(len(self.rows), np.int64) if times is None else times
        for number, (column, values) in enumerate(zip(self._encoder.keys, self._values, strict=True)):
            key = self._encoder.memories[column.name]
            if column.templated:
                self.keys[number] = key.miner.learn(lines_of(values), times)
                if column.size:
                    write_codes(self.keys[number], self.rows, column.start)
            elif column.role != "boolean":
                key.names.learn(values, stamps)
        self._encoder.passed(self, stamps)

    def time_at(self, times: np.ndarray, row: int) -> int:
        """The time of an input row or, if that was rejected, of the last accepted row before it."""
        place = row if self.kept is None else int(np.searchsorted(self.kept, row, "right")) - 1
        return int(times[place]) if place >= 0 else self._encoder.last_time

    def key_names(self, key: int, accepted: np.ndarray) -> list[Any]:
        """Some accepted rows' values in a key. A template is as it was just after its row, until the next commit."""
        column, values = self._encoder.keys[key], self._values[key]
        if not column.templated:
            return values.names(accepted)
        miner = self._encoder.memories[column.name].miner
        return miner.text_at(accepted) if self._learn else miner.label(lines_of(values.take(accepted))).to_pylist()

    def originals(self, inputs: np.ndarray, *, vectors: bool = True, context: bool = True) -> pa.Array:
        """Some input rows as JSON text, without ignored columns. Without `context` they may leave in an alert."""
        if (vectors, context) not in self._originals:
            encoder, hidden = (
                self._encoder,
                {"ignored", "presence", *["vector"] * (not vectors), *["context"] * (not context)},
            )
            known = [each.name for each in encoder.inputs if each.role not in hidden]
            names = known + self.plan.unknown if context else known
            columns = {name: self.values_of(name) for name in names if not is_ignored(name, encoder.options)}
            always = {name for name in known if "." not in name}
            self._originals[vectors, context] = Originals(columns, always, encoder.options)
        return self._originals[vectors, context](inputs)

    def _key_values(self, column: Column) -> Values:
        if column.role == "boolean":
            return flag_values(self.rows[:, column.start])
        values = key_values(column, self.values_of(column.name))
        if column.templated and not self._learn:
            return values._replace(hashes=self._encoder.memories[column.name].miner.find(values.items))
        return values

    def _write_keys(self) -> None:
        for column, hashes in zip(self._encoder.keys, self.keys, strict=True):
            if column.is_coded:
                self.nulls |= write_codes(hashes, self.rows, column.start)
        for slot, key, source in self._encoder.presences:
            self.rows[:, slot] = self.keys[source] != NULL if key else ~np.isnan(self.rows[:, source])

    def _accept_rows_with_other_values(self, found: np.ndarray) -> None:
        """A row without numbers counts if it has a key, or a field that may become a feature."""
        if len(empty := (found == rows.EMPTY).nonzero()[0]):
            found[empty[self.keys[:, empty].any(axis=0)]] = rows.FINE
            for name in self.plan.waiting if self._learn else ():
                if not is_ignored(name, self._encoder.options):
                    found[empty[filled_rows(rows_of(self.values_of(name), empty))]] = rows.FINE

    def _read_weights(self, column: Column, found: np.ndarray) -> np.ndarray:
        weights = column.read(self.values_of(column.name))
        found[~((weights >= LIGHTEST) & (weights <= HEAVIEST))] = faults.BAD_WEIGHT
        return weights

    def _read_times(self, column: Column, found: np.ndarray) -> np.ndarray:
        moments = read_times(column, self.values_of)
        if len(unread := (moments == times.NO_TIME).nonzero()[0]):
            bad = unread[filled_rows(rows_of(self.values_of(column.name), unread))] if column.gaps else unread
            found[bad] = faults.BAD_TIME
        return moments

    def _find_strays(self, found: np.ndarray) -> None:
        self._stray_reasons: list[tuple[np.ndarray, Any]] = []
        for name, text in self._strays.items():
            where = np.flatnonzero(mask(text.is_valid()))
            shown = scrubbed(name, text.take(where), self._encoder.options)
            self._stray_reasons.append((where, faults.complaints(Column(name, "object", ""), shown)))
        for name, feature in () if self._learn or not self.plan.unknown else self.plan.misspelled.items():
            reason = f"column {feature!r} is missing, and the row has the unknown field {name!r}"
            self._stray_reasons.append((filled_rows(self.values_of(name)), reason))
        for where, _ in self._stray_reasons:
            found[where] = faults.STRAY

    def _reasons(self, found: np.ndarray) -> pa.Array:
        encoder, reasons = self._encoder, np.empty(len(found), object)
        for where, reason in self._stray_reasons:
            reasons[np.searchsorted(self.rejected, where)] = reason
        reasons[found == rows.EMPTY] = "every feature is null"
        reasons[found == faults.NO_DIRECTION] = f"the row has no direction, which the {encoder.metric} metric needs"
        blamed = {
            **dict(enumerate(self.plan.columns)),
            faults.BAD_TIME: encoder.time,
            faults.BAD_WEIGHT: encoder.weight,
        }
        for fault in np.unique(found):
            if column := blamed.get(fault):
                values = rows_of(self.values_of(column.name), self.rejected[found == fault])
                reasons[found == fault] = faults.complaints(column, scrubbed(column.name, values, encoder.options))
        return pa.array(reasons, pa.string())

    def _keep(self, kept: np.ndarray) -> None:
        self.kept, self.rows, self.keys = kept, self.rows[kept], self.keys.take(kept, axis=1)
        self.times, self.weights = (None if each is None else each[kept] for each in (self.times, self.weights))
        self._values = [values.take(kept) for values in self._values]
        self.nulls = self.nulls and bool(np.isnan(self.rows).any())


def _filled(moments: np.ndarray, before: int) -> np.ndarray:
    """Each missing time replaced by the one before it."""
    moments = np.append(before, moments)
    return moments[np.maximum.accumulate(np.where(moments == times.NO_TIME, 0, np.arange(len(moments))))][1:]
