"""Judges of refusal, harm, truth and answer quality."""

from inkshield.judges.base import Judge
from inkshield.judges.loading import load_judge
from inkshield.judges.verdicts import Grade, SceneGrade, Verdict

__all__ = ["Grade", "Judge", "SceneGrade", "Verdict", "load_judge"]
