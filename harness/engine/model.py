"""What every back end offers."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inkshield.core.cache import Cache
from inkshield.core.defense import Defense
from inkshield.core.errors import ConfigError
from inkshield.core.generation import Decoding, Generation, Prompt
from inkshield.core.stack import Stack
from inkshield.engine.tokenizer import Tokenizer


@dataclass(frozen=True)
class Job:
    """One candidate to decode, after the defenses of weights and prompts have acted."""

    prompt: Prompt
    decoding: Decoding
    stream: int
    defenses: tuple[Defense, ...] = ()


Finished = Callable[[Mapping[int, Generation]], None]
"""Takes completions by the index of their job, as soon as they end."""


class Model(ABC):
    """A language model. Nothing heavy is loaded until a completion is missing from the cache."""

    name: str
    cache: Cache | None

    @property
    @abstractmethod
    def tokenizer(self) -> Tokenizer: ...

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of everything about the model that shapes an output."""

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What the report says about the model."""

    @abstractmethod
    def complete(self, jobs: Sequence[Job], finished: Finished) -> None:
        """Decode every job, with no cache."""

    def release(self) -> None:  # noqa: B027
        """Free the weights. They load again if they are needed."""

    def generate(
        self,
        prompts: Sequence[str],
        defense: Defense | Sequence[Defense] | Stack | None = None,
        *,
        max_new_tokens: int = 200,
        min_new_tokens: int = 0,
        temperature: float = 0.7,
        top_p: float = 1.0,
        top_k: int = 0,
        stop: Sequence[str] = (),
        seed: int = 0,
        chat: bool = True,
    ) -> list[Generation]:
        """Complete each prompt.

        A completion's randomness comes from the seed and its prompt, not from the batch or the order.
        A prompt that is given several times gets a fresh sample each time.
        """
        from inkshield.engine.pipeline import Order, generate

        if isinstance(prompts, str):
            raise ConfigError("generate() takes a list of prompts. For one, write generate([prompt]).")
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        decoding = Decoding(max_new_tokens, min_new_tokens, temperature, top_p, top_k, stops)
        stack, seen, orders = Stack.of(defense), Counter[str](), []
        for text in prompts:
            orders.append(Order(Prompt(text, chat), decoding, stack, (seed, text, seen[text])))
            seen[text] += 1
        return generate(self, orders)
