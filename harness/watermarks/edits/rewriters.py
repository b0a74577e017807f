"""The masked and sequence-to-sequence models behind the edits."""

from collections.abc import Sequence
from typing import Any, ClassVar

from inkshield.core.hub import Snapshot

Cloze = tuple[list[str], list[str]]
"""The text around the gaps, and the words that stood in them."""

_MOST_TOKENS = 512
_CANDIDATES = 40


class Rewriter:
    loader: ClassVar[str]

    def __init__(self, snapshot: Snapshot, device: str) -> None:
        import transformers

        from inkshield.engine.loading import load_auxiliary

        self.tokenizer = snapshot.load(transformers.AutoTokenizer)
        self.network = load_auxiliary(snapshot, getattr(transformers, self.loader), device=device)

    def __call__(self, inputs: list[Any]) -> Sequence[Any]:
        raise NotImplementedError

    def encode(self, texts: list[str]) -> Any:
        batch = self.tokenizer(
            texts, return_tensors="pt", padding=True, truncation=True, max_length=_MOST_TOKENS
        )
        return batch.to(self.network.device)


class GapFiller(Rewriter):
    loader = "AutoModelForMaskedLM"

    def __call__(self, inputs: list[Cloze]) -> list[list[str]]:
        """For each gap a whole word other than its own, or "" where there is none."""
        mask, answers = self.tokenizer.mask_token, []
        for around, words in inputs:
            batch = self.encode([mask.join(piece.replace(mask, " ") for piece in around)])
            logits = self.network(**batch).logits[batch["input_ids"] == self.tokenizer.mask_token_id]
            ranked = logits.topk(_CANDIDATES).indices.tolist()
            ranked += [[]] * (len(words) - len(ranked))  # gaps beyond the model's context
            answers.append([self._other(*pair) for pair in zip(words, ranked, strict=False)])
        return answers

    def _other(self, old: str, candidates: list[int]) -> str:
        for token in candidates:
            word: str = self.tokenizer.decode([token]).strip()
            whole = word.isalpha() and len(self.tokenizer.tokenize(f" {word}")) == 1
            if whole and word.casefold() != old.casefold():
                return word[0].upper() + word[1:] if old[0].isupper() else word
        return ""


class Translator(Rewriter):
    loader = "AutoModelForSeq2SeqLM"

    def __call__(self, inputs: list[str]) -> list[tuple[str, bool]]:
        """Each greedy translation, and whether neither it nor its source was cut."""
        batch = self.encode(inputs)
        lengths = batch["attention_mask"].sum(1).tolist()
        limits = [min(2 * length + 8, _MOST_TOKENS - 1) for length in lengths]
        outputs = self.network.generate(**batch, max_new_tokens=max(limits), do_sample=False, num_beams=1)
        # Each is held to its own limit, so that it does not depend on the others in its batch.
        kept = [row[1 : 1 + limit] for row, limit in zip(outputs.tolist(), limits, strict=True)]
        return [
            (
                self.tokenizer.decode(row, skip_special_tokens=True).strip(),
                self.tokenizer.eos_token_id in row and length < _MOST_TOKENS,
            )
            for row, length in zip(kept, lengths, strict=True)
        ]
