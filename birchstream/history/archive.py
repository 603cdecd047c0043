"""The history that a writer has gathered, and its upkeep: thinning, compaction, retention and spilling.

Each step of upkeep reads a bounded number of bounded tables, so its time and memory do not depend on the store's age.
"""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.history.frames import FINE_FOR, Frames
from birchstream.store.parts import Part, write_all
from birchstream.store.schema import TIME
from birchstream.units.times import HOUR

LOGS = ("anomalies", "changes", "rejected")
KINDS = ("frames", "snapshot", *LOGS)

_FILE_BYTES = 8 << 20
_MEMORY_BYTES = 48 << 20
_AT_ONCE = 8
"""How many tables may be small, or cover one instant, before they are merged."""
_RECENT_SNAPSHOTS = 16


class Archive:
    """A list of parts that is replaced, never changed, so an earlier list is a valid earlier history."""

    def __init__(self, parts: list[Part]) -> None:
        self.parts = [part for part in parts if part.kind in KINDS]

    def add(self, part: Part) -> None:
        self.parts = [*self.parts, part]

    def log(self, kind: str, table: pa.Table) -> None:
        if not len(table):
            return
        self.add(Part(kind, table))
        small = [part for part in self.parts if part.kind == kind and part.path is None]
        if len(small) > 8 * _AT_ONCE:
            self._merge_log(small)

    def add_snapshot(self, part: Part) -> None:
        """Keep the last 16 snapshots, every second of the 16 before, every fourth of the 32 before those, and so on."""

        def kept(number: int) -> bool:
            return number % 2 ** ((part.facts["snapshot"] - number) // _RECENT_SNAPSHOTS).bit_length() == 0

        self.parts = [old for old in self.parts if old.kind != "snapshot" or kept(old.facts["snapshot"])] + [part]

    @property
    def full(self) -> bool:
        return sum(part.size for part in self.parts if part.path is None) > _MEMORY_BYTES

    def spill(self, folder: Path, threads: int = 1) -> None:
        write_all(self.parts, folder, threads)

    def tidy(self, clock: int, scale: np.ndarray | None) -> Iterator[None]:
        """Merge what needs it, pausing after each step so that the caller can spill."""
        for kind in LOGS:
            if len(small := self._small(kind)) > _AT_ONCE:
                self._merge_log(small)
        chosen = [part for part in self.parts if part.kind == "frames" and not part.facts.get("compact")]
        while scale is not None and (chosen := chosen or self._untidy_frames(clock)):
            frames = Frames.concatenate([Frames.of(part) for part in chosen]).compacted(clock, scale)
            self._replace(chosen, _files(frames))
            chosen = []
            yield

    def drop_before(self, horizon: int) -> None:
        """Forget the frames, snapshots, closed anomaly groups and changes that ended by `horizon`."""
        for part in self.parts:
            if part.kind == "snapshot" and part.facts["time"] <= horizon:
                self._replace([part], [])
            elif part.kind == "frames" and part.facts["start"] < horizon:
                frames = Frames.of(part)
                frames = frames[frames.start >= horizon]
                self._replace([part], _files(frames) if len(frames) else [])
            elif column := {"anomalies": "last_seen", "changes": "time"}.get(part.kind):
                table = part.table()
                kept = table.filter(pc.greater_equal(table[column], pa.scalar(horizon, TIME)))
                if len(kept) < len(table):
                    self._replace([part], [Part(part.kind, kept)] if len(kept) else [])

    def _small(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part.kind == kind and part.size < _FILE_BYTES // 8]

    def _merge_log(self, parts: list[Part]) -> None:
        self._replace(parts, [Part(parts[0].kind, pa.concat_tables([part.table() for part in parts]).combine_chunks())])

    def _untidy_frames(self, clock: int) -> list[Part]:
        frames = [part for part in self.parts if part.kind == "frames"]
        ripe = clock - FINE_FOR - HOUR
        if aged := [
            part for part in frames if part.facts["fine_until"] is not None and part.facts["fine_until"] <= ripe
        ]:
            return aged[:_AT_ONCE]
        if len(small := self._small("frames")) > _AT_ONCE:
            return small[: 4 * _AT_ONCE]
        starts, ends = (np.sort([part.facts[edge] for part in frames]) for edge in ("start", "end"))
        depths = np.searchsorted(starts, starts, "right") - np.searchsorted(ends, starts, "right")
        if depths.max(initial=0) <= _AT_ONCE:
            return []
        moment = starts[depths.argmax()]
        return [part for part in frames if part.facts["start"] <= moment < part.facts["end"]][-2 * _AT_ONCE :]

    def _replace(self, old: list[Part], new: list[Part]) -> None:
        """Put `new` where the first of `old` was."""
        at = self.parts.index(old[0])
        self.parts = [*self.parts[:at], *new, *(part for part in self.parts[at:] if part not in old)]


def _files(frames: Frames) -> list[Part]:
    """Sorted frames as tables of bounded size whose spans do not overlap."""
    step = max(1, _FILE_BYTES // (32 + (24 if frames.features.has_nulls else 16) * frames.features.width))
    free = np.r_[np.flatnonzero(frames.start[1:] >= np.maximum.accumulate(frames.end)[:-1]) + 1, len(frames)]
    cuts = np.unique(np.r_[0, free[np.searchsorted(free, np.arange(step, len(frames), step))], len(frames)])
    parts = [frames[start:stop].part() for start, stop in itertools.pairwise(cuts)]
    for part in parts:
        part.facts["compact"] = True
    return parts
