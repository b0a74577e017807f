"""The one decode loop."""

import time
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from inkshield.core import Defense, Generation, ModelError, Row, Step
from inkshield.engine import answers, hardware, slots
from inkshield.engine.answers import THINKING_TOKENS
from inkshield.engine.batch import Batch, PaddedBatch
from inkshield.engine.pipeline import Finished
from inkshield.engine.sampling import charge, next_tokens
from inkshield.engine.weights import Weights


@torch.inference_mode()
def decode(model: Weights, rows: Sequence[Row], finished: Finished) -> None:
    """Decode all rows. Every prompt is checked before any is started."""
    prompt_ids = {prompt: model.tokenizer.prompt_ids(prompt) for prompt in {row.prompt for row in rows}}
    by_models: dict[tuple[Weights, ...], list[Row]] = defaultdict(list)
    for row in rows:
        by_models[model, *_guides(row.defenses, model)].append(row)
    model.release(but={each for models in by_models for each in models})
    for models, own in by_models.items():
        for row in own:
            row.prompt_ids = ids = prompt_ids[row.prompt]
            for each in models:
                each.check_length(ids, room=max(1, row.decoding.min_new_tokens))
            row.budget = _budget(row, models)
    for models, own in by_models.items():
        _decode_in_memory(models, own, finished)


def _guides(defenses: Sequence[Defense], model: Weights) -> Iterator[Weights]:
    for guide in filter(None, (defense.guide() for defense in defenses)):
        vocabularies = {each.tokenizer.vocabulary_fingerprint for each in (guide, model)}
        if not isinstance(guide, Weights) or len(vocabularies) > 1:
            raise ModelError(
                f"{guide.name} cannot guide {model.name}: it needs weights and the same tokenizer."
            )
        yield guide


def _budget(row: Row, models: Sequence[Weights], room: int = 0) -> int:
    return min(
        row.decoding.max_new_tokens + room, *(each.context_length - len(row.prompt_ids) for each in models)
    )


def _length(row: Row) -> int:
    return len(row.prompt_ids) + row.budget


def _decode_in_memory(models: Sequence[Weights], rows: Sequence[Row], finished: Finished) -> None:
    """Size the batch for the longest rows, widen it for shorter ones, and halve it if memory runs out."""
    model = models[0]
    most = model.batch_size or hardware.most_rows(model.device)
    while left := [row for row in rows if row.generation is None]:
        length = max(map(_length, left))
        fitting = hardware.batch_memory(model.device) // (length * sum(map(_bytes_per_token, models)))
        width = max(1, min(most, fitting, len(left)))
        # Attention is padded to the longest row, so far shorter ones wait for a batch of their own.
        wave = [row for row in left if _length(row) * 2 > length or len(left) == width]
        try:
            _run(models, wave, min(width, len(wave)), length, finished)
        except torch.OutOfMemoryError as error:
            if width == 1:
                raise ModelError(
                    f"{model.name} ran out of memory on a single text of {length:,} tokens. "
                    "Use shorter texts, a smaller model or a larger device."
                ) from error
            most = width // 2


def _bytes_per_token(model: Weights) -> int:
    config = model.network.config.get_text_config()
    heads = getattr(config, "num_attention_heads", 1)
    head_width = getattr(config, "head_dim", None) or config.hidden_size // heads
    width = (getattr(config, "num_key_value_heads", None) or heads) * head_width
    return int(2 * config.num_hidden_layers * width * model.network.dtype.itemsize)


def _run(models: Sequence[Weights], rows: Sequence[Row], width: int, length: int, finished: Finished) -> None:
    # Long replies start first so that none is left to finish alone; equal prefixes end up side by side.
    waiting = deque(sorted(rows, key=lambda row: (-row.budget, row.prompt_ids)))
    batches = [_open_batch(model, width, length) for model in models]
    stop_ids = _stop_ids(models[0])
    active: list[Row] = []
    while waiting or active:
        began = time.perf_counter()
        joining = _schedule(waiting, len(active), width, all(batch.refills for batch in batches))
        own, *guiding = [_feed(batch, active, joining) for batch in batches]
        active += joining
        charge(active, began)
        for row, token in zip(active, next_tokens(Step(own, active, stop_ids, *guiding)), strict=True):
            row.generation = _advance(row, token, stop_ids, models[0])
        active = _retire(active, batches, finished, _given_room(active, models))


def _schedule(waiting: deque[Row], active: int, width: int, refills: bool) -> list[Row]:
    """The rows that start now. A prefill is a pass of its own, so it waits to fill several places."""
    count = min(width - active, len(waiting))
    if active and not (refills and count >= min(len(waiting), width // 8)):
        return []
    joining = [waiting.popleft() for _ in range(count)]
    for row in joining:  # an earlier batch may have broken off under it
        row.token_ids, row.reasoning_tokens, row.state, row.notes, row.seconds = [], 0, {}, {}, 0.0
    return joining


def _feed(batch: Batch, active: Sequence[Row], joining: Sequence[Row]) -> Tensor:
    """The next-token logits of the active rows, and then of those that join them."""
    parts = [batch.step([row.token_ids[-1] for row in active])] if active else []
    if joining:
        parts.append(batch.add([row.prompt_ids for row in joining]))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def _given_room(active: Sequence[Row], models: Sequence[Weights]) -> set[Row]:
    """The rows that have begun to think. They start again in a longer batch, which no other row pays for."""
    given = set()
    for row in active:
        if row.reasoning_tokens and row.budget < (budget := _budget(row, models, THINKING_TOKENS)):
            row.budget, row.generation = budget, None
            given.add(row)
    return given


def _retire(active: list[Row], batches: Sequence[Batch], finished: Finished, deferred: set[Row]) -> list[Row]:
    """Hand over the rows that have ended, and return those that go on in their new order."""
    leaving = {place: row for place, row in enumerate(active) if row.generation or row in deferred}
    if not leaving:
        return active
    for row in leaving.values():
        row.state = {}  # it can be large, and the row is kept until its cell is scored
    finished([row for row in leaving.values() if row.generation])
    order = _close_gaps(len(active), set(leaving))
    for batch in batches:
        batch.keep(order)
    return [active[place] for place in order]


def _open_batch(model: Weights, width: int, length: int) -> Batch:
    if slots.supports(model.network):
        return slots.SlotBatch(model.network, width, length)
    return PaddedBatch(model.network)


def _stop_ids(model: Weights) -> list[int]:
    configured = model.network.generation_config.eos_token_id
    ids = {
        *(configured if isinstance(configured, list) else [configured]),
        model.tokenizer.pretrained.eos_token_id,
    }
    return sorted(ids - {None})


def _advance(row: Row, token: int, stop_ids: Sequence[int], model: Weights) -> Generation | None:
    """Add the token to the row, and return its generation if that ends it."""
    if token in stop_ids:
        return answers.finish(row, "stop", model.tokenizer)
    row.token_ids.append(token)
    answers.follow_reasoning(row, model.tokenizer)
    if answers.reached_stop(row, model.tokenizer):
        return answers.finish(row, "stop", model.tokenizer)
    full = len(row.token_ids) >= row.budget or row.answer_tokens >= row.decoding.max_new_tokens
    return answers.finish(row, "length", model.tokenizer) if full else None


def _close_gaps(count: int, gaps: set[int]) -> list[int]:
    """The places that stay, with the last ones moved into the gaps so that few rows are copied."""
    kept = count - len(gaps)
    movers = (place for place in range(kept, count) if place not in gaps)
    return [next(movers) if place in gaps else place for place in range(kept)]
