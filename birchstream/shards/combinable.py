"""Whether stores may answer as one: they must measure alike, and hold no record twice."""

from collections.abc import Mapping
from typing import Any

import birchstream_connectors
from birchstream.errors import StoreError
from birchstream.store.parts import Checkpoint


def origins(checkpoint: Checkpoint) -> list[dict[str, Any]]:
    """The id and source positions of each Engine whose rows a store holds."""
    facts = checkpoint.facts
    if (known := getattr(checkpoint, "origins", facts.get("origins"))) is not None:
        return known
    if not facts["status"]["rows_read"]:
        return []
    positions = facts["status"]["positions"]
    if bulk := checkpoint.of_kind("position"):
        positions = positions | {part.facts["key"]: part.table()["position"][0].as_py() for part in bulk}
    return [{"store_id": facts.get("store_id"), "positions": positions}]


def refuse_shared_records(stores: Mapping[str, Checkpoint]) -> None:
    holders: dict[str, str] = {}
    readers: list[tuple[str, dict[str, Any]]] = []
    for name, checkpoint in stores.items() if len(stores) > 1 else ():
        for origin in origins(checkpoint):
            if origin["store_id"] and (other := holders.setdefault(origin["store_id"], name)) != name:
                raise _refusal(
                    other, name, "they hold the same records, since one is a copy of the other, or part of it"
                )
            if isinstance(own := origin["positions"], dict) and birchstream_connectors.overlap(own, own):
                for other, theirs in readers:
                    if other != name and (stream := birchstream_connectors.overlap(theirs, own)):
                        raise _refusal(other, name, f"they hold the same records of {stream}, which would count twice")
                readers.append((name, own))


def refuse_unlike_options(stores: Mapping[str, Checkpoint]) -> None:
    """Stores may differ in how they group their entries, but not in what a weight or a time means."""
    terms = [(name, _terms(checkpoint)) for name, checkpoint in stores.items() if checkpoint.facts["encoder"]]
    for name, theirs in terms[1:]:
        first, ours = terms[0]
        for term in ours:
            if ours[term] != theirs[term]:
                raise _refusal(first, name, f"{term} is {ours[term]!r} in one and {theirs[term]!r} in the other")


def _terms(checkpoint: Checkpoint) -> dict[str, Any]:
    columns = {column["role"]: column["name"] for column in checkpoint.facts["status"]["columns"]}
    options = {option: checkpoint.facts["options"][option] for option in ("half_life", "frame")}
    return options | {f"the {role} column": columns.get(role) for role in ("time", "weight")}


def _refusal(first: str, second: str, reason: str) -> StoreError:
    return StoreError(f"{first} and {second} cannot be combined: {reason}.")
