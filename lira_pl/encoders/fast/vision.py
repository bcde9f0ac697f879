"""Vision transformers: patches go in, and the pooled feature and the middle layers come out."""

import math
from collections.abc import Sequence
from itertools import islice, zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl.encoders.fast.layers import Dense, Norm, OneQueryAttention, Weights, frozen
from lira_pl.encoders.fast.layout import TowerLayout
from lira_pl.encoders.fast.transformer import Blocks, Mlp, with_timm_names
from lira_pl.encoders.names import POOLED, tapped_blocks


class TunedVisionTransformer(nn.Module):
    """Returns each feature by the ending of its set's name, such as `_block6`."""

    def __init__(self, weights: Weights, layout: TowerLayout, size: tuple[int, int]):
        super().__init__()
        is_clip = layout.family == "clip_vit"
        weights = _from_clip(weights) if is_clip else weights
        self.embedding = _Embedding(weights, layout, size)
        self.blocks = Blocks(weights, layout)
        self.norm = Norm(weights, "norm", layout.epsilon)
        self.pool = _LatentPool(weights, layout) if "attn_pool.latent" in weights else None
        self.projection = frozen(weights.get("proj"))
        self.tapped = () if is_clip else tapped_blocks(len(self.blocks))

    @property
    def width(self) -> int:
        return len(self.norm.weight)

    def tune(self, dtype: torch.dtype) -> None:
        self.embedding.patches.tune()
        self.blocks.tune(dtype)

    def forward(self, images: Tensor, inserts: Sequence[nn.Module] = ()) -> dict[str, Tensor]:
        """`inserts` holds an encoder adapter's layers, one for each block, or nothing."""
        return self.from_tokens(self.embedding(images), inserts)

    def from_tokens(self, x: Tensor, inserts: Sequence[Any], done: int = 0) -> dict[str, Tensor]:
        """`x` has been through the first `done` blocks."""
        middle, layers = {}, enumerate(zip_longest(self.blocks, inserts), 1)
        for number, (block, insert) in islice(layers, done, None):
            class_token_only = number == len(self.blocks) and not self.tapped
            x = block(x, insert, outputs=slice(1 if class_token_only else None))
            if number in self.tapped or number == len(self.blocks):
                tokens = self.norm(x)
            if number in self.tapped:
                middle[f"_block{number}"] = tokens[:, self.embedding.prefix_length :].mean(1)
        pooled = self.pool(tokens) if self.pool else tokens[:, 0]
        return {POOLED: pooled if self.projection is None else pooled @ self.projection} | middle


class _Embedding(nn.Module):
    """The class and register tokens, then a token for each patch, with their positions added."""

    def __init__(self, weights: Weights, layout: TowerLayout, size: tuple[int, int]):
        super().__init__()
        kernel = weights["patch_embed.proj.weight"]
        width, _, *self.patch = kernel.shape
        # A convolution whose stride is its size is one product with the rearranged pixels.
        rows = kernel.permute(0, 2, 3, 1).flatten(1)
        self.patches = Dense(rows, weights.get("patch_embed.proj.bias"))

        special = [weights[name][0] for name in ("cls_token", "reg_token") if name in weights]
        prefix = torch.cat([torch.empty(0, width), *special])
        positions, positioned = weights["pos_embed"][0], layout.positioned_prefix
        self.prefix = frozen(prefix + positions[:positioned] if positioned else prefix)
        self.prefix_length = len(prefix)
        self.grid = size[1] // self.patch[0], size[0] // self.patch[1]
        positions = positions[positioned:]
        if len(positions) != math.prod(self.grid):  # As timm does for another size of image.
            side = math.isqrt(len(positions))
            positions = _resample(positions, (side, side), self.grid, antialias=True)
        self.positions = frozen(positions.contiguous())
        has_norm = "norm_pre.weight" in weights
        self.norm = Norm(weights, "norm_pre", layout.epsilon) if has_norm else nn.Identity()

    def forward(self, images: Tensor) -> Tensor:
        high, wide = self.patch
        rows, columns = grid = images.shape[2] // high, images.shape[3] // wide
        pixels = images[:, :, : rows * high, : columns * wide].permute(0, 2, 3, 1)
        pixels = pixels.reshape(-1, rows, high, columns, wide * 3).transpose(2, 3)
        patches = self.patches(pixels.flatten(3).flatten(1, 2))
        positions = self.positions
        if grid != self.grid:  # DINO trains on small crops too.
            positions = _resample(positions, self.grid, grid, antialias=False)
        prefix = self.prefix.expand(images.shape[0], -1, -1)
        tokens = patches + positions
        return self.norm(torch.cat([prefix, tokens], 1) if self.prefix_length else tokens)


class _LatentPool(nn.Module):
    """SigLIP's head: a learned query attends to the tokens, and an MLP follows."""

    def __init__(self, weights: Weights, layout: TowerLayout):
        super().__init__()
        self.query = frozen(Dense.of(weights, "attn_pool.q")(weights["attn_pool.latent"][0]))
        keys, values = weights["attn_pool.kv.weight"].chunk(2)
        value_bias = weights["attn_pool.kv.bias"].chunk(2)[1]
        self.attention = OneQueryAttention(keys, values, value_bias, layout.heads)
        self.out = Dense.of(weights, "attn_pool.proj")
        self.norm = Norm(weights, "attn_pool.norm", layout.epsilon)
        self.mlp = Mlp(weights, "attn_pool.mlp", layout)

    def forward(self, tokens: Tensor) -> Tensor:
        x = self.out(self.attention(self.query, tokens))
        return self.mlp(self.norm(x), x)


def _from_clip(weights: Weights) -> dict[str, Tensor]:
    """The weights of OpenAI's design, under timm's names."""
    renamed = {
        name.replace("ln_pre.", "norm_pre.").replace("ln_post.", "norm."): tensor
        for name, tensor in with_timm_names(weights).items()
    }
    return renamed | {
        "patch_embed.proj.weight": weights["conv1.weight"],
        "cls_token": weights["class_embedding"][None, None],
        "pos_embed": weights["positional_embedding"][None],
    }


def _resample(
    positions: Tensor, old: tuple[int, int], new: tuple[int, int], antialias: bool
) -> Tensor:
    grid = positions.T.unflatten(1, old)[None]
    return F.interpolate(grid, new, mode="bicubic", antialias=antialias)[0].flatten(1).T
