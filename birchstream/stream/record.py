"""A state as a checkpoint, and back. This module alone knows the names under which a writer's state is stored.

The *record* is what users could not get back: the leaf entries, history, columns, accounts and positions. The *cache*
is the working arrays of the tree and the monitor. If its version is not today's, it is rebuilt from the record.
"""

import contextlib
import dataclasses
from dataclasses import replace
from typing import Any

from birchstream.anomaly import GROUPS, Monitor
from birchstream.errors import BirchstreamError
from birchstream.history import layouts
from birchstream.history.archive import Archive
from birchstream.history.scoring import CACHE_VERSION, cache_of, usable_cache
from birchstream.history.summary import Summary
from birchstream.options import EngineOptions
from birchstream.store.packing import pack
from birchstream.store.parts import Checkpoint, DamageError, Part, joined
from birchstream.stream import settings
from birchstream.stream.accounts import Accounts
from birchstream.stream.clock import Clock
from birchstream.stream.leaves import Leaves
from birchstream.stream.lineage import Effort, Lineage
from birchstream.stream.model import Model
from birchstream.stream.positions import Positions
from birchstream.stream.schedule import Schedule
from birchstream.stream.state import State
from birchstream.stream.warm_up import WarmUp
from birchstream.units.times import as_datetime, iso

_UNFINISHED = ("open", "anomaly_rows", "series")
"""The kinds of part that hold the records which the monitor has not finished."""


def write(state: State, effort: Effort) -> Checkpoint:
    """All that a restart needs."""
    checkpoint = view(state, "latest", "frames", "memory", *_UNFINISHED, effort=effort)
    model, warm_up = state.model, state.warm_up
    checkpoint.facts["stream"] = {
        "accounts": state.accounts.state(),
        "positions": state.positions.pairs(),
        "settings_since": state.settings_since,
        "lost": state.archive.lost,
        "stamped": warm_up.stamped,
        "model": model and model_facts(model),
    }
    checkpoint.parts += state.positions.parts() + ([state.refresh] if state.refresh else [])
    if len(warm_up):
        checkpoint.parts += [Part("warm_up", warm_up.table), Part("warm_up_origins", warm_up.origins)]
    if model:
        checkpoint.parts.append(cache_part(model))
    return checkpoint


def read(checkpoint: Checkpoint, options: EngineOptions) -> tuple[State, bool]:
    """The state, and whether it differs from what is stored because the cache had to be rebuilt."""
    checkpoint = layouts.in_current_layout(checkpoint)
    facts, saved, rebuilt = checkpoint.facts, checkpoint.facts["stream"], False
    final = [part for part in checkpoint.parts if not part.facts.get("provisional")]
    state = State(
        options,
        Accounts.from_state(saved["accounts"]),
        Positions.of(saved["positions"], checkpoint.of_kind("position")),
        Archive([part for part in final if not part.facts.get("unfinished")], saved["lost"]),
        refresh=next(iter(checkpoint.of_kind("refresh")), None),
        layouts=facts["layouts"],
        settings_since=saved["settings_since"],
        kept_from=facts["kept_from"],
    )
    if tables := [part.table() for kind in ("warm_up", "warm_up_origins") for part in checkpoint.of_kind(kind)]:
        state.warm_up = WarmUp(tables[0], tables[1], saved["stamped"])
    if saved["model"]:
        rebuilt, shown = usable_cache(checkpoint) is None, checkpoint.of_kind("latest")[0]
        current, latest = Summary.of(shown), None
        with contextlib.suppress(DamageError):
            latest = None if rebuilt else Summary.of(state.refresh or checkpoint.of_kind("snapshot")[-1])
        if latest is None:  # The ids carry on from the clusters that were last shown.
            latest, state.refresh = current, current.part("refresh")
            next_id = max(saved["model"]["next_cluster_id"], int(current.ids.max(initial=-1)) + 1)
            saved["model"] |= {"next_cluster_id": next_id, "anchor": None}
        state.model = model_of(checkpoint, saved["model"], latest, options)
        state.model.remember(current, shown.facts.get("effort", "full"))
        for part in final if rebuilt else ():
            if part.facts.get("unfinished"):
                state.archive.log(part.kind, part.table())
        state.keep_records()
    return state, rebuilt


