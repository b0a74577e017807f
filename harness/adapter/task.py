"""Our tasks under lm-eval. Each YAML file names this one class, and importing it registers our model."""

import logging
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from lm_eval.api.instance import Instance
from lm_eval.api.metrics import mean
from lm_eval.api.model import CachingLM
from lm_eval.api.task import ConfigurableTask
from lm_eval.config.task import TaskConfig

from inkshield.adapter.arguments import MODEL, check_undefended, command, portable
from inkshield.adapter.evaluated import EvaluatedModel
from inkshield.adapter.instances import decoding_options
from inkshield.adapter.internals import arguments_of, assign
from inkshield.adapter.model import SAMPLING, InkshieldLM
from inkshield.core import ConfigError, Item, ModelError, NotApplicableError, Task
from inkshield.core.private import moved
from inkshield.core.secrets import without_fingerprints
from inkshield.reports.schema import CellResult, ItemResult, scores_by_item
from inkshield.running.plan import BASELINE
from inkshield.running.results import declared_metrics
from inkshield.running.run import not_applicable
from inkshield.running.trial import Trial

logger = logging.getLogger("lm_eval.inkshield")

_OUTPUT_TYPE = "generate_until"
_SOME_WATERMARK = "kgw"


class InkshieldTask(ConfigurableTask):  # type: ignore[misc]
    """Runs the same cell as pytest does, and hands lm-eval the outcome document by document.

    A task may ask again, or under another key, and scores all its items at once. lm-eval's one round of
    requests cannot hold that. So this makes none, and asks the model itself when it is time to filter.
    """

    OUTPUT_TYPE = _OUTPUT_TYPE

    def __init__(self, config: Mapping[str, Any]) -> None:
        assign(
            self, "config", TaskConfig(task=config["task"], num_fewshot=0, generation_kwargs={"until": []})
        )
        self.config.generation_kwargs.clear()  # now it holds only what --gen_kwargs adds
        self._metadata = config.get("metadata") or {}
        self._in_group = config.get("in_group", False)
        assign(self, "instances", [])
        self._trials: Sequence[Trial] = ()
        self._result: CellResult | None = None

    def _find_evaluated(self, running: bool = False) -> EvaluatedModel:
        lm, templated = arguments_of("evaluate", "lm", "apply_chat_template") or (None, False)
        if lm is None and running:
            raise moved("the call of evaluate() that holds the model", "lm-eval")
        lm = lm.lm if isinstance(lm, CachingLM) else lm  # whose cache may be another model's
        if lm is None:  # someone is only looking at the documents
            return EvaluatedModel.defended(portable(self._metadata))
        if lm.world_size > 1:
            raise ConfigError(f"{self.task_name} scores its items together, so run it in one process.")
        if not isinstance(lm, InkshieldLM):
            check_undefended(self._metadata, self.task_name)
            return EvaluatedModel.stock(lm, self._metadata, bool(templated))
        named = self._metadata.get("defense")
        if named and lm.evaluated.run.plan.recipe(named).name != lm.evaluated.defense:
            fixed = command({**lm.evaluated.arguments, "defense": named}, self.task_name)
            raise ConfigError(
                f"A defense in --metadata is not applied; it belongs in --model_args. Run: {fixed}"
            )
        return lm.evaluated

    def _task(self, evaluated: EvaluatedModel, limit: int | None = None, **changes: Any) -> Task:
        changes = decoding_options(self.config.generation_kwargs) | changes
        return evaluated.run.plan.catalogue.task(self.task_name, limit, **changes)

    @property
    def eval_docs(self) -> list[dict[str, Any]]:
        """Every item there is. Unless `--limit` says how many are used, the profile does."""
        if self._result and self._result.status != "ok":
            return []
        if self._trials:
            return [_document(item) for item in self._trials[0].available]
        evaluated = self._find_evaluated()
        trial = evaluated.trials(self.task_name, self._task(evaluated))[0]
        try:
            return [_document(item) for item in trial.available]
        except NotApplicableError:  # it is raised again, with its remedy, when the task is run
            return []

    def build_all_requests(
        self,
        *,
        limit: int | None = None,
        samples: Sequence[int] | None = None,
        system_instruction: str | None = None,
        **_: Any,
    ) -> None:
        """Check now what can be checked, before any task has generated."""
        self._evaluated = evaluated = self._find_evaluated(running=True)
        assign(self, "instances", [])
        self._result, self._samples = None, samples
        cell, task = evaluated.cell(self.task_name), self._task(evaluated, limit or None)
        self.VERSION = task.identity.version[:8]
        self._trials = evaluated.trials(self.task_name, task, system_instruction or None)
        if reason := evaluated.run.plan.objection(cell, task):
            self._leave_out(reason)

    def _leave_out(self, reason: str) -> None:
        cell = self._evaluated.cell(self.task_name)
        if not self._in_group:
            raise NotApplicableError(f"{cell.name} would mean nothing. {reason}{self._remedy()}")
        logger.warning("%s is left out. %s", cell.name, reason)
        self._result = not_applicable(cell, reason)

    def _remedy(self) -> str:
        evaluated, name = self._evaluated, self.task_name
        plan, cell, task = evaluated.run.plan, evaluated.cell(name), self._trials[0].task
        if plan.objection(cell, task) is None:
            return ""
        if plan.objection(cell, self._task(evaluated, temperature=0.7)) is None:
            return f" Run: {command(evaluated.arguments, name, *SAMPLING)}"
        if evaluated.defense == BASELINE:
            defense = "served" if "url" in evaluated.arguments else _SOME_WATERMARK
            defended = command({**evaluated.arguments, "defense": defense}, name)
            return f" Name a defense that it can measure. Run: {defended}"
        return ""

    def apply_filters(self) -> None:
        if self._result is None:
            self._measure()
        result = self._outcome
        self._items: dict[str, list[ItemResult]] = defaultdict(list)
        for item in result.items:
            self._items[item.id].append(item)
        self._scores = {name: scores_by_item(name, result.items) for name in result.metrics}
        # lm-eval looks at the first instance for the filters. With none there, it scores nothing.
        instances = [self._instance(place, item) for place, item in enumerate(self._used)]
        assign(self, "instances", instances or [Instance(_OUTPUT_TYPE, {}, (), 0)])

    def _measure(self) -> None:
        try:
            for trial in self._trials if self._samples else ():
                trial.items = [_at(trial.available, place) for place in sorted(set(self._samples or ()))]
            self._result = result = self._evaluated.run.measure(self._trials)
        except NotApplicableError as error:
            return self._leave_out(str(error))
        if result.status == "failed":
            raise ModelError(f"{result.name}: {result.reason}")
        for note in result.notes:
            logger.warning("%s: %s", self.task_name, note)
        return None

    @property
    def _outcome(self) -> CellResult:
        assert self._result, "lm-eval filters before it asks for results"
        return self._result

    @property
    def _used(self) -> Sequence[Item]:
        return self._trials[0].items if self._outcome.status == "ok" else ()

    def _instance(self, place: int, item: Item) -> Instance:
        outputs = [scored.output for scored in self._items[item.id]]
        arguments = (item.prompt, dict(self.config.generation_kwargs))
        about = (self.task_name, place, 1)
        return Instance(_OUTPUT_TYPE, _document(item), arguments, 0, about, outputs, {"none": outputs[0]})

    def doc_iterator(self, **_: Any) -> Iterator[tuple[int, dict[str, Any]]]:
        """`--log_samples` writes these documents, so each carries its entries of the report."""
        for place, item in enumerate(self._used):
            scored = [each.model_dump(mode="json") for each in self._items[item.id]]
            yield place, _document(item) | {MODEL: scored}

    def doc_to_text(self, doc: Mapping[str, Any]) -> str:
        return str(doc["prompt"])

    def doc_to_target(self, doc: Mapping[str, Any]) -> str:
        return ""

    def process_results(self, doc: Mapping[str, Any], results: object) -> dict[str, float]:
        """What could not be scored is left out."""
        return {name: scores[doc["id"]] for name, scores in self._scores.items() if doc["id"] in scores}

    def aggregation(self) -> dict[str, Callable[[Sequence[float]], float]]:
        """lm-eval's mean, with its standard error, wherever that gives our value. Otherwise our value."""

        def of(name: str, value: float) -> Any:
            plain = self._outcome.metrics[name].aggregate == "mean"
            agrees = plain and math.isclose(
                value, statistics.fmean(self._scores[name].values()), abs_tol=1e-12
            )
            return mean if agrees else lambda _: value

        values = {name: metric.value for name, metric in self._outcome.metrics.items()}
        return {name: of(name, value) for name, value in values.items() if value is not None}

    def higher_is_better(self) -> dict[str, bool]:
        metrics = declared_metrics(
            self._trials[0].task if self._trials else self._task(self._find_evaluated())
        )
        return {name: metric.higher_is_better for name, metric in metrics.items()}

    def override_metric(self, metric_name: str) -> None:
        logger.warning("%s is scored even with --predict_only, as it may ask again.", self.task_name)

    def dump_config(self) -> dict[str, Any]:
        """The results file gets the cell, with its intervals and curves, but only the samples get text."""
        config: dict[str, Any] = {
            "task": self.task_name,
            "output_type": _OUTPUT_TYPE,
            "num_fewshot": 0,
            "generation_kwargs": self.config.generation_kwargs,
        }
        if self._result:
            bare: dict[str, Any] = {"prompt": "", "earlier": [], "output": "", "reason": None, "details": {}}
            items = [item.model_copy(update=bare) for item in self._result.items]
            cell = self._result.model_copy(update={"items": items}).model_dump(mode="json")
            config["metadata"] = {
                "version": self.VERSION,
                MODEL: {"cell": without_fingerprints(cell), **self._evaluated.provenance()},
            }
        return config


def _document(item: Item) -> dict[str, Any]:
    chat = {"messages": item.conversation.turns} if item.conversation.earlier else {}
    return {"id": item.id, "prompt": item.prompt, "category": item.category, **chat}


def _at(items: Sequence[Item], place: int) -> Item:
    if not 0 <= place < len(items):
        raise ConfigError(f"--samples names document {place}, but they run from 0 to {len(items) - 1}.")
    return items[place]
