"""The one transformer that CLIP, SigLIP and DINOv2 share, for images and for text.

Only the matrix products may run below float32. The residual stream and the norms never do.
"""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import count, takewhile
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lira_pl import onednn
from lira_pl.encoders.fast.layers import Dense, Norm, Weights
from lira_pl.encoders.fast.layout import TowerLayout

_QUICK_GELU_GAIN = 1.702  # QuickGELU(x) = silu(gain·x) / gain, and both factors fold into weights.
_ALL = slice(None)

Attention = Callable[[Tensor, Tensor, Tensor], Tensor]

# open_clip's names for the parts of a block, and timm's, which are the ones used here.
_TIMM_NAMES = {
    "transformer.resblocks.": "blocks.",
    ".ln_1.": ".norm1.",
    ".ln_2.": ".norm2.",
    ".in_proj_": ".qkv.",
    ".out_proj.": ".proj.",
    ".c_fc.": ".fc1.",
    ".c_proj.": ".fc2.",
}


def with_timm_names(weights: Weights) -> dict[str, Tensor]:
    renamed = {}
    for name, tensor in weights.items():
        for theirs, ours in _TIMM_NAMES.items():
            name = name.replace(theirs, ours)
        renamed[name] = tensor
    return renamed


class Mlp(nn.Module):
    def __init__(
        self, weights: Weights, name: str, layout: TowerLayout, scale: Tensor | None = None
    ):
        super().__init__()
        if layout.activation == "quick_gelu":
            gain = torch.tensor([_QUICK_GELU_GAIN])
            self.up = _scaled(Dense.of(weights, f"{name}.fc1", "silu"), gain)
            down = Dense(weights[f"{name}.fc2.weight"] / gain, weights.get(f"{name}.fc2.bias"))
        else:
            self.up = Dense.of(weights, f"{name}.fc1", layout.activation)
            down = Dense.of(weights, f"{name}.fc2")
        self.down = _scaled(down, scale)

    def forward(self, x: Tensor, residual: Tensor) -> Tensor:
        return self.down(self.up(x), residual)


class Block(nn.Module):
    def __init__(self, weights: Weights, name: str, layout: TowerLayout):
        super().__init__()
        self.heads, self.is_causal = layout.heads, layout.family == "causal_text"
        self.attention: Attention = partial(
            F.scaled_dot_product_attention, is_causal=self.is_causal
        )
        self.attention_norm = Norm(weights, f"{name}.norm1", layout.epsilon)
        self.qkv = Dense.of(weights, f"{name}.attn.qkv")
        self.out = _scaled(Dense.of(weights, f"{name}.attn.proj"), weights.get(f"{name}.ls1.gamma"))
        self.mlp_norm = Norm(weights, f"{name}.norm2", layout.epsilon)
        self.mlp = Mlp(weights, f"{name}.mlp", layout, weights.get(f"{name}.ls2.gamma"))

    def forward(
        self,
        x: Tensor,
        insert: Any = None,
        outputs: slice | Tensor = _ALL,
        attention: Attention | None = None,
    ) -> Tensor:
        """`insert` is a trained layer. `outputs` names the tokens that are needed."""
        normalised = self.attention_norm(x)
        qkv = self.qkv(normalised)
        if insert and insert.beside == "attention":
            qkv = qkv + insert(normalised.float()).to(qkv.dtype)
        q, k, v = qkv.unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()
        mixed = (attention or self.attention)(q[:, :, outputs], k, v).transpose(1, 2).flatten(2)
        h = self.out(mixed, x[:, outputs])
        y = self.mlp(self.mlp_norm(h), h)
        return y + insert(h) if insert and insert.beside == "mlp" else y

    def use_bfloat16_kernels(self) -> None:
        from lira_pl.encoders.fast import bfloat16  # It imports Numba.

        self.attention_norm.kernel = self.mlp_norm.kernel = bfloat16.rounded_layer_norm
        self.out.add = self.mlp.down.add = bfloat16.add_rounded
        if not self.is_causal:
            self.attention = bfloat16.rounded_attention


class Blocks(nn.ModuleList):
    def __init__(self, weights: Weights, layout: TowerLayout):
        names = (f"blocks.{index}" for index in count())
        present = takewhile(lambda name: f"{name}.norm1.weight" in weights, names)
        super().__init__(Block(weights, name, layout) for name in present)

    def dense_layers(self) -> Iterator[Dense]:
        return (layer for layer in self.modules() if isinstance(layer, Dense))

    def round_weights(self, dtype: torch.dtype) -> None:
        """For training in mixed precision, where autocast would round them for every batch."""
        for layer in self.dense_layers():
            layer.to(dtype)
        blocks: list[Any] = list(self)
        if dtype == torch.bfloat16 and blocks[0].qkv.weight.is_cpu and not blocks[0].is_causal:
            for block in blocks:
                block.attention = _attention_by_products

    def tune(self, dtype: torch.dtype) -> None:
        for layer in self.dense_layers():
            layer.tune(dtype)
        blocks: list[Any] = list(self)
        if dtype == torch.bfloat16 and onednn.usable(blocks[0].qkv.weight.device, dtype):
            for block in blocks:
                block.use_bfloat16_kernels()


def _attention_by_products(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """With gradients, in bfloat16 on a CPU, torch's fused attention takes three times as long."""
    return (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1) @ v


def _scaled(layer: Dense, scale: Tensor | None) -> Dense:
    """Fold a factor for each output, such as DINOv2's LayerScale, into a layer's weights."""
    if scale is None:
        return layer
    bias = None if layer.bias is None else layer.bias * scale
    return Dense(layer.weight * scale[:, None], bias, layer.activation)
