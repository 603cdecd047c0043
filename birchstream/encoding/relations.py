"""Which categories are clustered, and where a missing field tells what kind of row it is.

Both ask whether a column goes with any other. One that does not would only cut each cluster into pieces that are alike.
The measure is the share of another column's variance that its values explain, corrected for chance.
"""

from dataclasses import replace

import numpy as np

from birchstream.encoding.codes import CODE_SLOTS, codes_of
from birchstream.encoding.columns import Column
from birchstream.encoding.hashing import NULL
from birchstream.encoding.options import ColumnOptions
from birchstream.encoding.tally import Tally, tally
from birchstream.tree.features import Features

MOST_NUMBERS = 128
"""So many slots of numbers are looked at, and as many of codes."""
FEWEST_ROWS = 100
"""Fewer rows show no relation, so every category is clustered."""

_PROJECTIONS = 4
_SMALLEST_GROUP = 5
_RELATED, _TELLS_THE_TYPE = 0.1, 0.3
_MOST_VALUES, _MOST_NOVEL = 100, 0.2
_RARE, _RAREST_TYPE = 0.02, 0.05
_LEEWAY = 2.0
"""A review needs evidence this much stronger than warm-up does, either way, so that a column does not flip about."""
_MOST_PATTERNS = 16
_UNRELATED, _SCATTERED = "; not clustered: it goes with no other column", "; not clustered: too many values"


def related(
    columns: list[Column],
    hashes: dict[str, np.ndarray],
    numbers: dict[str, np.ndarray],
    options: ColumnOptions,
    *,
    review: bool,
) -> list[Column]:
    """The columns, with slots for the keys that should be clustered, and with any presence columns that are due.

    `hashes` and `numbers` hold the same rows of keys and of other features, the latter as a matrix for each.
    """
    keys = [column for column in columns if column.role in ("category", "text") and column.name in hashes]
    tallies = {column.name: tally(hashes[column.name]) for column in keys}
    leeway = {column.name: (1 / _LEEWAY if column.size else _LEEWAY) if review else 1.0 for column in keys}
    few = [each.name for each in keys if each.role == "text" or not _scatters(tallies[each.name], leeway[each.name])]
    as_they_are = options.scale == "none" or options.metric != "euclidean"
    missing = {name: np.isnan(values[:, 0]) for name, values in numbers.items() if len(values) and not as_they_are}
    missing |= {name: hashes[name] == NULL for name in few if len(hashes[name]) and not as_they_are}
    missing = {name: nulls for name, nulls in missing.items() if _RAREST_TYPE <= nulls.mean() <= 1 - _RAREST_TYPE}
    if not keys and not missing:
        return columns
    count = len(next(iter((numbers or hashes).values())))
    sample = _Sample(count, numbers, {name: hashes[name] for name in few}, missing)
    strength = sample.strengths({name: hashes[name] for name in few})
    structured = any(each.role == "text" or strength.get(each.name, 0) > _RELATED * leeway[each.name] for each in keys)
    alone = count < FEWEST_ROWS or not (sample.has_numbers or structured)
    decided = {}
    for column in keys:
        name, counted = column.name, tallies[column.name]
        if column.templated and options.metric != "euclidean":
            continue
        if column.fixed or column.role == "text":
            verdict = ""
        elif counted.rows < FEWEST_ROWS and (review or not counted.rows or count >= FEWEST_ROWS):
            continue
        elif name not in few:
            verdict = _SCATTERED
        else:
            steady = 1 - counted.commonest < _RARE / leeway[name]
            verdict = "" if steady or alone or strength[name] > _RELATED * leeway[name] else _UNRELATED
        if not review or bool(verdict) == bool(column.size):
            decided[name] = _decided(column, verdict)
    columns = [decided.get(column.name, column) if column.is_key else column for column in columns]
    if count < FEWEST_ROWS:
        return at_least_one_clustered(columns)
    return at_least_one_clustered(columns) + _presences(columns, sample, missing)


