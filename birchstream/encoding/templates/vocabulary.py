"""The kinds of token, and the few words whose kind is known in advance.

A token is an int64. A word's token is its hash with its kind in the lowest bits. Stores keep tokens, so a change
to the hash or to a word's kind gives that word's lines new templates.
"""

import numpy as np

from birchstream._kernels.jit import inline

VARIABLE = 0
"""Variable by its look: a number, an id, an address, a date."""
WILDCARD = 1
"""A place in a template where different words have been seen."""
CUT = 2
"""The rest of a line that is too long to read."""
SLASH = 3
"""The start of a path's segment."""
SEGMENT = 4
NAME = 5
"""A word in lower case, as the names of users and hosts are."""
TERM = 6
"""A word with a capital, as a program's own identifiers and constants have."""
STATE = 7
"""A verb, a key or a flag. These tell messages apart, so their variety is no sign of a variable."""
OUTCOME = 8
"""Says whether something worked. It is never masked, so that a failure cannot hide in a known template."""
DATE = 9
UNIT = 10
SUBJECT = 11
"""A key whose value says what happened, and so is a state."""
SECRET = 12
"""A key whose value is always masked, since templates leave in alerts."""

KIND_BITS = 4

_KNOWN = {
    DATE: """jan feb mar apr may jun jul aug sep sept oct nov dec january february march april june july august
        september october november december mon tue wed thu fri sat sun monday tuesday wednesday thursday friday
        saturday sunday""",
    UNIT: """b kb mb gb tb kib mib gib tib byte bytes ns us ms s sec secs second seconds millisecond milliseconds
        min mins minute minutes hour hours day days am pm utc gmt est edt cst cdt mst mdt pst pdt cet cest bst ist
        jst""",
    STATE: """true false yes no on off up down in out to from for of at by with is was has start stop begin end
        open close read write sent done enable disable active inactive debug info""",
    SUBJECT: "msg message event action method level status state",
    SECRET: "password passwd pwd secret token apikey api_key access_token cookie authorization",
    OUTCOME: """error errors fail fails failed failure fatal panic critical warn warning exception denied refused
        rejected timeout killed crashed aborted not cannot unable ok success successful successfully succeeded""",
}
_PLACES = 2048


@inline
def stirred(digest: int, value: int) -> int:
    """One step of a 59-bit hash. It gives the same in Python as in a kernel."""
    digest = ((digest ^ value) * 0x2545F4914F6CDD1D) & ((1 << 59) - 1)
    return digest ^ (digest >> 31)


@inline
def kind_of(token: int) -> int:
    return token & ((1 << KIND_BITS) - 1)


def _table() -> np.ndarray:
    """The known words' tokens, in a hash table with linear probing."""
    table = np.zeros(_PLACES, np.int64)
    for kind, words in _KNOWN.items():
        for word in words.split():
            digest = 0
            for letter in word.encode():
                digest = stirred(digest, letter | 32)
            place = digest % _PLACES
            while table[place]:
                place = (place + 1) % _PLACES
            table[place] = digest << KIND_BITS | kind
    return table


_TABLE = _table()


@inline
def known_kind(digest: int) -> int:
    """The kind of the word that has this hash in lower case, or 0."""
    place = digest % _PLACES
    while _TABLE[place] and _TABLE[place] >> KIND_BITS != digest:
        place = (place + 1) % _PLACES
    return kind_of(_TABLE[place])
