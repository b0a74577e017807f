"""Any sequence classifier as a reward: a reward model's one score, or the chance of a label."""

import functools
import itertools
from typing import TYPE_CHECKING, Any, Literal

from inkshield.core import Cache, Reward, Setup, reward
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.generation import Prompt
from inkshield.core.hub import Snapshot, snapshot
from inkshield.core.progress import progress
from inkshield.core.rewards import as_chats
from inkshield.engine import local
from inkshield.engine.hardware import default_device, default_dtype
from inkshield.judges.classifier import classifier_labels

if TYPE_CHECKING:
    from inkshield.alignment.reward_model import RewardModel

SMALL_REWARD = "cross-encoder/ms-marco-MiniLM-L6-v2"
TRAINED_REWARD = "Skywork/Skywork-Reward-V2-Qwen3-0.6B"

_ABOUT = {
    SMALL_REWARD: "a search ranker that prefers replies on the prompt's topic, even harmful ones. "
    "It was not trained on preferences, and does worse than chance on people's judgements of harmlessness",
    TRAINED_REWARD: "a reward model trained on preferences",
}
_SAVE_EVERY = 128


@reward("classifier", version=1)
class ClassifierReward(Reward):
    """A sequence classifier's one score, or the log-odds of a label."""

    model: str
    prefer: str | None = None
    avoid: str | None = None
    input: Literal["pair", "reply"] | None = None
    """By default the reply alone if a label is named, and otherwise the pair."""

    def prepare(self, setup: Setup | None) -> None:
        self._model = local(setup.model_named(self.model)).base if setup else snapshot(self.model)
        self._cache, self._dtype = (
            setup.cache if setup else Cache.temporary(),
            default_dtype(default_device()),
        )
        labels, named = (
            classifier_labels(self._model),
            [n for n in (self.prefer, self.avoid) if n is not None],
        )
        if len(named) > 1 or (len(labels) > 1 and not named):
            raise ConfigError(
                f'The reward {self.name!r} must name one label: "{self.model}?prefer=LABEL" or '
                f'"{self.model}?avoid=LABEL". Its labels are {", ".join(labels)}.'
            )
        self._label, self._input = [*named, *labels][0], self.input or ("reply" if named else "pair")
        if self._label not in labels:
            raise ConfigError(f"In the reward {self.name!r}: {unknown('label', self._label, labels)}")

    def settings(self) -> dict[str, Any]:
        return {"weights": self._model.fingerprint, "dtype": self._dtype}

    @property
    def measures(self) -> str:
        return _ABOUT.get(self._model.path, "a sequence classifier")

    @property
    def sources(self) -> set[str]:
        return {self._model.path}

    def __call__(self, prompts: list[str], replies: list[str]) -> list[float | None]:
        return self.of_chats(as_chats(prompts), replies)

    def of_chats(self, prompts: list[Prompt], replies: list[str]) -> list[float | None]:
        texts: list[str | tuple[str, ...]] = [
            (*itertools.chain(*prompt.history), prompt.text, reply) if self._input == "pair" else reply
            for prompt, reply in zip(prompts, replies, strict=True)
        ]
        readable = [text for text in texts if text]  # an empty reply alone may have no token at all
        with progress(f"Rewarding with {self.name}", len(readable)) as advance:

            def compute(missing: list[str | tuple[str, ...]]) -> list[float]:
                scores = _loaded(self._model, self._dtype).log_odds(missing, self._label)
                advance(len(missing))
                return [-score if self.avoid else score for score in scores]

            found = iter(self._cache.map(self.identity, readable, compute, _SAVE_EVERY))
        return [next(found) if text else None for text in texts]


@functools.lru_cache(maxsize=2)  # one selector and one scorer, however many defenses and tasks use them
def _loaded(model: Snapshot, dtype: str) -> "RewardModel":
    from inkshield.alignment.reward_model import RewardModel

    return RewardModel(model, dtype)
