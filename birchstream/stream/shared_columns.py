"""Taking the columns from another store, so that the two can later answer as one."""

from pathlib import Path

from birchstream.encoding import ColumnOptions, Encoder
from birchstream.errors import OptionError, StoreError
from birchstream.history.layouts import encoder_of
from birchstream.options import EngineOptions, parse
from birchstream.store import manifest
from birchstream.store.parts import Checkpoint, DamageError


def with_adopted_columns(options: EngineOptions) -> EngineOptions:
    """The options with the column options of the `schema_from` store. Those that were given must agree with it."""
    if options.schema_from is None:
        return options
    facts = _checkpoint(options.schema_from).facts
    theirs = {name: getattr(parse(EngineOptions, facts["options"]), name) for name in ColumnOptions.model_fields}
    time_column = Encoder.from_state(facts["encoder"]).time_column
    for name, old in theirs.items():
        new = getattr(options, name)
        same = sorted(new) == sorted(old) if name == "ignore" else new == old or (name, new) == ("time", time_column)
        if not same and new != ColumnOptions.model_fields[name].default:
            raise OptionError(f"{name}: the store of schema_from was made with {old!r}, not {new!r}. Leave it out")
    return options.model_copy(update=theirs)


def adopted_encoder(options: EngineOptions) -> Encoder:
    store = str(options.schema_from)
    while True:
        checkpoint = _checkpoint(store)
        try:
            return encoder_of(checkpoint).adopted().reconfigured(options)
        except DamageError:  # Its writer may have moved on.
            if _checkpoint(store).facts == checkpoint.facts:
                raise


def _checkpoint(store: str) -> Checkpoint:
    try:
        checkpoint = manifest.read(Path(store) / manifest.CURRENT)
    except StoreError as error:
        raise StoreError(f"schema_from: {error}") from None
    if not checkpoint.facts["encoder"]:
        raise StoreError(f"schema_from: {store} has checkpointed no rows yet, so its columns are not known")
    return checkpoint
