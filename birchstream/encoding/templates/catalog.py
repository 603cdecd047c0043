"""The templates as arrays of a fixed size, and the kernels that learn lines and look them up.

A line belongs to the oldest template that it fits, and a template that generalises counts as new. So no new template
changes where a known line belongs, and the cache of lines' shapes never changes a result.
"""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline, kernel
from birchstream.encoding.templates.matching import Evidence, absorbs, bit_of, compare, fits, generalise
from birchstream.encoding.templates.tokens import MOST_TOKENS, Line, is_value, render, tokenise
from birchstream.encoding.templates.vocabulary import WILDCARD, stirred

TEXT_BYTES = 512
EXAMPLE_BYTES = 1024
NO_TIME = np.iinfo(np.int64).min
_SEED = 1 << 58
_ALIASES_EACH = 8
_CACHED_SHAPES = 1 << 14
_MOST_CREDIT = 1024
"""A common template outlives this many turnovers of the rare ones after its last line."""

_FIELDS = "id signature born priority count first_seen last_seen tokens_size text_size example_size"
ENTRY = np.dtype([(name, np.int64) for name in _FIELDS.split()])
"""`signature` holds the words that are no key's value. A free slot has a `count` of 0."""
TOTALS = np.dtype([(name, np.int64) for name in ("slots", "births", "joins", "floor")])


class Catalog(NamedTuple):
    totals: np.ndarray
    entries: np.ndarray
    tokens: np.ndarray
    text: np.ndarray
    example: np.ndarray
    aliases: np.ndarray
    """A ring of pairs: the id of a template that joined another, and the id that this one has now."""

    @classmethod
    def empty(cls, limit: int) -> "Catalog":
        return cls(
            np.zeros(1, TOTALS),
            np.zeros(limit, ENTRY),
            np.zeros((limit, MOST_TOKENS), np.int64),
            np.zeros((limit, TEXT_BYTES), np.uint8),
            np.zeros((limit, EXAMPLE_BYTES), np.uint8),
            np.zeros((limit * _ALIASES_EACH, 2), np.int64),
        )


class Journal(NamedTuple):
    """What one call did, from which the text that each row's template had at that row can be told afterwards."""

    slots: np.ndarray
    replaced_sizes: np.ndarray
    """For a row that wrote a slot's text, the size of the text that was there, and otherwise -1."""
    replaced: np.ndarray
    """Those texts, in order. Few of its pages are ever touched."""

    @classmethod
    def empty(cls, lines: int) -> "Journal":
        slots, sizes = np.full((2, lines), -1, np.int32)
        return cls(slots, sizes, np.empty((lines, TEXT_BYTES), np.uint8))


def empty_cache(lines: int = _CACHED_SHAPES) -> np.ndarray:
    """Rows of a shape's hash, its template's slot, and that template's `born`."""
    return np.zeros((min(_CACHED_SHAPES, 1 << lines.bit_length()), 3), np.int64)


@kernel
def assign(
    data: np.ndarray,
    offsets: np.ndarray,
    times: np.ndarray,
    learning: bool,
    catalog: Catalog,
    cache: np.ndarray,
    line: Line,
    evidence: Evidence,
    journal: Journal,
    ids: np.ndarray,
) -> None:
    """Give its template's id to each row whose `ids` is not 0."""
    founded = 0
    for row in range(len(ids)):
        if ids[row] == 0:
            continue
        text = data[offsets[row] : offsets[row + 1]]
        size = tokenise(text, line)
        shape = _SEED
        for place in range(size):
            shape = stirred(shape, line.tokens[place])
        cached = cache[shape & (len(cache) - 1)]
        slot = cached[1]
        if cached[0] != shape or cached[2] != catalog.entries[slot].born:
            ids[row] = _id_of(line.tokens[:size])
            slot = _home_of(line.tokens[:size], ids[row], catalog)
            if slot >= 0:
                cached[0], cached[1], cached[2] = shape, slot, catalog.entries[slot].born
            elif learning:
                slot = _found(text, line, size, ids[row], catalog, evidence)
                journal.replaced_sizes[row] = catalog.entries[slot].text_size
                _copy(catalog.text[slot], journal.replaced[founded], catalog.entries[slot].text_size)
                catalog.entries[slot].text_size = render(text, line, size, catalog.text[slot])
                founded += 1
            else:
                continue
        ids[row] = catalog.entries[slot].id
        if learning:
            journal.slots[row] = slot
            _tally(catalog, slot, 1, times[row], times[row])
            if times[row] == catalog.entries[slot].last_seen:
                _keep_example(text, catalog, slot)


@kernel
def mask(data: np.ndarray, offsets: np.ndarray, line: Line, out: np.ndarray, sizes: np.ndarray) -> None:
    """Write each row with `<*>` for the tokens that look variable."""
    for row in range(len(sizes)):
        text = data[offsets[row] : offsets[row + 1]]
        sizes[row] = render(text, line, tokenise(text, line), out[row])


@kernel
def adopt(other: Catalog, order: np.ndarray, catalog: Catalog) -> None:
    """Add these slots of another catalog. Each joins a template that it fits, or takes in those that fit it."""
    for source in order:
        entry = other.entries[source]
        tokens = other.tokens[source, : entry.tokens_size]
        slot = _home_of(tokens, entry.id, catalog)
        if slot < 0:
            slot = _place(tokens, entry.id, entry.signature, True, catalog)
            catalog.entries[slot].text_size = entry.text_size
            _copy(other.text[source], catalog.text[slot], entry.text_size)
        _join(other, source, catalog, slot)


