"""Reads weights from disk."""

from collections.abc import Sequence
from typing import Any

import torch
import transformers

from inkshield.core import ModelError
from inkshield.core.hub import Snapshot
from inkshield.engine.adapters import apply_adapter
from inkshield.engine.hardware import default_device, return_freed_memory
from inkshield.engine.packing import pack_linear_layers

_WEIGHTS_SHARE = 0.8  # of a GPU's free memory; the rest is for the batch


def load_network(base: Snapshot, adapters: Sequence[Snapshot], dtype: str, device: str) -> Any:
    """The causal model in evaluation mode, with its adapters applied."""
    if device.startswith("cuda") and not torch.cuda.is_available():
        raise ModelError(f'The device is {device!r}, but torch sees no GPU. Set device = "cpu" or "auto".')
    return_freed_memory()
    options = {"dtype": getattr(torch, dtype), **_placement(device)}
    config = base.load(transformers.AutoConfig)
    quantised = getattr(config, "quantization_config", None) or getattr(
        config.get_text_config(), "quantization_config", None
    )
    try:
        network = base.load_weights(_loader(config), **options)
    except RuntimeError as error:
        if not quantised or isinstance(error, torch.OutOfMemoryError):
            raise
        raise ModelError(
            f"{base.path!r} is quantised in a way that cannot run on {device!r}. Use another device or the "
            f"unquantised weights, or serve it and give its `url`. ({str(error).splitlines()[0]})"
        ) from error
    for adapter in adapters:
        network = apply_adapter(network, adapter)
    return network.eval()


def _loader(config: Any) -> Any:
    """A model that also takes images is a causal model when it is given none."""
    wrapped = (
        type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
        and type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
        and not config.is_encoder_decoder
    )
    return transformers.AutoModelForImageTextToText if wrapped else transformers.AutoModelForCausalLM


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
