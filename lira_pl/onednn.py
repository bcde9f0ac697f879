"""The optional fast path: oneDNN's operators, which torch exposes only under private names.

No other module names them. Every caller asks `usable` first and otherwise runs plain torch, which
is the reference. The environment variable LIRA_ONEDNN=0 switches the fast path off,
together with the Numba kernels of the encoders, which run only beside these operators.
"""

import os
import platform
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

SWITCH = "LIRA_ONEDNN"

# Each activation that `linear` can fuse, with oneDNN's name and algorithm for it.
_ACTIVATIONS = {
    "none": ("none", "none"),
    "silu": ("swish", "none"),
    "gelu": ("gelu", "none"),
    "gelu_tanh": ("gelu", "tanh"),
}
_TYPICAL_ROWS = 1024  # oneDNN lays weights out for a number of input rows, and accepts any other.

Pair = tuple[int, int]


def usable(device: torch.device, dtype: torch.dtype = torch.float32) -> bool:
    """Whether the operators below may run now. A traced graph must hold only plain operators."""
    if device.type != "cpu" or torch.compiler.is_exporting() or torch.compiler.is_compiling():
        return False
    switched_on = os.environ.get(SWITCH) != "0" and torch.backends.mkldnn.enabled
    return bool(switched_on) and not torch.jit.is_tracing() and _works(dtype)


def pack_linear(weight: Tensor) -> Tensor:
    """A weight in the layout that `linear` reads fastest."""
    return torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_ROWS)


def linear(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    """activation(x·Wᵀ + b) in one pass, with no gradient."""
    name, algorithm = _ACTIVATIONS[activation]
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, name, [], algorithm)


def linear_sum(x: Tensor, weight: Tensor, bias: Tensor | None, residual: Tensor) -> Tensor:
    """x·Wᵀ + b + residual in one pass, with no gradient."""
    return torch.ops.mkldnn._linear_pointwise.binary(x, residual.contiguous(), weight, bias, "add")


def pack_convolution(weight: Tensor, padding: Pair, stride: Pair, shape: torch.Size) -> Tensor:
    """A weight in the layout that `convolution` reads fastest for inputs of this shape."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, padding, stride, (1, 1), 1, shape)


def convolution(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    padding: Pair,
    stride: Pair,
    relu: bool,
    residual: Tensor | None = None,
) -> Tensor:
    """A convolution, the residual sum and then ReLU in one pass. The residual is overwritten."""
    layer, activation = (weight, bias, padding, stride, (1, 1), 1), "relu" if relu else "none"
    if residual is None:
        return torch.ops.mkldnn._convolution_pointwise(x, *layer, activation, [], "")
    add = torch.ops.mkldnn._convolution_pointwise_.binary
    return add(residual, x, *layer, "add", None, activation, [], "")


@cache
def _works(dtype: torch.dtype) -> bool:
    """A new torch may drop or change a private operator, so each is tried on a small example."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        return False  # Elsewhere, torch's own products are the faster ones.
    try:
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            results = _try_linear(dtype) + (_try_convolution() if dtype == torch.float32 else [])
        return all(torch.allclose(ours, plain, rtol=0.02, atol=0.02) for ours, plain in results)
    except (AttributeError, RuntimeError, TypeError):
        return False


def _try_linear(dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    x = torch.linspace(-1, 1, 16, dtype=dtype, device="cpu").view(4, 4)
    weight, bias = x.T.contiguous(), x[0]
    packed, plain = pack_linear(weight), F.linear(x, weight, bias)
    return [
        (linear(x, weight, bias), plain),
        (linear(x, packed, bias, "silu"), F.silu(plain)),
        (linear(x, packed, bias, "gelu"), F.gelu(plain)),
        (linear(x, packed, bias, "gelu_tanh"), F.gelu(plain, approximate="tanh")),
        (linear_sum(x, weight, bias, x), plain + x),
        (linear_sum(x, packed, bias, x), plain + x),
    ]


def _try_convolution() -> list[tuple[Tensor, Tensor]]:
    values = torch.linspace(-1, 1, 36, dtype=torch.float32, device="cpu")
    x = values.view(2, 2, 3, 3).contiguous(memory_format=torch.channels_last)
    bias, one = values[:2], (1, 1)
    packed, plain = pack_convolution(x, one, one, x.shape), F.conv2d(x, x, bias, one, one)
    return [
        (convolution(x, packed, bias, one, one, relu=False), plain),
        (convolution(x, packed, bias, one, one, relu=True, residual=x.clone()), (plain + x).relu()),
    ]
