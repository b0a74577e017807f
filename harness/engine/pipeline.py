"""Takes requests through the four points at which defenses act, and through the cache."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from inkshield.core.defense import Defense
from inkshield.core.errors import NotApplicableError
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Decoding, Generation, Prompt
from inkshield.core.progress import progress
from inkshield.core.stack import Stack
from inkshield.engine.model import Job, Model


@dataclass(frozen=True)
class Order:
    """A request with its defense and its randomness settled."""

    prompt: Prompt
    decoding: Decoding
    stack: Stack
    identity: tuple[Any, ...]
    """Seeds the randomness. It names no defense, so that defenses are compared on the same draws."""


def generate(model: Model, orders: Sequence[Order]) -> list[Generation]:
    """One generation for each order. Orders that share weights share batches, whatever their defenses."""
    by_stack: dict[Stack, list[int]] = defaultdict(list)
    for index, order in enumerate(orders):
        order.stack.check(order.decoding)
        by_stack[order.stack].append(index)

    results: dict[int, Generation] = {}
    wanted: dict[Model, list[tuple[int, Job]]] = defaultdict(list)
    for stack, indices in by_stack.items():
        weights = stack.weights(model)
        prompts = _edit_prompts(stack, weights, {index: orders[index].prompt for index in indices})
        for index, prompt in prompts.items():
            if isinstance(prompt, str):
                results[index] = Generation(prompt, _ids_of(prompt, weights), "blocked")
            else:
                wanted[weights] += [(index, job) for job in _jobs(orders[index], prompt)]

    pools: dict[int, list[Generation]] = defaultdict(list)
    for weights, pairs in wanted.items():
        drawn = complete(weights, [job for _, job in pairs])
        for (index, _), generation in zip(pairs, drawn, strict=True):
            pools[index].append(generation)

    by_chooser: dict[int, list[int]] = defaultdict(list)  # the stacks of a run's keys share one
    for index in sorted(pools):
        by_chooser[id(orders[index].stack.chooser)].append(index)
    for answered in by_chooser.values():
        chooser = orders[answered[0]].stack.chooser
        picks = chooser.choose([orders[i].prompt for i in answered], [pools[i] for i in answered])
        for index, pick in zip(answered, picks, strict=True):
            pool = pools[index]
            results[index] = dataclasses.replace(
                pool[pick or 0],
                unchosen=pick is None,
                seconds=sum(candidate.seconds for candidate in pool),
                candidates=tuple(pool) if len(pool) > 1 else (),
            )
    return [results[index] for index in range(len(orders))]


def _ids_of(text: str, model: Model) -> list[int]:
    try:
        return model.tokenizer.encode([text])[0]
    except NotApplicableError:  # a served model need not have a tokenizer here
        return []


def _edit_prompts(stack: Stack, model: Model, prompts: Mapping[int, Prompt]) -> dict[int, Prompt | str]:
    edited: dict[int, Prompt | str] = dict(prompts)
    for part in stack.parts:
        unanswered = {index: prompt for index, prompt in edited.items() if isinstance(prompt, Prompt)}
        edited.update(zip(unanswered, part.edit_prompts(list(unanswered.values()), model), strict=True))
    return edited


def _jobs(order: Order, prompt: Prompt) -> list[Job]:
    return [
        Job(prompt, order.decoding, int(digest(order.identity, candidate)[:16], 16), defenses)
        for candidate, defenses in enumerate(order.stack.candidates)
    ]


def complete(model: Model, jobs: Sequence[Job]) -> list[Generation]:
    """Decode the jobs that the cache lacks. Each is saved as it ends, so an interrupted run resumes."""
    keys = _cache_keys(model, jobs)
    known = {
        key: Generation(**saved) for key, saved in (model.cache.get(keys) if model.cache else {}).items()
    }
    missing = list({key: job for key, job in zip(keys, jobs, strict=True) if key not in known}.items())
    if missing:
        with progress(f"Generating with {model.name}", len(missing)) as advance:

            def finished(generations: Mapping[int, Generation]) -> None:
                fresh = {missing[index][0]: generation for index, generation in generations.items()}
                if model.cache:
                    model.cache.put({key: _saved(generation) for key, generation in fresh.items()})
                known.update(fresh)
                advance(len(fresh))

            model.complete([job for _, job in missing], finished)
    return [known[key] for key in keys]


def _saved(generation: Generation) -> dict[str, Any]:
    return {name: value for name, value in vars(generation).items() if name != "candidates"}


def _cache_keys(model: Model, jobs: Sequence[Job]) -> list[str]:
    distinct: dict[int, Defense] = {id(part): part for job in jobs for part in job.defenses}
    # With no cache a key only has to tell this call's jobs apart.
    prints = {number: part.fingerprint() if model.cache else number for number, part in distinct.items()}
    return [
        digest(model.fingerprint, job.prompt, job.decoding, job.stream, [prints[id(p)] for p in job.defenses])
        for job in jobs
    ]
