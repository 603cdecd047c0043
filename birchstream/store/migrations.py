"""From each released format to the next.

A migration changes a checkpoint in memory, so a reader needs no write access. A writer then commits the result like
any other checkpoint, which makes the migration as safe from a crash as they are.
"""

from typing import Any

import pyarrow as pa

from birchstream.anomaly.table import upgrade_groups, upgraded
from birchstream.store import outbox
from birchstream.store.packing import unpack
from birchstream.store.parts import Checkpoint, Part
from birchstream.store.schema import ANNOUNCED

_CLOCK = ("now", "step", "votes", "seen")
_GROUPS_OPENED = 3


def from_format_1(old: Checkpoint) -> Checkpoint:
    """Format 1 kept the writer's objects whole, in `state` and `baseline`. Their record is picked out by name."""
    facts: dict[str, Any] = old.facts | {"migrated": True, "layouts": {}}
    facts["status"] = facts["status"] | {"remarks": [], "settings": {}, "lost": [], "trouble": None}
    facts["writer"] = facts["writer"] | {"error": None}
    if facts["encoder"]:
        facts["layouts"] = {"0": facts["encoder"]}  # Categories had a slot for each value.
    parts, alerts = [], facts.pop("alerts", [])
    for part in old.parts:
        if part.kind in ("frames", "snapshot", "latest"):
            parts.append(part.read_through(None, layout="0"))
        elif part.kind in ("anomalies", "open"):
            parts.append(Part.made_from(part, lambda old: upgrade_groups(old.table())))
        elif part.kind not in ("state", "baseline"):
            parts.append(part)
    new = Checkpoint(facts, parts)
    if state := old.of_kind("state"):
        saved = unpack(state[0].table())
        alerts = saved["ledger"]["alerts"]
        _add_stream(new, saved, old.of_kind("baseline"))
    if alerts:
        new.parts.append(outbox.as_part({"subscriber 0": [upgraded(alert) for alert in alerts]}))
    if "announced" in facts:
        ids = facts.pop("announced")
        new.parts.append(Part("announced", pa.table([ids, [True] * len(ids)], schema=ANNOUNCED)))
    return new


def _add_stream(checkpoint: Checkpoint, saved: dict[str, Any], baseline: list[Part]) -> None:
    ledger, lineage, warm_up, model = (saved[name] for name in ("ledger", "lineage", "warm_up", "model"))
    accounts = {name: ledger[name] for name in ("rows_read", "rows_rejected", "tombstones", "raw_bytes")}
    checkpoint.facts["stream"] = {
        "accounts": accounts | {"recently_rejected": ledger["recent"].tolist()},
        "positions": ledger["places"],
        "settings_since": {},
        "lost": [],
        "stamped": warm_up["stamped"],
        "model": None,
    }
    if len(warm_up["whence"]):
        checkpoint.parts += [Part("warm_up", warm_up["table"]), Part("warm_up_origins", warm_up["whence"])]
    if model is None:
        # Format 1 gave out ids in warm-up, and the first refresh carries them on.
        checkpoint.parts += [Part("refresh", part.table(), layout="0") for part in checkpoint.of_kind("latest")]
        return
    clock = model["clock"].tolist()
    checkpoint.facts["stream"]["model"] = {name: model[name] for name in ("unit", "span", "rows", "now", "epoch")} | {
        "clock": dict(zip(_CLOCK, clock, strict=False))
        | {"midpoint": -(2**62), "lead": 0, "strays": clock[len(_CLOCK) :], "rows": model["rows"], "leaps": []},
        "schedule": model["schedule"],
        "next_cluster_id": lineage["next_id"],
        "anchor": lineage["anchor"],
        "next_group_id": int(unpack(baseline[0].table())["tally"][_GROUPS_OPENED]),
    }


MIGRATIONS = [from_format_1]
"""The one at place n takes format n + 1."""
