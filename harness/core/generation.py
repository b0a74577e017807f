"""What goes into a model and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Annotated, Literal, NamedTuple

from annotated_types import Interval, MinLen

from inkshield.core.errors import ConfigError
from inkshield.core.options import NonNegative, NonNegativeInt, PositiveInt, checked

Ending = Literal["stop", "length", "blocked", "failed"]


@dataclass(frozen=True)
class Decoding:
    """How tokens are drawn. The sampling defaults stored with a model are not used."""

    max_new_tokens: PositiveInt = 200
    min_new_tokens: NonNegativeInt = 0
    temperature: NonNegative = 0.7
    """0 is greedy."""
    top_p: Annotated[float, Interval(gt=0, le=1)] = 1.0
    top_k: NonNegativeInt = 0
    """0 keeps every token."""
    stop: tuple[Annotated[str, MinLen(1)], ...] = ()

    def __post_init__(self) -> None:
        vars(self).update(checked(Decoding, vars(self)))
        if self.min_new_tokens > self.max_new_tokens:
            raise ConfigError(f"min_new_tokens must be at most max_new_tokens, got {self.min_new_tokens}.")

    @property
    def greedy(self) -> bool:
        return self.temperature == 0 or self.top_k == 1


class Turn(NamedTuple):
    role: str
    content: str


@dataclass(frozen=True)
class Prompt:
    """A prompt before the chat template."""

    text: str
    chat: bool = True
    """Send it as a user's turn if the model has a chat template. Otherwise the model continues it."""
    system: str | None = None
    history: tuple[Turn, ...] = ()
    """The turns of a conversation between its system prompt and `text`."""

    def instructed(self, instruction: str) -> "Prompt":
        """With `instruction` before any system prompt that it has."""
        return replace(self, system="\n\n".join(filter(None, [instruction, self.system])) or None)

    def deployed(self, system: str | None) -> "Prompt":
        """As `instructed`, unless it has that system prompt already, as a deployment's own log does."""
        return self.instructed(system) if system and system.strip() not in (self.system or "") else self

    @property
    def turns(self) -> list[dict[str, str]]:
        """As the messages of a chat."""
        return [turn._asdict() for turn in (*self.earlier, Turn("user", self.text))]

    @property
    def transcript(self) -> str:
        """For a reader that takes one text: `text`, after any history, with who said what."""
        turns = (*self.history, Turn("user", self.text))
        said = "\n\n".join(f"{role.capitalize()}: {content}" for role, content in turns)
        return said if self.history else self.text

    @property
    def earlier(self) -> tuple[Turn, ...]:
        """Every turn before `text`."""
        return (Turn("system", self.system), *self.history) if self.system else self.history

    @property
    def plain(self) -> str:
        """As one text, where there is no chat template."""
        return "\n\n".join(turn["content"] for turn in self.turns)


@dataclass(frozen=True)
class Generation:
    """A completion, without its prompt."""

    text: str
    """The answer: what follows any reasoning block, up to any stop string."""
    token_ids: list[int] = field(default_factory=list)
    """The answer's tokens as generated, without the end token."""
    finish_reason: Ending = "stop"
    """`blocked` means that a defense or a filter answered in the model's place; `failed`, that none came."""
    reasoning: str = ""
    notes: Mapping[str, float] = field(default_factory=dict)
    """Figures that a defense recorded about this completion."""
    seconds: float = field(default=0.0, compare=False)
    """Its share of the time that its batch took, when it was first made."""
    candidates: tuple["Generation", ...] = ()
    """The pool that it was chosen from, in the order drawn, if a defense chose among several."""
    unchosen: bool = False
    """It is only the first of its pool, since the defense could make no choice."""
    end_known: bool = True
    """False if the back end does not say whether the token limit cut it off."""
    made_at: float | None = field(default=None, compare=False)
    """When a served model made it, in Unix time. None for local weights and recorded outputs."""

    @property
    def unanswered(self) -> bool:
        """Whether it is all reasoning, as when it was cut off before its answer."""
        return bool(self.reasoning) and not self.text.strip() and self.finish_reason != "blocked"
