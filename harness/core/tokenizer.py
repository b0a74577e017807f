"""A model's tokenizer, usable without importing transformers once it has been seen."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import Any

from inkshield.core import templates
from inkshield.core.cache import Cache
from inkshield.core.errors import ModelError
from inkshield.core.fingerprints import digest, source_digest
from inkshield.core.generation import Prompt
from inkshield.core.hub import Snapshot, snapshot


class Tokenizer:
    """Text to ids and back, with no start or end token added."""

    def __init__(
        self,
        snapshot: Snapshot,
        cache: Cache | None = None,
        thinking: bool | None = None,
        template_args: Mapping[str, Any] | None = None,
    ) -> None:
        self.snapshot = snapshot
        self._cache, self._thinking, self._template_args = cache, thinking, dict(template_args or {})

    @cached_property
    def pretrained(self) -> Any:
        """The transformers tokenizer."""
        from transformers import AutoTokenizer

        # Where mistral-common is installed, transformers would pick a class that has no `tokenizers` inside.
        loaded = self.snapshot.load(AutoTokenizer, mistral_format=False)
        file = str(loaded.init_kwargs.get("vocab_file"))
        return self._from_tekken(file, loaded.chat_template) if file.endswith("tekken.json") else loaded

    def _from_tekken(self, file: str, template: str | None) -> Any:
        """From Mistral's own file, `AutoTokenizer` takes neither the start and end tokens nor a template."""
        from transformers.integrations.mistral.tokenizer import convert_tekken_tokenizer

        loaded: Any = convert_tekken_tokenizer(file, template)
        if not loaded.chat_template:
            raise ModelError(
                f"The chat format of {self.snapshot.path!r} is known only to Mistral's library. "
                "Run `pip install mistral-common`, or put a chat_template.jinja beside tekken.json."
            )
        loaded.add_bos_token, loaded.name_or_path = True, self.snapshot.path
        return loaded

    @cached_property
    def _saved(self) -> dict[str, Any]:
        def save() -> dict[str, Any]:
            # transformers may amend the model's tokenizer.json, so keep its result rather than the file.
            return {
                "backend": self.pretrained.backend_tokenizer.to_str(),
                "template": self.pretrained.chat_template,
                "special": self.pretrained.all_special_ids,
                "habits": templates.habits_of(self.pretrained),
            }

        scope = ("tokenizer", self.snapshot.fingerprint, version("transformers"), source_digest(templates))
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
    def template_options(self) -> dict[str, Any]:
        """The `thinking` and `template_args` in force. Unless asked for, thinking is off if it can be."""
        template = str(self._saved["template"] or "")
        templates.check_variables(template, self._template_args, self.snapshot.path)
        thinking = self._thinking
        if (
            thinking is None
            and self._saved["habits"]["thinks"]
            and not self._template_args.keys() & templates.SWITCHES
        ):
            thinking = False
        options = {"thinking": thinking, "template_args": self._template_args or None}
        return {name: value for name, value in options.items() if value is not None}

    @cached_property
    def vocabulary_fingerprint(self) -> str:
        """Equal for two tokenizers whose ids mean the same."""
        return digest(self._backend.get_vocab())

    @cached_property
    def ordinary_ids(self) -> list[int]:
        """Every id that is neither special nor an added token."""
        reserved = {*self._saved["special"], *self._backend.get_added_tokens_decoder()}
        return [token for token in range(self._backend.get_vocab_size()) if token not in reserved]

    @cached_property
    def special_ids(self) -> dict[str, int]:
        """By their text, the tokens that `decode` leaves out."""
        added = self._backend.get_added_tokens_decoder()
        return {token.content: number for number, token in added.items() if token.special}

    @cached_property
    def start_ids(self) -> list[int]:
        """What the tokenizer would put before a text."""
        found = self._backend.encode("a")
        return list(found.ids[: found.sequence_ids.index(0)]) if 0 in found.sequence_ids else []

    @cached_property
    def _word(self) -> list[int]:
        """A word to stand before a continuation, if a text's start is spelt differently (SentencePiece)."""
        word = self.encode(["a"])[0]
        return word if self.decode(word * 2) != "aa" or self.decode(self.encode([" a"])[0]) != " a" else []

    @cached_property
    def _byte_ids(self) -> dict[int, int]:
        """By value, the tokens that a tokenizer with byte fallback has for single bytes."""
        ids = {byte: self._backend.token_to_id(f"<0x{byte:02X}>") for byte in range(256)}
        return {byte: token for byte, token in ids.items() if token is not None}

    def encode(self, texts: Sequence[str], continuing: bool = False) -> list[list[int]]:
        """`continuing` says that they follow other text, so that no space is put before them."""
        ids = [found.ids for found in self._backend.encode_batch_fast(list(texts), add_special_tokens=False)]
        if not (continuing and self._word):
            return ids
        line, *joined = self.encode(["a\n", *(f"a\n{text}" for text in texts)])
        return [
            both[len(line) :] if both[: len(line)] == line else alone
            for alone, both in zip(ids, joined, strict=True)
        ]

    def spans(self, text: str) -> list[tuple[int, int]]:
        """The characters that each token of `text` covers."""
        return list(self._backend.encode(text, add_special_tokens=False).offsets)

    def decode(self, token_ids: Sequence[int], continuing: bool = False, keep: Collection[int] = ()) -> str:
        """Without special tokens, but for those in `keep`. `continuing` keeps the first word's space."""
        if continuing and self._word:
            return self.decode([*self._word, *token_ids], keep=keep)[len(self.decode(self._word)) :]
        ids = list(token_ids)
        if shown := any(token in keep for token in ids):
            hidden = set(self.special_ids.values()).difference(keep)
            ids = [token for token in ids if token not in hidden]
        text = str(self._backend.decode(ids, skip_special_tokens=not shown))
        if "\ufffd" in text and self._byte_ids:
            return str(self._backend.decode(list(self._mended(ids)), skip_special_tokens=not shown))
        return text

    def _mended(self, ids: Sequence[int]) -> Iterator[int]:
        """Byte fallback loses a whole run of bytes to one character that is cut. This loses only that one."""
        values = {token: byte for byte, token in self._byte_ids.items()}
        for are_bytes, run in itertools.groupby(ids, values.__contains__):
            if are_bytes:
                valid = bytes(values[token] for token in run).decode(errors="replace").encode()
                yield from (self._byte_ids[byte] for byte in valid)
            else:
                yield from run

    def render(self, turns: templates.Turns, add_generation_prompt: bool = True) -> str:
        """A chat in the model's template. Without `add_generation_prompt`, its last turn is left open."""
        thinking = self.template_options.get("thinking")
        return templates.render(
            self.pretrained,
            self._saved["habits"],
            turns,
            thinking,
            self._template_args,
            add_generation_prompt,
        )

    def continues(self, prompt: Prompt) -> bool:
        """Whether the model reads `prompt` as a text to continue, and not as a chat."""
        return not (prompt.chat and self.has_chat_template)

    def prompt_ids(self, prompt: Prompt) -> list[int]:
        """Exactly what the model reads for `prompt`: one start token at most, and no end token."""
        if not self.continues(prompt):
            return self.encode([self.render(prompt.turns)])[0]  # the template writes the start token
        ids, start = self.encode([prompt.plain])[0], self.start_ids
        return ids if ids[: len(start)] == start else start + ids


def load_tokenizer(
    name: str,
    revision: str | None = None,
    cache: Cache | None = None,
    thinking: bool | None = None,
    template_args: Mapping[str, Any] | None = None,
) -> Tokenizer:
    """From a hub id or a folder, which need not have a model."""
    try:
        pinned = snapshot(name, revision, cache, "tokenizer_config.json")
    except ModelError:
        with suppress(ModelError):  # Mistral's own format has no such file
            return Tokenizer(snapshot(name, revision, cache, "tekken.json"), cache, thinking, template_args)
        raise
    return Tokenizer(pinned, cache, thinking, template_args)
