"""Turns the names in a config into tasks and defenses with checked options."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from inkshield.core import registry
from inkshield.core.bundled import bundled
from inkshield.core.config import Config
from inkshield.core.defense import Defense
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.keys import KEY_VARIABLE
from inkshield.core.options import checked
from inkshield.core.secrets import refuse_secrets
from inkshield.core.stack import Stack
from inkshield.core.task import Task

MOST_SWEEP_POINTS = 1000
MOST_DEFENSES = 10_000

T = TypeVar("T")


@dataclass(frozen=True)
class DefenseRecipe:
    """How to build a stack. Each model gets its own, since a defense may learn from the model."""

    name: str
    parts: tuple[tuple[registry.Factory, Mapping[str, Any]], ...]
    swept: bool = False
    """A point of a sweep, which may be impossible without the config being wrong."""

    def build(self) -> Stack:
        return Stack(tuple(_instance(Defense, factory, options) for factory, options in self.parts))


class Catalogue:
    """The tasks and defenses that a config can name. Paths are relative to `folder`."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._defenses: dict[str, list[DefenseRecipe]] = {}
        for name in config.defenses:
            self._defenses[name] = self._configured(name)
            self._defenses |= {recipe.name: [recipe] for recipe in self._defenses[name]}
            if len(self._defenses) > MOST_DEFENSES:
                raise ConfigError(
                    f"The sweeps make over {MOST_DEFENSES:,} defenses, the limit. Split the config."
                )

    @property
    def task_names(self) -> list[str]:
        """Every task that runs unless a model lists its own."""
        automatic = [name for name, kind in registry.task.all().items() if getattr(kind, "automatic", True)]
        return list(dict.fromkeys([*automatic, *self._config.tasks]))

    def task(self, name: str, limit: int | None = None, **changes: Any) -> Task:
        options = self._config.tasks.get(name, {}) | changes
        where = f"[tasks.{name}]"
        kind = options.pop("kind", "lm_eval" if "lm_eval" in options else name)
        factory = _factory(registry.task, kind, self._config.tasks)
        defaults = self._defaults(factory)
        if isinstance(data := options.get("data"), str):
            defaults.pop("limit", None)  # a user's own data is used whole
            options["data"] = self.source(data)
        values = checked(factory, defaults | options, where, self._folder)
        try:
            task = _instance(Task, factory, values)
            task.limit = task.limit if limit is None else limit
            task.validate()
        except ConfigError as error:
            raise ConfigError(f"{where}: {error}") from None
        return task

    def defenses(self, name: str) -> list[DefenseRecipe]:
        """The defenses that `name` stands for: several if it, or a part of a `+` stack, is a sweep."""
        choices = [
            self._defenses.get(part) or self._configured(part) for part in map(str.strip, name.split("+"))
        ]
        _check_size(name, math.prod(map(len, choices)))
        return [
            DefenseRecipe(
                "+".join(recipe.name for recipe in stacked),
                tuple(part for recipe in stacked for part in recipe.parts),
                any(recipe.swept for recipe in stacked),
            )
            for stacked in itertools.product(*choices)
        ]

    def recipe(self, name: str) -> DefenseRecipe:
        """The one defense that `name` stands for."""
        recipe, *others = self.defenses(name)
        if others:
            raise ConfigError(f"{name!r} is a sweep. Name one of its points, such as {recipe.name!r}.")
        return recipe

    def source(self, data: str) -> str:
        """A data source with its path, if it has one, made absolute."""
        if data.startswith("bundled:"):
            return bundled(data.removeprefix("bundled:"))
        if not data.startswith("hf:"):
            return str(self._folder / Path(data).expanduser())
        name, colon, rest = data.removeprefix("hf:").partition(":")
        return f"hf:{self.model_path(name)}{colon}{rest}"

    def model_path(self, name: str) -> str:
        """A folder beside the config if there is one, or else a hub id."""
        folder = self._folder / Path(name).expanduser()
        return str(folder) if folder.is_dir() else name

    def _defaults(self, factory: registry.Factory) -> dict[str, Any]:
        return dict(getattr(factory, "profiles", {}).get(self._config.profile, {}))

    def _configured(self, name: str) -> list[DefenseRecipe]:
        options = dict(self._config.defenses.get(name, {}))
        where = f"[defenses.{name}]"
        if name == "none" and options:
            raise ConfigError(f"{where}: `none` is the baseline and has no options. Choose another name.")
        factory = _factory(registry.defense, options.pop("kind", name), self._defenses)
        sweep = options.pop("sweep", {})
        if not isinstance(sweep, dict) or not all(isinstance(v, list) and v for v in sweep.values()):
            raise ConfigError(f"{where}: sweep must be a table of lists, such as {{ delta = [2.0, 4.0] }}.")
        refuse_secrets(
            dict.fromkeys(options | sweep),
            f"Take it out of {where}: set a watermark's key in {KEY_VARIABLE}, and have a defense read "
            "any other secret from the environment.",
        )
        _check_size(name, math.prod(map(len, sweep.values())))
        points = [dict(zip(sweep, values, strict=True)) for values in itertools.product(*sweep.values())]
        return [
            DefenseRecipe(
                name + "".join(f"_{option}{as_name(value)}" for option, value in point.items()),
                (
                    (
                        factory,
                        checked(factory, self._defaults(factory) | options | point, where, self._folder),
                    ),
                ),
                bool(sweep),
            )
            for point in points
        ]


def as_name(value: object) -> str:
    """`value` in the characters that pytest's -k accepts."""
    return "".join(char if registry.NAME.fullmatch(f"_{char}") else "_" for char in str(value))


def _factory(kinds: registry.Registry, name: object, configured: Mapping[str, object]) -> registry.Factory:
    if not isinstance(name, str) or name not in kinds.all():
        raise ConfigError(unknown(kinds.kind, str(name), {*kinds.all(), *configured} - {str(name)}))
    return kinds[name]


def _instance(base: type[T], factory: registry.Factory, options: Mapping[str, Any]) -> T:
    made = factory(**options)
    if not isinstance(made, base):
        raise ConfigError(
            f"{factory.__qualname__} must be, or return, a subclass of inkshield.{base.__name__}."
        )
    return made


def _check_size(name: str, points: int) -> None:
    if points > MOST_SWEEP_POINTS:
        raise ConfigError(
            f"The defense {name!r} sweeps {points:,} settings; the limit is {MOST_SWEEP_POINTS:,}. "
            "Use fewer values, or split it over several configs."
        )
