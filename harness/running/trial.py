"""One cell under one seed: the context that a task works in."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from inkshield.core import ConfigError, DataError, Generation, Item, Model, Request, Scored, Stack, Task
from inkshield.core.bundled import is_bundled
from inkshield.core.fingerprints import digest
from inkshield.engine.pipeline import Asked, Round
from inkshield.running.plan import Cell
from inkshield.running.resources import Defenses, ModelSetup


def key_index(item_id: str, keys: int) -> int:
    """By id rather than by position, so that adding or limiting items moves none to another key."""
    return int(digest("key of", item_id), 16) % keys


class Trial(ModelSetup):
    def __init__(
        self, defenses: Defenses, cell: Cell, seed: int, task: Task, system: str | None = None
    ) -> None:
        """`system` is added to every prompt, as lm-eval's --system_instruction is."""
        vars(self).update(vars(defenses.setup), used_judge=False)
        self._defenses, self.cell, self.seed, self.task, self.system = defenses, cell, seed, task, system
        self.notes = [f"Every prompt had the system instruction {system!r}."] if system else []
        self.recorded: dict[str, Any] = {}

    @property
    def keys(self) -> Sequence[Stack]:
        return self._defenses.keyed(self.cell.defense, self.seed)

    def key_of(self, item: Item) -> int:
        return key_index(item.id, len(self.keys))

    def note(self, text: str) -> None:
        self.notes.append(text)

    def record(self, **settings: Any) -> None:
        self.recorded |= settings

    def generate(self, asked: Sequence[tuple[Item, Request]], model: Model | None = None) -> list[Generation]:
        undefended = None if model is None else Stack()
        return Round(model or self.model, [self._ask(*pair, undefended) for pair in asked]).generations()

    def _ask(self, item: Item, request: Request, stack: Stack | None = None) -> Asked:
        if stack is None:
            stacks = self._defenses.keyed(request.defense or self.cell.defense, self.seed)
            stack = stacks[(self.key_of(item) if request.key is None else request.key) % len(stacks)]
            if self.system:
                request = replace(request, prompt=request.prompt.instructed(self.system))
        return stack, request, (self.seed, item.id, request.sample)

    @cached_property
    def available(self) -> Sequence[Item]:
        available = self.task.items(self)
        if not available:
            raise DataError(f"The task {self.cell.task} has no items. Check its data.")
        repeated, count = Counter(item.id for item in available).most_common(1)[0]
        if count > 1:
            raise DataError(f"{count} items of {self.cell.task} have the id {repeated!r}. Give each its own.")
        return available

    @cached_property
    def items(self) -> Sequence[Item]:
        items = self.task.select(self.available)
        if len(items) < len(self.available):
            self.note(f"Used {len(items):,} of {len(self.available):,} items; `limit` sets how many.")
        if is_bundled(self.task.data):
            self.note("The bundled data is model-written.")
        return items

    @cached_property
    def asked(self) -> list[list[Asked]]:
        """By item."""
        return [
            [self._ask(item, request) for request in self.task.requests(item, self)] for item in self.items
        ]

    @cached_property
    def first_round(self) -> Round:
        return Round(self.model, [each for asked in self.asked for each in asked])

    def score(self) -> list[Scored]:
        made = iter(self.first_round.generations())
        generations = [list(itertools.islice(made, len(asked))) for asked in self.asked]
        scores = self.task.score(self.items, generations, self)
        if len(scores) != len(self.items):
            raise ConfigError(
                f"{type(self.task).__name__}.score returned {len(scores)} scores for {len(self.items)} "
                "items. Return one Score for each, with None for a value that could not be had."
            )
        return [
            Scored(item, self.seed, made, score)
            for item, made, score in zip(self.items, generations, scores, strict=True)
        ]
