"""When to renew the baseline: at row counts that grow geometrically, and sooner if it has stopped fitting."""

from dataclasses import dataclass

_OVERRUN = 0.05
"""The share of strays at which, at two checks running, the baseline is wrong, rather than the rows."""
_DRIFTING = 0.005
"""A drift shows when this share of the rows is past the warning level, besides three times the share expected."""
_MILLION = 1_000_000
_SHORTEST, _LONGEST = 500, 32_768
"""The rows between two checks."""


@dataclass
class Schedule:
    """Row counts are those of the stream. `strays` and `unsure` are the tallies at the last check."""

    checked: int = 0
    next_check: int = 0
    renewal: int = 0
    restless_until: int = 0
    baseline_rows: float = 0.0
    expected: float = 0.0
    strays: int = 0
    unsure: int = 0
    due: bool = False
    crowded: bool = False
    overrun: bool = False

    def renewed(self, rows: int, baseline_rows: float, expected: float) -> None:
        self.renewal = _next_renewal(rows)
        self.baseline_rows, self.expected, self.due, self.overrun = baseline_rows, expected, False, False
        self._plan(rows)

    def check(self, strays: int, ungrouped: float, unsure: int, *, groups_open: bool, lasting: bool) -> None:
        """Decide, at `next_check`, whether a renewal is due. `ungrouped` is the share of new strays still free."""
        now, rows = self.next_check, max(self.next_check - self.checked, _SHORTEST)
        crowded = (strays - self.strays) * ungrouped > max(_OVERRUN * rows, 100)
        self.overrun, self.crowded = crowded and self.crowded, crowded
        drift = (unsure - self.unsure) / (15 + (_DRIFTING + 3 * self.expected) * rows)
        self.due = now >= self.renewal or self.overrun or drift > 1 or lasting
        if groups_open or crowded or drift > 0.5:
            self.restless_until = now + int(self.baseline_rows)
        self.strays, self.unsure = strays, unsure
        self._plan(now)

    def _plan(self, now: int) -> None:
        step = int(self.baseline_rows) // (16 if now < self.restless_until else 4)
        self.checked = now
        self.next_check = min(now + min(max(step, _SHORTEST), _LONGEST), max(self.renewal, now + 1))


def _next_renewal(rows: int) -> int:
    """Those of a steady stream fall where its snapshots do, at 2,000, 4,000 and so on, and can run beside them."""
    if rows < 1500:
        return rows + max(2 * rows // 5, 50)
    soonest = rows + min(rows // 4, _MILLION // 4)
    return min(1000 << (soonest // 1000).bit_length(), (soonest // _MILLION + 1) * _MILLION)
