"""Between a float32 residual stream and bfloat16 products, in one pass over memory each way.

torch would convert in a pass of its own. A bfloat16 is the upper half of a float32's bits.
"""

import numpy as np
import torch
from numpy import float32, uint32
from torch import Tensor

from lira_pl.kernels import kernel

_HALF, _ROUNDING = uint32(16), uint32(0x8000)


def rounded_layer_norm(x: Tensor, gain: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    """`F.layer_norm(x, ...).bfloat16()`."""
    out = torch.empty(x.shape, dtype=torch.bfloat16)
    _layer_norm(_rows(x), gain.numpy(), bias.numpy(), epsilon, _rows(out.view(torch.uint16)))
    return out


def add_rounded(residual: Tensor, y: Tensor) -> Tensor:
    """`residual + y`, for `y` in bfloat16."""
    out = torch.empty(y.shape, dtype=torch.float32)
    _add(_rows(residual), _rows(y.view(torch.uint16)), _rows(out))
    return out


def _rows(x: Tensor) -> np.ndarray:
    return x.contiguous().flatten(0, -2).numpy()


@kernel(fastmath={"reassoc", "contract", "nsz"}, error_model="numpy")
def _layer_norm(
    x: np.ndarray, gain: np.ndarray, bias: np.ndarray, epsilon: float, out: np.ndarray
) -> None:
    rows, width = x.shape
    for row in range(rows):
        total, squares = float32(0), float32(0)
        for at in range(width):
            total += x[row, at]
        mean = total / float32(width)
        for at in range(width):
            squares += (x[row, at] - mean) * (x[row, at] - mean)
        scale = float32(1 / np.sqrt(squares / width + epsilon))
        for at in range(width):
            value = float32((x[row, at] - mean) * scale * gain[at] + bias[at])
            out[row, at] = uint32(value.view(uint32) + _ROUNDING) >> _HALF


@kernel()
def _add(residual: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = residual[row, at] + uint32(uint32(y[row, at]) << _HALF).view(float32)
