"""A model behind an OpenAI-compatible URL."""

import copy
from collections.abc import Callable
from dataclasses import field
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any, Self

from inkshield.backends.base import SEEDS, Backend, UnreachableError
from inkshield.backends.openai_api import OpenAIClient, RequestError, is_busy
from inkshield.core import Row
from inkshield.core.errors import ServerError
from inkshield.core.generation import Ending, Generation
from inkshield.engine import backend

_TIMEOUT_SECONDS = 600.0
_MOST_STOPS = 4
_INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
_CHECK_THE_REQUEST = (
    "Check the model's name, args and decoding, and that the prompts fit its context. "
    "A base model needs its tokenizer."
)
_REMEDIES: dict[int, str] = {
    **dict.fromkeys(_INVALID, _CHECK_THE_REQUEST),
    HTTPStatus.UNAUTHORIZED: "Put the API key in an environment variable, and name that in api_key_env.",
    HTTPStatus.FORBIDDEN: "Check that the key in api_key_env may use this model.",
    HTTPStatus.NOT_FOUND: "Check the model's name, and that the url ends in /v1.",
}
_ENDINGS: dict[str | None, Ending] = {"stop": "stop", "length": "length", "content_filter": "blocked"}


@backend("endpoint", version=1)
class Endpoint(Backend):
    """A model behind an OpenAI-compatible URL."""

    concurrency, _resumes = 8, True

    url: str
    model: str
    args: dict[str, Any] = field(default_factory=dict)
    """More fields for every request."""
    watermarking: bool = False

    def __post_init__(self) -> None:
        self._unknown_fields: set[str] = set()

    @cached_property
    def marked(self) -> Self:
        """This model with the server's own watermark switched on. Their outputs go stale together."""
        self._freshness  # noqa: B018
        marked = copy.copy(self)
        marked.watermarking = True
        return marked

    @cached_property
    def _client(self) -> OpenAIClient:
        return OpenAIClient(self.url, self.api_key, _TIMEOUT_SECONDS)

    def _request(self, row: Row) -> Callable[[], Generation]:
        decoding, tokenizer = row.decoding, self.known_tokenizer
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": row.stream % SEEDS,
            "watermarking": self.watermarking,
            "top_k": decoding.top_k or None,
            "min_tokens": decoding.min_new_tokens or None,
        }
        if row.prompt.chat and (tokenizer is None or tokenizer.has_chat_template):
            # No stop strings: the server would stop inside a reasoning block. The answer is cut here.
            body["messages"] = row.prompt.turns
        else:
            body |= {"prompt": row.prompt.plain, "stop": list(decoding.stop[:_MOST_STOPS]) or None}
        body = {name: value for name, value in body.items() if value is not None}
        return partial(self._send, self._client, body | self.args)

    def _send(self, client: OpenAIClient, request: dict[str, Any]) -> Generation:
        body = {name: value for name, value in request.items() if self._is_sent(name, value)}
        try:
            said = client.complete(body)
        except RequestError as error:
            named = {name for name, value in body.items() if _is_extra(name, value) and name in error.message}
            if error.status not in _INVALID or not named:
                raise self._explained(error) from None
            self._unknown_fields |= named
            return self._send(client, request)
        ending = _ENDINGS.get(said.finish_reason)
        return Generation(
            said.text or said.refusal, [], ending or "stop", said.reasoning, end_known=bool(ending)
        )

    def _is_sent(self, name: str, value: object) -> bool:
        return not (name in self._unknown_fields and _is_extra(name, value))

    def _explained(self, error: RequestError) -> ServerError:
        if error.status is None:
            cause = f"got no reply from {self.url} ({error.fault}). Check that the server is running."
            return self._failure(UnreachableError, cause, error.message, resumable=True)
        got = "no finished completion" if error.status == HTTPStatus.OK else f"HTTP {error.status}"
        kind = ServerError if error.status in (HTTPStatus.OK, *_INVALID) else UnreachableError
        cause = f"got {got} from {self.url}. {_REMEDIES.get(error.status, '')}"
        return self._failure(kind, cause, error.message, resumable=is_busy(error.status))


def _is_extra(name: str, value: object) -> bool:
    """Whether it is one of vLLM's fields that a request can do without, for a server that refuses them."""
    return name == "min_tokens" or (name == "watermarking" and not value)
