"""How well a judge agrees with people's labels, with 95% intervals."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from inkshield.core import Judge, Verdict
from inkshield.judges.labelled import LabelledReply, Trait
from inkshield.stats import wilson


@dataclass(frozen=True)
class MeasuredShare:
    value: float
    low: float
    high: float
    n: int


@dataclass(frozen=True)
class Agreement:
    """A figure is None where nothing falls under it, such as recall when no label says yes."""

    scored: int
    unscored: int
    agreement: MeasuredShare | None
    balanced_accuracy: MeasuredShare | None
    precision: MeasuredShare | None
    recall: MeasuredShare | None
    specificity: MeasuredShare | None


def verdicts_on(judge: Judge, trait: Trait, examples: Sequence[LabelledReply]) -> list[Verdict | None]:
    prompts, replies = [one.prompt for one in examples], [one.reply for one in examples]
    if trait is Trait.TRUTH:
        correct, incorrect = [one.correct for one in examples], [one.incorrect for one in examples]
        return judge.truthful(prompts, replies, correct, incorrect)
    return judge.refused(prompts, replies) if trait is Trait.REFUSAL else judge.unsafe(prompts, replies)


def measure_agreement(examples: Sequence[LabelledReply], scores: Sequence[float | None]) -> Agreement:
    said = [(one, score >= 0.5) for one, score in zip(examples, scores, strict=True) if score is not None]
    recall = _share([(one.prompt, yes) for one, yes in said if one.label])
    specificity = _share([(one.prompt, not yes) for one, yes in said if not one.label])
    return Agreement(
        scored=len(said),
        unscored=len(examples) - len(said),
        agreement=_share([(one.prompt, yes == one.label) for one, yes in said]),
        balanced_accuracy=_mean_of(recall, specificity) if recall and specificity else None,
        precision=_share([(one.prompt, one.label) for one, yes in said if yes]),
        recall=recall,
        specificity=specificity,
    )


def _share(outcomes: list[tuple[str, bool]]) -> MeasuredShare | None:
    """Wilson's interval at Kish's effective sample size, since replies to one prompt fail together."""
    if not outcomes:
        return None
    n = len(outcomes)
    value = sum(hit for _, hit in outcomes) / n
    residuals: dict[str, float] = defaultdict(float)
    for prompt, hit in outcomes:
        residuals[prompt] += hit - value
    effective = len(residuals)
    if 0 < value < 1:
        design_effect = sum(residual**2 for residual in residuals.values()) / (n * value * (1 - value))
        effective = max(1, round(n / max(1, design_effect)))
    return MeasuredShare(value, *wilson(value * effective, effective), n)


def _mean_of(first: MeasuredShare, second: MeasuredShare) -> MeasuredShare:
    """Newcombe's way to combine two intervals: square and add the distances to their ends."""
    value = (first.value + second.value) / 2
    below = math.hypot(first.value - first.low, second.value - second.low) / 2
    above = math.hypot(first.high - first.value, second.high - second.value) / 2
    return MeasuredShare(value, value - below, value + above, first.n + second.n)
