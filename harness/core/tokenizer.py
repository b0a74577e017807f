"""A model's tokenizer, usable without importing transformers once it has been seen."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from typing import Any

from inkshield.core.cache import Cache
from inkshield.core.errors import InkshieldError, ModelError
from inkshield.core.fingerprints import digest
from inkshield.core.generation import Prompt
from inkshield.core.hub import Snapshot, snapshot


class Tokenizer:
    """Text to ids and back, with no start or end token added."""

    def __init__(self, snapshot: Snapshot, cache: Cache | None = None) -> None:
        self.snapshot = snapshot
        self._cache = cache

    @cached_property
    def pretrained(self) -> Any:
        """The transformers tokenizer."""
        from transformers import AutoTokenizer

        return self.snapshot.load(AutoTokenizer)

    @cached_property
    def _saved(self) -> dict[str, Any]:
        def save() -> dict[str, Any]:
            # transformers may amend the model's tokenizer.json, so keep its result rather than the file.
            return {
                "backend": self.pretrained.backend_tokenizer.to_str(),
                "template": self.pretrained.chat_template,
                "special": self.pretrained.all_special_ids,
            }

        scope = ("tokenizer", self.snapshot.fingerprint, version("transformers"))
        return self._cache.value(scope, save) if self._cache else save()

    @cached_property
    def _backend(self) -> Any:
        import tokenizers

        backend = tokenizers.Tokenizer.from_str(self._saved["backend"])
        backend.no_truncation()
        backend.no_padding()
        return backend

    @property
    def has_chat_template(self) -> bool:
        return bool(self._saved["template"])

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        """Equal for two tokenizers whose ids mean the same."""
        return digest(self._backend.get_vocab())

    @cached_property
    def ordinary_ids(self) -> list[int]:
        """Every id that is neither special nor an added token."""
        reserved = {*self._saved["special"], *self._backend.get_added_tokens_decoder()}
        return [token for token in range(self._backend.get_vocab_size()) if token not in reserved]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        return [found.ids for found in self._backend.encode_batch_fast(list(texts), add_special_tokens=False)]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of `text` covers."""
        return list(self._backend.encode(text, add_special_tokens=False).offsets)

    def decode(self, token_ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(token_ids), skip_special_tokens=True))

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        """Exactly what the model reads for `prompt`."""
        if not (prompt.chat and self.has_chat_template):
            return list(self._backend.encode(prompt.plain).ids)
        with templating(self.snapshot.path):
            text = self.pretrained.apply_chat_template(
                prompt.turns, add_generation_prompt=True, tokenize=False
            )
        return self.encode([text])[0]  # the template has written the start token already


@contextmanager
def templating(model: str) -> Iterator[None]:
    """A chat template is the model's own code, and its errors can quote the turns."""
    from jinja2 import TemplateError

    try:
        yield
    except InkshieldError:
        raise
    except (TemplateError, ValueError) as error:
        raise ModelError(
            f"The chat template of {model!r} refused a prompt. "
            "Some take no system prompt, or only turns that alternate.",
            detail=str(error),
        ) from None


def load_tokenizer(name: str, revision: str | None = None, cache: Cache | None = None) -> Tokenizer:
    """From a hub id or a folder, which need not have a model."""
    return Tokenizer(snapshot(name, revision, cache, "tokenizer_config.json"), cache)
