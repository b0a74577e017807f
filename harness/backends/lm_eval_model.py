"""One of lm-eval's own models as a back end. lm-eval is imported only when one is used."""

import io
import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Self

from inkshield.backends.anthropic_api import as_message_request, read_message
from inkshield.backends.base import SEEDS, Outcome, UnreachableError
from inkshield.backends.dialect import Body
from inkshield.backends.openai_api import Completion, RequestError, is_busy, read_completion
from inkshield.backends.service import MOST_STOPS, Service
from inkshield.core import Decoding, Generation, Prompt, Row, templates
from inkshield.core.errors import (
    ConfigError,
    InkshieldError,
    ModelError,
    NotApplicableError,
    ServerError,
    unknown,
    withheld,
)
from inkshield.core.fingerprints import digest
from inkshield.engine import backend
from inkshield.engine.answers import THINKING_TOKENS, split_reasoning
from inkshield.engine.pipeline import Finished

BUILT_IN = ("local", "endpoint", "recorded", "lm_eval")
"""Each is chosen by keys of its own in a model's table, and not by `backend`."""

_SAVED_EVERY = 256
# Back ends are told apart by the names of their base classes, since importing them needs their libraries.
_PATHS = {
    "AnthropicChat": "/messages",
    "LocalChatCompletion": "/chat/completions",
    "LocalCompletionsAPI": "/completions",
}
_SENT_FROM_HERE = ("lm_eval.models.openai_completions", "lm_eval.models.anthropic_llms")
"""The APIs whose requests are written here: lm-eval fixes their fields, and hides why a reply ended."""
_ONLY_CHAT = {"AnthropicChat", "LocalChatCompletion"}
_MIN_TOKENS = {"HFLM": "min_new_tokens", "SGLangLM": "min_new_tokens", "VLLM": "min_tokens"}
_NO_REPLY = re.compile("Connect|Timeout|ChunkedEncoding")  # every HTTP client has classes of its own
_HARMLESS_WARNINGS = (
    "Context length (",
    "Some contexts exceeded",
    "API returned null",
    "Cannot determine EOS",
)
_CHECK_THE_TABLE = "Check its name and args, and lm-eval's extras."


