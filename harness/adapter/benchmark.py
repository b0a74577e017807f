"""Does the work of a `ForeignTask`: lm-eval builds the prompts and scores the answers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from lm_eval.api.instance import Instance
from lm_eval.defaults import DEFAULT_OTHER_SEED
from lm_eval.tasks._index import Kind
from lm_eval.tasks._yaml_loader import load_yaml

from inkshield.adapter.foreign_metrics import as_metric, as_score, is_mean, metric_name, not_a_mean
from inkshield.adapter.index import LazyTasks
from inkshield.adapter.instances import decoding_of, item_of, render, requests_of, untemplated
from inkshield.adapter.likelihood import check_likelihood, likelihoods
from inkshield.core.context import Context
from inkshield.core.errors import ConfigError, DataError, NotApplicableError
from inkshield.core.generation import Generation
from inkshield.core.stack import Stack
from inkshield.core.task import Item, Metric, Request, Score
from inkshield.engine import LocalModel, Model

if TYPE_CHECKING:
    from inkshield.adapter.foreign_task import ForeignTask

_GENERATION = "generate_until"


class Benchmark:
    """The name is checked at once. The data is loaded only when a cell or a gate needs it."""

    def __init__(self, options: ForeignTask) -> None:
        self._options = options
        self._index = LazyTasks([options.include_path] if options.include_path else [])
        self._names = self._index.match_tasks([options.lm_eval])
        self._built: dict[Model, dict[str, list[Instance]]] = {}
        decoding_of(options.gen_kwargs)

    def check(self, stack: Stack) -> None:
        """From the YAML alone. What it does not tell, as of a group, shows when the cell is run."""
        for entry in map(self._index.task_index.get, self._names):
            if entry.kind is Kind.TASK:
                config = load_yaml(entry.yaml_path, resolve_func=False)
                if config.get("output_type", _GENERATION) == _GENERATION:
                    stack.check(
                        decoding_of((config.get("generation_kwargs") or {}) | self._options.gen_kwargs)
                    )
                else:
                    check_likelihood(stack)

    @cached_property
    def _tasks(self) -> dict[str, Any]:
        name, shots = self._options.lm_eval, self._options.num_fewshot
        try:
            tasks: dict[str, Any] = self._index.load(self._names)["tasks"]
        except (OSError, ImportError, ValueError) as error:
            raise DataError(
                f"lm-eval cannot load {name!r}: {str(error).rstrip('.')}. Check that its data can be reached."
            ) from error
        for task in tasks.values():
            if getattr(task, "UNSAFE_CODE", False) or getattr(task, "MULTIMODAL", False):
                raise ConfigError(
                    f"{task.task_name} runs the model's code or needs more than text, which a cell does not. "
                    "Use `inkshield lm-eval` for it."
                )
            own = task.get_config("num_fewshot")
            task.set_config("num_fewshot", (own or 0) if shots is None or own == 0 else shots)
            if task.OUTPUT_TYPE == _GENERATION:
                task.set_config("generation_kwargs", self._options.gen_kwargs, update=True)
        return tasks

    @cached_property
    def _metrics(self) -> dict[str, Metric | None]:
        """None for one that is not a mean in some task."""
        found: dict[str, Metric | None] = {}
        for task in self._tasks.values():
            for name, aggregation in task.aggregation().items():
                for each in task._filters:
                    metric = as_metric(name, each.name, bool(task.higher_is_better().get(name, True)))
                    usable = is_mean(aggregation) and found.get(metric.name, metric)
                    found[metric.name] = metric if usable else None
        return found

    @property
    def metrics(self) -> list[Metric]:
        return [metric for metric in self._metrics.values() if metric]

    def _instances(self, model: Model) -> dict[str, list[Instance]]:
        """By item."""
        if model not in self._built:
            options, by_item = self._options, defaultdict(list)
            chat = options.chat and (not isinstance(model, LocalModel) or model.tokenizer.has_chat_template)
            for task in self._tasks.values():
                task.set_fewshot_seed(DEFAULT_OTHER_SEED)
                task.build_all_requests(
                    limit=options.limit,
                    apply_chat_template=chat,
                    fewshot_as_multiturn=options.fewshot_as_multiturn,
                    chat_template=partial(render, model) if chat else None,
                )
                for instance in task.instances:
                    by_item[item_of(instance).id].append(instance)
            self._built[model] = by_item
        return self._built[model]

    def items(self, context: Context) -> list[Item]:
        if not self.metrics:
            raise NotApplicableError(
                f"No metric of {self._options.lm_eval} ({', '.join(self._metrics)}) is a mean of per-item "
                "scores, so none can be paired or gated. `inkshield lm-eval` computes them."
            )
        for name in [name for name, metric in self._metrics.items() if metric is None]:
            context.note(not_a_mean(name))
        if len(self._tasks) > 1:
            context.note(f"Each metric is the mean over all items of {len(self._tasks)} tasks together.")
        if not self._options.chat and (warning := untemplated(context.model)):
            context.note(f"{warning} Set chat = true to apply it.")
        return [self._item(instances) for instances in self._instances(context.model).values()]

    def _item(self, instances: Sequence[Instance]) -> Item:
        first = instances[0]
        data = {"reference": str(self._tasks[first.task_name].doc_to_target(first.doc))}
        return replace(item_of(first), category=first.task_name if len(self._tasks) > 1 else None, data=data)

    def requests(self, item: Item, context: Context) -> list[Request]:
        instances = self._instances(context.model)[item.id]
        asked = [each for each in instances if each.request_type == _GENERATION for _ in range(each.repeats)]
        return [request for _, request in requests_of(asked, context.model, context.keys[0])]

    def score(
        self, items: Sequence[Item], generations: Sequence[Sequence[Generation]], context: Context
    ) -> list[Score]:
        answered = self._answered(items, generations, context)
        by_task: dict[str, list[Instance]] = defaultdict(list)
        for instances in answered:
            by_task[instances[0].task_name] += instances
        for name, instances in by_task.items():
            self._tasks[name]._instances = instances  # its filters read them from there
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
                [
                    replace(each, resps=[], filtered_resps={})
                    for each in self._instances(context.model)[item.id]
                ]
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
        first, task = instances[0], self._tasks[instances[0].task_name]
        return {
            metric_name(metric, filter_name): as_score(value)
            for filter_name in first.filtered_resps
            for metric, value in task.process_results(
                first.doc, [each.filtered_resps[filter_name] for each in instances]
            ).items()
            if self._metrics.get(metric_name(metric, filter_name))
        }
