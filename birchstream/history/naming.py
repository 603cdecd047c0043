"""Short names for clusters, from what sets them apart or from the words of their texts."""

import math
import re
from collections import Counter
from typing import Any

from birchstream.history.shares import NO_VALUE
from birchstream.units.digits import number

_WORD = re.compile(r"[^\W\d_]{2,}(?:['\u2019-][^\W\d_]+)*")
_MOST_WORDS = 4
_LONGEST_VALUE = 48
_TELLING = 1.0
"""In standard deviations. A weaker trait names only a cluster that has no other."""
_FEW, _MOST_PARTS = 2, 4


def names(traits: list[list[dict[str, Any]]], words: list[list[str]], ids: list[int]) -> list[str]:
    """Each name has two parts, or more if that tells it from another."""
    parts = [[" ".join(own)] * bool(own) + _parts(each) for each, own in zip(traits, words, strict=True)]
    found = [", ".join(each[: 1 if own else _FEW]) for each, own in zip(parts, words, strict=True)]
    for count in range(_FEW, _MOST_PARTS + 1):
        uses = Counter(found)
        longer = (", ".join(each[:count]) for each in _with_weak(parts, traits))
        found = [name if uses[name] == 1 else other for name, other in zip(found, longer, strict=True)]
    uses = Counter(found)
    return [
        ("all rows" if len(ids) == 1 else f"cluster {id_}") if not name else name + f" ({id_})" * (uses[name] > 1)
        for name, id_ in zip(found, ids, strict=True)
    ]


def telling_words(texts: list[list[str]]) -> list[list[str]]:
    """For each cluster's texts, the words that most of them have and few others, by their share of the divergence."""
    counts = [Counter(word for text in each for word in dict.fromkeys(_WORD.findall(text.lower()))) for each in texts]
    everywhere: Counter[str] = Counter()
    for own in counts:
        everywhere.update(own)
    total, found = sum(map(len, texts)), []
    for own, size in zip(counts, map(len, texts), strict=True):
        scores = {
            word: count * math.log(count / size / ((everywhere[word] - count + 1) / (total - size + 2)))
            for word, count in own.items()
        }
        best = sorted(scores, key=lambda word: -scores[word])[:_MOST_WORDS]
        found.append([word for word in best if scores[word] > scores[best[0]] / 5 > 0] if total > size else [])
    return found


def _parts(traits: list[dict[str, Any]]) -> list[str]:
    """A value that most rows have says more than a number, so it comes first. One that no others have is enough."""
    strong = [trait for trait in traits if trait["strength"] >= _TELLING] or traits[:1]
    if own := [_part(trait) for trait in strong if _holds(trait) and trait["value"] >= 0.9 and trait["other"] < 0.001]:
        return [min(own, key=len)]
    return [_part(trait) for trait in sorted(strong, key=lambda trait: not _holds(trait))]


def _with_weak(parts: list[list[str]], traits: list[list[dict[str, Any]]]) -> list[list[str]]:
    return [list(dict.fromkeys([*own, *map(_part, each)])) for own, each in zip(parts, traits, strict=True)]


def _holds(trait: dict[str, Any]) -> bool:
    return trait["category"] is not None and trait["value"] >= 0.5


def _part(trait: dict[str, Any]) -> str:
    column, value = trait["column"], trait["category"]
    if value is None:
        return f"{column} ~{number(trait['value'], trait['other'])}"
    if trait["value"] < trait["other"]:
        return f"{column}=false" if trait["value"] < 0.1 else f"less often {column}"
    often = "" if trait["value"] >= 0.9 else "mostly " if _holds(trait) else "often "
    return f"{often}no {column}" if value == NO_VALUE else f"{often}{column}={shortened(value)}"


def shortened(value: str) -> str:
    """A long value by its two ends, since paths and log lines often start alike."""
    value, half = " ".join(value.split()), _LONGEST_VALUE // 2
    return value if len(value) <= _LONGEST_VALUE else f"{value[: half - 1]}…{value[-half:]}"
