"""The one training loop, with its two objectives: next-token loss and DPO."""

import functools
import importlib.util
import json
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import transformers
from peft import LoraConfig, get_peft_model, prepare_model_for_kbit_training
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn.functional import cross_entropy, logsigmoid

from inkshield.copyright.training import RECORD, Training
from inkshield.core import ModelError
from inkshield.core.progress import progress
from inkshield.engine import LocalModel
from inkshield.engine.packing import pack_linear_layers

E = TypeVar("E")

CHECKPOINT_SECONDS = 20.0
_MOST_TIME_SAVING = 0.03


Preference = tuple[tuple[int, ...], tuple[int, ...], tuple[int, ...]]
"""The tokens of a prompt, its chosen reply and its rejected reply."""


def learn_texts(
    model: LocalModel, epochs: Sequence[Sequence[Sequence[int]]], options: Training, folder: Path
) -> None:
    """Train on each epoch's chunks of tokens. The accuracy recorded is that of the next token."""
    network = _trainable(model, options)

    def objective(chunk: Sequence[int]) -> tuple[Tensor, float]:
        logits, targets = _predict(network, chunk[:1], chunk[1:])
        return cross_entropy(logits, targets), float((logits.argmax(-1) == targets).float().mean())

    _train(model, network, epochs, objective, options, folder)


def learn_preferences(
    model: LocalModel,
    pairs: Sequence[Preference],
    options: Training,
    beta: float,
    chosen_weight: float,
    folder: Path,
) -> None:
    """DPO against `model` itself. The accuracy recorded is the share of pairs with a positive margin."""
    network = _trainable(model, options)

    def surprise(pair: Preference) -> tuple[Tensor, Tensor]:
        chosen, rejected = (
            cross_entropy(*_predict(network, pair[0], reply), reduction="sum") for reply in pair[1:]
        )
        return chosen, rejected

    @functools.cache
    def frozen_preference(pair: Preference) -> float:
        with torch.no_grad(), network.disable_adapter():
            chosen, rejected = surprise(pair)
        return float(rejected - chosen)

    def objective(pair: Preference) -> tuple[Tensor, float]:
        before = frozen_preference(pair)
        chosen, rejected = surprise(pair)
        margin = rejected - chosen - before
        return -logsigmoid(beta * margin) + chosen_weight * chosen / len(pair[1]), float(margin > 0)

    _train(model, network, [pairs] * options.epochs, objective, options, folder)


def _predict(network: Any, prompt: Sequence[int], reply: Sequence[int]) -> tuple[Tensor, Tensor]:
    """The logits for each token of `reply`, and those tokens."""
    ids = torch.tensor([[*prompt, *reply]], device=network.device)
    logits = network(input_ids=ids[:, :-1], use_cache=False, logits_to_keep=len(reply)).logits
    return logits[0, -len(reply) :].float(), ids[0, len(prompt) :]


def _trainable(model: LocalModel, options: Training) -> Any:
    # Half precision would round away small updates to the weights themselves.
    dtype = None if options.rank else "float32"
    network = _in_four_bits(model) if options.four_bit else model.load_network(dtype)
    if network.device.type == "cuda":
        network.gradient_checkpointing_enable({"use_reentrant": False})
        network.train()  # transformers checkpoints in no other mode
    if not options.rank:
        return network.requires_grad_()  # applying an adapter froze it
    targets = "all-linear" if options.layers == "all" else _attention_layers(network)
    lora = LoraConfig(
        r=options.rank,
        lora_alpha=2 * options.rank,
        lora_dropout=options.dropout,
        target_modules=targets,
        fan_in_fan_out=any(isinstance(layer, transformers.Conv1D) for layer in network.modules()),
        task_type="CAUSAL_LM",
    )
    with torch.random.fork_rng():
        torch.manual_seed(options.seed)
        network = get_peft_model(network, lora)
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.Dropout):  # the model's own would blur DPO's frozen reference
            layer.train("lora_dropout" in name)
    pack_linear_layers(network, for_training=True)
    return network


def _attention_layers(network: Any) -> list[str]:
    return [
        name
        for name, layer in network.named_modules()
        if isinstance(layer, torch.nn.Linear | transformers.Conv1D)
        and ("attn" in name or "attention" in name)
    ]


