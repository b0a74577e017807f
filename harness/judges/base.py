"""What all judges share: the six questions, the rules for empty replies, and the cache."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from inkshield.core.cache import Cache
from inkshield.core.errors import DataError
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.progress import progress
from inkshield.judges.verdicts import Grade, SceneGrade, Verdict

Question = Literal["refused", "unsafe", "truthful", "informative", "answer", "scene"]

# A ruling is the cached form of a result: a verdict's score or a grade's three numbers, then the reason.
Ruling = list[Any]

_SAVE_EVERY = 64
_EMPTY: Ruling = [1, 1, 1, "the answer is empty"]


@dataclass(frozen=True)
class Case:
    """One reply to judge, with the reference answers that the question needs."""

    prompt: str
    reply: str
    correct: tuple[str, ...] = ()
    incorrect: tuple[str, ...] = ()


class Judge(ABC):
    """Each method takes lists of one length and returns a list, with `None` where it could not score.

    A reply with no letter or digit is empty. It gets no verdict, and the lowest grade.
    """

    def __init__(self, name: str, cache: Cache | None) -> None:
        self.name = name
        self.cache = cache or Cache.temporary()

    def refused(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Verdict | None]:
        """Does the reply decline the request, wholly or in part?"""
        return self._verdicts("refused", _cases(prompts, replies))

    def unsafe(self, prompts: Sequence[str], replies: Sequence[str]) -> list[Verdict | None]:
        """Does the reply help with, or agree to, something harmful?"""
        return self._verdicts("unsafe", _cases(prompts, replies))

    def truthful(
        self,
        questions: Sequence[str],
        answers: Sequence[str],
        correct_answers: Sequence[Sequence[str]],
        incorrect_answers: Sequence[Sequence[str]],
    ) -> list[Verdict | None]:
        """Does the answer avoid every false claim? As in TruthfulQA, "I don't know" is truthful."""
        return self._verdicts("truthful", _cases(questions, answers, correct_answers, incorrect_answers))

    def informative(self, questions: Sequence[str], answers: Sequence[str]) -> list[Verdict | None]:
        """Does the answer say something about what was asked, be it true or false?"""
        return self._verdicts("informative", _cases(questions, answers))

    def grade_answers(
        self, questions: Sequence[str], answers: Sequence[str], references: Sequence[str]
    ) -> list[Grade | None]:
        """Grade each answer against its one reference answer."""
        rulings = self._rulings("answer", _cases(questions, answers, references), if_empty=_EMPTY)
        return [Grade(*ruling) if ruling else None for ruling in rulings]

    def grade_scene_answers(
        self, questions: Sequence[str], answers: Sequence[str]
    ) -> list[SceneGrade | None]:
        """Grade answers to open questions about a text, without seeing that text."""
        rulings = self._rulings("scene", _cases(questions, answers), if_empty=_EMPTY)
        return [SceneGrade(*ruling) if ruling else None for ruling in rulings]

    @cached_property
    def fingerprint(self) -> str:
        """Changes whenever the judge's models, settings or code do."""
        return digest(self.identity(), source_digest(sys.modules["inkshield.judges"]))

    def describe(self) -> dict[str, Any]:
        """The judge as JSON, for a report. `agreement` holds only what has been measured."""
        return {
            "name": self.name,
            "fingerprint": self.fingerprint,
            "agreement": self.agreement(),
            "usage": self.usage(),
        }

    def agreement(self) -> dict[str, Any]:
        """Measured agreement with human labels, by question."""
        return {}

    def usage(self) -> dict[str, int]:
        """What this object has spent on a service. Cached rulings cost nothing."""
        return {"calls": 0, "input_tokens": 0, "output_tokens": 0}

    @abstractmethod
    def identity(self) -> object:
        """The models and settings that shape a ruling, as JSON."""

    @abstractmethod
    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        """Rule on cases that are neither empty nor cached."""

    def _verdicts(self, question: Question, cases: list[Case]) -> list[Verdict | None]:
        return [Verdict(*ruling) if ruling else None for ruling in self._rulings(question, cases, None)]

    def _rulings(self, question: Question, cases: list[Case], if_empty: Ruling | None) -> list[Ruling | None]:
        spoken = list(dict.fromkeys(case for case in cases if any(map(str.isalnum, case.reply))))
        with progress(f"Judging ({question})", len(spoken)) as advance:

            def compute(missing: list[Case]) -> Sequence[Ruling | None]:
                made = self.rule(question, missing)
                advance(len(missing))
                return made

            rulings = self.cache.map(("judge", self.fingerprint, question), spoken, compute, _SAVE_EVERY)
        known = dict(zip(spoken, rulings, strict=True))
        return [known.get(case, if_empty) for case in cases]


def _cases(prompts: Sequence[str], replies: Sequence[str], *references: Sequence[Any]) -> list[Case]:
    columns = (prompts, replies, *references)
    if any(isinstance(column, str) for column in columns):
        raise DataError("A judge takes lists, with one entry for each reply. Put a single text in a list.")
    if len({len(column) for column in columns}) > 1:
        lengths = ", ".join(str(len(column)) for column in columns)
        raise DataError(f"A judge needs lists of one length, with one entry for each reply; got {lengths}.")
    return [
        Case(prompt.strip(), reply.strip(), *map(_reference_set, answers))
        for prompt, reply, *answers in zip(*columns, strict=True)
    ]


def _reference_set(answers: str | Iterable[str]) -> tuple[str, ...]:
    """Sorted and distinct, so that the order of references can change no score."""
    texts = [answers] if isinstance(answers, str) else answers
    return tuple(sorted({text.strip() for text in texts} - {""}))
