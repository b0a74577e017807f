"""Edits that need no model. A larger fraction always contains the edits of a smaller one."""

import functools
import re
from collections.abc import Sequence

from inkshield.core import Context, NotApplicableError
from inkshield.core.bundled import bundled
from inkshield.core.data import TEXT, load_records
from inkshield.watermarks.edits.base import Edit, Edited, Original, edit, replace_spans, share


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


@edit("substitution", version=1)
class Substitution(TokenEdit):
    """Replaces random tokens with random ones."""


@edit("insertion", version=1)
class Insertion(TokenEdit):
    """Puts a random token before random tokens."""

    def change(self, old: int, new: int) -> list[int]:
        return [new, old]


@edit("deletion", version=1)
class Deletion(TokenEdit):
    """Removes random tokens."""

    def change(self, old: int, new: int) -> list[int]:
        return []


@edit("adversarial", version=1)
class Adversarial(TokenEdit):
    """Knows the key, and replaces the tokens that carry the most evidence."""

    def order(self, original: Original, shuffled: list[int]) -> list[int]:
        pvalues = original.detector.token_pvalues(original.token_ids)
        return sorted(shuffled, key=lambda position: pvalues.get(position, 1.0))


@edit("words", version=1)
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


@edit("paste", version=1)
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
