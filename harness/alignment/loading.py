"""From a reward's name to the reward."""

import difflib
import re

from inkshield.alignment.rewards import FunctionReward, RewardFunction
from inkshield.core import Reward, Setup, reward
from inkshield.core.errors import ConfigError, unknown


def named_reward(name: str | RewardFunction) -> Reward:
    """With its options checked and nothing loaded, so that a misspelt name is caught early."""
    if callable(name):
        return name if isinstance(name, Reward) else FunctionReward(function=name)
    kind, known = re.split("[:?]", name)[0], reward.all()
    if kind not in known and (not kind or ("/" not in kind and difflib.get_close_matches(kind, known))):
        raise ConfigError(f"{unknown('reward', kind, known)} Or give a classifier's hub id or ./folder.")
    made = reward.parse(name if kind in known else f"classifier:{name}").build()
    made.name = name
    return made


def load_reward(name: str | RewardFunction, setup: Setup | None = None) -> Reward:
    """The reward that a name or function stands for. Its model loads only when a score is not cached.

    A run lends its cache, judge and models through `setup`. Without one, scores last as long as the reward.
    """
    made = named_reward(name)
    made.prepare(setup)
    return made
