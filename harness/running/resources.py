"""The models, corpora and defenses of a run, each made once and only when it is needed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, cast

from inkshield.backends import Backend
from inkshield.core import Cache, Corpus, Judge, NotApplicableError, Row, Stack, Tokenizer
from inkshield.core.config import CorpusConfig
from inkshield.core.keys import run_keys
from inkshield.engine import LanguageModel, LocalModel, local
from inkshield.engine.pipeline import Finished
from inkshield.running.plan import Plan

T = TypeVar("T")


class Memo(dict[object, Any]):
    """It remembers a failure too, so that a training run that broke is not repeated for every cell."""

    def once(self, key: object, make: Callable[[], T]) -> T:
        if key not in self:
            try:
                self[key] = make()
            except Exception as error:
                self[key] = error
        if isinstance(self[key], Exception):
            raise self[key]
        return cast(T, self[key])


class Corpora:
    def __init__(self, plan: Plan) -> None:
        self._folder, corpus = plan.folder, plan.corpus or CorpusConfig(protected=[])
        files = {name: getattr(corpus, name) for name in ("scene_questions", "fact_questions")}
        self.config = corpus.model_copy(update={k: plan.catalogue.source(v) for k, v in files.items() if v})

    @cached_property
    def protected(self) -> Corpus:
        if not self.config.protected:
            raise NotApplicableError("There is no protected corpus. Set [corpus] protected in the config.")
        return self._open(self.config.protected)

    @cached_property
    def neutral(self) -> Corpus | None:
        return self._open(self.config.neutral) if self.config.neutral else None

    def _open(self, paths: Sequence[str]) -> Corpus:
        return Corpus.open([self._folder / Path(path).expanduser() for path in paths])


class Models:
    def __init__(self, plan: Plan, corpora: Corpora, cache: Cache) -> None:
        self._plan, self._corpora, self._cache = plan, corpora, cache
        self.remote: Callable[[LocalModel, Sequence[Row], Finished], None] | None = None
        self.loaded = Memo()

    def __getitem__(self, name: str) -> LanguageModel:
        """A configured model, memorised if so configured, or a hub id or folder."""
        return self.loaded.once(name, lambda: self._taught(name, self._open(name)))

    def _open(self, name: str) -> LanguageModel:
        table = self._plan.model(name)
        recipe = self._plan.catalogue.model(name, table)
        if not table.path:
            return cast(Backend, recipe.build()).connect(name, table, self._cache)
        model = local(replace(recipe, options={**recipe.options, "cache": self._cache}).build())
        model.name, model.remote = name, self.remote
        return model

    def _taught(self, name: str, model: LanguageModel) -> LanguageModel:
        memorization = self._plan.memorizations.get(name)
        return memorization.apply(model, self._corpora.protected, self._cache) if memorization else model

    def release_all_but(self, name: str) -> None:
        for other, model in self.loaded.items():
            if isinstance(model, LanguageModel) and other != name:
                model.release()


@dataclass(eq=False)
class ModelSetup:
    """The `Setup` of one model."""

    _name: str
    _models: Models
    _corpora: Corpora
    _judge: Judge
    cache: Cache
    profile: str
    used_judge: bool = False

    @property
    def model(self) -> LanguageModel:
        return self._models[self._name]

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    @property
    def judge(self) -> Judge:
        self.used_judge = True
        return self._judge

    @property
    def protected(self) -> Corpus:
        return self._corpora.protected

    @property
    def neutral(self) -> Corpus | None:
        return self._corpora.neutral

    @property
    def corpus_config(self) -> CorpusConfig:
        return self._corpora.config

    def model_named(self, name: str) -> LanguageModel:
        return self._models[name]


class Defenses:
    """Those of one model, which each may learn from."""

    def __init__(self, plan: Plan, setup: ModelSetup) -> None:
        self._plan, self.setup, self._made = plan, setup, Memo()

    @property
    def system(self) -> str | None:
        """The system prompt that the model is deployed with, under every defense."""
        return self._plan.model(self.setup._name).system or None

    def keyed(self, name: str, seed: int) -> list[Stack]:
        """The prepared defense under each of the seed's keys."""
        stack, count = self._made.once(name, lambda: self._prepare(name)), self._plan.config.keys
        return self._made.once((name, seed), lambda: [stack.with_key(key) for key in run_keys(seed, count)])

    def _prepare(self, name: str) -> Stack:
        stack = self._plan.recipe(name).build()
        for part in stack.parts:
            part.prepare(self.setup)
        return stack
