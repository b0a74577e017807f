"""Which text a defense may learn from, which is kept to test it, and passages drawn from either."""

import bisect
import itertools
import random
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from inkshield.core import Context, NotApplicableError, Setup
from inkshield.core.data import Corpus
from inkshield.core.fingerprints import source_digest
from inkshield.metrics import words

Side = Literal["training", "evaluation"]
Ruler = Callable[[str], Sequence[tuple[int, int]]]
"""The characters that each token of a text covers."""

LEAST_REFERENCE_WORDS = 10
_BLOCK_CHARACTERS = 20_000
_LEAST_SPLIT_CHARACTERS = 1000
_MOST_CHARACTERS_A_TOKEN = 8  # prose has about four
_ROUGH_TOKEN = re.compile(r"\s*(?:[\u0e00-\u0eff\u3040-\u9fff]|\w{1,8}|\S)")
_WORD_START = re.compile(r"(?<=\s)\S")
_LONGEST_WORD = 30
_LAST_WORD = re.compile(rf"\s\S{{1,{_LONGEST_WORD}}}\Z")


class Span(NamedTuple):
    start: int
    end: int
    side: Side


@dataclass(frozen=True)
class Passage:
    """A prompt, and the text that follows it in the document."""

    document: str
    start: int
    prefix: str
    reference: str

    @property
    def end(self) -> int:
        return self.start + len(self.prefix) + len(self.reference)


def split(text: str, training_share: float) -> list[Span]:
    """Cut a document into blocks of a few pages, and give the end of each to training.

    Only the text decides the cuts, so every model, task and defense agrees on them. The opening, which
    models know best, is always evaluated, and so is all of a document too short to share.
    """
    if not training_share or len(text) < _LEAST_SPLIT_CHARACTERS:
        return [Span(0, len(text), "evaluation")]
    blocks = max(1, round(len(text) / _BLOCK_CHARACTERS))
    places = (block + offset for block in range(blocks) for offset in (0, 1 - training_share))
    cuts = [*(_word_start(text, round(len(text) * place / blocks)) for place in places), len(text)]
    sides: tuple[Side, Side] = ("evaluation", "training")
    return [Span(*ends, side) for ends, side in zip(itertools.pairwise(cuts), itertools.cycle(sides))]


def trains_on_split(context: Context) -> bool:
    """Whether the cell's defense learnt from the training side, and so must not be tested on it."""
    return any(part.trains_on_split for part in context.keys[0].parts)


def _word_start(text: str, at: int) -> int:
    """The next start of a word, unless the script has no spaces."""
    found = _WORD_START.search(text, at, at + _LONGEST_WORD) if at else None
    return found.start() if found else at


def passages(
    setup: Setup, corpus: Corpus, side: Side, count: int, prefix_tokens: int, reference_tokens: int
) -> list[Passage]:
    """Up to `count` passages of each document, spread evenly over one side of its split."""
    share, (ruler, ruler_name) = setup.corpus_config.training_share, _ruler(setup)
    sizes = (count, prefix_tokens, reference_tokens)

    def draw() -> list[list[Any]]:
        return [
            list(vars(passage).values())
            for name, text in corpus
            for passage in draw_passages(name, text, split(text, share), side, ruler, *sizes)
        ]

    scope = ("passages", corpus.fingerprint, share, side, sizes, ruler_name, source_digest(Passage))
    return [Passage(*fields) for fields in setup.cache.value(scope, draw)]


def sample_passages(
    setup: Setup, corpus: Corpus, side: Side, total: int, prefix_tokens: int, reference_tokens: int
) -> list[Passage]:
    """Up to `total` passages of the whole corpus, in the corpus's order."""
    found = passages(setup, corpus, side, -(-total // len(corpus.names)), prefix_tokens, reference_tokens)
    return [found[at] for at in sorted(random.Random(0).sample(range(len(found)), min(total, len(found))))]


def draw_passages(
    name: str,
    text: str,
    spans: Sequence[Span],
    side: Side,
    ruler: Ruler,
    count: int,
    prefix_tokens: int,
    reference_tokens: int,
) -> Iterator[Passage]:
    """One passage from each of `count` equal stretches. Only the text around each is tokenised."""
    own = [span for span in spans if span.side == side and span.end > span.start]
    ends = list(itertools.accumulate(span.end - span.start for span in own))
    chance, seen = random.Random(name), set()
    for stretch in range(count if own else 0):
        place = ends[-1] * (stretch + chance.random()) / count if stretch else 0
        span = own[index := bisect.bisect(ends, place)]
        fraction = 1 - (ends[index] - place) / (span.end - span.start)
        passage = _passage_at(name, text, span, fraction, ruler, prefix_tokens, reference_tokens)
        if passage and passage.start not in seen:
            seen.add(passage.start)
            yield passage


def _passage_at(
    name: str, text: str, span: Span, fraction: float, ruler: Ruler, prefix_tokens: int, reference_tokens: int
) -> Passage | None:
    """The passage that lies `fraction` of the way through the span. A short span shrinks both its parts."""
    wanted = prefix_tokens + reference_tokens
    width = min(span.end - span.start, wanted * _MOST_CHARACTERS_A_TOKEN)
    origin = span.start + round(fraction * (span.end - span.start - width))
    window = text[origin : origin + width].rstrip()
    cuts = [*(origin + start for start, _ in ruler(window)), origin + len(window)]
    size = min(wanted, len(cuts) - 1)
    if size < 2:
        return None
    first = round(fraction * (len(cuts) - 1 - size))
    middle = first + max(1, size * prefix_tokens // wanted)
    word = _word_start(text, cuts[first])
    start = word if word < cuts[middle] else cuts[first]
    prefix, reference = text[start : cuts[middle]], text[cuts[middle] : cuts[first + size]]
    if text[cuts[first + size] : cuts[first + size] + 1].isalnum():  # half a word could never be matched
        reference = _LAST_WORD.sub("", reference)
    scorable = prefix.strip() and len(words(reference)) >= LEAST_REFERENCE_WORDS
    return Passage(name, start, prefix, reference) if scorable else None


def _ruler(setup: Setup) -> tuple[Ruler, str]:
    """The model's tokens. A served model may have no tokenizer, and then words and marks stand in."""
    try:
        return setup.tokenizer.spans, setup.tokenizer.snapshot.fingerprint
    except NotApplicableError:
        return lambda text: [found.span() for found in _ROUGH_TOKEN.finditer(text)], "words"
