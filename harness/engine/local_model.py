"""A transformers causal model in this process."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from inkshield.core import Cache, Identity, Model
from inkshield.core.defenses import Row, Tensor
from inkshield.core.errors import ConfigError, unknown
from inkshield.core.fingerprints import as_json
from inkshield.core.hub import Snapshot, snapshot
from inkshield.engine import hardware
from inkshield.engine.model import LanguageModel, backend, needs_weights
from inkshield.engine.pipeline import Finished
from inkshield.engine.weights import Weights

VERSION = 1
"""Of the decode loop and its sampling."""
DTYPES = ("float32", "bfloat16", "float16")


class LocalModel(Weights, LanguageModel):
    remote: Callable[[LocalModel, Sequence[Row], Finished], None] | None = None
    """Decodes in place of this process, if set. Models adapted from this one inherit it."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A model travels to another process as its names, and loads there once."""
        prompting = json.dumps(self.prompting)  # a dict cannot be the key of a cache
        return _replica, (
            self.base,
            self.adapters,
            self.dtype,
            self.device,
            self.batch_size,
            self.name,
            prompting,
        )

    @property
    def identity(self) -> Identity:
        """The weights count, and not where they were found or how they are batched."""
        learnt = {"fingerprint": self.weights_fingerprint}
        if self.adapters and self.dtype != "float32":
            learnt["adapters_in"] = "float32"
        options = {"dtype": self.dtype, **self.tokenizer.template_options}
        return Identity(self._kind, "local", options, str(VERSION), learnt, about=self._about())

    def _about(self) -> dict[str, Any]:
        return {
            "path": self.base.path,
            "revision": self.base.commit,
            "adapters": [adapter.fingerprint for adapter in self.adapters],
            "device": self.device,
            "chat_template": self.tokenizer.has_chat_template,
        }

    @cached_property
    def _adapted(self) -> dict[str, LocalModel]:
        return {}

    def with_adapter(self, adapter: str | Path) -> LocalModel:
        """This model with one more LoRA adapter, from a folder or the hub."""
        pinned = snapshot(adapter, cache=self.cache, config="adapter_config.json")
        if pinned.fingerprint not in self._adapted:
            self._adapted[pinned.fingerprint] = LocalModel(
                self.base,
                [*self.adapters, pinned],
                self.dtype,
                self.device,
                self.batch_size,
                self.cache,
                self.prompting,
            )
        adapted = self._adapted[pinned.fingerprint]
        adapted.name, adapted.remote = self.name, self.remote
        adapted._relatives = self._relatives
        if adapted.tokenizer.snapshot == self.tokenizer.snapshot:
            adapted._tokenizer = self._tokenizer
        return adapted

    def complete(self, rows: Sequence[Row], finished: Finished) -> None:
        if self.remote:
            return self.remote(self, rows, finished)
        from inkshield.engine.decode import decode

        return decode(self, rows, finished)

    def logits(self, texts: Sequence[Sequence[int]], starts: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """For each text, in any order: its index, and the logits that predict its tokens from `start` on."""
        from inkshield.engine.reading import logits

        return logits(self, texts, starts)


@lru_cache(maxsize=2)  # a model and its guide
def _replica(
    base: Snapshot,
    adapters: tuple[Snapshot, ...],
    dtype: str,
    device: str,
    batch_size: int | None,
    name: str,
    prompting: str,
) -> LocalModel:
    model = LocalModel(base, adapters, dtype, device, batch_size, prompting=json.loads(prompting))
    model.name = name
    return model


def local(model: Model) -> LocalModel:
    """`model`, for work that needs its weights."""
    if not isinstance(model, LocalModel):
        raise needs_weights(model)
    return model


@backend("local", VERSION)
def load_model(
    path: str | Path,
    *,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
    adapter: str | Path | None = None,
    batch_size: int | None = None,
    thinking: bool | None = None,
    template_args: dict[str, Any] | None = None,
    cache: Cache | None = None,
) -> LocalModel:
    """A causal model from the Hugging Face hub or a folder. Its weights load when they are first needed.

    `batch_size` is chosen from free memory unless given. Outputs are kept only if a `cache` is given.
    `thinking` is off by default, where the chat template has a switch. `template_args` are its variables.
    """
    if dtype not in ("auto", *DTYPES):
        raise ConfigError(unknown("dtype", dtype, ("auto", *DTYPES)))
    device = hardware.default_device() if device == "auto" else device
    dtype = hardware.default_dtype(device) if dtype == "auto" else dtype
    # As JSON, which an identity must be: a date in a config is not.
    prompting = json.loads(
        json.dumps({"thinking": thinking, "template_args": template_args}, default=as_json)
    )
    model = LocalModel(snapshot(path, revision, cache), [], dtype, device, batch_size, cache, prompting)
    return model.with_adapter(adapter) if adapter else model
