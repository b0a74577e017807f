"""Which component it was. Nothing else about a component reaches a cache key or a report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from inkshield.core.fingerprints import digest


@dataclass(frozen=True)
class Identity:
    """Two components with equal identities behave alike. Every value in it is JSON."""

    kind: str
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)
    version: str = ""
    """The one that it was registered with, or else a hash of the file that defines it."""
    learnt: Mapping[str, Any] = field(default_factory=dict)
    """What it worked out or loaded, such as a calibrated threshold or the commit of a model."""
    key: str | None = None
    """The fingerprint of its secret key."""
    about: Mapping[str, Any] = field(default_factory=dict, compare=False)
    """For a report's reader. It shapes no result, so it is not in the fingerprint."""

    @property
    def fingerprint(self) -> str:
        return digest(self)

    @property
    def settings(self) -> dict[str, Any]:
        """All of its values in one table, for display."""
        return {**self.about, **self.options, **self.learnt} | ({"key": self.key} if self.key else {})
