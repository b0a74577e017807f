"""A transformers causal model's weights, which are loaded only while they are in use."""

import sys
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from inkshield.core import Cache, ModelError, Tokenizer
from inkshield.core.fingerprints import digest
from inkshield.core.hub import Snapshot, snapshot


class Weights:
    """Base weights with any LoRA adapters applied, in order."""

    def __init__(
        self,
        base: Snapshot,
        adapters: Sequence[Snapshot],
        dtype: str,
        device: str,
        batch_size: int | None = None,
        cache: Cache | None = None,
        prompting: Mapping[str, Any] | None = None,
    ) -> None:
        self.base, self.adapters, self.dtype, self.device = base, tuple(adapters), dtype, device
        self.batch_size, self.cache, self.name = batch_size, cache, base.path
        self.prompting = dict(prompting or {})
        """`thinking` and `template_args`, as given."""
        self._tokenizer = Tokenizer(self._with_tokenizer(), cache, **self.prompting)
        self._relatives: set[Weights] = set()
        """The loaded models on these base weights. They all share this one set."""

    def _with_tokenizer(self) -> Snapshot:
        """An adapter that was saved with a tokenizer was trained with its tokens and its template."""
        for adapter in reversed(self.adapters):
            with suppress(ModelError):
                return snapshot(adapter.path, adapter.commit, self.cache, "tokenizer.json")
        return self.base

    @property
    def tokenizer(self) -> Tokenizer:
        return self._tokenizer

    @cached_property
    def weights_fingerprint(self) -> str:
        """A hash of the weights and their precision alone, for what is trained or read from them."""
        return digest(self.base.fingerprint, [adapter.fingerprint for adapter in self.adapters], self.dtype)

    def load_network(self, dtype: str | None = None) -> Any:
        """A fresh copy of the transformers model, which can be trained."""
        from inkshield.engine.loading import load_network

        network = load_network(self.base, self.adapters, dtype or self.dtype, self.device)
        if self.tokenizer.snapshot != self.base:
            known = len(Tokenizer(self.base).pretrained), network.get_input_embeddings().num_embeddings
            if len(self.tokenizer.pretrained) > max(known):
                raise ModelError(
                    f"The adapter {self.tokenizer.snapshot.path!r} adds tokens but has no embeddings for "
                    "them. Save it with save_embedding_layers=True."
                )
        return network

    @cached_property
    def network(self) -> Any:
        """The transformers model, laid out for inference."""
        from inkshield.engine.packing import pack_linear_layers

        network = self.load_network().requires_grad_(False)
        pack_linear_layers(network)
        self._relatives.add(self)
        return network

    def release(self, but: Collection["Weights"] = ()) -> None:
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
