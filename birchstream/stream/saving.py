"""A state as a checkpoint, and back."""

from dataclasses import replace
from typing import Any

from birchstream.anomaly import Monitor
from birchstream.encoding import Encoder
from birchstream.errors import BirchstreamError
from birchstream.history.archive import Archive
from birchstream.history.columns import pack, unpack
from birchstream.history.summary import Summary
from birchstream.options import UNSTORED, EngineOptions
from birchstream.store.parts import Checkpoint, Part
from birchstream.stream.ledger import Ledger
from birchstream.stream.lineage import Lineage
from birchstream.stream.model import Model
from birchstream.stream.state import State
from birchstream.stream.warm_up import WarmUp
from birchstream.units.times import as_datetime, iso

EVERYTHING = ("latest", "frames", "open", "baseline", "state")


def view(state: State, *kinds: str) -> Checkpoint:
    """The state as a query sees it: the archive, and those of the parts in `EVERYTHING` that are asked for.

    In warm-up the answers come from a copy, and the parts that only the copy has are marked provisional.
    """
    shown, problem = state, None
    try:
        shown = state.finished(refresh="latest" in kinds)
    except BirchstreamError as error:
        if state.model is not None:
            raise
        problem = str(error)
    model, latest = shown.model, shown.lineage.latest
    parts = state.archive.parts + ([] if shown is state else shown.archive.parts)
    if model is not None:
        parts += [frames.part() for frames in model.frames.peek()] if "frames" in kinds else []
        parts += [latest.part("latest")] if latest and "latest" in kinds else []
        parts += [Part("open", model.monitor.open_groups())] if "open" in kinds else []
        parts += [Part("baseline", pack(model.monitor.state()))] if "baseline" in kinds else []
    if shown is not state:
        for part in set(parts) - set(state.archive.parts):
            part.facts["provisional"] = True
    if "state" in kinds:
        parts.append(Part("state", pack(_outline(state))))
    facts = {
        "options": stored_options(state.options),
        "encoder": model and model.encoder.state(),
        "clock": model and model.now,
        "kept_from": state.ledger.kept_from,
        "status": _status(state, shown) | {"problem": problem},
    }
    return Checkpoint(facts, parts)


def stored_options(options: EngineOptions) -> dict[str, Any]:
    return options.model_dump(exclude=set(UNSTORED))


def restored(checkpoint: Checkpoint, options: EngineOptions) -> State:
    saved, state = unpack(checkpoint.of_kind("state")[0].table()), State(options)
    state.ledger, state.warm_up = Ledger(**saved["ledger"]), WarmUp(**saved["warm_up"])
    state.archive = Archive([part for part in checkpoint.parts if not part.facts.get("provisional")])
    latest = checkpoint.of_kind("latest")
    state.lineage = Lineage(Summary.of(latest[0]) if latest else None, **saved["lineage"])
    if saved["model"]:
        encoder = Encoder.from_state(checkpoint.facts["encoder"])
        monitor = Monitor.from_state(encoder, unpack(checkpoint.of_kind("baseline")[0].table()))
        state.model = Model.from_state(options, state.archive, state.lineage, encoder, monitor, saved["model"])
    return state


class Savepoint:
    """A state to go back to, in memory. It is cheaper than a view, since nothing is refreshed."""

    def __init__(self, state: State) -> None:
        model = state.model
        self._options, self._lineage = state.options, replace(state.lineage)
        self.parts = state.archive.parts + ([frames.part() for frames in model.frames.peek()] if model else [])
        self._saved = [Part("state", pack(_outline(state)))]
        self._saved += [Part("baseline", pack(model.monitor.state()))] if model else []
        self._facts = {"encoder": model and model.encoder.state()}

    def state(self) -> State:
        state = restored(Checkpoint(self._facts, self.parts + self._saved), self._options)
        state.lineage.latest = self._lineage.latest
        return state


def _outline(state: State) -> dict[str, Any]:
    return {
        "ledger": vars(state.ledger),
        "warm_up": vars(state.warm_up),
        "lineage": {name: value for name, value in vars(state.lineage).items() if name != "latest"},
        "model": state.model and state.model.state(),
    }


def _status(state: State, shown: State) -> dict[str, Any]:
    ledger, model = shown.ledger, shown.model
    return {
        "rows_read": ledger.rows_read,
        "rows_accepted": ledger.rows_read - ledger.rows_rejected,
        "rows_rejected": ledger.rows_rejected,
        "tombstones": ledger.tombstones,
        "leaves": len(model.tree.finished().structure) if model else 0,
        "columns": model.encoder.report() if model else [],
        "positions": ledger.positions,
        "warming_up": state.model is None,
        "open_groups": len(model.monitor.open_groups()) if model else 0,
        "clock": iso(as_datetime(model.now)) if model and model.schedule.timed else None,
    }
