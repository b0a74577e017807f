"""From a config and the command line to the cells of a run. No model is touched."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from inkshield.copyright import Memorization
from inkshield.core import Defense, Stack, Task
from inkshield.core.bundled import bundled
from inkshield.core.config import Config, CorpusConfig, ModelConfig, find_config, validated
from inkshield.core.errors import ConfigError, NotApplicableError, located, unknown
from inkshield.core.fingerprints import digest
from inkshield.core.options import checked
from inkshield.core.registry import NAME
from inkshield.reports.schema import cell_name
from inkshield.running.catalogue import Catalogue, StackRecipe, as_name
from inkshield.watermarks.schemes.served import served_part

BASELINE = "none"
_QUICK_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_DEFAULT_DEFENSES = ["gumbel", "kgw"]
_QUICK_CORPUS = CorpusConfig(
    protected=[bundled("corpus/protected")],
    neutral=[bundled("corpus/neutral")],
    scene_questions=bundled("scene_questions.jsonl"),
    fact_questions=bundled("story_questions.jsonl"),
)


def _default_models(config: Config) -> dict[str, ModelConfig]:
    """Defenses that the config defines take the place of the built-in choice, on the plain model."""
    defenses = None if config.defenses else [*_DEFAULT_DEFENSES, "gumbel+resample"]
    if defenses and not config.model_fields_set:  # a config's gates were written for the defenses above
        defenses.insert(len(_DEFAULT_DEFENSES), "mcl")
    models = {"smol": ModelConfig(path=_QUICK_MODEL, defenses=defenses)}
    if config.profile == "quick" and not config.corpus:
        models["leaky"] = ModelConfig(
            path=_QUICK_MODEL,
            memorize=True,
            defenses=[] if config.defenses else ["contrastive", "dpo", "probe", "memfree"],
            tasks=["copyright_leakage", "qa_utility"],
        )
    return models


class Cell(NamedTuple):
    task: str
    model: str
    defense: str

    @property
    def name(self) -> str:
        return cell_name(*self)


@dataclass(frozen=True)
class Overrides:
    """What the command line changes in the config."""

    models: Sequence[str] = ()
    defenses: Sequence[str] = ()
    limit: int | None = None
    seed: int | None = None
    model_options: Mapping[str, Any] = field(default_factory=dict)
    """For each of `models`. With a url, backend or outputs among them, those are names rather than paths."""


class Plan:
    """Every name and option is checked on construction, so that a typo costs no model run."""

    def __init__(self, config: Config, folder: Path, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or Overrides()
        self._as_written, self.folder = config, folder
        self.narrowed = bool(self._overrides.models or self._overrides.defenses)
        self.catalogue = Catalogue(config, folder)
        for name in [*config.models, *config.defenses, *config.tasks]:
            if not NAME.fullmatch(name):
                raise ConfigError(f"The name {name!r} may hold only letters, digits, '_', '.' and '-'.")
        self.known_models = config.models or _default_models(config)
        seeds = config.all_seeds if self._overrides.seed is None else [self._overrides.seed]
        self.config = config.model_copy(update={"models": self._models(), "seed": None, "seeds": seeds})
        self.corpus = config.corpus or (_QUICK_CORPUS if config.profile == "quick" else None)
        self._tasks: dict[str, Task] = {}
        self._recipes: dict[str, StackRecipe] = {}
        for name in config.tasks:
            self.task(name)
        for name in self.config.models:
            self.catalogue.model(name, self.model(name))
        self.memorizations = {
            name: self._memorization(name, model.memorize)
            for name, model in (self.known_models | self.config.models).items()
            if model.memorize is not False
        }
        self.pairs = [
            (model, defense) for model in self.config.models for defense in self._defenses_of(model)
        ]
        reasons = {cell: self.objection(cell) for cell in self._all_cells()}
        check_cell_names(reasons)
        self.cells = [cell for cell, reason in reasons.items() if reason is None]
        self.not_applicable = {cell: reason for cell, reason in reasons.items() if reason is not None}

    @classmethod
    def load(cls, path: Path | None, root: Path, overrides: Overrides | None = None) -> "Plan":
        """Plan from `path`, else from the config in `root`, else from the built-in quick set-up."""
        return cls(*find_config(path, root), overrides)

    @cached_property
    def every_cell(self) -> list[Cell]:
        """`cells`, and those of the config that the command line left out."""
        whole = Plan(self._as_written, self.folder).cells if self.narrowed else []
        return list(dict.fromkeys([*self.cells, *whole]))

    def model(self, name: str) -> ModelConfig:
        """The settings of a configured model, a hub id or a folder."""
        table = (self.known_models | self.config.models).get(name) or ModelConfig(path=name)
        return self.catalogue.with_paths(table)

    def task(self, name: str) -> Task:
        if name not in self._tasks:
            self._tasks[name] = self.catalogue.task(name, self._overrides.limit)
        return self._tasks[name]

    def recipe(self, name: str) -> StackRecipe:
        if name not in self._recipes:
            self._recipes[name] = self.catalogue.recipe(name)
        return self._recipes[name]

    def objection(self, cell: Cell, task: Task | None = None) -> str | None:
        """Why the cell can mean nothing, if so."""
        recipe, task = self.recipe(cell.defense), task or self.task(cell.task)
        try:
            stack = recipe.build()
        except ConfigError as error:
            if recipe.swept:
                return str(error)
            raise ConfigError(f"Defense {cell.defense!r}: {error}") from None
        if reason := why_inapplicable(stack, self.model(cell.model)):
            return reason
        if self.corpus is None and (task.needs_corpus or any(part.needs_corpus for part in stack.parts)):
            return "There is no protected corpus. Set [corpus] protected in the config."
        try:
            task.check(stack)
        except NotApplicableError as error:
            return str(error)
        return None

    def _models(self) -> dict[str, ModelConfig]:
        chosen: dict[str, ModelConfig] = {}
        options = dict(self._overrides.model_options)
        for name in dict.fromkeys(self._overrides.models):
            if options.keys() & {"url", "backend", "outputs"}:
                short, settings = as_name(Path(name).name), {}
            elif name in self.known_models:
                short, settings = name, self.known_models[name].model_dump(exclude_defaults=True)
            else:
                settings = {"path": self._model_path(name)}
                short = as_name(Path(settings["path"]).name)
                short = as_name(name) if short in chosen | self.known_models else short
            short += f"_{digest(name)[:8]}" if short in chosen else ""
            chosen[short] = validated(ModelConfig, settings | options, f"Model {short!r}")
        return chosen or self.known_models

    def _model_path(self, name: str) -> str:
        if "://" in name:  # not quoted, since it may hold a key
            raise ConfigError('A served model needs a table in the config: [models.NAME] url = "URL".')
        folder = Path(name).expanduser().resolve()
        if folder.is_dir():
            return str(folder)
        if "/" not in name and difflib.get_close_matches(name.lower(), self.known_models):
            raise ConfigError(unknown("model", name, self.known_models) + " Or give a hub id or a folder.")
        return name

    def _memorization(self, name: str, options: bool | dict[str, object]) -> Memorization:
        where = f"[models.{name}] memorize"
        if self.corpus is None:
            raise ConfigError(f"{where} needs texts to learn. Set [corpus] protected.")
        given = Memorization.profiles[self.config.profile] | (options if isinstance(options, dict) else {})
        with located(where):
            return Memorization(**checked(Memorization, given))

    def _defenses_of(self, model: str) -> list[str]:
        names = self._overrides.defenses or self.config.models[model].defenses
        if names is None:
            names = list(self.config.defenses) or _DEFAULT_DEFENSES
        recipes = [recipe for name in (BASELINE, *names) for recipe in self.catalogue.defenses(name)]
        return list(dict.fromkeys(recipe.name for recipe in recipes))

    def _all_cells(self) -> Iterator[Cell]:
        for model, settings in self.config.models.items():
            for task in dict.fromkeys(
                self.catalogue.task_names if settings.tasks is None else settings.tasks
            ):
                yield from (Cell(task, model, defense) for each, defense in self.pairs if each == model)


def why_inapplicable(stack: Stack, model: ModelConfig) -> str | None:
    """Why the defense cannot be applied to such a model, if so."""
    served = served_part(stack)
    others = Stack(tuple(part for part in stack.parts if part is not served))
    if served and model.source != "url":
        return "This defense is applied by a server, so it needs a model with a url and no backend."
    if served and len(stack.candidates) > 1:
        return "A server marks under one key, which makes all candidates the same."
    if model.source != "path" and others.needs_weights:
        return "This defense acts on weights or tokens, which only a model with a path lays open."
    if model.source == "outputs" and any(
        part.overrides(Defense.edit_prompts, Defense.choose) for part in stack.parts
    ):
        return "A file of outputs was made already, so no defense can act on it."
    return None


def check_cell_names(cells: Iterable[Cell]) -> None:
    """A name joins the model's and the defense's with a hyphen, which either may hold too."""
    named: dict[str, Cell] = {}
    for cell in cells:
        if (other := named.setdefault(cell.name, cell)) != cell:
            raise ConfigError(
                f"{cell.name} would name both the model {cell.model} with {cell.defense}, and {other.model} "
                f"with {other.defense}. Rename one of the models."
            )
