"""3×3 convolutions by Winograd's F(4×4, 3×3), with a quarter of the multiplications.

Each 4×4 tile of the output is Aᵀ[(G·g·Gᵀ) ⊙ (Bᵀ·d·B)]A, for the filter g and the 6×6 input patch d
(Lavin and Gray, 2016). Summed over the input channels, the 36 products are 36 matrix products,
which oneDNN runs. Numba does the transforms on either side, in loops over the channels that are
kept short enough to be vectorised.
"""

import numpy as np
import torch
from torch import Tensor

from lira_pl import onednn
from lira_pl.kernels import kernel

_G = torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
_0, _2, _4, _5, _8 = np.array([0, 2, 4, 5, 8], np.float32)


class WinogradConvolution:
    """ReLU(conv(x)) for stride 1 and padding 1, in float32 on oneDNN's path."""

    def __init__(self, weight: Tensor, bias: Tensor):
        filters = torch.kron(_G, _G) @ weight.reshape(-1, 9).T
        self.filters = [onednn.pack_linear(one.view(len(weight), -1)) for one in filters]
        self.bias = bias.numpy()

    def __call__(self, x: Tensor) -> Tensor:
        images, channels, height, width = x.shape
        patches = torch.empty(36, images * -(-height // 4) * -(-width // 4), channels)
        _transform_input(x.permute(0, 2, 3, 1).contiguous().numpy(), patches.numpy())
        pairs = zip(patches, self.filters, strict=True)
        products = tuple(onednn.linear(patch, weight).numpy() for patch, weight in pairs)
        y = torch.empty(images, height, width, len(self.bias))
        _transform_output(products, self.bias, y.numpy())
        return y.permute(0, 3, 1, 2)


@kernel()
def _transform_input(x: np.ndarray, patches: np.ndarray) -> None:
    images, height, width, channels = x.shape
    d, half = np.empty((36, channels), np.float32), np.empty((36, channels), np.float32)
    tile = 0
    for n in range(images):
        for top in range(-1, height - 1, 4):
            for left in range(-1, width - 1, 4):
                for k in range(36):
                    row, column = top + k // 6, left + k % 6
                    inside = 0 <= row < height and 0 <= column < width
                    for c in range(channels):
                        d[k, c] = x[n, row, column, c] if inside else _0
                for j in range(6):
                    _times_bt(d, half, j, 6)
                for i in range(6):
                    _times_bt(half, d, 6 * i, 1)
                for k in range(36):
                    for c in range(channels):
                        patches[k, tile, c] = d[k, c]
                tile += 1


@kernel()
def _transform_output(products: tuple[np.ndarray, ...], bias: np.ndarray, y: np.ndarray) -> None:
    images, height, width, channels = y.shape
    m, half = np.empty((36, channels), np.float32), np.empty((36, channels), np.float32)
    tile = 0
    for n in range(images):
        for top in range(0, height, 4):
            for left in range(0, width, 4):
                for k in range(36):
                    product = products[k]
                    for c in range(channels):
                        m[k, c] = product[tile, c]
                for j in range(6):
                    _times_at(m, half, j, 6)
                for i in range(min(4, height - top)):
                    _times_at(half, m, 6 * i, 1)
                    for j in range(min(4, width - left)):
                        for c in range(channels):
                            y[n, top + i, left + j, c] = max(m[6 * i + j, c] + bias[c], _0)
                tile += 1


@kernel("void(f4[:, ::1], f4[:, ::1], i8, i8)")
def _times_bt(d: np.ndarray, out: np.ndarray, r0: int, step: int) -> None:
    """Bᵀ times one column (step 6) or one row (step 1) of a patch."""
    r1, r2, r3, r4, r5 = r0 + step, r0 + 2 * step, r0 + 3 * step, r0 + 4 * step, r0 + 5 * step
    for c in range(d.shape[1]):
        out[r0, c] = _4 * d[r0, c] - _5 * d[r2, c] + d[r4, c]
    for c in range(d.shape[1]):
        even, odd = d[r4, c] - _4 * d[r2, c], d[r3, c] - _4 * d[r1, c]
        out[r1, c], out[r2, c] = even + odd, even - odd
    for c in range(d.shape[1]):
        even, odd = d[r4, c] - d[r2, c], _2 * (d[r3, c] - d[r1, c])
        out[r3, c], out[r4, c] = even + odd, even - odd
    for c in range(d.shape[1]):
        out[r5, c] = _4 * d[r1, c] - _5 * d[r3, c] + d[r5, c]


@kernel("void(f4[:, ::1], f4[:, ::1], i8, i8)")
def _times_at(m: np.ndarray, out: np.ndarray, r0: int, step: int) -> None:
    """Aᵀ times one column (step 6) or one row (step 1) of the products."""
    r1, r2, r3, r4, r5 = r0 + step, r0 + 2 * step, r0 + 3 * step, r0 + 4 * step, r0 + 5 * step
    for c in range(m.shape[1]):
        near, far = m[r1, c] + m[r2, c], m[r3, c] + m[r4, c]
        out[r0, c], out[r2, c] = m[r0, c] + near + far, near + _4 * far
    for c in range(m.shape[1]):
        near, far = m[r1, c] - m[r2, c], m[r3, c] - m[r4, c]
        out[r1, c], out[r3, c] = near + _2 * far, near + _8 * far + m[r5, c]
