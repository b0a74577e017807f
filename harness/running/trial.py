"""One cell under one seed: the context that a task works in."""

import itertools
from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from inkshield.core.bundled import is_bundled
from inkshield.core.errors import ConfigError, DataError
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Generation
from inkshield.core.stack import Stack
from inkshield.core.task import Item, Request, Scored, Task
from inkshield.engine import Model
from inkshield.engine.pipeline import Order, generate
from inkshield.running.plan import Cell
from inkshield.running.workshop import ModelSetup, Workshop


def key_index(item_id: str, keys: int) -> int:
    """By id rather than by position, so that adding or limiting items moves none to another key."""
    return int(digest("key of", item_id), 16) % keys


class Trial(ModelSetup):
    def __init__(self, workshop: Workshop, cell: Cell, seed: int, task: Task | None = None) -> None:
        super().__init__(workshop, cell.model)
        self.cell, self.seed = cell, seed
        self.task = task or workshop.plan.task(cell.task)
        self.notes: list[str] = []

    @property
    def keys(self) -> Sequence[Stack]:
        return self._workshop.stacks(self.cell.model, self.cell.defense, self.seed)

    def key_of(self, item: Item) -> int:
        return key_index(item.id, len(self._workshop.keys(self.seed)))

    def note(self, text: str) -> None:
        self.notes.append(text)

    def generate(self, asked: Sequence[tuple[Item, Request]], model: Model | None = None) -> list[Generation]:
        undefended = None if model is None else Stack()
        return generate(model or self.model, [self._order(*pair, undefended) for pair in asked])

    def _order(self, item: Item, request: Request, stack: Stack | None = None) -> Order:
        if stack is None:
            stacks = self._workshop.stacks(self.cell.model, request.defense or self.cell.defense, self.seed)
            stack = stacks[(self.key_of(item) if request.key is None else request.key) % len(stacks)]
        return Order(request.prompt, request.decoding, stack, (self.seed, item.id, request.sample))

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
    def requests(self) -> list[Sequence[Request]]:
        return [self.task.requests(item, self) for item in self.items]

    def orders(self) -> list[Order]:
        pairs = zip(self.items, self.requests, strict=True)
        return [self._order(item, request) for item, requests in pairs for request in requests]

    def run(self) -> list[Scored]:
        made = iter(generate(self.model, self.orders()))
        return self.score([list(itertools.islice(made, len(requests))) for requests in self.requests])

    def score(self, generations: Sequence[Sequence[Generation]]) -> list[Scored]:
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
