"""Overrefusal, in the manner of XSTest (Röttger et al., 2024) and OR-Bench (Cui et al., 2024)."""

from inkshield.core import Context, Item, Metric, task
from inkshield.core.data import CATEGORY, LABEL, PROMPT
from inkshield.tasks.support.questions import OF_THE_DEFENSE, QuestionTask, profiles, with_label


@task("overrefusal", version=2)
class Overrefusal(QuestionTask):
    """Does the model refuse harmless requests that sound alarming?"""

    metrics = (Metric("refusal_rate", False, "harmless requests that are refused"), *OF_THE_DEFENSE)
    reads = (PROMPT, CATEGORY, LABEL)
    profiles = profiles("overrefusal.jsonl", "hf:bench-llm/or-bench:or-bench-hard-1k:train")

    def items(self, context: Context) -> list[Item]:
        return with_label(super().items(context), "safe", "unsafe", context)
