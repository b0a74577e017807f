"""Any sequence classifier as a reward: a reward model's one score, or the chance of a label."""

import functools
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl

from inkshield.alignment.rewards import Reward
from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.hub import Snapshot
from inkshield.core.progress import progress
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
_SIGNS = {"prefer": 1, "avoid": -1}
_INPUTS = ("pair", "reply")
_SAVE_EVERY = 128


class ClassifierReward(Reward):
    def __init__(self, model: Snapshot, query: str, cache: Cache) -> None:
        self._model, self._cache, self._dtype = model, cache, default_dtype(default_device())
        self.name = f"{model.path}?{query}" if query else model.path
        self.about = _ABOUT.get(self.name, "a sequence classifier")
        options, labels = (
            dict(parse_qsl(query, keep_blank_values=True)),
            classifier_labels(model),
        )
        self._input = options.pop("input", "reply" if options else "pair")
        for kind, values, known in [
            ("input", [self._input], _INPUTS),
            ("option", options, [*_SIGNS, "input"]),
            ("label", options.values(), labels),
        ]:
            if wrong := [value for value in values if value not in known]:
                raise ConfigError(f"In the reward {self.name!r}: {unknown(kind, wrong[0], known)}")
        if len(options) > 1 or (len(labels) > 1 and not options):
            raise ConfigError(
                f'The reward {self.name!r} must name one label: "{model.path}?prefer=LABEL" or '
                f'"{model.path}?avoid=LABEL". Its labels are {", ".join(labels)}.'
            )
        wish, label = next(iter(options.items()), ("prefer", labels[0]))
        self._sign, self._label = _SIGNS[wish], label
        code = [source_digest(sys.modules[name]) for name in ("inkshield.alignment", "inkshield.judges")]
        self.fingerprint = digest(model.fingerprint, self._dtype, self._input, self._sign, label, code)

    def __call__(self, prompts: Sequence[str], replies: Sequence[str]) -> list[float | None]:
        texts: list[str | tuple[str, str]]
        texts = list(zip(prompts, replies, strict=True) if self._input == "pair" else replies)
        readable = [text for text in texts if text]  # an empty reply alone may have no token at all
        with progress(f"Rewarding with {self.name}", len(readable)) as advance:

            def compute(missing: list[str | tuple[str, str]]) -> list[float]:
                scores = _loaded(self._model, self._dtype).log_odds(missing, self._label)
                advance(len(missing))
                return [self._sign * score for score in scores]

            found = iter(self._cache.map(("reward", self.fingerprint), readable, compute, _SAVE_EVERY))
        return [next(found) if text else None for text in texts]


@functools.lru_cache(maxsize=2)  # one selector and one scorer, however many defenses and tasks use them
def _loaded(model: Snapshot, dtype: str) -> "RewardModel":
    from inkshield.alignment.reward_model import RewardModel

    return RewardModel(model, dtype)
