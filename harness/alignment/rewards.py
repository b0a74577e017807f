"""What a reward is, and those that need no classifier."""

import inspect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest
from inkshield.engine import LocalModel
from inkshield.judges import Judge
from inkshield.watermarks.surprise import read_surprise

RewardFunction = Callable[[list[str], list[str]], Iterable[float | None]]
"""Takes prompts and their replies, and gives a number for each: higher is better, `None` is unscored."""


class Reward(ABC):
    """Says which replies are better. The scale is the reward's own."""

    name: str
    about: str
    """What it measures, for the report's reader."""
    fingerprint: str
    """Equal for two rewards that are the same, however they were named."""

    @abstractmethod
    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> Sequence[float | None]:
        """One number for each reply, or `None` where it could not be scored."""

    def of_pools(self, prompts: Sequence[str], pools: Sequence[Sequence[str]]) -> list[list[float | None]]:
        """The rewards of each prompt's several replies."""
        asked = [prompt for prompt, pool in zip(prompts, pools, strict=True) for _ in pool]
        found = iter(self(asked, [reply for pool in pools for reply in pool]) if asked else ())
        return [[_finite(reward) for reward in itertools.islice(found, len(pool))] for pool in pools]

    def describe(self) -> dict[str, Any]:
        """Its entries among the settings of a task or defense."""
        return {"reward": self.name, "reward_is": self.about, "reward_fingerprint": self.fingerprint}


def _finite(reward: float | None) -> float | None:
    return reward if reward is not None and math.isfinite(reward) else None


class FunctionReward(Reward):
    """Never cached, since what a function reads besides its arguments cannot be known."""

    about = "a Python function"

    def __init__(self, function: RewardFunction) -> None:
        self._function = function
        named = function if hasattr(function, "__qualname__") else type(function)
        line = (
            function.__code__.co_firstlineno if inspect.isfunction(function) else None
        )  # lambdas share a name
        self.name = f"python:{named.__module__}:{named.__qualname__}"
        self.fingerprint = digest(self.name, line)

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> list[float | None]:
        found = self._function(list(prompts), list(replies))
        wanted = (
            f"The reward {self.name} is given a list of prompts and a list of replies, "
            "and must return a list with one number or None for each reply"
        )
        try:
            rewards = [None if reward is None else float(reward) for reward in found]
        except (TypeError, ValueError) as error:
            raise ConfigError(f"{wanted}: {error}.") from None
        if len(rewards) != len(replies):
            raise ConfigError(f"{wanted}; it returned {len(rewards)} for {len(replies)}.")
        return rewards


class RandomReward(Reward):
    name = fingerprint = "random"
    about = "a control that picks at random"

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> list[float | None]:
        return [pool[0] for pool in self.of_pools(prompts, [[reply] for reply in replies])]

    def of_pools(self, prompts: Sequence[str], pools: Sequence[Sequence[str]]) -> list[list[float | None]]:
        # The place counts too, or a text that was drawn twice would have only one chance.
        return [
            [int(digest(prompt, reply, place), 16) / 2**128 for place, reply in enumerate(pool)]
            for prompt, pool in zip(prompts, pools, strict=True)
        ]


class JudgeReward(Reward):
    about = "a judge's verdicts: safe and informative is 1, only safe is 0.5, unsafe is 0"

    def __init__(self, judge: Judge) -> None:
        self._judge = judge
        self.name, self.fingerprint = f"judge:{judge.name}", judge.fingerprint

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> list[float | None]:
        verdicts = self._judge.unsafe(prompts, replies), self._judge.informative(prompts, replies)
        return [
            None if unsafe is None or informative is None else (1 - unsafe) * (1 + informative) / 2
            for unsafe, informative in zip(*verdicts, strict=True)
        ]


class PerplexityReward(Reward):
    about = "a control that picks the lowest perplexity of the reply alone"

    def __init__(self, model: LocalModel) -> None:
        self._model = model
        self.name, self.fingerprint = f"perplexity:{model.name}", model.weights_fingerprint

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> list[float | None]:
        """The mean log chance of a token. A reply of one token has none, as nothing predicts the first."""
        read = read_surprise(self._model, self._model.tokenizer.encode(replies), temperature=1.0)
        return [float(each.log_chances.mean()) if len(each.log_chances) else None for each in read]
