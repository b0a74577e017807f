"""Detection power, with its false positives beside it."""

from collections.abc import Sequence

from inkshield.core.context import Context
from inkshield.core.generation import Generation
from inkshield.core.registry import task
from inkshield.core.task import Item, Metric, Score
from inkshield.tasks.marked_text import MarkedTextTask


@task("watermark_power")
class WatermarkPower(MarkedTextTask):
    """Is marked text detected, and unmarked text left alone?"""

    metrics = (
        Metric("power", True, "marked texts that are detected"),
        Metric("false_positive_rate", False, "texts written without the key that are detected"),
    )

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        encode = context.tokenizer.encode
        marked = self.detect(items, encode([made[0].text for made in generations]), context)
        rests = [ids[: self.max_new_tokens] for ids in encode([item.data["rest"] for item in items])]
        return [
            Score(
                {"power": ours.detected, "false_positive_rate": theirs.detected if theirs.n else None},
                details={"pvalue": ours.pvalue, "unmarked_pvalue": theirs.pvalue},
            )
            for ours, theirs in zip(marked, self.detect(items, rests, context), strict=True)
        ]
