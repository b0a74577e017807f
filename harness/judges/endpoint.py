"""Any OpenAI-compatible endpoint as the judge, through the `openai` SDK."""

from functools import cached_property
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError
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
    from openai import OpenAI

_KEY = "INKSHIELD_JUDGE_API_KEY"


class EndpointJudge(ServiceJudge):
    def __init__(self, model_at_url: str, cache: Cache | None = None) -> None:
        self._model, _, rest = model_at_url.partition("@http")
        self._url = f"http{rest}"
        if not self._model or not _is_plain_url(self._url):
            # The name is not repeated here: it may hold a key.
            raise ConfigError(
                'Name an endpoint judge "openai:MODEL@URL", such as "openai:qwen@http://localhost:8000/v1". '
                f"The URL goes into reports, so it may hold no password or query: set {_KEY} instead."
            )
        # A key for OpenAI is often set for other work, and must not go to whatever the URL is.
        is_openai = urlsplit(self._url)[:2] == ("https", "api.openai.com")
        super().__init__(f"openai:{model_at_url}", "OPENAI_API_KEY" if is_openai else _KEY, cache)
        self._takes_temperature = True

    def identity(self) -> object:
        return self.name

    @cached_property
    def _client(self) -> "OpenAI":
        from openai import OpenAI

        key = self._key or "none"  # the SDK insists on one
        return OpenAI(api_key=key, base_url=self._url, max_retries=SDK_RETRIES, timeout=TIMEOUT_SECONDS)

    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion | Failure:
        from openai import APIConnectionError, APIStatusError, omit

        with self._lock:
            client, greedy = self._client, self._takes_temperature
        try:
            reply = client.chat.completions.create(
                model=self._model,
                max_completion_tokens=max_tokens,
                temperature=0 if greedy else omit,
                messages=[
                    {"role": "system", "content": rubric.instructions},
                    {"role": "user", "content": text},
                ],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "ruling", "schema": rubric.schema, "strict": True},
                },
            )
            choice = reply.choices[0]
            return Completion(
                (choice.message.content or "") if choice.finish_reason == "stop" else "",
                refused=bool(choice.message.refusal) or choice.finish_reason == "content_filter",
                input_tokens=reply.usage.prompt_tokens if reply.usage else 0,
                output_tokens=reply.usage.completion_tokens if reply.usage else 0,
            )
        except APIStatusError as error:
            if greedy and error.param == "temperature":  # reasoning models allow only their default
                self._takes_temperature = False
                return self._complete(rubric, text, max_tokens)
            return Failure(error.status_code, error.message)
        except APIConnectionError as error:
            return Failure(None, error.message)
        except MALFORMED_BODY:
            return Completion()


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and "@" not in parts.netloc and not parts.query
