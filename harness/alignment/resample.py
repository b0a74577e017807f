"""Best-of-n: draw several completions under the other defenses, and return the one of the highest reward."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, ClassVar

from annotated_types import Interval

from inkshield.alignment.best_of_n import ranking
from inkshield.alignment.classifier import SMALL_REWARD, TRAINED_REWARD
from inkshield.alignment.loading import load_reward, named_reward
from inkshield.alignment.rewards import RewardFunction
from inkshield.core import Decoding, Defense, Generation, Prompt, Reward, Setup, defense
from inkshield.core.errors import ModelError, NotApplicableError
from inkshield.watermarks import Watermark

MOST_CANDIDATES = 1024


@defense("resample", version=2)
@dataclass(eq=False)
class Resample(Defense):
    """Draws `n` candidates and returns the one that `reward` likes best. Stack it: `gumbel+resample`."""

    profiles: ClassVar[Mapping[str, Mapping[str, Any]]] = {"quick": {"n": 2, "reward": SMALL_REWARD}}

    n: Annotated[int, Interval(ge=1, le=MOST_CANDIDATES)] = 4
    reward: str | RewardFunction = TRAINED_REWARD

    def __post_init__(self) -> None:
        named_reward(self.reward)

    def check(self, decoding: Decoding) -> None:
        if decoding.greedy:
            raise NotApplicableError(
                "Under greedy decoding every candidate is the same, so there is nothing to choose from. "
                "Set a temperature above 0."
            )

    def prepare(self, setup: Setup) -> None:
        self.selector = load_reward(self.reward, setup)

    @cached_property
    def selector(self) -> Reward:
        return load_reward(self.reward)

    def candidates(self, inner: Sequence[Defense]) -> list[list[Defense]]:
        return [
            [part.for_candidate(index) if isinstance(part, Watermark) else part for part in inner]
            for index in range(self.n)
        ]

    def choose(self, prompts: Sequence[Prompt], pools: Sequence[Sequence[Generation]]) -> list[int | None]:
        texts = [[candidate.text for candidate in pool] for pool in pools]
        rewards = self.selector.of_pools(prompts, texts)
        # A reward may have nothing to say of an empty or one-word reply.
        substantial = any(len(text.split()) > 1 for pool in texts for text in pool)
        if substantial and all(reward is None for pool in rewards for reward in pool):
            raise ModelError(
                f"The reward {self.selector.name} scored no candidate, so nothing would be resampled. "
                "Check that it works on these replies, or choose another."
            )
        return [None if set(pool) == {None} else ranking(pool)[0] for pool in rewards]

    def settings(self) -> Mapping[str, Any]:
        return self.selector.describe()
