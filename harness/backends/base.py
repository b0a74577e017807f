"""Models that are asked for text, and whose weights cannot be seen."""

import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import ClassVar, Self

from inkshield.core import Cache, Decoding, Generation, Identity, Prompt, Row, Tokenizer
from inkshield.core.config import ModelConfig
from inkshield.core.errors import ConfigError, ModelError, NotApplicableError, ServerError
from inkshield.core.fingerprints import digest
from inkshield.core.secrets import read_api_key, without_keys
from inkshield.core.tokenizer import load_tokenizer
from inkshield.engine import LanguageModel
from inkshield.engine.answers import before_stop, split_reasoning
from inkshield.engine.pipeline import Finished

SEEDS = 2**31
"""Some servers keep the seed in a signed 32-bit integer."""
RESUME = "Finished requests are saved: run the same command again to resume."
_RESUMES_FOR_SECONDS = 12 * 3600
_LONGEST_DETAIL = 600


class UnreachableError(ServerError):
    """No request will get through, so none is tried after it."""


class Backend(LanguageModel):
    """Define `reply`. It has a tokenizer only if one can be found, and works without as far as it can."""

    concurrency: ClassVar[int] = 1
    """How many threads call `reply` at once, unless the model's table says."""
    _resumes: ClassVar[bool] = False
    """Whether to keep the outputs of an unfinished run, at the cost of one request to see who answers."""
    _is_live: ClassVar[bool] = True
    """Whether a reply is made when it is asked for."""
    _unreachable: UnreachableError | None = None

    def reply(self, prompt: Prompt, decoding: Decoding, seed: int) -> str | Generation:
        """The completion. Reasoning is split off and stop strings are applied afterwards."""
        raise ConfigError(f"{type(self).__name__} must define reply(self, prompt, decoding, seed).")

    def connect(self, name: str, table: ModelConfig, cache: Cache | None) -> Self:
        """Take what all back ends read from a model's table. With no `cache`, no output is kept."""
        self.name, self._table, self._shared_cache = name, table, cache or Cache()
        self.cache = cache if table.revision or self._resumes or not cache else Cache.temporary()
        return self

    @property
    def api_key(self) -> str:
        """From the variable that the model's table names in `api_key_env`. Empty if it names none."""
        variable = self._table.api_key_env
        if variable and not read_api_key(variable):
            raise ConfigError(f"The api_key_env of {self.name} is {variable}. Set it to the API key.")
        return read_api_key(variable) if variable else ""

    @cached_property
    def known_tokenizer(self) -> Tokenizer | None:
        """The one that was named, or else the model's if its name is a folder or a hub id."""
        named, model = self._table.tokenizer, self._table.name
        if named:
            return load_tokenizer(named, cache=self._shared_cache)
        with suppress(ModelError):
            if model and ("/" in model or Path(model).is_dir()):
                return load_tokenizer(model, cache=self._shared_cache)
        return None

    @property
    def tokenizer(self) -> Tokenizer:
        if self.known_tokenizer is None:
            raise NotApplicableError(
                f"This needs the tokenizer of {self.name}. Set its `tokenizer` to a hub id or a folder."
            )
        return self.known_tokenizer

    @property
    def identity(self) -> Identity:
        own, tokenizer = super().identity, self.known_tokenizer
        learnt = {"revision": self._table.revision, "tokenizer": tokenizer and tokenizer.snapshot.fingerprint}
        return replace(own, learnt={**own.learnt, **learnt})

    def _scope(self) -> object:
        return self.identity, self._freshness

    @cached_property
    def _freshness(self) -> object:
        """What an interrupted run shares with its rerun, unless another model now answers."""
        if self._table.revision or not self._resumes:
            return self._runs_ended()
        row = Row(Prompt("Describe an imaginary animal."), Decoding(max_new_tokens=12, temperature=0), 0)
        self.complete([row], lambda _: None)
        assert row.generation
        self._expire()
        return self._runs_ended(), row.generation.reasoning + row.generation.text

    def _expire(self) -> None:
        """The probe sees few changes of a server, so a run that never ends must not keep its outputs."""
        key, now = f"{self._prefix}began", time.time()
        began = self._shared_cache.get([key]).get(key)
        if began is not None and abs(now - began) <= _RESUMES_FOR_SECONDS:
            return
        if began is not None:
            self.discard_outputs()
        self._shared_cache.put({key: now})

    @property
    def _prefix(self) -> str:
        return f"{self._counter}/"

    def _runs_ended(self) -> int:
        return int(self._shared_cache.get([self._counter]).get(self._counter, 0))

    @cached_property
    def _counter(self) -> str:
        return digest("runs ended", self.identity)

    def discard_outputs(self) -> None:
        """Delete them. The count also keeps later runs from those that are still under way."""
        self._shared_cache.drop(self._prefix)
        self._shared_cache.put({self._counter: self._runs_ended() + 1})

    def _without_key(self, text: str) -> str:
        return without_keys(text, self._keys)

    @cached_property
    def _keys(self) -> list[str]:
        """Libraries read variables of their own, such as OPENAI_API_KEY."""
        found = [value.strip() for name, value in os.environ.items() if name.endswith("_API_KEY")]
        return [self.api_key, *found]

    def _failure(self, kind: type[ServerError], cause: str, said: str, resumable: bool) -> ServerError:
        """`cause` is in our words, and `said` in the server's."""
        message = f"{self.name} {cause} {RESUME if resumable and self.cache else ''}"
        message, said = (" ".join(self._without_key(text).split()) for text in (message, said))
        return kind(message, detail=said[:_LONGEST_DETAIL], resumable=resumable)

    def _request(self, row: Row) -> Callable[[], str | Generation]:
        """A call that gets the row's reply. Several threads make these, so they must not touch the cache."""
        return partial(self.reply, row.prompt, row.decoding, row.stream % SEEDS)

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        """Save each reply as it comes. After a failure nothing new is sent, and the rest are awaited."""
        if self._unreachable:
            raise self._unreachable
        workers = min(self._table.concurrency or self.concurrency, len(rows))
        failures: list[Exception] = []

        def attempt(row: Row, request: Callable[[], str | Generation]) -> str | Generation | None:
            if failures:
                return None
            began = time.perf_counter()
            try:
                return _checked(request(), self.name)
            except Exception as error:
                failures.append(error)
                return None
            finally:
                row.seconds = (time.perf_counter() - began) / workers

        requests = {row: self._request(row) for row in rows}
        pool = ThreadPoolExecutor(workers)
        try:
            waiting = {pool.submit(attempt, row, request): row for row, request in requests.items()}
            for future in as_completed(waiting):
                if (reply := future.result()) is not None:
                    finished([self._finish(waiting[future], reply)])
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failures:
            self._unreachable = failures[0] if isinstance(failures[0], UnreachableError) else None
            raise failures[0]

    def _finish(self, row: Row, reply: str | Generation) -> Row:
        """Give the row its generation, from the reply as it came."""
        reply = Generation(reply, end_known=False) if isinstance(reply, str) else reply
        reasoning, answer = split_reasoning(self._without_key(reply.text))
        text = before_stop(answer, row.decoding.stop)
        if text != answer:
            reply = replace(reply, finish_reason="stop", end_known=True)
        ids = self.known_tokenizer.encode([text])[0] if self.known_tokenizer else []
        reasoning = self._without_key(reply.reasoning) or reasoning
        reply = replace(reply, seconds=row.seconds, made_at=time.time() if self._is_live else None)
        row.generation = replace(reply, text=text, token_ids=ids, reasoning=reasoning)
        return row


def _checked(reply: object, name: str) -> str | Generation:
    if not isinstance(reply, str | Generation):
        raise ConfigError(f"{name} replied with a {type(reply).__name__}. Return a string or a Generation.")
    return reply
