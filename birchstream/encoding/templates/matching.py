"""Whether a line fits a template, and which of a new line's words are variables, going by similar templates."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline
from birchstream.encoding.templates.tokens import MOST_TOKENS, Line, is_value
from birchstream.encoding.templates.vocabulary import (
    CUT,
    KIND_BITS,
    NAME,
    OUTCOME,
    SEGMENT,
    SLASH,
    TERM,
    VARIABLE,
    WILDCARD,
    kind_of,
)

_ENOUGH = 12
_NAME_WEIGHT, _TERM_WEIGHT = 3, 2
"""A place is variable once it has held four names or six terms. It takes twice as many at the start of a line, and
in a line of two words."""
_FEW_SEGMENTS, _FEW_LAST_SEGMENTS, _MANY_SEGMENTS = 16, 48, 128
"""A service has many fixed routes. So a segment is variable once it has had 16 values that seldom repeat (48 if it is
the last), or 128 in any case."""
_BUSY_ROUTE = 100


class Evidence(NamedTuple):
    """For each place in a line, what similar templates have there."""

    words: np.ndarray
    distinct: np.ndarray
    lines: np.ndarray
    variable: np.ndarray
    differences: np.ndarray
    """The place and the template's token, for each difference from the one template being compared."""

    @classmethod
    def empty(cls) -> "Evidence":
        words, differences = np.zeros((MOST_TOKENS, _MANY_SEGMENTS), np.int64), np.zeros((MOST_TOKENS, 2), np.int64)
        distinct, lines, variable = np.zeros((3, MOST_TOKENS), np.int64)
        return cls(words, distinct, lines, variable, differences)


@inline
def bit_of(token: int) -> int:
    """A word's bit in a signature, which is a Bloom filter of 64 bits."""
    return 1 << (token >> KIND_BITS & 63) if token >> KIND_BITS else 0


@inline
def _is_cut(tokens: np.ndarray) -> bool:
    return len(tokens) > 0 and tokens[len(tokens) - 1] == CUT


@helper
def fits(tokens: np.ndarray, template: np.ndarray) -> bool:
    """Whether `tokens` has the template's words in order, and other words only at its wildcards.

    Variables may come and go. `tokens` may be those of another template.
    """
    at = place = 0
    while True:
        room = wildcards = 0
        while place < len(template) and template[place] <= WILDCARD:
            room, wildcards, place = room + 1, wildcards + template[place], place + 1
        wanted = template[place] if place < len(template) else -1
        if wanted == CUT:
            return _is_cut(tokens)
        start, words = at, 0
        while at < len(tokens) and tokens[at] != wanted:
            if tokens[at] == CUT:
                return _is_cut(template)
            words += tokens[at] != VARIABLE
            if words > wildcards or kind_of(tokens[at]) == OUTCOME:
                return False
            at += 1
        if words and at - start > room:
            return False
        if at == len(tokens):
            return wanted == -1
        at, place = at + 1, place + 1


@helper
def absorbs(general: np.ndarray, template: np.ndarray, lines: int) -> bool:
    """Whether a template of so many lines joins a general one. A busy route stays, whatever crawlers try beside it."""
    if not fits(template, general):
        return False
    masked = 0
    for token in template:
        masked += kind_of(token) == SEGMENT
    for token in general:
        masked -= kind_of(token) == SEGMENT
    return masked == 0 or lines < _BUSY_ROUTE


@inline
def _next_word(tokens: np.ndarray, at: int) -> int:
    while at < len(tokens) and tokens[at] <= WILDCARD:
        at += 1
    return tokens[at] if at < len(tokens) else CUT


@inline
def _weight(token: int) -> int:
    return _NAME_WEIGHT if kind_of(token) == NAME else _TERM_WEIGHT if kind_of(token) == TERM else 0


@helper
def compare(text: np.ndarray, line: Line, size: int, template: np.ndarray, lines: int, evidence: Evidence) -> None:
    """Add to the evidence what this template has where it differs from the line, if the two are similar.

    They are similar if they differ in at most one word that is no key's value, and share twice as many words as they
    differ in, or one word of two.
    """
    tokens = line.tokens[:size]
    at = place = shared = different = plain = inherited = 0
    guessed = False
    while at < size and place < len(template) and tokens[at] != CUT and template[place] != CUT:
        ours, theirs = tokens[at], template[place]
        if ours == theirs:
            shared += ours > CUT
            guessed &= ours == VARIABLE
        elif ours == VARIABLE and _next_word(tokens, at) == theirs and not guessed:
            place -= 1
        elif theirs <= WILDCARD and _next_word(template, place) == ours and not guessed:
            at -= 1
        else:
            if kind_of(ours) == OUTCOME or kind_of(theirs) == OUTCOME:
                return
            guessed = min(ours, theirs) == VARIABLE and _weight(max(ours, theirs)) > 0
            plain += not (theirs == WILDCARD or guessed or is_value(text, line, at))
            if plain > 1:
                return
            evidence.differences[different, 0], evidence.differences[different, 1] = at, theirs
            different, inherited = different + 1, inherited + (theirs == WILDCARD)
        at, place = at + 1, place + 1
    if _next_word(tokens, at) != _next_word(template, place) or _next_word(tokens, at) != CUT:
        return
    lone_word = shared == different == plain == 1
    if shared < 2 * (different - inherited) and not lone_word:
        return
    for number in range(different):
        at, theirs = evidence.differences[number, 0], evidence.differences[number, 1]
        if min(tokens[at], theirs) <= WILDCARD:
            evidence.variable[at] |= plain == 0
            continue
        evidence.lines[at] += lines
        known = 0
        while known < evidence.distinct[at] and evidence.words[at, known] != theirs:
            known += 1
        if known == evidence.distinct[at] and known < _MANY_SEGMENTS:
            evidence.words[at, known] = theirs
            evidence.distinct[at] += 1


@inline
def generalise(line: Line, size: int, evidence: Evidence) -> bool:
    """Put a wildcard at each place that the evidence shows to be variable, and clear the evidence."""
    changed, words = False, 0
    for at in range(size):
        words += line.tokens[at] > CUT
    for at in range(size):
        distinct = evidence.distinct[at] + 1
        if kind_of(line.tokens[at]) == SEGMENT:
            few = _FEW_SEGMENTS if at + 1 < size and line.tokens[at + 1] == SLASH else _FEW_LAST_SEGMENTS
            varied = distinct >= (few if 2 * evidence.lines[at] < 3 * distinct else _MANY_SEGMENTS)
        else:
            weight = _weight(line.tokens[at])
            for known in range(distinct - 1):
                weight += _weight(evidence.words[at, known])
            varied = weight >= (_ENOUGH if at and words > 2 else 2 * _ENOUGH)
        if varied or evidence.variable[at]:
            line.tokens[at], changed = WILDCARD, True
        evidence.distinct[at] = evidence.lines[at] = evidence.variable[at] = 0
    return changed
