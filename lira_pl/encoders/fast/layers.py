"""Frozen layers that do their activation and their residual sum in one oneDNN call.

On other devices, and below float32, they are the ordinary torch operations. In training, oneDNN
does only the products.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from lira_pl.matrices import HAS_ONEDNN, onednn_linear

_ACTIVATIONS: dict[str, Callable] = {"none": nn.Identity(), "swish": F.silu, "gelu": F.gelu}


def can_fuse(device: torch.device, precision: str) -> bool:
    return HAS_ONEDNN and device.type == "cpu" and precision == "float32"


class Dense:
    """activation(x·Wᵀ + b), or x·Wᵀ + b + residual."""

    def __init__(self, weight: Tensor, bias: Tensor | None, fused: bool, activation: str = "none"):
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight, 1024) if fused else weight
        self.bias, self.fused, self.activation = bias, fused, activation

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if not self.fused:
            exact = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
            linear = _OneDnnLinear.apply if exact and can_fuse(x.device, "float32") else F.linear
            y = _ACTIVATIONS[self.activation](linear(x, self.weight, self.bias))
            return y if residual is None else y + residual
        linear = torch.ops.mkldnn._linear_pointwise
        if residual is None:
            return linear(x, self.weight, self.bias, self.activation, [], "none")
        return linear.binary(x, residual, self.weight, self.bias, "add")


class _OneDnnLinear(torch.autograd.Function):
    """`onednn_linear` with its gradients. The bias is frozen."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(x if weight.requires_grad else None, weight)
        return onednn_linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor | None, Tensor | None, None]:
        x, weight = ctx.saved_tensors
        for_x = onednn_linear(error, weight.T) if ctx.needs_input_grad[0] else None
        if x is None:
            return for_x, None, None
        return for_x, onednn_linear(error.flatten(0, -2).T, x.flatten(0, -2).T), None


class Convolution:
    """A convolution with its batch norm folded in, then the residual sum, then ReLU."""

    def __init__(self, conv: nn.Conv2d, norm: nn.BatchNorm2d, fused: bool, relu: bool = True):
        folded = fuse_conv_bn_eval(conv, norm)
        self.weight = folded.weight.contiguous(memory_format=torch.channels_last)
        self.bias, self.fused, self.relu = folded.bias, fused, relu
        self.padding, self.stride = conv.padding, conv.stride
        self.packed: Tensor | None = None

    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """The residual is overwritten."""
        if not self.fused:
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if self.relu else y
        onednn, shape = torch.ops.mkldnn, (self.padding, self.stride, (1, 1), 1)
        if self.packed is None:  # The best layout depends on the size of the input.
            self.packed = onednn._reorder_convolution_weight(self.weight, *shape, x.shape)
        layer, activation = (self.packed, self.bias, *shape), "relu" if self.relu else "none"
        if residual is None:
            return onednn._convolution_pointwise(x, *layer, activation, [], "")
        add = onednn._convolution_pointwise_.binary
        return add(residual, x, *layer, "add", None, activation, [], "")
