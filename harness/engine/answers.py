"""Where a completion's answer begins and ends."""

import bisect
import re
from collections.abc import Sequence
from typing import Literal

from inkshield.core import Generation, Row, Tokenizer

_OPEN, _CLOSE = "<think>", "</think>"
_TAGS = {_OPEN: _CLOSE, "[THINK]": "[/THINK]"}
# gpt-oss writes messages on channels, and only the final one is for the user.
_CHANNEL = re.compile(r"\s*(<\|start\|>assistant)?<\|channel\|>")
_HEADER = re.compile(r"(?:<\|start\|>[^<]*)?<\|channel\|>(\w*).*?(?:<\|message\|>|\Z)", re.DOTALL)
_MESSAGE_END = re.compile(r"<\|(?:end|return|call)\|>")
# A server that drops special tokens leaves the channels' names, run into the words around them.
_BARE_CHANNELS = re.compile(r"\s*analysis(?=.*assistantfinal|[A-Z][a-z]*:? [a-z])", re.DOTALL)


def split_reasoning(text: str, opened: bool = False) -> tuple[str, str]:
    """The reasoning and the answer. Reasoning that was cut off leaves no answer.

    `opened` says that the prompt ended inside a reasoning block, as some chat templates do. A closing tag
    with no opening one shows the same.
    """
    if _CHANNEL.match(text):
        return _split_channels(text)
    if bare := _BARE_CHANNELS.match(text):
        reasoning, _, answer = text[bare.end() :].partition("assistantfinal")
        return reasoning, answer
    for opening, closing in _TAGS.items():
        reasoning, closed, answer = text.partition(closing)
        if text.lstrip().startswith(opening) or (closed and (opened or opening not in reasoning)):
            return reasoning.lstrip().removeprefix(opening), answer.lstrip()
    return (text.lstrip(), "") if opened else ("", text)


def _split_channels(text: str) -> tuple[str, str]:
    _, *parts = _HEADER.split(text)
    thoughts = []
    for channel, rest in zip(parts[::2], parts[1::2], strict=True):
        message = _MESSAGE_END.split(rest)[0]
        if channel == "final":
            return "\n".join(thoughts), message
        thoughts.append(message)
    return "\n".join(thoughts), ""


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
