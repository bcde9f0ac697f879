"""Frozen layers. Each runs plain torch until `tune` has prepared it for oneDNN's fused calls."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl import onednn

Weights = Mapping[str, Tensor]

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "silu": F.silu,
    "gelu": F.gelu,
    "gelu_tanh": partial(F.gelu, approximate="tanh"),
}


def frozen(tensor: Tensor | None) -> Any:
    """A buffer, which follows its module to a device and into an exported graph."""
    return None if tensor is None else nn.Buffer(tensor, persistent=False)


class Dense(nn.Module):
    """activation(x·Wᵀ + b), or x·Wᵀ + b + residual. The sum is always in float32."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none"):
        super().__init__()
        self.weight, self.bias, self.activation = frozen(weight), frozen(bias), activation
        self.fused_dtype: torch.dtype | None = None
        self.add: Callable[[Tensor, Tensor], Tensor] = torch.add  # Or a kernel that does the same.

    @classmethod
    def of(cls, weights: Weights, name: str, activation: str = "none") -> "Dense":
        return cls(weights[f"{name}.weight"], weights.get(f"{name}.bias"), activation)

    def tune(self, dtype: torch.dtype = torch.float32) -> None:
        """Take products in `dtype` from now on, and give up gradients for speed."""
        if onednn.usable(self.weight.device, dtype):
            self.fused_dtype = dtype
        else:
            self.to(dtype)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        if self.fused_dtype is None or not onednn.usable(x.device):
            y = _ACTIVATIONS[self.activation](self._product(x.to(self.weight.dtype)))
            return y if residual is None else residual + y
        # For a lone image, packing the weights would take longer than it saves.
        is_lone = len(x) == 1 and self.fused_dtype == self.weight.dtype
        weight, bias = (self.weight, self.bias) if is_lone else self._packed
        if residual is not None and self.fused_dtype == residual.dtype:
            return onednn.linear_sum(x, weight, bias, residual)
        y = onednn.linear(x.to(self.fused_dtype), weight, bias, self.activation)
        return y if residual is None else self.add(residual, y)

    @cached_property
    def _packed(self) -> tuple[Tensor, Tensor | None]:
        bias = None if self.bias is None else self.bias.to(self.fused_dtype)
        return onednn.pack_linear(self.weight.to(self.fused_dtype)), bias

    @cached_property
    def _packed_both_ways(self) -> tuple[Tensor, Tensor]:
        """In bfloat16, a packed weight saves a quarter of the backward product's time."""
        return onednn.pack_linear(self.weight), onednn.pack_linear(self.weight.T.contiguous())

    def _product(self, x: Tensor) -> Tensor:
        if x.requires_grad and x.dtype == torch.bfloat16 and onednn.usable(x.device, x.dtype):
            return _FrozenLinear.apply(x, *self._packed_both_ways, self.bias)
        is_trained = x.requires_grad and x.dtype == torch.float32
        if is_trained and onednn.usable(x.device) and not torch.is_autocast_enabled("cpu"):
            return _FrozenLinear.apply(x, self.weight, self.weight.T, self.bias)
        return F.linear(x, self.weight, self.bias)


class _FrozenLinear(torch.autograd.Function):
    """oneDNN's product, with the gradient of its input."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, transposed: Tensor, bias: Tensor | None
    ) -> Tensor:
        ctx.transposed = transposed
        return onednn.linear(x, weight, bias)

    @staticmethod
    def backward(ctx: Any, error: Tensor) -> tuple[Tensor, None, None, None]:
        return onednn.linear(error, ctx.transposed), None, None, None


class Norm(nn.Module):
    def __init__(self, weights: Weights, name: str, epsilon: float):
        super().__init__()
        self.weight, self.bias = frozen(weights[f"{name}.weight"]), frozen(weights[f"{name}.bias"])
        self.epsilon = epsilon
        self.kernel: Callable[..., Tensor] | None = None  # One that also rounds for the products.

    def forward(self, x: Tensor) -> Tensor:
        if self.kernel and onednn.usable(x.device):
            return self.kernel(x, self.weight, self.bias, self.epsilon)
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, self.epsilon)


class OneQueryAttention(nn.Module):
    """Attention pooling: one query a head attends to all the tokens.

    With one query, the key projection can move onto the query and the value projection onto the
    weighted sum, and no token is projected at all. The key bias cancels in the softmax.
    """

    def __init__(self, keys: Tensor, values: Tensor, value_bias: Tensor, heads: int):
        super().__init__()
        self.keys, self.values = (frozen(one.unflatten(0, (heads, -1))) for one in (keys, values))
        self.value_bias = frozen(value_bias)

    def forward(self, query: Tensor, tokens: Tensor) -> Tensor:
        heads, head_width, _ = self.keys.shape
        probe = torch.einsum("nhe,hed->nhd", query.unflatten(1, (heads, head_width)), self.keys)
        attention = (probe @ tokens.transpose(1, 2) / head_width**0.5).softmax(-1)
        pooled = torch.einsum("nhd,hed->nhe", attention @ tokens, self.values)
        return pooled.flatten(1) + self.value_bias
