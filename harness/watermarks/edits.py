"""Edits that need no model. A larger fraction always contains the edits of a smaller one."""

import functools
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from inkshield.core.bundled import bundled
from inkshield.core.context import Context
from inkshield.core.data import TEXT, load_records
from inkshield.core.errors import NotApplicableError
from inkshield.core.registry import edit
from inkshield.core.task import Item
from inkshield.watermarks.detector import Detector

Edited = str | list[int] | None
"""Text, which is tokenised afresh; token ids, which are scored as they are; or `None` for a failure."""

Span = tuple[int, int]


@dataclass(frozen=True)
class Original:
    """A marked text, before any edit."""

    item: Item
    text: str
    token_ids: list[int]
    seed: int
    detector: Detector
    """Under the text's own key, for an editor who knows it."""
    unmarked: list[int]
    """The tokens of a text that a person wrote, if the run has one."""

    def random(self) -> np.random.Generator:
        """The same stream on every call, so that all fractions make the same choices."""
        return np.random.default_rng(self.seed)


class Edit:
    """The base of all edits. Register one with `@inkshield.edit("name")`; its fields are its options."""

    graded: ClassVar[bool] = True
    """Whether it takes a fraction. If not, it is applied once and shown at fraction 1."""

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> Sequence[Edited]:
        raise NotImplementedError


def share(fraction: float, count: int) -> int:
    return math.floor(fraction * count + 1e-9)  # 0.35 * 180 is just under 63


def replace_spans(text: str, replacements: Iterable[tuple[Span, str]]) -> str:
    pieces, done = [], 0
    for (start, end), new in sorted(replacements):
        pieces += [text[done:start], new]
        done = end
    return "".join([*pieces, text[done:]])


class TokenEdit(Edit):
    """Changes a number of tokens. New ones are uniform over the ordinary vocabulary."""

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[list[int]]:
        vocabulary = context.tokenizer.ordinary_ids
        return [self.at_count(each, share(fraction, len(each.token_ids)), vocabulary) for each in originals]

    def at_count(self, original: Original, count: int, vocabulary: Sequence[int]) -> list[int]:
        random, ids = original.random(), original.token_ids
        positions = self.order(original, random.permutation(len(ids)).tolist())[:count]
        tokens = random.integers(len(vocabulary), size=len(ids))
        pieces = [[token] for token in ids]
        for position, token in zip(positions, tokens, strict=False):
            pieces[position] = self.change(ids[position], vocabulary[token])
        return [token for piece in pieces for token in piece]

    def order(self, original: Original, shuffled: list[int]) -> list[int]:
        return shuffled

    def change(self, old: int, new: int) -> list[int]:
        return [new]


@edit("substitution")
class Substitution(TokenEdit):
    """Replaces random tokens with random ones."""


@edit("insertion")
class Insertion(TokenEdit):
    """Puts a random token before random tokens."""

    def change(self, old: int, new: int) -> list[int]:
        return [new, old]


@edit("deletion")
class Deletion(TokenEdit):
    """Removes random tokens."""

    def change(self, old: int, new: int) -> list[int]:
        return []


@edit("adversarial")
class Adversarial(TokenEdit):
    """Knows the key, and replaces the tokens that carry the most evidence."""

    def order(self, original: Original, shuffled: list[int]) -> list[int]:
        pvalues = original.detector.token_pvalues(original.token_ids)
        return sorted(shuffled, key=lambda position: pvalues.get(position, 1.0))


@edit("words")
class Words(Edit):
    """Replaces random words with random English ones, or all with `word`. Whitespace is kept."""

    word: str | None = None

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[str]:
        dictionary = [self.word] if self.word else _dictionary()
        edited = []
        for original in originals:
            random, spans = original.random(), [word.span() for word in re.finditer(r"\S+", original.text)]
            chosen = random.permutation(len(spans))[: share(fraction, len(spans))]
            pairs = zip(chosen, random.integers(len(dictionary), size=len(spans)), strict=False)
            edited.append(replace_spans(original.text, ((spans[at], dictionary[new]) for at, new in pairs)))
        return edited


@functools.cache
def _dictionary() -> list[str]:
    articles = load_records(bundled("articles.jsonl"), [TEXT])
    return sorted({word for article in articles for word in re.findall(r"\b[a-z]{2,}\b", article["text"])})


@edit("paste")
class Paste(Edit):
    """Pastes the start of the marked text into a human one. The result keeps its length."""

    def apply(self, originals: Sequence[Original], fraction: float, context: Context) -> list[Edited]:
        if not any(original.unmarked for original in originals):
            raise NotApplicableError("There is no human text to paste into. Set human_data.")
        edited: list[Edited] = []
        for original in originals:
            ids, host = original.token_ids, original.unmarked
            count = share(fraction, len(ids))
            before = share(original.random().random(), count)
            pasted = host[:before] + ids[: len(ids) - count] + host[before:count]
            edited.append(context.tokenizer.decode(pasted) if count <= len(host) else None)
        return edited
