"""Matrix products, through oneDNN where that is faster."""

import platform

import torch
from torch import Tensor

HAS_ONEDNN = (
    platform.machine().lower() in ("x86_64", "amd64") and torch.backends.mkldnn.is_available()
)


def onednn_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` in float32 with no gradient, up to twice as fast as torch's default."""
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


def dots(a: Tensor, b: Tensor) -> Tensor:
    """a·bᵀ, in the fastest way."""
    large = a.numel() * len(b) > 8e5
    plain = a.is_cpu and a.dtype == torch.float32 and not (a.requires_grad or b.requires_grad)
    return onednn_linear(a, b) if large and plain and HAS_ONEDNN else a @ b.T
