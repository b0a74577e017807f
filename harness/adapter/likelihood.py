"""Log-likelihoods of given texts under a defended model, as lm-eval defines them."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

from inkshield.adapter.instances import as_text, item_of
from inkshield.backends import LmEvalModel
from inkshield.core import Context, Decoding, Defense, NotApplicableError, Prompt, Row, Stack, Step
from inkshield.core.fingerprints import source_digest
from inkshield.core.progress import progress
from inkshield.engine import LocalModel, local

if TYPE_CHECKING:
    from lm_eval.api.instance import Instance
    from torch import Tensor

Pair = tuple[list[int], list[int]]
"""The ids of a context and of its continuation."""

_UNTEMPERED = Decoding(temperature=1.0)
_UNREACHED: dict[str, Callable[..., Any]] = {
    "prompt": Defense.edit_prompts,
    "sampler": Defense.sample,
    "candidates": Defense.choose,
}


def check_likelihood(stack: Stack) -> None:
    """Weights and logits shape a likelihood. Any other defense would seem to cost nothing."""
    for point, method in _UNREACHED.items():
        if any(part.overrides(method) for part in stack.parts):
            raise NotApplicableError(
                f"A log-likelihood task generates nothing, so a defense of the {point} never acts on it."
            )
    stack.check(_UNTEMPERED)


def likelihoods(instances: Sequence[Instance], context: Context, window: int | None = None) -> list[Any]:
    """lm-eval's answers: (log-probability, is greedy) for each, or for rolling requests the first alone."""
    check_likelihood(context.keys[0])
    model = context.model
    if isinstance(model, LmEvalModel):
        return model.likelihoods([_for_backend(instance, model) for instance in instances])
    rolling = instances[0].request_type == "loglikelihood_rolling"
    pairs = [
        _windows(local(model), each.args[0], window) if rolling else [_pair(local(model), *each.args)]
        for each in instances
    ]
    by_stack = defaultdict(list)
    for index, instance in enumerate(instances):
        by_stack[context.keys[context.key_of(item_of(instance))]].append(index)
    answers = {}
    for stack, indices in by_stack.items():
        found = iter(_score(context, stack, [pair for i in indices for pair in pairs[i]]))
        for index in indices:
            parts = [next(found) for _ in pairs[index]]
            answers[index] = sum(total for total, _ in parts) if rolling else tuple(parts[0])
    return [answers[index] for index in range(len(instances))]


def _for_backend(instance: Instance, model: LmEvalModel) -> Instance:
    prompt = getattr(instance.args[0], "prompt", None)
    return replace(instance, arguments=(model.context(prompt), *instance.args[1:])) if prompt else instance


def _ids(model: LocalModel, text: str) -> list[int]:
    return model.tokenizer.prompt_ids(as_text(text, model))


def _start(model: LocalModel) -> int:
    tokenizer = model.tokenizer.pretrained
    return int(tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id)


def _pair(model: LocalModel, context: str, continuation: str) -> Pair:
    """The two are tokenised together, and white space between them goes with the continuation."""
    lead, whole = context.rstrip(), context + continuation
    if not lead:
        return [_start(model)], _unstarted(model, whole)
    before, both = _ids(model, lead), _ids(model, whole)
    if both[: len(before)] == before:
        return before, both[len(before) :]
    # A token spans the two, as "window" does "wind" and "ow". Every choice must follow the same context.
    return before, model.tokenizer.encode([whole[len(lead) :]], continuing=True)[0]


def _unstarted(model: LocalModel, text: str) -> list[int]:
    ids = model.tokenizer.encode([text])[0]
    return ids[1:] if ids[:1] == [_start(model)] else ids


def _windows(model: LocalModel, text: str, window: int | None) -> list[Pair]:
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window

    size = min(window or model.context_length, model.context_length)
    return list(
        map(make_disjoint_window, get_rolling_token_windows(_unstarted(model, text), _start(model), size, 1))
    )


def _score(context: Context, stack: Stack, pairs: Sequence[Pair]) -> list[tuple[float, bool]]:
    model = local(stack.weights(context.model))
    editors = stack.candidates[0]
    scope = ("log-likelihood", model.identity, [part.identity for part in editors], source_digest(_read))
    with progress(f"Scoring with {model.name}", len(pairs)) as advance:

        def read(missing: list[Pair]) -> list[tuple[float, bool]]:
            advance(len(missing))
            return _read(model, editors, missing)

        return context.cache.map(scope, pairs, read)


def _read(model: LocalModel, editors: Sequence[Defense], pairs: Sequence[Pair]) -> list[tuple[float, bool]]:
    """Continuations that differ only in their last token, as the letters of a choice do, share one pass."""
    import torch

    sharing = defaultdict(list)
    for index, (before, after) in enumerate(pairs):
        if after:
            sharing[len(before), *before, *after[:-1]].append(index)
    groups = list(sharing.values())
    firsts = [pairs[group[0]] for group in groups]
    found = [(0.0, True)] * len(pairs)
    with torch.inference_mode():
        for place, logits in model.logits([a + b for a, b in firsts], [len(a) for a, _ in firsts]):
            logits = reduce(partial(_edited, firsts[place]), editors, logits)
            totals, best = logits.logsumexp(-1), logits.argmax(-1).tolist()
            for index in groups[place]:
                after = pairs[index][1]
                total = (logits[range(len(after)), after] - totals).sum().item()
                if editors and total == -math.inf:
                    raise NotApplicableError(
                        "The defense forbids some of the text, which so has no likelihood."
                    )
                found[index] = total, best == after
    return found


def _edited(pair: Pair, logits: Tensor, defense: Defense) -> Tensor:
    """What the defense makes of each step's logits if the model is made to write the continuation."""
    import torch

    before, after = pair
    guide = defense.guide()
    guiding = dict(local(guide).logits([before + after], [len(before)]))[0] if guide else None
    row, steps = Row(Prompt(""), _UNTEMPERED, 0, prompt_ids=before), []
    for place, token in enumerate(after):
        at = slice(place, place + 1)
        edited = defense.edit_logits(Step(logits[at], [row], (), None if guiding is None else guiding[at]))
        steps.append(logits[at] if edited.isneginf().all() else edited)
        row.token_ids.append(token)
    return torch.cat(steps)