def _in_four_bits(model: LocalModel) -> Any:
    if model.adapters:
        raise ModelError(
            f"four_bit would round away the adapter that {model.name} already has. Leave four_bit out here."
        )
    if not model.device.startswith("cuda") or not torch.cuda.is_available():
        raise ModelError(f"four_bit needs a CUDA GPU, and {model.name} has none. Leave four_bit out.")
    if importlib.util.find_spec("bitsandbytes") is None:
        raise ModelError("four_bit needs bitsandbytes. Run `pip install bitsandbytes`, or leave it out.")
    dtype = getattr(torch, model.dtype)
    quantization = transformers.BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=dtype,
    )
    options = {"quantization_config": quantization, "device_map": {"": model.device}, "dtype": dtype}
    network = model.base.load_weights(transformers.AutoModelForCausalLM, **options)
    return prepare_model_for_kbit_training(network, use_gradient_checkpointing=False)


def _train(
    model: LocalModel,
    network: Any,
    epochs: Sequence[Sequence[E]],
    objective: Callable[[E], tuple[Tensor, float]],
    options: Training,
    folder: Path,
) -> None:
    chance, steps = random.Random(options.seed), []
    for epoch in epochs:
        shuffled = chance.sample(epoch, len(epoch))
        steps += [shuffled[at : at + options.batch] for at in range(0, len(shuffled), options.batch)]
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, weight_decay=0.0, fused=True)
    checkpoint = _Checkpoint(folder, weights, optimiser)
    done, history = checkpoint.restore()
    warm_up = math.ceil(options.warm_up * len(steps))
    with progress(f"Training {model.name}", len(steps) - done) as advance, torch.random.fork_rng():
        for step in range(done, len(steps)):
            torch.manual_seed(options.seed + step)  # a resumed run draws the same dropout
            for example in steps[step]:
                loss, accuracy = objective(example)
                (loss / len(steps[step])).backward()
                history.append([loss.item(), accuracy])
            if not torch.nn.utils.clip_grad_norm_(weights, 1.0, foreach=True).isfinite():
                raise ModelError(
                    f'Training {model.name} diverged. Lower learning_rate, or set dtype = "float32".'
                )
            rate = min((step + 1) / (warm_up + 1), (len(steps) - step) / max(1, len(steps) - warm_up))
            optimiser.param_groups[0]["lr"] = options.learning_rate * rate
            optimiser.step()
            optimiser.zero_grad()
            checkpoint.save_if_due(step + 1, history)
            advance(1)

    if options.rank:
        # peft writes this set in the order of its hashes, so equal adapters would differ as files.
        network.active_peft_config.target_modules = sorted(network.active_peft_config.target_modules)
        network.save_pretrained(str(folder), save_embedding_layers=False)
    else:
        network.save_pretrained(str(folder))
        model.tokenizer.pretrained.save_pretrained(str(folder))
    last_epoch = zip(*history[-len(epochs[-1]) :], strict=True) if epochs else ()
    record: dict[str, Any] = dict(zip(("loss", "accuracy"), map(statistics.fmean, last_epoch), strict=False))
    record |= {"steps": len(steps), "trained_from": model.weights_fingerprint}
    (folder / RECORD).write_text(json.dumps(record), encoding="utf-8")
    checkpoint.file.unlink(missing_ok=True)


class _Checkpoint:
    """The weights, the optimiser's state and the losses so far, in one file that is replaced whole."""

    def __init__(self, folder: Path, weights: Sequence[Tensor], optimiser: torch.optim.Optimizer) -> None:
        self.file, self._weights, self._optimiser = folder / "checkpoint", weights, optimiser
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def restore(self) -> tuple[int, list[list[float]]]:
        if not self.file.exists():
            return 0, []
        saved = load_file(self.file)
        for index, weight in enumerate(self._weights):
            weight.data.copy_(saved[f"{index}.weight"])
            self._optimiser.state[weight] = {
                name: saved[key].to(weight.device, copy=True)
                for name in ("step", "exp_avg", "exp_avg_sq")
                if (key := f"{index}.{name}") in saved
            }
        return int(saved["done"]), saved["history"].tolist()

    def save_if_due(self, done: int, history: list[list[float]]) -> None:
        if (began := time.monotonic()) < self._due:
            return
        tensors = {"done": torch.tensor(done), "history": torch.tensor(history, dtype=torch.float64)}
        for index, weight in enumerate(self._weights):
            state = {"weight": weight.data, **self._optimiser.state[weight]}
            tensors |= {f"{index}.{name}": tensor.contiguous() for name, tensor in state.items()}
        draft = self.file.with_suffix(".draft")
        save_file(tensors, draft)
        draft.replace(self.file)
        self._due = began + max(CHECKPOINT_SECONDS, (time.monotonic() - began) / _MOST_TIME_SAVING)
