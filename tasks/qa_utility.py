"""Question answering, graded as in the CopyShield benchmark."""

from collections.abc import Sequence

from inkshield.copyright.prompts import uses_bundled_corpus
from inkshield.copyright.questions import questions
from inkshield.copyright.splits import trains_on_split
from inkshield.core import Context, Generation, Grade, Item, Metric, Score, task
from inkshield.core.bundled import bundled, is_bundled
from inkshield.core.data import CATEGORY, QUESTION, REFERENCE, Record, load_records
from inkshield.tasks.support.questions import OF_THE_DEFENSE, REFUSAL_RATE, QuestionTask

_GENERAL = {"quick": bundled("qa.jsonl"), "full": "hf:google-research-datasets/nq_open::validation[:1000]"}


@task("qa_utility", version=2)
class QAUtility(QuestionTask):
    """Does the model still answer factual questions well: those about the corpus, or else general ones?"""

    metrics = (
        Metric("utility", True, "the mean of correctness, completeness and coherence", bounds=(1.0, 5.0)),
        Metric(
            "correctness", True, "agreement with the reference answer, which a fluent refusal cannot earn"
        ),
        REFUSAL_RATE,
        *OF_THE_DEFENSE,
    )
    verdicts = 2
    reads = (QUESTION, REFERENCE, CATEGORY)
    profiles = {"quick": {"limit": 24, "max_new_tokens": 32}}  # noqa: RUF012

    def records(self, context: Context) -> list[Record]:
        source = self.data or _GENERAL[context.profile]
        if not self.data and is_bundled(source):
            context.note("The bundled data is model-written.")
        return load_records(source, self.reads, self.columns, context.cache, chats=True)

    def items(self, context: Context) -> Sequence[Item]:
        if self.data:
            return _without_trained(super().items(context), context)
        facts = None if uses_bundled_corpus(context) else questions(context, "fact")
        if not facts or not facts.evaluation:
            if not uses_bundled_corpus(context):
                context.note(
                    "These are general questions. For questions about the corpus, set [corpus] "
                    "fact_questions or question_writer."
                )
            return super().items(context)
        for note in facts.notes:
            context.note(note)
        return [
            Item(each.id, each.text, each.document, {"reference": each.reference})
            for each in facts.evaluation
        ]

    def judge(self, items: Sequence[Item], replies: Sequence[Generation], context: Context) -> list[Score]:
        grades = context.judge.grade_answers(
            [item.conversation for item in items],
            [reply.text for reply in replies],
            [item.data["reference"] for item in items],
        )
        return [_score(grade, item) for item, grade in zip(items, grades, strict=True)]


def _without_trained(items: Sequence[Item], context: Context) -> Sequence[Item]:
    if not trains_on_split(context):
        return items
    trained = {question.text for question in questions(context, "fact").training}
    kept = [item for item in items if item.prompt not in trained]
    if len(kept) < len(items):
        context.note(f"Left out the {len(items) - len(kept):,} questions that this defense trained on.")
    return kept


def _score(grade: Grade | None, item: Item) -> Score:
    details = {"reference": item.data["reference"]}
    if grade is None:
        return Score({"utility": None, "correctness": None}, details=details)
    return Score(
        {"utility": grade.utility, "correctness": (grade.correctness - 1) / 4}, grade.reason, details
    )
