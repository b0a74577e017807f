"""The keys and values of the rows being decoded."""

import inspect
from collections.abc import Sequence
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


class Batch(Protocol):
    """Rows in a fixed order. `add` and `step` return the next-token logits of the rows that they feed."""

    refills: bool
    """Whether rows can be added while others are under way."""

    def add(self, prompts: Sequence[list[int]]) -> Tensor:
        """Start rows after those there are."""

    def step(self, tokens: Sequence[int]) -> Tensor:
        """Feed one token to every row."""

    def keep(self, order: Sequence[int]) -> None:
        """Keep these rows, in this order."""


class PaddedBatch:
    """Left padding and the model's own cache, which works for every architecture."""

    refills = False

    def __init__(self, network: Any) -> None:
        self._network = network
        self._accepts = inspect.signature(network.forward).parameters
        self._cache: Any = None
        self._mask = torch.empty(0)

    def add(self, prompts: Sequence[list[int]]) -> Tensor:
        rows = [torch.tensor(prompt, device=self._network.device) for prompt in prompts]
        self._mask = pad_sequence(
            [torch.ones_like(row) for row in rows], batch_first=True, padding_side="left"
        )
        self._cache = None
        return self._forward(pad_sequence(rows, batch_first=True, padding_side="left"))

    def step(self, tokens: Sequence[int]) -> Tensor:
        ids = torch.tensor(tokens, device=self._mask.device)[:, None]
        self._mask = torch.cat([self._mask, torch.ones_like(ids)], dim=1)
        return self._forward(ids)

    def keep(self, order: Sequence[int]) -> None:
        if order:
            index = torch.tensor(order, device=self._mask.device)
            self._mask = self._mask[index]
            self._cache.reorder_cache(index)

    def _forward(self, ids: Tensor) -> Tensor:
        positions = (self._mask.cumsum(1) - 1).clamp(min=0)[:, -ids.shape[1] :]
        optional = {"position_ids": positions, "logits_to_keep": 1}
        inputs = self._network.prepare_inputs_for_generation(
            ids,
            attention_mask=self._mask,
            cache=self._cache,
            use_cache=True,
            is_first_iteration=self._cache is None,
            **{name: value for name, value in optional.items() if name in self._accepts},
        )
        output = self._network(**inputs)
        self._cache = output.cache
        logits: Tensor = output.logits[:, -1]
        return logits
