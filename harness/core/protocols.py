"""What a run lends to its components."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from inkshield.core.cache import Cache
from inkshield.core.data.corpus import Corpus
from inkshield.core.generation import Generation
from inkshield.core.identity import Identity
from inkshield.core.judges import Judge
from inkshield.core.tokenizer import Tokenizer

if TYPE_CHECKING:  # it imports pydantic, which a conftest.py that only defines components should not
    from inkshield.core.config import CorpusConfig


class Model(Protocol):
    """A language model, here or elsewhere."""

    name: str

    @property
    def identity(self) -> Identity: ...

    @property
    def tokenizer(self) -> Tokenizer:
        """Raises `NotApplicableError` if the model runs elsewhere and its tokenizer is unknown."""

    @property
    def network(self) -> Any:
        """The transformers model. Raises `NotApplicableError` if the model runs elsewhere."""

    def with_adapter(self, adapter: str | Path) -> "Model":
        """This model with one more LoRA adapter."""

    def generate(self, prompts: Sequence[str], defense: Any = None, **options: Any) -> list[Generation]:
        """Complete each prompt. It also takes `seed`, `chat` and the fields of `Decoding`."""

    def release(self) -> None:
        """Free the weights. They load again if they are needed."""


class Setup(Protocol):
    """What `prepare` is given: one model, and what the run shares."""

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
    def corpus_config(self) -> "CorpusConfig":
        """The [corpus] table, with its question files located."""

    def model_named(self, name: str) -> Model:
        """A model of the config, a hub id or a folder."""
