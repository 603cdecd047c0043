"""A line's bytes to tokens, and tokens back to the text of a template."""

from typing import NamedTuple

import numpy as np

from birchstream._kernels.jit import helper, inline
from birchstream.encoding.templates.vocabulary import (
    CUT,
    DATE,
    KIND_BITS,
    NAME,
    OUTCOME,
    SECRET,
    SEGMENT,
    SLASH,
    STATE,
    SUBJECT,
    TERM,
    UNIT,
    VARIABLE,
    WILDCARD,
    kind_of,
    known_kind,
    stirred,
)

MOST_BYTES = 4096
MOST_WORDS = 32
MOST_TOKENS = 64
_LONGEST_RUN = 3
"""Further variables in a row lengthen the last one, so that a list of ids cannot use up the tokens."""

_LOWER, _UPPER, _DIGIT, _NOT_HEX, _DOT, _PATH, _BREAK, _WIDE = (1 << bit for bit in range(8))
_LETTER = _LOWER | _UPPER
_SPACE, _COLON, _COMMA, _EQUALS, _PERIOD, _STROKE, _QUERY, _OPEN, _CLOSE, _QUOTE, _NEWLINE = b' :,=./?[]"\n'
_MASK = np.frombuffer(b"<*>", np.uint8)
_ELLIPSIS = np.frombuffer(b" ...", np.uint8)
_ED, _ING, _ERROR, _EXCEPTION = (int.from_bytes(ending) for ending in (b"ed", b"ing", b"Error", b"ception"))


def _byte_classes() -> np.ndarray:
    classes = np.zeros(256, np.uint8)
    for members, marks in (
        (b"abcdef", _LOWER),
        (b"ABCDEF", _UPPER),
        (b"ghijklmnopqrstuvwxyz" + bytes(range(0x80, 0x100)), _LOWER | _NOT_HEX),
        (b"GHIJKLMNOPQRSTUVWXYZ", _UPPER | _NOT_HEX),
        (b"0123456789", _DIGIT),
        (b".", _DOT),
        (b"/\\@", _PATH),
        (b"=,;:()[]{}<>|\"'`" + bytes(range(33)), _BREAK),
        # These start the characters of Chinese, Japanese and Korean, whose words touch the numbers beside them.
        (bytes(range(0xE3, 0xF0)), _WIDE | _LOWER),
    ):
        classes[list(members)] = marks
    return classes


_CLASSES = _byte_classes()


class Line(NamedTuple):
    """Room for the tokens of one line."""

    tokens: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def empty(cls) -> "Line":
        return cls(*np.zeros((3, MOST_TOKENS + 1), np.int64))


@helper
def tokenise(text: np.ndarray, line: Line) -> int:
    """Fill `line` from the first line of `text`, and return the number of tokens.

    Punctuation makes no token. `line.starts` has one more entry, which is where the reading stopped.
    """
    end = min(len(text), MOST_BYTES)
    at, size = _leading_path(text, end, line)
    if size and at < end and text[at] == _QUERY:
        line.starts[size] = query = at
        while at < end and text[at] > _SPACE:
            at += 1
        if at == end:
            return size
        size = _add(line, size, VARIABLE, query + 1, at)
    words = run = 0
    listed = False
    while at < end and words < MOST_WORDS and size < MOST_TOKENS - 1:
        if _CLASSES[text[at]] & (_BREAK | _DOT):
            if text[at] == _NEWLINE and size:
                line.starts[size] = at
                return size
            at += 1
            continue
        start = at
        at, marks = _chunk(text, start, end)
        if not marks & (_LETTER | _DIGIT):
            continue
        stop = at
        while not _CLASSES[text[stop - 1]] & (_LETTER | _DIGIT):
            stop -= 1
        after = text[at] if at < end else _CLOSE
        listed = (after == _COMMA and start > 0 and text[start - 1] == _OPEN) or (
            listed and text[line.ends[size - 1]] == _COMMA and (after == _COMMA or after == _CLOSE)  # noqa: SIM109
        )
        token = VARIABLE
        if not listed and (not marks & _DIGIT or _is_numbered_term(text, start, stop, marks)):
            token = _word(text, start, stop, marks, run > 0)
        key = kind_of(line.tokens[size - 1]) if size else VARIABLE
        if key >= SUBJECT and _sign_before(text, line.ends[size - 1], start):
            if key == SECRET and (after != _EQUALS or text[start - 1] != _SPACE):
                token = VARIABLE
            elif kind_of(token) == NAME or kind_of(token) == TERM:
                token += STATE - kind_of(token)
        run = run + 1 if token == VARIABLE else 0
        words += token != VARIABLE
        if run > _LONGEST_RUN:
            line.ends[size - 1] = stop
        else:
            size = _add(line, size, token, start, stop)
    if at < len(text) and (at == end or words == MOST_WORDS or size >= MOST_TOKENS - 1):
        size = _add(line, size, CUT, at, at)
    line.starts[size] = at
    return size


