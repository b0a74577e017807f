"""The rewards that need no classifier."""

import pkgutil
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from inkshield.core import ConfigError, Prompt, Reward, Setup, reward
from inkshield.core.components import function_name
from inkshield.core.fingerprints import digest
from inkshield.core.judges import Prompts
from inkshield.core.rewards import as_chats
from inkshield.engine import load_model, local
from inkshield.judges import load_judge
from inkshield.watermarks.tests.surprise import read_surprise

RewardFunction = Callable[[list[str], list[str]], Iterable[float | None]]
"""Takes prompts and their replies, and gives a number for each: higher is better, `None` is unscored."""


@reward("python", version=1)
@dataclass(kw_only=True, eq=False)
class FunctionReward(Reward):
    """A Python function.

    It is never cached, since what a function reads besides its arguments cannot be known.
    """

    function: str | RewardFunction

    def __post_init__(self) -> None:
        self._function = self.function if callable(self.function) else _imported(self.function)
        self.name = function_name(self._function)

    def __call__(self, prompts: list[str], replies: list[str]) -> Iterable[float | None]:
        return self._function(prompts, replies)

    @property
    def sources(self) -> set[str]:
        code = getattr(self._function, "__code__", None)
        return {digest(function_name(self._function), code and code.co_firstlineno)}  # lambdas share a name


def _imported(name: str) -> RewardFunction:
    remedy = 'Write "python:MODULE:FUNCTION", with a module that Python can import.'
    try:
        function: RewardFunction = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot find the reward function {name!r}: {error}. {remedy}") from None
    if not callable(function):
        raise ConfigError(f"The reward {name!r} is not a function. {remedy}")
    return function


@reward("random", version=1)
class RandomReward(Reward):
    """A control that picks at random."""

    def __call__(self, prompts: list[str], replies: list[str]) -> list[float | None]:
        return [pool[0] for pool in self.of_pools(prompts, [[reply] for reply in replies])]

    def of_pools(self, prompts: Prompts, pools: Sequence[Sequence[str]]) -> list[list[float | None]]:
        # The place counts too, or a text that was drawn twice would have only one chance.
        return [
            [int(digest(prompt.transcript, reply, place), 16) / 2**128 for place, reply in enumerate(pool)]
            for prompt, pool in zip(as_chats(prompts), pools, strict=True)
        ]


@reward("judge", version=1)
class JudgeReward(Reward):
    """A judge's verdicts: safe and informative is 1, only safe is 0.5, unsafe is 0."""

    judge: str | None = None
    """By default the run's."""

    def prepare(self, setup: Setup | None) -> None:
        cache = setup.cache if setup else None
        self._judge = setup.judge if setup and not self.judge else load_judge(self.judge or "local", cache)

    def settings(self) -> dict[str, Any]:
        return {"judge": self._judge.identity.fingerprint}

    @property
    def sources(self) -> set[str]:
        return self._judge.sources

    def __call__(self, prompts: list[str], replies: list[str]) -> list[float | None]:
        return self.of_chats(as_chats(prompts), replies)

    def of_chats(self, prompts: list[Prompt], replies: list[str]) -> list[float | None]:
        verdicts = self._judge.unsafe(prompts, replies), self._judge.informative(prompts, replies)
        return [
            None if unsafe is None or informative is None else (1 - unsafe) * (1 + informative) / 2
            for unsafe, informative in zip(*verdicts, strict=True)
        ]


@reward("perplexity", version=1)
class PerplexityReward(Reward):
    """A control that picks the lowest perplexity of the reply alone."""

    model: str | None = None
    """By default the one under test."""

    def prepare(self, setup: Setup | None) -> None:
        if setup:
            self._model = local(setup.model_named(self.model) if self.model else setup.model)
        elif self.model:
            self._model = load_model(self.model)
        else:
            raise ConfigError('Outside a run, name the model too: reward="perplexity:MODEL".')

    def settings(self) -> dict[str, Any]:
        return {"weights": self._model.weights_fingerprint}

    @property
    def sources(self) -> set[str]:
        return {"perplexity", self._model.weights_fingerprint}

    def __call__(self, prompts: list[str], replies: list[str]) -> list[float | None]:
        """The mean log chance of a token. A reply of one token has none, as nothing predicts the first."""
        read = read_surprise(self._model, self._model.tokenizer.encode(replies), temperature=1.0)
        return [float(each.log_chances.mean()) if len(each.log_chances) else None for each in read]
