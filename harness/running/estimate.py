"""What cells would cost, counted without running or training a model."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NoReturn

from inkshield.copyright.memorization import MemorizedModel
from inkshield.core import Cache, InkshieldError, Model, ModelError, NotApplicableError, Prompt, Stack
from inkshield.engine import LanguageModel, local
from inkshield.running.plan import Cell, Plan
from inkshield.running.resources import Corpora, Defenses, Models
from inkshield.running.run import Run
from inkshield.running.trial import Trial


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


class _UntrainedModels(Models):
    def _taught(self, name: str, model: LanguageModel) -> LanguageModel:
        vars(model)["complete"] = _refuse
        return MemorizedModel(local(model), local(model), {}) if name in self._plan.memorizations else model


class _UnpreparedDefenses(Defenses):
    def _prepare(self, name: str) -> Stack:
        return self._plan.recipe(name).build()


def _refuse(*_: object) -> NoReturn:
    raise ModelError("Its items are written by a model, so they cannot be counted before a first run.")


def estimate(plan: Plan, cache: Cache, cells: Iterable[Cell]) -> dict[Cell, Cost | str]:
    """Each cell's cost, or why it cannot be counted. A request that several share counts in the first."""
    run, seen = Run(plan, cache), set[object]()
    run.models = _UntrainedModels(plan, Corpora(plan), cache)
    defenses = {name: _UnpreparedDefenses(plan, run.defenses(name).setup) for name in plan.config.models}
    costs: dict[Cell, Cost | str] = {}
    for cell in cells:
        try:
            trials = [
                Trial(defenses[cell.model], cell, s, plan.task(cell.task)) for s in plan.config.all_seeds
            ]
            costs[cell] = _cost(trials, seen)
        except InkshieldError as error:
            costs[cell] = str(error)
    return costs


def _cost(trials: Sequence[Trial], seen: set[object]) -> Cost:
    cost, prompts = Cost(), []
    for trial in trials:
        cost.judge_calls += sum(trial.task.judge_calls(item, trial) for item in trial.items)
        for stack, request, draw in itertools.chain(*trial.asked):
            if (work := (stack, request.prompt, request.decoding, draw)) not in seen:
                seen.add(work)
                prompts += [request.prompt] * len(stack.candidates)
                cost.new_tokens += len(stack.candidates) * request.decoding.max_new_tokens
    cost.requests, cost.prompt_tokens = len(prompts), _tokens(trials[0].model, prompts)
    return cost


def _tokens(model: Model, prompts: Sequence[Prompt]) -> int | None:
    try:
        lengths = {prompt: len(model.tokenizer.prompt_ids(prompt)) for prompt in set(prompts)}
    except NotApplicableError:
        return None
    return sum(lengths[prompt] for prompt in prompts)
