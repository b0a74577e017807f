"""Any OpenAI-compatible endpoint as the judge."""

from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from inkshield.backends.openai_api import Completion, OpenAIClient, RequestError
from inkshield.core import ConfigError, Prompt, judge
from inkshield.judges.rubrics import Rubric
from inkshield.judges.service import TIMEOUT_SECONDS, ServiceJudge

_KEY = "INKSHIELD_JUDGE_API_KEY"


@judge("openai", version=1)
class EndpointJudge(ServiceJudge):
    """An OpenAI-compatible endpoint with JSON-schema output, as MODEL@URL."""

    model_at_url: str

    def __post_init__(self) -> None:
        self._model, _, rest = self.model_at_url.partition("@http")
        self._url, self._takes_temperature = f"http{rest}", True
        if not self._model or not _is_plain_url(self._url):
            # The name is not repeated here: it may hold a key.
            raise ConfigError(
                'Name an endpoint judge "openai:MODEL@URL", such as "openai:qwen@http://localhost:8000/v1". '
                f"The URL goes into reports, so it may hold no password or query: set {_KEY} instead."
            )
        super().__post_init__()

    @property
    def _key_variable(self) -> str:
        """A key for OpenAI is often set for other work, and must not go to whatever the URL is."""
        return "OPENAI_API_KEY" if urlsplit(self._url)[:2] == ("https", "api.openai.com") else _KEY

    @cached_property
    def _client(self) -> OpenAIClient:
        return OpenAIClient(self._url, self._key, TIMEOUT_SECONDS)

    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion:
        with self._lock:
            client, greedy = self._client, self._takes_temperature
        schema = {"name": "ruling", "schema": rubric.schema, "strict": True}
        body: dict[str, Any] = {
            "model": self._model,
            "max_completion_tokens": max_tokens,
            "messages": Prompt(text, system=rubric.instructions).turns,
            "response_format": {"type": "json_schema", "json_schema": schema},
        }
        try:
            return client.complete(body | ({"temperature": 0} if greedy else {}))
        except RequestError as error:
            if not (greedy and error.parameter == "temperature"):
                raise
            self._takes_temperature = False  # reasoning models allow only their default
            return self._complete(rubric, text, max_tokens)


def _is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        reachable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    return reachable and "@" not in parts.netloc and not parts.query
