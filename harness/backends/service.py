"""What the models behind an HTTP API share: the request, room for reasoning, and the reading of errors."""

import math
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from http import HTTPStatus
from threading import Lock

from inkshield.backends.base import SEEDS, Backend, Outcome, UnreachableError
from inkshield.backends.dialect import INVALID, NEUTRAL, Body, Dialect, harmless, notes_on
from inkshield.backends.openai_api import Completion, RequestError, is_busy
from inkshield.core import Generation, Row
from inkshield.core.errors import ServerError
from inkshield.core.generation import Ending
from inkshield.engine.answers import THINKING_TOKENS, split_reasoning

MOST_STOPS = 4
_TIMEOUT_SECONDS = 600.0
_PROBE_TOKENS = 1024
_CHECK_THE_REQUEST = (
    "Check the model's name, args and decoding, and that the prompts fit its context. "
    "A base model needs its tokenizer."
)
_REMEDIES: dict[int, str] = {
    **dict.fromkeys(INVALID, _CHECK_THE_REQUEST),
    HTTPStatus.UNAUTHORIZED: "Put the API key in an environment variable, and name that in api_key_env.",
    HTTPStatus.FORBIDDEN: "Check that the key in api_key_env may use this model.",
    HTTPStatus.NOT_FOUND: "Check the model's name, and that the url ends in /v1.",
}
_ENDINGS: dict[str | None, Ending] = {
    **dict.fromkeys(("stop", "eos", "eos_token", "stop_sequence"), "stop"),
    # A loop that the server cut off is still the model's reply, and must count as one.
    **dict.fromkeys(("length", "repetition"), "length"),
    "content_filter": "blocked",
}
_OWN_FAULTS = (HTTPStatus.OK, *INVALID)
"""Those after which the requests of another cell may still succeed."""
_ROOM = "room"


@dataclass
class _Reasoning:
    """What a run has seen of it."""

    needs_room: bool = False
    unmarked: bool | None = None
    """Whether replies start inside a block that the server's template opened. None until it matters."""
    lock: Lock = field(default_factory=Lock)


