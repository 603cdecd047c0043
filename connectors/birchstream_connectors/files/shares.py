"""Divide files and row groups among workers by their names alone, so that new files move none of the old."""

import re
from itertools import product
from typing import Any, NamedTuple

from birchstream_connectors.source import Positions, SourceError

SHARE_SUFFIX = re.compile(r"#\d+/\d+$")


class Share(NamedTuple):
    part: int = 0
    parts: int = 1

    def key(self, name: str) -> str:
        """The key of this share's position in a file."""
        return name if self.parts == 1 else f"{name}#{self.part}/{self.parts}"

    def check(self, positions: Positions) -> None:
        """Refuse positions from another division, under which rows would count twice."""
        for key, position in positions.items():
            parts = int(key.rpartition("/")[2]) if SHARE_SUFFIX.search(key) else 1
            if of_file(position) and parts != self.parts:
                raise SourceError(f"this store's files were divided among {parts} workers, not {self.parts}")

    def groups(self, name: str) -> slice:
        """This share's row groups. A file that has none goes whole to the share of group 0."""
        return slice((self.part - self._turn(name)) % self.parts, None, self.parts)

    def _turn(self, name: str) -> int:
        """Unlike a hash, this deals a, b, c or part-0, part-1, part-2 out in turn."""
        turn = sum(re.sub("[0-9]", "", name).encode(errors="replace"))
        for number in map(int, re.findall("[0-9]+", name)):
            while number:  # the higher digits spread numbers that step by a multiple of `parts`
                turn, number = turn + number, number // (16 * self.parts)
        return turn


def overlap(first: Positions, second: Positions) -> str | None:
    """The name of a file or partition some of whose records both positions have read, if there is one."""
    ours, theirs = _by_stream(first), _by_stream(second)
    shared = (name for name in ours if any(_meet(a, b) for a, b in product(ours[name], theirs.get(name, []))))
    return next(shared, None)


def _by_stream(positions: Positions) -> dict[str, list[dict[str, Any]]]:
    """The positions that sources wrote. A caller's own keys say nothing of which records they stand for."""
    streams: dict[str, list[dict[str, Any]]] = {}
    for key, position in positions.items():
        if isinstance(position, dict) and "topic_id" in position:
            streams[key] = [position]
        elif of_file(position) and position.get("rows"):
            streams.setdefault(SHARE_SUFFIX.sub("", key), []).append(position)
    return streams


def of_file(position: Any) -> bool:
    return isinstance(position, dict) and {"rows", "size", "modified"} <= position.keys()


def _meet(a: dict[str, Any], b: dict[str, Any]) -> bool:
    if "topic_id" in a or "topic_id" in b:
        one_topic = len({a.get("topic_id"), b.get("topic_id")} - {None}) < 2
        return one_topic and max(a.get("first", 0), b.get("first", 0)) < min(a.get("offset", 0), b.get("offset", 0))
    # One path on two machines may be two files.
    for length, checksum in (("size", "fingerprint"), ("sample", "head")):
        if None not in (a.get(checksum), b.get(checksum)) and a[length] == b[length] and a[checksum] != b[checksum]:
            return False
    if "groups" in a and "groups" in b:
        return a["size"] == b["size"] and not set(range(*a["groups"])).isdisjoint(range(*b["groups"]))
    return True
