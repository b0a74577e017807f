"""The options and the cache of every training run. `trainer` does the work, and alone imports torch."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inkshield.core import Cache, ConfigError
from inkshield.core.options import BelowOne, NonNegativeInt, PositiveInt, Probability
from inkshield.engine import LocalModel, load_model

RECORD = "training.json"
VERSION = 1
"""Of `trainer`, and of how each of its callers prepares what is taught."""


@dataclass(kw_only=True, eq=False)
class Training:
    """AdamW with a linear warm-up and decay, on a LoRA adapter whose alpha is twice its rank."""

    epochs: NonNegativeInt = 20
    rank: NonNegativeInt = 64
    """0 trains every weight in place of an adapter."""
    layers: Literal["all", "attention"] = "all"
    learning_rate: Probability = 2e-4
    warm_up: BelowOne = 0.03
    batch: PositiveInt = 16
    dropout: BelowOne = 0.05
    four_bit: bool = False
    """Hold the frozen weights in 4 bits while training (QLoRA). Needs CUDA and bitsandbytes."""
    seed: int = 0

    def __post_init__(self) -> None:
        if self.four_bit and not self.rank:
            raise ConfigError("four_bit trains an adapter, so rank must be 1 or more.")

    def trained(
        self, kind: str, model: LocalModel, taught: object, train: Callable[[Path], None], cache: Cache
    ) -> tuple[LocalModel, dict[str, Any]]:
        """`model` after `train`, which runs unless the cache has its result, and the record of that run.

        `taught` identifies the data. Options of a subclass count only if they are in it.
        """
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(Training)}
        folder = cache.artefact(kind, (model.weights_fingerprint, taught, options, VERSION), train)
        record = json.loads((folder / RECORD).read_text(encoding="utf-8")) | {"artefact": folder.name}
        if self.rank:
            return model.with_adapter(folder), record
        whole = load_model(
            folder,
            dtype=model.dtype,
            device=model.device,
            batch_size=model.batch_size,
            cache=cache,
            **model.prompting,
        )
        whole.name = model.name
        return whole, record
