"""Where components are found by name, checked and built. Ours register the way that users' do."""

import functools
import inspect
import itertools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, Generic, TypeVar, cast
from urllib.parse import parse_qsl

from inkshield.core.components import Component, Registration, file_version, options_of
from inkshield.core.errors import ConfigError, located, unknown
from inkshield.core.hooks import is_built_in
from inkshield.core.options import Factory, checked, defaults
from inkshield.core.secrets import refuse_secrets

C = TypeVar("C", bound=Component)
F = TypeVar("F", bound=Factory)

# What both pytest's -k and a node id can hold. "+" is kept for stacking.
NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]*")

_registries: dict[str, "Registry[Any]"] = {}


@functools.cache
def _import_packages() -> None:
    for entry in entry_points(group="inkshield"):
        entry.load()


def registries() -> dict[str, "Registry[Any]"]:
    """By the kind of component."""
    _import_packages()
    return _registries


@dataclass(frozen=True)
class Recipe(Generic[C]):
    """A component's name with checked options. Each model builds its own, which may learn from it."""

    base: type[C]
    registered: Registration
    options: dict[str, Any]

    def build(self) -> C:
        factory = self.registered.factory
        made = factory(**self.options)
        if not isinstance(made, self.base):
            raise ConfigError(f"{factory.__qualname__} must return a subclass of {self.base.__name__}.")
        if not inspect.isclass(factory):
            vars(made)["_made_by"] = self.registered, {**defaults(factory), **self.options}
        return made


class Registry(Generic[C]):
    """The subclasses of `base`, or functions that build one, by name."""

    def __init__(self, base: Callable[..., C]) -> None:
        self.base = cast(type[C], base)  # mypy takes no abstract class for a type[C]
        self.kind = self.base._kind
        self._registered: dict[str, Registration] = {}
        _registries[self.kind] = self

    def __call__(self, name: str, version: int | None = None) -> Callable[[F], F]:
        """Register the decorated class or function. A class's annotated fields become its options.

        With no `version`, any edit to its file makes it another component. With one, only raising that does.
        """
        if not isinstance(name, str) or not NAME.fullmatch(name):
            raise ConfigError(
                f'Write @inkshield.{self.kind}("name"), with a name of letters, digits, "_", "." and "-"; '
                f"got {name!r}."
            )

        def register(factory: F) -> F:
            entry = Registration(name, factory, file_version(factory) if version is None else str(version))
            taken = self._registered.get(name, entry).factory
            if _origin(taken) != _origin(factory):
                raise ConfigError(
                    f"The {self.kind} name {name!r} is used by both {_origin(taken)} and {_origin(factory)}. "
                    "Rename yours."
                )
            if inspect.isclass(factory):
                self._adopt(factory, entry)
            self._registered[name] = entry
            return factory

        return register

    def _adopt(self, kind: type[Any], entry: Registration) -> None:
        if not issubclass(kind, self.base):
            raise ConfigError(f"{kind.__qualname__} must be a subclass of {self.base.__name__}.")
        for each in reversed(kind.__mro__):
            owner = next(base for base in each.__mro__ if "__init__" in vars(base))
            takes_fields = owner is object or (owner is not each and "__dataclass_fields__" in vars(owner))
            if takes_fields and (each is kind or (issubclass(each, Component) and not is_built_in(each))):
                summary = each.__doc__
                dataclass(each, kw_only=True, eq=False, repr=False)
                each.__doc__ = summary  # or one with no docstring would get its signature as one
        options_of(kind)
        if not vars(kind).get("_registered"):
            kind._registered = entry

    def all(self) -> dict[str, Registration]:
        _import_packages()
        return dict(self._registered)

    def __getitem__(self, name: str) -> Registration:
        if name not in self._registered and name not in self.all():
            raise ConfigError(unknown(self.kind, name, self.all()))
        return self._registered[name]

    def profile(self, name: str, profile: str) -> dict[str, Any]:
        """The options that a profile sets, less those that a subclass has since set in its body."""
        factory: Any = self[name].factory
        newer = itertools.takewhile(
            lambda each: "profiles" not in vars(each), getattr(factory, "__mro__", ())
        )
        own = {option for each in newer for option in vars(each)}
        chosen = getattr(factory, "profiles", {}).get(profile, {})
        return {option: value for option, value in chosen.items() if option not in own}

    def recipe(self, name: str, options: Mapping[str, Any], folder: Path | None = None) -> Recipe[C]:
        """Paths among the options are relative to `folder`."""
        return Recipe(self.base, self[name], checked(self[name].factory, options, folder))

    def parse(self, written: str) -> Recipe[C]:
        """From one string: NAME, then optionally ":" and its first option, then "?OPTION=VALUE&..."."""
        name = re.split("[:?]", written)[0]
        rest, declared = written.removeprefix(name), list(defaults(self[name].factory))
        # A sole option takes all that follows, since that may be a URL or another such string.
        first, _, query = (rest, "", "") if len(declared) == 1 and rest[:1] == ":" else rest.partition("?")
        options = dict(parse_qsl(query, keep_blank_values=True))
        with located(f"The {self.kind} {name!r}"):
            if value := first[1:].strip():
                options[declared[0] if declared else value] = value
            refuse_secrets(dict.fromkeys(options), f"Have the {self.kind} read it from the environment.")
            return self.recipe(name, options)


def _origin(factory: Factory) -> str:
    return f"{factory.__module__}.{factory.__qualname__}"
