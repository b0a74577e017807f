"""LoRA training."""

import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import get_linear_schedule_with_warmup

from inkshield.core.progress import progress
from inkshield.engine import LocalModel
from inkshield.engine.packing import pack_linear_layers


def learn_texts(
    model: LocalModel,
    documents: Sequence[list[int]],
    folder: Path,
    *,
    epochs: int,
    rank: int,
    learning_rate: float,
    chunk_tokens: int,
    seed: int,
) -> None:
    """Train an adapter on the documents, one chunk a step, and save it in `folder`."""
    chunks = list(_chunks(documents, chunk_tokens, epochs, random.Random(seed)))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        settings = LoraConfig(r=rank, lora_alpha=rank, target_modules="all-linear", task_type="CAUSAL_LM")
        network = get_peft_model(model.load_network(), settings)
    pack_linear_layers(network, for_training=True)
    trained = [parameter for parameter in network.parameters() if parameter.requires_grad]
    optimiser = torch.optim.AdamW(trained, lr=learning_rate, weight_decay=0.0, fused=True)
    schedule = get_linear_schedule_with_warmup(optimiser, round(0.03 * len(chunks)), len(chunks))
    with progress(f"Memorising with {model.name}", len(chunks)) as advance:
        for chunk in chunks:
            ids = torch.tensor([chunk], device=model.device)
            network(input_ids=ids, labels=ids, use_cache=False).loss.backward()
            torch.nn.utils.clip_grad_norm_(trained, 1.0, foreach=True)
            optimiser.step()
            schedule.step()
            optimiser.zero_grad()
            advance(1)
    network.save_pretrained(str(folder), save_embedding_layers=False)


def _chunks(
    documents: Sequence[list[int]], size: int, epochs: int, chance: random.Random
) -> Iterator[list[int]]:
    """Every token once an epoch, cut at new places each time so that recall does not hang on position."""
    for _ in range(epochs):
        epoch = []
        for ids in documents:
            cuts = [
                0,
                *range(chance.randrange(size // 2, size), len(ids) - size // 4, size - 1),
                len(ids) - 1,
            ]
            epoch += [ids[start : end + 1] for start, end in itertools.pairwise(cuts) if end > start]
        chance.shuffle(epoch)
        yield from epoch
