"""`--model inkshield`: a model under a defense, for any task of lm-eval."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self

import lm_eval.models  # noqa: F401 (lm-eval registers its own only while no model is registered)
from lm_eval.api.instance import Instance
from lm_eval.api.model import LM
from lm_eval.api.registry import register_model

from inkshield.adapter.arguments import MODEL, check_no_secrets, command
from inkshield.adapter.evaluated import EvaluatedModel
from inkshield.adapter.instances import Templated, render, requests_of, untemplated
from inkshield.adapter.internals import arguments_of
from inkshield.adapter.likelihood import likelihoods
from inkshield.core import ConfigError, Decoding, NotApplicableError, Task
from inkshield.core.secrets import without_fingerprints
from inkshield.engine import LocalModel
from inkshield.running.plan import BASELINE, why_inapplicable
from inkshield.running.results import identities
from inkshield.running.trial import Trial
from inkshield.running.unscored import has_failed

logger = logging.getLogger("lm_eval.inkshield")

SAMPLING = ("--gen_kwargs", "do_sample=true,temperature=0.7")


@register_model(MODEL)
class InkshieldLM(LM):  # type: ignore[misc]
    """Takes what a model's table in `inkshield.toml` does, with `pretrained` for its path, and `defense`."""

    def __init__(self, max_length: int | None = None, **arguments: Any) -> None:
        super().__init__()
        check_no_secrets(arguments)
        if str(arguments.get("batch_size")).startswith("auto"):
            del arguments["batch_size"]
        self.evaluated = evaluated = EvaluatedModel.defended(arguments)
        self._window = max_length
        self._notes: dict[str, None] = {}
        plan = evaluated.run.plan
        if reason := why_inapplicable(plan.recipe(evaluated.defense).build(), plan.model(evaluated.model)):
            raise NotApplicableError(f"{evaluated.defense} cannot be applied to {evaluated.model}. {reason}")

    @classmethod
    def create_from_arg_obj(
        cls, arg_dict: Mapping[str, Any], additional_config: Mapping[str, Any] | None = None
    ) -> Self:
        """lm-eval passes a batch size of 1 and "cuda:0" when it is given none. Ours are chosen to fit."""
        flags = {name: (additional_config or {}).get(name) for name in ("batch_size", "device")}
        given = {name: value for name, value in flags.items() if value not in (None, 1, "cuda:0")}
        return cls(**given | dict(arg_dict))

    def set_cache_hook(self, cache_hook: object) -> None:
        raise ConfigError(
            "--use_cache does not know which model or defense gave an output, so it could report one that "
            "was not applied. Leave it out, since inkshield keeps a cache that does know. "
            f"Run: {command(self.evaluated.arguments, _task_names())}"
        )

    def _trial(self) -> Trial:
        """lm-eval's own tasks take one answer to a request, so they get the first seed."""
        return self.evaluated.trials(MODEL, Task())[0]

    def generate_until(self, requests: Sequence[Instance]) -> list[str]:
        trial = self._trial()
        self._warn_if_untemplated(requests, trial)
        asked = requests_of(requests, trial.model, trial.keys[0])
        for instance, (_, request) in zip(requests, asked, strict=True):
            self._check(instance.task_name, request.decoding, trial)
        made = trial.generate(asked)
        if lacking := sum(has_failed(each) or each.unanswered for each in made):
            note = (
                f"{lacking:,} of {len(made):,} requests failed or got only reasoning. "
                "lm-eval has no unscored items, so it scores them as empty answers."
            )
            self._notes[note] = None
            logger.warning(note)
        return [each.text for each in made]

    def _check(self, task: str, decoding: Decoding, trial: Trial) -> None:
        try:
            trial.keys[0].check(decoding)
        except NotApplicableError as error:
            remedy = (
                f" Run: {command(self.evaluated.arguments, str(task), *SAMPLING)}" if decoding.greedy else ""
            )
            raise NotApplicableError(f"{task}: {error}{remedy}") from None

    def loglikelihood(self, requests: Sequence[Instance]) -> list[Any]:
        trial = self._trial()
        self._warn_if_untemplated(requests, trial)
        with self._offering_no_defense(requests):
            return likelihoods(requests, trial)

    def loglikelihood_rolling(self, requests: Sequence[Instance]) -> list[Any]:
        with self._offering_no_defense(requests):
            return likelihoods(requests, self._trial(), self._window)

    @contextmanager
    def _offering_no_defense(self, requests: Sequence[Instance]) -> Iterator[None]:
        try:
            yield
        except NotApplicableError as error:
            if self.evaluated.defense == BASELINE:
                raise
            tasks = ",".join(dict.fromkeys(str(request.task_name) for request in requests))
            model = self.evaluated.run.plan.model(self.evaluated.model)
            kept = {"pretrained", "config", "plugin", *model.model_fields_set}
            plain = {name: value for name, value in self.evaluated.arguments.items() if name in kept}
            raise NotApplicableError(
                f"{tasks}: {error} Choose a task that generates, or measure the model alone. "
                f"Run: {command(plain, tasks)}"
            ) from None

    def _warn_if_untemplated(self, requests: Sequence[Instance], trial: Trial) -> None:
        if not any(isinstance(request.args[0], Templated) for request in requests):
            warning = untemplated(trial.model, trial.system)
            if warning and (note := f"{warning} Add --apply_chat_template to apply it.") not in self._notes:
                self._notes[note] = None
                logger.warning(note)

    def apply_chat_template(
        self, chat_history: Sequence[Mapping[str, str]], add_generation_prompt: bool = True
    ) -> str:
        trial = self._trial()
        return render(trial.model, trial.system, chat_history, add_generation_prompt)

    @property
    def tokenizer_name(self) -> str:
        return f"{MODEL}-{identities(self._trial()).model.fingerprint}"

    def chat_template(self, chat_template: bool | str = False) -> str | None:
        if isinstance(chat_template, str):
            raise ConfigError(
                "Only the model's default chat template is used. Give --apply_chat_template no name."
            )
        model = self._trial().model
        return model.tokenizer.pretrained.get_chat_template() if isinstance(model, LocalModel) else ""

    def get_model_info(self) -> dict[str, Any]:
        """For lm-eval's results. It asks once, when all has gone well, and that ends the run."""
        evaluated, trial = self.evaluated, self._trial()
        evaluated.run.end(evaluated.model)
        about = {
            "model": evaluated.model,
            "defense": evaluated.defense,
            "seed": trial.seed,
            "keys": len(trial.keys) if trial.keys[0].watermarks else 0,
            "identities": without_fingerprints(identities(trial).model_dump(mode="json")),
            "notes": [*self._notes, *trial.model.notes],
        }
        return {MODEL: about | evaluated.provenance()}


def _task_names() -> str:
    (tasks,) = arguments_of("simple_evaluate", "tasks") or [()]
    return ",".join(str(task.get("task")) if isinstance(task, dict) else str(task) for task in tasks)
