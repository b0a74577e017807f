"""What a run lends to its defenses and tasks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from inkshield.core.cache import Cache
    from inkshield.core.config import CorpusConfig
    from inkshield.core.data import Corpus
    from inkshield.core.generation import Generation
    from inkshield.core.stack import Stack
    from inkshield.core.task import Item, Request
    from inkshield.engine import Model, Tokenizer
    from inkshield.judges import Judge


class Setup(Protocol):
    """What `Defense.prepare` is given."""

    @property
    def model(self) -> Model:
        """The model under test, with no defense."""

    @property
    def tokenizer(self) -> Tokenizer: ...

    @property
    def judge(self) -> Judge: ...

    @property
    def cache(self) -> Cache: ...

    @property
    def profile(self) -> str: ...

    @property
    def protected(self) -> Corpus:
        """The protected corpus. Raises `NotApplicableError` if the run has none."""

    @property
    def neutral(self) -> Corpus | None: ...

    @property
    def corpus_config(self) -> CorpusConfig:
        """The [corpus] table, with its question files located."""

    def model_named(self, name: str) -> Model:
        """A model of the config, a hub id or a folder."""


class Context(Setup, Protocol):
    """What a task is given: one cell under one seed."""

    @property
    def seed(self) -> int: ...

    @property
    def keys(self) -> Sequence[Stack]:
        """The cell's defense under each of the run's watermark keys."""

    def key_of(self, item: Item) -> int:
        """The index in `keys` that the item's requests use unless they say otherwise."""

    def generate(self, asked: Sequence[tuple[Item, Request]], model: Model | None = None) -> list[Generation]:
        """Cached completions, for second rounds. With another `model`, no defense applies."""

    def note(self, text: str) -> None:
        """Tell the report's reader something about this cell, such as what was left out."""
