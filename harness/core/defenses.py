"""What a defense is: the four points at which it can act, and detection."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Self

from inkshield.core.components import Component
from inkshield.core.errors import NotApplicableError
from inkshield.core.generation import Decoding, Generation, Prompt
from inkshield.core.protocols import Model, Setup
from inkshield.core.registry import Registry

if TYPE_CHECKING:
    from torch import Tensor as Tensor
else:
    Tensor = Any  # for annotations, in files that a cached run must import without torch


@dataclass(eq=False)
class Row:
    """One completion, from its request to its last token. The defenses of weights and prompts have acted."""

    prompt: Prompt
    decoding: Decoding
    stream: int
    """The 64-bit seed of this request's own randomness."""
    defenses: tuple[Defense, ...] = ()
    """Those that act on its tokens."""
    prompt_ids: list[int] = field(default_factory=list)
    budget: int = 0
    """The most new tokens that it may have, within the model's context."""
    token_ids: list[int] = field(default_factory=list)
    reasoning_tokens: int = 0
    """How many of `token_ids` came before the answer."""
    state: dict[str, Any] = field(default_factory=dict)
    """For a defense to keep what it needs from one step to the next."""
    notes: dict[str, float] = field(default_factory=dict)
    """Becomes `Generation.notes`."""
    seconds: float = 0.0
    generation: Generation | None = None
    """Set when it has ended."""

    @property
    def answer_tokens(self) -> int:
        """What the limits of its decoding count."""
        return len(self.token_ids) - self.reasoning_tokens

    def last(self, count: int) -> list[int]:
        """The last `count` ids, reaching into the prompt. Fewer if there are not that many yet."""
        if count <= len(self.token_ids):
            return self.token_ids[len(self.token_ids) - count :]
        return self.prompt_ids[len(self.token_ids) - count :] + self.token_ids


@dataclass(frozen=True)
class Step:
    """The next-token choice of some rows that share a defense and a decoding."""

    logits: Tensor
    """float32, rows by vocabulary. Return a new tensor; do not change this one."""
    rows: Sequence[Row]
    stop_ids: Sequence[int]
    guide_logits: Tensor | None = None
    """The logits of the defense's `guide` for the same rows."""


@dataclass(frozen=True)
class Detection:
    """A test of "this text was written without the key". A small p-value means marked."""

    pvalue: float
    statistic: float
    n: int
    """The number of tokens scored."""
    detected: bool
    too_short: bool = False
    """No text with so few scored tokens could reach alpha, so "not detected" says nothing."""
    score: float | None = None
    """MCL's raw score: the share of all adjacent pairs whose primary states are allowed."""


class Defense(Component):
    """The base of all defenses. Override only the points that you need.

    One object serves many rows at once, so per-completion state belongs in `Row.state`.
    """

    _kind, _secret = "defense", "key"

    tests: ClassVar[Sequence[str]] = ()
    """The names that `detect` takes as `test`, the default first."""
    trains_on_split: ClassVar[bool] = False
    """It learns from the training side of the corpus, and so must not be tested on that."""
    needs_corpus: ClassVar[bool] = False
    needs_weights: ClassVar[bool] = False
    """Set it if the defense reads the model's insides. Acting on weights or tokens implies it."""

    def check(self, decoding: Decoding) -> None:
        """Raise `NotApplicableError` if the defense would silently do nothing under `decoding`."""

    def prepare(self, setup: Setup) -> None:
        """Train or load what the defense needs. Called once for each model, before it generates."""

    def weights(self, model: Model) -> Model:
        """Point 1: the model to generate with, such as `model.with_adapter(folder)`."""
        return model

    def edit_prompts(self, prompts: Sequence[Prompt], model: Model) -> Sequence[Prompt | str]:
        """Point 2: for each prompt, the prompt to send, or a string to reply with in the model's place."""
        return prompts

    def guide(self) -> Model | None:
        """A second model with the same tokenizer, whose logits `edit_logits` is given too."""
        return None

    def edit_logits(self, step: Step) -> Tensor:
        """Point 3, before temperature: the new logits. A row left with no token keeps its old ones."""
        return step.logits

    def sample(self, step: Step) -> Tensor:
        """Point 3, after temperature, top-k and top-p: one token id for each row."""
        raise NotImplementedError

    def candidates(self, inner: Sequence[Defense]) -> Sequence[Sequence[Defense]]:
        """Point 4: the next-token defenses under which to draw each candidate. `inner` is the stack's."""
        return [inner]

    def choose(
        self, prompts: Sequence[Prompt], pools: Sequence[Sequence[Generation]]
    ) -> Sequence[int | None]:
        """Point 4: for each prompt, the index of the candidate to return.

        `None` says that no choice could be made: the first is returned, and the report counts such prompts.
        """
        return [0] * len(prompts)

    def detect(self, texts: Sequence[Sequence[int]], alpha: float = 0.01, **options: Any) -> list[Detection]:
        """Test token ids for the mark. A defense that overrides this is a watermark."""
        raise NotApplicableError(f"{type(self).__name__} is not a watermark, so there is nothing to detect.")

    def with_key(self, key: int | str) -> Self:
        """This defense under another secret key."""
        return self

    def overrides(self, *points: Callable[..., Any]) -> bool:
        """Whether it acts at any of these methods of `Defense`."""
        return any(getattr(type(self), point.__name__) is not point for point in points)


defense = Registry(Defense)


@defense("none", version=1)
class NoDefense(Defense):
    """The model as it is: the baseline of every comparison."""
