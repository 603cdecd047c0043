"""The options that a writer runs with: the store's, with those that were given. Most can change on a live store."""

from typing import Any

from birchstream.errors import OptionError
from birchstream.options import UNSTORED, EngineOptions, parse
from birchstream.store.parts import Checkpoint
from birchstream.stream.shared_columns import with_adopted_columns

_FIXED = {
    "time": "its history is filed by that time",
    "weight": "its counts are in those weights",
    "metric": "its rows were normalised for that metric before they were summed",
    "scale": "its rows were transformed for that setting before they were summed",
    "frame": "its history is cut into frames of that width",
    "schema_from": "it already has columns of its own",
}
"""The options that cannot change once rows are learned, and why."""


def settled(given: EngineOptions, last: Checkpoint | None, *, learned: bool) -> EngineOptions:
    """Until something has been `learned` under the old options, any of them can be corrected."""
    asked = given.model_dump(exclude_unset=True)
    old = last.facts["options"] if last else {}
    if not (last and learned):
        return with_adopted_columns(parse(EngineOptions, old | asked))
    if asked.get("time") in [column["name"] for column in last.facts["encoder"]["columns"] if column["role"] == "time"]:
        del asked["time"]
    if sorted(asked.get("ignore", ())) == sorted(old["ignore"]):
        asked.pop("ignore", None)
    # The store that the columns came from may have moved.
    moved = asked.pop("schema_from", None) if old["schema_from"] else None
    for name, reason in _FIXED.items():
        if asked.get(name, old[name]) != old[name]:
            raise OptionError(
                f"{name}: the store was made with {old[name]!r}, and cannot change to {asked[name]!r}, because "
                f"{reason}. Leave the option out, or start a new store"
            )
    return parse(EngineOptions, old | asked | ({"schema_from": moved} if moved else {}))


def stored(options: EngineOptions) -> dict[str, Any]:
    return options.model_dump(exclude=set(UNSTORED))


def differing(old: EngineOptions, new: EngineOptions) -> set[str]:
    before = stored(old)
    return {name for name, value in stored(new).items() if value != before[name]}
