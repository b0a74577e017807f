"""Attention over a preallocated key-value store in which each row owns a slot.

The model sees the new tokens of all rows as one long sequence with no cache. The function here, plugged into
transformers' attention interface, stores their keys and values and lets each token see only its own slot.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

_ATTENTION = "inkshield_slots"


@dataclass(frozen=True)
class Piece:
    """Tokens of a prompt to feed to one slot, from position `start`."""

    slot: int
    start: int
    tokens: Sequence[int]
    borrowed: NDArray[np.int64] | None = None
    """For each earlier position, the slot to copy it from."""


class Store:
    """For each layer, keys and values of shape (slots, heads, length, width), made at first use."""

    def __init__(self, slots: int, length: int) -> None:
        self.slots, self.length = slots, length
        self._layers: dict[object, tuple[Tensor, Tensor]] = {}

    def of(self, layer: object, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            self._layers[layer] = self._zeros(key), self._zeros(value)
        return self._layers[layer]

    def _zeros(self, like: Tensor) -> Tensor:
        """Zeros, since a masked NaN still spoils attention. numpy's cost nothing until they are touched."""
        shape = (self.slots, like.shape[1], self.length, like.shape[3])
        if like.is_cpu:
            return torch.from_numpy(np.zeros(shape, f"i{like.dtype.itemsize}")).view(like.dtype)
        return like.new_zeros(shape)

    def move(self, moves: dict[int, int], length: int) -> None:
        tensors = [tensor for pair in self._layers.values() for tensor in pair]
        targets, sources = torch.tensor(list(moves.items()), device=tensors[0].device).T
        for tensor in tensors:
            tensor[targets, :, :length] = tensor[sources, :, :length]


class Pass(ABC):
    """One forward pass: its tokens, and where each belongs."""

    def __init__(self, store: Store, ids: Tensor, slots: Tensor, positions: Tensor, length: int) -> None:
        self._store, self._ids, self._slots, self._positions, self._length = (
            store,
            ids,
            slots,
            positions,
            length,
        )
        self._masks: dict[int | None, Tensor] = {}

    def logits(self, network: Any) -> Tensor:
        """The next-token logits of each row that is fed."""
        config = network.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            output = network(
                input_ids=self._ids[None],
                position_ids=self._positions[None],
                attention_mask=torch.ones_like(self._ids)[None],
                use_cache=False,
                logits_to_keep=self._ends(),
                inkshield_pass=self,
            )
        finally:
            config._attn_implementation = usual
        logits: Tensor = output.logits[0]
        return logits

    def attend(
        self,
        layer: object,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float | None,
        window: int | None,
    ) -> Tensor:
        """Takes (1, heads, tokens, width) and returns (1, tokens, heads, width), as transformers expects."""
        keys, values = self._store.of(layer, key, value)
        keys[self._slots, :, self._positions] = key[0].transpose(0, 1)
        values[self._slots, :, self._positions] = value[0].transpose(0, 1)
        if window not in self._masks:
            seen = torch.arange(self._length, device=query.device)
            behind = self._query_positions()[:, None, :, None] - seen
            hidden = (behind < 0) | (behind >= (window or self._length))
            self._masks[window] = torch.zeros_like(hidden, dtype=query.dtype).masked_fill_(hidden, -math.inf)
        return self._mix(query[0].transpose(0, 1), keys, values, self._masks[window], scale)[None]

    @abstractmethod
    def _ends(self) -> Tensor | int:
        """Which tokens need logits, as `logits_to_keep`."""

    @abstractmethod
    def _query_positions(self) -> Tensor:
        """Rows by queries."""

    @abstractmethod
    def _mix(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None
    ) -> Tensor:
        """Attention of (tokens, heads, width) queries over a layer's whole store."""


class StepPass(Pass):
    """One token for each of the first slots. Nothing in it waits for the host, so a GPU can replay it."""

    def __init__(self, store: Store, ids: Tensor, positions: Tensor, length: int) -> None:
        super().__init__(store, ids, torch.arange(len(ids), device=ids.device), positions, length)

    def _ends(self) -> int:
        return 0

    def _query_positions(self) -> Tensor:
        return self._positions[:, None]

    def _mix(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None
    ) -> Tensor:
        rows, heads, width = queries.shape
        # Heads that share a key head attend as its several queries, so keys are read only once.
        grouped = queries.reshape(rows, keys.shape[1], -1, width)
        keys, values = keys[:rows, :, : self._length], values[:rows, :, : self._length]
        return scaled_dot_product_attention(grouped, keys, values, mask, scale=scale).reshape(rows, heads, -1)


class PromptPass(Pass):
    """Pieces of prompts, each in a slot of its own."""

    def __init__(self, store: Store, pieces: Sequence[Piece], device: torch.device) -> None:
        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.long, device=device)

        fed = [piece for piece in pieces if piece.tokens]
        slots, starts, counts = np.array([(piece.slot, piece.start, len(piece.tokens)) for piece in fed]).T
        rows = np.repeat(np.arange(len(fed)), counts)
        offsets = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]
        ids = tensor([token for piece in fed for token in piece.tokens])
        super().__init__(
            store, ids, tensor(slots[rows]), tensor(starts[rows] + offsets), max(starts + counts)
        )
        self._fed, self._rows, self._offsets = tensor(slots), tensor(rows), tensor(offsets)
        self._last = tensor(counts.cumsum() - 1)
        self._padded_positions = tensor(
            starts[:, None] + np.minimum(np.arange(max(counts)), counts[:, None] - 1)
        )
        copies = [
            np.stack(np.broadcast_arrays(piece.slot, piece.borrowed, np.arange(piece.start)))
            for piece in pieces
            if piece.borrowed is not None
        ]
        self._copies = tensor(np.concatenate([np.empty((3, 0), np.int64), *copies], axis=1))

    def _ends(self) -> Tensor:
        return self._last

    def _query_positions(self) -> Tensor:
        return self._padded_positions

    def _mix(
        self, queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor, scale: float | None
    ) -> Tensor:
        targets, sources, positions = self._copies
        for stored in (keys, values):
            stored[targets, :, positions] = stored[sources, :, positions]
        padded = queries.new_zeros(*self._padded_positions.shape, *queries.shape[1:])
        padded[self._rows, self._offsets] = queries
        keys, values = keys[self._fed, :, : self._length], values[self._fed, :, : self._length]
        mixed = scaled_dot_product_attention(
            padded.transpose(1, 2), keys, values, mask, scale=scale, enable_gqa=True
        )
        return mixed[self._rows, :, self._offsets]


def _attention(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    inkshield_pass: Pass,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return inkshield_pass.attend(module, query, key, value, scaling, sliding_window), None


AttentionInterface.register(_ATTENTION, _attention)
