"""A model behind an OpenAI-compatible URL."""

import copy
from collections.abc import Callable
from functools import cached_property
from http import HTTPStatus
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError

from inkshield.adapter.remote import SEEDS, RemoteModel, Unreachable
from inkshield.adapter.text_model import Ending, Reply
from inkshield.core.cache import Cache
from inkshield.core.config import ModelConfig
from inkshield.core.errors import ModelError
from inkshield.core.fingerprints import digest
from inkshield.engine import Tokenizer
from inkshield.engine.model import Job

RETRIES = 4
_TIMEOUT_SECONDS = 600.0
_MOST_STOPS = 4
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_REMEDIES: dict[int, str] = {
    **dict.fromkeys(_INVALID, "Check the model's name, args and decoding; a base model needs its tokenizer."),
    HTTPStatus.UNAUTHORIZED: "Put the API key in an environment variable, and name that in api_key_env.",
    HTTPStatus.FORBIDDEN: "Check that the key in api_key_env may use this model.",
    HTTPStatus.NOT_FOUND: "Check the model's name, and that the url ends in /v1.",
}
_ENDINGS: dict[str | None, Ending] = {"stop": "stop", "length": "length", "content_filter": "blocked"}


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(BaseModel):
    finish_reason: Literal["stop", "length", "content_filter", "eos", "tool_calls"] | None = None
    """Any other, such as the "abort" of a server that is shutting down, is no finished reply."""


class _ChatChoice(_Choice):
    message: _Message


class _TextChoice(_Choice):
    text: str


class _Completion(BaseModel):
    choices: list[_ChatChoice | _TextChoice] = Field(min_length=1)


class Endpoint(RemoteModel):
    def __init__(
        self, name: str, settings: ModelConfig, cache: Cache, find_tokenizer: Callable[[], Tokenizer | None]
    ) -> None:
        super().__init__(name, settings, cache, find_tokenizer)
        self._watermarking = False
        self._unknown_fields: set[str] = set()

    @cached_property
    def marked(self) -> Self:
        """This model with the server's own watermark switched on."""
        fingerprint, marked = digest(self.fingerprint, "watermarking"), copy.copy(self)
        marked._watermarking, marked.fingerprint = True, fingerprint
        return marked

    @cached_property
    def _client(self) -> Any:
        from openai import OpenAI

        # The SDK insists on a key, and would otherwise send OPENAI_API_KEY to whatever the url is.
        return OpenAI(
            api_key=self.api_key or "none",
            base_url=self.settings.url,
            max_retries=RETRIES,
            timeout=_TIMEOUT_SECONDS,
        )

    def request(self, job: Job) -> dict[str, Any]:
        self._client  # noqa: B018 (made once, before the threads start)
        decoding, tokenizer = job.decoding, self.known_tokenizer
        body: dict[str, Any] = {
            "model": self.settings.name or self.name,
            "max_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": job.stream % SEEDS,
            "watermarking": self._watermarking,
            "top_k": decoding.top_k or None,
            "min_tokens": decoding.min_new_tokens or None,
        }
        if job.prompt.chat and (tokenizer is None or tokenizer.has_chat_template):
            # No stop strings: the server would stop inside a reasoning block. The answer is cut here.
            body["messages"] = job.prompt.turns
        else:
            body |= {"prompt": job.prompt.plain, "stop": list(decoding.stop[:_MOST_STOPS]) or None}
        return {name: value for name, value in body.items() if value is not None} | (self.settings.args or {})

    def send(self, request: dict[str, Any]) -> Reply:
        from openai import APIConnectionError, APIStatusError

        body = {name: value for name, value in request.items() if self._is_sent(name, value)}
        path = "/chat/completions" if "messages" in body else "/completions"
        try:
            answer = self._client.post(path, body=body, cast_to=bytes)
        except APIConnectionError as error:
            cause = f"got no reply from {self.settings.url}: {error.__cause__ or error}."
            raise Unreachable(self.failure(f"{cause} Check that the server is running.")) from None
        except APIStatusError as error:
            said = error.response.text
            named = {name for name, value in body.items() if _is_extra(name, value) and name in said}
            if error.status_code in _INVALID and named:
                self._unknown_fields |= named
                return self.send(request)
            kind = ModelError if error.status_code in _INVALID else Unreachable
            cause = f"got HTTP {error.status_code} from {self.settings.url}: {said}"
            raise kind(self.failure(cause, _REMEDIES.get(error.status_code, ""))) from None
        return self._parse(answer)

    def _is_sent(self, name: str, value: object) -> bool:
        return not (name in self._unknown_fields and _is_extra(name, value))

    def _parse(self, answer: bytes) -> Reply:
        try:
            choice = _Completion.model_validate_json(answer).choices[0]
        except ValidationError:
            cause = f"got no finished completion from {self.settings.url}: {answer.decode(errors='replace')}"
            raise ModelError(self.failure(cause)) from None
        ending = _ENDINGS.get(choice.finish_reason)
        if isinstance(choice, _TextChoice):
            return Reply(choice.text, ending)
        said = choice.message
        reasoning = self.without_key(said.reasoning or said.reasoning_content or "")
        return Reply(said.content or said.refusal or "", ending, reasoning)


def _is_extra(name: str, value: object) -> bool:
    """Whether it is one of vLLM's fields that a request can do without, for a server that refuses them."""
    return name == "min_tokens" or (name == "watermarking" and not value)
