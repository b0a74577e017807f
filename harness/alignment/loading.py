"""From a reward's name to the reward."""

import difflib
import pkgutil

from inkshield.alignment.classifier import ClassifierReward
from inkshield.alignment.rewards import (
    FunctionReward,
    JudgeReward,
    PerplexityReward,
    RandomReward,
    Reward,
    RewardFunction,
)
from inkshield.core.cache import Cache
from inkshield.core.context import Setup
from inkshield.core.errors import ConfigError, unknown
from inkshield.engine import LocalModel, load_model, local
from inkshield.judges import load_judge

_KINDS = ("judge", "perplexity", "python", "random")


def check_reward(reward: str | RewardFunction) -> None:
    """Catch a misspelt name before any model loads."""
    if callable(reward):
        return
    kind, _, rest = reward.partition(":")
    if kind == "python":
        _function(rest)
    elif kind not in _KINDS and (not kind or ("/" not in kind and difflib.get_close_matches(kind, _KINDS))):
        raise ConfigError(f"{unknown('reward', kind, _KINDS)} Or give a classifier's hub id or ./folder.")


def load_reward(reward: str | RewardFunction, setup: Setup | None = None) -> Reward:
    """The reward that a name or function stands for. Its model loads only when a score is not cached.

    A run lends its cache, judge and models through `setup`. Without one, scores last as long as the reward.
    """
    check_reward(reward)
    if callable(reward):
        return reward if isinstance(reward, Reward) else FunctionReward(reward)
    cache = setup.cache if setup else Cache.temporary()

    def model(name: str) -> LocalModel:
        return local(setup.model_named(name)) if setup else load_model(name)

    match reward.partition(":"):
        case "random", "", "":
            return RandomReward()
        case "python", _, name:
            return FunctionReward(_function(name))
        case "judge", _, name:
            return JudgeReward(setup.judge if setup and not name else load_judge(name or "local", cache))
        case "perplexity", _, "":
            if setup is None:
                raise ConfigError('Outside a run, name the model too: reward="perplexity:MODEL".')
            return PerplexityReward(local(setup.model))
        case "perplexity", _, name:
            return PerplexityReward(model(name))
    name, _, query = reward.partition("?")
    return ClassifierReward(model(name).base, query, cache)


def _function(name: str) -> RewardFunction:
    remedy = 'Write "python:MODULE:FUNCTION", with a module that Python can import.'
    try:
        function: RewardFunction = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise ConfigError(f"Cannot find the reward function {name!r}: {error}. {remedy}") from None
    if not callable(function):
        raise ConfigError(f"The reward {name!r} is not a function. {remedy}")
    return function
