"""A transformers causal model in this process."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inkshield.core import philox
from inkshield.core.cache import Cache
from inkshield.core.errors import ConfigError, ModelError, NotApplicableError, unknown
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.hub import Snapshot, snapshot
from inkshield.engine import hardware
from inkshield.engine.model import Finished, Job, Model
from inkshield.engine.tokenizer import Tokenizer

if TYPE_CHECKING:
    from torch import Tensor

DTYPES = ("float32", "bfloat16", "float16")


class LocalModel(Model):
    """Base weights with any LoRA adapters merged in, in order."""

    def __init__(
        self,
        base: Snapshot,
        adapters: Sequence[Snapshot],
        dtype: str,
        device: str,
        cache: Cache | None = None,
        batch_size: int | None = None,
        name: str | None = None,
        tokenizer: Tokenizer | None = None,
    ) -> None:
        self.base, self.adapters, self.dtype, self.device = base, tuple(adapters), dtype, device
        self.cache, self.batch_size, self.name = cache, batch_size, name or base.path
        self._tokenizer = tokenizer or Tokenizer(base, cache)
        self._adapted: dict[str, LocalModel] = {}
        self._relatives: set[LocalModel] = set()
        """The loaded models on these base weights. They all share this one set."""
        self.remote: Callable[[LocalModel, Sequence[Job], Finished], None] | None = None
        """Decodes in place of this process, if set. Models adapted from this one inherit it."""

    def __reduce__(self) -> tuple[Any, ...]:
        """A model travels to another process as its names, and loads there once."""
        return _replica, (self.base, self.adapters, self.dtype, self.device, self.batch_size, self.name)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @cached_property
    def weights_fingerprint(self) -> str:
        """A hash of the weights and their precision alone, for what is trained or read from them."""
        return digest(self.base.fingerprint, [adapter.fingerprint for adapter in self.adapters], self.dtype)

    @cached_property
    def fingerprint(self) -> str:
        code = [source_digest(sys.modules["inkshield.engine"]), source_digest(philox)]
        return digest(self.weights_fingerprint, code)

    def describe(self) -> dict[str, Any]:
        return {
            "path": self.base.path,
            "revision": self.base.commit,
            "adapters": [adapter.fingerprint for adapter in self.adapters],
            "dtype": self.dtype,
            "device": self.device,
            "chat_template": self.tokenizer.has_chat_template,
            "fingerprint": self.weights_fingerprint,
        }

    def with_adapter(self, adapter: str | Path) -> LocalModel:
        """This model with one more LoRA adapter, from a folder or the hub."""
        pinned = snapshot(adapter, cache=self.cache, config="adapter_config.json")
        if pinned.fingerprint not in self._adapted:
            self._adapted[pinned.fingerprint] = LocalModel(
                self.base,
                [*self.adapters, pinned],
                self.dtype,
                self.device,
                self.cache,
                self.batch_size,
                self.name,
                self.tokenizer,
            )
        adapted = self._adapted[pinned.fingerprint]
        adapted.remote, adapted._relatives = self.remote, self._relatives
        return adapted

    def load_network(self) -> Any:
        """A fresh copy of the transformers model, which can be trained."""
        from inkshield.engine.loading import load_network

        return load_network(self.base, self.adapters, self.dtype, self.device)

    @cached_property
    def network(self) -> Any:
        """The transformers model, laid out for inference."""
        from inkshield.engine.packing import pack_linear_layers

        network = self.load_network().requires_grad_(False)
        pack_linear_layers(network)
        self._relatives.add(self)
        return network

    def release(self, but: Collection[LocalModel] = ()) -> None:
        """Free the weights of this model and its relatives, each of which holds a whole copy."""
        for relative in self._relatives.difference(but):
            del relative.network
            self._relatives.remove(relative)

    @property
    def context_length(self) -> int:
        """The most tokens that prompt and completion may have together."""
        return getattr(self.network.config.get_text_config(), "max_position_embeddings", None) or sys.maxsize

    def check_length(self, token_ids: Sequence[int], room: int = 0) -> None:
        """Refuse a text that does not fit with `room` tokens to spare: a cut would change its meaning."""
        if not token_ids:
            raise ModelError(
                f"A prompt is empty, so {self.name} has nothing to continue. Remove it from the data."
            )
        if len(token_ids) + room > self.context_length:
            raise ModelError(
                f"A prompt of {len(token_ids):,} tokens does not fit the {self.context_length:,}-token "
                f"context of {self.name}. Shorten or remove it, or use a model with a longer context."
            )

    def complete(self, jobs: Sequence[Job], finished: Finished) -> None:
        if self.remote:
            return self.remote(self, jobs, finished)
        from inkshield.engine.decode import decode

        return decode(self, jobs, finished)

    def logits(self, texts: Sequence[Sequence[int]], starts: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """For each text, in any order: its index, and the logits that predict its tokens from `start` on."""
        from inkshield.engine.reading import logits

        return logits(self, texts, starts)


@lru_cache(maxsize=2)  # a model and its guide
def _replica(
    base: Snapshot, adapters: tuple[Snapshot, ...], dtype: str, device: str, batch_size: int | None, name: str
) -> LocalModel:
    return LocalModel(base, adapters, dtype, device, None, batch_size, name)


def local(model: Model) -> LocalModel:
    """`model`, for work that needs its weights."""
    if not isinstance(model, LocalModel):
        raise NotApplicableError(f"This needs the weights of {model.name}, which are not in this process.")
    return model


def load_model(
    path: str | Path,
    *,
    revision: str | None = None,
    dtype: str = "auto",
    device: str = "auto",
    adapter: str | Path | None = None,
    batch_size: int | None = None,
    cache: Cache | None = None,
) -> LocalModel:
    """A causal model from the Hugging Face hub or a folder. Its weights load when they are first needed.

    `batch_size` is chosen from free memory unless given. Outputs are kept only if a `cache` is given.
    """
    if dtype not in ("auto", *DTYPES):
        raise ConfigError(unknown("dtype", dtype, ("auto", *DTYPES)))
    device = hardware.default_device() if device == "auto" else device
    dtype = hardware.default_dtype(device) if dtype == "auto" else dtype
    model = LocalModel(snapshot(path, revision, cache), [], dtype, device, cache, batch_size)
    return model.with_adapter(adapter) if adapter else model
