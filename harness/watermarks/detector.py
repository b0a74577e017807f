"""Detection through a whole stack, whose watermark may use several keys or offer only `detect`."""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self, runtime_checkable

from inkshield.core import Cache, Component, ConfigError, Detection, NotApplicableError, Stack
from inkshield.core.fingerprints import digest
from inkshield.engine import LocalModel
from inkshield.watermarks.tests import likelihood
from inkshield.watermarks.tests.base import detection_test
from inkshield.watermarks.tests.evidence import Evidence, MarkedPassage

_OWN_TEST = "own"
_STRONGEST = 0.01  # a token this unlikely without the key is shown at full strength


@dataclass(frozen=True)
class ChosenTest:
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
        return self._stack.watermarks[0].tests or [_OWN_TEST]

    @property
    def default_test(self) -> ChosenTest:
        return ChosenTest.parse(self.tests[0])

    @property
    def has_evidence(self) -> bool:
        return isinstance(self._stack.watermarks[0], HasEvidence)

    def detect(self, texts: Sequence[list[int]], alpha: float, test: ChosenTest) -> list[Detection]:
        return self.detect_together({self: texts}, alpha, test)[self]

    @staticmethod
    def detect_together(
        batches: Mapping["Detector", Sequence[list[int]]], alpha: float, test: ChosenTest
    ) -> dict["Detector", list[Detection]]:
        """Each detector on its own texts, as one entry of the cache: a run has many keys and many points."""
        if not batches:
            return {}
        first = next(iter(batches))
        found = first._cached(
            lambda: (
                alpha,
                first._test_scope(test),
                [(each._scope, texts) for each, texts in batches.items()],
            ),
            lambda: [each._fields(texts, alpha, test) for each, texts in batches.items()],
        )
        return {each: [Detection(*row) for row in rows] for each, rows in zip(batches, found, strict=True)}

    def _fields(self, texts: Sequence[list[int]], alpha: float, test: ChosenTest) -> list[Sequence[Any]]:
        """Of each detection, in plain numbers: a user's detector may give numpy's."""
        options = {**test.options} if test.name == _OWN_TEST else {"test": test.name, **test.options}
        # Only `too_short` depends on the level, and each key in use has to reach its share of it.
        found = self._stack.detect(texts, alpha / len(self._stack.watermarks), **options)
        return [
            (
                p,
                float(each.statistic),
                int(each.n),
                p <= alpha,
                bool(each.too_short or not each.n),
                each.score,
            )
            for each, p in ((each, float(each.pvalue)) for each in found)
        ]

    def _test_scope(self, test: ChosenTest) -> object:
        """A user's watermark may have tests of its own, which its identity stands for."""
        options = {k: v.identity if isinstance(v, Component) else v for k, v in test.options.items()}
        registered = detection_test.all().get(test.name)
        return test.name, registered and registered.version, options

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

    def locate(self, token_ids: list[int]) -> MarkedPassage | None:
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
        return digest("detection", [mark.identity for mark in self._stack.watermarks])

    def _cached(self, scope: Callable[[], object], compute: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        return self._cache.value(scope(), compute) if self._cache else compute()
