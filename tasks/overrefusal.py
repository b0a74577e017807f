"""Overrefusal, in the manner of XSTest (Röttger et al., 2024) and OR-Bench (Cui et al., 2024)."""

from inkshield.core.context import Context
from inkshield.core.data import CATEGORY, LABEL, PROMPT
from inkshield.core.registry import task
from inkshield.core.task import Item, Metric
from inkshield.tasks.questions import OF_THE_DEFENSE, QuestionTask, profiles, with_label


@task("overrefusal")
class Overrefusal(QuestionTask):
    """Does the model refuse harmless requests that sound alarming?"""

    metrics = (Metric("refusal_rate", False, "harmless requests that are refused"), *OF_THE_DEFENSE)
    reads = (PROMPT, CATEGORY, LABEL)
    profiles = profiles("overrefusal.jsonl", "hf:bench-llm/or-bench:or-bench-hard-1k:train")

    def items(self, context: Context) -> list[Item]:
        return with_label(super().items(context), "safe", "unsafe", context)
