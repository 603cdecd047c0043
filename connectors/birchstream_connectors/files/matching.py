"""Whether a file's content has been read before, under whatever name, and how far."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import NamedTuple
from zlib import crc32

from crc32c import crc32c

from birchstream_connectors.files import samples
from birchstream_connectors.files.chunks import READ_ERRORS
from birchstream_connectors.files.content import BLOCK_BYTES, Content, opened
from birchstream_connectors.files.listing import live_paths
from birchstream_connectors.files.marks import OLD_BINARY, UNKNOWN, Mark, Marks, lead_of
from birchstream_connectors.files.text import TAIL_BYTES
from birchstream_connectors.source import SourceError

WATCHED_CHECK_BYTES = 16 << 20
"""A followed file that grows past this size is no longer checked from its start at every look."""
SHARED_CHECK_BYTES = 64 << 20
REMOTE_CHECK_BYTES = 16 << 20
"""A larger Parquet or Arrow file that workers divide, or that is remote, is known by its key and size alone."""
KEY_BLOCKS, KEY_BLOCK_BYTES = 8, 1 << 16
MOST_LONGER = 64
"""How many longer files with the same first record a file is compared with."""
ENDLESS = 1 << 62


class Match(NamedTuple):
    mark: Mark
    """Where to go on from. For new content it has no rows."""
    name: str | None = None
    """The file that the mark was made in."""
    shorter: bool = False
    """Whether the content ends before the mark, as an older or unfinished copy does."""


def match(content: Content, marks: Marks, *, watched: bool, shared: bool) -> Match:
    """Raises SourceError if the file was edited in a part that has been read."""
    file, own = content.file, marks.of(content.file.name)
    own = own if own and own.get("bytes") else None
    if own and file.modified and (own["size"], own["modified"]) == (file.size, file.modified):
        return Match(own, file.name)
    if own and watched and own["bytes"] > WATCHED_CHECK_BYTES and file.size > own["size"] and extends(content, own):
        return Match(own, file.name)
    found = _binary(content, marks, own, shared) if content.binary else _text(content, marks, own)
    for name, mark in _former_selves(content, marks, own) if found.name is None else ():
        if mark["rows"] and _was_edited(content, mark):
            where = "" if name == file.name else f" from {name}"
            raise SourceError(
                f"{file.name} has changed in the {mark['rows']:,} rows that were read{where}, so it is read no "
                "further. Put it back as it was, or give it an unrelated name to have all of it read as new."
            )
    return found


def _former_selves(content: Content, marks: Marks, own: Mark | None) -> Iterator[tuple[str, Mark]]:
    """What the file may be an edited form of: what its name held, or a log that it was rotated from."""
    if own:
        yield content.file.name, own
    if not content.binary and (logs := [path for path in live_paths(content.file.name) if marks.of(path)]):
        entries, named_mark = marks.with_keys(_keys(content, marks.leads()))
        alike = map(named_mark, entries["place"][:MOST_LONGER].tolist())
        yield from islice((pair for pair in alike if pair[0] in logs), 1)


def extends(content: Content, mark: Mark) -> bool:
    """A quick check of plain text: whether it starts as the mark's did, and has the same bytes just before the mark."""
    if content.binary or not content.seekable or mark["key"] not in _keys(content, {lead_of(mark["key"])}):
        return False
    size = min(mark.get("bytes", 0), TAIL_BYTES)
    return not size or crc32c(content.read_at(mark["bytes"] - size, size)) == mark["tail"]


def _keys(content: Content, leads: set[int]) -> set[int]:
    """The keys that the content would have, were its first record to end at each of these lengths."""
    head = memoryview(content.stream().read(max(map(abs, leads), default=0)))
    keys = set()
    for sign, function, checksum in ((1, crc32, content.file.salt), (-1, crc32c, 0)):
        done = 0
        for lead in sorted(sign * lead for lead in leads if 0 < sign * lead <= len(head)):
            checksum, done = function(head[done:lead], checksum), lead
            keys.add(sign * (lead << 32 | checksum))
    return keys


def _text(content: Content, marks: Marks, own: Mark | None) -> Match:
    entries, named_mark = marks.with_keys(_keys(content, marks.leads()))
    if not len(entries):
        return Match({})
    checksums, length = content.checksums(entries["bytes"].tolist())
    found = Match({})
    fitting = [entry for entry in entries.tolist() if checksums.get(entry[1]) == entry[2]]
    if fitting:
        longest = max(size for _, size, *_ in fitting)
        equals = [named_mark(entry[-1]) for entry in fitting if entry[1] == longest][:MOST_LONGER]
        name, mark = max(equals, key=lambda pair: (pair[1].get("past", ENDLESS), pair[1] == own))
        found = Match(mark, name)
    if length > found.mark.get("bytes", 0):
        for name, mark in map(named_mark, entries["place"][entries["bytes"] > length][:MOST_LONGER].tolist()):
            if _is_start_of(content, length, checksums[length], name, mark):
                return Match(mark, name, shorter=True)
    return found


