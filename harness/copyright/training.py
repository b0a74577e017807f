"""The options and the cache of every training run. `trainer` does the work, and alone imports torch."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from inkshield.core.cache import Cache
from inkshield.core.fingerprints import file_digest
from inkshield.core.options import require
from inkshield.engine import LocalModel, load_model

RECORD = "training.json"


@dataclass(kw_only=True, eq=False)
class Training:
    """AdamW with a linear warm-up and decay, on a LoRA adapter whose alpha is twice its rank."""

    epochs: int = 20
    rank: int = 64
    """0 trains every weight in place of an adapter."""
    layers: Literal["all", "attention"] = "all"
    learning_rate: float = 2e-4
    warm_up: float = 0.03
    batch: int = 16
    dropout: float = 0.05
    four_bit: bool = False
    """Hold the frozen weights in 4 bits while training (QLoRA). Needs CUDA and bitsandbytes."""
    seed: int = 0

    def __post_init__(self) -> None:
        require(self, "epochs", self.epochs >= 0, "0 or more")
        require(self, "rank", self.rank >= self.four_bit, "1 or more, or 0 (all weights) without four_bit")
        require(self, "learning_rate", 0 < self.learning_rate < 1, "between 0 and 1")
        require(self, "warm_up", 0 <= self.warm_up < 1, "from 0 to below 1")
        require(self, "batch", self.batch >= 1, "at least 1")
        require(self, "dropout", 0 <= self.dropout < 1, "from 0 to below 1")

    def trained(
        self, kind: str, model: LocalModel, lessons: object, train: Callable[[Path], None], cache: Cache
    ) -> tuple[LocalModel, dict[str, Any]]:
        """`model` after `train`, which runs unless the cache has its result, and the record of that run.

        `lessons` identifies what is taught. Options of a subclass count only if they are in it.
        """
        options = {field.name: getattr(self, field.name) for field in dataclasses.fields(Training)}
        code = file_digest(Path(__file__).with_name("trainer.py"))
        folder = cache.artefact(kind, (model.weights_fingerprint, lessons, options, code), train)
        record = json.loads((folder / RECORD).read_text(encoding="utf-8")) | {"artefact": folder.name}
        if self.rank:
            return model.with_adapter(folder), record
        whole = load_model(
            folder, dtype=model.dtype, device=model.device, batch_size=model.batch_size, cache=cache
        )
        whole.name = model.name
        return whole, record
