"""The model and defense that lm-eval is evaluating, as cells of a run of ours."""

import shlex
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

from inkshield.adapter.arguments import defended_plan, model_name, portable, read_setup
from inkshield.adapter.evaluation import given_seed
from inkshield.adapter.lm_backend import LmBackend
from inkshield.adapter.text_model import find_tokenizer
from inkshield.core.cache import Cache
from inkshield.running.plan import BASELINE, Cell, Overrides, Plan
from inkshield.running.reporting import environment
from inkshield.running.run import Run


@dataclass(frozen=True)
class Subject:
    run: Run
    model: str
    defense: str
    arguments: Mapping[str, Any]
    """The `--model_args` that give our model this subject."""

    @classmethod
    def defended(cls, arguments: Mapping[str, Any]) -> Self:
        plan = defended_plan(arguments)
        defense = plan.recipe(str(arguments.get("defense") or BASELINE)).name
        return cls(Run(plan, Cache()), next(iter(plan.config.models)), defense, arguments)

    @classmethod
    def stock(cls, lm: Any, metadata: Mapping[str, Any], templated: bool) -> Self:
        """Any other model of lm-eval, as it is. Its weights cannot be seen, so its outputs are not cached."""
        backend = type(lm).__name__
        options = {"backend": backend, "concurrency": max(1, vars(lm).get("_concurrent", 1))}
        name, cache = model_name(metadata, backend), Cache()
        plan = Plan(*read_setup(metadata), Overrides([name], [BASELINE], model_options=options))
        tokenizer = getattr(vars(lm).get("tokenizer"), "name_or_path", None) or metadata.get("tokenizer")
        finder = partial(
            find_tokenizer, tokenizer, metadata.get("model") or metadata.get("pretrained"), cache
        )
        run = Run(plan, cache)
        run.workshop.adopt(name, LmBackend(name, plan.model(name), None, finder, lm, templated))
        return cls(run, name, BASELINE, portable(metadata))

    @property
    def seeds(self) -> list[int]:
        seed = given_seed()
        return self.run.plan.config.all_seeds if seed is None else [seed]

    def cell(self, task: str) -> Cell:
        return Cell(task, self.model, self.defense)

    def provenance(self) -> dict[str, Any]:
        """What a report needs besides its cells."""
        config = self.run.plan.config.model_dump(mode="json", exclude_none=True) | {"seeds": self.seeds}
        program, *arguments = sys.argv
        return {
            "config": config,
            "environment": environment(shlex.join([program.rpartition("/")[2], *arguments])),
        }
