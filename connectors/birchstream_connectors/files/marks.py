"""What has been read of files, and how that is kept in a source's positions.

A *mark* says that so much of some content has been read, whatever file holds it now. It is a reader's cursor with:

    key             the length and hash of the content up to the end of its first record; for Parquet and Arrow, a hash
                    of some blocks. Copies share it, and marks are looked up by it.
    bytes, checksum the length and CRC-32C of the content that was read; for Parquet and Arrow, of all of it
    samples         see samples.py
    size, modified  of the file that it was read in. With `done`, they let that file be skipped unopened.
    resume, past    if a merge has cut the last piece: the cursor before it, and its first offset still to be given

The marks of the latest files are positions of their own, under the files' names. Older ones are packed into pages, of
which only the last changes, and are found through a sorted index. So a new file costs the same after any number.
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream_connectors.files import samples
from birchstream_connectors.files.listing import File
from birchstream_connectors.source import BULK, Positions

Mark = dict[str, Any]

RECENT = 32
"""How many marks stay positions of their own. As many again gather before they are packed."""
PAGE_MARKS = 512
MOST_PAGES = 256
"""Past this many, the oldest page is dropped, except for the marks of files that are still there."""
PAGE = f"{BULK}files/"
UNKNOWN = -1
ENTRY = np.dtype([(name, "<i8") for name in ("key", "bytes", "checksum", "name", "stamp", "place")])
"""What is looked up without unpacking a page. `place` counts the packed marks, and is negative for the others."""
OLD_BINARY = 1 << 62


def is_mark(position: Any) -> bool:
    return isinstance(position, dict) and {"rows", "size", "modified"} <= position.keys()


def upgraded(position: Mark) -> Mark:
    """A position of store format 1 as a mark. Text has a negative key, and other files one from their size."""
    if "key" in position:
        return position
    mark = {name: value for name, value in position.items() if name not in ("inode", "moved")}
    mark["done"] = position.get("done", False) and not position.get("moved")
    if "head" in mark:
        return mark | {"key": -(mark["sample"] << 32 | mark["head"]), "start": 0}
    if "fingerprint" in mark:
        checksum = mark["fingerprint"] if isinstance(mark["fingerprint"], int) else None
        return mark | {"key": OLD_BINARY | mark["size"], "bytes": mark["size"], "checksum": checksum}
    return mark | {"key": 0}


def lead_of(key: int) -> int:
    """How many bytes of text a key covers, negative as the key is; 0 for other keys."""
    return 0 if key >= OLD_BINARY else key >> 32 if key > 0 else -(-key >> 32)


def all_marks(positions: Positions) -> Iterator[tuple[str, Mark]]:
    """Each mark with its position's key, or if it is packed, its file's name."""
    for key, position in positions.items():
        if is_mark(position):
            yield key, upgraded(position)
        elif position and str(key).startswith(PAGE):
            yield from map(json.loads, _unpacked(position)[1])


class Marks:
    def __init__(self, positions: Positions, suffix: str, exists: Callable[[str], bool]) -> None:
        """`suffix` ends the keys of this reader's positions. `exists` tells whether there is a file of some name."""
        self._suffix, self._exists = suffix, exists
        self.changes: dict[str, Any] = {}
        """The positions that have changed since the caller last emptied this."""
        named = (key for key in positions if isinstance(key, str) and key.endswith(suffix))
        own = {key.removesuffix(suffix): positions[key] for key in named}
        self._recent = {name: upgraded(position) for name, position in own.items() if is_mark(position)}
        pages = sorted(
            (int(key.removeprefix(PAGE)), page) for key, page in own.items() if page and key.startswith(PAGE)
        )
        self._pages = dict(pages)
        self._lent: list[tuple[str, Mark]] = []
        self._index = _Index(np.concatenate([_unpacked(page)[0] for _, page in pages] or [np.empty(0, ENTRY)]))
        self._pack_oldest()

    def borrow(self, marks: Iterable[tuple[str, Mark]]) -> None:
        """Know of marks that other positions keep. Of two that fit equally, the later is chosen."""
        self._lent = list(marks)
        self._index.add(_entries(self._lent, -len(self._lent)))

    def finished(self, file: File) -> bool:
        """Whether the file has been read, and has the size and time that it had then."""
        stamp = _stamp(file.name, {"size": file.size, "modified": file.modified, "done": True})
        if file.name in self._recent:
            return bool(stamp) and stamp == _stamp(file.name, self._recent[file.name])
        return bool(stamp) and len(self._index.find("stamp", [stamp])) > 0

    def of(self, name: str) -> Mark | None:
        """The last mark that was made under this name."""
        if name in self._recent:
            return self._recent[name]
        places = self._index.find("name", [_hash(name)])["place"]
        return self.at(places.max())[1] if len(places) else None

    def leads(self) -> set[int]:
        return self._index.leads | {lead_of(mark["key"]) for mark in self._recent.values()}

    def with_keys(self, keys: set[int]) -> tuple[np.ndarray, Callable[[int], tuple[str, Mark]]]:
        """The entries of the marks that have one of the keys, newest first, and a way to each one's name and mark."""
        recent = [(name, mark) for name, mark in self._recent.items() if mark["key"] in keys]
        packed, first = np.sort(self._index.find("key", list(keys)), order="place"), 1 << 60
        entries = np.concatenate([packed, _entries(recent, first)])[::-1]
        return entries[entries["bytes"] > 0], lambda place: recent[place - first] if place >= first else self.at(place)

    def at(self, place: int) -> tuple[str, Mark]:
        if place < 0:
            return self._lent[place]
        name, mark = json.loads(_unpacked(self._pages[place // PAGE_MARKS])[1][place % PAGE_MARKS])
        return name, mark

    def record(self, name: str, mark: Mark) -> None:
        self._recent.pop(name, None)
        self._recent[name] = self.changes[name + self._suffix] = mark
        self._pack_oldest()

    def set_aside(self, name: str) -> None:
        """Keep the mark of what a name held, before one of other content takes its place."""
        if self._recent.get(name, {}).get("bytes"):
            self._pack([name], thin=False)

    def _pack_oldest(self) -> None:
        if len(self._recent) >= 2 * RECENT:
            names = [name for name, mark in self._recent.items() if mark.get("done")]
            # Those of files that are being read would come straight back, unless there are more than can be open.
            names = list(self._recent) if len(self._recent) - len(names) > PAGE_MARKS else names
            if len(names) >= 2 * RECENT:
                self._pack(names[:-RECENT], thin=True)

    def _pack(self, names: list[str], *, thin: bool) -> None:
        marks = [(name, self._recent.pop(name)) for name in names]
        self.changes |= dict.fromkeys(name + self._suffix for name in names)
        for index, (name, mark) in enumerate(marks):
            if thin and mark.get("samples"):
                kept = samples.thinned(samples.unpacked(mark["samples"]), mark.get("start", 0))
                marks[index] = name, mark | {"samples": samples.packed(kept)}
        if self._append(marks) and len(self._pages) > MOST_PAGES:
            for _ in range(2):  # one more than came, so that the pages shrink again once their files are deleted
                self._drop_oldest_page()

    def _append(self, marks: list[tuple[str, Mark]]) -> bool:
        """Add to the last page and to new ones. Returns whether there is a new one."""
        count, added = len(self._pages), []
        while marks:
            number = max(self._pages, default=0)
            entries, lines = _unpacked(self._pages[number]) if self._pages else (np.empty(0, ENTRY), ())
            if len(lines) == PAGE_MARKS:
                number, entries, lines = number + 1, entries[:0], ()
            own, marks = marks[: PAGE_MARKS - len(lines)], marks[PAGE_MARKS - len(lines) :]
            added.append(_entries(own, number * PAGE_MARKS + len(lines)))
            written = [json.dumps(pair, separators=(",", ":")).encode() for pair in own]
            self._pages[number] = page = _packed(np.concatenate([entries, added[-1]]), [*lines, *written])
            self.changes[f"{PAGE}{number}{self._suffix}"] = page
        self._index.add(np.concatenate([np.empty(0, ENTRY), *added]))
        return len(self._pages) > count

    def _drop_oldest_page(self) -> None:
        number = min(self._pages)
        entries, lines = _unpacked(self._pages.pop(number))
        self.changes[f"{PAGE}{number}{self._suffix}"] = None
        latest = [self._index.find("name", [entry["name"]])["place"].max() == entry["place"] for entry in entries]
        self._index.remove(entries["place"][0], entries["place"][-1])
        marks = (json.loads(line) for line, is_latest in zip(lines, latest, strict=True) if is_latest)
        self._append([(name, mark) for name, mark in marks if name not in self._recent and self._exists(name)])


class _Index:
    """Entries, sorted by each field that they are looked up by. The newest wait unsorted until there are many."""

    def __init__(self, entries: np.ndarray) -> None:
        self.leads: set[int] = set()
        self._newest = np.empty(0, ENTRY)
        self._sort(entries)

    def add(self, entries: np.ndarray) -> None:
        self._newest = np.concatenate([self._newest, entries])
        self.leads.update(map(lead_of, entries["key"].tolist()))
        if len(self._newest) > 4 * PAGE_MARKS:
            self._sort(np.concatenate([self._entries, self._newest]))

    def remove(self, first: int, last: int) -> None:
        entries = np.concatenate([self._entries, self._newest])
        self._sort(entries[(entries["place"] < first) | (entries["place"] > last)])

    def find(self, field: str, values: list[int]) -> np.ndarray:
        order, ordered = self._by[field]
        firsts, ends = ordered.searchsorted(values), ordered.searchsorted(values, "right")
        rows = [row for hit in (ends > firsts).nonzero()[0] for row in order[firsts[hit] : ends[hit]].tolist()]
        found = self._entries[rows]
        if len(self._newest) and (newest := np.isin(self._newest[field], values)).any():
            return np.concatenate([found, self._newest[newest]])
        return found

    def _sort(self, entries: np.ndarray) -> None:
        self._entries, self._newest = entries, np.empty(0, ENTRY)
        orders = {field: np.argsort(entries[field]) for field in ("key", "name", "stamp")}
        self._by = {field: (order, entries[field][order]) for field, order in orders.items()}
        keys = self._by["key"][1]
        self.leads = set(map(lead_of, keys[np.flatnonzero(np.diff(keys >> 32, prepend=-(1 << 40)))].tolist()))


def _hash(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest(), "little", signed=True)


def _stamp(name: str, mark: Mark) -> int:
    return _hash(f"{name} {mark['size']} {mark['modified']}") if mark.get("done") and mark["modified"] else 0


def _entries(marks: list[tuple[str, Mark]], first: int) -> np.ndarray:
    rows = []
    for place, (name, mark) in enumerate(marks, first):
        checksum = UNKNOWN if mark.get("checksum") is None else mark["checksum"]
        rows.append((mark["key"], mark.get("bytes", 0), checksum, _hash(name), _stamp(name, mark), place))
    return np.array(rows, ENTRY)


def _packed(entries: np.ndarray, lines: list[bytes]) -> str:
    """The count of marks, the size of their lines of JSON, and in base64 their entries and those lines, compressed."""
    text = b"\n".join(lines)
    data = entries.tobytes() + pa.compress(text, "zstd", asbytes=True)
    return f"{len(entries)} {len(text)} {base64.b64encode(data).decode()}"


@lru_cache(8)
def _unpacked(page: str) -> tuple[np.ndarray, tuple[bytes, ...]]:
    count, size, encoded = page.split(" ")
    data = base64.b64decode(encoded)
    entries = np.frombuffer(data, ENTRY, int(count))
    return entries, tuple(pa.decompress(data[entries.nbytes :], int(size), "zstd", asbytes=True).split(b"\n"))
