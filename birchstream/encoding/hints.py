"""What a column's name suggests. Roles follow the values, and a hint only settles what those leave open."""

import functools
import re

_IDS = {"id", "uuid", "guid", "hash", "digest"}
_NUMBERINGS = {"number", "no", "nr"}
_ADDRESSES = {"pid", "ppid", "tid", "uid", "gid", "port", "zip", "zipcode", "postcode", "asn"}
_CODES = {"code", "status"}
_ACTORS = {"user", "username", "customer", "client", "account", "tenant", "org", "member", "merchant", "sender"}
_ACTORS |= {"host", "hostname", "server", "node", "pod", "container", "instance", "device", "sensor", "machine"}
_ACTORS |= {"process", "thread", "worker", "shard", "partition", "service", "agent", "ip", "addr", "address", "domain"}
_ACTORS |= {"product", "sku", "store", "shop", "station", "vehicle", "flight", "train", "route", "category"}
_VERSIONS = {"version", "release"}
_ACTORS |= _VERSIONS | {"build", "commit"}
_LOGS = {"message", "msg", "log", "line"}
_MESSAGES = _LOGS | {"text", "body", "content"}
_TOTALS = {"total", "counter", "cumulative", "cum", "uptime", "elapsed", "offset", "seq", "sequence"}
_DATES = {"timestamp", "datetime", "date"}
_MOMENTS = _DATES | {"ts", "epoch", "at"}
_UNITS = dict.fromkeys(["s", "sec", "secs", "seconds"], 1.0) | dict.fromkeys(["ms", "millis"], 1e3)
_UNITS |= dict.fromkeys(["us", "micros"], 1e6) | dict.fromkeys(["ns", "nano", "nanos"], 1e9)
_QUALIFIERS = {"of", "per", "at", "in", "by", "for"}


def words_of(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)] or [""]


@functools.lru_cache(maxsize=4096)
def _subject(name: str) -> tuple[str, ...]:
    """The words that say what a column holds, the main one last: `lines` for `lines_of_code`."""
    words = words_of(name)
    stop = next((place for place in range(1, len(words) - 1) if words[place] in _QUALIFIERS), len(words))
    while stop > 1 and words[stop - 1] in _UNITS:
        stop -= 1
    return ("", *words[:stop])


def names_an_id(name: str) -> bool:
    return _subject(name)[-1] in _IDS


def names_an_actor(name: str) -> bool:
    """Whether values stand for something that comes back, such as a customer, however rarely a sample shows it."""
    *_, before, last = _subject(name)
    return last in _ACTORS | _ADDRESSES or (before in _ACTORS and last in _IDS | _NUMBERINGS | {"num", "name", "key"})


def names_a_numbering(name: str) -> bool:
    """Whether whole numbers say which, and not how much: `pid`, `order_id` or `store`, but not `cpu_user`."""
    *_, before, last = _subject(name)
    alone = len(words_of(name.rpartition(".")[2])) == 1
    return last in _IDS | _ADDRESSES or (last in _ACTORS and alone) or (bool(before) and last in _NUMBERINGS)


def names_a_code(name: str) -> bool:
    return _subject(name)[-1] in _CODES


def names_a_version(name: str) -> bool:
    return _subject(name)[-1] in _VERSIONS


def names_a_message(name: str) -> bool:
    return _subject(name)[-1] in _MESSAGES


def names_a_log(name: str) -> bool:
    return _subject(name)[-1] in _LOGS


def names_a_total(name: str) -> bool:
    return not _TOTALS.isdisjoint(words_of(name))


def names_a_date(name: str) -> bool:
    return not _DATES.isdisjoint(_subject(name))


def names_a_moment(name: str) -> bool:
    """Whether a name says when. A `time` may also say how long."""
    return not _MOMENTS.isdisjoint(_subject(name))


def names_a_time(name: str) -> bool:
    return names_a_moment(name) or "time" in _subject(name)


def allows_unit(name: str, per_second: float) -> bool:
    """Whether a name ends in no unit of time, or in the one of which a second has so many."""
    return _UNITS.get(words_of(name)[-1], per_second) == per_second
