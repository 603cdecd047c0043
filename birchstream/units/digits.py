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


def share(value: float) -> str:
    if 0 < value < 0.001 or 0.999 < value < 1 - 1e-9:
        return "<0.1%" if value < 0.5 else ">99.9%"
    return f"{value:.1%}" if 1e-9 < value < 0.1 or 0.99 < value < 1 - 1e-9 else f"{value:.0%}"
