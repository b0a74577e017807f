"""Numbers as people read them."""

from inkshield.reports.schema import Interval


def number(value: float | None, signed: bool = False) -> str:
    if value is None:
        return "?"
    return f"{value:{'+' if signed else ''}.{2 if abs(value) < 100 else 0}f}"


def with_interval(interval: Interval, signed: bool = False) -> str:
    if interval.value is None:
        return "not scored"
    value, low, high = (number(end, signed) for end in (interval.value, interval.low, interval.high))
    return (
        f"{value} (at least)"
        if interval.high is None and interval.low is not None
        else f"{value} [{low}, {high}]"
    )


def interval_text(interval: Interval | None, signed: bool = False) -> str:
    """For a table's cell, which is blank where there is nothing to show."""
    return with_interval(interval, signed) if interval else ""
