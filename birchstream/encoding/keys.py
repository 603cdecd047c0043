"""What a key column remembers: the names of its values, or the templates that stand for them."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.encoding import cells
from birchstream.encoding.columns import Column
from birchstream.encoding.hashing import NULL, Values, hashed, hashes_of
from birchstream.encoding.names import Names
from birchstream.encoding.tables import as_text, is_text, plain
from birchstream.encoding.templates import Templates

_NOT_YET_MINED = 2
_FLAGS = pa.array(["false", "true"])


def key_values(column: Column, values: pa.Array | pa.ChunkedArray) -> Values:
    """A category's or a text's cells. A template's id is only a stand-in until `Key` has learned or found it."""
    if column.templated:
        lines = plain(values)
        lines = lines if is_text(lines.type) else as_text(lines)
        lengths = pc.binary_length(lines)
        filled = (lengths.fill_null(0) if lines.null_count else lengths).to_numpy() > 0
        if len(lines) - lines.null_count > np.count_nonzero(filled):
            lines = pc.if_else(filled, lines, None)
        return Values(lines, None, filled * np.int64(_NOT_YET_MINED))
    found = hashed(values)
    if column.untyped:
        found.hashes[~np.isnan(column.read(values)) | cells.mask(cells.trimmed(plain(values)).is_null())] = NULL
    return found


def flag_values(flags: np.ndarray) -> Values:
    """A boolean column's cells, from its slot."""
    places = (flags == 1).astype(np.int64)
    return Values(_FLAGS, places, np.where(np.isnan(flags), NULL, _flag_hashes()[places]))


def flag_names(hashes: np.ndarray) -> list[str | None]:
    return list(map(dict(zip(_flag_hashes().tolist(), _FLAGS.to_pylist(), strict=True)).get, hashes.tolist()))


@functools.cache
def _flag_hashes() -> np.ndarray:
    return hashed(_FLAGS).hashes


def lines_of(values: Values) -> pa.Array:
    return values.items if values.places is None else values.items.take(values.places)


class Key:
    """A column that has changed from a category to text keeps its names, since its history is described by them."""

    def __init__(self, names: Names | None = None, templates: Templates | None = None) -> None:
        self.names, self.templates = names or Names(), templates

    @property
    def miner(self) -> Templates:
        assert self.templates is not None
        return self.templates

    def texts(self, hashes: np.ndarray) -> list[str | None]:
        names = self.names.texts(hashes)
        if self.templates is None:
            return names
        return [template or name for template, name in zip(self.templates.texts(hashes), names, strict=True)]

    def resolve(self, hashes: np.ndarray) -> np.ndarray:
        return hashes if self.templates is None else self.templates.resolve(hashes.ravel()).reshape(hashes.shape)

    def hashes_of(self, text: str) -> list[int]:
        return [*([] if self.templates is None or not text else self.templates.ids_of(text)), int(hashes_of([text])[0])]

    def forget_before(self, time: int) -> None:
        self.names.forget_before(time)
        if self.templates is not None:
            self.templates.forget_before(time)

    def state(self) -> dict[str, Any]:
        return {"names": self.names.state(), "templates": None if self.templates is None else self.templates.state()}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Key":
        return cls(Names.from_state(state["names"]), state["templates"] and Templates.from_state(state["templates"]))

    @classmethod
    def merged(cls, shards: Sequence["Key"]) -> "Key":
        miners = [shard.templates for shard in shards if shard.templates is not None]
        return cls(Names.merged([shard.names for shard in shards]), Templates.merged(miners) if miners else None)
