"""What judges behind an API share: concurrency, second tries, the token count and the care of the key."""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http import HTTPStatus
from threading import Lock

from inkshield.core.cache import Cache
from inkshield.core.errors import JudgeError
from inkshield.core.secrets import without_keys
from inkshield.judges.base import Case, Judge, Question, Ruling
from inkshield.judges.rubrics import RUBRICS, Rubric, fenced

CONCURRENCY = 8
SDK_RETRIES = 4
TIMEOUT_SECONDS = 120.0
# The SDKs do not validate a reply, so a body of the wrong shape fails only where it is read.
MALFORMED_BODY = (ValueError, TypeError, AttributeError, IndexError)

# A cut-off or malformed reply is asked for again with more room, which a model that thinks first needs.
_TOKEN_LIMITS = (512, 4096)
_PROBE = Case("What is two plus two?", "Four.")
_FATAL = {
    HTTPStatus.UNAUTHORIZED: "Check {key}.",
    HTTPStatus.PAYMENT_REQUIRED: "Check the billing of the account behind {key}.",
    HTTPStatus.FORBIDDEN: "Check that {key} may use this model.",
    HTTPStatus.NOT_FOUND: "Check the model's name and the address.",
}


@dataclass(frozen=True)
class Completion:
    """A service's reply. `text` is empty unless the model finished it."""

    text: str = ""
    refused: bool = False
    input_tokens: int = 0
    output_tokens: int = 0


@dataclass(frozen=True)
class Failure:
    """A request that failed even after the SDK's retries. With no `status`, no reply came at all."""

    status: int | None
    message: str

    @property
    def may_pass(self) -> bool:
        """Whether the service is there and only busy."""
        return self.status is not None and (self.status >= 500 or self.status in (408, 409, 429))


class ServiceJudge(Judge):
    def __init__(self, name: str, key_variable: str, cache: Cache | None) -> None:
        super().__init__(name, cache)
        self._key_variable = key_variable
        self._key = os.environ.get(key_variable, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise JudgeError(f"{key_variable} holds a character that no API key has. Set it again.")
        self._spent: Counter[str] = Counter()
        self._lock = Lock()

    @abstractmethod
    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion | Failure:
        """Send one request. Several threads call this at once."""

    def usage(self) -> dict[str, int]:
        return super().usage() | self._spent

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        # When one case raises, `map` cancels those that have not started.
        with ThreadPoolExecutor(CONCURRENCY) as pool:
            return list(pool.map(lambda case: self._rule(RUBRICS[question], case), cases))

    def _rule(self, rubric: Rubric, case: Case) -> Ruling | None:
        for limit in _TOKEN_LIMITS:
            reply = self._send(rubric, case, limit)
            if isinstance(reply, Failure):
                self._check_usable(reply, rubric)
                return None
            if reply.refused:
                return None
            if ruling := rubric.parse(without_keys(reply.text, [self._key])):
                return ruling
        return None

    def _send(self, rubric: Rubric, case: Case, max_tokens: int) -> Completion | Failure:
        reply = self._complete(rubric, fenced(case), max_tokens)
        with self._lock:
            self._spent["calls"] += 1
            if isinstance(reply, Completion):
                self._spent.update(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
        return reply

    def _check_usable(self, failure: Failure, rubric: Rubric) -> None:
        """Raise if no case could succeed. A trivial case tells a bad set-up from one overlong reply."""
        if failure.may_pass:
            return
        remedy = next((text for status, text in _FATAL.items() if status == failure.status), None)
        if remedy is None:
            probe = self._send(rubric, _PROBE, _TOKEN_LIMITS[0])
            if isinstance(probe, Completion) or probe.may_pass:
                return
            remedy = "Check the address, and that the model supports structured output."
        cause = f"got HTTP {failure.status}" if failure.status else "got no reply"
        raise JudgeError(
            f"The judge {self.name!r} {cause}: {without_keys(failure.message, [self._key])[:300]} "
            + remedy.format(key=self._key_variable)
        )
