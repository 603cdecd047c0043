"""The templates of one text column."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream._kernels.jit import readonly
from birchstream.encoding.templates.catalog import (
    ENTRY,
    NO_TIME,
    TEXT_BYTES,
    Catalog,
    Journal,
    adopt,
    assign,
    empty_cache,
    mask,
)
from birchstream.encoding.templates.matching import Evidence
from birchstream.encoding.templates.tokens import Line

MOST_TEMPLATES = 4096
_SAMPLE_LINES = 2000
_MASKED_AT_ONCE = 8192
_RAGGED = ("tokens", "text", "example")
_STRING = pa.large_string()
_NO_JOURNAL = Journal.empty(0)
_TIME = pa.timestamp("us", "UTC")

Lines: TypeAlias = pa.Array | pa.ChunkedArray


class Templates:
    """Mines templates from lines as they arrive, in fixed memory.

    A template's id is a hash of the words of its first line, and stays as the template generalises. When templates
    join, the commonest keeps its id and `resolve` leads the others' ids to it. Past `limit` templates, the rarest and
    least recent is dropped. No result depends on how the lines were batched, or on saving and restoring.

    >>> templates = Templates()
    >>> ids = templates.learn(pa.array(["Connection from 10.0.0.1 closed", "Connection from 10.0.0.2 closed"]))
    >>> templates.texts(ids)
    ['Connection from <*> closed', 'Connection from <*> closed']
    """

    def __init__(self, limit: int = MOST_TEMPLATES) -> None:
        self._catalog = Catalog.empty(limit)
        self._cache = empty_cache()
        self._evidence = Evidence.empty()
        self._line = Line.empty()
        self._journal = _NO_JOURNAL

    def __len__(self) -> int:
        return len(self._slots())

    def learn(self, lines: Lines, times: np.ndarray | None = None) -> np.ndarray:
        """Learn the lines in order, and return each one's id at that moment, or 0 for a null.

        `times` are microseconds. No text is refused.
        """
        if times is not None and len(times) != len(lines):
            raise ValueError(f"There are {len(times)} times for {len(lines)} lines.")
        self._journal = Journal.empty(len(lines))
        times = np.full(len(lines), NO_TIME) if times is None else times
        return self._assign(lines, times, self._cache, self._line)

    def text_at(self, rows: np.ndarray | Sequence[int]) -> list[str | None]:
        """For rows of the latest `learn`, the text that each one's template had just after that row."""
        slots, sizes, replaced = self._journal
        writers = np.flatnonzero(sizes >= 0)
        rows = np.asarray(rows, np.int64)
        # The next row that rewrote the same template kept the text that it replaced.
        changes = np.append(np.sort(slots[writers].astype(np.int64) << 32 | writers), np.iinfo(np.int64).max)
        later = changes[np.searchsorted(changes, slots[rows].astype(np.int64) << 32 | rows, "right")]
        sources = np.where(later >> 32 == slots[rows], -2 - (later & (2**32 - 1)), slots[rows])
        different, which = np.unique(sources, return_inverse=True)
        turns = np.searchsorted(writers, -2 - different[different < -1])
        texts: list[str | None] = [_decode(replaced[turn, : sizes[writers[turn]]]) for turn in turns]
        texts += [None] * (-1 in different)
        texts += self._decoded("text", different[different >= 0])
        return np.array(texts, object)[which].tolist()

    def find(self, lines: Lines) -> np.ndarray:
        """Each line's id, with nothing learned. A line that fits no template gets the id of its own words."""
        return self._assign(lines, None, empty_cache(len(lines)), Line.empty())

    def label(self, lines: Lines) -> pa.Array:
        """The text of each line's template, with nothing learned. A line that fits none has its variables masked."""
        lines = _strings(lines)
        ids, first, inverse = np.unique(self.find(lines), return_index=True, return_inverse=True)
        texts = pa.array(self.texts(ids), pa.string())
        unknown = texts.is_null().to_numpy(zero_copy_only=False) & (ids != 0)
        if unknown.any():
            texts = pc.replace_with_mask(texts, unknown, _masked(lines.take(first[unknown])))
        return texts.take(inverse)

    def resolve(self, ids: np.ndarray | Sequence[int]) -> np.ndarray:
        """The ids that these templates have now. An id that is not known stays as it is."""
        ids = np.asarray(ids, np.int64)
        old, new = self._aliases()
        places = _places(ids, old)
        return np.where(places >= 0, np.append(new, 0)[places], ids)

    def texts(self, ids: np.ndarray | Sequence[int]) -> list[str | None]:
        """The present text of each id's template, or None if that has been dropped or forgotten."""
        slots = self._slots()
        places, inverse = np.unique(_places(self.resolve(ids), self._catalog.entries["id"][slots]), return_inverse=True)
        texts = [None] * int((places < 0).sum()) + self._decoded("text", slots[places[places >= 0]])
        return np.array(texts, object)[inverse].tolist()

    def ids_of(self, text: str) -> list[int]:
        """Every id, present or former, of the template that has this text or else that this line fits."""
        slots = self._slots()
        same = np.array([known == text for known in self._decoded("text", slots)], bool)
        ids = self._catalog.entries["id"][slots[same]] if same.any() else self.resolve(self.find(pa.array([text])))
        old, new = self._aliases()
        return [*ids.tolist(), *old[np.isin(new, ids)].tolist()]

    def table(self) -> pa.Table:
        """The templates, commonest first. `example` is the latest line of each."""
        slots = self._slots()
        slots = slots[np.argsort(-self._catalog.entries["count"][slots], kind="stable")]
        entries = self._catalog.entries[slots]
        seen = {name: np.ascontiguousarray(entries[name]) for name in ("first_seen", "last_seen")}
        return pa.table(
            {
                "id": entries["id"],
                "template": pa.array(self._decoded("text", slots), pa.string()),
                "count": entries["count"],
                **{name: pa.array(times, _TIME, mask=times == NO_TIME) for name, times in seen.items()},
                "example": pa.array(self._decoded("example", slots), pa.string()),
            }
        )

    def forget_before(self, time: int) -> None:
        """Forget the templates whose latest line is older than `time`. Those that have no time stay."""
        slots = self._slots()
        last_seen = self._catalog.entries["last_seen"][slots]
        self._catalog.entries[slots[(last_seen < time) & (last_seen != NO_TIME)]] = 0

    def state(self) -> dict[str, Any]:
        """Arrays and numbers that `from_state` restores exactly. Nothing of a dropped template is among them."""
        catalog = self._catalog
        totals = {name: int(catalog.totals[name][0]) for name in catalog.totals.dtype.names or ()}
        entries = catalog.entries[: totals["slots"]].copy()
        entries[entries["count"] == 0] = 0
        return {
            "limit": len(catalog.entries),
            "totals": totals,
            "entries": {name: entries[name].copy() for name in ENTRY.names or ()},
            **{name: getattr(catalog, name)[: len(entries)][_filled(catalog, entries, name)] for name in _RAGGED},
            "aliases": catalog.aliases[: totals["joins"]].copy(),
        }

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Templates":
        templates = cls(state["limit"])
        catalog = templates._catalog
        entries = catalog.entries[: state["totals"]["slots"]]
        for name, total in state["totals"].items():
            catalog.totals[name] = total
        for name, values in state["entries"].items():
            entries[name] = values
        for name in _RAGGED:
            getattr(catalog, name)[: len(entries)][_filled(catalog, entries, name)] = state[name]
        catalog.aliases[: len(state["aliases"])] = state["aliases"]
        return templates

    def copy(self) -> "Templates":
        return self.from_state(self.state())

    @classmethod
    def merged(cls, shards: Sequence["Templates"]) -> "Templates":
        """The templates of all the shards, in which each shard's ids resolve. The limit stays that of one shard."""
        merged = cls(max(len(shard._catalog.entries) for shard in shards))
        catalog = merged._catalog
        aliases = np.vstack([np.column_stack(shard._aliases())[::-1] for shard in shards])[-len(catalog.aliases) :]
        catalog.aliases[: len(aliases)], catalog.totals["joins"] = aliases, len(aliases)
        for shard in shards:
            adopt(shard._catalog, shard._slots(), catalog)
        return merged

    def _assign(self, lines: Lines, times: np.ndarray | None, cache: np.ndarray, line: Line) -> np.ndarray:
        lines = _strings(lines)
        ids = np.ones(len(lines), np.int64)
        if lines.null_count:
            ids[lines.is_null().to_numpy(zero_copy_only=False)] = 0
        learning, times = times is not None, readonly(ids[:0] if times is None else times, np.int64)
        assign(*_buffers(lines), times, learning, self._catalog, cache, line, self._evidence, self._journal, ids)
        return ids

    def _slots(self) -> np.ndarray:
        return np.flatnonzero(self._catalog.entries["count"][: self._catalog.totals["slots"][0]])

    def _aliases(self) -> tuple[np.ndarray, np.ndarray]:
        """Former ids and their present ones, latest join first. An id that is in use again is no alias."""
        joins, ring = self._catalog.totals["joins"][0], self._catalog.aliases
        old, new = np.roll(ring[:joins], -joins, axis=0)[::-1].T
        former = ~np.isin(old, self._catalog.entries["id"][self._slots()])
        return old[former], new[former]

    def _decoded(self, name: str, slots: np.ndarray) -> list[str]:
        rows, sizes = getattr(self._catalog, name), self._catalog.entries[f"{name}_size"]
        return [_decode(rows[slot, : sizes[slot]]) for slot in slots]


