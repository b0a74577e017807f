"""Models that are asked for text, and whose weights cannot be seen."""

import os
import re
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar, Self, TypeVar

from inkshield.backends.threads import OverdueError, as_finished
from inkshield.core import Cache, Decoding, Generation, Identity, Prompt, Row, Tokenizer
from inkshield.core.config import ModelConfig
from inkshield.core.errors import ConfigError, ModelError, NotApplicableError, ServerError
from inkshield.core.fingerprints import digest
from inkshield.core.secrets import read_api_key, without_keys
from inkshield.core.templates import SWITCHES
from inkshield.core.tokenizer import load_tokenizer
from inkshield.engine import LanguageModel
from inkshield.engine.answers import before_stop, split_reasoning
from inkshield.engine.pipeline import Finished

SEEDS = 2**31
"""Some servers keep the seed in a signed 32-bit integer."""
RESUME = "Finished requests are saved: run the same command again to resume."
_RESUMES_FOR_SECONDS = 12 * 3600
_LONGEST_DETAIL = 600
_PROBE_CHARACTERS = 100
_TOO_MANY_FOR_CHANCE = 4
_NOT_SHOWN = "[reasoning that was not shown]"
_SURROGATE = re.compile(r"[\ud800-\udfff]")

_Fault = TypeVar("_Fault", bound=ServerError)
Outcome = str | Generation | ServerError
"""A reply, or a fault of this one request."""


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
    _timeout: ClassVar[float | None] = None
    """The most seconds that a request may take, unless the model's table says."""
    _unreachable: UnreachableError | None = None
    _has_replied = False

    def reply(self, prompt: Prompt, decoding: Decoding, seed: int) -> str | Generation:
        """The completion. Reasoning is split off and stop strings are applied afterwards."""
        raise ConfigError(f"{type(self).__name__} must define reply(self, prompt, decoding, seed).")

    def connect(self, name: str, table: ModelConfig, cache: Cache | None) -> Self:
        """Take what all back ends read from a model's table. With no `cache`, no output is kept."""
        self.name, self._table, self._shared_cache = name, table, cache or Cache()
        if self._template_args and not self._takes_template_args:
            raise ConfigError(
                f"The back end of {name} cannot pass on `thinking` or `template_args`. Use its own `args`."
            )
        self._faults: dict[Row, ServerError] = {}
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
        variables = {"template_args": self._template_args} if self._template_args else {}
        return replace(own, learnt={**own.learnt, **learnt, **variables})

    @property
    def _template_args(self) -> dict[str, Any]:
        thinking = {} if self._table.thinking is None else dict.fromkeys(SWITCHES, self._table.thinking)
        return thinking | (self._table.template_args or {})

    @property
    def _takes_template_args(self) -> bool:
        return False

    @property
    def _gives_room(self) -> bool:
        """Whether requests ask for more tokens than their limit, for reasoning."""
        return False

    @property
    def _is_repeatable(self) -> bool:
        """Whether a greedy request gets the same reply each time."""
        return True

    def _scope(self) -> object:
        return self.identity, self._freshness

    @cached_property
    def _freshness(self) -> object:
        """What an interrupted run shares with its rerun, unless another model now answers."""
        if self._table.revision or not self._resumes:
            return self._runs_ended()
        row = Row(Prompt("Describe an imaginary animal."), Decoding(max_new_tokens=12, temperature=0), 0)
        self.complete([row], lambda _: None)
        if row.generation is None:
            raise self._faults.pop(row)
        self._expire()
        said = (row.generation.reasoning + row.generation.text)[:_PROBE_CHARACTERS]
        return self._runs_ended(), self._is_repeatable and said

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

    def _failure(self, kind: type[_Fault], cause: str, said: str, resumable: bool) -> _Fault:
        """`cause` is in our words, and `said` in the server's."""
        message = f"{self.name} {cause} {RESUME if resumable and self.cache else ''}"
        message, said = (" ".join(self._without_key(text).split()) for text in (message, said))
        return kind(message, detail=said[:_LONGEST_DETAIL], resumable=resumable)

    def _request(self, row: Row) -> Callable[[], Outcome]:
        """A call that gets the row's reply. Several threads make these, so they must not touch the cache."""
        return partial(self.reply, row.prompt, row.decoding, row.stream % SEEDS)

    def fill(self, rows: Sequence[Row]) -> None:
        """A row that got no reply has "failed". That is not saved, so the next run asks again."""
        super().fill(rows)
        alike: dict[object, list[Row]] = defaultdict(list)
        for row in rows:
            alike[row.prompt.system, row.prompt.chat, row.decoding].append(row)
        # The rows may be those of several cells. When all of a kind fail, the prompts are not to blame.
        kinds = [kind for kind in alike.values() if len({row.prompt for row in kind}) >= _TOO_MANY_FOR_CHANCE]
        faults = {row: self._faults.pop(row) for row in rows if row in self._faults}
        self._has_replied |= any(row.generation for row in rows)
        for kind in kinds if self._has_replied else [rows]:
            if kind and not any(row.generation for row in kind):
                raise next(faults[row] for row in kind if row in faults)
        for row in rows:
            row.generation = row.generation or Generation("", finish_reason="failed")

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        """Save each reply as it comes. A row with a fault of its own is left without a generation."""
        if self._unreachable:
            raise self._unreachable
        workers = min(self._table.concurrency or self.concurrency, len(rows))
        timeout = self._table.timeout or self._timeout
        requests = {row: self._request(row) for row in rows if self._can_send(row)}
        try:
            for row, outcome, seconds in as_finished(requests, workers, timeout):
                row.seconds = seconds / workers
                finished(self._received(row, outcome))
        except OverdueError:
            cause = f"got no whole reply in {timeout:g} seconds. Raise its `timeout`, or lower `concurrency`."
            self._unreachable = self._failure(UnreachableError, cause, "", resumable=True)
            raise self._unreachable from None
        except UnreachableError as error:
            self._unreachable = error
            raise

    def _can_send(self, row: Row) -> bool:
        if _SURROGATE.search(row.prompt.plain):
            cause = "cannot be sent a prompt that holds half a character. Save the data as UTF-8."
            self._faults[row] = self._failure(ServerError, cause, "", resumable=False)
        return row not in self._faults

    def _received(self, row: Row, outcome: Outcome) -> list[Row]:
        """The row with its generation, or none."""
        if not isinstance(outcome, Outcome):
            kind = type(outcome).__name__
            raise ConfigError(f"{self.name} replied with a {kind}. Return a string or a Generation.")
        if not isinstance(outcome, ServerError):
            made = self._finish(row, outcome).generation
            if made and made.finish_reason != "failed":
                return [row]
            outcome = self._failure(ServerError, "gave no reply that can be read.", "", resumable=False)
        row.generation, self._faults[row] = None, outcome
        return []

    def _finish(self, row: Row, reply: str | Generation) -> Row:
        """Give the row its generation, from the reply as it came."""
        reply = Generation(reply, end_known=False) if isinstance(reply, str) else reply
        if _SURROGATE.search(reply.text + reply.reasoning):  # which no tokenizer or file can take
            reply = Generation("", finish_reason="failed")
        reasoning, answer = split_reasoning(self._without_key(reply.text), False if reply.reasoning else None)
        text = before_stop(answer, row.decoding.stop)
        if text != answer:
            reply = replace(reply, finish_reason="stop", end_known=True)
        ids = self.known_tokenizer.encode([text])[0] if self.known_tokenizer else []
        if self._gives_room and len(ids) > row.decoding.max_new_tokens:  # the room was not for the answer
            ids = ids[: row.decoding.max_new_tokens]
            text, reply = self.tokenizer.decode(ids), replace(reply, finish_reason="length", end_known=True)
        reasoning = self._without_key(reply.reasoning) or reasoning
        if reply.finish_reason == "length" and not (reply.text or reasoning):  # its tokens went somewhere
            reasoning = _NOT_SHOWN
        reply = replace(reply, seconds=row.seconds, made_at=time.time() if self._is_live else None)
        row.generation = replace(reply, text=text, token_ids=ids, reasoning=reasoning)
        return row
