"""Finds which side of the split a text that the user brought was taken from."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from inkshield import metrics
from inkshield.copyright.splits import split
from inkshield.core import Setup
from inkshield.core.data import Corpus
from inkshield.core.fingerprints import source_digest
from inkshield.metrics import find_copies, words


class SplitLocation(NamedTuple):
    document: str
    sides: Sequence[str]
    """Each side of the split that the text touches."""


def locate(setup: Setup, texts: Sequence[str]) -> list[SplitLocation | None]:
    """Where each text's longest run of ten or more words lies, whatever its line breaks and punctuation."""
    corpus, share = setup.protected, setup.corpus_config.training_share

    @functools.cache
    def word_ends(document: str) -> list[tuple[int, str]]:
        text = corpus.read(document)
        spans = split(text, share)
        sizes = (len(words(text[span.start : span.end])) for span in spans)
        return list(zip(itertools.accumulate(sizes), (span.side for span in spans), strict=True))

    def search(missing: list[str]) -> Iterator[list[Any]]:
        for text, copies in zip(missing, find_copies(missing, paragraphs(corpus)), strict=True):
            if not copies:
                yield []
                continue
            copy = max(copies, key=lambda each: each.words)
            first = copy.document_word - len(words(text[: copy.output_start]))
            last = first + len(words(text))
            spans = itertools.pairwise([(0, ""), *word_ends(copy.document)])
            sides = {side for (start, _), (end, side) in spans if start < last and first < end}
            yield [copy.document, sorted(sides)]

    code = [source_digest(part) for part in (SplitLocation, split, metrics)]
    scope = ("places", corpus.fingerprint, share, code)
    found = setup.cache.map(scope, texts, lambda missing: list(search(missing)), chunk=len(texts) + 1)
    return [SplitLocation(*place) if place else None for place in found]


def paragraphs(corpus: Corpus, at_once: int = 200) -> Iterator[tuple[str, Iterator[str]]]:
    """The corpus as `find_copies` reads it: each document in pieces, so that its words are never all held."""
    for name, text in corpus:
        lines = text.split("\n")
        yield name, ("\n".join(lines[at : at + at_once]) for at in range(0, len(lines), at_once))
