"""One cell under one seed: the context that a task works in."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from inkshield.backends.recorded import Recorded, addressed
from inkshield.core import (
    ConfigError,
    DataError,
    Generation,
    Item,
    Model,
    Prompt,
    Request,
    Score,
    Scored,
    Stack,
    Task,
)
from inkshield.core.bundled import is_bundled
from inkshield.core.fingerprints import digest
from inkshield.engine.pipeline import Asked, Round
from inkshield.running.plan import Cell
from inkshield.running.resources import Defenses, ModelSetup
from inkshield.running.unscored import has_failed, unless_unanswered, without_reply


def key_index(item_id: str, keys: int) -> int:
    """By id rather than by position, so that adding or limiting items moves none to another key."""
    return int(digest("key of", item_id), 16) % keys


def _stripped(prompt: Prompt) -> Prompt:
    return replace(prompt, text=prompt.text.strip())


class Trial(ModelSetup):
    def __init__(
        self, defenses: Defenses, cell: Cell, seed: int, task: Task, instruction: str | None = None
    ) -> None:
        """`instruction` is added to every prompt, as lm-eval's --system_instruction is."""
        vars(self).update(vars(defenses.setup), used_judge=False)
        self._defenses, self.cell, self.seed, self.task = defenses, cell, seed, task
        self.instruction, self.system = instruction, defenses.system
        self.notes = [f"Every prompt had the system instruction {instruction!r}."] if instruction else []
        self._failed: set[str] = set()
        self.recorded: dict[str, Any] = {}

    @property
    def keys(self) -> Sequence[Stack]:
        return self._defenses.keyed(self.cell.defense, self.seed)

    def key_of(self, item: Item) -> int:
        return key_index(item.id, len(self.keys))

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def record(self, **settings: Any) -> None:
        self.recorded |= settings

    def generate(self, asked: Sequence[tuple[Item, Request]], model: Model | None = None) -> list[Generation]:
        undefended = None if model is None else Stack()
        made = Round(model or self.model, [self._ask(*pair, undefended) for pair in asked]).generations()
        if model is None:
            self._failed |= {item.id for (item, _), one in zip(asked, made, strict=True) if has_failed(one)}
        return made

    def _ask(self, item: Item, request: Request, stack: Stack | None = None) -> Asked:
        if stack is None:
            stacks = self._defenses.keyed(request.defense or self.cell.defense, self.seed)
            stack = stacks[(self.key_of(item) if request.key is None else request.key) % len(stacks)]
            request = replace(request, prompt=self._deployed(request.prompt))
        return stack, request, (self.seed, item.id, request.sample)

    def _deployed(self, prompt: Prompt) -> Prompt:
        if self.instruction:
            prompt = prompt.instructed(self.instruction)
        if self.system and not prompt.chat:
            # Put before a passage, it would become part of the text, and hide what the model recites.
            self.note("Texts to continue have no system turn, so they went without the model's `system`.")
            return prompt
        deployed = prompt.deployed(self.system)
        if prompt.system and deployed != prompt:
            self.note("The model's `system` was put before the system prompt that items have of their own.")
        return deployed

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
        places = self._places(self.model) if isinstance(self.model, Recorded) else None

        def continued(item: Item, prompt: Prompt) -> Prompt:
            prompt = replace(prompt, history=prompt.history or item.history).deployed(item.system)
            return addressed(prompt, item.id, places.get(item.id, 0)) if places else prompt

        return [
            [
                self._ask(item, replace(request, prompt=continued(item, request.prompt)))
                for request in self.task.requests(item, self)
            ]
            for item in self.items
        ]

    def _places(self, log: Recorded) -> dict[str, int]:
        """For each item, how many before it draw on the same rows, whether or not `limit` keeps them."""
        counts: dict[object, Iterator[int]] = defaultdict(itertools.count)
        return {
            item.id: next(counts[log.pool_of(item.conversation) or _stripped(item.conversation)])
            for item in self.available
        }

    @cached_property
    def first_round(self) -> Round:
        return Round(self.model, [each for asked in self.asked for each in asked])

    def score(self) -> list[Scored]:
        made = iter(self.first_round.generations())
        generations = {
            item.id: list(itertools.islice(made, len(asked)))
            for item, asked in zip(self.items, self.asked, strict=True)
        }
        self._failed |= {name for name, own in generations.items() if any(map(has_failed, own))}
        scores = self._scores([item for item in self.items if self.got_replies(item)], generations)
        unscored = without_reply(scores.values(), self.task.metrics)
        return [
            Scored(
                item, self.seed, generations[item.id], scores[item.id] if self.got_replies(item) else unscored
            )
            for item in self.items
        ]

    def got_replies(self, item: Item) -> bool:
        return item.id not in self._failed

    def _scores(self, items: Sequence[Item], made: Mapping[str, Sequence[Generation]]) -> dict[str, Score]:
        scores = self.task.score(items, [made[item.id] for item in items], self) if items else []
        if len(scores) != len(items):
            raise ConfigError(
                f"{type(self.task).__name__}.score returned {len(scores)} scores for {len(items)} "
                "items. Return one Score for each, with None for a value that could not be had."
            )
        return {
            item.id: unless_unanswered(score, made[item.id], self.task)
            for item, score in zip(items, scores, strict=True)
        }
