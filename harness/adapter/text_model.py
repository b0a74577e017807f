"""What the back ends that give only text have in common."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from inkshield.core.cache import Cache
from inkshield.core.errors import ModelError, NotApplicableError
from inkshield.core.generation import Decoding, Generation
from inkshield.core.hub import snapshot
from inkshield.engine import Model, Tokenizer
from inkshield.engine.answers import before_stop, split_reasoning
from inkshield.running.backends import END_UNKNOWN

Ending = Literal["stop", "length", "blocked"]


@dataclass(frozen=True)
class Reply:
    text: str
    ending: Ending | None = None
    """None if the back end does not say."""
    reasoning: str = ""
    seconds: float = 0.0


class TextModel(Model):
    """It has a tokenizer only if one can be found, and works without as far as it can."""

    def __init__(
        self, name: str, cache: Cache | None, find_tokenizer: Callable[[], Tokenizer | None]
    ) -> None:
        self.name, self.cache, self._find_tokenizer = name, cache, find_tokenizer

    @cached_property
    def known_tokenizer(self) -> Tokenizer | None:
        return self._find_tokenizer()

    @property
    def tokenizer(self) -> Tokenizer:
        if self.known_tokenizer is None:
            raise NotApplicableError(
                f"This needs the tokenizer of {self.name}. Set its `tokenizer` to a hub id or a folder."
            )
        return self.known_tokenizer

    def generation(self, reply: Reply, decoding: Decoding) -> Generation:
        reasoning, answer = split_reasoning(reply.text)
        text = before_stop(answer, decoding.stop)
        ending = reply.ending if text == answer else "stop"
        ids = self.known_tokenizer.encode([text])[0] if self.known_tokenizer else []
        notes = {} if ending else {END_UNKNOWN: 1.0}
        return Generation(text, ids, ending or "stop", reply.reasoning or reasoning, notes, reply.seconds)


def find_tokenizer(named: str | None, model: str | None, cache: Cache) -> Tokenizer | None:
    """The tokenizer that was named, or else the model's if its name is a folder or a hub id."""
    if named:
        return Tokenizer(snapshot(named, cache=cache, config="tokenizer_config.json"), cache)
    if model and ("/" in model or Path(model).is_dir()):
        with suppress(ModelError):
            return find_tokenizer(model, None, cache)
    return None
