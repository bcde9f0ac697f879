"""CLIP's ResNet image tower, rearranged for speed."""

from collections.abc import Callable
from itertools import count, takewhile

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from lira_pl import onednn
from lira_pl.encoders.fast.layers import Dense, OneQueryAttention, Weights, frozen
from lira_pl.encoders.fast.layout import TowerLayout
from lira_pl.encoders.names import POOLED

_BATCH_NORM_EPSILON = 1e-5
_FEWEST_WINOGRAD_CHANNELS = 128  # Below this, its transforms cost more than its products save.


class TunedResNet(nn.Module):
    def __init__(self, weights: Weights, layout: TowerLayout):
        super().__init__()
        self.stem = nn.Sequential(
            *(_Convolution(weights, f"conv{n}", f"bn{n}", 2 if n == 1 else 1) for n in (1, 2, 3))
        )
        self.blocks = nn.Sequential()
        for stage in (1, 2, 3, 4):
            names = (f"layer{stage}.{index}" for index in count())
            for name in takewhile(lambda name: f"{name}.conv1.weight" in weights, names):
                self.blocks.append(_Block(weights, name, halves=stage > 1 and name.endswith(".0")))
        self.positions = frozen(weights["attnpool.positional_embedding"])
        self.query = Dense.of(weights, "attnpool.q_proj")
        projections = ("k_proj.weight", "v_proj.weight", "v_proj.bias")
        keys, values, bias = (weights[f"attnpool.{name}"] for name in projections)
        self.attention = OneQueryAttention(keys, values, bias, layout.heads)
        self.out = Dense.of(weights, "attnpool.c_proj")
        self.dtype = torch.float32

    def tune(self, dtype: torch.dtype) -> None:
        self.dtype = dtype
        if dtype == torch.float32 and onednn.usable(self.positions.device):
            for layer in self.modules():
                if isinstance(layer, _Convolution):
                    layer.tune()

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if self.dtype == torch.float32:
            return {POOLED: self._encode(images)}
        with torch.autocast(images.device.type, self.dtype):
            return {POOLED: self._encode(images)}

    def _encode(self, images: Tensor) -> Tensor:
        x = self.stem(images.contiguous(memory_format=torch.channels_last))
        tokens = self.blocks(F.avg_pool2d(x, 2)).flatten(2).transpose(1, 2)
        tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + self.positions
        return self.out(self.attention(self.query(tokens[:, 0]), tokens))


class _Block(nn.Module):
    def __init__(self, weights: Weights, name: str, halves: bool):
        super().__init__()
        self.narrow, self.mix, self.widen = (
            _Convolution(weights, f"{name}.conv{n}", f"{name}.bn{n}") for n in (1, 2, 3)
        )
        self.pool = nn.AvgPool2d(2) if halves else nn.Identity()
        self.shortcut = None
        if f"{name}.downsample.0.weight" in weights:
            layers = f"{name}.downsample.0", f"{name}.downsample.1"
            self.shortcut = _Convolution(weights, *layers, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        y = self.pool(self.mix(self.narrow(x)))
        return self.widen(y, residual=self.shortcut(self.pool(x)) if self.shortcut else x)


class _Convolution(nn.Module):
    """A convolution with its batch norm folded in, then the residual sum, then ReLU."""

    def __init__(self, weights: Weights, name: str, norm: str, stride: int = 1, relu: bool = True):
        super().__init__()
        weight, bias = fuse_conv_bn_weights(
            weights[f"{name}.weight"],
            None,
            weights[f"{norm}.running_mean"],
            weights[f"{norm}.running_var"],
            _BATCH_NORM_EPSILON,
            weights[f"{norm}.weight"],
            weights[f"{norm}.bias"],
        )
        self.weight = frozen(weight.detach().contiguous(memory_format=torch.channels_last))
        self.bias, self.relu = frozen(bias.detach()), relu
        self.padding, self.stride = (weight.shape[2] // 2,) * 2, (stride, stride)
        self.is_tuned = False
        self.packed: Tensor | None = None
        self.winograd: Callable[[Tensor], Tensor] | None = None

    def tune(self) -> None:
        self.is_tuned = True
        if self.padding == (1, 1) and self.weight.shape[1] >= _FEWEST_WINOGRAD_CHANNELS:
            from lira_pl.encoders.fast.winograd import WinogradConvolution  # It imports Numba.

            self.winograd = WinogradConvolution(self.weight, self.bias)

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        """The residual may be overwritten."""
        if not self.is_tuned or not onednn.usable(x.device):
            y = F.conv2d(x, self.weight, self.bias, self.stride, self.padding)
            y = y if residual is None else y.add_(residual)
            return y.relu_() if self.relu else y
        if self.winograd:
            return self.winograd(x)
        shape = self.padding, self.stride
        if self.packed is None:  # The best layout depends on the size of the input.
            self.packed = onednn.pack_convolution(self.weight, *shape, x.shape)
        return onednn.convolution(x, self.packed, self.bias, *shape, self.relu, residual)
