"""How likely a language model finds each token of a text. No key is involved."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from inkshield.core.defenses import Tensor
from inkshield.core.fingerprints import source_digest
from inkshield.engine import LocalModel
from inkshield.watermarks.tests.base import Floats, Integers

# A longer text is read in pieces, which bounds the memory that its logits take.
_PIECE, _LEAD_IN = 448, 64
_GUESSES = 3
_CPU_ROWS_AT_ONCE = 8  # so that temporaries stay in the processor's cache


@dataclass(frozen=True)
class Surprise:
    """One entry for each token but the first, which nothing predicts."""

    log_chances: Floats
    """At the sampling temperature."""
    log_odds: Floats
    """At temperature 1, over the chance of a token drawn uniformly from the vocabulary."""
    guesses: Integers
    """The likeliest tokens in its place, one row each."""
    guess_chances: Floats


def read_surprise(model: LocalModel, texts: Sequence[Sequence[int]], temperature: float) -> list[Surprise]:
    """One forward pass over each text, or none if the model's cache has it."""
    read = functools.partial(_read, model, temperature)
    lists = [[int(token) for token in text] for text in texts]
    scope = ("surprise", model.weights_fingerprint, temperature, source_digest(Surprise))
    found = model.cache.map(scope, lists, read, chunk=32) if model.cache else read(lists)
    tables = [np.array(rows).reshape(-1, 2 + 2 * _GUESSES) for rows in found]
    return [
        Surprise(table[:, 0], table[:, 1], table[:, 2:-_GUESSES].astype(np.int64), table[:, -_GUESSES:])
        for table in tables
    ]


def _read(model: LocalModel, temperature: float, texts: list[list[int]]) -> list[list[list[float]]]:
    import torch

    starts = [(index, start) for index, text in enumerate(texts) for start in range(1, len(text), _PIECE)]
    first = model.tokenizer.start_ids  # without it, a model that always had one predicts badly
    pieces = [first + texts[index][max(0, start - _LEAD_IN) : start + _PIECE] for index, start in starts]
    read = {}
    for number, logits in model.logits(pieces, [len(first) + min(start, _LEAD_IN) for _, start in starts]):
        tokens = torch.tensor(pieces[number][-len(logits) :], device=logits.device)
        rows_at_once = _CPU_ROWS_AT_ONCE if logits.is_cpu else len(logits)
        blocks = zip(logits.split(rows_at_once), tokens.split(rows_at_once), strict=True)
        read[number] = (
            torch.cat([_reduce(*block, temperature) for block in blocks]).round(decimals=3).tolist()
        )
    rows: list[list[list[float]]] = [[] for _ in texts]
    for number, (index, _) in enumerate(starts):
        rows[index] += read[number]
    return rows


def _reduce(logits: Tensor, tokens: Tensor, temperature: float) -> Tensor:
    import torch

    own, top = logits.gather(1, tokens[:, None]), logits.topk(_GUESSES)
    total = (logits / temperature).logsumexp(-1, keepdim=True)
    columns = [
        own / temperature - total,
        own - logits.logsumexp(-1, keepdim=True) + math.log(logits.shape[-1]),
        top.indices,
        (top.values / temperature - total).exp(),
    ]
    return torch.cat([column.cpu().double() for column in columns], dim=1)
