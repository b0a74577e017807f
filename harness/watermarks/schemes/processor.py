"""Any transformers `LogitsProcessor`, with its detection function, as a watermark."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from inkshield.core import ConfigError
from inkshield.core.defenses import Detection, Step, Tensor
from inkshield.core.keys import key_number
from inkshield.watermarks.grams import as_ids
from inkshield.watermarks.schemes.base import Watermark
from inkshield.watermarks.tests.base import Texts, check_alpha


@dataclass(eq=False, repr=False)
class ProcessorWatermark(Watermark):
    """Subclass it with `processor` and `pvalue`. The subclass's fields are its options."""

    after_temperature: ClassVar[bool] = False
    """Run after temperature, top-k and top-p, as schemes that keep the model's distribution must."""

    key: int | str | None = None

    def processor(self, key: int, vocab_size: int, device: str) -> Callable[[Tensor, Tensor], Tensor]:
        """A new processor. Each completion gets its own, so it may keep state from step to step."""
        raise ConfigError(f"{type(self).__name__} must define processor(self, key, vocab_size, device).")

    def pvalue(self, key: int, token_ids: list[int]) -> float:
        """The chance of so much evidence in a text written without the key. The text is not empty."""
        raise ConfigError(f"{type(self).__name__} must define pvalue(self, key, token_ids).")

    def edit_logits(self, step: Step) -> Tensor:
        return step.logits if self.after_temperature else self._process(step)

    def sample(self, step: Step) -> Tensor:
        from inkshield.engine.sampling import sample_plainly

        return sample_plainly(replace(step, logits=self._process(step)) if self.after_temperature else step)

    def _process(self, step: Step) -> Tensor:
        import torch

        processed = []
        for row, logits in zip(step.rows, step.logits.clone().split(1), strict=True):
            if "processor" not in row.state:
                row.state["processor"] = self.processor(
                    key_number(self.secret), logits.shape[-1], str(logits.device)
                )
            ids = torch.tensor([row.prompt_ids + row.token_ids], device=logits.device)
            processed.append(row.state["processor"](ids, logits))
        return torch.cat(processed).float()

    def detect(self, texts: Texts, alpha: float = 0.01, test: str = "", **options: Any) -> list[Detection]:
        check_alpha(alpha)
        if test or options:
            raise ConfigError(f"{type(self).__name__} has only its own test, which takes no options.")
        key, found = key_number(self.secret), []
        for text in texts:
            pvalue = float(self.pvalue(key, as_ids(text).tolist())) if len(text) else 1.0
            if not 0 <= pvalue <= 1:
                raise ConfigError(
                    f"{type(self).__name__}.pvalue returned {pvalue}, which is no p-value. "
                    "For a z-score, return scipy.special.ndtr(-z)."
                )
            found.append(Detection(pvalue, 1 - pvalue, len(text), pvalue <= alpha, too_short=not len(text)))
        return found
