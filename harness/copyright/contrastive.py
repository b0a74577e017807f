"""Contrastive decoding against a specialist that has overfitted the protected corpus."""

import math
from collections.abc import Mapping
from typing import Annotated, Any

from annotated_types import Interval

from inkshield.copyright.memorization import Memorization
from inkshield.core import ModelError, Setup
from inkshield.core.defenses import Defense, Step, Tensor, defense
from inkshield.core.options import NonNegative
from inkshield.engine import LocalModel, local

CHOICE_SHARE = "choice_share"
"""In `Generation.notes`: the share of steps that had a second plausible token."""


@defense("contrastive", version=1)
class Contrastive(Memorization, Defense):
    """Among the model's plausible tokens, prefer those that a specialist in the corpus finds unlikely."""

    needs_corpus = True
    profiles = {"quick": Memorization.profiles["quick"] | {"epochs": 2, "seed": 1}}  # noqa: RUF012

    lambda_: NonNegative = 4.0
    """The specialist's weight. 0 switches the defense off."""
    alpha: Annotated[float, Interval(gt=0, le=1)] = 0.1
    """A token is plausible if it has this share of the top token's probability."""
    specialist: str | None = None
    """The model to start from, by default the one under test. With epochs = 0 it is used as it is."""

    def __post_init__(self) -> None:
        super().__post_init__()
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
            so_far = row.notes.get(CHOICE_SHARE, 0.0)
            row.notes[CHOICE_SHARE] = so_far + ((plausible > 1) - so_far) / (len(row.token_ids) + 1)
        return (step.logits - self.lambda_ * specialist).masked_fill_(implausible, -math.inf)

    def settings(self) -> Mapping[str, Any]:
        return {
            "training": self._record,
            "specialist_fingerprint": self._guide and self._guide.weights_fingerprint,
        }
