"""Applies a peft adapter to a network, with its full effect."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from inkshield.core import ModelError
from inkshield.core.hub import Snapshot


def apply_adapter(network: Any, adapter: Snapshot) -> Any:
    """The network with no trace of peft, so that another adapter can be applied or trained."""
    from huggingface_hub import snapshot_download
    from peft import PeftModel

    folder = adapter.path
    if adapter.commit:
        folder = snapshot_download(
            folder, revision=adapter.commit, allow_patterns=["*.json", "*.safetensors"]
        )
    file = Path(folder) / "adapter_model.safetensors"
    if not file.exists():
        raise ModelError(f"{adapter.path!r} has no adapter_model.safetensors. Save the adapter with peft.")
    try:
        _fit_vocabulary(network, file)
        adapted = PeftModel.from_pretrained(network, folder)
        if network.dtype != torch.float32 or getattr(network, "is_quantized", False):
            _keep_precision(network)
        return adapted.merge_and_unload()
    except (ValueError, RuntimeError) as error:
        raise ModelError(
            f"The adapter {adapter.path!r} does not fit this model. Use the model that it was trained on. "
            f"({str(error).splitlines()[0]})"
        ) from error


def _fit_vocabulary(network: Any, file: Path) -> None:
    """An adapter that was trained with added tokens brings the whole of the resized embeddings."""
    from safetensors import safe_open

    embeddings = network.get_input_embeddings()
    name = next(name for name, layer in network.named_modules() if layer is embeddings)
    with safe_open(file, "pt") as saved:
        for key in saved.keys():  # noqa: SIM118 (it is no dict)
            if key.endswith((f"{name}.weight", f"{name}.base_layer.weight")):
                rows = saved.get_slice(key).get_shape()[0]
                if rows != (known := embeddings.num_embeddings):
                    network.resize_token_embeddings(rows, mean_resizing=False)
                    # peft does not always save the output layer, whose new rows would then be random.
                    head = network.get_output_embeddings().weight.data
                    head[known:] = head[:known].mean(0)


def _keep_precision(network: Any) -> None:
    """Added to coarse weights, most of a small update is rounded away. So it is added to their outputs."""
    from peft.tuners.lora import LoraLayer
    from peft.tuners.trainable_tokens import TrainableTokensLayer
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers: dict[str, Any] = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, BaseTunerLayer) and not isinstance(layer, TrainableTokensLayer)
    }
    if not all(isinstance(layer, LoraLayer) and _is_plain(layer) for layer in layers.values()):
        network.float()  # DoRA, say, has no such form
        return
    for name, layer in layers.items():
        base = layer.base_layer
        if type(base) is torch.nn.Linear and not hasattr(base, "_hf_hook"):
            base = _AdaptedLinear(base)
        if isinstance(base, _AdaptedLinear):
            base.updates.append(_Update(layer))
        else:  # quantised, or moved about by accelerate: it must run its own forward pass
            base.register_forward_hook(_Update(layer).added)
        network.set_submodule(name, base)


def _is_plain(layer: Any) -> bool:
    linear = [isinstance(part, torch.nn.Linear) for part in layer.lora_A.values()]
    return linear == [True] and not layer.lora_variant and not hasattr(layer, "parameter_name")


class _Update:
    """A LoRA's term, in float32."""

    def __init__(self, layer: Any) -> None:
        (name,) = layer.lora_A
        self._term = torch.nn.Sequential(layer.lora_A[name], layer.lora_B[name]).float().requires_grad_(False)
        self._scale = layer.scaling[name]

    def __call__(self, inputs: Tensor) -> Tensor:
        term: Tensor = self._scale * self._term(inputs.float())
        return term

    def added(self, _: object, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        return (output + self(inputs[0])).to(output.dtype)


class _AdaptedLinear(torch.nn.Linear):
    """Adds the updates inside the product. After it, the output is rounded, and a small one is lost again."""

    def __init__(self, base: torch.nn.Linear) -> None:
        super().__init__(base.in_features, base.out_features, device="meta")
        self.weight, self.bias = base.weight, base.bias
        self.updates: list[_Update] = []

    def forward(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, self.in_features)
        first, *others = (update(rows) for update in self.updates)
        outputs = torch.addmm(sum(others, first).to(rows.dtype), rows, self.weight.T)
        return (outputs if self.bias is None else outputs + self.bias).reshape(*inputs.shape[:-1], -1)
