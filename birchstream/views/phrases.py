"""A column in which a cluster stands out, or has moved, in words."""

from typing import Any

from birchstream.units.digits import number, share


def phrase(shift: dict[str, Any], other: str | None = "others") -> str:
    """`other` names what the value is compared to. Without it that is left out."""
    name, value, theirs = shift["column"], shift["value"], shift["other"]
    if shift["category"] is None:
        text, beside = f"{name} {number(value, theirs)}", number(theirs, value)
    else:
        text, beside = f"{name}={shift['category']} {share(value)}", share(theirs)
    return f"{text} ({other} {beside})" if other else text
