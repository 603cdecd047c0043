"""The transaction: a change to the state is kept whole or not at all.

Most refusals come before anything has changed, and cost nothing. A change of several steps first takes a savepoint.
If a change without one fails halfway, the state is never checkpointed again, so the store stays whole.
"""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from birchstream.errors import BirchstreamError
from birchstream.history.archive import Archive
from birchstream.store.packing import pack
from birchstream.store.parts import Checkpoint, Part
from birchstream.stream import record
from birchstream.stream.state import State


class Savepoint:
    """A state to go back to, in memory."""

    def __init__(self, state: State) -> None:
        model = state.model
        self.parts = state.archive.parts + ([frames.part() for frames in model.frames.peek()] if model else [])
        self._state = replace(
            state,
            accounts=replace(state.accounts),
            positions=replace(state.positions, entries=dict(state.positions.entries)),
            archive=Archive(self.parts, state.archive.lost),
            model=None,
        )
        self._model = None
        if model:
            parts = [Part("memory", pack(model.encoder.memory())), record.cache_part(model)]
            working = Checkpoint({"encoder": model.encoder.state()}, parts)
            self._model = working, record.model_facts(model), model.lineage.latest

    def restored(self) -> State:
        return replace(self._state, model=self._model and record.model_of(*self._model, self._state.options))


class Transactions:
    """Owns the state. All changes to it are made inside `with transactions():`."""

    def __init__(self, state: State) -> None:
        self.state = state
        self.savepoint: Savepoint | None = None
        self.failed = False
        self._changing = self._holding = False

    @contextlib.contextmanager
    def __call__(self, *, continued: bool = False) -> Iterator[None]:
        """A `continued` transaction takes over the savepoint that the last one held."""
        if not continued:
            self.settle()
        outer, self._changing = self._changing, False
        try:
            yield
        except BaseException:
            self.failed = self._changing or self.savepoint is not None
            if self.savepoint:
                self.state, self.failed = self.savepoint.restored(), False
            self.settle()
            raise
        finally:
            self._changing = outer
        if not self._holding:
            self.settle()

    def check(self) -> None:
        if self.failed:
            raise BirchstreamError("An earlier step failed halfway. Open the store again to resume.")

    def save(self) -> None:
        """Take a savepoint, unless there is one."""
        self.savepoint = self.savepoint or Savepoint(self.state)

    def begin_change(self) -> None:
        """From here on, only a savepoint can undo the transaction."""
        self._changing = True

    def hold(self, doubtful: bool) -> None:
        """Keep a savepoint beyond this transaction, for as long as its rows are doubtful."""
        self._holding = doubtful
        if doubtful:
            self.save()

    def settle(self) -> None:
        """Give up the way back."""
        self.savepoint, self._holding = None, False
