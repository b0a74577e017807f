"""One of lm-eval's own models as a back end."""

import io
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cached_property
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model
from lm_eval.models import MODEL_MAPPING

from inkshield.adapter.remote import SEEDS, RemoteModel, Unreachable
from inkshield.adapter.text_model import Reply
from inkshield.core.cache import Cache
from inkshield.core.config import ModelConfig
from inkshield.core.errors import ConfigError, ModelError, NotApplicableError, unknown
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Decoding, Generation, Prompt
from inkshield.engine import Tokenizer
from inkshield.engine.model import Finished, Job

_SAVED_EVERY = 256
# Back ends are told apart by the names of their base classes, since importing them needs their libraries.
_PATHS = {
    "AnthropicChat": "/messages",
    "LocalChatCompletion": "/chat/completions",
    "LocalCompletionsAPI": "/completions",
}
_ONLY_CHAT = {"AnthropicChat", "LocalChatCompletion"}
_MIN_TOKENS = {"HFLM": "min_new_tokens", "SGLangLM": "min_new_tokens", "VLLM": "min_tokens"}


class LmBackend(RemoteModel):
    def __init__(
        self,
        name: str,
        settings: ModelConfig,
        cache: Cache | None,
        find_tokenizer: Callable[[], Tokenizer | None],
        lm: Any = None,
        templated: bool = False,
    ) -> None:
        """`lm` is built from `settings` unless given. `templated` says that it has a chat template."""
        super().__init__(name, settings, cache, find_tokenizer)
        self._given, self._templated = lm, templated
        try:
            self._class = type(lm) if lm else get_model(settings.backend)
        except ValueError:
            raise ConfigError(unknown("backend", str(settings.backend), MODEL_MAPPING)) from None
        except ImportError as error:
            raise ModelError(f"The backend {settings.backend!r} lacks a library: {error}.") from None
        self._kinds = {kind.__name__ for kind in self._class.__mro__}

    @cached_property
    def lm(self) -> Any:
        if self._given:
            return self._given
        settings, kind = self.settings, self._class
        arguments = {"tokenizer": settings.tokenizer, "base_url": self._address()}
        if "TemplateAPI" in self._kinds:
            arguments["model"] = settings.name or self.name
        else:
            arguments |= {"pretrained": settings.name, "revision": settings.revision}
        if self.api_key:
            kind = type(kind.__name__, (kind,), {"api_key": self.api_key})
        with self._explained("could not be started", "Check its name and args, and lm-eval's extras."):
            return kind(**{name: value for name, value in arguments.items() if value} | (settings.args or {}))

    def _address(self) -> str | None:
        """lm-eval wants the whole path, which follows from a url that ends in /v1."""
        url = self.settings.url and self.settings.url.rstrip("/")
        if url and url.endswith("/v1"):
            return url + next((path for kind, path in _PATHS.items() if kind in self._kinds), "")
        return url

    def release(self) -> None:
        vars(self).pop("lm", None)

    def describe(self) -> dict[str, Any]:
        notes = []
        if self._kinds & _ONLY_CHAT:
            notes.append("This back end takes only chat, so a text to continue is sent as a user's turn.")
        elif not (self._templated or self.known_tokenizer):
            notes.append(
                "The model's tokenizer is unknown, so no chat template was applied. "
                "If it is a chat model, name its `tokenizer`."
            )
        if self.known_tokenizer:
            notes.append("lm-eval does not say why a reply ended: truncated_rate comes from its length.")
        return super().describe() | {"notes": notes}

    def context(self, prompt: Prompt) -> Any:
        """The prompt in the form that the back end takes, under the chat template if there is one."""
        if self._kinds & _ONLY_CHAT:
            return self.lm.apply_chat_template(prompt.turns)
        if not prompt.chat:
            return prompt.plain
        known = self._templated or getattr(vars(self.lm).get("tokenizer"), "chat_template", None)
        text = self.lm.apply_chat_template(prompt.turns) if known else None
        if not isinstance(text, str):  # a completions API hands the turns back untouched
            if not (self.known_tokenizer and self.known_tokenizer.has_chat_template):
                return prompt.plain
            template = self.known_tokenizer.pretrained.apply_chat_template
            text = template(prompt.turns, add_generation_prompt=True, tokenize=False)
        if prompt.system and prompt.system.strip() not in text:  # lm-eval drops it and carries on
            raise NotApplicableError(f"The chat template of {self.name} takes no system prompt.")
        return text

    def request(self, job: Job) -> Instance:
        options = self._options(job.decoding)
        like_openai = "LocalCompletionsAPI" in self._kinds and "AnthropicChat" not in self._kinds
        if like_openai and not job.decoding.stop:
            options["stop"] = None  # in place of lm-eval's empty list, which transformers' server refuses
        if like_openai or "VLLM" in self._kinds:
            options["seed"] = job.stream % SEEDS  # their one default seed would make all samples alike
        return Instance("generate_until", {}, (self.context(job.prompt), options), 0)

    def _options(self, decoding: Decoding) -> dict[str, Any]:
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
        if decoding.min_new_tokens:
            options |= {name: decoding.min_new_tokens for k, name in _MIN_TOKENS.items() if k in self._kinds}
        return options

    def send(self, request: Instance) -> Reply:
        return self._ask([request])[0]

    def _ask(self, requests: list[Instance]) -> list[Reply]:
        began = time.perf_counter()
        with self._explained("failed"):
            texts = self.lm.generate_until(requests)
        seconds = (time.perf_counter() - began) / len(requests)
        return [Reply(text, seconds=seconds) for text, _ in zip(texts, requests, strict=True)]

    def generation(self, reply: Reply, decoding: Decoding) -> Generation:
        if self.known_tokenizer:
            full = len(self.known_tokenizer.encode([reply.text])[0]) >= decoding.max_new_tokens
            reply = Reply(reply.text, "length" if full else "stop", seconds=reply.seconds)
        return super().generation(reply, decoding)

    def complete(self, jobs: Sequence[Job], finished: Finished) -> None:
        if "TemplateAPI" in self._kinds:
            with self._quietly():
                return super().complete(jobs, finished)
        for start in range(0, len(jobs), _SAVED_EVERY):
            batch = jobs[start : start + _SAVED_EVERY]
            requests = [self.request(job) for job in batch]
            if "HFLM" in self._kinds:
                import torch

                torch.manual_seed(int(digest([job.stream for job in batch]), 16) % SEEDS)
            made = map(self.generation, self._ask(requests), (job.decoding for job in batch))
            finished(dict(enumerate(made, start)))
        return None

    def likelihoods(self, instances: Sequence[Instance]) -> list[Any]:
        """lm-eval's own answers to requests of one type."""
        if self._kinds & _ONLY_CHAT:
            raise NotApplicableError(f"{self.name} takes only chat, and gives no log-likelihoods.")
        with self._quietly(), self._explained("failed"):
            return list(getattr(self.lm, instances[0].request_type)(list(instances)))

    @contextmanager
    def _explained(self, event: str, remedy: str = "") -> Iterator[None]:
        """Each back end raises its own library's errors, whose tracebacks can show the key."""
        try:
            yield
        except Exception as error:
            said = getattr(getattr(error, "response", None), "text", "")
            cause = f"{event}: {type(error).__name__}: {str(error).rstrip('.')}. {said}"
            kind = Unreachable if isinstance(error, OSError) and not said else ModelError
            raise kind(self.failure(cause, remedy)) from None

    @contextmanager
    def _quietly(self) -> Iterator[None]:
        """lm-eval draws a bar for every call, and logs a server's error with any key that it echoes."""

        def without_key(record: logging.LogRecord) -> bool:
            record.msg, record.args = self.without_key(record.getMessage()), ()
            return record.levelno >= logging.WARNING

        logger = logging.getLogger("lm_eval.models.api_models")
        logger.addFilter(without_key)
        try:
            with redirect_stderr(io.StringIO()):
                yield
        finally:
            logger.removeFilter(without_key)