def view(state: State, *kinds: str, effort: Effort = "full") -> Checkpoint:
    """The state as a query sees it: the archive, and the parts of these kinds that have to be made. Nothing changes.

    In warm-up the answers come from a copy in which it has ended. The parts that only the copy has are provisional.
    """
    shown, first, problem = state, None, None
    if state.model is None and len(state.warm_up):
        lenient = state.options.model_copy(update={"max_rejected": 1.0})
        copy = replace(state, options=lenient, accounts=replace(state.accounts), archive=Archive([]))
        try:
            shown, first = copy, copy.end_warm_up()
        except BirchstreamError as error:
            problem = str(error)
    model, made = shown.model, [] if shown is state else list(shown.archive.parts)
    if model is not None:
        made += [frames.part() for frames in model.frames.peek()] if "frames" in kinds else []
        made += [model.current(effort, first).part("latest", effort=effort)] if "latest" in kinds else []
        made += [Part("memory", pack(model.encoder.memory()))] if "memory" in kinds else []
        made += _unfinished(model) if set(kinds) & set(_UNFINISHED) else []
    for part in made if shown is not state else ():
        part.facts["provisional"] = True
    used = {part.facts.get("layout") for part in (*state.archive.parts, state.refresh) if part}
    facts = {
        "options": settings.stored(state.options),
        "encoder": model and model.encoder.state(),
        "layouts": {key: layout for key, layout in state.layouts.items() if key in used},
        "clock": model and model.now,
        "kept_from": state.kept_from,
        "status": _status(state, shown) | {"problem": problem},
    }
    return Checkpoint(facts, state.archive.parts + made)


def model_facts(model: Model) -> dict[str, Any]:
    return {
        "rows": model.rows,
        "now": model.now,
        "span": model.span,
        "unit": model.unit,
        "epoch": model.epoch,
        "clock": model.clock.state(),
        "schedule": dataclasses.asdict(model.schedule),
        "next_cluster_id": model.lineage.next_id,
        "anchor": model.lineage.anchor,
        "next_group_id": model.monitor.next_id,
    }


def cache_part(model: Model) -> Part:
    working = {"leaves": model.leaves.state(), "monitor": model.monitor.state(), "frames": model.frames.state()}
    return Part("cache", pack(working), version=CACHE_VERSION)


def model_of(checkpoint: Checkpoint, saved: dict[str, Any], latest: Summary | None, options: EngineOptions) -> Model:
    encoder, schedule = layouts.encoder_of(checkpoint), Schedule(**saved["schedule"])
    if cache := cache_of(checkpoint):
        leaves, monitor = Leaves.from_state(encoder, cache["leaves"]), Monitor.from_state(encoder, cache["monitor"])
    else:
        shown, groups = Summary.of(checkpoint.of_kind("latest")[0]), joined(checkpoint.of_kind("open"), GROUPS)
        present = saved["unit"], saved["now"], saved["rows"]
        leaves = Leaves.holding(shown.entries, shown.scale, encoder, options, *present)
        monitor = Monitor.resumed(encoder, options.sensitivity, schedule.timed, groups, saved["next_group_id"])
    lineage = Lineage(latest, saved["next_cluster_id"], saved["anchor"])
    plain = {name: saved[name] for name in ("unit", "span", "rows", "now", "epoch")}
    model = Model(options, encoder, Clock.from_state(saved["clock"]), monitor, leaves, lineage, schedule, **plain)
    if cache:
        model.frames.restore(cache["frames"])
    else:
        model.calibrate(leaves.settle())
    return model


def _unfinished(model: Model) -> list[Part]:
    """Open groups have a kind of their own. The other records share theirs with the finished ones, and are marked."""
    return [
        Part("open", table) if kind == "anomalies" else Part(kind, table, unfinished=True)
        for kind, table in model.monitor.peek().items()
        if len(table)
    ]


def _status(state: State, shown: State) -> dict[str, Any]:
    accounts, model = shown.accounts, shown.model
    always = {"since_row": 0, "since": None}
    return {
        "rows_read": accounts.rows_read,
        "rows_accepted": accounts.rows_read - accounts.rows_rejected,
        "rows_rejected": accounts.rows_rejected,
        "tombstones": accounts.tombstones,
        "leaves": len(model.leaves.tree.finished().structure) if model else 0,
        "columns": model.encoder.report() if model else [],
        "remarks": model.encoder.remarks() if model else [],
        "positions": state.positions.shown,
        "warming_up": state.model is None,
        "open_groups": model.monitor.open_groups()["state"].to_pylist().count("open") if model else 0,
        "clock": iso(as_datetime(model.now)) if model and model.timed else None,
        "settings": {
            name: {"value": value} | state.settings_since.get(name, always)
            for name, value in settings.stored(state.options).items()
        },
        "lost": state.archive.lost,
        "trouble": None,
    }
