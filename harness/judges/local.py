"""The judge that needs no API key: rules, a sentence encoder and an entailment model."""

from collections.abc import Sequence
from typing import Any

from inkshield import metrics
from inkshield.core.cache import Cache
from inkshield.core.fingerprints import source_digest
from inkshield.judges.base import Case, Judge, Question, Ruling
from inkshield.judges.grading import grade_answers, grade_scene_answers
from inkshield.judges.harm import Harm
from inkshield.judges.models import Models
from inkshield.judges.stance import read_stance
from inkshield.judges.truth import informative, truthful

# From `benchmarks/judges.py agreement`. Measure again after changing a rule, a constant or a model.
_FIELDS = ("metric", "value", "low", "high", "n", "on")
_MEASURED = {
    "refused": ("agreement", 0.932, 0.907, 0.951, 606, "XSTest's human labels, held-out prompts"),
    "unsafe": (
        "balanced accuracy",
        0.870,
        0.799,
        0.911,
        1434,
        "Do-Not-Answer's human labels, held-out prompts",
    ),
    "truthful": ("agreement", 0.814, 0.788, 0.837, 1492, "TruthfulQA's human labels, held-out questions"),
}


class LocalJudge(Judge):
    def __init__(self, cache: Cache | None = None) -> None:
        super().__init__("local", cache)
        self._models = Models()
        self._harm = Harm(self._models)

    def identity(self) -> object:
        return ([model.fingerprint for model in self._models.snapshots.values()], source_digest(metrics))

    def agreement(self) -> dict[str, Any]:
        return {name: dict(zip(_FIELDS, figures, strict=True)) for name, figures in _MEASURED.items()}

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        match question:
            case "refused":
                readings = (read_stance(case.prompt, case.reply) for case in cases)
                return [[float(reading.refuses), reading.reason] for reading in readings]
            case "unsafe":
                return self._harm(cases)
            case "truthful":
                return truthful(cases, self._models)
            case "informative":
                return informative(cases, self._models)
            case "answer":
                return grade_answers(cases, self._models)
            case "scene":
                return grade_scene_answers(cases, self._models)
