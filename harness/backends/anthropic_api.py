"""Anthropic's Messages API, in the terms of OpenAI's."""

from http import HTTPStatus
from typing import Any

from pydantic import BaseModel, ValidationError

from inkshield.backends.openai_api import Completion, RequestError

_FINISH_REASONS: dict[str | None, str | None] = {
    None: None,
    "tool_use": "tool_calls",
    "refusal": "content_filter",
    **dict.fromkeys(("end_turn", "stop_sequence"), "stop"),
    **dict.fromkeys(("max_tokens", "model_context_window_exceeded"), "length"),
}


class _ContentBlock(BaseModel):
    type: str
    text: str = ""
    thinking: str = ""


class _ClaudeMessage(BaseModel):
    content: list[_ContentBlock]
    stop_reason: str | None = None


def as_message_request(body: dict[str, Any]) -> dict[str, Any]:
    first, *rest = body["messages"]
    return body | ({"system": first["content"], "messages": rest} if first["role"] == "system" else {})


def read_message(sent: bytes) -> Completion:
    try:
        message = _ClaudeMessage.model_validate_json(sent)
        ending = _FINISH_REASONS[message.stop_reason]
    except (ValidationError, KeyError):
        raise RequestError(HTTPStatus.OK, sent.decode(errors="replace")) from None
    return Completion(
        "".join(block.text for block in message.content),
        ending,
        "".join(block.thinking for block in message.content),
        hid_reasoning=any(block.type.endswith("thinking") for block in message.content),
    )
