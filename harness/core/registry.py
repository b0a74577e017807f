"""Where tasks and defenses are found by name. Ours register the way that users' do."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable
from importlib.metadata import entry_points
from typing import Any, TypeVar

from inkshield.core.errors import ConfigError, unknown

Factory = Callable[..., Any]
F = TypeVar("F", bound=Factory)

# What both pytest's -k and a node id can hold. "+" is kept for stacking.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")


@functools.cache
def _import_packages() -> None:
    for entry in entry_points(group="inkshield"):
        entry.load()


class Registry:
    """Named classes, or functions that build an instance. Their typed parameters are their options."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self._factories: dict[str, Factory] = {}

    def __call__(self, name: str) -> Callable[[F], F]:
        """Register the decorated class or function. A class with annotated fields becomes a dataclass."""
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ConfigError(
                f'Write @inkshield.{self.kind}("name"), with a name of letters, digits, "_", "." and "-"; '
                f"got {name!r}."
            )

        def register(factory: F) -> F:
            taken = self._factories.get(name, factory)
            if _origin(taken) != _origin(factory):
                raise ConfigError(
                    f"The {self.kind} name {name!r} is used by both {_origin(taken)} and {_origin(factory)}. "
                    "Rename yours."
                )
            if inspect.isclass(factory) and "__init__" not in vars(factory):
                dataclasses.dataclass(factory, kw_only=True, eq=False, repr=False)
            self._factories[name] = factory
            return factory

        return register

    def all(self) -> dict[str, Factory]:
        _import_packages()
        return dict(self._factories)

    def __getitem__(self, name: str) -> Factory:
        factories = self.all()
        if name not in factories:
            raise ConfigError(unknown(self.kind, name, factories))
        return factories[name]


def _origin(factory: Factory) -> str:
    return f"{factory.__module__}.{factory.__qualname__}"


task = Registry("task")
defense = Registry("defense")
edit = Registry("edit")
