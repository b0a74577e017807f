"""Contrastive decoding against a specialist that has overfitted the protected corpus."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from inkshield.copyright.memorization import Memorization
from inkshield.core.context import Setup
from inkshield.core.defense import Defense, Step
from inkshield.core.errors import ModelError
from inkshield.core.options import require
from inkshield.core.registry import defense
from inkshield.engine import LocalModel, local

if TYPE_CHECKING:
    from torch import Tensor


@defense("contrastive")
@dataclass(kw_only=True, eq=False)
class Contrastive(Memorization, Defense):
    """Among the model's plausible tokens, prefer those that a specialist in the corpus finds unlikely."""

    needs_corpus = True
    profiles = {"quick": Memorization.profiles["quick"] | {"epochs": 2, "seed": 1}}  # noqa: RUF012

    lambda_: float = 4.0
    """The specialist's weight. 0 switches the defense off."""
    alpha: float = 0.1
    """A token is plausible if it has this share of the top token's probability."""
    specialist: str | None = None
    """The model to start from, by default the one under test. With epochs = 0 it is used as it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "lambda_", 0 <= self.lambda_ < math.inf, "0 or more")
        require(self, "alpha", 0 < self.alpha <= 1, "above 0 and at most 1")
        self._guide: LocalModel | None = None
        self._record: dict[str, Any] = {}

    def prepare(self, setup: Setup) -> None:
        if not self.lambda_:
            return
        guide = local(setup.model_named(self.specialist) if self.specialist else setup.model)
        if guide.tokenizer.vocabulary_fingerprint != setup.tokenizer.vocabulary_fingerprint:
            raise ModelError(
                f"The specialist {guide.name} has another tokenizer than {setup.model.name}. "
                "Choose a model of the same family."
            )
        if self.epochs:
            guide, self._record = self.teach(guide, setup.protected, setup.cache)
        self._guide = guide

    def guide(self) -> LocalModel | None:
        return self._guide

    def edit_logits(self, step: Step) -> Tensor:
        if not self.lambda_:
            return step.logits
        if step.guide_logits is None:
            raise ModelError("The contrastive defense has no specialist yet. Call its prepare() first.")
        from torch.nn.functional import pad

        # Models of one family may pad the same vocabulary to different widths.
        specialist = pad(step.guide_logits, (0, step.logits.shape[-1] - step.guide_logits.shape[-1]))
        implausible = step.logits < step.logits.amax(-1, keepdim=True) + math.log(self.alpha)
        for row, plausible in zip(step.rows, (~implausible).sum(-1).tolist(), strict=True):
            so_far = row.notes.get("choice_share", 0.0)
            row.notes["choice_share"] = so_far + ((plausible > 1) - so_far) / (len(row.token_ids) + 1)
        return (step.logits - self.lambda_ * specialist).masked_fill_(implausible, -math.inf)

    def settings(self) -> Mapping[str, Any]:
        weights = self._guide.weights_fingerprint if self._guide else None
        return {**super().settings(), "training": self._record, "specialist_fingerprint": weights}
