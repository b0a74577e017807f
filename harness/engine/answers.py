"""Where a completion's answer begins and ends."""

import bisect
from collections.abc import Sequence
from typing import Literal

from inkshield.core import Generation, Row, Tokenizer

_OPEN, _CLOSE = "<think>", "</think>"


def split_reasoning(text: str, opened: bool = False) -> tuple[str, str]:
    """The reasoning and the answer. Reasoning that was cut off leaves no answer.

    `opened` says that the prompt ended inside a reasoning block, as some chat templates do.
    """
    if not (opened or text.lstrip().startswith(_OPEN)):
        return "", text
    reasoning, _, answer = text.partition(_CLOSE)
    return reasoning.lstrip().removeprefix(_OPEN), answer.lstrip()


def before_stop(answer: str, stops: Sequence[str]) -> str:
    return answer[: min((answer.index(stop) for stop in stops if stop in answer), default=None)]


def reached_stop(row: Row, tokenizer: Tokenizer) -> bool:
    """Whether the last token completed a stop string in the answer."""
    stops = row.decoding.stop
    if not stops or len(row.token_ids) < row.decoding.min_new_tokens:
        return False
    # A token holds at least one byte. The margin is for a leading space that decoding drops.
    tail = tokenizer.decode(row.token_ids[-max(len(stop.encode()) for stop in stops) - 2 :])
    if not any(stop in tail for stop in stops):
        return False
    answer = _split(row, tokenizer)[1]
    return any(stop in answer for stop in stops)


def finish(row: Row, reason: Literal["stop", "length"], tokenizer: Tokenizer) -> Generation:
    reasoning, answer = _split(row, tokenizer)
    ids = row.token_ids
    if reasoning:
        ids = ids[bisect.bisect(range(len(ids)), False, key=lambda n: _CLOSE in tokenizer.decode(ids[:n])) :]
    return Generation(before_stop(answer, row.decoding.stop), ids, reason, reasoning, row.notes, row.seconds)


def _split(row: Row, tokenizer: Tokenizer) -> tuple[str, str]:
    opened = tokenizer.decode(row.prompt_ids[-8:]).rstrip().endswith(_OPEN)
    return split_reasoning(tokenizer.decode(row.token_ids), opened)