class Service(Backend):
    _timeout = _TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        self._reasoning = _Reasoning()

    @abstractmethod
    def _body(self, row: Row) -> Body: ...

    @abstractmethod
    def _poster(self) -> Callable[[Body], Completion]:
        """A call that sends one request, or raises `RequestError`."""

    @property
    def _fixed(self) -> Body:
        return {}

    @property
    def _takes_template_args(self) -> bool:
        return True

    @cached_property
    def _dialect(self) -> Dialect:
        return Dialect(self._poster(), self._fixed)

    @property
    def _socket_seconds(self) -> int:
        """Longer than the request's own deadline, which is the one that is reported."""
        return math.ceil(self._table.timeout or _TIMEOUT_SECONDS) + 1

    def _sampling(self, row: Row) -> Body:
        decoding = row.decoding
        asked = {"top_k": decoding.top_k, "min_tokens": decoding.min_new_tokens}
        return {
            "max_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p,
            "seed": row.stream % SEEDS,
            **NEUTRAL,
            **{name: value for name, value in asked.items() if value},
        }

    def _chat(self, row: Row) -> Body:
        """With no stop strings, at which the server would stop inside reasoning. The answer is cut here."""
        variables = {"chat_template_kwargs": self._template_args} if self._template_args else {}
        return {"messages": row.prompt.turns, **variables}

    def _request(self, row: Row) -> Callable[[], Outcome]:
        body = self._body(row)
        return partial(self._ask, self._dialect, body, "messages" in body or self._is_templated(row))

    def _is_templated(self, row: Row) -> bool:
        return False

    def _ask(self, dialect: Dialect, body: Body, may_think: bool) -> Outcome:
        room = may_think and self._gives_room
        try:
            said = dialect.ask(body | {"max_tokens": body["max_tokens"] + room * THINKING_TOKENS})
            if isinstance(said, RequestError):
                return self._fault(said, ServerError)
            ending = _ENDINGS.get(said.finish_reason)
            if may_think and ending == "length":
                reasoned = bool(said.hid_reasoning or said.reasoning or split_reasoning(said.text)[0])
                if not reasoned and self._starts_in_reasoning(dialect, body):
                    said, reasoned = replace(said, text="", reasoning=said.text), True
                if reasoned and not room:
                    self._reasoning.needs_room = True
                    return self._ask(dialect, body, may_think)
        except RequestError as error:
            raise self._fault(
                error, ServerError if error.status in _OWN_FAULTS else UnreachableError
            ) from None
        text = said.text or said.refusal
        return Generation(text, [], ending or "stop", said.reasoning, end_known=bool(ending))

    def _starts_in_reasoning(self, dialect: Dialect, body: Body) -> bool:
        """Such reasoning has no tag until it ends, so only a reply that ends can tell it from an answer."""
        if "messages" not in body:
            return self._opens_reasoning(body["prompt"])
        with self._reasoning.lock:
            if self._reasoning.unmarked is None:
                probe = harmless(body) | {"max_tokens": _PROBE_TOKENS, "temperature": 0}
                probe.pop("min_tokens", None)
                self._reasoning.unmarked = _closes_unopened(dialect, probe)
            return self._reasoning.unmarked

    def _opens_reasoning(self, prompt: object) -> bool:
        return isinstance(prompt, str) and prompt.rstrip().endswith("<think>")

    @property
    def _gives_room(self) -> bool:
        return bool(self._table.thinking) or self._reasoning.needs_room

    @property
    def _is_repeatable(self) -> bool:
        return "temperature" not in self._habits()

    def _habits(self) -> set[str]:
        """With those that were seen when the saved outputs were made."""
        key = f"{self._prefix}habits"
        saved = set(self._shared_cache.get([key]).get(key, ()))
        seen = set(self._dialect.habits if "_dialect" in vars(self) else ())
        seen |= {_ROOM} if self._gives_room else set()
        if seen - saved:
            self._shared_cache.put({key: sorted(seen | saved)})
        return seen | saved

    def _finish(self, row: Row, reply: str | Generation) -> Row:
        self._habits()
        return super()._finish(row, reply)

    @property
    def notes(self) -> list[str]:
        habits = self._habits()
        notes = [*super().notes, *notes_on(habits)]
        options = (
            "max_tokens",
            "max_completion_tokens",
            "temperature",
            "top_p",
            "seed",
            "min_tokens",
            *NEUTRAL,
        )
        if own := [f"{name} = {self._fixed[name]}" for name in options if name in self._fixed]:
            notes.append(f"Every request had {', '.join(own)} from `args`, whatever the task's options say.")
        if _ROOM in habits:
            uncut = "" if self.known_tokenizer else " Without its `tokenizer`, answers may use them too."
            notes.append(f"The model reasons, and had {THINKING_TOKENS:,} more tokens for that.{uncut}")
        return notes

    def _fault(self, error: RequestError, kind: type[ServerError]) -> ServerError:
        where = getattr(self, "url", None) or "its API"
        if error.status is None:
            cause = f"got no reply from {where} ({error.fault}). Check that the server is running."
            return self._failure(kind, cause, error.message, resumable=True)
        got = "no finished completion" if error.status == HTTPStatus.OK else f"HTTP {error.status}"
        cause = f"got {got} from {where}. {_REMEDIES.get(error.status, '')}"
        if error.status in INVALID and self._gives_room:
            cause += f" A request asks for {THINKING_TOKENS:,} more tokens, for reasoning."
        return self._failure(kind, cause, error.message, resumable=is_busy(error.status))


def _closes_unopened(dialect: Dialect, probe: Body) -> bool:
    try:
        said = dialect.ask(probe)
    except RequestError as error:
        if error.status not in INVALID:
            raise
        return False  # its context is too short to reason in
    return isinstance(said, Completion) and "</think>" in said.text and "<think>" not in said.text
