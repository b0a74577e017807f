"""A batch with no padding: rows join and leave at any step, and a shared prefix is computed once."""

import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from inkshield.engine.attention import Piece, PromptPass, StepPass, Store
from inkshield.engine.graphs import GraphedSteps

# Architectures whose tokens meet only in plain causal attention. Each is tested against transformers.
ARCHITECTURES = frozenset(
    "gemma gemma3_text gpt2 gpt_neox granite llama mistral olmo2 phi phi3 qwen2 qwen3 smollm3".split()  # noqa: SIM905
)
_GRAPHED_ON = {"cuda"}
_PREFILL_TOKENS = {"cpu": 1024, "cuda": 8192}


def supports(network: Any) -> bool:
    """Whether slots give the same logits as transformers for this model."""
    config = network.config
    rope = str(getattr(config, "rope_parameters", None))
    # Dynamic and long RoPE rescale every position by the longest in the call, tying rows to each other.
    return (
        config.model_type in ARCHITECTURES
        and len({parameter.device for parameter in network.parameters()}) == 1
        and "dynamic" not in rope
        and "longrope" not in rope
        and not getattr(config, "use_bidirectional_attention", False)
    )


class SlotBatch:
    refills = True

    def __init__(self, network: Any, slots: int, length: int) -> None:
        self._network = network
        self._store = Store(slots, length)
        self._graphs = GraphedSteps(network, self._store) if network.device.type in _GRAPHED_ON else None
        self._prompts: list[list[int]] = []
        self._lengths: list[int] = []

    def add(self, prompts: Sequence[list[int]]) -> Tensor:
        first = len(self._prompts)
        logits: dict[int, Tensor] = {}
        for pieces in self._in_passes(self._pieces(prompts)):
            fed = [piece.slot for piece in pieces if piece.tokens]
            found = PromptPass(self._store, pieces, self._network.device).logits(self._network)
            logits.update(zip(fed, found, strict=True))
        for slot in range(first, len(self._prompts)):
            if slot not in logits:  # the same prompt as the row before
                logits[slot] = logits[slot - 1]
        return torch.stack([logits[slot] for slot in range(first, len(self._prompts))])

    def step(self, tokens: Sequence[int]) -> Tensor:
        positions, self._lengths = self._lengths, [length + 1 for length in self._lengths]
        if self._graphs:
            return self._graphs.logits(tokens, positions)
        ids, places = torch.tensor([tokens, positions], device=self._network.device)
        return StepPass(self._store, ids, places, max(self._lengths)).logits(self._network)

    def keep(self, order: Sequence[int]) -> None:
        moves = {new: old for new, old in enumerate(order) if new != old}
        if moves:
            self._store.move(moves, max(self._lengths[old] for old in moves.values()))
        self._prompts = [self._prompts[old] for old in order]
        self._lengths = [self._lengths[old] for old in order]

    def _pieces(self, prompts: Sequence[list[int]]) -> Iterator[Piece]:
        """Each prompt, less the prefix that it shares with the row before it."""
        first = len(self._prompts)
        previous = self._prompts[-1] if first else []
        owners = np.full(len(previous), first - 1)
        for slot, prompt in enumerate(prompts, first):
            shared = sum(itertools.takewhile(bool, map(operator.eq, previous, prompt)))
            if not (slot > first and prompt == previous):
                shared = min(shared, len(prompt) - 1)  # the last token must be fed, for its logits
            yield Piece(slot, shared, prompt[shared:], owners[:shared])
            previous, owners = prompt, np.concatenate([owners[:shared], np.full(len(prompt) - shared, slot)])
            self._prompts.append(prompt)
            self._lengths.append(len(prompt))

    def _in_passes(self, pieces: Iterator[Piece]) -> Iterator[list[Piece]]:
        """Group pieces into forward passes of bounded size, cutting a long one across several."""
        budget = _PREFILL_TOKENS.get(self._network.device.type, _PREFILL_TOKENS["cpu"])
        group: list[Piece] = []
        for piece in pieces:
            if group and piece.tokens and sum(len(each.tokens) for each in [*group, piece]) > budget:
                yield group
                group = []
            while len(piece.tokens) > budget:
                yield [Piece(piece.slot, piece.start, piece.tokens[:budget], piece.borrowed)]
                piece = Piece(piece.slot, piece.start + budget, piece.tokens[budget:])
            group.append(piece)
        yield group
