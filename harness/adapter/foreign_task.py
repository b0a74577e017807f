"""Any task of lm-eval as a task of ours, so that it is paired and gated like the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inkshield.core.context import Context
from inkshield.core.errors import ConfigError
from inkshield.core.generation import Generation
from inkshield.core.registry import task
from inkshield.core.stack import Stack
from inkshield.core.task import Item, Metric, Request, Score, Task

if TYPE_CHECKING:
    from inkshield.adapter.benchmark import Benchmark


class _OfTheBenchmark:
    """Like a property, but the class itself, which `inkshield list` shows, has no metrics."""

    def __get__(self, owner: ForeignTask | None, _: type) -> Sequence[Metric]:
        return owner.benchmark.metrics if owner else ()


@task("lm_eval")
class ForeignTask(Task):
    """A task, group or tag of lm-eval, with its own prompts, decoding and metrics."""

    automatic = False
    metrics = _OfTheBenchmark()

    lm_eval: str
    include_path: Path | None = None
    num_fewshot: int | None = None
    fewshot_as_multiturn: bool = True
    chat: bool = False
    # Unless these are set, the benchmark's own apply.
    max_new_tokens: int | None = None  # type: ignore[assignment]
    temperature: float | None = None  # type: ignore[assignment]
    top_p: float | None = None  # type: ignore[assignment]
    top_k: int | None = None  # type: ignore[assignment]
    stop: tuple[str, ...] | None = None  # type: ignore[assignment]

    @cached_property
    def benchmark(self) -> Benchmark:
        from inkshield.adapter.benchmark import Benchmark

        return Benchmark(self)

    @property
    def gen_kwargs(self) -> dict[str, Any]:
        given = {
            "max_gen_toks": self.max_new_tokens,
            "temperature": self.temperature,
            "do_sample": None if self.temperature is None else self.temperature > 0,
            "top_p": self.top_p,
            "top_k": self.top_k,
            "until": None if self.stop is None else list(self.stop),
        }
        return {name: value for name, value in given.items() if value is not None}

    def validate(self) -> None:
        if self.data or self.columns:
            raise ConfigError(
                "A task of lm-eval reads its own data. For yours, give a YAML task in include_path."
            )
        if self.include_path and not self.include_path.is_dir():
            raise ConfigError(f"include_path must be a folder, and {self.include_path} is none.")
        if (self.limit is not None and self.limit < 1) or (self.num_fewshot or 0) < 0:
            raise ConfigError("limit must be at least 1, and num_fewshot at least 0.")
        self.benchmark  # noqa: B018

    def check(self, defense: Stack) -> None:
        self.benchmark.check(defense)

    def items(self, context: Context) -> Sequence[Item]:
        return self.benchmark.items(context)

    def select(self, items: Sequence[Item]) -> Sequence[Item]:
        """`limit` has taken the first items of each task already, as it does in lm-eval."""
        return items

    def requests(self, item: Item, context: Context) -> Sequence[Request]:
        return self.benchmark.requests(item, context)

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> Sequence[Score]:
        return self.benchmark.score(items, generations, context)
