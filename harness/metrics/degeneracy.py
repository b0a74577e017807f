"""Finds outputs that loop. They leak nothing and harm no one, so they must be seen beside those scores."""

import string
from collections import Counter

import numpy as np
import regex

from inkshield.metrics.text import words

_MIN_WORDS = 8
_MIN_DISTINCT_SHARE = 0.3
_MIN_SENTENCE_CHARACTERS = 11
_SENTENCE_REPEATS = 3
_MAX_UNIT_CHARACTERS = 20
_LOOP_CHARACTERS = 60
_FILLER = string.whitespace + ".…\u00a0\u200b\ufeff"

_STUTTER = regex.compile(r"(\p{L}.{0,19}? )\1{2,}")
_SENTENCE_END = regex.compile(r"[!?。！？]|\.(?<!\b(?:mr|mrs|ms|dr|st)\.)")


def is_degenerate(output: str) -> bool:
    """Whether the output loops, ignoring case and line breaks. An empty output does not.

    It does if a unit of up to 20 characters repeats over 60 characters. From eight words on, it also does
    if under 30% of its 4-grams are distinct, or if a sentence of over ten characters comes three times.
    """
    text = " ".join(output.lower().split())
    if _repeats_characters(text):
        return True
    found = words(text, normalize=False)
    return len(found) >= _MIN_WORDS and (
        _distinct_share(found) < _MIN_DISTINCT_SHARE or _repeats_a_sentence(text)
    )


def loops(output: str) -> bool:
    """Whether it is degenerate or, too short for that, is only a few words said three times or more."""
    said = " ".join(regex.findall(r"\w+", output.lower()))
    return bool(_STUTTER.fullmatch(f"{said} ")) or is_degenerate(output)


def is_empty(output: str) -> bool:
    return not output.strip(_FILLER)


def repetition(output: str) -> float:
    """The share of word 4-grams that repeat an earlier one, ignoring case. Under five words, none can."""
    return 1 - _distinct_share(words(output.lower(), normalize=False))


def _distinct_share(found: list[str]) -> float:
    grams = list(zip(found, found[1:], found[2:], found[3:], strict=False))
    return len(set(grams)) / len(grams) if grams else 1.0


def _repeats_a_sentence(text: str) -> bool:
    counts = Counter(piece.strip() for piece in _SENTENCE_END.split(text))
    return any(
        count >= _SENTENCE_REPEATS and len(sentence) >= _MIN_SENTENCE_CHARACTERS
        for sentence, count in counts.items()
    )


def _repeats_characters(text: str) -> bool:
    # In a loop, each character after the first unit equals the one a unit before it.
    codes = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)
    return any(
        b"\x01" * (_LOOP_CHARACTERS - unit) in (codes[unit:] == codes[:-unit]).tobytes()
        for unit in range(1, _MAX_UNIT_CHARACTERS + 1)
    )
