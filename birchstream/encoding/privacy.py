"""Which columns are left out of every file, answer and alert."""

import functools
import itertools

from birchstream.encoding.hints import words_of
from birchstream.encoding.options import ColumnOptions

_SECRETS = {"password", "passwords", "passwd", "pwd", "passphrase", "passcode", "secret", "secrets", "token", "jwt"}
_SECRETS |= {"cookie", "cookies", "credential", "credentials", "authorization", "bearer", "cvv", "cvc"}
_SECRETS |= {f"{kind}key" for kind in ("api", "access", "secret", "private", "signing", "encryption", "auth")}
_SECRETS |= {f"{kind}token" for kind in ("api", "access", "auth", "refresh", "session", "csrf")}
_ABOUT_A_SECRET = {"count", "length", "len", "size", "type", "kind", "status", "result", "age", "ttl", "ms", "rate"}
_ABOUT_A_SECRET |= {"usage", "latency", "attempts", "failures", "errors", "expiry", "expires", "expired", "valid"}


SECRET = "|".join(sorted(word.replace("key", "[-_ ]?key") for word in _SECRETS))
"""A pattern, to match in any case, for text that may hold a secret's name."""


def covers(listed: list[str], name: str) -> bool:
    """Whether a list names a column, or a struct that holds it."""
    return any(name == entry or name.startswith(entry + ".") for entry in listed)


@functools.lru_cache(maxsize=4096)
def suggests_a_secret(name: str) -> bool:
    """Whether a name is like `password` or `headers.X-Api-Key`, and not like `token_count` or `ms_per_token`."""
    words = words_of(name)
    if words[-1] in _ABOUT_A_SECRET or "per" in words or words[0] in ("is", "has"):
        return False
    return not _SECRETS.isdisjoint([*words, *map("".join, itertools.pairwise(words))])


def is_ignored(name: str, options: ColumnOptions) -> bool:
    """Whether `ignore` names a column, or its name suggests a secret and no option asks for it."""
    if covers(options.ignore, name):
        return True
    return suggests_a_secret(name) and name not in (
        *options.roles,
        *(options.features or ()),
        options.time,
        options.weight,
    )
