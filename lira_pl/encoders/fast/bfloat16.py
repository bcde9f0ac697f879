"""What lies between a transformer's bfloat16 products on a CPU, in one pass over memory each.

torch would convert to and from float32 in passes of their own.
"""

import math

import numpy as np
import torch
from numpy import float32, int32, uint32
from torch import Tensor

from lira_pl.kernels import kernel

_vectorised = kernel(fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")
_HALF, _ROUNDING = uint32(16), uint32(0x8000)  # A bfloat16 is the upper half of a float32's bits.
_MANTISSA_BITS, _EXPONENT_OF_ONE, _SIGN_BIT, _MAGNITUDE = np.array([23, 127, 31, 2**31 - 1], "i4")
_LOG_2, _ONE = float32(math.log(2)), float32(1)
_NEGLIGIBLE = float32(-60)  # A score so far behind adds nothing, and could give a denormal.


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


def rounded_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """`F.scaled_dot_product_attention`, whose fused kernel takes three times as long.

    Plain products round the scores. The softmax ignores a shift of all the keys, so the keys are
    centred first, which keeps the scores small and their rounding with them.
    """
    k, mixed = k.contiguous(), []
    images = zip(q.contiguous(), k - k.mean(2, keepdim=True), v.contiguous(), strict=True)
    for query, key, value in images:  # One at a time, since the scores are tokens × tokens.
        scores = query @ key.mT
        _softmax(_rows(scores.view(torch.uint16)), float32(key.shape[2] ** -0.5))
        mixed.append((scores @ value).transpose(0, 1))
    return torch.stack(mixed).transpose(1, 2)  # With each token's heads side by side in memory.


def _rows(x: Tensor) -> np.ndarray:
    return x.contiguous().flatten(0, -2).numpy()


@kernel(inline="always")
def _widened(bits: np.uint16) -> float32:
    return uint32(uint32(bits) << _HALF).view(float32)


@kernel(inline="always")
def _rounded(value: float32) -> uint32:
    return uint32(float32(value).view(uint32) + _ROUNDING) >> _HALF


@kernel(inline="always")
def _in_order(bits: int32) -> int32:
    """Between a float's bits and an integer that sorts as the float does, either way."""
    return int32(bits ^ (bits >> _SIGN_BIT & _MAGNITUDE))


@kernel(inline="always")
def _exp(x: float32) -> float32:
    """2ⁿ·eʳ for x ≤ 0, with eʳ from its series. Unlike `math.exp`, it can be vectorised."""
    n = int32(x / _LOG_2 - float32(0.5))
    r = x - float32(n) * _LOG_2
    series = _ONE + r * (_ONE + r * (float32(1 / 2) + r * (float32(1 / 6) + r * float32(1 / 24))))
    return series * int32((n + _EXPONENT_OF_ONE) << _MANTISSA_BITS).view(float32)


@_vectorised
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
            out[row, at] = _rounded((x[row, at] - mean) * scale * gain[at] + bias[at])


@kernel()
def _add(residual: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for row in range(len(out)):
        for at in range(out.shape[1]):
            out[row, at] = residual[row, at] + _widened(y[row, at])


@_vectorised
def _softmax(scores: np.ndarray, scale: float32) -> None:
    """Of each row times `scale`, in place."""
    rows, width = scores.shape
    weights = np.empty(width, float32)
    for row in range(rows):
        largest = ~_MAGNITUDE  # As an integer, since a maximum of floats is not vectorised.
        for at in range(width):
            largest = max(largest, _in_order(float32(_widened(scores[row, at])).view(int32)))
        top, total = int32(_in_order(largest)).view(float32), float32(0)
        for at in range(width):
            weights[at] = _exp(max((_widened(scores[row, at]) - top) * scale, _NEGLIGIBLE))
            total += weights[at]
        for at in range(width):
            scores[row, at] = _rounded(weights[at] / total)
