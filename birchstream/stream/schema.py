"""Taking the columns from another store, so that the two can later answer as one."""

from pathlib import Path
from typing import Any

from birchstream.encoding import ColumnOptions, Encoder
from birchstream.errors import OptionError, StoreError
from birchstream.options import EngineOptions, parse
from birchstream.store import manifest

_SPARE_SLOTS, _MOST_SLOTS = 8, 64


def with_adopted_columns(options: EngineOptions) -> EngineOptions:
    """The options with the column options of the `schema_from` store. Those that were given must agree with it."""
    if options.schema_from is None:
        return options
    facts = _facts(options.schema_from)
    theirs = {name: getattr(parse(EngineOptions, facts["options"]), name) for name in ColumnOptions.model_fields}
    time_column = Encoder.from_state(facts["encoder"]).time_column
    for name, old in theirs.items():
        new = getattr(options, name)
        same = sorted(new) == sorted(old) if name == "ignore" else new == old or (name, new) == ("time", time_column)
        if not same and new != ColumnOptions.model_fields[name].default:
            raise OptionError(f"{name}: the store of schema_from was made with {old!r}, not {new!r}. Leave it out")
    return options.model_copy(update=theirs)


def adopted_encoder(store: str) -> Encoder:
    """The store's encoder, with spare slots again where its late categories have taken them: this share has others."""
    theirs, width = Encoder.from_state(_facts(store)["encoder"]), 0
    for column in theirs.inputs:
        if column.role == "category":
            column.size = max(column.size, min(len(column.vocabulary) + 1 + _SPARE_SLOTS, _MOST_SLOTS))
        column.start, width = width, width + column.size
    return Encoder(theirs.inputs, theirs.metric, theirs.scale, [])


def _facts(store: str) -> dict[str, Any]:
    try:
        facts = manifest.read(Path(store) / manifest.CURRENT).facts
    except StoreError as error:
        raise StoreError(f"schema_from: {error}") from None
    if not facts["encoder"]:
        raise StoreError(f"schema_from: {store} has checkpointed no rows yet, so its columns are not known")
    return facts
