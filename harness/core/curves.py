"""A task's results beyond its metrics, and how the report's page draws them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Point:
    """A value with its interval, at the coordinates `at`, such as {"edit": "deletion", "fraction": 0.1}."""

    at: Mapping[str, str | float]
    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Axis:
    field: str
    """A coordinate of the points, or "value"."""
    title: str
    scale: Literal["free", "zero", "share", "log", "count", "names"] = "free"
    """`zero` includes 0, `share` runs from 0 to 1, and `names` gives each name a row of dots."""


@dataclass(frozen=True)
class Curve:
    """The figure for the points of this `name`, with one line for each defense."""

    name: str
    title: str
    x: Axis
    y: Axis
    caption: str = ""
    by: str | None = None
    """A further coordinate. Its values and the defenses are drawn as `compare` says."""
    compare: Literal["defenses", "values", "both"] = "defenses"
    """A view of the defenses for each value; of the values for each defense; or first the defenses, each
    at its first value, and then the values."""
    panels: str | None = None
    """A coordinate whose values each get a panel."""
    worst_of: str | None = None
    """A coordinate of which only the value "all" and the highest of the others are drawn."""
    rule: str | None = None
    """An option of the task, whose value is marked by a dashed line."""

    @property
    def coordinates(self) -> set[str]:
        return {name for name in (self.x.field, self.by, self.panels, self.worst_of) if name}
