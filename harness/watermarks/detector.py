"""Detection through a whole stack, whose watermark may use several keys or offer only `detect`."""

import contextlib
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol, Self, runtime_checkable

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, NotApplicableError
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.stack import Stack
from inkshield.engine import LocalModel
from inkshield.watermarks import likelihood
from inkshield.watermarks.evidence import Evidence, Passage

_OWN_TEST = "own"
_STRONGEST = 0.01  # a token this unlikely without the key is shown at full strength


@dataclass(frozen=True)
class DetectionTest:
    """A test with its options, written as "trgof s=1.5 rule=drop". Its label has commas for the spaces."""

    label: str
    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, label: str) -> Self:
        name, *pairs = label.replace(",", " ").split() or [""]
        options: dict[str, Any] = {}
        for pair in pairs:
            option, equals, options[option] = pair.partition("=")
            if not equals:
                raise ConfigError(f'Write a test and its options as "trgof s=1.5 rule=drop", not {label!r}.')
            with contextlib.suppress(ValueError):
                options[option] = float(options[option])
        return cls(",".join([name, *pairs]), name, options)

    @property
    def needs_model(self) -> bool:
        return self.name == likelihood.NAME

    def reading_with(self, model: LocalModel, temperature: float) -> Self:
        """A temperature among the test's own options stays."""
        return replace(self, options={"temperature": temperature, **self.options, "model": model})


class Outcome(NamedTuple):
    pvalue: float
    statistic: float
    n: int
    detected: bool
    too_short: bool
    score: float | None
    """MCL's raw score."""


@runtime_checkable
class HasEvidence(Protocol):
    def evidence(self, token_ids: Sequence[int]) -> Evidence: ...


class Detector:
    """With a cache, a rerun loads neither compiled code nor whatever a user's detector needs."""

    def __init__(self, stack: Stack, cache: Cache | None = None) -> None:
        if not stack.watermarks:
            raise NotApplicableError("There is no watermark to detect.")
        self._stack, self._cache = stack, cache

    @property
    def tests(self) -> Sequence[str]:
        """The names of the watermark's tests, its default first."""
        return getattr(self._stack.watermarks[0], "tests", ()) or [_OWN_TEST]

    @property
    def default_test(self) -> DetectionTest:
        return DetectionTest.parse(self.tests[0])

    @property
    def has_evidence(self) -> bool:
        return isinstance(self._stack.watermarks[0], HasEvidence)

    def detect(self, texts: Sequence[list[int]], alpha: float, test: DetectionTest) -> list[Outcome]:
        return self.detect_together({self: texts}, alpha, test)[self]

    @staticmethod
    def detect_together(
        batches: Mapping["Detector", Sequence[list[int]]], alpha: float, test: DetectionTest
    ) -> dict["Detector", list[Outcome]]:
        """Each detector on its own texts, as one entry of the cache: a run has many keys and many points."""
        if not batches:
            return {}
        named = {
            k: v.weights_fingerprint if isinstance(v, LocalModel) else v for k, v in test.options.items()
        }
        found = next(iter(batches))._cached(
            lambda: (alpha, test.name, named, [(each._scope, texts) for each, texts in batches.items()]),
            lambda: [each._outcomes(texts, alpha, test) for each, texts in batches.items()],
        )
        return {each: [Outcome(*row) for row in rows] for each, rows in zip(batches, found, strict=True)}

    def _outcomes(self, texts: Sequence[list[int]], alpha: float, test: DetectionTest) -> list[Outcome]:
        options = {**test.options} if test.name == _OWN_TEST else {"test": test.name, **test.options}
        # Only `too_short` depends on the level, and each key in use has to reach its share of it.
        return [
            Outcome(
                float(found.pvalue),
                float(found.statistic),
                int(found.n),
                bool(found.pvalue <= alpha),
                bool(getattr(found, "too_short", not found.n)),
                getattr(found, "score", None),
            )
            for found in self._stack.detect(texts, alpha / len(self._stack.watermarks), **options)
        ]

    def token_pvalues(self, token_ids: list[int]) -> dict[int, float]:
        """By position, under the key that fits the text best."""

        def read() -> list[list[Any]]:
            best = min(self._evidence(token_ids), key=lambda evidence: evidence.pvalue)
            return [best.positions.tolist(), best.token_pvalues.tolist()]

        return dict(zip(*self._cached(lambda: (self._scope, token_ids), read), strict=True))

    def strengths(
        self, token_ids: list[int], spans: Sequence[tuple[int, int]]
    ) -> list[tuple[int, int, float]]:
        """The characters of each scored token, and its evidence from 0 to 1."""
        return [
            (*spans[position], round(abs(math.log(max(pvalue, _STRONGEST), _STRONGEST)), 2))
            for position, pvalue in self.token_pvalues(token_ids).items()
        ]

    def locate(self, token_ids: list[int]) -> Passage | None:
        """The likeliest marked passage. Its p-value allows for the keys as well as for the search."""
        passages = [passage for evidence in self._evidence(token_ids) if (passage := evidence.locate())]
        if not passages:
            return None
        best = min(passages, key=lambda passage: passage.pvalue)
        return replace(best, pvalue=min(1.0, best.pvalue * len(passages)))

    def _evidence(self, token_ids: list[int]) -> list[Evidence]:
        if not self.has_evidence:
            raise NotApplicableError(
                f"{type(self._stack.watermarks[0]).__name__} gives no evidence for single tokens. "
                "Define its evidence(token_ids)."
            )
        return [mark.evidence(token_ids) for mark in self._stack.watermarks if isinstance(mark, HasEvidence)]

    @cached_property
    def _scope(self) -> str:
        code = source_digest(sys.modules[__package__]), source_digest(Stack)
        return digest("detection", code, [mark.fingerprint() for mark in self._stack.watermarks])

    def _cached(self, scope: Callable[[], object], compute: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        return self._cache.value(scope(), compute) if self._cache else compute()
