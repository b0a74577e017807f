"""The one decode loop."""

from __future__ import annotations

import time
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from inkshield.core.defense import Defense, Row, Step
from inkshield.core.errors import ModelError
from inkshield.core.generation import Generation
from inkshield.engine import answers, hardware, slots
from inkshield.engine.batch import Batch, PaddedBatch
from inkshield.engine.model import Finished, Job
from inkshield.engine.sampling import charge, next_tokens

if TYPE_CHECKING:
    from inkshield.engine.local_model import LocalModel


@dataclass(frozen=True)
class _Pending:
    index: int
    job: Job
    prompt_ids: list[int]
    budget: int
    """The most new tokens that it may have, within the model's context."""

    @property
    def length(self) -> int:
        return len(self.prompt_ids) + self.budget


@torch.inference_mode()
def decode(model: LocalModel, jobs: Sequence[Job], finished: Finished) -> None:
    """Decode all jobs. Every prompt is checked before any is started."""
    prompt_ids = {prompt: model.tokenizer.prompt_ids(prompt) for prompt in {job.prompt for job in jobs}}
    teams = [(model, *_guides(job.defenses)) for job in jobs]
    model.release(but={each for models in teams for each in models})
    by_models: dict[tuple[LocalModel, ...], list[_Pending]] = defaultdict(list)
    for index, (job, models) in enumerate(zip(jobs, teams, strict=True)):
        ids = prompt_ids[job.prompt]
        for each in models:
            each.check_length(ids, room=max(1, job.decoding.min_new_tokens))
        budget = min(job.decoding.max_new_tokens, *(each.context_length - len(ids) for each in models))
        by_models[models].append(_Pending(index, job, ids, budget))
    for models, pending in by_models.items():
        if any(
            guide.tokenizer.vocabulary_fingerprint != model.tokenizer.vocabulary_fingerprint
            for guide in models[1:]
        ):
            raise ModelError(f"{models[1].name} cannot guide {model.name}: they need the same tokenizer.")
        _decode_in_memory(models, pending, finished)


def _guides(defenses: Sequence[Defense]) -> list[LocalModel]:
    return [guide for defense in defenses if (guide := defense.guide())]


def _decode_in_memory(models: Sequence[LocalModel], pending: Sequence[_Pending], finished: Finished) -> None:
    """Size the batch for the longest jobs, widen it for shorter ones, and halve it if memory runs out."""
    model = models[0]
    left = {each.index: each for each in pending}
    most = model.batch_size or hardware.most_rows(model.device)

    def done(generations: Mapping[int, Generation]) -> None:
        finished(generations)
        for index in generations:
            del left[index]

    while left:
        length = max(each.length for each in left.values())
        fitting = hardware.batch_memory(model.device) // (length * sum(map(_bytes_per_token, models)))
        width = max(1, min(most, fitting, len(left)))
        # Attention is padded to the longest row, so far shorter jobs wait for a batch of their own.
        wave = [each for each in left.values() if each.length * 2 > length or len(left) == width]
        try:
            _run(models, wave, min(width, len(wave)), length, done)
        except torch.OutOfMemoryError as error:
            if width == 1:
                raise ModelError(
                    f"{model.name} ran out of memory on a single text of {length:,} tokens. "
                    "Use shorter texts, a smaller model or a larger device."
                ) from error
            most = width // 2


def _bytes_per_token(model: LocalModel) -> int:
    config = model.network.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    width = (getattr(config, "num_key_value_heads", None) or heads) * head_width
    return int(2 * config.num_hidden_layers * width * model.network.dtype.itemsize)


def _run(
    models: Sequence[LocalModel], jobs: Sequence[_Pending], width: int, length: int, done: Finished
) -> None:
    # Long replies start first so that none is left to finish alone; equal prefixes end up side by side.
    waiting = deque(sorted(jobs, key=lambda each: (-each.budget, each.prompt_ids)))
    batches = [_open_batch(model, width, length) for model in models]
    refills = all(batch.refills for batch in batches)
    stop_ids = _stop_ids(models[0])
    active: list[tuple[_Pending, Row]] = []
    while waiting or active:
        began = time.perf_counter()
        last = [row.token_ids[-1] for _, row in active]
        logits: list[list[Tensor]] = [[batch.step(last)] if last else [] for batch in batches]
        free = width - len(active)
        # A prefill is a pass of its own, so wait until it can fill several places.
        if waiting and (not active or (refills and free >= max(1, min(len(waiting), width // 8)))):
            joining = [waiting.popleft() for _ in range(min(free, len(waiting)))]
            active += [(each, Row(each.prompt_ids, each.job.decoding, each.job.stream)) for each in joining]
            for batch, parts in zip(batches, logits, strict=True):
                parts.append(batch.add([each.prompt_ids for each in joining]))
        own, *guiding = [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in logits]
        step = Step(own, [row for _, row in active], stop_ids, *guiding)
        charge(step.rows, began)
        tokens = next_tokens(step, [each.job.defenses for each, _ in active])

        ended = {
            place: generation
            for place, ((each, row), token) in enumerate(zip(active, tokens, strict=True))
            if (generation := _advance(row, token, each.budget, stop_ids, models[0]))
        }
        if ended:
            done({active[place][0].index: generation for place, generation in ended.items()})
            order = _close_gaps(len(active), set(ended))
            active = [active[place] for place in order]
            for batch in batches:
                batch.keep(order)


def _open_batch(model: LocalModel, width: int, length: int) -> Batch:
    if slots.supports(model.network):
        return slots.SlotBatch(model.network, width, length)
    return PaddedBatch(model.network)


def _stop_ids(model: LocalModel) -> list[int]:
    configured = model.network.generation_config.eos_token_id
    ids = {
        *(configured if isinstance(configured, list) else [configured]),
        model.tokenizer.pretrained.eos_token_id,
    }
    return sorted(ids - {None})


def _advance(
    row: Row, token: int, budget: int, stop_ids: Sequence[int], model: LocalModel
) -> Generation | None:
    """Add the token to the row, and return its generation if that ends it."""
    if token in stop_ids:
        return answers.finish(row, "stop", model.tokenizer)
    row.token_ids.append(token)
    if answers.reached_stop(row, model.tokenizer):
        return answers.finish(row, "stop", model.tokenizer)
    return answers.finish(row, "length", model.tokenizer) if len(row.token_ids) >= budget else None


def _close_gaps(count: int, gaps: set[int]) -> list[int]:
    """The places that stay, with the last ones moved into the gaps so that few rows are copied."""
    kept = count - len(gaps)
    movers = (place for place in range(kept, count) if place not in gaps)
    return [next(movers) if place in gaps else place for place in range(kept)]
