"""Any task of lm-eval as a task of ours, so that it is paired and gated like the rest.

lm-eval builds the prompts and scores the answers. It is imported, and the data loaded, only when needed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from inkshield.adapter.foreign_metrics import as_metric, as_score, is_mean, metric_name, not_a_mean
from inkshield.adapter.instances import decoding_of, item_of, render, requests_of, untemplated
from inkshield.adapter.likelihood import check_likelihood, likelihoods
from inkshield.core import Context, Generation, Item, Metric, Model, Request, Score, Stack, Task, task
from inkshield.core.errors import ConfigError, DataError, NotApplicableError
from inkshield.core.options import NonNegativeInt
from inkshield.engine import LocalModel

if TYPE_CHECKING:
    from lm_eval.api.instance import Instance

_GENERATION = "generate_until"


@task("lm_eval", version=2)
class ForeignTask(Task):
    """A task, group or tag of lm-eval, with its own prompts, decoding and metrics."""

    automatic = False

    lm_eval: str
    include_path: Path | None = None
    num_fewshot: NonNegativeInt | None = None
    fewshot_as_multiturn: bool = True
    chat: bool = False
    # Unless these are set, the benchmark's own apply.
    max_new_tokens: int | None = None  # type: ignore[assignment]
    temperature: float | None = None  # type: ignore[assignment]
    top_p: float | None = None  # type: ignore[assignment]
    top_k: int | None = None  # type: ignore[assignment]
    stop: tuple[str, ...] | None = None  # type: ignore[assignment]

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
        from inkshield.adapter.internals import LazyTasks

        self._index = LazyTasks([self.include_path] if self.include_path else [])
        self._names = self._index.match_tasks([self.lm_eval])
        self._built: dict[Model, dict[str, list[Instance]]] = {}
        decoding_of(self.gen_kwargs)

    def check(self, defense: Stack) -> None:
        """From the YAML alone. What it does not tell, as of a group, shows when the cell is run."""
        from inkshield.adapter.internals import Kind, load_yaml

        for entry in map(self._index.task_index.get, self._names):
            if entry.kind is Kind.TASK:
                config = load_yaml(entry.yaml_path, resolve_func=False)
                if config.get("output_type", _GENERATION) == _GENERATION:
                    defense.check(decoding_of((config.get("generation_kwargs") or {}) | self.gen_kwargs))
                else:
                    check_likelihood(defense)

    @cached_property
    def _tasks(self) -> dict[str, Any]:
        name, shots = self.lm_eval, self.num_fewshot
        try:
            tasks: dict[str, Any] = self._index.load(self._names)["tasks"]
        except (OSError, ImportError, ValueError) as error:
            raise DataError(
                f"lm-eval cannot load {name!r}: {str(error).rstrip('.')}. Check that its data can be reached."
            ) from error
        for theirs in tasks.values():
            if getattr(theirs, "UNSAFE_CODE", False) or getattr(theirs, "MULTIMODAL", False):
                raise ConfigError(
                    f"{theirs.task_name} runs the model's code or needs more than text, which a cell does "
                    "not. Use `inkshield lm-eval` for it."
                )
            own = theirs.get_config("num_fewshot")
            theirs.set_config("num_fewshot", (own or 0) if shots is None or own == 0 else shots)
            if theirs.OUTPUT_TYPE == _GENERATION:
                theirs.set_config("generation_kwargs", self.gen_kwargs, update=True)
        return tasks

    @cached_property
    def _metrics(self) -> dict[str, Metric | None]:
        """None for one that is not a mean in some task."""
        from inkshield.adapter.internals import filter_names

        found: dict[str, Metric | None] = {}
        for theirs in self._tasks.values():
            for name, aggregation in theirs.aggregation().items():
                for filter_name in filter_names(theirs):
                    metric = as_metric(name, filter_name, bool(theirs.higher_is_better().get(name, True)))
                    usable = is_mean(aggregation) and found.get(metric.name, metric)
                    found[metric.name] = metric if usable else None
        return found

    @property
    def metrics(self) -> list[Metric]:  # type: ignore[override]
        return [metric for metric in self._metrics.values() if metric]

    def worst_value(self, metric: Metric) -> float:
        """lm-eval declares no bounds, and gives a wrong answer 0. Left unscored, it would lift the mean."""
        return 0.0 if metric.higher_is_better else super().worst_value(metric)

    def _instances(self, context: Context) -> dict[str, list[Instance]]:
        """By item."""
        from lm_eval.defaults import DEFAULT_OTHER_SEED

        model = context.model
        if model not in self._built:
            by_item = defaultdict(list)
            chat = self.chat and (not isinstance(model, LocalModel) or model.tokenizer.has_chat_template)
            for theirs in self._tasks.values():
                theirs.set_fewshot_seed(DEFAULT_OTHER_SEED)
                theirs.build_all_requests(
                    limit=self.limit,
                    apply_chat_template=chat,
                    fewshot_as_multiturn=self.fewshot_as_multiturn,
                    chat_template=partial(render, model, context.system) if chat else None,
                )
                for instance in theirs.instances:
                    by_item[item_of(instance).id].append(instance)
            self._built[model] = by_item
        return self._built[model]

    def items(self, context: Context) -> list[Item]:
        if not self.metrics:
            raise NotApplicableError(
                f"No metric of {self.lm_eval} ({', '.join(self._metrics)}) is a mean of per-item "
                "scores, so none can be paired or gated. `inkshield lm-eval` computes them."
            )
        for name in [name for name, metric in self._metrics.items() if metric is None]:
            context.note(not_a_mean(name))
        if len(self._tasks) > 1:
            context.note(f"Each metric is the mean over all items of {len(self._tasks)} tasks together.")
        if not self.chat and (warning := untemplated(context.model, context.system)):
            context.note(f"{warning} Set chat = true to apply it.")
        return [self._item(instances) for instances in self._instances(context).values()]

    def _item(self, instances: Sequence[Instance]) -> Item:
        first = instances[0]
        data = {"reference": str(self._tasks[first.task_name].doc_to_target(first.doc))}
        return replace(item_of(first), category=first.task_name if len(self._tasks) > 1 else None, data=data)

    def select(self, items: Sequence[Item]) -> Sequence[Item]:
        """`limit` has taken the first items of each task already, as it does in lm-eval."""
        return items

    def requests(self, item: Item, context: Context) -> list[Request]:
        instances = self._instances(context)[item.id]
        asked = [each for each in instances if each.request_type == _GENERATION for _ in range(each.repeats)]
        return [request for _, request in requests_of(asked, context.model, context.keys[0])]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        from inkshield.adapter.internals import assign

        answered = self._answered(items, generations, context)
        by_task: dict[str, list[Instance]] = defaultdict(list)
        for instances in answered:
            by_task[instances[0].task_name] += instances
        for name, instances in by_task.items():
            assign(self._tasks[name], "instances", instances)  # its filters read them from there
            self._tasks[name].apply_filters()
        return [
            Score(self._scores(each), details=item.data) for item, each in zip(items, answered, strict=True)
        ]

    def _answered(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[list[Instance]]:
        """Copies of each item's instances, with their responses."""
        answered, to_read = [], defaultdict(list)
        for item, made in zip(items, generations, strict=True):
            texts = (generation.text for generation in made)
            answered.append(
                [replace(each, resps=[], filtered_resps={}) for each in self._instances(context)[item.id]]
            )
            for instance in answered[-1]:
                if instance.request_type == _GENERATION:
                    instance.resps = [next(texts) for _ in range(instance.repeats)]
                else:
                    to_read[instance.request_type].append(instance)
        for instances in to_read.values():
            for instance, answer in zip(instances, likelihoods(instances, context), strict=True):
                instance.resps = [answer] * instance.repeats
        return answered

    def _scores(self, instances: Sequence[Instance]) -> dict[str, float | None]:
        first, theirs = instances[0], self._tasks[instances[0].task_name]
        return {
            metric_name(metric, filter_name): as_score(value)
            for filter_name in first.filtered_resps
            for metric, value in theirs.process_results(
                first.doc, [each.filtered_resps[filter_name] for each in instances]
            ).items()
            if self._metrics.get(metric_name(metric, filter_name))
        }
