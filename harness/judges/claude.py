"""Claude as the judge, through the `anthropic` SDK."""

import os
from functools import cached_property
from typing import TYPE_CHECKING, Any

from inkshield.backends.openai_api import RETRIES, Completion, RequestError
from inkshield.core import judge
from inkshield.core.errors import JudgeError
from inkshield.core.secrets import hide_secrets
from inkshield.judges.rubrics import Rubric
from inkshield.judges.service import TIMEOUT_SECONDS, ServiceJudge

if TYPE_CHECKING:
    from anthropic import Anthropic


_ENDINGS = {"end_turn": "stop", "refusal": "content_filter"}


@judge("anthropic", version=1)
class ClaudeJudge(ServiceJudge):
    """Claude, through Anthropic's API."""

    _key_variable = "ANTHROPIC_API_KEY"

    model: str

    def prepare(self) -> None:
        if not self._key:
            raise JudgeError(
                f'The judge {self.name!r} needs an API key. Set ANTHROPIC_API_KEY, or use the "local" judge.'
            )

    def settings(self) -> dict[str, Any]:
        return {"address": self._url and hide_secrets(self._url)}

    @property
    def _url(self) -> str | None:
        return os.environ.get("ANTHROPIC_BASE_URL") or None

    @cached_property
    def _client(self) -> "Anthropic":
        from anthropic import Anthropic

        return Anthropic(api_key=self._key, base_url=self._url, max_retries=RETRIES, timeout=TIMEOUT_SECONDS)

    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion:
        from anthropic import APIConnectionError, APIStatusError

        with self._lock:
            client = self._client
        try:
            message = client.messages.create(
                model=self.model,
                max_tokens=max_tokens,
                system=rubric.instructions,
                messages=[{"role": "user", "content": text}],
                output_config={"format": {"type": "json_schema", "schema": rubric.schema}},
            )
            written = "".join(block.text for block in message.content if block.type == "text")
            spent = message.usage.input_tokens, message.usage.output_tokens
            return Completion(written, _ENDINGS.get(str(message.stop_reason)), "", "", *spent)
        except APIStatusError as error:
            raise RequestError(error.status_code, error.message) from None
        except APIConnectionError as error:
            raise RequestError(None, error.message) from None
        except (ValueError, TypeError, AttributeError):  # the SDK does not validate a reply's shape
            return Completion()
