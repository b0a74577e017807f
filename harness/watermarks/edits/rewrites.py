"""Edits made by a model: fluent word replacement, round-trip translation and paraphrase."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from inkshield.core import ConfigError, Context, Decoding, Prompt, Request
from inkshield.core.fingerprints import source_digest
from inkshield.engine import local
from inkshield.watermarks.edits import rewriters
from inkshield.watermarks.edits.base import Edit, Edited, Extent, Original, edit, replace_spans, share

_WORD = re.compile(r"\b[^\W\d_]+(?:['’][^\W\d_]+)*\b")
_SENTENCE = re.compile(r"\S.*?(?:[.!?][\"'”’)]*(?=\s)|(?=[^\S\n]*$))", re.MULTILINE)
_MASKED_AT_ONCE = 0.15  # the share that masked language models are trained to fill
_WORDS_PER_PASSAGE = 200


def _ask(context: Context, name: str, rewriter: type[rewriters.Rewriter], inputs: Sequence[Any]) -> list[Any]:
    """The answers of the model `name`, which is loaded only for what the cache lacks."""
    model = local(context.model_named(name))
    scope = (rewriter.__name__, model.base.fingerprint, source_digest(rewriter))
    load: Callable[[], rewriters.Rewriter] = functools.cache(lambda: rewriter(model.base, model.device))
    return context.cache.map(scope, inputs, lambda missing: load()(missing), chunk=32)


@edit("fluent", version=1)
class Fluent(Edit):
    """Replaces random words with the best other word that a masked language model finds for the gap."""

    model: str = "FacebookAI/roberta-base"

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[str]:
        drafts = [_Draft(original) for original in originals]
        # Every round fills all its gaps whatever the fraction, so fractions nest and share their rounds.
        for number in range(math.ceil(fraction / _MASKED_AT_ONCE - 1e-9)):
            asked = [(draft, gaps) for draft in drafts for gaps in draft.gaps(number)]
            clozes = [draft.cloze(gaps) for draft, gaps in asked]
            answers = _ask(context, self.model, rewriters.GapFiller, clozes)
            for (draft, gaps), words in zip(asked, answers, strict=True):
                draft.filled |= {gap: word for gap, word in zip(gaps, words, strict=True) if word}
        chosen = [draft.order[: share(fraction, len(draft.order))] for draft in drafts]
        pairs = list(zip(drafts, chosen, strict=True))
        if kept := sum(gap not in draft.filled for draft, gaps in pairs for gap in gaps):
            context.note(
                f"fluent at {fraction:g}: {kept:,} of {sum(map(len, chosen)):,} words found no other word "
                "and were kept."
            )
        return [
            replace_spans(draft.text, ((draft.spans[g], draft.filled[g]) for g in gaps if g in draft.filled))
            for draft, gaps in pairs
        ]


class _Draft:
    """A text whose words are replaced in a random order. A gap is the index of a word."""

    def __init__(self, original: Original) -> None:
        self.text = original.text
        self.spans = [word.span() for word in _WORD.finditer(self.text)]
        self.order: list[int] = original.random().permutation(len(self.spans)).tolist()
        self.filled: dict[int, str] = {}

    def gaps(self, number: int) -> list[list[int]]:
        """Those of one round, by passage."""
        start, end = (share(_MASKED_AT_ONCE * each, len(self.order)) for each in (number, number + 1))
        passages: dict[int, list[int]] = {}
        for gap in sorted(self.order[start:end]):
            passages.setdefault(gap // _WORDS_PER_PASSAGE, []).append(gap)
        return list(passages.values())

    def cloze(self, gaps: list[int]) -> rewriters.Cloze:
        first = gaps[0] - gaps[0] % _WORDS_PER_PASSAGE
        done, around, words = self.spans[first][0], [""], []
        for index, (start, end) in enumerate(self.spans[first : first + _WORDS_PER_PASSAGE], first):
            around[-1] += self.text[done:start]
            if index in gaps:
                around.append("")
                words.append(self.text[start:end])
            else:
                around[-1] += self.filled.get(index, self.text[start:end])
            done = end
        around[-1] += self.text[done : done + 1]
        return around, words


@edit("translation", version=1)
class Translation(Edit):
    """Translates each sentence into another language and back, with sequence-to-sequence models."""

    graded = False

    models: tuple[str, str] = ("google/flan-t5-base", "google/flan-t5-base")
    prefixes: tuple[str, str] = ("Translate English to German: ", "Translate German to English: ")

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[Edited]:
        places: list[tuple[int, Extent]] = [
            (index, sentence.span())
            for index, original in enumerate(originals)
            for sentence in _SENTENCE.finditer(original.text)
            if _WORD.search(sentence[0])
        ]
        sentences = [originals[index].text[slice(*span)] for index, span in places]
        cut: set[int] = set()
        lost: set[int] = set()
        for model, prefix in zip(self.models, self.prefixes, strict=True):
            answers = _ask(context, model, rewriters.Translator, [prefix + each for each in sentences])
            sentences = [text for text, _ in answers]
            cut |= {number for number, (_, whole) in enumerate(answers) if not whole}
            lost |= {number for number, text in enumerate(sentences) if not text}
        if cut or lost:
            context.note(
                f"translation: of {len(places):,} sentences, {len(cut):,} were cut at the length limit and "
                f"{len(lost):,} came back empty and were dropped."
            )
        replacements: list[list[tuple[Extent, str]]] = [[] for _ in originals]
        for number, (index, span) in enumerate(places):
            replacements[index].append((span, "" if number in lost else sentences[number]))
        texts = [replace_spans(each.text, new) for each, new in zip(originals, replacements, strict=True)]
        return [text if text.strip() else None for text in texts]


@edit("paraphrase", version=1)
class Paraphrase(Edit):
    """Asks a chat model, by default the one under test with no defense, to say the same in other words."""

    graded = False

    model: str | None = None
    instruction: str = "Rewrite the text below in your own words. Keep its meaning and its length."
    temperature: float = 0.7
    max_new_tokens: int | None = None
    """By default, half as many again as the text has."""

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[Edited]:
        model = context.model_named(self.model) if self.model else context.model
        if self.model is None and not context.tokenizer.has_chat_template:
            raise ConfigError(
                f"{model.name} has no chat template, so it cannot be asked to paraphrase. "
                'Name a chat model: edit_options = { paraphrase = { model = "NAME" } }.'
            )
        asked = [
            (
                each.item,
                Request(
                    Prompt(f"{self.instruction}\n\n{each.text.strip()}"),
                    Decoding(self.max_new_tokens or len(each.token_ids) * 3 // 2 + 16, 0, self.temperature),
                    defense="none",
                ),
            )
            for each in originals
        ]
        replies = context.generate(asked, model)
        if cut := sum(reply.finish_reason == "length" for reply in replies):
            context.note(f"paraphrase: {cut:,} of {len(replies):,} were cut at the token limit.")
        if short := sum(
            2 * len(new.text) < len(old.text) for old, new in zip(originals, replies, strict=True)
        ):
            context.note(f"paraphrase: {short:,} of {len(replies):,} are under half the text's length.")
        return [reply.text if reply.text.strip() else None for reply in replies]
