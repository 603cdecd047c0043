"""The groups' books: the kernel's arrays, and beside them what only Python keeps about each group."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from birchstream.anomaly import explain
from birchstream.anomaly.bursts import Strays
from birchstream.anomaly.groups import CONTINUES, MOST_OPEN, TALLY, Groups, find_over
from birchstream.anomaly.spots import VALUE, blank_spots, compare
from birchstream.anomaly.table import MOST_EXAMPLES, as_json, as_table
from birchstream.encoding.encoder import Encoder

_HABIT = 8
"""The burst that opens a group in one place for this many times is normal."""
_PLACED = 32
"""How many of the latest strays keep their source position, in case they turn out to be a group's examples."""


@dataclass
class Ledger:
    """`notes` and `backgrounds` have an item for each open group, in the order of `groups`."""

    encoder: Encoder
    groups: Groups
    strays: Strays
    tallies: np.ndarray
    backgrounds: np.ndarray
    past: np.ndarray
    """The spots at which the latest groups opened, and in `repeats` how many have opened at each."""
    repeats: np.ndarray
    notes: list[dict[str, Any]] = field(default_factory=list)
    positions: list[str] = field(default_factory=list)
    closed: list[dict[str, Any]] = field(default_factory=list)

    @classmethod
    def empty(cls, encoder: Encoder) -> "Ledger":
        width = encoder.width
        arrays = np.zeros(1, TALLY), np.zeros((0, 3, width)), blank_spots(0, width), np.zeros(0, np.int64)
        return cls(encoder, Groups.empty(width), Strays.empty(width), *arrays)

    @property
    def open(self) -> np.ndarray:
        return self.groups.log[: len(self.notes)]

    @property
    def open_spots(self) -> np.ndarray:
        return self.groups.spots[: len(self.notes)]

    @property
    def free_strays(self) -> np.ndarray:
        return self.strays.spots[self.strays.log["group"] < 0]

    @property
    def habits(self) -> np.ndarray:
        return self.repeats >= _HABIT

    @property
    def founders(self) -> np.ndarray:
        """The spots of the last rows to open the group that the kernel has just opened."""
        latest = self._latest(len(self.positions))
        return self.strays.spots[latest[self.strays.log["group"][latest] == self.tallies[0]["opened"] - 1][-10:]]

    def take_habits(self) -> np.ndarray:
        """The spots of bursts that have come so often that they are normal."""
        spots, rest = self.past[self.habits], ~self.habits
        self.past, self.repeats = self.past[rest], self.repeats[rest]
        return spots

    def place_strays(self, count: int, position: Callable[[int], str], first_row: int) -> None:
        """Note the positions of the `count` newest strays, from a batch that starts at `first_row` of the stream."""
        rows = self.strays.log["row"][self._latest(min(count, _PLACED))] - first_row
        self.positions = (self.positions + [position(row) for row in rows.tolist()])[-_PLACED:]

    def announce(self, background: np.ndarray, lasting: dict[str, float]) -> dict[str, Any]:
        """Enter the group that the kernel has just opened, and return its alert."""
        group, latest = self.groups.log[len(self.notes)], self._latest(len(self.positions))
        members = np.flatnonzero(self.strays.log["group"][latest] == group["id"])[:MOST_EXAMPLES]
        rows = self.strays.spots[latest, VALUE, : self.encoder.width]
        examples = [
            {"position": self.positions[i], "row": explain.example(self.encoder.columns, rows[i])} for i in members
        ]
        self.notes.append(lasting | {"examples": examples, "habit": self._count_repeat() >= _HABIT})
        self.backgrounds = np.concatenate([self.backgrounds, background[None]])
        alert = as_json(as_table([self.describe(len(self.notes) - 1, "open")]))[0]
        identity = ascii((alert["id"], int(group["first_row"]), int(group["last_row"]), examples))
        return {"key": hashlib.sha256(identity.encode()).hexdigest()[:24], "event": "opened"} | alert

    def close_quiet(self, row: int, clock: int) -> None:
        """Close the groups that had gone quiet when a row came."""
        over = np.empty(len(self.notes), bool)
        find_over(self.groups.log, row, clock, bool(self.tallies[0]["timed"]), over)
        self.close(over, "closed")

    def close(self, which: np.ndarray, state: str) -> None:
        if which.any():
            for place in np.flatnonzero(which).tolist():
                self.closed.append(self.describe(place, "normal" if self.notes[place]["habit"] else state))
            kept = np.flatnonzero(~which)
            for array in self.groups[:2]:
                array[: len(kept)] = array[kept]
            self.notes, self.backgrounds = [self.notes[place] for place in kept], self.backgrounds[kept]
            self.tallies["open"] = len(kept)

    def describe(self, place: int, state: str) -> dict[str, Any]:
        """An open group as a row of the table, in JSON values."""
        spot, columns = self.groups.spots[place], self.encoder.columns
        return {key: self.groups.log[place][key].item() for key in ("id", "count", "first_seen", "last_seen")} | {
            "state": state,
            "reasons": explain.reasons(columns, spot, self.backgrounds[place]),
            "examples": self.notes[place]["examples"],
            "place": explain.place(columns, spot),
        }

    def open_table(self) -> pa.Table:
        return as_table([self.describe(place, "open") for place in range(len(self.notes))])

    def state(self) -> dict[str, Any]:
        strays, held = self.strays, int(self.tallies[0]["strays"])
        arrays = {"tally": self.tallies, "group_log": self.open, "stray_log": strays.log[:held]}
        arrays = {name: array.view(np.int64) for name, array in arrays.items()}
        arrays |= {"group_spots": self.open_spots, "stray_spots": strays.spots[:held], "backgrounds": self.backgrounds}
        arrays |= {"known": strays.known, "known_share": strays.known_share, "past": self.past, "repeats": self.repeats}
        lists = {"notes": list(self.notes), "positions": list(self.positions), "closed": list(self.closed)}
        return {name: array.copy() for name, array in arrays.items()} | lists

    @classmethod
    def from_state(cls, encoder: Encoder, state: dict[str, Any]) -> "Ledger":
        ledger = cls.empty(encoder)
        groups, strays = ledger.groups, ledger.strays
        for name, array in {"tally": ledger.tallies, "group_log": groups.log, "stray_log": strays.log}.items():
            array.view(np.int64)[: len(state[name])] = state[name]
        for name, array in {"group_spots": groups.spots, "stray_spots": strays.spots}.items():
            array[: len(state[name])] = state[name]
        ledger.strays = strays._replace(known=np.array(state["known"]), known_share=np.array(state["known_share"]))
        ledger.backgrounds, ledger.past, ledger.repeats = (
            np.array(state[k]) for k in ("backgrounds", "past", "repeats")
        )
        ledger.notes, ledger.positions, ledger.closed = (list(state[name]) for name in ("notes", "positions", "closed"))
        return ledger

    def _count_repeat(self) -> int:
        """How many groups, with the one just opened, have opened where it did."""
        spot = self.groups.spots[len(self.notes), None, :3]
        same = compare(spot, self.past)[0] <= CONTINUES
        count = int(self.repeats[same].max(initial=0)) + 1
        self.past = np.concatenate([self.past[~same], spot])[-MOST_OPEN:]
        self.repeats = np.append(self.repeats[~same], count)[-MOST_OPEN:]
        return count

    def _latest(self, count: int) -> np.ndarray:
        """The places of the newest strays, oldest first."""
        return (self.tallies[0]["strays"] - np.arange(count, 0, -1)) % len(self.strays.log)
