"""From logits to the next token, with each row's defenses."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from inkshield.core import Decoding, Defense, ModelError, Row, Step, philox

# Temporaries of this many rows stay in the processor's cache and in the allocator's pool.
_CPU_ROWS_AT_ONCE = 8
_NUCLEUS_GUESS = 256


def next_tokens(step: Step) -> list[int]:
    """One token for each row of `step`, under that row's own defenses and decoding."""
    groups: dict[object, list[int]] = defaultdict(list)
    for index, row in enumerate(step.rows):
        groups[row.decoding, *map(id, row.defenses)].append(index)
    at_once = _CPU_ROWS_AT_ONCE if step.logits.is_cpu else len(step.rows)
    tokens = torch.empty(len(step.rows), dtype=torch.long, device=step.logits.device)
    for group in groups.values():
        for start in range(0, len(group), at_once):
            began = time.perf_counter()
            indices = group[start : start + at_once]
            picked = torch.tensor(indices, device=tokens.device)
            part = Step(
                step.logits.index_select(0, picked).float(),
                [step.rows[index] for index in indices],
                step.stop_ids,
                None if step.guide_logits is None else step.guide_logits.index_select(0, picked).float(),
            )
            tokens[picked] = _choose(part)
            charge(part.rows, began)
    sound = step.logits.gather(1, tokens[:, None])[:, 0].isfinite()
    chosen: list[int] = tokens.where(sound, -1).tolist()  # the step's one copy from the device
    if -1 in chosen:
        raise ModelError('The model gave logits that are not finite. Try dtype = "float32".')
    return chosen


def charge(rows: Sequence[Row], since: float) -> None:
    """Share out among `rows` the time that has passed."""
    share = (time.perf_counter() - since) / len(rows)
    for row in rows:
        row.seconds += share


def _choose(step: Step) -> Tensor:
    decoding, defenses = step.rows[0].decoding, step.rows[0].defenses
    if too_short := [i for i, row in enumerate(step.rows) if row.answer_tokens < decoding.min_new_tokens]:
        for stop_id in step.stop_ids:
            step.logits[too_short, stop_id] = -math.inf
    for defense in defenses:
        if defense.overrides(Defense.edit_logits):
            edited = defense.edit_logits(step)
            emptied = edited.amax(-1, keepdim=True).isneginf()
            keep = not edited.is_cpu or emptied.any()  # asking a GPU would stall it
            step = replace(step, logits=torch.where(emptied, step.logits, edited) if keep else edited)
    step = step if decoding.temperature == 0 else replace(step, logits=temper(step.logits, decoding))
    for defense in defenses:
        if defense.overrides(Defense.sample):
            return defense.sample(step)
    return sample_plainly(step)


def temper(logits: Tensor, decoding: Decoding) -> Tensor:
    """Temperature, then top-k, then top-p."""
    logits = logits / decoding.temperature
    if 0 < decoding.top_k < logits.shape[-1]:
        logits.masked_fill_(logits < logits.topk(decoding.top_k).values[:, -1:], -math.inf)
    if decoding.top_p < 1:
        logits.masked_fill_(logits < _nucleus_floor(logits, decoding.top_p), -math.inf)
    return logits


def _nucleus_floor(logits: Tensor, top_p: float) -> Tensor:
    """The lowest logit among the likeliest tokens that together reach `top_p`."""
    total = logits.logsumexp(-1, keepdim=True)
    count = _NUCLEUS_GUESS if logits.is_cpu else logits.shape[-1]
    while True:
        top = logits.topk(min(count, logits.shape[-1])).values
        mass = (top - total).exp().cumsum(-1)
        if count >= logits.shape[-1] or (mass[:, -1] >= top_p).all():
            return top.gather(1, (mass[:, :-1] < top_p).sum(-1, keepdim=True))
        count *= 16


def sample_plainly(step: Step) -> Tensor:
    """The sampler of a row that has no other."""
    if step.rows[0].decoding.temperature == 0:
        return _argmax(step.logits)
    return gumbel_max(step.logits, own_seeds(step.rows))


def own_seeds(rows: Sequence[Row]) -> NDArray[np.int64]:
    """Each row's randomness for this step, from its own stream."""
    return philox.seeds([row.stream for row in rows], [[len(row.token_ids)] for row in rows])


def gumbel_max(logits: Tensor, seeds: NDArray[np.int64]) -> Tensor:
    """A draw from softmax(logits).

    Unlike a search of the cumulative distribution, it changes only at a near tie when rounding moves the
    logits, and two defenses with the same seeds pick the same token as often as they can.
    """
    if not logits.is_cpu:
        return (logits - (-uniforms(seeds, logits).log()).log()).argmax(-1)
    return torch.from_numpy(philox.gumbel_argmax(seeds, logits.contiguous().numpy()))


def uniforms(seeds: NDArray[np.int64], like: Tensor) -> Tensor:
    """u of every token for each seed, with the width and on the device of `like`."""
    width = like.shape[-1]
    if like.is_cpu:
        return torch.from_numpy(philox.uniform_rows(seeds, width))
    return uniforms_on_device(torch.from_numpy(seeds).to(like.device), math.ceil(width / 4))[:, :width]


def uniforms_on_device(seeds: Tensor, blocks: int) -> Tensor:
    counters = torch.arange(blocks, device=seeds.device)
    words = torch.stack(philox.philox(counters, *seeds.T[:, :, None]), dim=-1).flatten(1)
    uniform: Tensor = ((words >> 8) + 1).double() / philox.UNIFORM_STEPS
    return uniform.float()


def _argmax(logits: Tensor) -> Tensor:
    return torch.from_numpy(logits.numpy().argmax(-1)) if logits.is_cpu else logits.argmax(-1)  # numpy: 6x
