"""Models that are asked for text, and whose weights cannot be seen."""

import os
import sys
import time
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace
from functools import cached_property
from typing import Any

from inkshield.adapter.text_model import Reply, TextModel
from inkshield.core.cache import Cache
from inkshield.core.config import ModelConfig
from inkshield.core.errors import ConfigError, ModelError
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.generation import Decoding, Prompt
from inkshield.core.secrets import without_keys
from inkshield.engine import Tokenizer
from inkshield.engine.model import Finished, Job
from inkshield.running.backends import RESUME, end_run, run_number

DEFAULT_CONCURRENCY = 8
SEEDS = 2**31
"""Some servers keep the seed in a signed 32-bit integer."""

_SIGNATURE = Job(Prompt("Describe an imaginary animal."), Decoding(max_new_tokens=12, temperature=0), 0)


class Unreachable(ModelError):
    """No request will get through, so none is tried after it."""


class RemoteModel(TextModel):
    def __init__(
        self,
        name: str,
        settings: ModelConfig,
        cache: Cache | None,
        find_tokenizer: Callable[[], Tokenizer | None],
    ) -> None:
        super().__init__(name, cache, find_tokenizer)
        self.settings = settings
        self._unreachable: Unreachable | None = None

    @cached_property
    def api_key(self) -> str:
        if not (variable := self.settings.api_key_env):
            return ""
        key = os.environ.get(variable, "").strip()
        if not (key and key.isascii() and key.isprintable()):
            raise ConfigError(f"The api_key_env of {self.name} is {variable}. Set it to the API key.")
        return key

    def without_key(self, text: str) -> str:
        return without_keys(text, self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        """lm-eval's back ends read variables of their own, such as OPENAI_API_KEY."""
        found = [value.strip() for name, value in os.environ.items() if name.endswith("_API_KEY")]
        return [self.api_key, *found]

    @cached_property
    def fingerprint(self) -> str:
        settings, tokenizer = self.settings, self.known_tokenizer
        return digest(
            [settings.url, settings.backend, settings.name, settings.args],
            settings.revision or self._signature(),
            run_number(settings, self.cache) if self.cache else None,
            tokenizer and tokenizer.snapshot.fingerprint,
            source_digest(sys.modules["inkshield.adapter"]),
        )

    def _signature(self) -> object:
        """What an interrupted run shares with its rerun, unless another model now answers."""
        if self.cache is None:
            return os.urandom(16).hex()
        said: list[str] = []
        self.complete([_SIGNATURE], lambda made: said.append(made[0].reasoning + made[0].text))
        return said

    def discard_outputs(self) -> None:
        """They came from a server that was set up wrongly, and must not outlive its repair."""
        if self.cache:
            end_run(self.settings, self.cache)

    def describe(self) -> dict[str, Any]:
        return self.settings.model_dump(
            include={"url", "backend", "name", "revision", "tokenizer", "args"}, exclude_none=True
        )

    def failure(self, cause: str, remedy: str = "") -> str:
        resume = RESUME if self.cache else ""
        return " ".join(f"{self.name} {self.without_key(cause)[:400]} {remedy} {resume}".split())

    @abstractmethod
    def request(self, job: Job) -> Any:
        """What `send` takes."""

    @abstractmethod
    def send(self, request: Any) -> Reply:
        """Several threads call this at once, so it must not touch the cache."""

    def complete(self, jobs: Sequence[Job], finished: Finished) -> None:
        """Save each reply as it comes. After a failure nothing new is sent, and the rest are awaited."""
        if self._unreachable:
            raise self._unreachable
        workers = min(self.settings.concurrency or DEFAULT_CONCURRENCY, len(jobs))
        failures: list[ModelError] = []

        def attempt(request: Any) -> Reply | None:
            if failures:
                return None
            began = time.perf_counter()
            try:
                reply = self.send(request)
            except ModelError as error:
                failures.append(error)
                return None
            seconds = (time.perf_counter() - began) / workers
            return replace(reply, text=self.without_key(reply.text), seconds=seconds)

        requests = [self.request(job) for job in jobs]
        pool = ThreadPoolExecutor(workers)
        try:
            places = {pool.submit(attempt, request): place for place, request in enumerate(requests)}
            for future in as_completed(places):
                if reply := future.result():
                    finished({places[future]: self.generation(reply, jobs[places[future]].decoding)})
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            self._unreachable = failures[0] if isinstance(failures[0], Unreachable) else None
            raise failures[0]