@inline
def _add(line: Line, size: int, token: int, start: int, stop: int) -> int:
    line.tokens[size], line.starts[size], line.ends[size] = token, start, stop
    return size + 1


@inline
def _is(text: np.ndarray, at: int, marks: int) -> bool:
    return 0 <= at < len(text) and _CLASSES[text[at]] & marks != 0


@inline
def _sign_before(text: np.ndarray, start: int, stop: int) -> int:
    """The first `=` or `:` among these bytes, or 0."""
    for at in range(start, stop):
        if text[at] == _EQUALS or text[at] == _COLON:
            return text[at]
    return 0


@inline
def _chunk(text: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """Where the run of bytes that starts here ends, and the classes of its bytes."""
    if _CLASSES[text[at]] & _WIDE:
        while at < end and text[at] >= 0x80:
            at += 1
        return at, _LOWER | _NOT_HEX
    marks = last = 0
    while at < end:
        this = _CLASSES[text[at]]
        if this & (_BREAK | _WIDE | (last & _DOT)):
            break
        if this == _PATH and marks & _UPPER and not marks & (_DIGIT | _PATH | _DOT) and _is(text, at + 1, _DIGIT):
            return at + 1, marks  # A product and its version, as in Firefox/27.0.
        marks, last, at = marks | this, this, at + 1
    return at, marks


@inline
def _is_numbered_term(text: np.ndarray, start: int, stop: int, marks: int) -> bool:
    """Whether a chunk is an identifier with a digit in it, such as SOCKS5, IPv6 or Slf4jLogger."""
    if stop - start < 4 or marks != (marks & _LOWER) | _UPPER | _NOT_HEX | _DIGIT:
        return False
    digits = 0
    for at in range(start, stop):
        if not _CLASSES[text[at]] & _LETTER:
            digits += 1 if at >= start + 3 else 2
    return digits == 1


@inline
def _word(text: np.ndarray, start: int, stop: int, marks: int, follows_variable: bool) -> int:
    """The token of a chunk that its digits do not make a variable."""
    digest = ending = dots = strokes = 0
    for at in range(start, stop):
        digest = stirred(digest, text[at] | 32)
        ending = (ending & 0xFFFFFFFFFFFF) << 8 | text[at]
        dots += text[at] == _PERIOD
        strokes += _CLASSES[text[at]] == _PATH
    before = text[start - 1] if start else _SPACE
    after = text[stop] if stop < len(text) else _SPACE
    if ending == _EXCEPTION or ending & 0xFFFFFFFFFF == _ERROR:
        return digest << KIND_BITS | OUTCOME
    is_host = dots and not marks & _UPPER and after == _COLON and _is(text, stop + 1, _DIGIT)
    if dots + strokes > 1 or text[start] == _STROKE or is_host:
        return VARIABLE
    if not marks & _NOT_HEX:
        opens_address = stop - start == 2 and after == _COLON and _is(text, stop + 1, _LETTER | _DIGIT)
        if stop - start >= 6 or opens_address or (before == _COLON and follows_variable):
            return VARIABLE
    kind = known_kind(digest)
    if kind == DATE and marks & _UPPER:
        return VARIABLE
    if kind == UNIT and follows_variable and before == _SPACE and _is(text, start - 2, _DIGIT) and after != _EQUALS:
        return VARIABLE
    if kind != OUTCOME and kind < SUBJECT:
        if kind == STATE or after == _EQUALS or ending & 0xFFFF == _ED or ending & 0xFFFFFF == _ING:
            kind = STATE
        else:
            kind = TERM if marks & _UPPER else NAME
    return (digest ^ (marks & _UPPER)) << KIND_BITS | kind


@inline
def _leading_path(text: np.ndarray, end: int, line: Line) -> tuple[int, int]:
    """Split into segments a path or URL that starts the line, or follows a method such as GET.

    Returns where the path ends and the number of tokens, or zeros. A path further on is a single variable.
    """
    at = 0
    while at < end and _CLASSES[text[at]] & _UPPER:
        at += 1
    at = at + 1 if 0 < at < end and text[at] == _SPACE else 0
    while at < end and _CLASSES[text[at]] & _LOWER:
        at += 1
    if at + 2 < end and text[at] == _COLON and text[at + 1] == _STROKE and text[at + 2] == _STROKE:
        at += 2
    elif at == end or text[at] != _STROKE or (at and text[at - 1] != _SPACE):
        return 0, 0
    digest = 0
    for place in range(at):
        digest = stirred(digest, text[place])
    size = _add(line, 0, digest << KIND_BITS | OUTCOME, 0, at)
    while at < end and text[at] == _STROKE and size < MOST_TOKENS - 4:
        start = at = at + 1
        digest = digits = 0
        while at < end and text[at] > _SPACE and text[at] != _STROKE and text[at] != _QUERY:
            digest = stirred(digest, text[at])
            digits += _CLASSES[text[at]] == _DIGIT
            at += 1
        if at > start:
            # One digit among letters is part of a name, as in v1, oauth2 or s3.
            is_name = digits == 0 or (digits == 1 and _CLASSES[text[start]] & _LETTER)
            size = _add(line, size, SLASH, start - 1, start)
            size = _add(line, size, digest << KIND_BITS | SEGMENT if is_name else VARIABLE, start, at)
    return at, size


@inline
def is_value(text: np.ndarray, line: Line, place: int) -> bool:
    """Whether this token stands where `key=value` or `key: value,` has its value."""
    start, end = line.starts[place], line.ends[place]
    sign = _sign_before(text, line.ends[place - 1], start) if place else 0
    if sign == 0 or end == len(text):
        return sign != 0
    if text[end] == _SPACE:  # It may be the first word of a phrase.
        return sign == _EQUALS and text[start - 1] != _QUOTE
    return text[end] != _EQUALS


@helper
def render(text: np.ndarray, line: Line, size: int, out: np.ndarray) -> int:
    """Write as much as fits of the line with `<*>` for its variables, and return the number of bytes."""
    at = length = 0
    masked = False
    for place in range(size):
        token = line.tokens[place]
        if token == VARIABLE or token == WILDCARD:  # noqa: SIM109
            joined = masked
            for between in range(at, line.starts[place]):
                joined &= text[between] == _SPACE or text[between] == _COLON or text[between] == _COMMA
            if not joined:
                length = _write(text, at, line.starts[place], out, length)
                length = _write(_MASK, 0, len(_MASK), out, length)
            at, masked = line.ends[place], True
    length = _write(text, at, line.starts[size], out, length)
    if size and line.tokens[size - 1] == CUT:
        length = _write(_ELLIPSIS, 0, len(_ELLIPSIS), out, length)
    return length - (length > 0 and out[length - 1] == _SPACE)


@inline
def _write(text: np.ndarray, start: int, stop: int, out: np.ndarray, length: int) -> int:
    """Append bytes, with one space for each run of spaces and control characters."""
    for at in range(start, stop):
        if length < len(out) and (text[at] > _SPACE or (length and out[length - 1] != _SPACE)):
            out[length] = max(text[at], _SPACE)
            length += 1
    return length
