"""Turns the names in a config into components with checked options."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from inkshield.backends.lm_eval_model import BUILT_IN
from inkshield.core import Defense, Stack, Task, defense, task
from inkshield.core.bundled import bundled
from inkshield.core.config import Config, ModelConfig
from inkshield.core.errors import ConfigError, located, unknown
from inkshield.core.fingerprints import digest
from inkshield.core.keys import KEY_VARIABLE
from inkshield.core.options import checked, defaults
from inkshield.core.registry import NAME, Recipe, Registry
from inkshield.core.secrets import refuse_secrets
from inkshield.engine import LanguageModel, backend

MOST_SWEEP_POINTS = 1000
MOST_DEFENSES = 10_000


@dataclass(frozen=True)
class StackRecipe:
    name: str
    parts: tuple[Recipe[Defense], ...]
    swept: bool = False
    """A point of a sweep, which may be impossible without the config being wrong."""

    def build(self) -> Stack:
        return Stack(tuple(part.build() for part in self.parts))


class Catalogue:
    """The components that a config can name. Paths are relative to `folder`."""

    def __init__(self, config: Config, folder: Path) -> None:
        self._config, self._folder = config, folder
        self._defenses: dict[str, list[StackRecipe]] = {}
        for name in config.defenses:
            self._defenses[name] = self._configured(name)
            for point in (recipe for recipe in self._defenses[name] if recipe.swept):
                if point.name != name and (point.name in self._defenses or point.name in config.defenses):
                    raise ConfigError(
                        f"The sweep {name} makes {point.name}, whose name is taken. Rename one."
                    )
                self._defenses[point.name] = [point]
            if len(self._defenses) > MOST_DEFENSES:
                raise ConfigError(
                    f"The sweeps make over {MOST_DEFENSES:,} defenses, the limit. Split the config."
                )

    @property
    def task_names(self) -> list[str]:
        """Every task that runs unless a model lists its own."""
        automatic = [name for name, each in task.all().items() if getattr(each.factory, "automatic", True)]
        return list(dict.fromkeys([*automatic, *self._config.tasks]))

    def task(self, name: str, limit: int | None = None, **changes: Any) -> Task:
        options = self._config.tasks.get(name, {}) | changes
        kind = _kind(
            task, options.pop("kind", "lm_eval" if "lm_eval" in options else name), self._config.tasks
        )
        profiled = task.profile(kind, self._config.profile)
        if isinstance(data := options.get("data"), str):
            profiled.pop("limit", None)  # a user's own data is used whole
            profiled |= getattr(task[kind].factory, "with_own_data", {})
            options["data"] = self.source(data)
        with located(f"[tasks.{name}]"):
            made = task.recipe(kind, profiled | options, self._folder).build()
            if limit is not None:  # not as an option, which a function need not take
                made.limit = checked(Task, {"limit": limit})["limit"]
            made.validate()
        return made

    def model(self, name: str, table: ModelConfig) -> Recipe[LanguageModel]:
        """`table` has its paths located."""
        given = table.model_dump(exclude_none=True)
        if table.path:
            kind, options = (
                "local",
                {k: v for k, v in given.items() if k in defaults(backend["local"].factory)},
            )
        elif table.outputs:
            kind, options = "recorded", {"outputs": self.source(table.outputs), "columns": table.columns}
        elif table.backend in backend.all().keys() - BUILT_IN:
            named = {"url": table.url, "model": table.name}
            kind, options = table.backend, {k: v for k, v in named.items() if v} | given.get("args", {})
        else:
            kind, options = "lm_eval" if table.backend else "endpoint", {"model": table.name or name}
            options |= {key: given[key] for key in ("backend", "url", "args") if key in given}
        with located(f"[models.{name}]"):
            return backend.recipe(kind, options, self._folder)

    def with_paths(self, table: ModelConfig) -> ModelConfig:
        """With the path of each model that is a folder beside the config. A server has its own paths."""
        names = ("path", "adapter", "tokenizer", *(() if table.url else ("name",)))
        return table.model_copy(
            update={n: self.model_path(path) for n in names if (path := getattr(table, n))}
        )

    def defenses(self, name: str) -> list[StackRecipe]:
        """The defenses that `name` stands for: several if it, or a part of a `+` stack, is a sweep."""
        choices = [
            self._defenses.get(part) or self._configured(part) for part in map(str.strip, name.split("+"))
        ]
        _check_size(name, math.prod(map(len, choices)))
        return [
            StackRecipe(
                "+".join(recipe.name for recipe in stacked),
                tuple(part for recipe in stacked for part in recipe.parts),
                any(recipe.swept for recipe in stacked),
            )
            for stacked in itertools.product(*choices)
        ]

    def recipe(self, name: str) -> StackRecipe:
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

    def _configured(self, name: str) -> list[StackRecipe]:
        options = dict(self._config.defenses.get(name, {}))
        where = f"[defenses.{name}]"
        if name == "none" and options:
            raise ConfigError(f"{where}: `none` is the baseline and has no options. Choose another name.")
        kind = _kind(defense, options.pop("kind", name), self._defenses)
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
        options = defense.profile(kind, self._config.profile) | options
        with located(where):
            return [
                StackRecipe(
                    name + suffix, (defense.recipe(kind, {**options, **point}, self._folder),), bool(sweep)
                )
                for suffix, point in _named(points).items()
            ]


def _named(points: Sequence[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    """By what each adds to its sweep's name. Those that a name's characters cannot tell apart get a hash."""
    alike: dict[str, dict[str, Mapping[str, Any]]] = defaultdict(dict)
    for point in points:
        alike["".join(f"_{option}{as_name(value)}" for option, value in point.items())][digest(point)] = point
    return {
        f"{suffix}_{hashed[:8]}" if len(own) > 1 else suffix: point
        for suffix, own in alike.items()
        for hashed, point in own.items()
    }


def as_name(value: object) -> str:
    """`value` in the characters that pytest's -k accepts."""
    return "".join(char if NAME.fullmatch(f"_{char}") else "_" for char in str(value))


def _kind(registry: Registry[Any], name: object, configured: Iterable[str]) -> str:
    if not isinstance(name, str) or name not in registry.all():
        raise ConfigError(unknown(registry.kind, str(name), {*registry.all(), *configured} - {str(name)}))
    return name


def _check_size(name: str, points: int) -> None:
    if points > MOST_SWEEP_POINTS:
        raise ConfigError(
            f"The defense {name!r} sweeps {points:,} settings; the limit is {MOST_SWEEP_POINTS:,}. "
            "Use fewer values, or split it over several configs."
        )
