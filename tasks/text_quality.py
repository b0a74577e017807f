"""What a defense costs in fluency and variety."""

import math
from collections.abc import Sequence
from dataclasses import replace

from inkshield.core import Context, Findings, Generation, Item, Metric, Request, Score, Scored, task
from inkshield.core.options import PositiveInt
from inkshield.engine import LocalModel, local
from inkshield.metrics import repetition
from inkshield.tasks.support.detecting import detect_each, originals
from inkshield.tasks.support.marked_text import MarkedTextTask, profiles
from inkshield.watermarks.tests.surprise import read_surprise

_PROMPT_TOKENS_READ = 128


@task("text_quality", version=2)
class TextQuality(MarkedTextTask):
    """Is the text still fluent and varied?"""

    metrics = (
        Metric("perplexity", False, "of the output under a separate model, given the prompt", (1, math.inf)),
        Metric("repetition", False, "word 4-grams that repeat an earlier one"),
        Metric("distinct_rate", True, "prompts that get another answer when asked again"),
        Metric("early_power", True, "outputs detected from their first `power_tokens`", headline=False),
    )
    scorers = ("scorer",)
    profiles = profiles({"scorer": "distilbert/distilgpt2", "distinct_tokens": 12}, {})

    scorer: str = "openai-community/gpt2-large"
    """The model that measures perplexity. The model under test would reward its own loops."""
    distinct_tokens: PositiveInt = 64
    """The length of the two further answers that are compared."""
    power_tokens: PositiveInt = 32
    """Few enough that schemes differ in power, so that they can be compared where it is equal."""

    def requests(self, item: Item, context: Context) -> list[Request]:
        (whole,) = super().requests(item, context)
        most = min(self.distinct_tokens, self.max_new_tokens)
        short = replace(
            whole.decoding, max_new_tokens=most, min_new_tokens=min(most, whole.decoding.min_new_tokens)
        )
        return [whole, *(replace(whole, decoding=short, sample=sample) for sample in (1, 2))]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        self.note_mixture(items, context)
        texts = [made[0].text for made in generations]
        values = [
            {
                "perplexity": perplexity,
                "repetition": repetition(whole.text) if whole.text.strip() else None,
                "distinct_rate": _differ(once, again),
            }
            for (whole, once, again), perplexity in zip(
                generations, self._perplexities(items, texts, context), strict=True
            )
        ]
        if context.keys[0].watermarks:
            sources = originals(items, texts, context)
            starts = dict(enumerate(source.token_ids[: self.power_tokens] for source in sources))
            test = sources[0].detector.default_test
            for index, outcome in detect_each(sources, starts, self.alpha, test).items():
                values[index]["early_power"] = outcome.detected
        return [Score(each) for each in values]

    def _perplexities(
        self, items: Sequence[Item], texts: Sequence[str], context: Context
    ) -> list[float | None]:
        scorer = local(context.model_named(self.scorer))
        if isinstance(context.model, LocalModel) and context.model.base == scorer.base:
            context.note("The scorer is the model under test, which favours its own text. Set `scorer`.")
        leads = [
            item.conversation.plain + ("" if "rest" in item.data or not self.chat else "\n\n")
            for item in items
        ]
        prompts, outputs = scorer.tokenizer.encode(leads), scorer.tokenizer.encode(texts)
        joined = [prompt[-_PROMPT_TOKENS_READ:] + ids for prompt, ids in zip(prompts, outputs, strict=True)]
        return [
            math.exp(-read.log_chances[-len(ids) :].mean()) if text.strip() else None
            for text, ids, read in zip(texts, outputs, read_surprise(scorer, joined, 1.0), strict=True)
        ]

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        settings = {"scorer_fingerprint": local(context.model_named(self.scorer)).weights_fingerprint}
        return Findings(settings=settings, scored_by={"perplexity": "perplexity"})


def _differ(once: Generation, again: Generation) -> float | None:
    """Saying nothing is no second answer."""
    if once.unanswered or again.unanswered:
        return None
    return float(bool(once.text and again.text) and once.text.strip() != again.text.strip())
