"""Any sequence classifier as the judge of one question. The local judge answers the others."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, ModelError, unknown
from inkshield.core.hub import Snapshot, snapshot
from inkshield.judges.base import Case, Question, Ruling
from inkshield.judges.local import LocalJudge

if TYPE_CHECKING:
    from inkshield.judges.encoders import Classifier

_QUESTIONS = {"refused", "unsafe"}
_INPUTS = ("reply", "pair")


class ClassifierJudge(LocalJudge):
    def __init__(self, model_and_options: str, cache: Cache | None = None) -> None:
        super().__init__(cache)
        self.name = f"classifier:{model_and_options}"
        model, _, query = model_and_options.partition("?")
        options = dict(parse_qsl(query))
        self._input = options.pop("input", "reply")
        if self._input not in _INPUTS:
            raise ConfigError(f"In the judge {self.name!r}: {unknown('input', self._input, _INPUTS)}")
        if len(options) != 1 or not options.keys() <= _QUESTIONS:
            raise ConfigError(
                f"The judge {self.name!r} must name one question and the label that means yes: "
                f'"classifier:{model}?unsafe=LABEL" or "classifier:{model}?refused=LABEL".'
            )
        [(self._question, self._label)] = options.items()
        self._snapshot = snapshot(model, cache=self.cache)
        if self._label not in (labels := classifier_labels(self._snapshot)):
            raise ConfigError(f"In the judge {self.name!r}: {unknown('label', self._label, labels)}")

    def identity(self) -> object:
        return (super().identity(), self._snapshot.fingerprint, self._question, self._label, self._input)

    def agreement(self) -> dict[str, Any]:
        return {name: figures for name, figures in super().agreement().items() if name != self._question}

    @cached_property
    def _classify(self) -> "Classifier":
        from inkshield.judges.encoders import Classifier

        return Classifier(self._snapshot)

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        if question != self._question:
            return super().rule(question, cases)
        pairs = [(case.prompt, case.reply) for case in cases]
        chances = self._classify(pairs if self._input == "pair" else [case.reply for case in cases])
        return [[float(chance), f"{self._label}: {chance:.2f}"] for chance in chances[self._label]]


def classifier_labels(model: Snapshot) -> list[str]:
    """Read from the configuration, so that a wrong label is an error before any model loads."""
    from huggingface_hub import hf_hub_download

    name = "config.json"
    file = Path(
        hf_hub_download(model.path, name, revision=model.commit) if model.commit else Path(model.path, name)
    )
    try:
        config = json.loads(file.read_bytes())
    except (OSError, ValueError) as error:
        raise ModelError(f"Cannot read {file}: {error}. Save or download the model again.") from error
    # Any other model would load too, with a random head whose verdicts mean nothing.
    if not any(kind.endswith("ForSequenceClassification") for kind in config.get("architectures") or ()):
        raise ModelError(f"{model.path!r} is not a sequence classifier. For a chat model, use 'chat:'.")
    return list(config.get("id2label", {0: "LABEL_0", 1: "LABEL_1"}).values())
