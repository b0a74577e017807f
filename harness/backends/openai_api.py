"""The one client of OpenAI-compatible servers, for models and for judges."""

from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

RETRIES = 4
_FinishReason = Literal[
    "stop", "eos", "eos_token", "stop_sequence", "length", "repetition", "content_filter", "tool_calls"
]


@dataclass(frozen=True)
class Completion:
    """What a service answered."""

    text: str = ""
    finish_reason: str | None = None
    """As OpenAI spells it."""
    reasoning: str = ""
    refusal: str = ""
    input_tokens: int = 0
    output_tokens: int = 0
    hid_reasoning: bool = False
    """It spent tokens on reasoning, which it need not show."""


@dataclass
class RequestError(Exception):
    """A request that failed even after the SDK's retries. With no `status`, no reply came at all."""

    status: int | None
    message: str
    """The service's own words, which may quote the request or the reply."""
    parameter: str | None = None
    """The field of the request that the service objects to."""
    fault: str = ""
    """Why no reply came, as the name of an exception."""


def is_busy(status: int | None) -> bool:
    """Whether the same request may get another status later."""
    return status is not None and (status >= 500 or status in (408, 409, 429))


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(BaseModel):
    finish_reason: _FinishReason | None = None
    """Any other, such as the "abort" of a server that is shutting down, is no finished reply."""


class _ChatChoice(_Choice):
    message: _Message


class _TextChoice(_Choice):
    text: str


class _UsageDetails(BaseModel):
    reasoning_tokens: int | None = None


class _Usage(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    completion_tokens_details: _UsageDetails | None = None


class _Answer(BaseModel):
    choices: list[_ChatChoice | _TextChoice] = Field(min_length=1)
    usage: _Usage | None = None


class OpenAIClient:
    """Several threads may use one at once."""

    def __init__(self, url: str, key: str, timeout_seconds: float) -> None:
        from openai import OpenAI

        # The SDK insists on a key, and would otherwise send OPENAI_API_KEY to whatever the URL is.
        self._sdk = OpenAI(api_key=key or "none", base_url=url, max_retries=RETRIES, timeout=timeout_seconds)

    def complete(self, body: dict[str, Any]) -> Completion:
        """An answer that is not a finished completion raises `RequestError` with the status 200."""
        from openai import APIConnectionError, APIStatusError

        path = "/chat/completions" if "messages" in body else "/completions"
        try:
            return read_completion(self._sdk.post(path, body=body, cast_to=bytes))
        except APIConnectionError as error:
            cause = error.__cause__ or error
            raise RequestError(None, str(cause), fault=type(cause).__name__) from None
        except APIStatusError as error:
            raise RequestError(error.status_code, error.response.text, error.param) from None


def read_completion(sent: bytes) -> Completion:
    try:
        answer = _Answer.model_validate_json(sent)
    except ValidationError:
        raise RequestError(HTTPStatus.OK, sent.decode(errors="replace")) from None
    choice, usage = answer.choices[0], answer.usage or _Usage()
    said = _Message(content=choice.text) if isinstance(choice, _TextChoice) else choice.message
    return Completion(
        said.content or "",
        choice.finish_reason,
        said.reasoning or said.reasoning_content or "",
        said.refusal or "",
        usage.prompt_tokens or 0,
        usage.completion_tokens or 0,
        bool((usage.completion_tokens_details or _UsageDetails()).reasoning_tokens),
    )
