"""Reads weights from disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from inkshield.core import ModelError
from inkshield.core.hub import Snapshot
from inkshield.engine.hardware import default_device, return_freed_memory
from inkshield.engine.packing import pack_linear_layers

_WEIGHTS_SHARE = 0.8  # of a GPU's free memory; the rest is for the batch


def load_network(base: Snapshot, adapters: Sequence[Snapshot], dtype: str, device: str) -> Any:
    """The causal model in evaluation mode, with its adapters merged."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ModelError(f'The device is {device!r}, but torch sees no GPU. Set device = "cpu" or "auto".')
    return_freed_memory()
    options = {"dtype": getattr(torch, dtype), **_placement(device)}
    network = base.load_weights(transformers.AutoModelForCausalLM, **options)
    for adapter in adapters:
        network = _merge(network, adapter)
    return network.eval()


def load_auxiliary(snapshot: Snapshot, loader: Any, dtype: str = "float32", device: str | None = None) -> Any:
    """A small model that reads or rewrites texts, laid out for inference."""
    network = snapshot.load_weights(loader, dtype=getattr(torch, dtype)).to(device or default_device())
    if not network.config.is_encoder_decoder:  # T5 reads its layers' weights directly
        pack_linear_layers(network)
    return network.requires_grad_(False)


def _placement(device: str) -> dict[str, Any]:
    """Plain "cuda" takes the first GPU, and spills over to the next ones if the model does not fit."""
    if device != "cuda":
        return {} if device == "cpu" else {"device_map": device}
    free = {gpu: torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())}
    return {
        "device_map": "sequential",
        "max_memory": {gpu: int(_WEIGHTS_SHARE * n) for gpu, n in free.items()},
    }


def _merge(network: Any, adapter: Snapshot) -> Any:
    from huggingface_hub import snapshot_download
    from peft import PeftModel

    folder = adapter.path
    if adapter.commit:
        folder = snapshot_download(
            folder, revision=adapter.commit, allow_patterns=["*.json", "*.safetensors"]
        )
    if not (Path(folder) / "adapter_model.safetensors").exists():
        raise ModelError(f"{adapter.path!r} has no adapter_model.safetensors. Save the adapter with peft.")
    try:
        return PeftModel.from_pretrained(network, folder).merge_and_unload()
    except (ValueError, RuntimeError) as error:
        raise ModelError(
            f"The adapter {adapter.path!r} does not fit this model. Use the model that it was trained on. "
            f"({str(error).splitlines()[0]})"
        ) from error
