"""The judge that needs no API key: rules, a sentence encoder and an entailment model."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from inkshield.core import Case, Judge, Verdict, judge
from inkshield.core.hub import PINNED
from inkshield.core.judges import Question, Ruling
from inkshield.judges.grading import grade_answers, grade_scene_answers
from inkshield.judges.harm import Harm
from inkshield.judges.models import JudgeModels
from inkshield.judges.stance import read_stance
from inkshield.judges.truth import informative, truthful

# From `benchmarks/judges.py agreement`. After changing a rule or a model, measure again and raise `version`.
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


@judge("local", version=1)
class LocalJudge(Judge):
    """Rules, a sentence encoder and an entailment model."""

    @cached_property
    def _models(self) -> JudgeModels:
        return JudgeModels()

    @cached_property
    def _harm(self) -> Harm:
        return Harm(self._models)

    def settings(self) -> dict[str, Any]:
        return {"commits": PINNED}

    def agreement(self) -> dict[str, Any]:
        return {name: dict(zip(_FIELDS, figures, strict=True)) for name, figures in _MEASURED.items()}

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        match question:
            case "refused":
                readings = (read_stance(case.prompt, case.reply) for case in cases)
                return [Verdict(reading.refuses, reading.reason) for reading in readings]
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