def slots_to_relate(columns: list[Column]) -> list[tuple[Column, int]]:
    """The columns of numbers that a sample needs, each with how many of its first slots."""
    found, room = [], MOST_NUMBERS
    for column in columns:
        if column.role in ("numeric", "boolean", "vector") and room:
            found.append((column, min(column.size, room, MOST_NUMBERS // 4)))
            room -= found[-1][1]
    return found


def at_least_one_clustered(columns: list[Column]) -> list[Column]:
    """The columns, with every category clustered if nothing else is."""
    if any(column.size for column in columns):
        return columns
    return [_decided(column, "") if column.is_key else column for column in columns]


def _decided(column: Column, verdict: str) -> Column:
    reason = column.reason.removesuffix(_UNRELATED).removesuffix(_SCATTERED)
    return replace(column, reason=reason + verdict, size=0 if verdict else CODE_SLOTS)


def _scatters(counted: Tally, leeway: float) -> bool:
    """Whether values are too many for clusters to form about them, or keep giving way to new ones."""
    crowded = counted.effective * leeway > _MOST_VALUES or counted.novel * leeway > _MOST_NOVEL
    return crowded and counted.distinct * leeway > _MOST_VALUES / 2


def _presences(columns: list[Column], sample: "_Sample", missing: dict[str, np.ndarray]) -> list[Column]:
    """A presence column for each new pattern of nulls that goes with another column."""
    known = [column.name for column in columns if column.role == "presence"]
    patterns = {(missing[name] ^ missing[name][0]).tobytes() for name in known if name in missing}
    found: list[Column] = []
    for name, nulls in missing.items():
        pattern = (nulls ^ nulls[0]).tobytes()
        if pattern not in patterns and len(known) + len(found) < _MOST_PATTERNS:
            patterns.add(pattern)
            if sample.explained(name, nulls + 1).max(initial=0) > _TELLS_THE_TYPE or sample.explains_nulls(name):
                found.append(Column(name, "presence", "rows that lack it are of another kind", 1))
    return found


class _Sample:
    """Rows as one matrix, with a block of slots for each column of numbers, each key and each pattern of nulls."""

    def __init__(
        self, count: int, numbers: dict[str, np.ndarray], keys: dict[str, np.ndarray], missing: dict[str, np.ndarray]
    ) -> None:
        blocks = {(name, "numbers"): _tamed(values) for name, values in numbers.items()}
        self.has_numbers = any(block.size for block in blocks.values())
        for name in list(keys)[: MOST_NUMBERS // _PROJECTIONS]:
            blocks[name, "key"] = _tamed(codes_of(keys[name])[:, :_PROJECTIONS])
        blocks |= {(name, "nulls"): nulls[:, None].astype(float) for name, nulls in missing.items()}
        blocks = {label: block for label, block in blocks.items() if block.size}
        self._labels = list(blocks)
        self._starts = np.cumsum([0] + [block.shape[1] for block in blocks.values()])[:-1]
        self._rows = Features.of_rows(np.hstack([np.empty((count, 0)), *blocks.values()]))
        self._best = np.zeros(len(blocks))
        """For each block, the most that any key explains of it."""

    def strengths(self, keys: dict[str, np.ndarray]) -> dict[str, float]:
        """For each key, the most that it explains of another column, or that another key explains of it."""
        found = {}
        for name, hashes in keys.items():
            shares = self.explained(name, hashes)
            found[name], self._best = shares.max(initial=0), np.maximum(self._best, shares)
        backwards = dict(zip(self._labels, self._best, strict=True))
        return {name: max(share, backwards.get((name, "key"), 0)) for name, share in found.items()}

    def explains_nulls(self, name: str) -> bool:
        return bool(self._best[self._labels.index((name, "nulls"))] > _TELLS_THE_TYPE)

    def explained(self, name: str, values: np.ndarray) -> np.ndarray:
        """The share of each block's variance that lies between these values, less three times its standard error."""
        distinct, labels, counts = np.unique(values, return_inverse=True, return_counts=True)
        used = (counts >= _SMALLEST_GROUP) & (distinct != NULL)
        if used.sum() < 2 or not self._labels:
            return np.zeros(len(self._labels))
        groups = self._rows.pooled(np.where(used, np.cumsum(used) - 1, -1)[labels])
        within, total = (np.add.reduceat(each.ssd.sum(axis=0), self._starts) for each in (groups, groups.whole))
        present = groups.present[:, self._starts]
        rows, kinds = present.sum(axis=0), (present > 0).sum(axis=0)
        telling = (total > 1e-9) & (kinds > 1) & (rows > 2 * kinds) & [other != name for other, _ in self._labels]
        with np.errstate(all="ignore"):
            shares = 1 - within / (rows - kinds) / (total / (rows - 1))
            return np.where(telling, shares - 3 * np.sqrt(2 * (kinds - 1) / (rows - kinds) / (rows - 1)), 0)


def _tamed(values: np.ndarray) -> np.ndarray:
    """Slots with far values drawn in, and spanning one. Those that hardly ever vary are left out."""
    ranked, counts = np.sort(values, axis=0), np.sum(~np.isnan(values), axis=0)
    tail, slots = np.minimum(np.maximum(counts // 100, _SMALLEST_GROUP), counts // 2), np.arange(values.shape[1])
    low, high = ranked[tail, slots], ranked[counts - 1 - tail, slots]
    varies = high > low
    low, high = low[varies], high[varies]
    return (np.clip(values[:, varies], low, high) - low) / (high - low)
