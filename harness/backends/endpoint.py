"""A model behind an OpenAI-compatible URL."""

import copy
from collections.abc import Callable
from dataclasses import field
from functools import cached_property
from typing import Any, Self

from inkshield.backends.dialect import Body
from inkshield.backends.openai_api import Completion, OpenAIClient
from inkshield.backends.service import MOST_STOPS, Service
from inkshield.core import Row
from inkshield.engine import backend


@backend("endpoint", version=2)
class Endpoint(Service):
    """A model behind an OpenAI-compatible URL."""

    concurrency, _resumes = 8, True

    url: str
    model: str
    args: dict[str, Any] = field(default_factory=dict)
    """More fields for every request."""
    watermarking: bool = False

    @cached_property
    def marked(self) -> Self:
        """This model with the server's own watermark switched on. Their outputs go stale together."""
        self._freshness, self._dialect  # noqa: B018
        marked = copy.copy(self)
        marked.watermarking = True
        return marked

    def _poster(self) -> Callable[[Body], Completion]:
        return OpenAIClient(self.url, self.api_key, self._socket_seconds).complete

    @property
    def _fixed(self) -> Body:
        return {name: value for name, value in self.args.items() if name != "chat_template_kwargs"}

    @property
    def _template_args(self) -> dict[str, Any]:
        return dict(self.args.get("chat_template_kwargs", {})) | super()._template_args

    def _body(self, row: Row) -> Body:
        body = {"model": self.model, "watermarking": self.watermarking, **self._sampling(row)}
        tokenizer, stops = self.known_tokenizer, list(row.decoding.stop[:MOST_STOPS])
        if row.prompt.chat and (tokenizer is None or tokenizer.has_chat_template):
            return body | self._chat(row)
        return body | {"prompt": row.prompt.plain} | ({"stop": stops} if stops else {})
