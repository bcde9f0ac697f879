"""Self-attention on a CPU with AVX-512, about twice as fast as torch's.

The scores of a few queries at a time stay in the processor's first cache, in float32. Everything
else is handled as 32-bit words: one float32, or if `paired`, two bfloat16.
"""

import math

import numpy as np
import torch
from numpy import float32, int32, uint32
from torch import Tensor

from lira_pl.encoders.fast import tiles
from lira_pl.encoders.fast.tiles import COLUMNS, ROWS, multiply_floats, multiply_pairs
from lira_pl.kernels import kernel

_HALF, _LOW, _HIGH, _ROUNDING = uint32(16), uint32(0xFFFF), uint32(0xFFFF0000), uint32(0x8000)
_EXPONENT_BIAS, _MANTISSA_BITS = int32(127), int32(23)
_MAGNITUDE, _SMALLEST_INTEGER = int32(2**31 - 1), int32(-(2**31))
_LEAST_POWER = float32(-60)  # A smaller weight changes no sum, and its products would be subnormal.
# Taylor's series of 2ˣ, highest term first. For |x| ≤ ½ it is as exact as float32.
_SERIES = tuple(float32(math.log(2) ** n / math.factorial(n)) for n in range(6, -1, -1))

# No kernel allocates memory, so Numba's counting of references can be switched off.
_kernel = kernel(fastmath=True, error_model="numpy", _nrt=False)


def supports(dtype: torch.dtype) -> bool:
    if dtype == torch.bfloat16:  # Where there is AMX, torch's own attention uses that.
        return tiles.HAS_PAIRS and not tiles.HAS_AMX
    return dtype == torch.float32 and tiles.HAS_FLOATS


def attend(qkv: Tensor) -> Tensor:
    """N × tokens × 3 × heads × width to N × tokens × heads × width, a multiple of COLUMNS."""
    images, tokens, _, heads, width = qkv.shape
    mixed, paired = qkv.new_empty(images, tokens, heads, width), qkv.dtype == torch.bfloat16
    per_word, padded = 2 if paired else 1, math.ceil(tokens / COLUMNS) * COLUMNS
    words = width // per_word

    def zeros(*shape: int, dtype: torch.dtype = torch.uint32) -> np.ndarray:
        return torch.zeros(shape, dtype=dtype).numpy()  # torch aligns it to a cache line.

    operands = (
        zeros(words, padded),
        zeros(ROWS, padded // per_word),
        zeros(padded // per_word, width),
    )
    results = (zeros(ROWS, columns, dtype=torch.float32) for columns in (padded, width, 1))
    arrays = (one.view(torch.uint32).numpy() for one in (qkv.contiguous(), mixed))
    _attend(*arrays, zeros(3, padded, words), *operands, *results, paired)
    return mixed


@_kernel
def _attend(
    qkv: np.ndarray,
    mixed: np.ndarray,
    one_head: np.ndarray,
    keys: np.ndarray,
    weights: np.ndarray,
    values: np.ndarray,
    scores: np.ndarray,
    sums: np.ndarray,
    factors: np.ndarray,
    paired: bool,
) -> None:
    images, tokens, heads, _ = mixed.shape
    scale = float32(math.log2(math.e) / math.sqrt(sums.shape[1]))
    for image, head in np.ndindex(images, heads):
        for token, part in np.ndindex(tokens, 3):  # Alone in a loop, these distant reads overlap.
            _copy(one_head[part, token], qkv[image, token, part, head])
        _arrange(one_head, keys, values, paired)
        for top in range(0, tokens, ROWS):
            _multiply(scores, one_head[0, top : top + ROWS], keys, paired)
            for row in range(ROWS):
                factors[row, 0] = _largest(scores[row, :tokens])
            for row in range(ROWS):
                _exponentiate(scores[row], factors[row, 0], scale)
            for row in range(ROWS):
                _to_words(weights[row], scores[row], float32(1), paired)
                factors[row, 0] = float32(1) / _sum(scores[row, :tokens])
            _multiply(sums, weights, values, paired)
            for row in range(min(ROWS, tokens - top)):
                _to_words(mixed[image, top + row, head], sums[row], factors[row, 0], paired)


@_kernel
def _arrange(one_head: np.ndarray, keys: np.ndarray, values: np.ndarray, paired: bool) -> None:
    """Lay one head's keys and values out as the right-hand sides of their products."""
    _, tokens, words = one_head.shape
    for word in range(words):
        for token in range(tokens):
            keys[word, token] = one_head[1, token, word]
    for token in range(len(values)):
        if not paired:
            _copy(values[token], one_head[2, token])
            continue
        # Tokens are paired as `_to_words` pairs their weights. Even channels go before odd ones,
        # so that `_to_words` puts them back in order.
        first, second = one_head[2, token], one_head[2, token + len(values)]
        even, odd = values[token, :words], values[token, words:]
        for word in range(words):
            even[word] = (first[word] & _LOW) | (second[word] << _HALF)
            odd[word] = (first[word] >> _HALF) | (second[word] & _HIGH)


@_kernel
def _multiply(out: np.ndarray, a: np.ndarray, b: np.ndarray, paired: bool) -> None:
    for column in range(0, out.shape[1], COLUMNS):
        if paired:
            multiply_pairs(out, a, b, column)
        else:
            multiply_floats(out, a, b, column)


@_kernel
def _largest(values: np.ndarray) -> float32:
    """LLVM finds the largest of integers much faster, and floats' bits can be put in order."""
    largest = _SMALLEST_INTEGER
    for at in range(len(values)):
        largest = max(largest, _in_order(float32(values[at]).view(int32)))
    return int32(_in_order(largest)).view(float32)


@_kernel
def _in_order(bits: int32) -> int32:
    return int32(bits ^ _MAGNITUDE) if bits < 0 else bits


@_kernel
def _exponentiate(scores: np.ndarray, largest: float32, scale: float32) -> None:
    """Softmax's numerators, as powers of two: a power's whole part becomes a float's exponent."""
    for at in range(len(scores)):
        # The padding's scores may be above the largest. Its values are zero, so any weight will do.
        power = min(max((scores[at] - largest) * scale, _LEAST_POWER), float32(0))
        whole, series = np.rint(power), float32(0)
        for coefficient in _SERIES:
            series = series * (power - whole) + coefficient
        scores[at] = series * int32((int32(whole) + _EXPONENT_BIAS) << _MANTISSA_BITS).view(float32)


@_kernel
def _sum(values: np.ndarray) -> float32:
    total = float32(0)
    for at in range(len(values)):
        total += values[at]
    return total


@_kernel
def _copy(target: np.ndarray, source: np.ndarray) -> None:
    for at in range(len(target)):
        target[at] = source[at]


@_kernel
def _to_words(words: np.ndarray, floats: np.ndarray, factor: float32, paired: bool) -> None:
    """If `paired`, each number of the first half shares a word with its like in the second."""
    if not paired:
        for at in range(len(words)):
            words[at] = float32(floats[at] * factor).view(uint32)
        return
    second = floats[len(words) :]
    for at in range(len(words)):
        low = uint32(float32(floats[at] * factor).view(uint32) + _ROUNDING)
        high = uint32(float32(second[at] * factor).view(uint32) + _ROUNDING)
        words[at] = (low >> _HALF) | (high & _HIGH)
