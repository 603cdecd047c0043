"""The history that a writer has gathered, and its upkeep: thinning, compaction, retention and spilling.

Each step of upkeep reads a bounded number of bounded tables, so its time and memory do not depend on the store's age.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from birchstream.anomaly.series import coarsen
from birchstream.history.frames import FINE_FOR, Frames
from birchstream.history.summary import Summary
from birchstream.history.thinning import Thinning
from birchstream.store.parts import DamageError, Part, write_all
from birchstream.store.schema import HISTORY, LOGS, TIME
from birchstream.units.times import DAY, HOUR, as_datetime, iso

_ENDED_AT = {"anomalies": "last_seen"}
"""The column that dates a row of each log, where it is not `time`."""
_FILE_BYTES = 8 << 20
_MEMORY_BYTES = 48 << 20
_AT_ONCE = 8
"""How many tables may be small, or cover one instant, before they are merged."""
_RECENT_SNAPSHOTS = 16
_MOST_LOST = 100


class Archive:
    """A list of parts that is replaced, never changed, so an earlier list is a valid earlier history."""

    def __init__(self, parts: list[Part], lost: list[dict[str, Any]] | None = None) -> None:
        self.parts = [part for part in parts if part.kind in HISTORY]
        self.lost = lost or []
        """The latest files that were found damaged and set aside."""

    def add(self, part: Part) -> None:
        self.parts = [*self.parts, part]

    def log(self, kind: str, table: pa.Table | None) -> None:
        if table is None or not len(table):
            return
        self.add(_log_part(kind, table))
        small = [part for part in self.parts if part.kind == kind and part.path is None]
        if len(small) > 8 * _AT_ONCE:
            self._merge_log(small)

    def add_snapshot(self, part: Part) -> None:
        """Keep the last 16 snapshots, every second of the 16 before, every fourth of the 32 before those, and so on."""

        def kept(number: int) -> bool:
            return number % 2 ** ((part.facts["snapshot"] - number) // _RECENT_SNAPSHOTS).bit_length() == 0

        self.parts = [old for old in self.parts if old.kind != "snapshot" or kept(old.facts["snapshot"])] + [part]

    def replace_newest_snapshot(self, change: Callable[[Part], Part]) -> None:
        for part in [part for part in self.parts if part.kind == "snapshot"][-1:]:
            self._replace([part], [change(part)])

    @property
    def full(self) -> bool:
        return sum(part.size for part in self.parts if part.path is None) > _MEMORY_BYTES

    def spill(self, folder: Path, threads: int = 1) -> None:
        write_all(self.parts, folder, threads)

    def tidy(
        self, clock: int, scale: np.ndarray | None, horizon: int | None = None, thinning: Thinning | None = None
    ) -> Iterator[None]:
        """Merge what needs it, and drop what ended before `horizon`. The caller may spill after each step."""
        while True:
            try:
                yield from self._merge(clock, scale, thinning)
                if horizon is not None:
                    self._drop_before(horizon)
                return
            except DamageError as damage:
                self.set_aside(damage)

    def set_aside(self, damage: DamageError) -> None:
        """Go on without the part that cannot be read, and keep word of it."""
        part = next((part for part in self.parts if damage.part and part.origin == damage.part.origin), None)
        if part is None:
            raise damage
        self._replace([part], [])
        start, end = (iso(as_datetime(part.facts.get(edge, part.facts.get("time")))) for edge in ("start", "end"))
        entry = {"kind": part.kind, "start": start, "end": end, "file": part.origin and part.origin.name}
        self.lost = [*self.lost, entry][-_MOST_LOST:]
        span = f" from {start} to {end}" if start else ""
        warnings.warn(f"{part.origin} is damaged, so its history ({part.kind}{span}) is lost.", stacklevel=2)

    def _merge(self, clock: int, scale: np.ndarray | None, thinning: Thinning | None) -> Iterator[None]:
        for part in self.parts if scale is not None else ():
            if part.kind == "rejected" and "start" not in part.facts:
                table = _dated(part.kind, part.table())
                table = table.set_column(3, "time", table["time"].fill_null(pa.scalar(clock, TIME)))
                self._replace([part], [_log_part(part.kind, table)])
        for part in self.parts:
            if part.kind == "series" and (step := _series_step(part, clock)) > part.facts.get("step", 0):
                self._replace([part], [_log_part(part.kind, coarsen(part.table(), step)).read_through(None, step=step)])
        for kind in LOGS:
            if len(small := self._small(kind)) > _AT_ONCE:
                self._merge_log(small)
        chosen = [part for part in self.parts if part.kind == "frames" and not part.facts.get("compact")]
        while scale is not None and (chosen := chosen or self._untidy_frames(clock)):
            frames = Frames.concatenate([Frames.of(part) for part in chosen]).compacted(clock, scale, thinning)
            self._replace(chosen, _files(frames))
            chosen = []
            yield

    def _drop_before(self, horizon: int) -> None:
        """The newest snapshot stays, since the live clusters carry on from it."""
        snapshots = [part for part in self.parts if part.kind == "snapshot"]
        for part in self.parts:
            if part in snapshots[:-1] and part.facts["time"] <= horizon:
                self._replace([part], [])
            elif part.kind == "frames" and part.facts["start"] < horizon:
                frames = Frames.of(part)
                frames = frames[frames.start >= horizon]
                self._replace([part], _files(frames) if len(frames) else [])
            elif part.kind in LOGS and part.facts.get("start", horizon - 1) < horizon:
                table = _dated(part.kind, part.table())
                kept = table.filter(pc.field(_ENDED_AT.get(part.kind, "time")) >= pa.scalar(horizon, TIME))
                self._replace([part], [_log_part(part.kind, kept)] if len(kept) else [])

    def _small(self, kind: str) -> list[Part]:
        return [part for part in self.parts if part.kind == kind and part.size < _FILE_BYTES // 8]

    def _merge_log(self, parts: list[Part]) -> None:
        kind = parts[0].kind
        table = pa.concat_tables([_dated(kind, part.table()) for part in parts])
        self._replace(parts, [_log_part(kind, table.combine_chunks())])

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


def snapshot_part(summary: Summary, number: int, time: int) -> Part:
    rows = float(summary.features.weight.sum() + summary.faded)
    return summary.part("snapshot", snapshot=number, time=time, rows=rows, n_clusters=len(summary.ids))


def _files(frames: Frames) -> list[Part]:
    """Sorted frames as tables of bounded size whose spans do not overlap."""
    step = max(1, _FILE_BYTES // (32 + (24 if frames.features.has_nulls else 16) * frames.features.width))
    free = np.r_[np.flatnonzero(frames.start[1:] >= np.maximum.accumulate(frames.end)[:-1]) + 1, len(frames)]
    cuts = np.unique(np.r_[0, free[np.searchsorted(free, np.arange(step, len(frames), step))], len(frames)])
    parts = [(frames[start:stop] if len(cuts) > 2 else frames).part() for start, stop in itertools.pairwise(cuts)]
    for part in parts:
        part.facts["compact"] = True
    return parts


def _series_step(part: Part, clock: int) -> int:
    """Series are pooled into hours after 30 days, and into days after a year."""
    age = clock - part.facts.get("end", clock)
    return DAY if age > 365 * DAY else HOUR if age > 30 * DAY else 0


def _log_part(kind: str, table: pa.Table) -> Part:
    table = _dated(kind, table)
    times = table[_ENDED_AT.get(kind, "time")].cast(pa.int64())
    span = {} if times.null_count else {"start": pc.min(times).as_py(), "end": pc.max(times).as_py()}
    return Part(kind, table, **span)


def _dated(kind: str, table: pa.Table) -> pa.Table:
    """Rows that were rejected before the stream had a clock have no time, until `tidy` gives them one."""
    undated = kind == "rejected" and "time" not in table.column_names
    return table.append_column("time", pa.nulls(len(table), TIME)) if undated else table
