"""Linear layers laid out once for oneDNN, which multiplies faster than the default float32 path."""

from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from inkshield.core.private import private
from inkshield.engine.hardware import keep_freed_memory

_TYPICAL_ROWS = 64  # a hint for the layout; any number of rows works


class PackedLinear(nn.Module):
    """`nn.Linear` with fixed weights, on a CPU."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        # The two operators that torch.compile emits for frozen weights, without its minutes of compiling.
        reorder = private("torch:ops.mkldnn._reorder_linear_weight", "torch")
        self._multiply = private("torch:ops.mkldnn._linear_pointwise.default", "torch")
        self._packed = reorder(weight.detach().contiguous(), _TYPICAL_ROWS)
        self.bias = None if bias is None else bias.detach().clone()

    @cached_property
    def weight(self) -> Tensor:
        """An ordinary copy, for the few architectures that read a layer's weight rather than call it."""
        weight: Tensor = self._packed.to_dense()
        return weight

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self._multiply(inputs, self._packed, self.bias, "none", [], "")
        return outputs


class FrozenLinear(nn.Module):
    """A packed layer that gradients pass through, for training the adapters around it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.layer, self.transposed = PackedLinear(weight, bias), PackedLinear(weight.T, None)

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = _ThroughFrozen.apply(inputs, self)  # type: ignore[no-untyped-call]
        return outputs


class _ThroughFrozen(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, frozen: FrozenLinear) -> Tensor:
        context.frozen = frozen
        return frozen.layer.forward(inputs)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.frozen.transposed(gradients[0]), None


def pack_linear_layers(network: nn.Module, for_training: bool = False) -> None:
    """Replace the float32 CPU linear layers of `network` in place. They cannot be trained or saved after.

    `for_training` leaves the trainable layers alone, and lets gradients through the others.
    """
    keep_freed_memory()
    if torch.backends.mkldnn.is_available():
        _pack(network, for_training)


def _pack(network: nn.Module, for_training: bool) -> None:
    for name, layer in network.named_children():
        # A subclass, such as a quantised layer, has a forward pass of its own.
        if type(layer) is not nn.Linear and type(layer) is not Conv1D:
            _pack(layer, for_training)
        elif layer.weight.is_cpu and layer.weight.dtype == torch.float32:
            weight = layer.weight.T if isinstance(layer, Conv1D) else layer.weight
            if not for_training:
                setattr(network, name, PackedLinear(weight, layer.bias))
            elif not weight.requires_grad:
                setattr(network, name, FrozenLinear(weight, layer.bias))
