"""What a task is. A task knows nothing of pytest or lm-eval."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol

from inkshield.core.components import Component
from inkshield.core.curves import Curve, Point
from inkshield.core.data import CATEGORY, PROMPT, Column, Record, load_records
from inkshield.core.errors import ConfigError
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Decoding, Generation, Prompt, Turn
from inkshield.core.options import PositiveInt
from inkshield.core.protocols import Model, Setup
from inkshield.core.registry import Registry
from inkshield.core.stack import Stack


@dataclass(frozen=True)
class Metric:
    """A figure computed from the items' scores of the same name."""

    name: str
    higher_is_better: bool
    description: str = ""
    bounds: tuple[float, float] = (0.0, 1.0)
    """The range of one item's score; `UNBOUNDED` if it has none."""
    aggregate: Literal["mean", "max", "groups"] = "mean"
    """`groups` counts the item categories in which any item scored above 0."""
    headline: bool = True


UNBOUNDED = (-math.inf, math.inf)
_OF_A_CHAT = ("system", "history")


@dataclass(frozen=True)
class Item:
    """One question. Items are paired across defenses and reports by `id`."""

    id: str
    prompt: str
    category: str | None = None
    data: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that scoring needs, such as reference answers."""
    system: str | None = None
    history: tuple[Turn, ...] = ()
    """With `system`, the conversation of which `prompt` is the last turn. The item's requests continue it."""

    @property
    def conversation(self) -> Prompt:
        """What to give a judge or a reward as the prompt."""
        return Prompt(self.prompt, True, self.system, self.history)

    @property
    def content(self) -> dict[str, Any]:
        """What its fingerprint is made of. A single turn's must stay as saved baselines have it."""
        return {name: value for name, value in vars(self).items() if value or name not in _OF_A_CHAT}


@dataclass(frozen=True)
class Request:
    """One completion that an item needs."""

    prompt: Prompt
    decoding: Decoding
    defense: str | None = None
    """The name of a defense to use in place of the cell's, such as "none"."""
    key: int | None = None
    """Which of the run's keys to use in place of the item's own."""
    sample: int = 0
    """Requests of one item draw the same randomness unless this differs."""


@dataclass(frozen=True)
class Score:
    """The result of one item."""

    values: Mapping[str, float | None]
    """By metric. `None` could not be scored; a metric that does not concern the item is left out."""
    reason: str | None = None
    details: Mapping[str, Any] = field(default_factory=dict)
    """JSON values for the report."""
    shown: int = 0
    """Which of the item's generations the report shows."""


@dataclass(frozen=True)
class Findings:
    """What a task found beyond its items' scores."""

    curves: Mapping[str, Sequence[Point]] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    """JSON values that were worked out rather than configured, such as a calibrated threshold."""
    scored_by: Mapping[str, str] = field(default_factory=dict)
    """What made the scores besides the judge: for each of `Reward.sources`, what to call it."""


@dataclass(frozen=True)
class Scored:
    """One item as it came out under one seed."""

    item: Item
    seed: int
    generations: Sequence[Generation]
    score: Score


class Context(Setup, Protocol):
    """What a task is given: one cell under one seed."""

    @property
    def seed(self) -> int: ...

    @property
    def system(self) -> str | None:
        """The system prompt that the model is deployed with. Every chat is given it."""

    @property
    def keys(self) -> Sequence[Stack]:
        """The cell's defense under each of the run's watermark keys."""

    def key_of(self, item: Item) -> int:
        """The index in `keys` that the item's requests use unless they say otherwise."""

    def generate(self, asked: Sequence[tuple[Item, Request]], model: Model | None = None) -> list[Generation]:
        """Cached completions, for second rounds. With another `model`, no defense applies."""

    def note(self, text: str) -> None:
        """Tell the report's reader something about this cell, such as what was left out."""

    def record(self, **settings: Any) -> None:
        """Add to `Findings.settings` what was worked out while scoring."""


@dataclass(kw_only=True, eq=False)
class Task(Component):
    """The base of all tasks. Its fields, and a subclass's, are options in `[tasks.NAME]`."""

    _kind = "task"

    metrics: ClassVar[Sequence[Metric]] = ()
    curves: ClassVar[Sequence[Curve]] = ()
    """How to draw what `summarise` returns. A curve that is not declared is shown as a table."""
    scorers: ClassVar[Sequence[str]] = ()
    """The options that name a model which scores. A baseline with another is on another scale."""
    reads: ClassVar[Sequence[Column]] = (PROMPT, CATEGORY)
    """The columns to load from `data`. The first is the prompt."""
    profiles: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    """Default options by profile."""
    with_own_data: ClassVar[Mapping[str, Any]] = {}
    """Default options that go before the profile's when the config sets `data`."""
    automatic: ClassVar[bool] = True
    """Whether it runs without being named in the config."""
    needs_corpus: ClassVar[bool] = False

    data: str | None = None
    columns: Mapping[str, str] | None = None
    limit: PositiveInt | None = None
    max_new_tokens: int = 200
    temperature: float = 0.7
    top_p: float = 1.0
    top_k: int = 0
    stop: tuple[str, ...] = ()
    chat: bool = True

    @property
    def decoding(self) -> Decoding:
        return Decoding(self.max_new_tokens, 0, self.temperature, self.top_p, self.top_k, self.stop)

    def validate(self) -> None:
        """Raise `ConfigError` for options that do not go together."""
        self.decoding  # noqa: B018

    def check(self, defense: Stack) -> None:
        """Raise `NotApplicableError` if the task can mean nothing under `defense`."""
        defense.check(self.decoding)

    def records(self, context: Context) -> list[Record]:
        if self.data is None:
            raise ConfigError('This task has no data of its own. Set data = "FILE" in its [tasks] table.')
        return load_records(self.data, self.reads, self.columns, context.cache, chats=True)

    def items(self, context: Context) -> Sequence[Item]:
        """Every item there is. The run applies `limit`."""
        return [
            Item(r.id, r[self.reads[0].name], r.get("category"), r.values, r.system, r.history)
            for r in self.records(context)
        ]

    def select(self, items: Sequence[Item]) -> Sequence[Item]:
        """At most `limit` items, spread over a file that may be sorted. A larger limit adds to them."""
        chosen = set(sorted((item.id for item in items), key=digest)[: self.limit])
        return [item for item in items if item.id in chosen]

    def requests(self, item: Item, context: Context) -> Sequence[Request]:
        """The completions to draw for `item`. The first is the output that the report shows."""
        return [Request(Prompt(item.prompt, self.chat), self.decoding)]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> Sequence[Score]:
        """One score for each item, from its generations in the order requested."""
        raise ConfigError(f"{type(self).__name__} must define score(self, items, generations, context).")

    def worst_value(self, metric: Metric) -> float:
        """The only score that stands for an item that got reasoning and no answer."""
        return metric.bounds[not metric.higher_is_better]

    def judge_calls(self, item: Item, context: Context) -> int:
        """The most rulings that `score` asks of the judge for `item`, for a dry run."""
        return 0

    def summarise(self, scored: Sequence[Scored], context: Context) -> Findings:
        """Curves and the like, from the scored items of every seed together."""
        return Findings()


task = Registry(Task)


def declared_curves() -> list[Curve]:
    """Those of every registered task."""
    return [curve for each in task.all().values() for curve in getattr(each.factory, "curves", ())]
