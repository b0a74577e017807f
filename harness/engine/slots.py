"""A batch with no padding: each row owns a slot of a preallocated key-value store.

The model sees the new tokens of all rows as one long sequence with no cache. An attention function of ours,
plugged into transformers' attention interface, stores their keys and values and lets each token see only its
own slot. So rows join and leave at any step, and a prefix that several prompts share is computed once.
"""

import itertools
import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from transformers import AttentionInterface

# Architectures whose tokens meet only in plain causal attention. Each is tested against transformers.
ARCHITECTURES = frozenset(
    "gemma gemma3_text gpt2 gpt_neox granite llama mistral olmo2 phi phi3 qwen2 qwen3 smollm3".split()  # noqa: SIM905
)
_ATTENTION = "inkshield_slots"
_PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}


def supports(config: Any) -> bool:
    """Whether slots give the same logits as transformers for this model."""
    rope = str(getattr(config, "rope_parameters", None))
    # These two rescale every position by the longest in the call, which would tie rows to each other.
    return (
        config.model_type in ARCHITECTURES
        and "dynamic" not in rope
        and "longrope" not in rope
        and not getattr(config, "use_bidirectional_attention", False)
    )


@dataclass(frozen=True)
class _Piece:
    """Tokens to feed to one slot, from position `start`."""

    slot: int
    start: int
    tokens: Sequence[int]
    borrowed: NDArray[np.int64] | None = None
    """For each earlier position, the slot to copy it from."""


class SlotBatch:
    refills = True

    def __init__(self, network: Any, slots: int, length: int) -> None:
        self._network = network
        self._store = _Store(slots, length)
        self._prompts: list[list[int]] = []
        self._lengths: list[int] = []

    def add(self, prompts: Sequence[list[int]]) -> Tensor:
        first = len(self._prompts)
        logits: dict[int, Tensor] = {}
        for pieces in self._in_passes(self._pieces(prompts)):
            fed = [piece.slot for piece in pieces if piece.tokens]
            logits.update(zip(fed, self._forward(pieces), strict=True))
        for slot in range(first, len(self._prompts)):
            if slot not in logits:  # the same prompt as the row before
                logits[slot] = logits[slot - 1]
        return torch.stack([logits[slot] for slot in range(first, len(self._prompts))])

    def step(self, tokens: Sequence[int]) -> Tensor:
        pieces = [_Piece(slot, self._lengths[slot], (token,)) for slot, token in enumerate(tokens)]
        self._lengths = [length + 1 for length in self._lengths]
        return self._forward(pieces)

    def keep(self, order: Sequence[int]) -> None:
        moves = {new: old for new, old in enumerate(order) if new != old}
        if moves:
            self._store.move(moves, max(self._lengths[old] for old in moves.values()))
        self._prompts = [self._prompts[old] for old in order]
        self._lengths = [self._lengths[old] for old in order]

    def _pieces(self, prompts: Sequence[list[int]]) -> Iterator[_Piece]:
        """Each prompt, less the prefix that it shares with the row before it."""
        first = len(self._prompts)
        previous = self._prompts[-1] if first else []
        owners = np.full(len(previous), first - 1)
        for slot, prompt in enumerate(prompts, first):
            shared = sum(itertools.takewhile(bool, map(operator.eq, previous, prompt)))
            if not (slot > first and prompt == previous):
                shared = min(shared, len(prompt) - 1)  # the last token must be fed, for its logits
            yield _Piece(slot, shared, prompt[shared:], owners[:shared])
            previous, owners = prompt, np.concatenate([owners[:shared], np.full(len(prompt) - shared, slot)])
            self._prompts.append(prompt)
            self._lengths.append(len(prompt))

    def _in_passes(self, pieces: Iterator[_Piece]) -> Iterator[list[_Piece]]:
        """Group pieces into forward passes of bounded size, cutting a long one across several."""
        budget = _PREFILL_TOKENS.get(self._network.device.type, _PREFILL_TOKENS["cpu"])
        group: list[_Piece] = []
        for piece in pieces:
            if group and piece.tokens and sum(len(each.tokens) for each in [*group, piece]) > budget:
                yield group
                group = []
            while len(piece.tokens) > budget:
                yield [_Piece(piece.slot, piece.start, piece.tokens[:budget], piece.borrowed)]
                piece = _Piece(piece.slot, piece.start + budget, piece.tokens[budget:])
            group.append(piece)
        yield group

    def _forward(self, pieces: Sequence[_Piece]) -> Tensor:
        layout = _Layout(pieces, self._store, self._network.device)
        config = self._network.config
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        try:
            output = self._network(
                input_ids=layout.ids[None],
                position_ids=layout.positions[None],
                attention_mask=torch.ones_like(layout.ids)[None],
                use_cache=False,
                logits_to_keep=layout.ends,
                inkshield_layout=layout,
            )
        finally:
            config._attn_implementation = usual
        logits: Tensor = output.logits[0]
        return logits


