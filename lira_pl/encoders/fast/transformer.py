"""CLIP's image and text transformers, rearranged for speed. The features are open_clip's."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import torch
import torch.nn.functional as F
from open_clip.model import CLIP
from open_clip.transformer import QuickGELU, ResidualAttentionBlock, VisionTransformer
from torch import Tensor, nn

from lira_pl.encoders.fast.layers import Dense

_QUICK_GELU = 1.702


def is_plain(transformer: Any) -> bool:
    """Whether every block has the original CLIP design, which `_Block` reproduces."""
    return all(
        type(block) is ResidualAttentionBlock
        and isinstance(block.ls_1, nn.Identity)
        and (isinstance(block.mlp.gelu, QuickGELU) or repr(block.mlp.gelu) == repr(nn.GELU()))
        for block in transformer.resblocks
    )


class TunedVisionTransformer:
    def __init__(self, net: VisionTransformer, fused: bool):
        self.net = net
        self.blocks = [_Block(block, fused) for block in net.transformer.resblocks]

    def __call__(self, images: Tensor, branches: Sequence[nn.Module] = ()) -> Tensor:
        """`branches` holds one module a block, or none: each runs beside its block's MLP."""
        x = self._embed(images)
        for block, branch in zip_longest(self.blocks, branches):
            # Of the last block, only the class token is used.
            x = block(x, branch, outputs=slice(1 if block is self.blocks[-1] else None))
        return self.net.ln_post(x[:, 0]) @ self.net.proj

    def store_as(self, dtype: torch.dtype) -> None:
        """Round the weights once, where autocast would do it for every batch."""
        for block in self.blocks:
            for dense in (block.qkv, block.out, block.up, block.down):
                dense.weight = dense.weight.to(dtype)

    def reread_attention(self) -> None:
        """While LoRA trains, these weights are different at every step."""
        for block, source in zip(self.blocks, self.net.transformer.resblocks, strict=True):
            block.qkv.weight = source.attn.in_proj_weight

    def _embed(self, images: Tensor) -> Tensor:
        net = self.net
        patches = net.conv1(images)
        first, positions = net.positional_embedding.split([1, len(net.positional_embedding) - 1])
        positions = positions.T.unflatten(1, net.grid_size)[None]
        if patches.shape[2:] != positions.shape[2:]:  # DINO's small crops.
            positions = F.interpolate(positions, patches.shape[2:], mode="bicubic")
        class_token = (net.class_embedding + first).expand(len(images), 1, -1)
        return net.ln_pre(torch.cat([class_token, (patches + positions).flatten(2).mT], 1))


class TunedTextTransformer:
    def __init__(self, model: CLIP, fused: bool):
        self.model = model
        self.blocks = [_Block(block, fused) for block in model.transformer.resblocks]

    def __call__(self, tokens: Tensor) -> Tensor:
        # Attention is causal, so the padding after the end token cannot reach it.
        ends = tokens.argmax(1)
        length = int(ends.max()) + 1
        x = self.model.token_embedding(tokens[:, :length])
        x = x + self.model.positional_embedding[:length]
        for block in self.blocks:
            x = block(x, causal=True)
        return self.model.ln_final(x[torch.arange(len(x)), ends]) @ self.model.text_projection


class _Block:
    def __init__(self, block: ResidualAttentionBlock, fused: bool):
        attention, up, down = block.attn, block.mlp.c_fc, block.mlp.c_proj
        self.ln_1, self.ln_2, self.heads = block.ln_1, block.ln_2, attention.num_heads
        self.qkv = Dense(attention.in_proj_weight, attention.in_proj_bias, fused)
        self.out = Dense(attention.out_proj.weight, attention.out_proj.bias, fused)
        # QuickGELU(x) = swish(1.702·x) / 1.702, and both factors fold into the weights.
        quick = isinstance(block.mlp.gelu, QuickGELU)
        gain, activation = (_QUICK_GELU, "swish") if quick else (1.0, "gelu")
        self.up = Dense(up.weight * gain, up.bias * gain, fused, activation)
        self.down = Dense(down.weight / gain, down.bias, fused)

    def __call__(
        self,
        x: Tensor,
        branch: nn.Module | None = None,
        causal: bool = False,
        outputs: slice = slice(None),
    ) -> Tensor:
        """`outputs` names the tokens whose result is needed."""
        q, k, v = self.qkv(self.ln_1(x)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q[:, :, outputs], k, v, is_causal=causal)
        h = self.out(mixed.transpose(1, 2).flatten(2), residual=x[:, outputs].contiguous())
        y = self.down(self.up(self.ln_2(h)), residual=h)
        return y if branch is None else y + branch(h)