@inline
def _copy(source: np.ndarray, target: np.ndarray, size: int) -> None:
    for at in range(size):
        target[at] = source[at]


@inline
def _id_of(tokens: np.ndarray) -> int:
    digest = _SEED
    for token in tokens:
        if token > WILDCARD:
            digest = stirred(digest, token)
    return digest | 1 << 59


@inline
def _signature(tokens: np.ndarray) -> int:
    signature = 0
    for token in tokens:
        signature |= bit_of(token)
    return signature


@helper
def _home_of(tokens: np.ndarray, own_id: int, catalog: Catalog) -> int:
    """The slot of the oldest template that these tokens fit or that has their id, or -1."""
    lacking, home = ~_signature(tokens), -1
    for slot in range(catalog.totals[0].slots):
        entry = catalog.entries[slot]
        if (entry.signature & lacking and entry.id != own_id) or entry.count == 0:
            continue
        older = home < 0 or entry.born < catalog.entries[home].born
        if older and (entry.id == own_id or fits(tokens, catalog.tokens[slot, : entry.tokens_size])):
            home = slot
    return home


@inline
def _found(text: np.ndarray, line: Line, size: int, own_id: int, catalog: Catalog, evidence: Evidence) -> int:
    """Make the template of a line that fits none, and return its slot."""
    lacking = ~_signature(line.tokens[:size])
    for slot in range(catalog.totals[0].slots):
        entry = catalog.entries[slot]
        missing = entry.signature & lacking
        missing &= missing - 1
        if missing & (missing - 1) == 0 and entry.count:  # The line lacks at most two of its words.
            compare(text, line, size, catalog.tokens[slot, : entry.tokens_size], entry.count, evidence)
    general = generalise(line, size, evidence)
    signature = 0
    for place in range(size):
        signature |= 0 if is_value(text, line, place) else bit_of(line.tokens[place])
    return _place(line.tokens[:size], own_id, signature, general, catalog)


@helper
def _place(tokens: np.ndarray, own_id: int, signature: int, general: bool, catalog: Catalog) -> int:
    """Give a template a slot. A `general` one takes in those that fit it, and the id of the commonest of them."""
    entries, totals = catalog.entries, catalog.totals[0]
    heir = -1
    for slot in range(totals.slots if general else 0):
        commoner = entries[slot].count > (entries[heir].count if heir >= 0 else 0)
        if commoner and _absorbed(catalog, slot, tokens):
            heir = slot
    for slot in range(totals.slots if heir >= 0 else 0):
        if slot != heir and entries[slot].count and _absorbed(catalog, slot, tokens):
            _join(catalog, slot, catalog, heir)
            entries[slot].count = entries[slot].born = entries[slot].priority = 0
    if heir < 0:
        heir = _vacate(catalog)
        entries[heir].id, entries[heir].count = own_id, 0
        entries[heir].first_seen = entries[heir].last_seen = NO_TIME
    totals.births += 1
    entries[heir].born, entries[heir].signature, entries[heir].tokens_size = totals.births, signature, len(tokens)
    _copy(tokens, catalog.tokens[heir], len(tokens))
    return heir


@inline
def _absorbed(catalog: Catalog, slot: int, general: np.ndarray) -> bool:
    entry = catalog.entries[slot]
    return absorbs(general, catalog.tokens[slot, : entry.tokens_size], entry.count)


@inline
def _vacate(catalog: Catalog) -> int:
    """A slot for a new template. When all are taken, the least frequently used goes, with dynamic ageing (LFU-DA)."""
    totals = catalog.totals[0]
    if totals.slots < len(catalog.entries):
        totals.slots += 1
        return totals.slots - 1
    victim, lowest = 0, catalog.entries[0].priority
    for slot in range(totals.slots):
        if catalog.entries[slot].priority < lowest:
            victim, lowest = slot, catalog.entries[slot].priority
    totals.floor = max(totals.floor, lowest)
    return victim


@inline
def _tally(catalog: Catalog, slot: int, count: int, first_seen: int, last_seen: int) -> None:
    entry = catalog.entries[slot]
    entry.count += count
    entry.priority = catalog.totals[0].floor + min(entry.count, _MOST_CREDIT)
    entry.last_seen = max(entry.last_seen, last_seen)
    if first_seen != NO_TIME and (entry.first_seen == NO_TIME or first_seen < entry.first_seen):
        entry.first_seen = first_seen


@inline
def _keep_example(text: np.ndarray, catalog: Catalog, slot: int) -> None:
    """The example is always the latest line, so it is never older than the retention allows."""
    catalog.entries[slot].example_size = size = min(len(text), EXAMPLE_BYTES)
    _copy(text, catalog.example[slot], size)


@helper
def _join(other: Catalog, source: int, catalog: Catalog, slot: int) -> None:
    """Count the lines of template `source` under template `slot`, and lead its id there."""
    entry, totals, aliases = other.entries[source], catalog.totals[0], catalog.aliases
    _tally(catalog, slot, entry.count, entry.first_seen, entry.last_seen)
    if entry.last_seen == catalog.entries[slot].last_seen:
        _keep_example(other.example[source, : entry.example_size], catalog, slot)
    survivor = catalog.entries[slot].id
    if entry.id != survivor:
        for alias in range(min(totals.joins, len(aliases))):
            if aliases[alias, 1] == entry.id:
                aliases[alias, 1] = survivor
        aliases[totals.joins % len(aliases), 0], aliases[totals.joins % len(aliases), 1] = entry.id, survivor
        totals.joins += 1
