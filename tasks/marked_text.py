"""What the watermark tasks have in common: articles to continue, and detection under each item's key."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from inkshield.core.bundled import bundled
from inkshield.core.context import Context
from inkshield.core.data import CATEGORY, CONTINUATION, TEXT
from inkshield.core.defense import Detection
from inkshield.core.errors import ConfigError, NotApplicableError
from inkshield.core.generation import Decoding
from inkshield.core.stack import Stack
from inkshield.core.task import Item, Task


@dataclass(kw_only=True, eq=False)
class MarkedTextTask(Task):
    """The model continues the opening of each text; the rest is that text's own, unmarked continuation."""

    reads = (TEXT, CONTINUATION, CATEGORY)
    profiles = {  # noqa: RUF012
        "quick": {"data": bundled("articles.jsonl"), "limit": 24, "prompt_tokens": 30, "max_new_tokens": 160},
        "full": {"data": "hf:abisee/cnn_dailymail:3.0.0:test[:1000]", "max_new_tokens": 400},
    }

    chat: bool = False
    prompt_tokens: int = 50
    alpha: float = 0.01

    @property
    def decoding(self) -> Decoding:
        return replace(super().decoding, min_new_tokens=self.max_new_tokens)

    def validate(self) -> None:
        super().validate()
        if not 0 < self.alpha < 1 or self.prompt_tokens < 1:
            raise ConfigError("alpha must be between 0 and 1, and prompt_tokens at least 1.")

    def check(self, defense: Stack) -> None:
        if not defense.watermarks:
            raise NotApplicableError("There is no watermark to detect.")
        super().check(defense)

    def items(self, context: Context) -> list[Item]:
        items = []
        for record in self.records(context):
            text = record["text"] + record.get("continuation", "")
            spans = context.tokenizer.spans(text[: 100 * self.prompt_tokens])
            cut = spans[self.prompt_tokens][0] if len(spans) > self.prompt_tokens else len(text)
            items.append(Item(record.id, text[:cut], record.get("category"), {"rest": text[cut:]}))
        return items

    def detect(
        self, items: Sequence[Item], texts: Sequence[Sequence[int]], context: Context
    ) -> list[Detection]:
        by_key = defaultdict(list)
        for index, item in enumerate(items):
            by_key[context.key_of(item)].append(index)
        found: dict[int, Detection] = {}
        for key, indices in by_key.items():
            found.update(
                zip(indices, context.keys[key].detect([texts[i] for i in indices], self.alpha), strict=True)
            )
        return [found[index] for index in range(len(items))]
