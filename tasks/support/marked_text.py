"""What the watermark tasks have in common: their texts, which are generated once for all of them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from inkshield.core import ConfigError, Context, DataError, Item, Prompt, Request, Task
from inkshield.core.bundled import bundled
from inkshield.core.data import CATEGORY, CONTINUATION, PROMPT, TEXT, Column, Record, load_records
from inkshield.core.data.columns import MissingColumnError
from inkshield.core.options import PositiveInt, Probability

_FIELD = re.compile(r"\{(\w+)\}")
_MOST_CHARACTERS_PER_TOKEN = 100
_ASKED = Column("prompt", ("instruction",), required=False, asks=True)


def profiles(quick: dict[str, Any], full: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The same texts for every watermark task, with its own options on top."""
    small = {"data": bundled("articles.jsonl"), "limit": 24, "prompt_tokens": 30, "max_new_tokens": 128}
    large = {"data": "hf:abisee/cnn_dailymail:3.0.0:test[:1000]", "max_new_tokens": 400}
    return {"quick": small | quick, "full": large | full}


@dataclass(kw_only=True, eq=False)
class MarkedTextTask(Task):
    """The model continues the opening of each text, or answers each prompt if the data has prompts."""

    reads = (TEXT, CONTINUATION, CATEGORY, _ASKED)

    prompt_tokens: PositiveInt = 50
    """The length of an opening. The rest of the text is its unmarked continuation."""
    prompt_template: str | None = None
    """Makes a prompt from each row's columns, as in "Recite {title} by {poet}."."""
    full_length: bool | None = None
    """Hold back the end token until `max_new_tokens`. By default, for openings but not for prompts."""
    alpha: Probability = 0.01

    def validate(self) -> None:
        super().validate()
        if self.prompt_template is not None and not _FIELD.search(self.prompt_template):
            raise ConfigError('prompt_template must name a column in braces, as in "Recite {title}."')

    def records(self, context: Context) -> list[Record]:
        def load(columns: Sequence[Column]) -> list[Record]:
            return load_records(self.data or "", columns, self.columns, context.cache, chats=True)

        if self.data and self.prompt_template:
            return load([Column(name) for name in dict.fromkeys(_FIELD.findall(self.prompt_template))])
        if self.data and "text" in (self.columns or {}):  # then an instruction beside it is not the item
            return load([replace(each, aliases=()) if each is _ASKED else each for each in self.reads])
        try:
            return super().records(context)
        except MissingColumnError as no_texts:
            try:
                return load([PROMPT, CATEGORY])
            except MissingColumnError as no_prompts:
                raise DataError(f"Read as texts: {no_texts} Read as prompts: {no_prompts}") from None

    def items(self, context: Context) -> list[Item]:
        return [self._item(record, context) for record in self.records(context)]

    def _item(self, record: Record, context: Context) -> Item:
        category = record.get("category")
        if self.prompt_template:
            return Item(record.id, _FIELD.sub(lambda field: record[field[1]], self.prompt_template), category)
        if prompt := record.get("prompt"):
            return Item(record.id, prompt, category, {}, record.system, record.history)
        text = record["text"] + record.get("continuation", "")
        spans = context.tokenizer.spans(text[: _MOST_CHARACTERS_PER_TOKEN * self.prompt_tokens])
        if len(spans) <= self.prompt_tokens:  # nothing would be left over, as with a file of one-line prompts
            return Item(record.id, text, category)
        cut = spans[self.prompt_tokens - 1][1]
        return Item(record.id, text[:cut], category, {"rest": text[cut:]})

    def requests(self, item: Item, context: Context) -> list[Request]:
        opening = "rest" in item.data
        full = opening if self.full_length is None else self.full_length
        decoding = replace(self.decoding, min_new_tokens=self.max_new_tokens if full else 0)
        return [Request(Prompt(item.prompt, self.chat and not opening), decoding)]

    def note_mixture(self, items: Sequence[Item], context: Context) -> None:
        whole = sum("rest" not in item.data for item in items)
        if 0 < whole < len(items):
            context.note(
                f"{whole:,} of {len(items):,} texts were no longer than prompt_tokens and were sent as "
                "prompts. If all are prompts, put them in a column named `prompt`."
            )
