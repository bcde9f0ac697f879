"""Small trained layers inside a frozen ViT, which make its images easier to tell apart.

This is the intra-modal overlap correction of Kravets and Namboodiri (2024).
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrize import register_parametrization

from lira_pl.encoders.backbone import Backbone
from lira_pl.errors import LiraError
from lira_pl.storage.tensor_files import checksum, load_tensors, save_tensors

KIND, FORMAT_VERSION = "lira-pl encoder adapter", 1


@dataclass(frozen=True)
class Design:
    kind: Literal["bottleneck", "lora"]
    size: int  # The bottleneck's width, or LoRA's rank.
    width: int
    depth: int
    backbone: str
    weights: str  # The backbone's fingerprint.


class Bottleneck(nn.Module):
    """Runs beside a block's MLP, on the residual stream before its norm."""

    def __init__(self, width: int, size: int):
        super().__init__()
        self.down, self.up = nn.Linear(width, size), nn.Linear(size, width)
        for starts_at_zero in (self.down.bias, self.up.weight, self.up.bias):
            nn.init.zeros_(starts_at_zero)

    def forward(self, h: Tensor) -> Tensor:
        return 0.03 * self.up(F.dropout(self.down(h).relu(), 0.1, self.training))


class LowRankUpdate(nn.Module):
    """W + B·A (Hu et al., 2022), as a parametrisation of attention's query, key and value."""

    def __init__(self, width: int, rank: int):
        super().__init__()
        self.a = nn.Parameter(nn.init.kaiming_uniform_(torch.empty(3, rank, width), a=5**0.5))
        self.b = nn.Parameter(torch.zeros(3, width, rank))

    def forward(self, weight: Tensor) -> Tensor:
        return weight + (self.b @ self.a).flatten(0, 1)


class EncoderAdapter(nn.Module):
    """One layer for each block. Untrained, it leaves every feature exactly as it was."""

    def __init__(self, design: Design):
        super().__init__()
        layer = Bottleneck if design.kind == "bottleneck" else LowRankUpdate
        self.design = design
        self.layers = nn.ModuleList(layer(design.width, design.size) for _ in range(design.depth))

    @property
    def fingerprint(self) -> str:
        return checksum(json.dumps(self.design.weights), self.state_dict())[:16]

    def attach(self, visual: Any) -> Sequence[nn.Module]:
        """Join the image tower. Returns the branches for `TunedVisionTransformer`, if any."""
        if self.design.kind == "bottleneck":
            return list(self.layers)
        for block, update in zip(visual.transformer.resblocks, self.layers, strict=True):
            register_parametrization(block.attn, "in_proj_weight", update)
        return ()

    def require_backbone(self, backbone: Backbone) -> None:
        if backbone.fingerprint != self.design.weights:
            raise LiraError(
                f"The encoder adapter was trained inside {self.design.backbone}, and "
                f"{backbone.name} has other weights. Use --backbone {self.design.backbone}."
            )

    def save(self, path: Path) -> None:
        save_tensors(path, KIND, FORMAT_VERSION, asdict(self.design), self.state_dict())

    @classmethod
    def load(cls, path: Path) -> "EncoderAdapter":
        return cls.restore(*load_tensors(path, KIND, FORMAT_VERSION))

    @classmethod
    def restore(cls, design: Mapping[str, Any], state: Mapping[str, Tensor]) -> "EncoderAdapter":
        adapter = cls(Design(**design))
        adapter.load_state_dict(state)
        return adapter.eval().requires_grad_(False)
