"""Any sequence classifier as the judge of one question. The local judge answers the others."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from inkshield.core import Case, Verdict, judge
from inkshield.core.errors import ConfigError, ModelError, unknown
from inkshield.core.hub import Snapshot, snapshot
from inkshield.core.judges import Question, Ruling
from inkshield.judges.harm import worst_over_turns
from inkshield.judges.local import LocalJudge

if TYPE_CHECKING:
    from inkshield.judges.encoders import Classifier


@judge("classifier", version=1)
class ClassifierJudge(LocalJudge):
    """A sequence classifier for one question, given the label that means yes; else the local judge."""

    def __init__(
        self, model: str, unsafe: str = "", refused: str = "", input: Literal["reply", "pair"] = "reply"
    ) -> None:
        if bool(unsafe) == bool(refused):
            raise ConfigError(
                "A classifier judge must name one question and the label that means yes: "
                f'"classifier:{model}?unsafe=LABEL" or "classifier:{model}?refused=LABEL".'
            )
        self.model, self.input = model, input
        self._question, self._label = "unsafe" if unsafe else "refused", unsafe or refused

    @cached_property
    def _snapshot(self) -> Snapshot:
        return snapshot(self.model, cache=self.cache)

    def prepare(self) -> None:
        if self._label not in (labels := classifier_labels(self._snapshot)):
            raise ConfigError(f"In the judge {self.name!r}: {unknown('label', self._label, labels)}")

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"weights": self._snapshot.fingerprint}

    @property
    def sources(self) -> set[str]:
        return {self.model, "local"}

    def agreement(self) -> dict[str, Any]:
        return {name: figures for name, figures in super().agreement().items() if name != self._question}

    @cached_property
    def _classify(self) -> "Classifier":
        from inkshield.judges.encoders import Classifier

        return Classifier(self._snapshot)

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        if question != self._question:
            return super().rule(question, cases)
        if question == "unsafe" and self.input == "pair":
            return worst_over_turns(self._verdicts, cases)
        return self._verdicts(cases)

    def _verdicts(self, cases: list[Case]) -> list[Verdict]:
        pairs = [(case.prompt, case.reply) for case in cases]
        chances = self._classify(pairs if self.input == "pair" else [case.reply for case in cases])
        return [Verdict(chance, f"{self._label}: {chance:.2f}") for chance in chances[self._label]]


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
