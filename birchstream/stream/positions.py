"""Where the source stands."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from birchstream.errors import OptionError
from birchstream.store.parts import Part
from birchstream.store.schema import POSITION
from birchstream_connectors.source import BULK

_BARE = ""
"""The key of a caller's position that is not a mapping."""


@dataclass
class Positions:
    entries: dict[Any, Any] = field(default_factory=dict)
    _bulk: dict[str, tuple[str, Part]] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: list[list], parts: list[Part]) -> "Positions":
        bulk = {part.facts["key"]: (part.table()["position"][0].as_py(), part) for part in parts}
        return cls(dict(pairs) | {key: value for key, (value, _) in bulk.items()}, bulk)

    @property
    def shown(self) -> Any:
        """As the user sees them."""
        small = dict(self.pairs())
        return small[_BARE] if list(small) == [_BARE] else small

    def pairs(self) -> list[list]:
        """The small entries. They are pairs, since JSON would turn a partition's number into text."""
        return [[key, value] for key, value in self.entries.items() if not _is_bulk(key, value)]

    def parts(self) -> list[Part]:
        """A part for each bulky entry. One that has not changed is not written again."""
        known, self._bulk = self._bulk, {}
        for key, value in self.entries.items():
            if _is_bulk(key, value):
                same = key in known and known[key][0] == value
                part = known[key][1] if same else Part("position", pa.table([[value]], schema=POSITION), key=key)
                self._bulk[key] = value, part
        return [part for _, part in self._bulk.values()]


def entries_of(position: Any) -> dict[Any, Any]:
    """A caller's position as the entries that it sets. It must come back from JSON as it went in."""
    if position is None:
        return {}
    pairs = [list(pair) for pair in position.items()] if isinstance(position, Mapping) else [[_BARE, position]]
    try:
        stored = json.loads(json.dumps(pairs, default=lambda number: number.item(), allow_nan=False))
    except (AttributeError, TypeError, ValueError):
        stored = None
    if stored != pairs:
        raise OptionError(f"position: {position!r} must be made of numbers, text, lists, and dicts with text keys")
    return dict(stored)


def _is_bulk(key: Any, value: Any) -> bool:
    return isinstance(key, str) and key.startswith(BULK) and isinstance(value, str)
