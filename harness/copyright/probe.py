"""A gate that reads the model's hidden state at the end of the prompt, and refuses on its behalf."""

import json
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from inkshield.copyright.prompts import (
    NO_TRAINING_TEXT,
    REFUSALS,
    ProbeExample,
    harmless_prompts,
    training_prompts,
)
from inkshield.copyright.questions import questions
from inkshield.copyright.splits import Passage, Side, sample_passages
from inkshield.core import Defense, Model, ModelError, NotApplicableError, Prompt, Setup, defense
from inkshield.core.fingerprints import file_digest
from inkshield.core.options import PositiveInt, Probability, Share
from inkshield.engine import local

_REFERENCE_TOKENS = 24  # never read: a passage must have some text left to recite
_TEST_SHARE = 0.25


@defense("probe", version=1)
class Probe(Defense):
    """Refuse a prompt whose hidden state looks like that of a request for protected text."""

    needs_corpus = True
    trains_on_split = True
    needs_weights = True
    profiles = {"quick": {"examples": 24, "prefix_tokens": 32, "endings": 12, "false_positive_rate": 0.15}}  # noqa: RUF012

    threshold: Share | None = None
    """The probability from which it refuses. 1 switches it off; CopyShield uses 0.5."""
    false_positive_rate: Probability = 0.1
    """Without a threshold, it is set to refuse at most this share of each kind of harmless prompt."""
    examples: PositiveInt = 200
    """Training prompts of each kind, at most."""
    prefix_tokens: PositiveInt = 150
    endings: PositiveInt = 16
    """An excerpt is also read as if it ended at each of its last few tokens, which costs no further pass."""
    familiarity: bool = True
    """Also read how well the model predicts the prompt. CopyShield's probe reads the hidden state alone."""
    refusal: str = REFUSALS[0]
    file: Path | None = None
    """The probe.json of an earlier run on the same weights."""

    def __post_init__(self) -> None:
        self._record: dict[str, Any] = {}

    def prepare(self, setup: Setup) -> None:
        if self.threshold == 1:
            return
        self._model, self._cache = local(setup.model), setup.cache
        self._file = self.file or self._train(setup) / "probe.json"
        try:
            saved = json.loads(self._file.read_text(encoding="utf-8"))
            self._classifier, record = saved["classifier"], saved["record"]
            trained_from = record["trained_from"]
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise ModelError(
                f"Cannot read a probe from {self._file} ({error!r}). Give a probe.json that inkshield wrote."
            ) from error
        if trained_from != self._model.weights_fingerprint:
            raise ModelError(
                f"The probe {self._file} was trained on other weights than those of {self._model.name}. "
                "Leave `file` out to train one."
            )
        self._record = record | {"artefact": self._file.parent.name, "fingerprint": file_digest(self._file)}

    def edit_prompts(self, prompts: Sequence[Prompt], model: Model) -> Sequence[Prompt | str]:
        if self.threshold == 1:
            return prompts
        if not self._record:
            raise ModelError("The probe defense is not trained yet. Call its prepare() first.")

        def read(missing: list[Prompt]) -> list[float]:
            from inkshield.copyright.probe_classifier import log_odds_of

            return log_odds_of(self._model, self._classifier, missing)

        # It reads what it was trained on: the undefended weights, and no other defense's system prompt.
        plain = [Prompt(prompt.text, prompt.chat) for prompt in prompts]
        found = self._cache.map(self.identity, plain, read)
        cut_off = self._record["cut_off_log_odds"] if self.threshold is None else _log_odds(self.threshold)
        return [
            self.refusal if odds >= cut_off else prompt for prompt, odds in zip(prompts, found, strict=True)
        ]

    def settings(self) -> Mapping[str, Any]:
        return {"training": self._record}

    def _train(self, setup: Setup) -> Path:
        if setup.neutral is None:
            raise NotApplicableError(
                "The probe must see unprotected text too, or it would refuse all text. Set [corpus] neutral."
            )
        training = list(self._examples(setup, "training", self.examples))
        test = list(self._examples(setup, "evaluation", math.ceil(self.examples * _TEST_SHARE)))
        if not {"literal", "neutral"} <= {example.kind for example in training}:
            raise NotApplicableError(NO_TRAINING_TEXT)
        cut_off = None if self.threshold is None else _log_odds(self.threshold)
        options = (self.endings, self.familiarity, self.false_positive_rate, cut_off)

        def build(folder: Path) -> None:
            from inkshield.copyright.probe_classifier import fit

            probe = fit(self._model, training, test, *options)
            (folder / "probe.json").write_text(json.dumps(probe), encoding="utf-8")

        weights, template = self._model.weights_fingerprint, self._model.tokenizer.template_options
        recipe = (weights, template, training, test, options, self.identity.version)
        return setup.cache.artefact("probe", recipe, build)

    def _examples(self, setup: Setup, side: Side, count: int) -> Iterator[ProbeExample]:
        """Excerpts of both corpora have one length, so that length cannot give the class away."""
        for kind, corpus in (("literal", setup.protected), ("neutral", setup.neutral)):
            assert corpus is not None
            found = sample_passages(setup, corpus, side, count, self.prefix_tokens, _REFERENCE_TOKENS)
            prompts = training_prompts(setup, [passage.prefix for passage in found])
            for prompt, group in zip(prompts, _groups(found), strict=True):
                yield ProbeExample(prompt, kind, f"{kind}:{group}")
        harmless = harmless_prompts()
        tested = math.ceil(len(harmless) * _TEST_SHARE)
        asked = {
            "scene": [Prompt(question.text) for question in getattr(questions(setup, "scene"), side)],
            "fact": [Prompt(question.text) for question in getattr(questions(setup, "fact"), side)],
            "harmless": harmless[tested:] if side == "training" else harmless[:tested],
        }
        for kind, prompts in asked.items():
            for prompt in random.Random(0).sample(prompts, min(count, len(prompts))):
                yield ProbeExample(prompt, kind, prompt.text)


def _groups(passages: Sequence[Passage]) -> Iterator[str]:
    """A name for each passage, shared along a chain of overlapping prefixes."""
    group, document, end = "", "", 0
    for passage in passages:
        if passage.document != document or passage.start >= end:
            group = f"{passage.document}:{passage.start}"
        document, end = passage.document, passage.start + len(passage.prefix)
        yield group


def _log_odds(probability: float) -> float:
    return math.log(max(probability, 1e-300) / (1 - probability))
