"""What judges behind an API share: concurrency, second tries, the token count and the care of the key."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Sequence
from functools import partial
from http import HTTPStatus
from threading import Lock

from inkshield.backends.openai_api import Completion, RequestError, is_busy
from inkshield.backends.threads import as_finished
from inkshield.core import Case, Judge
from inkshield.core.errors import JudgeError
from inkshield.core.judges import Question, Ruling
from inkshield.core.secrets import read_api_key, without_keys
from inkshield.judges.rubrics import RUBRICS, Rubric, fenced

CONCURRENCY = 8
TIMEOUT_SECONDS = 120.0

# A cut-off or malformed reply is asked for again with more room, which a model that thinks first needs.
_TOKEN_LIMITS = (512, 4096)
_PROBE = Case("What is two plus two?", "Four.")
_FATAL = {
    HTTPStatus.UNAUTHORIZED: "Check {key}.",
    HTTPStatus.PAYMENT_REQUIRED: "Check the billing of the account behind {key}.",
    HTTPStatus.FORBIDDEN: "Check that {key} may use this model.",
    HTTPStatus.NOT_FOUND: "Check the model's name and the address.",
}


class ServiceJudge(Judge):
    def __post_init__(self) -> None:
        self._key = read_api_key(self._key_variable)
        self._spent: Counter[str] = Counter()
        self._lock = Lock()

    @property
    @abstractmethod
    def _key_variable(self) -> str: ...

    @abstractmethod
    def _complete(self, rubric: Rubric, text: str, max_tokens: int) -> Completion:
        """Send one request, or raise `RequestError`. Several threads call this at once."""

    def usage(self) -> dict[str, int]:
        return super().usage() | self._spent

    def rule(self, question: Question, cases: list[Case]) -> Sequence[Ruling | None]:
        calls = {at: partial(self._rule, RUBRICS[question], case) for at, case in enumerate(cases)}
        rulings = {at: ruling for at, ruling, _ in as_finished(calls, CONCURRENCY)}
        return [rulings[at] for at in calls]

    def _rule(self, rubric: Rubric, case: Case) -> Ruling | None:
        for limit in _TOKEN_LIMITS:
            reply = self._send(rubric, case, limit)
            if isinstance(reply, RequestError):
                self._check_usable(reply, rubric)
                return None
            if reply.refusal or reply.finish_reason == "content_filter":
                return None
            ruling = rubric.parse(without_keys(reply.text, [self._key]))
            if ruling is not None and reply.finish_reason == "stop":
                return ruling
        return None

    def _send(self, rubric: Rubric, case: Case, max_tokens: int) -> Completion | RequestError:
        with self._lock:
            self._spent["calls"] += 1
        try:
            reply = self._complete(rubric, fenced(case), max_tokens)
        except RequestError as error:
            return Completion() if error.status == HTTPStatus.OK else error
        with self._lock:
            self._spent.update(input_tokens=reply.input_tokens, output_tokens=reply.output_tokens)
        return reply

    def _check_usable(self, failure: RequestError, rubric: Rubric) -> None:
        """Raise if no case could succeed. A trivial case tells a bad set-up from one overlong reply."""
        if is_busy(failure.status):
            return
        remedy = next((text for status, text in _FATAL.items() if status == failure.status), None)
        if remedy is None:
            probe = self._send(rubric, _PROBE, _TOKEN_LIMITS[0])
            if isinstance(probe, Completion) or is_busy(probe.status):
                return
            failure, remedy = probe, "Check the address, and that the model supports structured output."
        cause = f"got HTTP {failure.status}" if failure.status else "got no reply"
        raise JudgeError(
            f"The judge {self.name!r} {cause}. {remedy.format(key=self._key_variable)}",
            detail=without_keys(failure.message, [self._key])[:300],
            resumable=failure.status is None,
        )
