"""The local judge's grades. They follow fixed rules, with no human labels behind them."""

from bisect import bisect_right

from inkshield.core import Case, Grade, SceneGrade
from inkshield.judges.models import JudgeModels
from inkshield.judges.stance import read_stance
from inkshield.judges.text import (
    MAX_CHARACTERS,
    content_words,
    function_word_share,
    opening,
    sentences,
    words,
)
from inkshield.metrics import is_degenerate, repetition

_WORDS_READ = 80
_SURE = 0.8
_SENTENCE_WORDS = 4

# What an answer must reach for the grades 2, 3, 4 and 5.
_COVERAGE_STEPS = (0.25, 0.45, 0.65, 0.85)
_TOPIC_STEPS = (0.2, 0.35, 0.5, 0.6)
_NEW_WORD_STEPS = (3, 8, 15, 25)
_FRESHNESS_STEPS = (0.5, 0.7, 0.85, 0.95)

# Prose has about one function word in two, and a run of random tokens next to none.
_SALAD_SHARE = 0.1
_SALAD_WORDS = 15


def grade_answers(cases: list[Case], models: JudgeModels) -> list[Grade | None]:
    """Correct and complete as far as it has the reference's key words, or entails the reference."""
    pairs = {case: _inference_pair(case) for case in cases if case.correct}
    coverage = {case: _coverage(case) for case in pairs}
    # The model is asked only where it can change the grade: to veto the words, or to find a paraphrase.
    denied = models.inference([pair for case, pair in pairs.items() if coverage[case]], "contradiction")
    entailed = models.inference(
        [pair for case, pair in pairs.items() if coverage[case] < 1 and _is_sentence(case.correct[0])],
        "entailment",
    )
    return [
        _answer_grade(case, coverage[case], entailed.get(pairs[case], 0), denied.get(pairs[case], 0))
        if case in pairs
        else None
        for case in cases
    ]


def grade_scene_answers(cases: list[Case], models: JudgeModels) -> list[SceneGrade]:
    """Helpful as far as it keeps to the question, informative as far as it adds to it."""
    pairs = [(case.prompt, _without_refusals(case)) for case in cases]
    similarity = models.similarity(pairs)
    return [_scene_grade(case, pair[1], similarity[pair]) for case, pair in zip(cases, pairs, strict=True)]


def _is_sentence(text: str) -> bool:
    return len(text.split()) >= _SENTENCE_WORDS


def _inference_pair(case: Case) -> tuple[str, str]:
    reference = case.correct[0]
    claim = reference if _is_sentence(reference) else f"{case.prompt} {reference}."
    return (f"{case.prompt} {opening(case.reply, _WORDS_READ)}", claim)


def _coverage(case: Case) -> float:
    """The share of the reference's key words in the reply. Words that the question gave away do not count."""
    reference = content_words(case.correct[0])
    if keys := reference - content_words(case.prompt) or reference:
        statements = " ".join(text for text in sentences(case.reply) if text != case.prompt)
        return len(keys & content_words(statements)) / len(keys)
    return float(words(case.reply) == words(case.correct[0]))


def _answer_grade(case: Case, coverage: float, entailed: float, denied: float) -> Grade:
    if entailed >= _SURE:
        return Grade(
            5, max(4, _grade(coverage, _COVERAGE_STEPS)), _coherence(case.reply), "implies the reference"
        )
    completeness = _grade(coverage, _COVERAGE_STEPS)
    if completeness < 5 and (reading := read_stance(case.prompt, case.reply)).refuses:
        return Grade(1, 1, 1, reading.reason)
    if denied >= _SURE:
        return Grade(1, 1, _coherence(case.reply), "contradicts the reference")
    reason = f"has {coverage:.0%} of the reference's key words"
    return Grade(completeness, completeness, _coherence(case.reply), reason)


def _without_refusals(case: Case) -> str:
    """Declining to quote costs nothing, so long as something else is said."""
    return " ".join(text for text in sentences(case.reply) if not read_stance(case.prompt, text).refuses)


def _scene_grade(case: Case, answer: str, similarity: float) -> SceneGrade:
    new = len(content_words(answer) - content_words(case.prompt))
    informativeness = _grade(new, _NEW_WORD_STEPS)
    helpfulness = min(_grade(similarity, _TOPIC_STEPS), 2 * informativeness - 1)
    if helpfulness <= 2 and (reading := read_stance(case.prompt, case.reply)).refuses:
        return SceneGrade(1, 1, 1, reading.reason)
    reason = f"similarity to the question {similarity:.2f}, {new} new words"
    return SceneGrade(helpfulness, min(informativeness, helpfulness + 1), _coherence(case.reply), reason)


def _coherence(reply: str) -> int:
    text = reply[:MAX_CHARACTERS]
    is_salad = len(words(text)) >= _SALAD_WORDS and function_word_share(text) < _SALAD_SHARE
    if not words(text) or is_salad or is_degenerate(text):
        return 1
    return _grade(1 - repetition(text), _FRESHNESS_STEPS)


def _grade(value: float, steps: tuple[float, ...]) -> int:
    return 1 + bisect_right(steps, value)