@backend("lm_eval", version=2)
@dataclass(kw_only=True, eq=False)
class LmEvalModel(Service):
    """Any model that lm-eval's --model takes."""

    concurrency, _resumes = 8, True

    backend: str
    model: str | None = None
    url: str | None = None
    args: dict[str, Any] = field(default_factory=dict)
    """Its --model_args."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self._given: Any = None
        self._templated = False
        self._template_habits: dict[str, bool] = {}

    def adopt(self, lm: Any, templated: bool) -> Self:
        """Use a model that lm-eval has built already. `templated` says that it has a chat template."""
        self._given, self._templated = lm, templated
        return self

    @cached_property
    def _class(self) -> Any:
        from lm_eval.api.registry import get_model
        from lm_eval.models import MODEL_MAPPING

        try:
            return type(self._given) if self._given else get_model(self.backend)
        except ValueError:
            own = [name for name in backend.all() if name not in BUILT_IN]
            raise ConfigError(unknown("backend", self.backend, [*MODEL_MAPPING, *own])) from None
        except ImportError as error:
            raise ModelError(f"The backend {self.backend!r} lacks a library: {error}.") from None

    @cached_property
    def _kinds(self) -> set[str]:
        return {kind.__name__ for kind in self._class.__mro__}

    @property
    def _is_sent_here(self) -> bool:
        return "TemplateAPI" in self._kinds and self._class.__module__ in _SENT_FROM_HERE

    @property
    def _takes_template_args(self) -> bool:
        if "AnthropicChat" in self._kinds:
            return self._is_sent_here and not self._table.template_args
        return self._is_sent_here or not self._kinds & _ONLY_CHAT

    @cached_property
    def lm(self) -> Any:
        if self._given:
            return self._given
        kind, arguments = self._class, {"tokenizer": self._table.tokenizer, "base_url": self._address()}
        if "TemplateAPI" in self._kinds:
            arguments["model"] = self.model
        else:
            arguments |= {"pretrained": self._table.name and self.model, "revision": self._table.revision}
        if self.api_key:
            kind = type(kind.__name__, (kind,), {"api_key": self.api_key})
        with self._explained(starting=True):
            return kind(**{name: value for name, value in arguments.items() if value} | self.args)

    def _address(self) -> str | None:
        """lm-eval wants the whole path, which follows from a url that ends in /v1."""
        url = self.url and self.url.rstrip("/")
        if url and url.endswith("/v1"):
            return url + next((path for kind, path in _PATHS.items() if kind in self._kinds), "")
        return url

    def release(self) -> None:
        vars(self).pop("lm", None)

    @property
    def notes(self) -> list[str]:
        notes = super().notes
        if self._kinds & _ONLY_CHAT:
            notes.append("This back end takes only chat, so a text to continue is sent as a user's turn.")
        elif not (self._templated or self.known_tokenizer):
            notes.append(
                "The model's tokenizer is unknown, so no chat template was applied. "
                "If it is a chat model, name its `tokenizer`."
            )
        if self.known_tokenizer and not self._is_sent_here:
            notes.append("lm-eval does not say why a reply ended: truncated_rate comes from its length.")
        return notes

    def context(self, prompt: Prompt) -> Any:
        """The prompt in the form that the back end takes, under the chat template if there is one."""
        with templates.templating(self.name):
            return self._context(prompt)

    def _context(self, prompt: Prompt) -> Any:
        if self._kinds & _ONLY_CHAT:
            return self.lm.apply_chat_template(prompt.turns)
        if not prompt.chat:
            return prompt.plain
        own = vars(self.lm).get("tokenizer")
        text = None
        if getattr(own, "chat_template", None):
            text = self._rendered(own, prompt)
        elif self._templated:
            text = self.lm.apply_chat_template(prompt.turns)
        if not isinstance(text, str):  # a completions API hands the turns back untouched
            if not (self.known_tokenizer and self.known_tokenizer.has_chat_template):
                return prompt.plain
            text = self._rendered(self.known_tokenizer.pretrained, prompt)
        if prompt.system and prompt.system.strip() not in text:  # lm-eval drops it and carries on
            raise NotApplicableError(f"The chat template of {self.name} takes no system prompt.")
        return text

    def _rendered(self, tokenizer: Any, prompt: Prompt) -> str:
        """As for a local model: lm-eval would drop a system prompt, and let the template print the date."""
        self._template_habits = self._template_habits or templates.habits_of(tokenizer)
        thinking = self._table.thinking
        if thinking is None:
            thinking = getattr(self.lm, "enable_thinking", None)
        variables = (getattr(self.lm, "chat_template_args", None) or {}) | self._template_args
        return templates.render(tokenizer, self._template_habits, prompt.turns, thinking, variables, True)

    def _is_templated(self, row: Row) -> bool:
        return row.prompt.chat and self.context(row.prompt) != row.prompt.plain

    def _body(self, row: Row) -> Body:
        lm, body = self.lm, self._sampling(row)
        if "AnthropicChat" in self._kinds:
            return {"model": lm.model, "messages": row.prompt.turns, **self._for_claude(row.decoding)}
        if self._kinds & _ONLY_CHAT:
            return {"model": lm.model, **body, **self._chat(row)}
        prompt = self.context(row.prompt)
        if lm.tokenized_requests:  # so that the server adds no start token of its own
            prompt = lm.tok_encode(prompt, add_special_tokens=lm.add_bos_token)
        stops = [] if self._is_templated(row) else row.decoding.stop
        stops = list(filter(None, [lm.eos_string, *stops]))[:MOST_STOPS]
        return {"model": lm.model, **body, "prompt": prompt} | ({"stop": stops} if stops else {})

    def _for_claude(self, decoding: Decoding) -> Body:
        """It truncates nothing unasked, and some of its models refuse top_p beside temperature."""
        thinking = self._table.thinking
        body = {
            "max_tokens": decoding.max_new_tokens,
            "temperature": decoding.temperature,
            "top_p": decoding.top_p if decoding.top_p < 1 else None,
            "top_k": decoding.top_k or None,
            "thinking": None if thinking is None else {"type": "adaptive" if thinking else "disabled"},
        }
        return {name: value for name, value in body.items() if value is not None}

    def _poster(self) -> Callable[[Body], Completion]:
        with self._explained(starting=True):
            return partial(self._post, self.lm, self.lm.header)

    def _post(self, lm: Any, headers: dict[str, str], body: Body) -> Completion:
        import requests
        from requests.adapters import HTTPAdapter
        from urllib3 import Retry

        claude = "AnthropicChat" in self._kinds
        busy = list(filter(is_busy, range(400, 600)))
        retry = Retry(
            lm.max_retries - 1,
            allowed_methods=None,
            status_forcelist=busy,
            backoff_factor=1,
            raise_on_status=False,
        )
        with requests.Session() as session:
            session.mount(lm.base_url, HTTPAdapter(max_retries=retry))
            try:
                got = session.post(
                    lm.base_url,
                    json=as_message_request(body) if claude else body,
                    headers=headers,
                    verify=lm.verify_certificate,
                    timeout=self._socket_seconds,
                )
            except requests.RequestException as error:
                raise RequestError(None, str(error), fault=type(error).__name__) from None
        if not got.ok:
            raise RequestError(got.status_code, got.text)
        return read_message(got.content) if claude else read_completion(got.content)

    def _opens_reasoning(self, prompt: object) -> bool:
        text = self.lm.decode_batch([prompt[-8:]])[0] if isinstance(prompt, list) else prompt
        return super()._opens_reasoning(text)

    def _instance(self, row: Row) -> Any:
        from lm_eval.api.instance import Instance

        options = self._gen_kwargs(row.decoding)
        if self._gives_room and self._is_templated(row):
            options |= {"max_gen_toks": row.decoding.max_new_tokens + THINKING_TOKENS, "until": []}
        like_openai = "LocalCompletionsAPI" in self._kinds and "AnthropicChat" not in self._kinds
        if like_openai and not row.decoding.stop:
            options["stop"] = None  # in place of lm-eval's empty list, which transformers' server refuses
        if like_openai or "VLLM" in self._kinds:
            options["seed"] = row.stream % SEEDS  # their one default seed would make all samples alike
        return Instance("generate_until", {}, (self.context(row.prompt), options), 0)

    def _gen_kwargs(self, decoding: Decoding) -> dict[str, Any]:
        options = {
            "until": list(decoding.stop),
            "max_gen_toks": decoding.max_new_tokens,
            "do_sample": decoding.temperature > 0,
            "temperature": decoding.temperature,
        }
        # transformers would fill these from the model's defaults, with a top_k of 50.
        explicit = "HFLM" in self._kinds and decoding.temperature > 0
        if explicit or decoding.top_p < 1:
            options["top_p"] = decoding.top_p
        if explicit or decoding.top_k:
            options["top_k"] = decoding.top_k
        if "HFLM" in self._kinds:
            options["repetition_penalty"] = 1.0
        if decoding.min_new_tokens:
            options |= {name: decoding.min_new_tokens for k, name in _MIN_TOKENS.items() if k in self._kinds}
        return options

    def _request(self, row: Row) -> Callable[[], Outcome]:
        if self._is_sent_here:
            return super()._request(row)
        instance = self._instance(row)
        return lambda: self._replies([instance])[0]

    def _replies(self, instances: list[Any]) -> list[str]:
        """Each with the tag that opened its reasoning, if the prompt holds that."""
        with self._explained():
            texts = list(self.lm.generate_until(instances))
        stripped = getattr(self.lm, "think_end_token", None)  # lm-eval has removed the reasoning itself
        opened = [not stripped and self._opens_reasoning(each.args[0]) for each in instances]
        return ["<think>" * tag + text for tag, text in zip(opened, texts, strict=True)]

    def _finish(self, row: Row, reply: str | Generation) -> Row:
        if self.known_tokenizer and isinstance(reply, str):
            reasoning, answer = split_reasoning(reply)
            count = len(self.known_tokenizer.encode([answer if self._gives_room else reply])[0])
            full = count >= row.decoding.max_new_tokens or (reasoning and not answer)
            reply = Generation(reply, finish_reason="length" if full else "stop")
        return super()._finish(row, reply)

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        if "TemplateAPI" in self._kinds:
            with self._quietly():
                return super().complete(rows, finished)
        for start in range(0, len(rows), _SAVED_EVERY):
            batch, began = rows[start : start + _SAVED_EVERY], time.perf_counter()
            texts = self._batch(batch)
            reasoned = (r for r, text in zip(batch, texts, strict=True) if split_reasoning(text)[0])
            if not self._gives_room and any(map(self._is_templated, reasoned)):
                self._reasoning.needs_room = True
                texts = self._batch(batch)
            for row in batch:
                row.seconds = (time.perf_counter() - began) / len(batch)
            finished([done for pair in zip(batch, texts, strict=True) for done in self._received(*pair)])
        return None

    def _batch(self, rows: Sequence[Row]) -> list[str]:
        instances = [self._instance(row) for row in rows]
        if "HFLM" in self._kinds:
            import torch

            torch.manual_seed(int(digest([row.stream for row in rows]), 16) % SEEDS)
        return self._replies(instances)

    def likelihoods(self, instances: Sequence[Any]) -> list[Any]:
        """lm-eval's own answers to requests of one type."""
        if self._kinds & _ONLY_CHAT:
            raise NotApplicableError(f"{self.name} takes only chat, and gives no log-likelihoods.")
        with self._quietly(), self._explained():
            return list(getattr(self.lm, instances[0].request_type)(list(instances)))

    @contextmanager
    def _explained(self, starting: bool = False) -> Iterator[None]:
        """Each back end raises its own library's errors, which can show the key and the prompt."""
        try:
            yield
        except InkshieldError:
            raise
        except Exception as error:
            response, fault = getattr(error, "response", None), type(error).__name__
            status = getattr(response, "status_code", None) or getattr(error, "status", None)
            status = status if isinstance(status, int) else None
            lost = any(_NO_REPLY.search(kind.__name__) for kind in type(error).__mro__)
            cause = f"got HTTP {status}." if status else f"{'got no reply' if lost else 'failed'} ({fault})."
            said = f"{getattr(response, 'text', '') or error}"
            if starting:  # it has seen no prompt yet
                said = self._without_key(said)[:400].rstrip(".")
                cause, said = f"could not be started: {fault}: {said}. {_CHECK_THE_TABLE}", ""
            kind = UnreachableError if lost else ServerError
            raise self._failure(kind, cause, said, resumable=lost or is_busy(status)) from None

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """lm-eval draws a bar for every call, and logs a server's errors and replies as they came."""

        def without_text(record: logging.LogRecord) -> bool:
            said = self._without_key(record.getMessage())
            if not said.startswith(_HARMLESS_WARNINGS):
                said = f"A request to {self.name} drew a warning. {withheld(said)}"
            record.msg, record.args, record.exc_info = said, (), None
            return record.levelno >= logging.WARNING

        modules = {kind.__module__ for kind in self._class.__mro__} | {"asyncio"}
        loggers = [logging.getLogger(name) for name in modules if "TemplateAPI" in self._kinds]
        for logger in loggers:
            logger.addFilter(without_text)
        try:
            with redirect_stderr(io.StringIO()):
                yield
        finally:
            if not isinstance(sys.exception(), KeyboardInterrupt):  # which leaves requests under way
                for logger in loggers:
                    logger.removeFilter(without_text)