def _is_start_of(content: Content, length: int, checksum: int, name: str, mark: Mark) -> bool:
    """By the samples; and then byte for byte, if the mark's file is still there."""
    if not samples.agree(
        samples.unpacked(mark.get("samples", "")), samples.hashed_lines(content.blocks(), mark.get("ending"))
    ):
        return False
    location = content.file.location
    with suppress(SourceError, *READ_ERRORS):
        with opened(replace(content.file, path=location.path_of(name), name=name), content.options) as longer:
            checksums, _ = longer.checksums([length, mark["bytes"]])
        if checksums.get(mark["bytes"]) == mark["checksum"]:
            return checksums[length] == checksum
    return True


def _binary(content: Content, marks: Marks, own: Mark | None, shared: bool) -> Match:
    file, size = content.file, content.raw.size()
    limit = REMOTE_CHECK_BYTES if file.location.origin else SHARED_CHECK_BYTES if shared else ENDLESS
    checksum, checksums = None, dict[int, int]()
    if size <= limit or not content.seekable:
        checksums, size = content.checksums([own["bytes"] if own else 0, ENDLESS])
        checksum = checksums[size]
    new = {"key": _key_of_blocks(content, size), "bytes": size, "checksum": checksum}
    entries, named_mark = marks.with_keys({new["key"], OLD_BINARY | size, OLD_BINARY | content.raw.size()})
    same = []
    for key, length, theirs, *_, place in entries.tolist():
        if key == new["key"]:
            fits = length == size and (checksum is None or theirs in (UNKNOWN, checksum))
        else:
            fits = theirs == checksum or _has_fingerprint(content, named_mark(place)[1])
        same += [named_mark(place)] * fits
    if same:
        name, mark = max(same, key=lambda pair: (pair[1].get("done", False), pair[1]["rows"], pair[1] == own))
        return Match(mark, name)
    if own and content.format == "arrow" and checksums.get(own["bytes"], UNKNOWN) == own["checksum"]:
        return Match(own | new | {"turn": own.get("turn", own["key"])}, file.name)  # a stream that has grown
    return Match(new)


def _key_of_blocks(content: Content, size: int) -> int:
    """A hash of blocks spread from the start to the end, where Parquet has the sizes and ranges of all its parts."""
    stream, key, done = content.stream(), content.file.salt, 0
    for block in range(KEY_BLOCKS):
        start = max(done, (size - KEY_BLOCK_BYTES) * block // (KEY_BLOCKS - 1))
        if content.seekable:
            stream.seek(start)
        else:
            for skipped in range(done, start, BLOCK_BYTES):
                stream.read(min(BLOCK_BYTES, start - skipped))
        key, done = crc32(stream.read(KEY_BLOCK_BYTES), key), start + KEY_BLOCK_BYTES
    return key


def _has_fingerprint(content: Content, mark: Mark) -> bool:
    """Store format 1 kept a remote file's ETag, a checksum of a local one as it is stored, or nothing."""
    raw, fingerprint = content.raw, mark.get("fingerprint")
    if raw.size() != mark["bytes"]:
        return False
    if fingerprint is None:
        return content.file.modified == mark["modified"]
    if isinstance(fingerprint, str):
        return fingerprint == content.etag
    checksum = 0
    for start in range(0, raw.size(), BLOCK_BYTES):
        checksum = crc32c(raw.read_at(min(BLOCK_BYTES, raw.size() - start), start), checksum)
    return checksum == fingerprint


def _was_edited(content: Content, mark: Mark) -> bool:
    if content.binary == ("head" in mark):
        return False
    taken = samples.unpacked(mark.get("samples", ""))
    if mark["key"] < 0 and mark["key"] in _keys(content, {lead_of(mark["key"])}):
        return True
    if not len(taken):
        return content.binary and mark["bytes"] == content.raw.size()
    if content.binary:
        return samples.mostly_remain(taken, samples.hashed_rows((piece[:2] for piece in content.pieces()), taken))
    return samples.mostly_remain(taken, samples.hashed_lines(content.blocks(), mark.get("ending")))