def has_templates(sample: Lines) -> bool:
    """Whether most of the sample's lines repeat a pattern of words, as logs and paths do. Prose and bare ids do not."""
    templates = Templates()
    lines = _strings(sample.drop_null()[:_SAMPLE_LINES])
    templates.learn(lines)
    entries = templates._catalog.entries
    return 2 * int(entries["count"][(entries["count"] > 1) & (entries["signature"] != 0)].sum()) > len(lines)


def _strings(lines: Lines) -> pa.Array:
    if lines.type != _STRING:
        lines = lines.cast(_STRING)
    return lines.combine_chunks() if isinstance(lines, pa.ChunkedArray) else lines


def _buffers(lines: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    _, offsets, data = lines.buffers()
    starts = np.frombuffer(offsets or b"", np.int64)[lines.offset : lines.offset + len(lines) + 1]
    return readonly(np.frombuffer(data or b"", np.uint8), np.uint8), readonly(starts, np.int64)


def _masked(lines: pa.Array) -> pa.Array:
    texts = []
    for start in range(0, len(lines), _MASKED_AT_ONCE):
        part = lines[start : start + _MASKED_AT_ONCE]
        out, sizes = np.empty((len(part), TEXT_BYTES), np.uint8), np.empty(len(part), np.int64)
        mask(*_buffers(part), Line.empty(), out, sizes)
        texts += [_decode(row[:size]) for row, size in zip(out, sizes, strict=True)]
    return pa.array(texts, pa.string())


def _decode(text: np.ndarray) -> str:
    """Leaves out a last character that the limit on bytes has cut in two."""
    return text.tobytes().decode(errors="ignore")


def _filled(catalog: Catalog, entries: np.ndarray, name: str) -> np.ndarray:
    """Which items of the entries' rows of a ragged array are in use."""
    return (
        np.arange(getattr(catalog, name).shape[1], dtype=np.int16) < entries[f"{name}_size"].astype(np.int16)[:, None]
    )


def _places(values: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each value first stands in `among`, or -1."""
    return pc.index_in(values, value_set=pa.array(among)).fill_null(-1).to_numpy()
