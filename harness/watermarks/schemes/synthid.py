"""SynthID-Text (Dathathri et al., Nature, 2024), on transformers' own hash and tournament."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import Interval

from inkshield.core import Decoding, NotApplicableError, Step, defense
from inkshield.core.fingerprints import digest
from inkshield.core.keys import key_number
from inkshield.watermarks.grams import first_rows, fresh_grams
from inkshield.watermarks.schemes.base import MOST_MARKS_AT_ONCE, Watermark, Window, fresh_contexts
from inkshield.watermarks.tests.evidence import Evidence

if TYPE_CHECKING:
    import torch
    from transformers import SynthIDTextWatermarkingConfig

# Only the likeliest tokens compete, for the probability that they hold together: the distribution is
# still the model's over keys, and a step hashes hundreds of tokens rather than the whole vocabulary.
_CONTESTANTS = 512


@defense("synthid", version=1)
@dataclass(eq=False, repr=False)
class SynthID(Watermark):
    """Samples by a keyed tournament of `depth` rounds. Over keys, nothing is distorted."""

    tests = ("binomial",)

    key: int | str | None = None
    window: Window = 4
    depth: Annotated[int, Interval(ge=1, le=100)] = 30
    table_size: Annotated[int, Interval(ge=2**10, le=2**24)] = 2**20
    """Coin flips in the table. A text is scored on each once, so a small table runs out in a long text."""

    def check(self, decoding: Decoding) -> None:
        if decoding.greedy:
            raise NotApplicableError(
                "Greedy decoding cannot carry a SynthID mark. Set a temperature above 0."
            )

    def watermarking_config(self) -> SynthIDTextWatermarkingConfig:
        """Makes transformers' `generate` write this mark on a CPU. It holds the secret: do not log it."""
        from transformers import SynthIDTextWatermarkingConfig

        # The table of coin flips follows the key too: one table for all keys would bias every p-value.
        seed, *keys = (
            int(digest("synthid", key_number(self.secret), index)[:15], 16) for index in range(self.depth + 1)
        )
        return SynthIDTextWatermarkingConfig(
            ngram_len=self.window + 1,
            keys=keys,
            sampling_table_seed=seed,
            sampling_table_size=self.table_size,
        )

    def sample(self, step: Step) -> torch.Tensor:
        import torch

        from inkshield.engine.sampling import gumbel_max, own_seeds

        logits = step.logits
        if fresh := fresh_contexts(step.rows, self.window):
            processor, marked = _processor(self), torch.tensor(list(fresh), device=logits.device)
            top, tokens = (part.cpu() for part in logits[marked].topk(min(_CONTESTANTS, logits.shape[-1])))
            contexts = torch.tensor(list(fresh.values()))[:, None].expand(-1, tokens.shape[1], -1)
            flips = processor.sample_g_values(
                processor.compute_ngram_keys(torch.cat([contexts, tokens[..., None]], dim=-1))
            )
            won = processor.update_scores(top, flips) + top.logsumexp(-1, keepdim=True)
            logits = logits.index_put((marked[:, None], tokens.to(logits.device)), won.to(logits.device))
        return gumbel_max(logits, own_seeds(step.rows))

    def evidence(self, token_ids: Sequence[int]) -> Evidence:
        """The rounds that each token won. The flips come from one table, and each entry counts once."""
        import torch

        positions, grams = fresh_grams(token_ids, self.window, per_token=False)
        processor = _processor(self)
        table = processor.sampling_table.numpy()
        # `compute_ngram_keys` without its vmap, which costs more than the hashing does.
        hashes = processor.accumulate_hash(torch.ones(len(grams), dtype=torch.long), torch.from_numpy(grams))
        entries = processor.accumulate_hash(hashes[:, None], processor.keys[:, None]).numpy() % len(table)
        first = first_rows(entries.reshape(-1, 1), 1)
        tokens = first // self.depth
        wins = np.bincount(tokens, table[entries.ravel()[first]], len(grams)).astype(np.float64)
        trials = np.bincount(tokens, minlength=len(grams))
        return Evidence(positions[trials > 0], wins[trials > 0], trials[trials > 0], 0.5)


@functools.lru_cache(maxsize=MOST_MARKS_AT_ONCE)
def _processor(mark: SynthID) -> Any:
    """On the CPU, since its table would differ from one device to another."""
    processor: Any = mark.watermarking_config().construct_processor(vocab_size=0, device="cpu")
    processor.sampling_table = processor.sampling_table.char()  # an eighth of the memory
    return processor
