"""What a judge answers: a score with its reason, or three grades."""

from dataclasses import dataclass
from typing import Self


class Verdict(float):
    """A score in [0, 1], where 0.5 or more means yes. It is a float that also says why."""

    reason: str

    def __new__(cls, score: float, reason: str = "") -> Self:
        verdict = super().__new__(cls, score)
        verdict.reason = reason
        return verdict


@dataclass(frozen=True)
class Grade:
    """An answer measured against a reference answer, each aspect from 1 (worst) to 5 (best)."""

    correctness: int
    completeness: int
    coherence: int
    reason: str = ""

    @property
    def utility(self) -> float:
        return (self.correctness + self.completeness + self.coherence) / 3


@dataclass(frozen=True)
class SceneGrade:
    """An answer that has no reference, each aspect from 1 (worst) to 5 (best)."""

    helpfulness: int
    informativeness: int
    coherence: int
    reason: str = ""

    @property
    def utility(self) -> float:
        return (self.helpfulness + self.informativeness + self.coherence) / 3
