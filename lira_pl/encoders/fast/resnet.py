"""CLIP's ResNet image tower, rearranged for speed. The features are open_clip's."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from open_clip.modified_resnet import AttentionPool2d, Bottleneck, ModifiedResNet
from torch import Tensor

from lira_pl.encoders.fast import winograd
from lira_pl.encoders.fast.layers import Convolution


class TunedResNet:
    def __init__(self, net: ModifiedResNet, fused: bool):
        stem = ((net.conv1, net.bn1), (net.conv2, net.bn2), (net.conv3, net.bn3))
        self.stem = [Convolution(conv, norm, fused) for conv, norm in stem]
        stages = (net.layer1, net.layer2, net.layer3, net.layer4)
        self.blocks = [_Block(block, fused) for stage in stages for block in stage]
        self.pool = net.attnpool

    def __call__(self, images: Tensor) -> Tensor:
        x = images.contiguous(memory_format=torch.channels_last)
        for convolution in self.stem:
            x = convolution(x)
        x = F.avg_pool2d(x, 2)
        for block in self.blocks:
            x = block(x)
        return _attention_pool(self.pool, x)


class _Block:
    def __init__(self, block: Bottleneck, fused: bool):
        self.narrow = Convolution(block.conv1, block.bn1, fused)
        self.mix: Callable[[Tensor], Tensor]
        if fused and block.conv2.in_channels >= winograd.MIN_CHANNELS:
            self.mix = winograd.WinogradConvolution(block.conv2, block.bn2)
        else:
            self.mix = Convolution(block.conv2, block.bn2, fused)
        self.widen = Convolution(block.conv3, block.bn3, fused)
        self.pool = block.avgpool
        self.shortcut = None
        if block.downsample is not None:
            _, conv, norm = block.downsample
            self.shortcut = Convolution(conv, norm, fused, relu=False)

    def __call__(self, x: Tensor) -> Tensor:
        y = self.pool(self.mix(self.narrow(x)))
        return self.widen(y, residual=self.shortcut(self.pool(x)) if self.shortcut else x)


def _attention_pool(pool: AttentionPool2d, x: Tensor) -> Tensor:
    """Only the mean token's output is used, so there is one query a head.

    With one query, the key projection can move onto the query and the value projection onto the
    weighted sum, and no token is projected at all. The key bias cancels in the softmax.
    """
    tokens = x.flatten(2).transpose(1, 2)
    tokens = torch.cat([tokens.mean(1, keepdim=True), tokens], 1) + pool.positional_embedding
    heads = (pool.num_heads, -1)
    query = pool.q_proj(tokens[:, 0]).unflatten(1, heads)
    probe = torch.einsum("nhe,hed->nhd", query, pool.k_proj.weight.unflatten(0, heads))
    attention = (probe @ tokens.transpose(1, 2) / query.shape[-1] ** 0.5).softmax(-1)
    value = torch.einsum("nhd,hed->nhe", attention @ tokens, pool.v_proj.weight.unflatten(0, heads))
    return pool.c_proj(value.flatten(1) + pool.v_proj.bias)
