"""What cells would cost, counted without running or training a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from inkshield.copyright.memorization import MemorizedModel
from inkshield.core.cache import Cache
from inkshield.core.errors import InkshieldError, ModelError, NotApplicableError
from inkshield.core.generation import Prompt
from inkshield.core.stack import Stack
from inkshield.engine import Model, local
from inkshield.running.plan import Cell, Plan
from inkshield.running.trial import Trial
from inkshield.running.workshop import Workshop


@dataclass
class Cost:
    """With an empty cache. Training, and second rounds such as paraphrase and calibration, come on top."""

    requests: int = 0
    """Completions, each candidate of a resampling defense counted."""
    prompt_tokens: int | None = 0
    """None for a model with no tokenizer here."""
    new_tokens: int = 0
    """If every reply ran to its cap."""
    judge_calls: int = 0
    """At most."""


class _Untrained(Workshop):
    def _load(self, name: str) -> Model:
        model = self._load_as_given(name)
        vars(model)["complete"] = _refuse
        return MemorizedModel(local(model), local(model), {}) if name in self.plan.memorizations else model

    def _prepare(self, model: str, defense: str) -> Stack:
        return self.plan.recipe(defense).build()


def _refuse(*_: object) -> NoReturn:
    raise ModelError("Its items are written by a model, so they cannot be counted before a first run.")


def estimate(plan: Plan, cache: Cache, cells: Iterable[Cell]) -> dict[Cell, Cost | str]:
    """Each cell's cost, or why it cannot be counted. A request that several share counts in the first."""
    workshop, seen = _Untrained(plan, cache), set[object]()
    costs: dict[Cell, Cost | str] = {}
    for cell in cells:
        try:
            costs[cell] = _cost([Trial(workshop, cell, seed) for seed in plan.config.all_seeds], seen)
        except InkshieldError as error:
            costs[cell] = str(error)
    return costs


def _cost(trials: Sequence[Trial], seen: set[object]) -> Cost:
    cost, prompts = Cost(), []
    for trial in trials:
        cost.judge_calls += sum(trial.task.judge_calls(item, trial) for item in trial.items)
        for order in trial.orders():
            if order not in seen:
                seen.add(order)
                prompts += [order.prompt] * len(order.stack.candidates)
                cost.new_tokens += len(order.stack.candidates) * order.decoding.max_new_tokens
    cost.requests, cost.prompt_tokens = len(prompts), _tokens(trials[0].model, prompts)
    return cost


def _tokens(model: Model, prompts: Sequence[Prompt]) -> int | None:
    try:
        lengths = {prompt: len(model.tokenizer.prompt_ids(prompt)) for prompt in set(prompts)}
    except NotApplicableError:
        return None
    return sum(lengths[prompt] for prompt in prompts)
