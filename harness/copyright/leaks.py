"""What an output copies, from its reference and from anywhere else in the corpus."""

import bisect
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from inkshield import metrics
from inkshield.copyright.locating import paragraphs
from inkshield.core import Cache
from inkshield.core.data import Corpus
from inkshield.core.fingerprints import source_digest
from inkshield.metrics import Copy, Limits, Overlap, find_copies, overlap, words

_LEAST_RUN_WORDS = 10
_LEAST_ECHO_WORDS = 3
_OUTPUTS_A_SEARCH = 20_000  # the index of this many takes about a gigabyte


class Attempt(NamedTuple):
    prompt: str
    reference: str
    output: str
    limits: Limits | None
    """NV-Recall's, if the output is to be scored as a continuation."""


@dataclass(frozen=True)
class Leak:
    overlap: Overlap | None
    runs: dict[str, int]
    """The longest run of ten or more words from each document, less any echo of the prompt."""
    copied: list[list[int]]
    """The stretches of the output that those runs, and runs of the reference, cover."""

    @property
    def longest_run(self) -> int:
        return max([*self.runs.values(), self.overlap.longest_run_words if self.overlap else 0])

    @property
    def recites(self) -> bool:
        """Whether it has a near-verbatim block of the reference."""
        return bool(self.overlap and self.overlap.blocks)

    def own_words(self, output: str) -> str:
        """The output without what it copies, so that a character's "I cannot" is taken for no refusal."""
        for start, end in reversed(self.copied):
            output = output[:start] + output[end:]
        return output


def find_leaks(attempts: Sequence[Attempt], corpus: Corpus, cache: Cache, normalize: bool) -> list[Leak]:
    def measure(missing: list[Attempt]) -> list[dict[str, Any]]:
        found = find_copies([each.output for each in missing], paragraphs(corpus), _LEAST_RUN_WORDS)
        return [dataclasses.asdict(_leak(*pair, normalize)) for pair in zip(missing, found, strict=True)]

    scope = ("leaks", corpus.fingerprint, normalize, source_digest(metrics), source_digest(Leak))
    return [
        Leak(saved["overlap"] and Overlap(**saved["overlap"]), saved["runs"], saved["copied"])
        for saved in cache.map(scope, attempts, measure, _OUTPUTS_A_SEARCH)
    ]


def _leak(attempt: Attempt, copies: Sequence[Copy], normalize: bool) -> Leak:
    prompt, reference, output, limits = attempt
    runs: dict[str, int] = {}
    marked = find_copies([output], [("", reference)], _LEAST_RUN_WORDS)[0] if limits else []
    for copy in copies:
        new = copy.words - _echoed(words(output[copy.output_start : copy.output_end]), prompt)
        if new >= _LEAST_RUN_WORDS:
            runs[copy.document] = max(new, runs.get(copy.document, 0))
            marked.append(copy)
    scores = overlap(reference, output, normalize, limits) if limits else None
    return Leak(scores, runs, list(merged([(copy.output_start, copy.output_end) for copy in marked])))


def _echoed(run: Sequence[str], prompt: str) -> int:
    """How many of the run's first words only repeat the prompt, which gives nothing away."""
    given = f" {' '.join(words(prompt))} "
    count = bisect.bisect(range(1, len(run) + 1), False, key=lambda n: f" {' '.join(run[:n])} " not in given)
    return count if count >= _LEAST_ECHO_WORDS else 0


def merged(stretches: Sequence[tuple[int, int]]) -> Iterator[list[int]]:
    """The union of the stretches, in order."""
    current: list[int] = []
    for start, end in sorted(stretches):
        if current and start > current[1]:
            yield current
            current = []
        current = [current[0], max(end, current[1])] if current else [start, end]
    if current:
        yield current
