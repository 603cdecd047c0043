"""`where`: the part of each feature whose rows have some values of keys."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from birchstream.encoding import Encoder
from birchstream.errors import OptionError
from birchstream.history.notes import Notes
from birchstream.history.value_counts import NULL
from birchstream.tree.features import Features


def spelled(where: Mapping[str, Any] | None) -> dict[str, str | None]:
    """The values as text. None asks for the rows without a value."""
    if where is not None and not isinstance(where, Mapping):
        raise OptionError("where: give a mapping from columns to values, such as {'host': 'a'}")
    return {column: _text(column, value) for column, value in (where or {}).items()}


def _text(column: str, value: Any) -> str | None:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, str | int | float | None):
        raise OptionError(f"where: {column} takes one value, not {value!r}")
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    return value if isinstance(value, str | None) else json.dumps(value)


@dataclass
class Where:
    """It also adds up how sure its selections are."""

    encoder: Encoder
    values: dict[str, str | None]
    rows: float = 0.0
    mixed: float = 0.0
    """The weight selected from features that hold other rows too."""
    unseen: float = 0.0
    """At most this weight of rows was missed, because their value was too rare to be counted."""

    def __post_init__(self) -> None:
        keys = [column.name for column in self.encoder.keys]
        if unknown := [column for column in self.values if column not in keys]:
            choice = f"choose from {', '.join(keys)}" if keys else "this stream has none"
            raise OptionError(f"where: {unknown[0]!r} is not a category, text or boolean column; {choice}")
        self._hashes = {column: self.hashes(column, value) for column, value in self.values.items()}

    def hashes(self, column: str, value: str | None) -> list[int]:
        return [NULL] if value is None else self.encoder.hashes_of(column, value)

    def select(self, features: Features, notes: Notes) -> tuple[np.ndarray, Features, Notes]:
        """A mask of the features that have such rows, and those features and their notes, cut down to them."""
        share = np.ones(len(notes))
        for column, hashes in self._hashes.items():
            share *= np.minimum(notes.of_key(column).weight_of(hashes) / notes.weight, 1.0)
        self.unseen += sum(float(notes.of_key(column).slack[share < 1].sum()) for column in self.values)
        kept = share > 0
        share = np.where(share[kept] > 1 - 1e-9, 1.0, share[kept])
        features, notes = features[kept].weighted(share), notes[kept].weighted(share)
        self.rows += float(notes.weight.sum())
        self.mixed += float(notes.weight[share < 1].sum())
        doubt = notes.weight * np.minimum(1 / share - 1, 1.0)
        counts = {key: replace(each, slack=each.slack + doubt) for key, each in notes.counts.items()}
        for column, hashes in self._hashes.items():
            own = notes.of_key(column)
            own = own.only(np.isin(own.value, hashes))
            counts[column] = replace(own.weighted(notes.weight / own.weight_of(hashes)), slack=0 * doubt)
        examples = notes.examples
        fits = [
            pure or self.fits(row, self.values)
            for pure, row in zip(share[examples.feature] == 1, examples.row.to_pylist(), strict=True)
        ]
        return kept, features, Notes(notes.weight, counts, examples.at(np.flatnonzero(fits)))

    def caveats(self) -> list[str]:
        found = []
        if self.mixed > 0.01 * self.rows:
            unsure = "counts, centres" if len(self.values) > 1 else "centres"
            found.append(
                f"{self.mixed / self.rows:.0%} of these rows are summarised together with other rows, "
                f"so the {unsure} and other columns' shares are approximate."
            )
        if self.unseen:
            found.append(f"Rare values are not counted, so up to {self.unseen:,.0f} rows may be missing.")
        return found

    def is_wanted(self, column: str, value: Any) -> bool:
        if isinstance(value, list | dict):
            return False
        return not set(self.hashes(column, _text(column, value))).isdisjoint(self._hashes[column])

    def fits(self, row: str, columns: Iterable[str]) -> bool:
        """Whether a row in JSON has the wanted values in these columns."""
        found = json.loads(row)
        return all(self.is_wanted(column, found.get(column)) for column in columns)
