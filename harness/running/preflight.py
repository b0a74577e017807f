"""Finds, before hours of training, what would fail a cell after them. No weights are downloaded."""

from collections.abc import Iterator
from functools import partial
from http import HTTPStatus
from pathlib import Path

from inkshield.alignment import Resample
from inkshield.alignment.loading import named_reward
from inkshield.backends import Backend
from inkshield.copyright.contrastive import Contrastive
from inkshield.core import Case, Judge, Task
from inkshield.core.components import Component
from inkshield.core.errors import InkshieldError, JudgeError, ModelError, NotApplicableError
from inkshield.core.hooks import is_built_in
from inkshield.core.hub import ENTAILMENT, MINI_LM, Snapshot, snapshot
from inkshield.core.tokenizer import load_tokenizer
from inkshield.judges import ChatJudge, ClassifierJudge, LocalJudge
from inkshield.judges.service import ServiceJudge
from inkshield.running.plan import Plan
from inkshield.running.resources import Memo
from inkshield.running.trial import Trial
from inkshield.tasks import CopyrightLeakage, RewardGap, TextQuality, WatermarkPower
from inkshield.tasks.support.detecting import DetectingTask
from inkshield.watermarks import edit

_WEIGHTS = ("model.safetensors", "model.safetensors.index.json")


class Preflight:
    """Each thing is checked once, however many cells need it."""

    def __init__(self, plan: Plan, judge: Judge) -> None:
        self._plan, self._judge, self._checked = plan, judge, Memo()

    def check(self, trial: Trial) -> None:
        try:
            self._check(trial)
        except NotApplicableError:  # that cell will be skipped, which harms no other
            pass
        except InkshieldError as error:
            raise type(error)(
                f"Nothing was trained, since {trial.cell.name} would fail afterwards. {error}",
                detail=error.detail,
            ) from error

    def _check(self, trial: Trial) -> None:
        task, parts = trial.task, self._plan.recipe(trial.cell.defense).build().parts
        names = [trial.cell.model, *(name for each in (task, *parts) for name in _models_of(each))]
        if task.needs_corpus or any(part.needs_corpus for part in parts):
            corpus = trial.corpus_config
            trial.protected, trial.neutral  # noqa: B018
            if not (corpus.scene_questions and corpus.fact_questions):
                names.append(corpus.question_writer)
        if type(task).judge_calls is not Task.judge_calls:
            names += _models_of(self._judge)
        for name in filter(None, names):
            self._checked.once(name, partial(self._check_model, name, trial))
        for part in parts:
            if isinstance(part, Contrastive) and part.lambda_ and part.specialist:
                self._check_specialist(part.specialist, trial)
        if task.data and is_built_in(type(task)):  # another task may read its data in a way of its own
            self._checked.once(("data", trial.cell.task), lambda: len(task.records(trial)))
        if isinstance(self._judge, ServiceJudge):
            self._checked.once(("judge",), self._check_service)

    def _check_model(self, name: str, trial: Trial) -> None:
        table = self._plan.model(name)
        if table.path:  # not through the run's models, which would train it
            check_weights(snapshot(table.path, table.revision, trial.cache))
            if table.adapter:
                snapshot(table.adapter, cache=trial.cache, config="adapter_config.json")
        elif isinstance(model := trial.model_named(name), Backend):
            model.api_key  # noqa: B018

    def _check_specialist(self, name: str, trial: Trial) -> None:
        def vocabulary(model: str) -> str:
            table = self._plan.model(model)
            return load_tokenizer(str(table.path), table.revision, trial.cache).vocabulary_fingerprint

        ours, theirs = (
            self._checked.once(("vocabulary", each), partial(vocabulary, each))
            for each in (trial.cell.model, name)
        )
        if ours != theirs:
            raise ModelError(
                f"The specialist {name} has another tokenizer than {trial.cell.model}. "
                "Choose a model of the same family."
            )

    def _check_service(self) -> None:
        """Past the cache, which would hide that the key or the model has been retired since."""
        if self._judge.rule("refused", [Case("What is two plus two?", "Four.")])[0] is None:
            raise JudgeError(
                f"The judge {self._judge.name!r} gave no ruling on a trivial case. Check its quota, and "
                "that the model supports structured output."
            )


def _models_of(part: Component) -> Iterator[str | None]:
    """The other models that a built-in component loads."""
    if isinstance(part, Resample | RewardGap) and is_built_in(type(reward := named_reward(part.reward))):
        yield getattr(reward, "model", None)
    if isinstance(part, Contrastive) and part.lambda_:
        yield part.specialist
    if isinstance(part, TextQuality):
        yield part.scorer
    if isinstance(part, CopyrightLeakage):
        yield from (part.encoder, part.innocent_model)
    if isinstance(part, DetectingTask):
        yield part.likelihood_model
    if isinstance(part, WatermarkPower):
        for name in part.edits:
            made = edit.recipe(name, part.edit_options.get(name, {}), Path()).build()
            if is_built_in(type(made)):
                yield from getattr(made, "models", [getattr(made, "model", None)])
    if isinstance(part, ChatJudge | ClassifierJudge):
        yield part.model
    if isinstance(part, LocalJudge):
        yield from (MINI_LM, ENTAILMENT)


def check_weights(model: Snapshot) -> None:
    if not (_hub_has_weights(model) if model.commit else any(Path(model.path).glob("*.safetensors"))):
        raise ModelError(
            f"{model.path!r} has no safetensors weights, and a pickle is never loaded. Choose another model "
            "or revision, or save this one to a folder with save_pretrained."
        )


def _hub_has_weights(model: Snapshot) -> bool:
    from huggingface_hub import get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

    if any(isinstance(try_to_load_from_cache(model.path, f, revision=model.commit), str) for f in _WEIGHTS):
        return True
    for file in _WEIGHTS:
        try:
            with model.loading():
                get_hf_file_metadata(hf_hub_url(model.path, file, revision=model.commit))
            return True
        except Exception as error:  # whatever the hub's HTTP client raises
            if getattr(getattr(error, "response", None), "status_code", None) != HTTPStatus.NOT_FOUND:
                raise ModelError(
                    f"The weights of {model.path!r} cannot be fetched from the Hugging Face hub. Check the "
                    "network. If the model is gated, accept its terms there and run `hf auth login`.",
                    detail=str(error),
                ) from error
    return False
