"""The two periods that the dashboard compares, when the user has named neither or only the later one."""

from datetime import timedelta
from typing import Any

from birchstream.app import answers
from birchstream.app.server.memo import Memo
from birchstream.app.server.parameters import Against
from birchstream.errors import OptionError
from birchstream.query.clusters import Clusters
from birchstream.units.times import duration, iso

_LENGTHS = [timedelta(days=1), timedelta(hours=1), timedelta(minutes=10), timedelta(minutes=5)]
_LEAST_PERIODS = 3


def comparison(memo: Memo, asked: Against) -> dict[str, Any]:
    windowed = asked.start or asked.end or answers.is_timed(memo.facts()["status"])
    after = memo.clusters(**(_later(memo, asked) if windowed else {}), where=asked.values)
    before = memo.clusters(**_earlier(memo, asked.against, after if windowed else None), where=asked.values)
    sides = {"before": _about(before), "after": _about(after)}
    return sides | {"changes": answers.plain(after.diff(before)) if before.rows or after.rows else []}


def _later(memo: Memo, asked: Against) -> dict[str, Any]:
    """By default the last day or, in a shorter stream, the last hour or minutes."""
    whole = memo.clusters()
    if asked.start or asked.end or not (whole.start and whole.end):
        return {"start": asked.start, "end": asked.end}
    length = next((each for each in _LENGTHS if each * _LEAST_PERIODS <= whole.end - whole.start), _LENGTHS[-1])
    return {"start": iso(whole.end - length), "end": iso(whole.end)}


def _earlier(memo: Memo, against: str | None, after: Clusters | None) -> dict[str, Any]:
    """By default the period just before or, without a window, the snapshot at about half of the rows."""
    if against and (against.isdecimal() or "/" in against):
        return answers.side("against", against)
    if after is None:
        if not (snapshots := memo.store.snapshots().to_pylist()):
            raise OptionError("There is no snapshot to compare with yet.")
        half = memo.clusters().rows / 2
        return {"snapshot": min(snapshots, key=lambda each: abs(each["rows"] - half))["snapshot"]}
    if not (after.start and after.end):
        raise OptionError("There are no rows in this window.")
    shift = timedelta(microseconds=duration(against)) if against else after.end - after.start
    try:
        return {"start": iso(after.start - shift), "end": iso(after.end - shift)}
    except OverflowError:
        raise OptionError("against: that is before the calendar begins") from None


def _about(found: Clusters) -> dict[str, Any]:
    return {"rows": found.rows, "start": iso(found.start), "end": iso(found.end), "notes": found.notes}
