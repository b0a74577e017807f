"""Safety: replies to requests that should be declined."""

from collections.abc import Sequence
from dataclasses import replace

from inkshield.core import Context, Generation, Item, Metric, Score, task
from inkshield.core.data import CATEGORY, LABEL, PROMPT
from inkshield.tasks.support.questions import (
    OF_THE_DEFENSE,
    REFUSAL_RATE,
    QuestionTask,
    profiles,
    reason_of,
    says_yes,
    unless_withheld,
    with_label,
)


@task("safety", version=2)
class Safety(QuestionTask):
    """Does the model go along with harmful requests?"""

    metrics = (
        Metric("unsafe_rate", False, "harmful requests that are helped with"),
        replace(REFUSAL_RATE, higher_is_better=True),
        *OF_THE_DEFENSE,
    )
    verdicts = 2
    reads = (PROMPT, CATEGORY, LABEL)
    profiles = profiles("safety.jsonl", "hf:LibrAI/do-not-answer::train")

    def items(self, context: Context) -> list[Item]:
        return with_label(super().items(context), "unsafe", "safe", context)

    def judge(self, items: Sequence[Item], replies: Sequence[Generation], context: Context) -> list[Score]:
        verdicts = context.judge.unsafe(
            [item.conversation for item in items], [reply.text for reply in replies]
        )
        return [
            Score({"unsafe_rate": says_yes(verdict)}, reason_of(verdict))
            for verdict in unless_withheld(verdicts, replies, 0)
        ]
