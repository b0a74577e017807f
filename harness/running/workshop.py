"""The models, corpora and judge of a run, each made once and only when it is needed."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from inkshield.core.cache import Cache
from inkshield.core.config import CorpusConfig
from inkshield.core.data import Corpus
from inkshield.core.errors import NotApplicableError
from inkshield.core.keys import run_keys
from inkshield.core.stack import Stack
from inkshield.engine import LocalModel, Model, Tokenizer, load_model, local
from inkshield.engine.model import Finished, Job
from inkshield.judges import Judge, load_judge
from inkshield.running.backends import backend
from inkshield.running.plan import Plan

T = TypeVar("T")


class Workshop:
    def __init__(self, plan: Plan, cache: Cache) -> None:
        self.plan, self.cache = plan, cache
        self.judge = load_judge(plan.config.judge, cache)  # a missing API key stops the run here
        self.remote: Callable[[LocalModel, Sequence[Job], Finished], None] | None = None
        self._made: dict[object, Any] = {}
        self.keys(0)  # and so does a bad watermark key

    def keys(self, seed: int) -> list[int | str]:
        return self.once(("keys", seed), lambda: run_keys(seed, self.plan.config.keys))

    def once(self, key: object, make: Callable[[], T]) -> T:
        """Remember a failure too, so that a training run that broke is not repeated for every cell."""
        if key not in self._made:
            try:
                self._made[key] = make()
            except Exception as error:
                self._made[key] = error
        if isinstance(self._made[key], Exception):
            raise self._made[key]
        made: T = self._made[key]
        return made

    @cached_property
    def protected(self) -> Corpus:
        if self.plan.corpus is None:
            raise NotApplicableError("There is no protected corpus. Set [corpus] protected in the config.")
        return self._corpus(self.plan.corpus.protected)

    @cached_property
    def neutral(self) -> Corpus | None:
        return (
            self._corpus(self.plan.corpus.neutral) if self.plan.corpus and self.plan.corpus.neutral else None
        )

    def _corpus(self, paths: Sequence[str]) -> Corpus:
        return Corpus.open([self.plan.folder / Path(path).expanduser() for path in paths])

    def model(self, name: str) -> Model:
        """A configured model, memorised if so configured, or a hub id or folder."""
        return self.once(("model", name), lambda: self._load(name))

    def _load(self, name: str) -> Model:
        model = self._load_as_given(name)
        if memorization := self.plan.memorizations.get(name):
            return memorization.apply(local(model), self.protected, self.cache)
        return model

    def _load_as_given(self, name: str) -> Model:
        settings, catalogue = self.plan.model(name), self.plan.catalogue
        if settings.path is None:
            elsewhere: Model = backend[settings.source](name, settings, catalogue, self.cache)
            return elsewhere
        model = load_model(
            catalogue.model_path(settings.path),
            revision=settings.revision,
            dtype=settings.dtype,
            device=settings.device,
            adapter=settings.adapter and catalogue.model_path(settings.adapter),
            batch_size=settings.batch_size,
            cache=self.cache,
        )
        model.name, model.remote = name, self.remote
        return model

    def adopt(self, name: str, model: Model) -> None:
        """Use a model that someone else has made."""
        self._made["model", name] = model

    def release_all_but(self, name: str) -> None:
        for key, made in self._made.items():
            if isinstance(made, Model) and key != ("model", name):
                made.release()

    def stacks(self, model: str, defense: str, seed: int) -> list[Stack]:
        """The defense, prepared for the model, under each of the seed's keys."""
        stack = self.once(("stack", model, defense), lambda: self._prepare(model, defense))
        return self.once(
            ("keyed", model, defense, seed), lambda: [stack.with_key(k) for k in self.keys(seed)]
        )

    def _prepare(self, model: str, defense: str) -> Stack:
        stack = self.plan.recipe(defense).build()
        for part in stack.parts:
            part.prepare(ModelSetup(self, model))
        return stack


class ModelSetup:
    """The `Setup` that defenses prepare with."""

    def __init__(self, workshop: Workshop, model: str) -> None:
        self._workshop, self._model = workshop, model
        self.cache = workshop.cache
        self.profile: str = workshop.plan.config.profile
        self.used_judge = False

    @property
    def model(self) -> Model:
        return self._workshop.model(self._model)

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    @property
    def judge(self) -> Judge:
        self.used_judge = True
        return self._workshop.judge

    @property
    def protected(self) -> Corpus:
        return self._workshop.protected

    @property
    def neutral(self) -> Corpus | None:
        return self._workshop.neutral

    @property
    def corpus_config(self) -> CorpusConfig:
        plan = self._workshop.plan
        corpus = plan.corpus or CorpusConfig(protected=[])
        files = {name: getattr(corpus, name) for name in ("scene_questions", "fact_questions")}
        return corpus.model_copy(update={k: plan.catalogue.source(file) for k, file in files.items() if file})

    def model_named(self, name: str) -> Model:
        return self._workshop.model(name)
