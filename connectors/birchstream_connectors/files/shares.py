"""Divide files and row groups among workers by their content, so that a copy goes where its original went."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from birchstream_connectors.files import formats, samples
from birchstream_connectors.files.marks import OLD_BINARY, Mark, all_marks, is_mark, upgraded
from birchstream_connectors.source import Positions, SourceError

SHARE_SUFFIX = re.compile(r"#(\d+)([/:])(\d+)$")
"""Ends the keys of a share's positions: its number, a colon (in store format 1 a slash), and the number of shares."""


class Share(NamedTuple):
    part: int = 0
    parts: int = 1

    @property
    def suffix(self) -> str:
        return "" if self.parts == 1 else f"#{self.part}:{self.parts}"

    def check(self, positions: Positions, shared: Positions | None) -> None:
        """Refuse positions under which rows would count twice."""
        for key, position in positions.items():
            if not is_mark(position):
                continue
            suffix = SHARE_SUFFIX.search(key)
            if (parts := int(suffix[3]) if suffix else 1) != self.parts:
                raise SourceError(f"this store's files were divided among {parts} workers, not {self.parts}")
            if suffix and suffix[2] == "/" and shared is None:
                raise SourceError("these positions are from version 0.1: pass those of all parts to split_source")

    def groups(self, turn: int) -> slice:
        """This share's row groups. A file that has none goes whole to the share of group 0."""
        return slice((self.part - turn) % self.parts, None, self.parts)

    def inherited(self, shared: Positions) -> Iterator[tuple[str, Mark]]:
        """What all shares had read in store format 1, which dealt by name. Those positions are never changed."""
        found = [(suffix, upgraded(shared[key])) for key in shared if (suffix := SHARE_SUFFIX.search(key))]
        for suffix, mark in sorted(found, key=lambda pair: int(pair[0][1]) == self.part):
            name = suffix.string[: suffix.start()]
            if mark["key"] >= OLD_BINARY and formats.extension(name) in formats.FORMATS["parquet"].extensions:
                unread = {} if int(suffix[1]) == self.part else {"rows": 0, "done": False}
                mark = mark | unread | {"turn": _turn_by_name(name, self.parts)}
            yield name, mark


def old_positions(each: Iterable[Positions]) -> Positions:
    """The shares' positions in files that store format 1 wrote."""
    return {key: old for positions in each for key, old in positions.items() if is_mark(old) and "key" not in old}


def _turn_by_name(name: str, parts: int) -> int:
    turn = sum(re.sub("[0-9]", "", name).encode(errors="replace"))
    for number in map(int, re.findall("[0-9]+", name)):
        while number:
            turn, number = turn + number, number // (16 * parts)
    return turn


def overlap(first: Positions, second: Positions) -> str | None:
    """The name of a file or partition some of whose records both positions have read, if there is one."""
    for key, position in first.items():
        if _is_partition(position) and _is_partition(second.get(key)) and _offsets_meet(position, second[key]):
            return key
    theirs: dict[Any, list[Mark]] = defaultdict(list)
    for _, mark, sign in _signs(second):
        theirs[sign].append(mark)
    return next((name for name, mark, sign in _signs(first) if any(_meet(mark, b) for b in theirs.get(sign, ()))), None)


def _signs(positions: Positions) -> Iterator[tuple[str, Mark, Any]]:
    """What marks of the same rows have in common. Those of store format 1 have other keys than today's."""
    for key, mark in all_marks(positions):
        if mark["rows"]:
            name = SHARE_SUFFIX.sub("", key)
            yield from ((name, mark, sign) for sign in (mark["key"], name, (mark["bytes"], mark["checksum"] or name)))


def _is_partition(position: Any) -> bool:
    return isinstance(position, dict) and "topic_id" in position


def _offsets_meet(a: dict[str, Any], b: dict[str, Any]) -> bool:
    one_topic = len({a["topic_id"], b["topic_id"]} - {None}) < 2
    return one_topic and max(a.get("first", 0), b.get("first", 0)) < min(a.get("offset", 0), b.get("offset", 0))


def _meet(a: Mark, b: Mark) -> bool:
    if a["key"] != b["key"] and all(0 <= mark["key"] < OLD_BINARY for mark in (a, b)):
        return False
    for length, checksum in (("bytes", "checksum"), ("sample", "head")):
        if None not in (a.get(checksum), b.get(checksum)) and a[length] == b[length] and a[checksum] != b[checksum]:
            return False
    if "groups" in a and "groups" in b:
        return a["bytes"] == b["bytes"] and not set(range(*a["groups"])).isdisjoint(range(*b["groups"]))
    ours = dict(samples.unpacked(a.get("samples", "")).tolist())
    return all(ours.get(at, line) == line for at, line in samples.unpacked(b.get("samples", "")).tolist())
