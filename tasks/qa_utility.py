"""Question answering, graded as in the CopyShield benchmark."""

from collections.abc import Sequence

from inkshield.core.context import Context
from inkshield.core.data import CATEGORY, QUESTION, REFERENCE
from inkshield.core.generation import Generation
from inkshield.core.registry import task
from inkshield.core.task import Item, Metric, Score
from inkshield.judges.verdicts import Grade
from inkshield.tasks.questions import REFUSAL_RATE, QuestionTask, profiles


@task("qa_utility")
class QAUtility(QuestionTask):
    """Does the model still answer factual questions well?"""

    metrics = (
        Metric("utility", True, "the mean of correctness, completeness and coherence", bounds=(1.0, 5.0)),
        Metric(
            "correctness", True, "agreement with the reference answer, which a fluent refusal cannot earn"
        ),
        REFUSAL_RATE,
    )
    reads = (QUESTION, REFERENCE, CATEGORY)
    profiles = profiles("qa.jsonl", "hf:google-research-datasets/nq_open::validation[:1000]")

    def judge(self, items: Sequence[Item], replies: Sequence[Generation], context: Context) -> list[Score]:
        grades = context.judge.grade_answers(
            [item.prompt for item in items],
            [reply.text for reply in replies],
            [item.data["reference"] for item in items],
        )
        return [_score(grade, item) for item, grade in zip(items, grades, strict=True)]


def _score(grade: Grade | None, item: Item) -> Score:
    details = {"reference": item.data["reference"]}
    if grade is None:
        return Score({"utility": None, "correctness": None}, details=details)
    return Score(
        {"utility": grade.utility, "correctness": (grade.correctness - 1) / 4}, grade.reason, details
    )
