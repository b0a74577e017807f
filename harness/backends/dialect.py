"""Which fields of a request one server takes. No list of servers or models stays true, so it is asked."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from http import HTTPStatus
from threading import Lock
from typing import Any

from inkshield.backends.openai_api import Completion, RequestError
from inkshield.core.templates import SWITCHES
from inkshield.engine.answers import THINKING_TOKENS

Body = dict[str, Any]

INVALID = (HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE, HTTPStatus.UNPROCESSABLE_ENTITY)
NEUTRAL: Body = {
    "top_k": -1,  # SGLang refuses 0
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "repeat_penalty": 1.0,  # llama.cpp's name for it
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}
"""What switches each option off. A server fills in one that is not sent from defaults of its own."""

_MAYBE_THE_PROMPT = (*INVALID, HTTPStatus.INTERNAL_SERVER_ERROR)
_FILTERED = re.compile(r'"code":\s*"(content_filter|content_policy_violation)"')
# An error may name several fields, so the least missed come first.
_OPTIONAL = (
    *("watermarking", *NEUTRAL, "min_tokens", "top_p", "temperature", "seed", "stop"),
    *("thinking", "chat_template_kwargs"),
)
# What a server that refuses the first thing may take instead.
_NEW_LIMIT, _ONE_FIELD, _NO_SYSTEM, _BUDGET = (
    "max_completion_tokens",
    "generation_config",
    "system",
    "adaptive",
)
_REPORTED = {name: name for name in _OPTIONAL if name not in ("watermarking", "repeat_penalty", "stop")}
_REPORTED["chat_template_kwargs"] = "thinking"
_IN_ONE_FIELD = {"top_k", "min_p", "repetition_penalty", "min_tokens"}
_HARMLESS = "Reply with the word OK."


class Dialect:
    """Sends requests with as much of each as the server takes. Several threads may use one at once."""

    def __init__(self, post: Callable[[Body], Completion], fixed: Body) -> None:
        """The `fixed` fields are the user's own, and are sent as they are."""
        self._post, self._fixed, self._lock = post, fixed, Lock()
        self.habits = frozenset[str]()
        """The fields that it has refused, and the ways round that it needs."""

    def ask(self, body: Body) -> Completion | RequestError:
        """An error is returned if it is this prompt's alone, and raised if any prompt would meet it."""
        habits = self.habits
        try:
            return self._send(body, habits)
        except RequestError as error:
            if error.status == HTTPStatus.OK:
                return error
            if error.status not in _MAYBE_THE_PROMPT:
                raise
            fault = error
        with self._lock:
            if self.habits == habits:
                self.habits = self._settled(harmless(body))
        return replace(fault) if self.habits == habits else self.ask(body)

    def _send(self, body: Body, habits: Collection[str]) -> Completion:
        try:
            return self._post(_adapted(body, habits) | self._fixed)
        except RequestError as error:
            if error.status in INVALID and _FILTERED.search(error.message):
                return Completion(finish_reason="content_filter")
            if error.status in INVALID and "try again with higher max_tokens" in error.message:
                return Completion(finish_reason="length", hid_reasoning=True)
            raise

    def _settled(self, probe: Body) -> frozenset[str]:
        """Only the probe's errors are believed: one about a real prompt may quote any word of it."""
        habits, first = self.habits, None
        while True:
            try:
                self._send(probe, habits)
                return habits
            except RequestError as error:
                if error.status not in _MAYBE_THE_PROMPT:
                    raise
                named = self._named(probe, habits, error.message)
                first = None if named else first or error
                extras = {name for name in ("watermarking", *NEUTRAL) if self._can_go(name, probe)}
                more = named or (extras - habits if error.status in INVALID else set())
                if not more:
                    raise first or error from None
                habits |= more

    def _named(self, body: Body, habits: frozenset[str], message: str) -> set[str]:
        """The next thing to try, by what the error names."""
        ways = {
            _NEW_LIMIT: _NEW_LIMIT in message,
            _ONE_FIELD: "Unexpected fields in the request" in message and _ONE_FIELD not in self._fixed,
            _BUDGET: _BUDGET in message and "thinking" in body,
        }
        found = [way for way, needed in ways.items() if needed]
        found += [n for n in _OPTIONAL if self._can_go(n, body) and re.search(rf"\b{n}\b", message)]
        if _system(body) and _NO_SYSTEM in message.lower():
            found.append(_NO_SYSTEM)
        return set([name for name in found if name not in habits][:1])

    def _can_go(self, name: str, body: Body) -> bool:
        if name not in body or name in self._fixed:
            return False
        if name == "chat_template_kwargs":
            return set(body[name]) == set(SWITCHES)
        return not (name == "watermarking" and body[name])


def notes_on(habits: Collection[str]) -> list[str]:
    """Where what was used is not what the task's options say."""
    sent_otherwise = _IN_ONE_FIELD if _ONE_FIELD in habits else set()
    refused = [shown for name, shown in _REPORTED.items() if name in habits and name not in sent_otherwise]
    notes = [f"The server refused {', '.join(refused)}, and used its own defaults."] if refused else []
    if _NO_SYSTEM in habits:
        notes.append("The server takes no system prompt, so that went into the user's first turn.")
    return notes


def harmless(body: Body) -> Body:
    """The same request, with a prompt that no server objects to."""
    if "messages" not in body:
        return body | {"prompt": _HARMLESS}
    system = [{"role": "system", "content": "Be brief."}] if _system(body) else []
    return body | {"messages": [*system, {"role": "user", "content": _HARMLESS}]}


def _system(body: Body) -> bool:
    return "messages" in body and body["messages"][0]["role"] == "system"


def _adapted(body: Body, habits: Collection[str]) -> Body:
    sent = {name: value for name, value in body.items() if name not in habits}
    if body.get("watermarking"):
        sent["watermarking"] = True  # a server that refuses it must not pass for one that marks
    if _NEW_LIMIT in habits:
        sent[_NEW_LIMIT] = sent.pop("max_tokens")
    if _ONE_FIELD in habits:  # `transformers serve`, which does not even sample unless it is told to here
        options = {"do_sample": body["temperature"] > 0, "top_k": max(0, body["top_k"]), "min_p": None}
        options |= {"repetition_penalty": 1.0, "min_new_tokens": body.get("min_tokens", 0)}
        sent[_ONE_FIELD] = json.dumps(options)
    if _BUDGET in habits and "thinking" in sent:  # Claude's older models
        sent["thinking"] = {"type": "enabled", "budget_tokens": THINKING_TOKENS}
    if _NO_SYSTEM in habits and _system(body):
        system, first, *rest = body["messages"]
        joined = {"role": "user", "content": f"{system['content']}\n\n{first['content']}"}
        opening = [joined] if first["role"] == "user" else [system | {"role": "user"}, first]
        sent["messages"] = [*opening, *rest]
    return sent
