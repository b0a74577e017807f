"""The model and defense that lm-eval is evaluating, as cells of a run of ours."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from inkshield.adapter.arguments import defended_plan, model_name, portable, read_setup
from inkshield.adapter.internals import concurrency, given_seed
from inkshield.backends import LmEvalModel
from inkshield.core import Cache, Task
from inkshield.running.plan import BASELINE, Cell, Overrides, Plan
from inkshield.running.reporting import environment
from inkshield.running.run import Run
from inkshield.running.trial import Trial


@dataclass(frozen=True)
class EvaluatedModel:
    run: Run
    model: str
    defense: str
    arguments: Mapping[str, Any]
    """The `--model_args` with which our model is this one."""

    @classmethod
    def defended(cls, arguments: Mapping[str, Any]) -> Self:
        plan = defended_plan(arguments)
        defense = plan.recipe(str(arguments.get("defense") or BASELINE)).name
        return cls(Run(plan, Cache()), next(iter(plan.config.models)), defense, arguments)

    @classmethod
    def stock(cls, lm: Any, metadata: Mapping[str, Any], templated: bool) -> Self:
        """Any other model of lm-eval, as it is. Its weights cannot be seen, so its outputs are not cached."""
        backend = type(lm).__name__
        options = {"backend": backend, "concurrency": concurrency(lm)}
        name = model_name(metadata, backend)
        run = Run(Plan(*read_setup(metadata), Overrides([name], [BASELINE], model_options=options)), Cache())
        tokenizer = getattr(vars(lm).get("tokenizer"), "name_or_path", None) or metadata.get("tokenizer")
        named = {"tokenizer": tokenizer, "name": metadata.get("model") or metadata.get("pretrained")}
        table = run.plan.model(name).model_copy(update=named)
        run.models.loaded[name] = LmEvalModel(backend=backend).adopt(lm, templated).connect(name, table, None)
        return cls(run, name, BASELINE, portable(metadata))

    @property
    def seeds(self) -> list[int]:
        seed = given_seed()
        return self.run.plan.config.all_seeds if seed is None else [seed]

    def cell(self, task: str) -> Cell:
        return Cell(task, self.model, self.defense)

    def trials(self, name: str, task: Task, system: str | None = None) -> list[Trial]:
        return [
            Trial(self.run.defenses(self.model), self.cell(name), seed, task, system) for seed in self.seeds
        ]

    def provenance(self) -> dict[str, Any]:
        """What a report needs besides its cells."""
        config = self.run.plan.config.model_dump(mode="json", exclude_none=True) | {"seeds": self.seeds}
        program, *arguments = sys.argv
        return {
            "config": config,
            "environment": environment(shlex.join([program.rpartition("/")[2], *arguments])),
        }
