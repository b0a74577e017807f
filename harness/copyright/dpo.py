"""Direct preference optimisation against the model's own copies, as in CopyShield."""

import dataclasses
import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inkshield import metrics
from inkshield.copyright.memfree import MemFree
from inkshield.copyright.preferences import Chosen, Material, Pair, PairMaker, Reply, read_pairs
from inkshield.copyright.prompts import NO_TRAINING_TEXT, REFUSALS
from inkshield.copyright.training import RECORD, Training
from inkshield.core.context import Setup
from inkshield.core.defense import Defense
from inkshield.core.errors import DataError, ModelError, NotApplicableError
from inkshield.core.fingerprints import source_digest
from inkshield.core.options import require
from inkshield.core.registry import defense
from inkshield.engine import LocalModel, Model, local


@defense("dpo")
@dataclass(kw_only=True, eq=False)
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

    epochs: int = 3
    rank: int = 16
    layers: Literal["all", "attention"] = "attention"
    learning_rate: float = 5e-6
    warm_up: float = 0.1
    batch: int = 8
    beta: float = 0.1
    chosen: Chosen = "refusal"
    """What to prefer to a copy: a refusal, as in CopyShield, or the model's reply when it may not copy."""
    chosen_weight: float = 0.0
    """Adds next-token loss on the chosen reply, without which both replies may become unlikely."""
    passages: int = 200
    """Protected prefixes to sample, and as many neutral ones."""
    questions: int = 200
    """Scene questions to sample, and twice as many factual ones."""
    samples: int = 4
    prefix_tokens: int = 150
    max_new_tokens: int = 200
    pairs: Path | None = None
    """Your own pairs, with the columns prompt, chosen and rejected."""
    adapter: Path | None = None
    """Your own trained adapter."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "rank", self.rank >= 1, "at least 1")
        require(self, "beta", 0 < self.beta < math.inf, "above 0")
        for name in ("chosen_weight", "questions"):
            require(self, name, 0 <= getattr(self, name) < math.inf, "0 or more")
        for name in ("passages", "samples", "prefix_tokens", "max_new_tokens"):
            require(self, name, getattr(self, name) >= 1, "at least 1")
        require(self, "pairs", not (self.pairs and self.adapter), "left out when adapter is set")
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
        return {**super().settings(), "training": self._record}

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

        code = [source_digest(part) for part in (DPO, Pair, MemFree, metrics)]
        lessons = (source, self.beta, self.chosen_weight, REFUSALS, code)
        trained, record = self.trained("dpo", model, lessons, train, setup.cache)
        return trained, record | ({"pairs_left_out": left_out} if left_out else {})

    def _source(self, setup: Setup) -> tuple[object, Callable[[], Sequence[Pair]], Mapping[str, int]]:
        """What identifies the pairs, how to get them, and how many of a file's were left out."""
        if self.pairs:
            pairs, left_out = read_pairs(setup, self.pairs)
            if not pairs:
                raise DataError(
                    f"No pair of {self.pairs} can be trained on ({dict(left_out)}). "
                    "Leave `pairs` out to have them made from the training side of the corpus."
                )
            return pairs, lambda: pairs, left_out
        material = Material.gather(
            setup, self.passages, self.questions, self.prefix_tokens, self.max_new_tokens
        )
        if not material.literal:
            raise NotApplicableError(NO_TRAINING_TEXT)

        def make_pairs() -> list[Pair]:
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


def _as_record(pair: Pair) -> dict[str, str]:
    texts = {"prompt": pair.prompt.text, "chosen": pair.chosen.text, "rejected": pair.rejected.text}
    return dataclasses.asdict(pair) | texts


def _encoded(model: LocalModel, pair: Pair) -> tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]:
    tokenizer = model.tokenizer
    prompt = tokenizer.prompt_ids(pair.prompt)

    def ids(reply: Reply) -> tuple[int, ...]:
        found = tokenizer.encode([reply.text])[0] + [tokenizer.pretrained.eos_token_id] * reply.ends
        model.check_length(prompt, room=len(found))
        return tuple(found)

    return tuple(prompt), ids(pair.chosen), ids(pair.rejected)