class _Store:
    """For each layer, keys and values of shape (slots, heads, length, width), made at first use."""

    def __init__(self, slots: int, length: int) -> None:
        self._slots, self._length = slots, length
        self._layers: dict[object, tuple[Tensor, Tensor]] = {}

    def of(self, layer: object, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        if layer not in self._layers:
            self._layers[layer] = self._zeros(key), self._zeros(value)
        return self._layers[layer]

    def _zeros(self, like: Tensor) -> Tensor:
        # Zeros, since a masked NaN still spoils attention.
        return like.new_zeros(self._slots, like.shape[1], self._length, like.shape[3])

    def move(self, moves: dict[int, int], length: int) -> None:
        targets, sources = torch.tensor(list(moves.items())).T
        for pair in self._layers.values():
            for tensor in pair:
                tensor[targets, :, :length] = tensor[sources, :, :length]


class _Layout:
    """Where each token of one forward pass belongs."""

    def __init__(self, pieces: Sequence[_Piece], store: _Store, device: torch.device) -> None:
        def tensor(values: Any) -> Tensor:
            return torch.as_tensor(values, dtype=torch.long, device=device)

        self._store = store
        fed = [piece for piece in pieces if piece.tokens]
        counts = np.array([len(piece.tokens) for piece in fed])
        starts = np.array([piece.start for piece in fed])
        slots = np.array([piece.slot for piece in fed])
        rows = np.repeat(np.arange(len(fed)), counts)
        offsets = np.arange(len(rows)) - (counts.cumsum() - counts)[rows]

        self.ids = tensor([token for piece in fed for token in piece.tokens])
        self.positions = tensor(starts[rows] + offsets)
        self.ends = tensor(counts.cumsum() - 1)
        self._token_slots, self._rows, self._offsets = tensor(slots[rows]), tensor(rows), tensor(offsets)
        self._length, self._widest = int((starts + counts).max()), int(counts.max())
        adjacent = slots[-1] - slots[0] + 1 == len(slots)
        self._slots = slice(slots[0], slots[-1] + 1) if adjacent else tensor(slots)
        self._query_positions = tensor(
            starts[:, None] + np.minimum(np.arange(self._widest), counts[:, None] - 1)
        )
        self._masks: dict[int | None, Tensor] = {}

        copies = [
            np.stack(np.broadcast_arrays(piece.slot, piece.borrowed, np.arange(piece.start)))
            for piece in pieces
            if piece.borrowed is not None and piece.start
        ]
        self._copies = tensor(np.concatenate(copies, axis=1)) if copies else None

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
        seen = []
        for stored, new in zip(self._store.of(layer, key, value), (key, value), strict=True):
            stored[self._token_slots, :, self.positions] = new[0].transpose(0, 1)
            if self._copies is not None:
                targets, sources, positions = self._copies
                stored[targets, :, positions] = stored[sources, :, positions]
            seen.append(stored[self._slots, :, : self._length])
        keys, values = seen
        mask = self._mask(window, query.dtype)
        queries = query[0].transpose(0, 1)
        tokens, heads, width = queries.shape
        if self._widest == 1:
            # Heads that share a key head attend as its several queries, so keys are read only once.
            grouped = queries.reshape(tokens, keys.shape[1], -1, width)
            mixed = scaled_dot_product_attention(grouped, keys, values, mask, scale=scale)
            return mixed.reshape(1, tokens, heads, -1)
        padded = queries.new_zeros(len(keys), self._widest, heads, width)
        padded[self._rows, self._offsets] = queries
        mixed = scaled_dot_product_attention(
            padded.transpose(1, 2), keys, values, mask, scale=scale, enable_gqa=True
        )
        return mixed[self._rows, :, self._offsets][None]

    def _mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        if window not in self._masks:
            behind = self._query_positions[:, None, :, None] - torch.arange(
                self._length, device=self.ids.device
            )
            hidden = (behind < 0) | (behind >= (window or self._length))
            self._masks[window] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -math.inf)
        return self._masks[window]


def _attention(
    module: object,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    *,
    inkshield_layout: _Layout,
    scaling: float | None = None,
    sliding_window: int | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    return inkshield_layout.attend(module, query, key, value, scaling, sliding_window), None


AttentionInterface.register(_ATTENTION, _attention)
