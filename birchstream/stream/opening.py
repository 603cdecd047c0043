"""The state that a writer starts from."""

from birchstream.options import UNSTORED, EngineOptions, parse
from birchstream.shards.folder import refuse_engine
from birchstream.store.checkpointer import Checkpointer
from birchstream.stream import record, settings
from birchstream.stream.state import State
from birchstream.units.times import SECOND, duration


def opened(checkpointer: Checkpointer, given: EngineOptions) -> tuple[State, bool]:
    """A new state or the store's, under the options that were given, and whether it is unlike what is stored."""
    if last := checkpointer.resumed:
        refuse_engine(checkpointer.folder.path, last)
    options = settings.settled(given, last, learned=bool(last and last.facts["stream"]["model"]))
    checkpointer.every = duration(options.checkpoint_every) / SECOND
    if last is None:
        return State(options), True
    state, rebuilt = record.read(
        last, parse(EngineOptions, last.facts["options"] | options.model_dump(include=set(UNSTORED)))
    )
    for damage in checkpointer.folder.damaged:
        state.archive.set_aside(damage)
    if "migrated" in last.facts and state.model:  # The old encoder did not keep the options that it was made with.
        state.change_columns(state.model.encoder.reconfigured(state.options))
    changed = state.change_options(options)
    return state, changed or rebuilt or bool(checkpointer.folder.damaged) or "migrated" in last.facts
