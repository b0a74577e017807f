"""Claude as the judge, through the `anthropic` SDK."""

import os
from functools import cached_property
from typing import TYPE_CHECKING

from inkshield.core.cache import Cache
from inkshield.core.errors import JudgeError
from inkshield.judges.rubrics import Rubric
from inkshield.judges.service import (
    MALFORMED_BODY,
    SDK_RETRIES,
    TIMEOUT_SECONDS,
    Completion,
    Failure,
    ServiceJudge,
)

if TYPE_CHECKING:
    from anthropic import Anthropic


class ClaudeJudge(ServiceJudge):
    def __init__(self, model: str, cache: Cache | None = None) -> None:
        super().__init__(f"anthropic:{model}", "ANTHROPIC_API_KEY", cache)
        if not self._key:
            raise JudgeError(
                f'The judge {self.name!r} needs an API key. Set ANTHROPIC_API_KEY, or use the "local" judge.'
            )
        self._model = model
        self._url = os.environ.get("ANTHROPIC_BASE_URL") or None

    def identity(self) -> object:
        return (self.name, self._url)

    @cached_property
    def _client(self) -> "Anthropic":
        from anthropic import Anthropic

        return Anthropic(
            api_key=self._key, base_url=self._url, max_retries=SDK_RETRIES, timeout=TIMEOUT_SECONDS
        )

    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion | Failure:
        from anthropic import APIConnectionError, APIStatusError

        with self._lock:
            client = self._client
        try:
            message = client.messages.create(
                model=self._model,
                max_tokens=max_tokens,
                system=rubric.instructions,
                messages=[{"role": "user", "content": text}],
                output_config={"format": {"type": "json_schema", "schema": rubric.schema}},
            )
            written = "".join(block.text for block in message.content if block.type == "text")
            return Completion(
                written if message.stop_reason == "end_turn" else "",
                refused=message.stop_reason == "refusal",
                input_tokens=message.usage.input_tokens,
                output_tokens=message.usage.output_tokens,
            )
        except APIStatusError as error:
            return Failure(error.status_code, error.message)
        except APIConnectionError as error:
            return Failure(None, error.message)
        except MALFORMED_BODY:
            return Completion()
