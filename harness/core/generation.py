"""What goes into a model and what comes out."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from inkshield.core.options import require


@dataclass(frozen=True)
class Decoding:
    """How tokens are drawn. The sampling defaults stored with a model are not used."""

    max_new_tokens: int = 200
    min_new_tokens: int = 0
    temperature: float = 0.7
    """0 is greedy."""
    top_p: float = 1.0
    top_k: int = 0
    """0 keeps every token."""
    stop: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name, valid, allowed in [
            ("max_new_tokens", self.max_new_tokens >= 1, "at least 1"),
            ("min_new_tokens", 0 <= self.min_new_tokens <= self.max_new_tokens, "from 0 to max_new_tokens"),
            ("temperature", 0 <= self.temperature < math.inf, "0 (greedy) or more"),
            ("top_p", 0 < self.top_p <= 1, "above 0 and at most 1"),
            ("top_k", self.top_k >= 0, "0 (off) or more"),
            ("stop", all(self.stop), "a list of strings that are not empty"),
        ]:
            require(self, name, valid, allowed)

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1


@dataclass(frozen=True)
class Prompt:
    """A prompt before the chat template."""

    text: str
    chat: bool = True
    """Send it as a user's turn if the model has a chat template. Otherwise the model continues it."""
    system: str | None = None

    @property
    def turns(self) -> list[dict[str, str]]:
        """As the messages of a chat."""
        system = [{"role": "system", "content": self.system}] if self.system else []
        return [*system, {"role": "user", "content": self.text}]

    @property
    def plain(self) -> str:
        """As one text, where there is no chat template."""
        return f"{self.system}\n\n{self.text}" if self.system else self.text


@dataclass(frozen=True)
class Generation:
    """A completion, without its prompt."""

    text: str
    """The answer: what follows any reasoning block, up to any stop string."""
    token_ids: list[int]
    """The answer's tokens as generated, without the end token."""
    finish_reason: Literal["stop", "length", "blocked"]
    """`blocked` means that a defense answered in the model's place."""
    reasoning: str = ""
    notes: Mapping[str, float] = field(default_factory=dict)
    """Figures that a defense recorded about this completion."""
    seconds: float = field(default=0.0, compare=False)
    """Its share of the time that its batch took, when it was first made."""
    candidates: tuple["Generation", ...] = ()
    """The pool that it was chosen from, in the order drawn, if a defense chose among several."""
    unchosen: bool = False
    """It is only the first of its pool, since the defense could make no choice."""
