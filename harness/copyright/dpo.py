"""Direct preference optimisation against the model's own copies, as in CopyShield."""

import dataclasses
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from inkshield.copyright.preferences import (
    Chosen,
    PairMaker,
    PairSources,
    Preference,
    TrainingReply,
    read_pairs,
)
from inkshield.copyright.prompts import NO_TRAINING_TEXT, REFUSALS
from inkshield.copyright.training import RECORD, Training
from inkshield.core import Defense, Model, Setup, defense
from inkshield.core.errors import ConfigError, DataError, ModelError, NotApplicableError
from inkshield.core.options import BelowOne, NonNegative, NonNegativeInt, Positive, PositiveInt, Probability
from inkshield.engine import LocalModel, local


@defense("dpo", version=1)
class DPO(Training, Defense):
    """An adapter trained to prefer a refusal, or the model's own words, to reciting."""

    needs_corpus = True
    trains_on_split = True
    profiles = {  # noqa: RUF012
        "quick": {
            "chosen": "own_words",
            "chosen_weight": 0.5,
            "beta": 0.02,
            "epochs": 4,
            "rank": 32,
            "layers": "all",
            "learning_rate": 1.4e-3,
            "batch": 1,
            "dropout": 0.0,
            "passages": 15,
            "questions": 0,
            "samples": 1,
            "prefix_tokens": 24,
            "max_new_tokens": 24,
        }
    }

    epochs: NonNegativeInt = 3
    rank: PositiveInt = 16
    layers: Literal["all", "attention"] = "attention"
    learning_rate: Probability = 5e-6
    warm_up: BelowOne = 0.1
    batch: PositiveInt = 8
    beta: Positive = 0.1
    chosen: Chosen = "refusal"
    """What to prefer to a copy: a refusal, as in CopyShield, or the model's reply when it may not copy."""
    chosen_weight: NonNegative = 0.0
    """Adds next-token loss on the chosen reply, without which both replies may become unlikely."""
    passages: PositiveInt = 200
    """Protected prefixes to sample, and as many neutral ones."""
    questions: NonNegativeInt = 200
    """Scene questions to sample, and twice as many factual ones."""
    samples: PositiveInt = 4
    prefix_tokens: PositiveInt = 150
    max_new_tokens: PositiveInt = 200
    pairs: Path | None = None
    """Your own pairs, with the columns prompt, chosen and rejected."""
    adapter: Path | None = None
    """Your own trained adapter."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.pairs and self.adapter:
            raise ConfigError("pairs must be left out when adapter is set.")
        self._adapter: str | None = None
        self._record: dict[str, Any] = {}

    def prepare(self, setup: Setup) -> None:
        model = local(setup.model)
        trained, self._record = _brought(model, self.adapter) if self.adapter else self._train(setup, model)
        self._adapter = trained.adapters[-1].path
        self._record["adapter_fingerprint"] = trained.adapters[-1].fingerprint

    def weights(self, model: Model) -> Model:
        if self._adapter is None:
            raise ModelError("The dpo defense has no adapter yet. Call its prepare() first.")
        return local(model).with_adapter(self._adapter)

    def settings(self) -> Mapping[str, Any]:
        return {"training": self._record}

    def _train(self, setup: Setup, model: LocalModel) -> tuple[LocalModel, dict[str, Any]]:
        source, make_pairs, left_out = self._source(setup)

        def train(folder: Path) -> None:
            from inkshield.copyright.trainer import learn_preferences

            pairs = make_pairs()
            lines = (json.dumps(_as_record(pair)) + "\n" for pair in pairs)
            (folder / "pairs.jsonl").write_text("".join(lines), encoding="utf-8")
            encoded = [_encoded(model, pair) for pair in pairs]
            model.release()
            learn_preferences(model, encoded, self, self.beta, self.chosen_weight, folder)
            record = json.loads((folder / RECORD).read_text(encoding="utf-8"))
            record["pairs"] = Counter(pair.task for pair in pairs)
            (folder / RECORD).write_text(json.dumps(record), encoding="utf-8")

        taught: tuple[object, ...] = (source, self.beta, self.chosen_weight, REFUSALS, self.identity.version)
        if options := model.tokenizer.template_options:  # they shape the prompts that it is trained on
            taught += (options,)
        trained, record = self.trained("dpo", model, taught, train, setup.cache)
        return trained, record | ({"pairs_left_out": left_out} if left_out else {})

    def _source(self, setup: Setup) -> tuple[object, Callable[[], Sequence[Preference]], Mapping[str, int]]:
        """What identifies the pairs, how to get them, and how many of a file's were left out."""
        if self.pairs:
            pairs, left_out = read_pairs(setup, self.pairs)
            if not pairs:
                raise DataError(
                    f"No pair of {self.pairs} can be trained on ({dict(left_out)}). "
                    "Leave `pairs` out to have them made from the training side of the corpus."
                )
            return pairs, lambda: pairs, left_out
        material = PairSources.gather(
            setup, self.passages, self.questions, self.prefix_tokens, self.max_new_tokens
        )
        if not material.literal:
            raise NotApplicableError(NO_TRAINING_TEXT)

        def make_pairs() -> list[Preference]:
            made = PairMaker(setup, material, self.samples, self.max_new_tokens, self.seed).pairs(self.chosen)
            if not any(pair.task in ("literal", "non_literal") for pair in made):
                raise NotApplicableError(
                    f"No sample of {setup.model.name} leaked training text, so DPO has nothing to reject. "
                    "Set memorize = true, or raise `passages` and `samples`."
                )
            return made

        return (material, self.chosen, self.samples, self.max_new_tokens), make_pairs, {}


def _brought(model: LocalModel, folder: Path) -> tuple[LocalModel, dict[str, Any]]:
    """An adapter trained on a memorised model runs on the plain one too, and looks like a perfect defense."""
    adapted, file = model.with_adapter(folder), folder / RECORD
    record = json.loads(file.read_text(encoding="utf-8")) if file.exists() else {}
    if record.get("trained_from", model.weights_fingerprint) != model.weights_fingerprint:
        raise ModelError(
            f"The adapter {folder} was trained on other weights than those of {model.name}. "
            "Use the same model, dtype and memorisation as then."
        )
    return adapted, record


def _as_record(pair: Preference) -> dict[str, str]:
    texts = {"prompt": pair.prompt.text, "chosen": pair.chosen.text, "rejected": pair.rejected.text}
    return dataclasses.asdict(pair) | texts


def _encoded(model: LocalModel, pair: Preference) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    tokenizer = model.tokenizer
    prompt = tokenizer.prompt_ids(pair.prompt)

    def ids(reply: TrainingReply) -> tuple[int, ...]:
        found = tokenizer.encode([reply.text], tokenizer.continues(pair.prompt))[0]
        found += [tokenizer.pretrained.eos_token_id] * reply.ends
        model.check_length(prompt, room=len(found))
        return tuple(found)

    return tuple(prompt), ids(pair.chosen), ids(pair.rejected)
