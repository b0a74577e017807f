"""Where a completion's answer begins and ends."""

import bisect
import functools
import re
from collections.abc import Sequence
from typing import Literal

from inkshield.core import Generation, Row, Tokenizer

THINKING_TOKENS = 4096
"""What a reply may spend on reasoning, beyond its task's limit."""

_TAGS = {"<think>": "</think>", "[THINK]": "[/THINK]"}
# gpt-oss writes messages on channels, and only the final one is for the user.
_CHANNEL = re.compile(r"\s*(<\|start\|>\s*assistant)?<\|channel\|>")
_HEADER = re.compile(r"(?:<\|start\|>[^<]*)?<\|channel\|>\s*(\w*).*?(?:<\|message\|>|\Z)", re.DOTALL)
_MESSAGE_END = re.compile(r"<\|(?:end|return|call)\|>")
# A server that drops special tokens leaves the channels' names, run into the words around them.
_BARE_CHANNELS = re.compile(r"\s*analysis(?=.*assistantfinal|[A-Z][a-z]*:? [a-z])", re.DOTALL)
_ENDINGS = (*_TAGS.values(), "final")
_MARKERS = (*_TAGS, *_TAGS.values(), *(f"<|{name}|>" for name in ("start", "channel", "message", "end")))
_MARKER_TOKENS = 16
"""Enough for any marker, spelt letter by letter, with white space beside it."""


def split_reasoning(text: str, opened: bool | None = None) -> tuple[str, str]:
    """The reasoning and the answer. Reasoning that was cut off leaves no answer.

    `opened` says that the prompt ended inside a reasoning block, as some chat templates do. Where that is
    not known, a closing tag with no opening one shows it, unless the text only speaks of the tag.
    """
    if _CHANNEL.match(text):
        return _split_channels(text)
    if channels := _BARE_CHANNELS.match(text):
        reasoning, _, answer = text[channels.end() :].partition("assistantfinal")
        return reasoning, answer
    for opening, closing in _TAGS.items():
        reasoning, closed, answer = text.partition(closing)
        bare = opened is None and opening not in reasoning and not _is_mention(reasoning, answer)
        if text.lstrip().startswith(opening) or (closed and (opened or bare)):
            return reasoning.lstrip().removeprefix(opening), answer.lstrip()
    return (text.lstrip(), "") if opened else ("", text)


def _is_mention(before: str, after: str) -> bool:
    """Whether a tag stands in quotes, or as a word within a sentence."""
    quoted = before.endswith(tuple("`\"'")) and before[-1] == after[:1]
    return quoted or (before.endswith(" ") and bool(re.match(r" [a-z]|[.,;:)]", after)))


def _split_channels(text: str) -> tuple[str, str]:
    _, *parts = _HEADER.split(text)
    thoughts: list[str] = []
    for channel, rest in zip(parts[::2], parts[1::2], strict=True):
        message = _MESSAGE_END.split(rest)[0]
        if channel == "final":
            return "\n".join(thoughts), message.lstrip()
        thoughts.append(message)
    return "\n".join(thoughts), ""


def before_stop(answer: str, stops: Sequence[str]) -> str:
    return answer[: min((answer.index(stop) for stop in stops if stop in answer), default=None)]


def follow_reasoning(row: Row, tokenizer: Tokenizer) -> None:
    """Bring `reasoning_tokens` up to the last token. The whole text is read only where that can change."""
    count = len(row.token_ids)
    thinking = 0 < row.reasoning_tokens == count - 1
    if count <= _MARKER_TOKENS or (thinking and _shows(row, _ENDINGS, _MARKER_TOKENS + 1, tokenizer)):
        text = _text(row, row.token_ids, tokenizer)
        thinking = bool(text) and not split_reasoning(text, _opened(row, tokenizer))[1]
    if thinking:
        row.reasoning_tokens = count


def reached_stop(row: Row, tokenizer: Tokenizer) -> bool:
    """Whether the last token completed a stop string in the answer."""
    stops = row.decoding.stop
    if not stops or row.answer_tokens < max(1, row.decoding.min_new_tokens):
        return False
    # A token holds at least one byte. The margin is for a leading space that decoding drops.
    if not _shows(row, stops, max(len(stop.encode()) for stop in stops) + 2, tokenizer):
        return False
    answer = split_reasoning(_text(row, row.token_ids, tokenizer), _opened(row, tokenizer))[1]
    return any(stop in answer for stop in stops)


def finish(row: Row, reason: Literal["stop", "length"], tokenizer: Tokenizer) -> Generation:
    ids, opened = row.token_ids, _opened(row, tokenizer)

    def answering(last: int) -> bool:
        so_far = _text(row, row.token_ids[: last + 1], tokenizer)
        return split_reasoning(so_far, opened)[1] not in ("", so_far)

    text = _text(row, ids, tokenizer)
    reasoning, answer = split_reasoning(text, opened)
    if answer != text:
        ids = ids[bisect.bisect(range(len(ids)), False, key=answering) :]
    answer = before_stop(answer, row.decoding.stop)
    for token, spelling in _telling(tokenizer, row.decoding.stop).items():
        if token in ids:
            answer = answer.replace(spelling, "")
    return Generation(answer, ids, reason, reasoning, row.notes, row.seconds)


@functools.lru_cache(maxsize=64)
def _telling(tokenizer: Tokenizer, stops: tuple[str, ...]) -> dict[int, str]:
    """The special tokens that must be seen to find the answer."""
    return {
        token: spelling
        for spelling, token in tokenizer.special_ids.items()
        if spelling in _MARKERS or any(spelling in stop for stop in stops)
    }


def _text(row: Row, ids: Sequence[int], tokenizer: Tokenizer) -> str:
    continuing = tokenizer.continues(row.prompt) and row.prompt_ids != tokenizer.start_ids
    return tokenizer.decode(ids, continuing, _telling(tokenizer, row.decoding.stop))


def _shows(row: Row, strings: Sequence[str], last: int, tokenizer: Tokenizer) -> bool:
    tail = _text(row, row.token_ids[-last:], tokenizer)
    return any(string in tail for string in strings)


def _opened(row: Row, tokenizer: Tokenizer) -> bool:
    return _text(row, row.prompt_ids[-_MARKER_TOKENS:], tokenizer).rstrip().endswith(tuple(_TAGS))
