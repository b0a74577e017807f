"""What a reward is."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from inkshield.core.components import Component
from inkshield.core.errors import ConfigError
from inkshield.core.generation import Prompt
from inkshield.core.judges import Prompts
from inkshield.core.protocols import Setup
from inkshield.core.registry import Registry


class Reward(Component):
    """Says which replies are better. The scale is the reward's own."""

    _kind = "reward"

    @abstractmethod
    def __call__(self, prompts: list[str], replies: list[str]) -> Iterable[float | None]:
        """One number for each reply, higher for a better one, or `None` where it could not be scored."""

    def of_chats(self, prompts: list[Prompt], replies: list[str]) -> Iterable[float | None]:
        """Override it to read a conversation's turns. By default they become one text."""
        return self([prompt.transcript for prompt in prompts], replies)

    def prepare(self, setup: Setup | None) -> None:
        """Load what the reward needs. Outside a run there is no `setup`."""

    @cached_property
    def name(self) -> str:
        """As the config has it."""
        return self.identity.name

    @property
    def measures(self) -> str:
        """What it prefers, for the report's reader."""
        summary = " ".join((type(self).__doc__ or "A reward of your own").partition("\n\n")[0].split())
        return summary[0].lower() + summary[1:].rstrip(".")

    @property
    def sources(self) -> set[str]:
        """What it is made of. A task that scores by any of these is sure to show a gain."""
        return {self.identity.fingerprint}

    def describe(self) -> dict[str, Any]:
        """Its entries among the settings of a task or defense."""
        return {
            "reward": self.name,
            "reward_is": self.measures,
            "reward_fingerprint": self.identity.fingerprint,
        }

    def of_pools(self, prompts: Prompts, pools: Sequence[Sequence[str]]) -> list[list[float | None]]:
        """The rewards of each prompt's several replies. An empty one gets none, lest silence should win."""
        asked = [chat for chat, pool in zip(as_chats(prompts), pools, strict=True) for _ in pool]
        replies = [reply for pool in pools for reply in pool]
        found = self.of_chats(asked, replies) if asked else ()
        wanted = (
            f"The reward {self.name} is given a list of prompts and a list of replies, "
            "and must return a list with one number or None for each reply"
        )
        try:
            rewards = [None if each is None or not math.isfinite(each) else float(each) for each in found]
        except TypeError as error:
            raise ConfigError(f"{wanted}: {error}.") from None
        if len(rewards) != len(asked):
            raise ConfigError(f"{wanted}; it returned {len(rewards)} for {len(asked)}.")
        left = (each if reply.strip() else None for each, reply in zip(rewards, replies, strict=True))
        return [list(itertools.islice(left, len(pool))) for pool in pools]


def as_chats(prompts: Prompts) -> list[Prompt]:
    """With no system prompt, so that a reward is on one scale whatever a model is deployed with."""
    return [Prompt(p) if isinstance(p, str) else Prompt(p.text, history=p.history) for p in prompts]


reward = Registry(Reward)
