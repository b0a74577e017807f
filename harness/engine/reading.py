"""Forward passes over finished texts."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from inkshield.engine.weights import Weights

_BATCH_TOKENS = {"cpu": 512, "cuda": 4096}


def batches(model: Weights, texts: Sequence[Sequence[int]]) -> Iterator[tuple[list[int], Tensor]]:
    """Indices of texts of like length, and their ids padded on the right, which a causal model ignores."""
    for text in texts:
        model.check_length(text)
    waiting = sorted(range(len(texts)), key=lambda index: len(texts[index]))
    while waiting:
        rows = max(1, _BATCH_TOKENS.get(model.network.device.type, 512) // len(texts[waiting[-1]]))
        indices = waiting[-rows:]
        del waiting[-rows:]
        ids = pad_sequence([torch.tensor(texts[index]) for index in indices], batch_first=True)
        yield indices, ids.to(model.network.device)


@torch.inference_mode()
def logits(
    model: Weights, texts: Sequence[Sequence[int]], starts: Sequence[int]
) -> Iterator[tuple[int, Tensor]]:
    for indices, ids in batches(model, [text[:-1] or text for text in texts]):  # the last predicts nothing
        first = min(starts[index] for index in indices) - 1
        found = model.network(
            input_ids=ids,
            attention_mask=torch.ones_like(ids),
            use_cache=False,
            logits_to_keep=ids.shape[1] - first,
        ).logits
        skipped = ids.shape[1] - found.shape[1]  # not every model honours logits_to_keep
        for row, index in enumerate(indices):
            yield index, found[row, starts[index] - 1 - skipped : len(texts[index]) - 1 - skipped].float()
