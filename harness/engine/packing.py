"""Linear layers laid out once for oneDNN, which multiplies faster than the default float32 path."""

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

_TYPICAL_ROWS = 64  # a hint for the layout; any number of rows works


class PackedLinear(nn.Module):
    """`nn.Linear` for inference on a CPU."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        # The two operators that torch.compile emits for frozen weights, without its minutes of compiling.
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.detach().contiguous(), _TYPICAL_ROWS)
        self.bias = None if bias is None else bias.detach().clone()
        self._multiply = torch.ops.mkldnn._linear_pointwise.default

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._multiply(inputs, self.weight, self.bias, "none", [], "")
        return outputs


def pack_linear_layers(network: nn.Module) -> None:
    """Replace the float32 CPU linear layers of `network` in place. It cannot be trained or saved after."""
    if not torch.backends.mkldnn.is_available():
        return
    for name, layer in network.named_children():
        # A subclass, such as a quantised layer, has a forward pass of its own.
        if type(layer) is not nn.Linear and type(layer) is not Conv1D:
            pack_linear_layers(layer)
        elif layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            setattr(network, name, PackedLinear(weight, layer.bias))
