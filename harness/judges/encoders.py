"""Sequence classifiers, run in batches of similar length. Importing this module imports torch."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer
from transformers.models.deberta_v2.modeling_deberta_v2 import DisentangledSelfAttention

from inkshield.core.hub import Snapshot
from inkshield.engine.loading import load_auxiliary

Floats = NDArray[np.float32]

_TOKENS_PER_BATCH = 640


class Classifier:
    """The probability of each of a sequence classifier's labels, for texts or pairs of texts."""

    def __init__(self, snapshot: Snapshot, max_tokens: int = 512, dtype: str = "float32") -> None:
        self._tokenizer = snapshot.load(AutoTokenizer)
        self._model = load_auxiliary(snapshot, AutoModelForSequenceClassification, dtype)
        for module in self._model.modules():
            if isinstance(module, DisentangledSelfAttention) and module.relative_attention:
                module.register_forward_pre_hook(_narrow_positions, with_kwargs=True)
        self._max_tokens = min(max_tokens, self._tokenizer.model_max_length)

    def _encode(self, texts: list[Any]) -> Any:
        return self._tokenizer(texts, truncation=True, max_length=self._max_tokens, split_special_tokens=True)

    @torch.inference_mode()
    def _run(self, texts: Sequence[Any], read: Callable[[torch.Tensor], torch.Tensor]) -> Floats:
        """One row for each text or pair of texts, which `read` takes from the model's logits."""
        distinct = list(dict.fromkeys(texts))
        encoded = self._encode(distinct)
        lengths = [len(ids) for ids in encoded["input_ids"]]
        waiting = sorted(range(len(distinct)), key=lengths.__getitem__, reverse=True)
        rows: dict[Any, Floats] = {}
        while waiting:
            size = max(1, _TOKENS_PER_BATCH // lengths[waiting[0]])
            batch, waiting = waiting[:size], waiting[size:]
            fields = {name: [values[index] for index in batch] for name, values in encoded.items()}
            inputs = self._tokenizer.pad(fields, return_tensors="pt").to(self._model.device)
            values = read(self._model(**inputs).logits.float()).cpu().numpy()
            rows.update(zip((distinct[index] for index in batch), values, strict=True))
        return np.stack([rows[text] for text in texts])

    @property
    def _labels_are_independent(self) -> bool:
        config = self._model.config
        return bool(config.problem_type == "multi_label_classification" or config.num_labels == 1)

    def __call__(self, texts: Sequence[str] | Sequence[tuple[str, str]]) -> dict[str, Floats]:
        config, independent = self._model.config, self._labels_are_independent
        rows = self._run(texts, lambda logits: logits.sigmoid() if independent else logits.softmax(-1))
        return {label: rows[:, index] for index, label in config.id2label.items()}


def _narrow_positions(attention: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    """Give DeBERTa's attention only the distances that this batch holds. The result is the same.

    It would otherwise score every token against all 512, which for a sentence is a third of the work.
    """
    middle = len(kwargs["rel_embeddings"]) // 2
    attention.pos_ebd_size = span = min(args[0].shape[1], middle)
    return args, kwargs | {"rel_embeddings": kwargs["rel_embeddings"][middle - span : middle + span]}
