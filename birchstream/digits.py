"""Numbers as people read them."""

import math


def number(value: float | None, beside: float | None = None) -> str:
    """Three digits, or as many as tell it from the value `beside` it."""
    if value is None:
        return "-"
    digits = 3
    if value and beside is not None and (gap := abs(value - beside)):
        digits = min(15, max(3, 2 + math.ceil(math.log10(abs(value)) - math.log10(gap))))
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0.0:,.{digits}g}"
