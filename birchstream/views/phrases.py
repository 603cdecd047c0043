"""What is worth saying of a cluster or an incident, and a column in which a cluster stands out in words."""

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


def telling_reasons(group: dict[str, Any]) -> list[dict[str, Any]]:
    """A group's reasons, less those that only repeat a value of its `where` that is not new."""
    named = [(item["column"], item["value"]) for item in group["where"]]
    reasons = group["reasons"]
    return [each for each in reasons if each["never_seen"] or (each["column"], each["value"]) not in named] or reasons


def untold_traits(name: str, traits: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A cluster's traits, less the values that all its rows have and that its name gives."""
    return [each for each in traits if not (each["category"] and each["value"] > 0.99 and f"{each['column']}=" in name)]
