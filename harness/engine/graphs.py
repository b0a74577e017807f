"""Decoding steps replayed as CUDA graphs, since launching a step's kernels takes longer than running them."""

import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from inkshield.engine.attention import StepPass, Store

Replay = Callable[[], Tensor]

# Shapes are rounded up so that few graphs serve a whole run.
_LENGTH_STEP = 256
_LEAST_ROWS = 8


class GraphedSteps:
    """Padding rows feed token 0 at position 0 of a free slot, which its next prompt overwrites."""

    def __init__(self, network: Any, store: Store) -> None:
        self._network, self._store = network, store
        self._inputs = torch.zeros(2, store.slots, dtype=torch.long, device=network.device)
        self._replays: dict[tuple[int, int], Replay] = {}

    def logits(self, tokens: Sequence[int], positions: Sequence[int]) -> Tensor:
        rows = min(max(_LEAST_ROWS, 1 << (len(tokens) - 1).bit_length()), self._store.slots)
        length = min(_LENGTH_STEP * math.ceil((max(positions) + 1) / _LENGTH_STEP), self._store.length)
        padding = [0] * (self._store.slots - len(tokens))
        self._inputs.copy_(torch.tensor([[*tokens, *padding], [*positions, *padding]]))
        if (rows, length) not in self._replays:
            store, network, (ids, places) = self._store, self._network, self._inputs[:, :rows]
            self._replays[rows, length] = graph_if_faithful(
                lambda: StepPass(store, ids, places, length).logits(network)
            )
        return self._replays[rows, length]()[: len(tokens)]


def graph_if_faithful(step: Replay) -> Replay:
    """`step` as a graph if the graph gives the same logits, and otherwise `step` itself.

    A step stores the same keys and values however often it runs, so it is safe to run it again.
    """
    expected = step()
    try:
        replay = capture(step)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        logging.getLogger(__name__).warning("Decoding without CUDA graphs, which is slower: %s", error)
        return step
    return replay if torch.equal(replay(), expected) else step


def capture(step: Replay) -> Replay:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        logits = step()

    def replay() -> Tensor:
        graph.replay()
        return logits

    return replay
