"""Runs a sequence classifier for its raw scores. Importing this module imports torch."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from inkshield.core.hub import Snapshot
from inkshield.judges.encoders import Classifier

_MOST_TOKENS = 2048


class RewardModel(Classifier):
    """Reads a prompt and its reply as a chat if it has a chat template, and else as a pair of texts.

    The two may follow the role and the content of each earlier turn, for which a pair has no place.
    """

    def __init__(self, snapshot: Snapshot, dtype: str) -> None:
        super().__init__(snapshot, _MOST_TOKENS, dtype)
        config = self._model.config
        self._max_tokens = min(self._max_tokens, getattr(config, "max_position_embeddings", _MOST_TOKENS))
        if config.pad_token_id is not None:
            self._tokenizer.pad_token_id = config.pad_token_id
        elif self._tokenizer.pad_token_id in (None, self._tokenizer.eos_token_id):
            # A decoder is read at its last token that is not padding, so pad with one that ends no chat.
            config.pad_token_id = self._tokenizer.pad_token_id = self._tokenizer.convert_tokens_to_ids("~")
        else:
            config.pad_token_id = self._tokenizer.pad_token_id
        self._tokenizer.padding_side = "right"

    def log_odds(self, texts: Sequence[Any], label: str) -> list[float]:
        """Of `label` against the rest. Unlike a probability, it keeps near-certain replies apart."""
        config = self._model.config
        [index] = [index for index, name in config.id2label.items() if name == label]
        independent = self._labels_are_independent

        def read(logits: torch.Tensor) -> torch.Tensor:
            others = [other for other in range(config.num_labels) if other != index]
            return logits[:, index] if independent else logits[:, index] - logits[:, others].logsumexp(-1)

        return [float(score) for score in self._run(texts, read)]

    def _encode(self, texts: list[Any]) -> Any:
        if isinstance(texts[0], str):
            return super()._encode(texts)
        if not self._tokenizer.chat_template:
            return super()._encode([chat[-2:] for chat in texts])
        added = self._tokenizer.added_tokens_decoder.values()
        markers = [token.content for token in added if token.special or token.content.startswith("<")]
        # A space inside a marker that a text spells out keeps the text from ending its own turn.
        spelt = re.compile("|".join(map(re.escape, markers)))
        chats = [
            [
                {"role": role, "content": spelt.sub(lambda found: " ".join(found[0]), text)}
                for role, text in zip(
                    (*earlier[::2], "user", "assistant"), (*earlier[1::2], prompt, reply), strict=True
                )
            ]
            for *earlier, prompt, reply in texts
        ]
        rendered = self._tokenizer.apply_chat_template(chats, tokenize=False)
        encoded = self._tokenizer(rendered, add_special_tokens=False)
        # The score is read at the end, so a long chat loses its start.
        return {name: [row[-self._max_tokens :] for row in rows] for name, rows in encoded.items()}
