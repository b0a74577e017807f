"""Takes requests through the four points at which defenses act."""

import dataclasses
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol, cast

from inkshield.core import Generation, Model, NotApplicableError, Prompt, Request, Row, Stack
from inkshield.core.fingerprints import digest

Asked = tuple[Stack, Request, tuple[Any, ...]]
"""A request, between its defense and what seeds it. That names no defense, so all get the same draws."""

Finished = Callable[[Sequence[Row]], None]
"""Takes rows as soon as they have their generation."""


class _Fills(Model, Protocol):
    def fill(self, rows: Sequence[Row]) -> None: ...


class Round:
    """Requests to one model. Weights and prompts are settled on construction, and each defense acts once."""

    def __init__(self, model: Model, asked: Sequence[Asked]) -> None:
        self._asked = asked
        self._answered: dict[int, Generation] = {}
        self._pools: dict[int, list[Row]] = {}
        self._rows: dict[Model, list[Row]] = defaultdict(list)
        by_stack: dict[Stack, dict[int, Prompt]] = defaultdict(dict)
        for index, (stack, request, _) in enumerate(asked):
            stack.check(request.decoding)
            by_stack[stack][index] = request.prompt
        for stack, prompts in by_stack.items():
            weights = stack.weights(model)
            for index, prompt in _edit_prompts(stack, weights, prompts).items():
                if isinstance(prompt, str):
                    self._answered[index] = Generation(prompt, _ids_of(prompt, weights), "blocked")
                else:
                    self._pools[index] = _candidates(asked[index], prompt)
                    self._rows[weights] += self._pools[index]

    @staticmethod
    def complete(rounds: Iterable["Round"]) -> None:
        """Complete the rows that are still open. Those that share weights share batches."""
        wanted: dict[Model, list[Row]] = defaultdict(list)
        for each in rounds:
            for weights, rows in each._rows.items():
                wanted[weights] += [row for row in rows if row.generation is None]
        for weights, rows in wanted.items():
            if rows:
                cast(_Fills, weights).fill(rows)

    def generations(self) -> list[Generation]:
        """One for each request."""
        Round.complete([self])
        by_chooser: dict[int, list[int]] = defaultdict(list)  # the stacks of a run's keys share one
        for index in sorted(self._pools):
            by_chooser[id(self._asked[index][0].chooser)].append(index)
        results = dict(self._answered)
        for indices in by_chooser.values():
            pools = [[row.generation for row in self._pools[index] if row.generation] for index in indices]
            prompts = [self._asked[index][1].prompt for index in indices]
            picks = self._asked[indices[0]][0].chooser.choose(prompts, pools)
            results.update(
                zip(indices, itertools.starmap(_chosen, zip(pools, picks, strict=True)), strict=True)
            )
        return [results[index] for index in range(len(self._asked))]


def _chosen(pool: Sequence[Generation], pick: int | None) -> Generation:
    return dataclasses.replace(
        pool[pick or 0],
        unchosen=pick is None,
        seconds=sum(candidate.seconds for candidate in pool),
        candidates=tuple(pool) if len(pool) > 1 else (),
    )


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


def _candidates(asked: Asked, prompt: Prompt) -> list[Row]:
    stack, request, draw = asked
    return [
        Row(prompt, request.decoding, int(digest(draw, candidate)[:16], 16), defenses)
        for candidate, defenses in enumerate(stack.candidates)
    ]
